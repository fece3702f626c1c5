//! What the planner is told: queries as trees of aggregates, how often they run, and how much they read.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::goals::Goals;
use crate::units::Summary;

/// Queries that are planned together.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// The queries.
    pub queries: Vec<Query>,
    /// What may be precomputed.
    pub deployment: Deployment,
    /// The summaries that have been built, and so need no backfill.
    pub existing: Vec<(Summary, Size)>,
}

/// What may be precomputed, and in how much room.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deployment {
    /// Whether anything may be computed as events arrive.
    pub ingestion_time: bool,
    /// Whether what a query has computed may be kept for the next.
    pub query_time_retention: bool,
    /// The memory for all panes and finished steps together.
    pub memory_budget_bytes: f64,
    /// The disk space for all summaries together.
    pub disk_budget_bytes: f64,
    /// The memory that an event takes while a query still needs it. The log keeps events anyway, so this is 0
    /// unless another system is being modelled.
    pub raw_bytes_per_event: f64,
}

impl Default for Deployment {
    fn default() -> Self {
        Self {
            ingestion_time: true,
            query_time_retention: true,
            memory_budget_bytes: f64::INFINITY,
            disk_budget_bytes: f64::INFINITY,
            raw_bytes_per_event: 0.0,
        }
    }
}

/// One query.
#[derive(Clone, Debug)]
pub struct Query {
    /// What reports call it.
    pub name: String,
    /// How often it runs.
    pub recurrence: Recurrence,
    /// Whether it is known before it runs.
    pub is_predictable: bool,
    /// Its instants, if a run has several.
    pub range: Option<Range>,
    /// The error and latency that it allows.
    pub goals: Goals,
    /// Its aggregates, each after those that it reads.
    pub aggregates: Vec<Aggregate>,
    /// What it reads outside any aggregate.
    pub scans: Vec<Scan>,
}

/// How often a query runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recurrence {
    /// This many times in all.
    Once(u32),
    /// At a fixed interval.
    Every {
        /// The interval.
        interval_ms: i64,
        /// Whether the instants are known, and not only their distance.
        has_phase: bool,
    },
    /// About this many times a second, as the engine has seen it do.
    Rate(f64),
    /// Whenever a window closes, at this interval. It keeps running between, so it can hold panes.
    Live(i64),
}

/// The instants of one run of a range query or backtest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// Their distance.
    pub step_ms: i64,
    /// Their number.
    pub steps: f64,
    /// How many of them the run before did not finish.
    pub new_steps: f64,
}

/// A step of a query that turns many rows into few, and so has alternatives.
#[derive(Clone, Debug)]
pub struct Aggregate {
    /// What reports call it.
    pub name: String,
    /// Which sketches could stand in for it.
    pub kind: Kind,
    /// How many values it computes for each group.
    pub measures: usize,
    /// How many groups it has at one instant.
    pub groups: f64,
    /// The earlier aggregates of the query that it reads.
    pub inputs: Vec<usize>,
    /// The events that it reads itself.
    pub scans: Vec<Scan>,
    /// Whether each of its rows stems from one event of its one scan, so that more events only add rows.
    pub is_incremental: bool,
    /// What a summary must hold to answer it, and the size of that, if one can.
    pub shape: Option<(Shape, Size)>,
}

/// What an aggregate computes, as far as sketches are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Something whose exact state is small: a sum, an extreme, a rate.
    Accumulator,
    /// A quantile, whose exact state is all values.
    Quantile,
    /// A count of distinct values.
    DistinctCount {
        /// Whether its exact state is one that a live query can hold.
        is_held: bool,
    },
    /// The rows with the largest weights.
    Top {
        /// How many rows of each group.
        count: usize,
        /// Whether no weight is negative.
        is_non_negative: bool,
        /// Whether the weights are the sums of its one input, which a sketch could add up by itself.
        ranks_sums: bool,
    },
}

/// What the panes of a summary hold. It says nothing of windows, or of the values that keys are compared with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    /// The stream.
    pub stream: String,
    /// Identifies the rows that are aggregated.
    pub rows: String,
    /// What they are grouped or filtered by.
    pub keys: BTreeSet<String>,
    /// The states of each group.
    pub states: BTreeSet<String>,
}

impl Shape {
    /// Whether panes of this shape can answer `other`, if need be by merging groups.
    pub fn covers(&self, other: &Self) -> bool {
        (&self.stream, &self.rows) == (&other.stream, &other.rows)
            && self.keys.is_superset(&other.keys)
            && self.states.is_superset(&other.states)
    }
}

/// The size of the panes of a [`Shape`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size {
    /// The groups that a pane can have.
    pub groups: f64,
    /// The bytes of a group's keys and accumulators.
    pub group_bytes: f64,
    /// Whether a run knows its keys by numbers of its own, so that stored ones must be translated.
    pub is_translated: bool,
}

/// The events in a window.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The stream.
    pub stream: String,
    /// Identifies what is read of it. Scans that agree in this can be shared.
    pub selection: String,
    /// Whether events still come.
    pub arrival: Arrival,
    /// The events that it selects from a second of event time.
    pub events_per_s: f64,
    /// The events that are new to it in a second: those that arrive, or that its runs move on to.
    pub arriving_per_s: f64,
    /// How many times as many events its summary takes in, where that serves other values of a label too.
    pub breadth: f64,
    /// What it reads of each.
    pub row_bytes: f64,
    /// The length of the window.
    pub range_ms: i64,
    /// How long before the newest event the window ends, at most.
    pub offset_ms: i64,
    /// The length of time that all runs so far have read, if that is more than one does.
    pub extent_ms: i64,
    /// A time at which the window begins, if all others are whole steps or intervals from it.
    pub origin_ms: Option<i64>,
}

/// Whether a stream has events, and whether more come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    /// All are there.
    AtRest,
    /// They come from now on.
    #[default]
    Ingesting,
    /// Some are there, and more come.
    Mixed,
    /// Nobody knows.
    Unknown,
}

impl Arrival {
    pub(crate) fn goes_on(self) -> bool {
        matches!(self, Self::Ingesting | Self::Mixed)
    }
}
