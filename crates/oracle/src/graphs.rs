//! The RDF dataset that `spareval` reads at one instant.
//!
//! Each graph that a pattern can match has a name of the oracle's own, a [`Graph`]. Beside a
//! window's graph of triples lies a graph of its events, where each is a node with a subject,
//! predicate, object and time. A catalogue links each named graph to the name that queries see.

use std::collections::HashMap;
use std::ops::Range;

use chrono::{DateTime, SecondsFormat};
use oxrdf::vocab::xsd;
use oxrdf::{BlankNode, Dataset, GraphName, Literal, NamedNode, Quad, Term};
use spargebra::algebra::QueryDataset;

use crate::data::Event;

/// An IRI of the oracle's own.
pub(crate) fn own(name: &str) -> NamedNode {
    NamedNode::new_unchecked(format!("urn:oracle:{name}"))
}

pub(crate) fn date_time(time_ms: i64) -> Literal {
    let text = DateTime::from_timestamp_millis(time_ms)
        .unwrap_or_default()
        .to_rfc3339_opts(SecondsFormat::Millis, true);
    let seconds = text.trim_end_matches('Z').trim_end_matches('0').trim_end_matches('.');
    Literal::new_typed_literal(format!("{seconds}Z"), xsd::DATE_TIME)
}

/// A graph that patterns are matched in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Graph {
    /// The index of the window; none for static data.
    pub window: Option<usize>,
    /// An index into [`Graphs::names`]; none for the default graph, or all of a window.
    pub name: Option<usize>,
}

impl Graph {
    fn iri(self, kind: &str) -> NamedNode {
        let part = |index: Option<usize>| index.map_or(String::new(), |index| index.to_string());
        own(&format!("{kind}/{}/{}", part(self.window), part(self.name)))
    }

    pub fn triples(self) -> NamedNode {
        self.iri("triples")
    }

    pub fn events(self) -> NamedNode {
        self.iri("events")
    }
}

#[derive(Default)]
pub(crate) struct Graphs {
    pub dataset: Dataset,
    /// The named graphs that there are, or were at an earlier instant.
    pub names: Vec<(Option<usize>, Term)>,
    /// What [`Graphs::clear`] removes.
    transient: Vec<Quad>,
}

impl Graphs {
    /// The static graphs, as a query's `FROM` clauses select them.
    pub fn new(quads: &[Quad], from: Option<&QueryDataset>) -> Self {
        let mut graphs = Self::default();
        for quad in quads {
            let is_among = |names: &[NamedNode]| {
                names.iter().any(|name| quad.graph_name.as_ref() == name.as_ref().into())
            };
            if from.map_or(quad.graph_name.is_default_graph(), |from| is_among(&from.default)) {
                graphs.add(quad, Graph::default());
            }
            if from.and_then(|from| from.named.as_deref()).is_none_or(is_among)
                && let Some(graph) = graphs.named(None, &quad.graph_name)
            {
                graphs.add(quad, graph);
            }
        }
        graphs.transient.clear();
        graphs
    }

    /// Adds the events that a window holds. If it is `DISTINCT`, those of one time and triple are one.
    pub fn fill(&mut self, window: usize, is_distinct: bool, events: &[Event], content: &Range<i64>) {
        let mut nodes = HashMap::new();
        for (position, Event { time_ms, quad }) in
            events.iter().filter(|event| content.contains(&event.time_ms)).enumerate()
        {
            let identity =
                (time_ms, &quad.subject, &quad.predicate, &quad.object, (!is_distinct).then_some(position));
            let event: &BlankNode = nodes.entry(identity).or_default();
            let merged = Graph { window: Some(window), name: None };
            for graph in [Some(merged), self.named(Some(window), &quad.graph_name)].into_iter().flatten() {
                self.add(quad, graph);

                for (part, term) in [
                    ("subject", Term::from(quad.subject.clone())),
                    ("predicate", quad.predicate.clone().into()),
                    ("object", quad.object.clone()),
                    ("time", date_time(*time_ms).into()),
                ] {
                    self.insert(Quad::new(event.clone(), own(part), term, graph.events()));
                }
            }
        }
    }

    pub fn add(&mut self, quad: &Quad, graph: Graph) {
        self.insert(Quad { graph_name: graph.triples().into(), ..quad.clone() });
    }

    /// Removes all but the static graphs.
    pub fn clear(&mut self) {
        for quad in self.transient.drain(..) {
            self.dataset.remove(&quad);
        }
    }

    fn insert(&mut self, quad: Quad) {
        if self.dataset.insert(&quad) {
            self.transient.push(quad);
        }
    }

    /// Enters a named graph in the catalogue.
    fn named(&mut self, window: Option<usize>, name: &GraphName) -> Option<Graph> {
        let name: Term = match name {
            GraphName::NamedNode(name) => name.clone().into(),
            GraphName::BlankNode(name) => name.clone().into(),
            GraphName::DefaultGraph => return None,
        };
        let entry = (window, name.clone());
        if !self.names.contains(&entry) {
            self.names.push(entry.clone());
        }
        let graph = Graph { window, name: self.names.iter().position(|known| *known == entry) };
        self.insert(Quad::new(graph.triples(), own("name"), name, own("catalogue")));
        Some(graph)
    }
}
