//! The last step of a plan: each row once for each instant of its span, in the order of the instants.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::SchemaRef;
use futures::StreamExt;

use super::generate;
use super::limit::sorted;
use crate::Result;
use crate::columns::{BATCH_ROWS, Spans, flatten, gather, pick};
use crate::exec::{Batches, Held, Operator, Run};
use crate::groups::{Groups, pairs};
use crate::instants::{Instants, Span};
use crate::node::Order;
use crate::ordered::in_order;

pub(crate) struct Expand {
    pub(crate) order: Vec<Order>,
    /// The input's columns that are passed on.
    pub(crate) output: Vec<usize>,
}

impl Operator for Expand {
    /// The sorted input, unless it can stream through: for one instant, in no order.
    type Shared = Option<Arc<Held>>;

    async fn prepare(&self, run: &Run) -> Result<Arc<Self::Shared>> {
        if self.order.is_empty() && run.scope.instants.first() == run.scope.instants.last() {
            return Ok(Arc::new(None));
        }
        let rows = sorted(&run.collect(0).await?.rows, &self.order, None)?;
        Ok(Arc::new(Some(run.hold(rows)?)))
    }

    fn stream(self: Arc<Self>, held: Arc<Self::Shared>, run: Run, _: usize) -> Result<Batches> {
        if let Some(held) = Option::clone(&held) {
            let mut walk = Walk::new(held, run.scope.instants.clone());
            return Ok(generate(move || {
                let (rows, times) = walk.next_rows();
                (!rows.is_empty()).then(|| self.batch(&run.schema, &walk.held.rows, rows, times)).transpose()
            }));
        }
        let Some(time) = run.scope.instants.first() else { return Ok(futures::stream::empty().boxed()) };
        let batches = in_order(run.inputs(0)?).map(move |batch| {
            let batch = batch?;
            let holding = (0..).zip(Spans::of(&batch).iter()).filter(|(_, span)| span.contains(time));
            let rows: Vec<_> = holding.map(|(row, _)| row).collect();
            let times = vec![time; rows.len()];
            self.batch(&run.schema, &batch, rows, times)
        });
        Ok(batches.boxed())
    }
}

impl Expand {
    fn batch(
        &self,
        schema: &SchemaRef,
        input: &RecordBatch,
        rows: Vec<u32>,
        times: Vec<i64>,
    ) -> Result<RecordBatch> {
        let mut columns =
            vec![Arc::new(TimestampMillisecondArray::from(times).with_timezone("UTC")) as ArrayRef];
        let (output, first) = (pick(input, &self.output), rows.first().copied().unwrap_or_default());
        if rows.iter().copied().eq(first..first + rows.len() as u32) {
            for column in output {
                columns.push(flatten(&column.slice(first as usize, rows.len()))?);
            }
        } else {
            columns.extend(gather(&output, &rows.into())?);
        }
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }
}

/// Goes through the instants at which any row holds.
pub(super) struct Walk {
    held: Arc<Held>,
    instants: Instants,
    /// The rows in the order of their starts, and how many of them have entered.
    arrivals: Vec<u32>,
    entered: usize,
    /// The rows that hold at `time`, in order, and how many of them have gone out.
    present: Vec<u32>,
    sent: usize,
    time: i64,
}

impl Walk {
    pub(super) fn new(held: Arc<Held>, instants: Instants) -> Self {
        let (spans, Span { since, until }) = (Spans::of(&held.rows), instants.span());
        let (rows, step_ms) = (held.rows.num_rows() as u64, instants.step_ms() as u64);
        // A counting sort, with a bucket for each instant unless there are fewer rows than those.
        let width_ms = step_ms.max(until.abs_diff(since) / rows.max(1));
        let start = |row: u32| spans.get(row as usize).since.clamp(since, until);
        let buckets: Vec<_> =
            (0..rows as u32).map(|row| start(row).abs_diff(since).div_ceil(width_ms) as u32).collect();
        let count = until.abs_diff(since).div_ceil(width_ms) as usize + 1;
        let arrivals = if width_ms == step_ms && instants.is_regular() {
            Groups::new(pairs(&buckets), count, |_| ()).into_rows()
        } else {
            Groups::new(pairs(&buckets), count, start).into_rows()
        };
        Self { held, instants, arrivals, entered: 0, present: Vec::new(), sent: 0, time: i64::MIN }
    }

    /// The rows of the next batch and their instants. There are none at the end.
    fn next_rows(&mut self) -> (Vec<u32>, Vec<i64>) {
        let (mut rows, mut times) = (Vec::new(), Vec::new());
        while rows.len() < BATCH_ROWS && (self.sent < self.present.len() || self.advance().is_some()) {
            let count = (self.present.len() - self.sent).min(BATCH_ROWS - rows.len());
            rows.extend_from_slice(&self.present[self.sent..self.sent + count]);
            times.resize(rows.len(), self.time);
            self.sent += count;
        }
        (rows, times)
    }

    /// The next instant at which any row may hold, with those that do.
    pub(super) fn next_instant(&mut self) -> Option<(i64, &[u32])> {
        self.advance().map(|()| (self.time, &self.present[..]))
    }

    fn advance(&mut self) -> Option<()> {
        let spans = Spans::of(&self.held.rows);
        let since = |row: &u32| spans.get(*row as usize).since;
        let waiting = &self.arrivals[self.entered..];
        let earliest = if self.present.is_empty() { since(waiting.first()?) } else { i64::MIN };
        let time = self.instants.at_or_after(earliest.max(self.time.saturating_add(1)))?;
        let entering = waiting.iter().take_while(|row| since(row) <= time).count();
        self.present.retain(|&row| spans.get(row as usize).until > time);
        self.present.extend(waiting[..entering].iter().filter(|&&row| spans.get(row as usize).until > time));
        self.entered += entering;
        self.present.sort();
        (self.time, self.sent) = (time, 0);
        Some(())
    }
}
