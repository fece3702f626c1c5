//! What live operation reports about itself. Times are milliseconds since the Unix epoch.

use std::fmt;

use arrow::datatypes::SchemaRef;
use bifrons_formats::output::Shape;

use super::registered::Definition;
use crate::streams::{StreamKind, StreamSettings};

/// A stream of events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its name.
    pub name: String,
    /// What it holds, once it has had an event or has declared columns.
    pub kind: Option<StreamKind>,
    /// Its columns so far, under their users' names.
    pub columns: SchemaRef,
    /// The one among them that has the times of its events. A static table has none.
    pub time_column: Option<String>,
    /// How many events it holds.
    pub events: u64,
    /// The size of its Parquet files, which lack the most recent events.
    pub segment_bytes: u64,
    /// The times of its earliest and latest event.
    pub time_span_ms: Option<(i64, i64)>,
    /// How far its events have moved the watermark. While no source is active, queries run on from here.
    pub watermark_ms: Option<i64>,
    /// How many of its sources are active.
    pub active_sources: usize,
    /// How many events were over a minute ahead of the clock when they were appended.
    pub future_events: u64,
    /// How many events were behind the watermark when they were appended.
    pub late_events: u64,
    /// Its settings.
    pub settings: StreamSettings,
}

/// A registered query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueryStatus {
    /// The id under which it is registered.
    pub id: String,
    /// What was registered.
    pub definition: Definition,
    /// When that was.
    pub registered_at_ms: i64,
    /// How often it has been started. Resuming after a restart does not count.
    pub starts: u64,
    /// Where it is in its life.
    pub state: QueryState,
    /// Why it publishes nothing at the moment, if it is running.
    pub silence: Option<Silence>,
    /// What it reads, without repeats. The streams are provisional until the first start.
    pub inputs: Vec<QueryInput>,
    /// The columns of [`QueryResult::rows`](super::QueryResult::rows), except for those of a baseline. A SQL
    /// query has none before its streams have, and they widen with those.
    pub schema: SchemaRef,
    /// The columns that name a row's group within its instant, if the rows are groups.
    pub key: Option<Vec<String>>,
    /// How far apart its instants are at least, if it has any and has a plan.
    pub step_ms: Option<u64>,
    /// Whether it publishes complete groups before their window closes, each time as a revision of their instant.
    pub is_early: bool,
    /// Whether it waits for no watermark, so that its results have [`Origin::Arrival`](super::Origin::Arrival).
    pub is_on_arrival: bool,
    /// While it runs, how far the next instant that is due lies behind the watermark. It is 0 when none is due.
    pub lag_ms: Option<u64>,
    /// Whether it has an answer at each of many instants, and not only one.
    pub is_continuous: bool,
    /// Whether the rows are typed, or else solutions, a boolean or triples.
    pub shape: Shape,
    /// The `seq` of its latest result, or 0.
    pub last_seq: u64,
    /// What `last_seq` was at the latest start. Subscribing after it gives the results of this run.
    pub start_seq: u64,
    /// The latest instant that it has evaluated.
    pub last_instant_ms: Option<i64>,
    /// How many of its results are revisions.
    pub revisions: u64,
    /// How many events fell into instants that are before its start, or whose input has expired.
    pub unrevised_events: u64,
}

/// Where a query is in its life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueryState {
    /// It has never been started.
    Registered,
    /// It is running, and still reads its fixed windows for the first time. No instant is lost meanwhile.
    Warming,
    /// It follows its streams.
    Running,
    /// It has no sliding window, and has published its one result.
    Completed,
    /// It was stopped.
    Stopped,
    /// It cannot go on, for this reason. Starting it again, or a restart, tries again from where it was.
    Failed(String),
}

impl QueryState {
    /// Whether the query is warming or running.
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Warming | Self::Running)
    }
}

/// Why a running query publishes nothing. It displays as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Silence {
    /// No window that is still open holds an event.
    NoEvents,
    /// An open window holds events, and the watermark of a stream has not reached its end.
    Watermark {
        /// The stream.
        stream: String,
        /// The instant that is next.
        instant_ms: i64,
    },
    /// The history in a stream is still being loaded, or lags.
    History {
        /// The stream.
        stream: String,
    },
    /// The latest instant was evaluated and has no rows.
    NoMatches,
    /// The query does not fit the columns that its streams have so far, for this reason.
    Columns(String),
    /// Results cannot be stored, for this reason. The query keeps trying.
    Storage(String),
}

impl fmt::Display for Silence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEvents => write!(formatter, "no events: no open window holds one"),
            Self::Watermark { stream, instant_ms } => {
                let instant = bifrons_formats::time::format(*instant_ms);
                write!(
                    formatter,
                    "waiting for the watermark of \"{stream}\" to close the window of {instant}"
                )
            }
            Self::History { stream } => write!(formatter, "waiting for the history in \"{stream}\""),
            Self::NoMatches => write!(formatter, "no matches: the latest window gave no rows"),
            Self::Columns(reason) => write!(formatter, "waiting for events that fit the query: {reason}"),
            Self::Storage(reason) => write!(formatter, "results cannot be stored: {reason}"),
        }
    }
}

/// A source that a query names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct QueryInput {
    /// The name as the query has it, which in Janus-QL is an IRI such as `mqtt://broker/sensors`.
    pub iri: String,
    /// The stream that it means.
    pub stream: String,
    /// Whether it is read live, and not `ON LOG`.
    pub is_live: bool,
}

/// Totals since live operation began.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Events that appends have stored.
    pub events: u64,
    /// Events that were ignored for a known idempotency key or event key.
    pub repeated_events: u64,
    /// Records that went to the rejects stream.
    pub rejects: u64,
    /// Results that were published, revisions included.
    pub results: u64,
    /// The time that queries have taken, in microseconds.
    pub evaluation_time_us: u64,
    /// Group commits.
    pub syncs: u64,
    /// Syncs that failed.
    pub failed_syncs: u64,
    /// The size of the commits that a restart would replay now.
    pub unflushed_bytes: u64,
    /// The memory that the tables of queries take now.
    pub query_memory_bytes: u64,
}

/// Whether the store takes writes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// What the operator must see to: a failed write or flush, or a damaged file.
    pub storage_error: Option<String>,
    /// Whether appends wait for the disk.
    pub is_backlogged: bool,
}
