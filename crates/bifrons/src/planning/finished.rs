//! The finished steps of range queries and backtests, so that the next run computes only what is new or changed.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::TimestampMillisecondType;
use bifrons_engine::summaries::Vintage;
use bifrons_engine::{Grid, Instants, Span, Streams};

use crate::error::Result;

/// The results of some instants, in their order.
pub(crate) trait Timeline: Sized + Send + Sync + 'static {
    /// The results of those of `instants` that it has.
    fn within(&self, instants: &Instants) -> Result<Self>;
    /// Adds the results of later instants.
    fn append(&mut self, later: Self) -> Result<()>;
    fn bytes(&self) -> usize;
}

/// Some instants of a run.
pub(crate) enum Stage<T> {
    Known(T),
    Unknown(Instants),
}

/// The results of a plan at the points of one grid.
pub(super) struct Steps {
    pub grid: Grid,
    pub span: Span,
    /// The longest span that a run has asked for, and so the longest that is worth keeping.
    pub longest_ms: i64,
    pub vintage: Vintage,
    pub results: Box<dyn Any + Send + Sync>,
    pub bytes: usize,
}

impl Steps {
    /// Its instants whose results are the same over `streams`.
    pub fn unchanged(&self, streams: &Streams) -> Result<Span> {
        Ok(self.vintage.unchanged(self.span, streams)?)
    }
}

/// Steps by the identity of their plan, within a budget. Those that were used longest ago go first.
pub(super) struct Finished {
    all: HashMap<u128, Vec<(Arc<Steps>, Instant)>>,
    bytes: usize,
    bytes_max: usize,
}

impl Finished {
    /// A plan is remembered at so many steps.
    const GRIDS_MAX: usize = 4;

    pub fn new(bytes_max: usize) -> Self {
        Self { all: HashMap::new(), bytes: 0, bytes_max }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The most that the steps of one run may take.
    pub fn run_bytes_max(&self) -> usize {
        self.bytes_max / 4
    }

    /// The steps of a plan that include most of the points of `grid` within `span`.
    pub fn find(&mut self, identity: u128, grid: Grid, span: Span) -> Option<Arc<Steps>> {
        let includes =
            |own: Grid| grid.step_ms() % own.step_ms() == 0 && own.floor(grid.floor(0)) == grid.floor(0);
        let fitting = self.all.get_mut(&identity)?.iter_mut().filter(|(steps, _)| includes(steps.grid));
        let (steps, used) = fitting.max_by_key(|(steps, _)| {
            (super::facts::length_ms(steps.span.intersect(span)), steps.grid == grid)
        })?;
        *used = Instant::now();
        Some(Arc::clone(steps))
    }

    pub fn insert(&mut self, identity: u128, steps: Steps) {
        /// What an entry takes even without results.
        const ENTRY_BYTES: usize = 1024;
        let (steps, own) =
            (Steps { bytes: steps.bytes + ENTRY_BYTES, ..steps }, self.all.entry(identity).or_default());
        let replaced = own
            .iter()
            .position(|(other, _)| other.grid == steps.grid)
            .or((own.len() >= Self::GRIDS_MAX).then_some(0));
        self.bytes = self.bytes + steps.bytes - replaced.map_or(0, |index| own.remove(index).0.bytes);
        own.push((Arc::new(steps), Instant::now()));
        while self.bytes > self.bytes_max
            && let Some(oldest) = self.all.values().flatten().map(|(_, used)| *used).min()
        {
            self.forget(oldest.elapsed() / 2);
        }
    }

    /// Drops the steps that have not been used for this long.
    pub fn forget(&mut self, idle: Duration) {
        self.all.values_mut().for_each(|own| own.retain(|(_, used)| used.elapsed() < idle));
        self.all.retain(|_, own| !own.is_empty());
        self.bytes = self.all.values().flatten().map(|(steps, _)| steps.bytes).sum();
    }
}

/// Rows whose first column is their instant.
impl Timeline for Vec<RecordBatch> {
    fn within(&self, instants: &Instants) -> Result<Self> {
        let own = |batch: &RecordBatch| {
            let times = batch.column(0).as_primitive::<TimestampMillisecondType>();
            filter_record_batch(
                batch,
                &BooleanArray::from_unary(times, |time| instants.at_or_after(time) == Some(time)),
            )
        };
        let batches = self.iter().map(own).collect::<Result<Self, _>>()?;
        Ok(batches.into_iter().filter(|batch| batch.num_rows() > 0).collect())
    }

    fn append(&mut self, later: Self) -> Result<()> {
        for batch in later {
            // Small batches are joined, or else each refresh would leave one more.
            match self.last_mut() {
                Some(last) if last.num_rows() + batch.num_rows() <= bifrons_engine::BATCH_ROWS / 8 => {
                    *last = concat_batches(batch.schema_ref(), [&*last, &batch])?;
                }
                _ => self.push(batch),
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.iter().map(RecordBatch::get_array_memory_size).sum()
    }
}
