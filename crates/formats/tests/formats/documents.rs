//! Standard RDF as static graphs, and as streams timed by a predicate.

use bifrons_formats::input::InputFormat::{self, EventLines, JsonLd, NQuads, RdfXml, TriG, Turtle};
use bifrons_formats::input::{Input, ReadError, ReadOptions, Timing};
use oxrdf::NamedNode;

use crate::support::{options, read_bytes, read_input, refusal, shown, static_graph};

trials![
    every_syntax_gives_the_same_observation,
    a_static_graph_is_a_set_and_may_be_named,
    blank_nodes_belong_to_their_document,
    graphs_take_the_time_about_them_or_in_them,
    nodes_around_observations_take_their_times,
    event_lines_keep_their_own_timestamps,
    statements_without_a_time_are_never_dropped_in_silence,
    a_description_repeated_too_often_is_refused,
    syntax_errors_quote_their_line,
    json_ld_fetches_nothing_and_hides_nothing,
    nesting_and_expansion_have_limits,
    a_document_cut_anywhere_is_refused,
];

fn timed() -> ReadOptions {
    options(Timing::Predicate(NamedNode::new("a:time").unwrap()))
}

/// N-Quads from statements such as `s p 5 g`, where a word is an IRI.
fn quads<'a>(statements: impl IntoIterator<Item = &'a str>) -> String {
    let term = |word: &str| match word {
        "a" => "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type> ".to_owned(),
        _ if word.starts_with(char::is_alphabetic) => format!("<a:{word}> "),
        _ => format!("\"{word}\"^^<http://www.w3.org/2001/XMLSchema#integer> "),
    };
    statements
        .into_iter()
        .map(|statement| statement.split(' ').map(term).collect::<String>() + ".\n")
        .collect()
}

/// Checks the times of each statement, in many orders of the statements.
#[track_caller]
fn assert_times(cases: &[(&str, &[i64])]) {
    let mut cases = cases.to_vec();
    for seed in 0..20 {
        let events = |(statement, times_ms): &(&str, &[i64])| {
            let terms = read_bytes(quads([*statement]), NQuads, &static_graph()).unwrap().0.remove(0).1;
            times_ms.iter().map(|&time_ms| (time_ms, terms.clone())).collect::<Vec<_>>()
        };
        let expected: Vec<_> = cases.iter().flat_map(events).collect();
        let actual = read_bytes(quads(cases.iter().map(|case| case.0)), NQuads, &timed()).unwrap().0;
        assert_eq!(actual, expected, "seed {seed}");
        fastrand::Rng::with_seed(seed).shuffle(&mut cases);
    }
}

const TURTLE: &str =
    "<a:o> <a:time> '1970-01-01T00:00:01'^^<http://www.w3.org/2001/XMLSchema#dateTime> ;\n<a:v> '52' .";
const XML: &str = r#"<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:a="a:">
  <rdf:Description rdf:about="a:o">
    <a:time rdf:datatype="http://www.w3.org/2001/XMLSchema#dateTime">1970-01-01T00:00:01</a:time>
    <a:v>52</a:v>
  </rdf:Description>
</rdf:RDF>"#;
const JSON: &str = r#"{"@context": {"@vocab": "a:"}, "@id": "a:o",
  "time": {"@value": "1970-01-01T00:00:01", "@type": "http://www.w3.org/2001/XMLSchema#dateTime"}, "v": "52"}"#;

fn every_syntax_gives_the_same_observation() {
    let time = "1000 <a:o> <a:time> \"1970-01-01T00:00:01\"^^<http://www.w3.org/2001/XMLSchema#dateTime>";
    for (format, text) in [(Turtle, TURTLE), (TriG, TURTLE), (RdfXml, XML), (JsonLd, JSON)] {
        for text in [text.to_owned(), format!("\u{FEFF}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(shown(text, format, &timed()), [time, "1000 <a:o> <a:v> \"52\""], "{format}");
        }
        let untimed = read_bytes(text, format, &ReadOptions::default()).unwrap_err();
        assert!(untimed.to_string().contains("--time"), "{untimed}");
    }
}

fn a_static_graph_is_a_set_and_may_be_named() {
    let text = quads(["s p 1", "s p 1 g", "s p 1", "s p 1 h"]);
    assert_eq!(
        shown(&text, NQuads, &static_graph()),
        ["0 <a:s> <a:p> 1", "0 <a:s> <a:p> 1 <a:g>", "0 <a:s> <a:p> 1 <a:h>"]
    );
    let named = options(Timing::Static { graph: NamedNode::new("a:g").ok() });
    assert_eq!(shown(&text, NQuads, &named), ["0 <a:s> <a:p> 1 <a:g>", "0 <a:s> <a:p> 1 <a:h>"]);
}

fn blank_nodes_belong_to_their_document() {
    let labels = |text: &str, format: InputFormat, blank_scope| {
        let (events, _) = read_bytes(text, format, &ReadOptions { blank_scope, ..static_graph() }).unwrap();
        events.into_iter().flat_map(|event| event.1).filter(|term| term.starts_with("_:")).collect::<Vec<_>>()
    };
    let text = "_:x <a:p> [], _:x .";
    let first = labels(text, Turtle, 1);
    assert!(first[0] != first[1] && first[0] == first[2] && first[0] == first[3], "{first:?}");
    assert_eq!(labels(text, Turtle, 1), first);
    for other in [labels(text, Turtle, 2), labels("_:x <a:q> [] .", Turtle, 1)] {
        assert!(other.iter().all(|label| !first.contains(label)));
    }
    let (copy, _) = read_input(
        Input::new("copy", text.as_bytes()),
        Turtle,
        &ReadOptions { blank_scope: 1, ..static_graph() },
    )
    .unwrap();
    assert_ne!(copy[0].1[0], first[0]);
    let json = r#"{"a:p": {"a:q": 1}, "a:r": {"a:q": 2}, "a:s": {"@list": [3, {"a:t": 4}]}}"#;
    assert!((0..10).all(|_| labels(json, JsonLd, 1) == labels(json, JsonLd, 1)));
    assert_eq!(labels("_:x <a:p> <a:o>", EventLines, 1), ["_:x"]);
}

fn graphs_take_the_time_about_them_or_in_them() {
    assert_times(&[
        ("about time 1", &[1]),
        ("o1 time 7 about", &[1]),
        ("sensor value 20 about", &[1]),
        ("sensor time 2 within", &[2]),
        ("other value 20 within", &[2]),
        ("within author someone", &[2]),
        ("sensor time 3 later", &[3]),
        ("o2 time 4 mixed", &[4]),
        ("o3 time 5 mixed", &[5]),
        ("o3 value 20 mixed", &[5]),
    ]);
}

fn nodes_around_observations_take_their_times() {
    assert_times(&[
        ("o1 time 1", &[1]),
        ("o2 time 2", &[2]),
        ("o3 time 3", &[3]),
        ("o2 previous o1", &[2]),
        ("o1 result r1", &[1]),
        ("o2 result r2", &[2]),
        ("r1 value 20", &[1]),
        ("r2 value 20", &[2]),
        ("r1 unit celsius", &[1]),
        ("r2 unit celsius", &[2]),
        ("celsius offset 273", &[1, 2]),
        ("s1 made o1", &[1]),
        ("s1 made o2", &[2]),
        ("s1 a Sensor", &[1, 2]),
        ("o3 by s2", &[3]),
        ("s2 a Sensor", &[3]),
        ("mast hosts s2", &[3]),
    ]);
}

fn event_lines_keep_their_own_timestamps() {
    let text = "<a:o> <a:v> \"20\"\n<a:o> <a:v> \"20\"\n9 <a:o> <a:v> \"21\"\n<a:o> <a:time> \"5\"";
    assert_eq!(
        shown(text, EventLines, &timed()),
        ["5 <a:o> <a:v> 20", "5 <a:o> <a:v> 20", "9 <a:o> <a:v> 21", "5 <a:o> <a:time> 5"]
    );
}

fn statements_without_a_time_are_never_dropped_in_silence() {
    for (statements, excerpt, cause, skipped) in [
        (&["o when 1"][..], "<a:o> <a:when> 1", "no statement has the time predicate <a:time>", 1),
        (&["o time 1", "x value 2"], "<a:x> <a:value> 2", "gets no time", 1),
        (&["o time 1", "o time 2"], "<a:o> <a:time> 1", "<a:o> has several times", 2),
        (&["o value 1", "o time noon"], "<a:o> <a:value> 1", "<a:noon> is not a time", 2),
        (&["o1 time 1", "o1 by s", "o2 by s", "o2 value 2"], "<a:o2> <a:by> <a:s>", "gets no time", 2),
        (&["o1 time 1", "s made o1", "s made o2", "o2 value 2"], "<a:o2> <a:value> 2", "gets no time", 1),
    ] {
        let text = quads(statements.iter().copied());
        let bad = refusal(&text, Turtle, &timed());
        assert!(bad.excerpt == excerpt && bad.cause.contains(cause), "{bad}");
        let (events, summary) =
            read_bytes(&text, Turtle, &ReadOptions { skip_bad: true, ..timed() }).unwrap();
        assert_eq!((events.len(), summary.skipped), (statements.len() - skipped, skipped as u64));
    }
}

fn a_description_repeated_too_often_is_refused() {
    let part =
        |number| format!("<a:o{number}> <a:time> {number} ; <a:by> <a:s> . <a:s> <a:has> {number} .\n");
    let result = read_bytes((0..1100).map(part).collect::<String>(), Turtle, &timed());
    assert!(
        matches!(result, Err(ReadError::TooLarge(message)) if message.contains("limit of 1000000 events"))
    );
}

fn syntax_errors_quote_their_line() {
    let long = "<a:s> <a:p> 'æøå' .\n".repeat(10_000);
    for (format, text, line, excerpt) in [
        (Turtle, format!("{long}<a:s> <a:p> oops .\n{long}"), 10_001, "<a:s> <a:p> oops ."),
        (RdfXml, XML.replace("52</a:v>", "52</a:w>"), 4, "<a:v>52</a:w>"),
        (JsonLd, "{\n\"a:p\": oops\n}".to_owned(), 2, "\"a:p\": oops"),
    ] {
        let bad = refusal(text, format, &ReadOptions { skip_bad: true, ..static_graph() });
        assert_eq!((bad.line, bad.excerpt.as_str()), (Some(line), excerpt), "{bad}");
    }
    assert!(refusal("1 <a:s> <a:p> <a:o> .", NQuads, &static_graph()).cause.contains("as a stream"));
}

fn json_ld_fetches_nothing_and_hides_nothing() {
    let remote = refusal(r#"{"@context": "urn:example:context", "v": 1}"#, JsonLd, &timed());
    assert!(remote.cause.contains("never fetched"), "{remote}");
    assert!(refusal(r#"{"v": 1}"#, JsonLd, &timed()).cause.contains("@context"));
    let text = r#"[{"@id": "o1", "a:time": 1}, {"@id": "a:o2", "a:time": 2, "undefined": 3}]"#;
    assert!(refusal(text, JsonLd, &timed()).cause.starts_with("<o1> is not a valid term"));
    let (events, summary) = read_bytes(text, JsonLd, &ReadOptions { skip_bad: true, ..timed() }).unwrap();
    assert_eq!((events.len(), summary.skipped), (1, 1));
}

/// What is within a limit must also fit the stack of a test's thread.
fn nesting_and_expansion_have_limits() {
    let nested = |depth| format!("{}1{}", r#"{"a:p":"#.repeat(depth), "}".repeat(depth));
    let contexts = |depth| {
        format!(
            r#"{{"@context":{}{{}}{},"a:p":1}}"#,
            r#"{"a:p":{"@context":"#.repeat(depth),
            "}}".repeat(depth)
        )
    };
    let chain = |length| {
        let terms: String = (0..length).map(|term| format!(r#""t{term}":"t{}","#, term + 1)).collect();
        format!(r#"{{"@context":{{{terms}"t{length}":"a:p"}},"t0":1}}"#)
    };
    let entities = |levels: usize| {
        let entity = |level| format!("<!ENTITY e{} \"{}\">", level + 1, format!("&e{level};").repeat(10));
        let entities: String = (0..levels).map(entity).collect();
        format!("<!DOCTYPE r [<!ENTITY e0 \"x\">{entities}]>{}", XML.replace("52", &format!("&e{levels};")))
    };
    for (format, within, beyond) in [
        (JsonLd, nested(64), nested(65)),
        (JsonLd, contexts(31), contexts(32)),
        (JsonLd, chain(64), chain(70)),
        (RdfXml, entities(4), entities(7)),
    ] {
        assert!(!shown(within, format, &static_graph()).is_empty());
        assert!(matches!(read_bytes(beyond, format, &static_graph()), Err(ReadError::TooLarge(_))));
    }
}

fn a_document_cut_anywhere_is_refused() {
    for (format, text) in [(Turtle, TURTLE), (RdfXml, XML), (JsonLd, JSON)] {
        for length in 1..text.len() {
            refusal(&text[..length], format, &static_graph());
        }
    }
}
