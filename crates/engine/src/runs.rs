//! Sources whose events are clustered by a key and sorted by time, as the samples of a metric are.
//!
//! All events of one key form a *run*. An aggregate by that key needs no table of keys or panes: it takes one
//! run after another, while each is in the processor's cache. Such a source is always asked for whole stretches
//! of time and never for the positions that are new, so it may merge streams and remove repeats as it reads.

use std::fmt::Debug;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;

use crate::Result;
use crate::instants::Span;
use crate::scope::Streams;

/// Reads a [`Scan`](crate::Scan) whose first column is the key of its runs.
pub trait RunSource: Debug + Send + Sync {
    /// Finds the keys that may have events within `times` in any of the streams called `names`.
    fn open(&self, streams: &Streams, names: &[String], times: Span) -> Result<Box<dyn Runs>>;
}

/// The runs that a [`RunSource`] has found, numbered from 0.
pub trait Runs: Send + Sync {
    /// How many there are.
    fn count(&self) -> usize;

    /// The events of the runs with these numbers. Each core reads a share of them. A batch has about
    /// [`BATCH_ROWS`](crate::BATCH_ROWS) rows, and at most `runs_max` runs, since each may make a row at each instant.
    fn read(&self, runs: Range<usize>, runs_max: usize) -> Box<dyn Iterator<Item = Result<RunBatch>> + Send>;
}

/// Some whole runs, one after another.
pub struct RunBatch {
    /// The key of each run.
    pub keys: ArrayRef,
    /// The row at which each run ends.
    pub ends: Vec<u32>,
    /// The event time of each row, which never falls within a run.
    pub times: ScalarBuffer<i64>,
    /// The scan's other columns, with a value for each row.
    pub columns: Vec<ArrayRef>,
}

impl RunBatch {
    /// The rows of each run.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end as usize)..end as usize))
    }
}
