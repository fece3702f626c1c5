//! Plain SPARQL, above all where `spargebra` alone gets it wrong.

use crate::{assert_means, parse};

#[test]
fn passes_through_unchanged() {
    for text in [
        "SELECT DISTINCT ?s (COUNT(*) AS ?n) { ?s a [ :p (1 2.0 3e0), [] ; :q () ] } GROUP BY ?s HAVING(SUM(?v) > 1) ORDER BY DESC(?n) LIMIT 1",
        "ASK { ?s :a/^:b|!(:c|^:d)* ?o FILTER(!(?o IN (1, 'a'@en, \"b\"^^:t)) && !BOUND(?s) || !isIRI(?o)) }",
        "ASK { FILTER REGEX(REPLACE(SUBSTR(?a, 1), 'a', 'b'), 'c', 'i') FILTER :f(?a, -?b, ?c -1) FILTER NOT EXISTS { ?a ?b ?c } }",
        "CONSTRUCT WHERE { _:a :p $o } VALUES (?o ?p) { (-1 UNDEF) ('a'^^:t 'b'@en) }",
        "SELECT (GROUP_CONCAT(?a; SEPARATOR='|') AS ?b) { {} UNION {} UNION {} MINUS { ?a ?b ?c } } GROUP BY STR(?a) (?x + 1 AS ?y)",
    ] {
        assert_means(text, text);
    }
}

#[test]
fn arithmetic_associates_to_the_left() {
    assert_means(
        "ASK { FILTER(?a - ?b - ?c = ?a / ?b * ?c) }",
        "ASK { FILTER((?a - ?b) - ?c = (?a / ?b) * ?c) }",
    );
}

#[test]
fn a_filter_in_a_nested_group_stays_out_of_the_optional() {
    let algebra = |optional| parse(&format!("ASK {{ ?s :p ?v OPTIONAL {optional} }}")).sparql.to_sse();
    assert!(algebra("{ { ?s :q ?w FILTER(?v) } }").contains("(filter ?v"));
    assert!(!algebra("{ ?s :q ?w FILTER(?v) }").contains("(filter ?v"));
}

#[test]
fn a_star_lists_variables_as_they_first_appear() {
    let body =
        "{ ?z :p ?m FILTER(?hidden) { SELECT ?b { ?b :q ?inner } } MINUS { ?gone :p ?z } BIND(1 AS ?a) }";
    assert_means(&format!("SELECT * {body}"), &format!("SELECT ?z ?m ?b ?a {body}"));
}

#[test]
fn valid_spellings_that_spargebra_refuses_or_misreads() {
    let xsd = "http://www.w3.org/2001/XMLSchema#";
    assert_means("ASK { :a.b.c :p TRUE }", "ASK { <urn:x:a.b.c> :p true }");
    assert_means("ASK { ?s :p +1 }", &format!("ASK {{ ?s :p '+1'^^<{xsd}integer> }}"));
    assert_means("ASK { FILTER(STR(-1.50)) }", &format!("ASK {{ FILTER(STR('-1.50'^^<{xsd}decimal>)) }}"));
    assert_means(
        "ASK { FILTER(COALESCE (CONCAT (?a), BNODE ( ))) }",
        "ASK { FILTER(COALESCE(CONCAT(?a), BNODE())) }",
    );
    assert_means("ASK { FILTER(!EXISTS { _:a :p ?o }) }", "ASK { FILTER(NOT EXISTS { _:a :p ?o }) }");
    assert_means(
        "SELECT ?b { ?a :p ?o } GROUP BY (?a AS ?b)",
        "SELECT ?b { ?a :p ?o BIND(?a AS ?b) } GROUP BY ?b",
    );
    assert_means(
        "CONSTRUCT { ?s a :Busy } { ?s :p ?o } GROUP BY ?s HAVING(COUNT(*) > 1)",
        "CONSTRUCT { ?s a :Busy } { SELECT ?s { ?s :p ?o } GROUP BY ?s HAVING(COUNT(*) > 1) }",
    );
    let algebra =
        parse("SELECT (COUNT(?a) AS ?n) (COUNT(?b) AS ?m) (?n > ?m AS ?more) { ?a :p ?b }").sparql.to_sse();
    assert!(algebra.contains("(?more (> ?n ?m))"), "{algebra}");
}
