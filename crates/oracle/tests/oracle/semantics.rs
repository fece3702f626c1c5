//! Windows, counting and baselines, on inputs small enough to check by eye.

use bifrons_oracle::{Data, Event, Options, evaluate};
use oxrdf::{GraphName, NamedNode, Quad};

const LOG: &str = "1000 a temp 10 | 2000 a temp 20 | 3000 a temp 20 | 3000 b temp 5 | 4000 b temp 7 | \
    10000 a temp 18 | 10500 b temp 4 | 11000 a temp 12 | 11500 b temp 9";

/// Runs a query over events written `time subject predicate object`. `$W` declares the window `:w`
/// with the given extent. The rows come back sorted and without IRIs' namespaces or datatypes.
fn rows(events: &str, extent: &str, query: &str) -> String {
    let iri = |name: &str| NamedNode::new_unchecked(format!("urn:x:{name}"));
    let event = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        let object = words[3].parse().unwrap_or_else(|_| oxrdf::Term::from(iri(words[3])));
        Event {
            time_ms: words[0].parse().unwrap(),
            quad: Quad::new(iri(words[1]), iri(words[2]), object, GraphName::DefaultGraph),
        }
    };
    let data = Data {
        streams: [("in".to_owned(), events.split('|').map(event).collect())].into(),
        graphs: Vec::new(),
    };
    let text = query.replace("$W", &format!("FROM NAMED WINDOW :w ON :in [{extent}]"));
    let query =
        bifrons_janusql::parse(&format!("PREFIX : <urn:x:> PREFIX fn: <https://janus.rs/fn#> {text}"), None)
            .unwrap();
    let mut rows = evaluate(&query, &data, Options::default()).unwrap().rows;
    rows.sort_by_key(|row| (row.instant_ms, row.to_string()));
    let text = rows.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | ");
    ["<urn:x:", ">", "\"", "^^xsd:decimal", "^^xsd:double", "^^xsd:dateTime"]
        .iter()
        .fold(text, |text, noise| text.replace(noise, ""))
}

#[test]
fn windows_are_half_open_and_empty_instants_count() {
    let sum = "SELECT (SUM(?v) AS ?sum) $W { WINDOW :w { ?s :v ?v } }";
    let events = "10 a v 1 | 12 a v 10 | 14 a v 100 | 15 a v 1000";
    assert_eq!(rows(events, "RANGE 5 STEP 2", sum), "@12 1 | @14 11 | @16 1110 | @18 1100 | @20 1000");
    assert_eq!(rows("25 a v 7 | 1 a v 5", "RANGE 10 STEP 10", sum), "@10 5 | @20 0 | @30 7");
    assert_eq!(rows(events, "RANGE 4 STEP 4 ORIGIN 1", sum), "@13 11 | @17 1100");
    assert_eq!(rows(events, "OFFSET 10 RANGE 5 STEP 5", sum), "@20 111 | @25 1000");
    assert_eq!(rows(events, "START 12 END 14", sum), "110");
}

#[test]
fn a_slower_window_supplies_its_latest_closed_content() {
    let query = "SELECT ?v ?old $W FROM NAMED WINDOW :slow ON :in [RANGE 3 STEP 3] { WINDOW :w { ?s :v ?v } WINDOW :slow { ?s :v ?old } }";
    assert_eq!(rows("1 a v 1 | 3 a v 3", "RANGE 2 STEP 2", query), "@3 1 1 | @4 3 1");
}

#[test]
fn aggregates_count_every_reading_and_nothing_else() {
    let events = "1 s temp 20 | 1 s is Sensor | 6 s temp 20 | 6 s is Sensor | 7 s temp 26 | 7 s is Sensor";
    let run = |extent, members, block| {
        rows(events, extent, &format!("SELECT {members} $W {{ WINDOW :w {{ {block} }} }}"))
    };
    let all =
        "(AVG(?v) AS ?mean) (COUNT(*) AS ?rows) (COUNT(?s) AS ?subjects) (COUNT(DISTINCT ?v) AS ?values)";
    assert_eq!(run("RANGE 10", all, "?s :is :Sensor ; :temp ?v"), "@10 22 3 3 2");
    assert_eq!(run("RANGE 10 DISTINCT", all, "?s :is :Sensor ; :temp ?v"), "@10 23 2 2 2");
    assert_eq!(run("RANGE 10", all, "?s :is ?class ; :temp ?v"), "@10 22 2 2 2");
    assert_eq!(run("RANGE 10", "?v", "?s :temp ?v"), "@10 20 | @10 26");
    assert_eq!(run("RANGE 10", "(SUM(?w) AS ?sum)", "{ SELECT (?v + 1 AS ?w) { ?s :temp ?v } }"), "@10 69");
    assert_eq!(run("RANGE 10", "(SUM(?v) AS ?sum)", "{ SELECT ?v { ?s :temp ?v } LIMIT 9 }"), "@10 46");
    assert_eq!(
        run("RANGE 10", "?no (SUM(?v) AS ?sum) (COUNT(?v / 0) AS ?n)", "?s :temp ?v } } GROUP BY ?no #"),
        "@10 - 66 0"
    );
}

#[test]
fn statistics_and_times() {
    let events = "0 a v 1 | 1000 a v 1 | 2000 a v 7 | 500 b v 3";
    let query = "SELECT ?s (fn:variance(?v) AS ?a) (fn:quantile(?v, 0.75) AS ?b) (fn:slope(?v) AS ?c) $W { WINDOW :w { ?s :v ?v } } GROUP BY ?s";
    assert_eq!(rows(events, "RANGE 3000", query), "@3000 a 12 4 3 | @3000 b - 3 -");
    let query = "SELECT (SECONDS(fn:time(?v)) AS ?at) (NOW() AS ?now) (fn:zscore(?v, 2, 4) AS ?z) $W { WINDOW :w { :a :v ?v FILTER(?v < 2) } }";
    assert_eq!(
        rows(events, "RANGE 3000", query),
        "@3000 0 1970-01-01T00:00:03Z -0.25 | @3000 1 1970-01-01T00:00:03Z -0.25"
    );
}

#[test]
fn stream_operators_compare_with_the_previous_instant() {
    let run = |operator| {
        rows(
            "0 a v 1 | 1 a v 2",
            "RANGE 2 STEP 1",
            &format!("SELECT {operator} ?v $W {{ WINDOW :w {{ ?s :v ?v }} }}"),
        )
    };
    assert_eq!(run("ISTREAM"), "@1 1 | @2 2");
    assert_eq!(run("DSTREAM"), "@3 1");
}

#[test]
fn baselines_pool_their_instances_or_take_the_last() {
    let run = |mode| {
        let query = format!(
            "SELECT ?s ?old $W FROM NAMED WINDOW :h ON LOG :in [OFFSET 4000 RANGE 2000 STEP 1000] USING BASELINE :h {mode}
             {{ WINDOW :h {{ ?s :temp ?old }} ?s <https://janus.rs/baseline#old> ?old FILTER(SECONDS(NOW()) = 5) }}"
        );
        rows(LOG, "RANGE 1000", &query)
    };
    assert_eq!(run("LAST"), "@5000 a 20 | @5000 b 6");
    assert_eq!(run("AGGREGATE"), "@5000 a 18 | @5000 b 5.666666666666667");
}
