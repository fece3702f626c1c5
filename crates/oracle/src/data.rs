//! The input of a query: streams of events, and static graphs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bifrons_janusql::Window;
use oxrdf::Quad;

/// A quad and its event time.
#[derive(Clone, Debug)]
pub struct Event {
    /// Milliseconds since the Unix epoch.
    pub time_ms: i64,
    /// What was observed.
    pub quad: Quad,
}

/// All that a query can read.
#[derive(Clone, Debug, Default)]
pub struct Data {
    /// The events of each stream, in order of arrival.
    pub streams: BTreeMap<String, Vec<Event>>,
    /// The static default graph and named graphs.
    pub graphs: Vec<Quad>,
}

impl Data {
    /// The stream of exactly the window's source name, else of its last part, else the only log.
    pub(crate) fn stream_of(&self, window: &Window) -> Result<&[Event]> {
        let iri = window.source.as_str();
        let stream = self.streams.get(iri).or_else(|| self.streams.get(iri.rsplit(['/', '#', ':']).next()?));
        let only = || self.streams.values().next().filter(|_| window.on_log && self.streams.len() == 1);
        Ok(stream.or_else(only).with_context(|| format!("no stream is named {iri}"))?)
    }
}

/// Events as timestamped N-Quads, one a line.
pub fn event_lines(events: &[Event]) -> String {
    events.iter().map(|Event { time_ms, quad }| format!("{time_ms} {quad} .\n")).collect()
}
