//! The clauses of Janus-QL and RSP-QL.

use bifrons_janusql::{Extent, Mode, Operator, quantile_of};
use spargebra::term::NamedNode;

use crate::{assert_means, parse};

const LIVE: &str = "FROM NAMED WINDOW :w ON STREAM :in [RANGE 2000 STEP 1000]";
const PAST: &str = "FROM NAMED WINDOW :h ON LOG :in [START 0 END 5000]";

#[test]
fn reads_each_form_of_window() {
    let live = |range_ms, step_ms, origin_ms| Extent::Live { range_ms, step_ms, origin_ms };
    let offset =
        Extent::Offset { offset_ms: 606_600_000, range_ms: 3_600_000, step_ms: 300_000, origin_ms: 0 };
    for (declaration, extent, on_log, distinct) in [
        ("STREAM :in [RANGE 2000 STEP 1000]", live(2000, 1000, 0), false, false),
        (":in [range PT5S step PT0.5S]", live(5000, 500, 0), false, false),
        (":in[RANGE PT1M # a comment ]\r\n]", live(60_000, 60_000, 0), false, false),
        (":in [RANGE 5 STEP 2 ORIGIN 1970-01-01T01:00:01+01:00 DISTINCT]", live(5, 2, 1000), false, true),
        ("LOG :in [RANGE 5 STEP 2]", live(5, 2, 0), true, false),
        ("LOG :in [OFFSET P7DT30M RANGE PT1H STEP PT5M]", offset, true, false),
        ("STREAM :in [OFFSET 606600000 RANGE 3600000 STEP 300000]", offset, true, false),
        ("STREAM :in [START 7 END 7]", Extent::Fixed { start_ms: 7, end_ms: 7 }, true, false),
        (
            "LOG :in [START -5 END \"1970-01-02T00:00:00Z\" DISTINCT]",
            Extent::Fixed { start_ms: -5, end_ms: 86_400_000 },
            true,
            true,
        ),
    ] {
        let window = parse(&format!("ASK FROM NAMED WINDOW :w ON {declaration} {{}}")).windows.remove(0);
        assert_eq!(
            (window.extent, window.on_log, window.distinct),
            (extent, on_log, distinct),
            "{declaration}"
        );
    }
}

#[test]
fn names_may_be_relative_or_unbracketed() {
    let text = "REGISTER IStream <output> AS SELECT * FROM NAMED WINDOW <w1> ON STREAM mqtt://host:1883/a/b[RANGE 1 STEP 1] \
                WHERE { WINDOW <w1> { ?s ?p ?o } }";
    let query = bifrons_janusql::parse(text, None).unwrap();
    let window = &query.windows[0];
    assert_eq!((query.name.as_ref().unwrap().as_str(), query.operator), ("output", Operator::Istream));
    assert_eq!((window.name.as_str(), window.source.as_str()), ("w1", "mqtt://host:1883/a/b"));
    assert_eq!(&text[window.source_span.clone()], "mqtt://host:1883/a/b");
    assert!(query.sparql.to_string().contains("GRAPH <w1>"));

    let based = bifrons_janusql::parse(text, Some("file:///queries/q.rq")).unwrap();
    assert_eq!(based.windows[0].name.as_str(), "file:///queries/w1");
}

#[test]
fn order_case_and_line_breaks_do_not_matter() {
    let body = "WHERE { WINDOW :w { ?s :temp ?v } }";
    for text in [
        format!("REGISTER RStream :o AS SELECT ?s {LIVE} {body}"),
        format!("{LIVE} REGISTER RStream :o AS SELECT ?s {body}"),
        format!("REGISTER RStream :o AS {LIVE} SELECT RSTREAM ?s {body}"),
    ] {
        for variant in
            [text.to_lowercase(), text.replace(' ', "\r\n\t"), text.replace(' ', " # WINDOW {\n"), text]
        {
            assert_means(&variant, "SELECT ?s WHERE { GRAPH :w { ?s :temp ?v } }");
        }
    }
    assert!(bifrons_janusql::parse("\u{feff}ASK {}", None).is_ok());
}

#[test]
fn every_form_of_query_takes_windows_beside_graphs() {
    for form in ["ASK", "DESCRIBE ?s", "CONSTRUCT { ?s :saw ?v }", "SELECT ?v"] {
        assert_means(
            &format!("{form} FROM :g {LIVE} FROM NAMED :n WHERE {{ WINDOW :w {{ ?s :temp ?v }} }}"),
            &format!("{form} FROM :g FROM NAMED :n WHERE {{ GRAPH :w {{ ?s :temp ?v }} }}"),
        );
    }
}

#[test]
fn strings_iris_and_names_are_never_clauses() {
    let text = r#"SELECT ?window WHERE { ?window :WINDOW "FROM NAMED WINDOW :w ON :s [RANGE 1 STEP 1] \" {", '''USING
        BASELINE :b''', <urn:x:REGISTER#SERVICE> }"#;
    assert_means(text, text);
    assert!(parse(text).windows.is_empty());
}

#[test]
fn a_variable_ranges_over_the_windows() {
    assert_means(
        &format!("SELECT * {LIVE} {PAST} WHERE {{ WINDOW ?w {{ ?s :temp ?v }} }}"),
        "SELECT ?w ?s ?v { { GRAPH :w { ?s :temp ?v } BIND(:w AS ?w) } UNION { GRAPH :h { ?s :temp ?v } BIND(:h AS ?w) } }",
    );
}

#[test]
fn a_template_is_replaced_by_its_definition() {
    assert_means(
        &format!(
            "{LIVE} {PAST} DEFINE BASELINE :peak ON WINDOW :h AS
             SELECT ?s (MAX(?x) AS ?top) (MIN(?x) AS ?low) WHERE {{ ?s :temp ?x }} GROUP BY ?s
             REGISTER RStream :o AS USING BASELINE :peak
             SELECT ?s ?top WHERE {{ WINDOW :w {{ ?s :temp ?v }} GRAPH :peak {{ ?s :top ?top . }} }}"
        ),
        "SELECT ?s ?top { GRAPH :w { ?s :temp ?v } { SELECT DISTINCT ?s ?top {
           { SELECT ?s (MAX(?x) AS ?top) (MIN(?x) AS ?low) { GRAPH :h { ?s :temp ?x } } GROUP BY ?s }
           FILTER(BOUND(?s) && BOUND(?top)) } } }",
    );
}

#[test]
fn the_block_that_feeds_a_baseline_is_lifted_out() {
    for (block, anchor) in
        [("?a :in ?sensor ; :temp ?old", "sensor"), ("?road :in ?area . ?zone :temp ?old", "road")]
    {
        let text = format!(
            "SELECT ?v {LIVE} {PAST} USING BASELINE :h LAST {{ WINDOW :h {{ {block} }} . WINDOW :w {{ ?s :temp ?v }} }}"
        );
        assert_means(&text, "SELECT ?v { GRAPH :w { ?s :temp ?v } }");
        let baseline = parse(&text).baseline.unwrap();
        assert_eq!(
            (baseline.window.as_str(), baseline.mode, baseline.anchor.as_str()),
            ("urn:x:h", Mode::Last, anchor)
        );
        assert!(baseline.block.to_string().starts_with("GRAPH <urn:x:h> {"));
    }
}

#[test]
fn statistics_are_custom_aggregates() {
    let query =
        parse("SELECT (fn:quantile(?v + 1, 0.95) AS ?q) (fn:stddev(DISTINCT ?v) AS ?d) { ?s :temp ?v }");
    let algebra = query.sparql.to_sse();
    let quantile = NamedNode::new_unchecked("https://janus.rs/fn#quantile(0.95)");
    assert!(algebra.contains(&format!("({quantile} (+ ?v ")), "{algebra}");
    assert!(algebra.contains("(<https://janus.rs/fn#stddev> distinct ?v)"), "{algebra}");
    assert_eq!(quantile_of(&quantile), Some(0.95));
    assert_eq!(quantile_of(&NamedNode::new_unchecked("https://janus.rs/fn#stddev")), None);
}
