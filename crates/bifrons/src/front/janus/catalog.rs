//! Tells the compiler what the names of its query stand for.

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use bifrons_engine::{Events, Span, Streams};
use bifrons_formats::quads;
use bifrons_log::Part;
use bifrons_term::spelling::Spelled;
use itertools::Itertools;
use oxrdf::NamedNode;

use crate::error::Result;
use crate::front::Binding;
use crate::graphs::STATIC_STREAM;

/// The names of the static graphs.
pub(super) fn graph_names(streams: &Streams) -> Result<Vec<NamedNode>> {
    let mut names = Vec::new();
    let parts = streams.parts(STATIC_STREAM, None, Events::within(Span::ALWAYS));
    for part in parts.iter().filter(|part| part.null_count(quads::GRAPH) < part.rows()) {
        let column = part.read(quads::GRAPH)?;
        let column = column.as_dictionary::<Int32Type>();
        for spelling in
            column.occupancy().set_indices().map(|entry| column.values().as_string::<i32>().value(entry))
        {
            if let Spelled::Iri(iri) = Spelled::parse(spelling) {
                names.push(NamedNode::new_unchecked(iri));
            }
        }
    }
    Ok(names.into_iter().sorted().dedup().collect())
}

pub(super) struct Catalog<'a> {
    pub(super) streams: &'a Streams,
    pub(super) bindings: &'a [Binding],
    /// Filled only for a query that names graphs in `FROM`.
    pub(super) graph_names: Vec<NamedNode>,
}

impl bifrons_sparql::Catalog for Catalog<'_> {
    fn stream(&self, window: usize) -> &str {
        &self.bindings[window].stream
    }

    fn static_stream(&self) -> &str {
        STATIC_STREAM
    }

    fn graph_names(&self) -> Vec<NamedNode> {
        self.graph_names.clone()
    }

    fn events(&self, stream: &str, predicate: Option<&str>) -> f64 {
        /// The share of a part with several predicates that any one is taken to have.
        const SHARE: f64 = 0.2;
        let events = |part: &Part| {
            part.rows() as f64 * if predicate.is_some() && part.cluster().is_none() { SHARE } else { 1.0 }
        };
        self.streams.parts(stream, predicate, Events::within(Span::ALWAYS)).iter().map(events).sum()
    }

    fn duration_ms(&self, stream: &str) -> f64 {
        let span = self.streams.get(stream).and_then(|stream| stream.time_span());
        span.map_or(0.0, |(first, last)| last.abs_diff(first) as f64)
    }
}
