//! Generated events and static graphs. Few subjects and values make joins and repeats likely.

use oxrdf::vocab::{rdf, xsd};
use oxrdf::{BlankNode, GraphName, Literal, NamedNode, Quad, Term};

use super::Random;
use crate::data::{Data, Event};

fn iri(name: &str) -> NamedNode {
    NamedNode::new_unchecked(format!("urn:x:{name}"))
}

pub(super) fn generate(random: &mut Random, start_ms: i64) -> Data {
    let streams = ["a", "b"].map(|name| (name.to_owned(), stream(random, name, start_ms))).into();
    // A blank node in two files is two nodes, so only the streams have them.
    let graphs = (0..36).map(|_| quad(random, None)).collect();
    Data { streams, graphs }
}

fn stream(random: &mut Random, name: &str, start_ms: i64) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    let gap_ms = random.pick(&[0, 0, 0, 6000]);
    for _ in 0..random.pick(&[4, 40, 60, 60, 80, 80]) {
        // Many fall on the edge of a window, or a millisecond to either side.
        let elapsed_ms = 1000 + random.below(16) as i64 * 500 + random.pick(&[0, 0, 0, -1, 1, 137]);
        let time_ms = start_ms + elapsed_ms + if elapsed_ms > 5000 { gap_ms } else { 0 };
        events.push(match random.below(10) {
            0 if !events.is_empty() => random.pick(&events),
            1 | 2 if !events.is_empty() => Event { time_ms, ..random.pick(&events) },
            _ => Event { time_ms, quad: quad(random, Some(name)) },
        });
    }
    if random.one_in(2) {
        events.sort_by_key(|event| event.time_ms);
    }
    events
}

fn quad(random: &mut Random, blank_label: Option<&str>) -> Quad {
    let node = |random: &mut Random| iri(random.pick(&["s0", "s1", "s2"]));
    let (predicate, object): (_, Term) = match random.below(10) {
        0..=2 => (iri("count"), Literal::from(random.pick(&[0, 1, 2, 2, 3, 7, -4])).into()),
        3 => (
            iri("level"),
            Literal::new_typed_literal(random.pick(&["0.5", "2.25", "-1.5", "10.75"]), xsd::DECIMAL).into(),
        ),
        4 => (iri("label"), Literal::from(random.pick(&["ant", "bee", "Bee", "", "größe"])).into()),
        5 => (rdf::TYPE.into(), iri(random.pick(&["A", "A", "B"])).into()),
        6 | 7 => (iri("link"), node(random).into()),
        _ => (iri("any"), mixed(random, blank_label)),
    };
    let graph = match random.below(5) {
        0 => iri("g0").into(),
        1 => iri("g1").into(),
        _ => GraphName::DefaultGraph,
    };
    Quad::new(node(random), predicate, object, graph)
}

fn mixed(random: &mut Random, blank_label: Option<&str>) -> Term {
    let typed = |value: &str, datatype| Literal::new_typed_literal(value, datatype).into();
    match (random.below(16), blank_label) {
        (0..=2, _) => Literal::from(random.pick(&[1, 2, 5])).into(),
        (3 | 4, _) => typed(random.pick(&["0.5", "3.25"]), xsd::DECIMAL),
        (5..=7, _) => typed(random.pick(&["1.5", "-2.125", "4.5"]), xsd::DOUBLE),
        (8, _) => typed("6.5", xsd::FLOAT),
        (9, _) => Literal::new_language_tagged_literal_unchecked("bee", "en").into(),
        (10, _) => Literal::from(random.one_in(2)).into(),
        (11, _) => typed("2020-05-01T00:00:03Z", xsd::DATE_TIME),
        (12, _) => iri("s1").into(),
        (13, Some(label)) => BlankNode::new_unchecked(format!("{label}{}", random.below(2))).into(),
        (14, _) if random.one_in(2) => {
            let (value, datatype) =
                random.pick(&[("0041", xsd::INTEGER), ("20.250", xsd::DECIMAL), ("1.75E2", xsd::DOUBLE)]);
            typed(value, datatype)
        }
        (14, _) => Literal::new_typed_literal("odd", iri("type")).into(),
        _ => Literal::from("ant").into(),
    }
}
