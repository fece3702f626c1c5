//! What a plan is told when it runs: the instants and the snapshot.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bifrons_log::{Part, PartFilter, Snapshot, StreamView};

use crate::arrivals::Arrivals;
use crate::instants::{Instants, Span};

/// The streams that a query sees: snapshots of one or more logs, of which the first to have a name wins.
#[derive(Clone, Default)]
pub struct Streams(Arc<[Snapshot]>);

impl Streams {
    /// The stream of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<StreamView>> {
        self.0.iter().find_map(|snapshot| snapshot.stream(name))
    }

    /// The snapshot that has the stream of this name.
    pub fn snapshot_of(&self, name: &str) -> Option<&Snapshot> {
        self.0.iter().find(|snapshot| snapshot.stream(name).is_some())
    }

    /// The snapshots, in order of precedence.
    pub fn snapshots(&self) -> &[Snapshot] {
        &self.0
    }

    /// The parts of a stream that may hold some of `events`, of one cluster if that is given.
    pub fn parts(&self, name: &str, cluster: Option<&str>, events: Events) -> Vec<Part> {
        let Some(stream) = self.get(name).filter(|_| !events.times.is_empty()) else { return Vec::new() };
        let time = events.times.since..=events.times.last();
        stream.parts(&PartFilter { time, from_position: events.from_position, cluster })
    }
}

impl From<Snapshot> for Streams {
    fn from(snapshot: Snapshot) -> Self {
        Self(Arc::new([snapshot]))
    }
}

impl FromIterator<Snapshot> for Streams {
    fn from_iter<I: IntoIterator<Item = Snapshot>>(snapshots: I) -> Self {
        Self(snapshots.into_iter().collect())
    }
}

/// The events of a stream within some times, from a position on.
#[derive(Clone, Copy, Debug)]
pub struct Events {
    /// Their event times.
    pub times: Span,
    /// The lowest position among them.
    pub from_position: u64,
}

impl Events {
    /// All events of these times.
    pub fn within(times: Span) -> Self {
        Self { times, from_position: 0 }
    }
}

/// The arguments of one execution of a plan, or of a part of it.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) streams: Streams,
    pub(crate) instants: Instants,
    /// The query's instant before the first of `instants`, unless they begin the query.
    pub(crate) previous: Option<i64>,
    /// Whether later instants will follow on a longer log, so that panes are worth keeping.
    pub(crate) live: bool,
    /// What the scan below reads in place of its window's events, when only some panes are wanted.
    pub(crate) only: Option<Events>,
    /// Set if the instants after this time are still open.
    pub(crate) closed_through: Option<i64>,
    /// Set if rows are wanted by when their events were stored.
    pub(crate) arrivals: Option<Arrivals>,
    /// Where operators tell how many rows they carry on to the next slice.
    pub(crate) recalled: Arc<AtomicUsize>,
}

impl Scope {
    /// The scope of a backtest's first instants.
    pub(crate) fn new(streams: Streams, instants: Instants) -> Self {
        Self {
            streams,
            instants,
            previous: None,
            live: false,
            only: None,
            closed_through: None,
            arrivals: None,
            recalled: Arc::default(),
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.instants.span()
    }

    pub(crate) fn within(&self, span: Span) -> Self {
        self.at(self.instants.within(span))
    }

    pub(crate) fn at(&self, instants: Instants) -> Self {
        Self { instants, only: None, ..self.clone() }
    }

    /// The scope of one side of a join, if it is not the join's own.
    pub(crate) fn side(&self, input: usize) -> Option<Self> {
        let arrivals = self.arrivals.as_ref()?;
        let own = Arrivals { age: arrivals.sides?[input], sides: None, ..arrivals.clone() };
        Some(Self { arrivals: Some(own), ..self.clone() })
    }
}
