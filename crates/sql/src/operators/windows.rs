//! Repeats each row for the windows that hold it. This is for those that spans cannot stand for: windows of a
//! calendar, and windows over rows that have no instant.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use bifrons_engine::{BATCH_ROWS, Batches, CustomOperator, Invocation, Result, Rewindow, Span, SpanColumns};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::calendar::{Calendar, Hop};

/// Adds the start and the end of the window to the columns.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Windows {
    pub(crate) time: String,
    pub(crate) hop: Hop,
    /// How the times lie to the instants of the input, if it has any. A row then holds when its window ends.
    pub(crate) timing: Option<Rewindow>,
}

impl CustomOperator for Windows {
    fn run(self: Arc<Self>, call: Invocation) -> Result<Batches> {
        let calendar = self.hop.calendar();
        let (wanted, instants) = match &self.timing {
            None => (i64::MIN..=i64::MAX, call.instants().clone()),
            Some(timing) => match self.ending(&calendar, &call) {
                Some((wanted, times)) => (wanted, timing.instants(times)),
                None => return Ok(stream::empty().boxed()),
            },
        };
        let (schema, copies) =
            (Arc::clone(call.schema()), self.hop.size.longest_ms() / self.hop.step.longest_ms());
        let rows = (BATCH_ROWS / copies.max(1) as usize).max(1);
        let pieces = move |batch: RecordBatch| {
            let all = batch.num_rows();
            stream::iter(
                (0..all).step_by(rows).map(move |start| Ok(batch.slice(start, rows.min(all - start)))),
            )
        };
        let input = call.input(0, instants)?.map_ok(pieces).try_flatten();
        Ok(input.map(move |batch: Result<_>| self.repeat(&batch?, &calendar, &wanted, &schema)).boxed())
    }
}

impl Windows {
    /// The windows whose rows belong to the instants, and the times that they hold.
    fn ending(&self, calendar: &Calendar, call: &Invocation) -> Option<(RangeInclusive<i64>, Span)> {
        let (first, last) = call.instants().first().zip(call.instants().last())?;
        let first = calendar.after(first.saturating_sub(self.hop.grid().step_ms()))?;
        let last = calendar.after(last)? - 1;
        Some((first..=last, Span::new(calendar.start(first)?, calendar.end(last)?))).filter(|_| first <= last)
    }

    fn repeat(
        &self,
        batch: &RecordBatch,
        calendar: &Calendar,
        wanted: &RangeInclusive<i64>,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        // The windows that end after one time, until the next one ends. Neighbouring rows mostly share them.
        let (mut step, mut windows) = (Span::NEVER, Vec::new());
        let (mut rows, mut held) = (Vec::new(), Vec::new());
        for (row, time) in (0..).zip(batch[self.time.as_str()].as_primitive::<TimestampMillisecondType>()) {
            let Some(time) = time else { continue };
            if !step.contains(time) {
                (step, windows) = around(calendar, time, wanted).unwrap_or((Span::NEVER, Vec::new()));
            }
            held.extend(windows.iter().take_while(|window| window.since <= time).copied());
            rows.resize(held.len(), row);
        }
        let values = &batch.columns()[..batch.num_columns() - 2];
        let mut columns = take_arrays(values, &UInt32Array::from(rows), None)?;
        let times = |end: fn(&Span) -> i64| {
            Arc::new(TimestampMillisecondArray::from_iter_values(held.iter().map(end)).with_timezone("UTC"))
                as ArrayRef
        };
        columns.extend([times(|window| window.since), times(|window| window.until)]);
        let grid = self.hop.grid();
        let span = |window: &Span| match self.timing {
            Some(_) => Span::new(0, grid.step_ms()).shifted(grid.after(window.last())),
            None => Span::ALWAYS,
        };
        held.iter().map(span).collect::<SpanColumns>().with_values(schema, columns)
    }
}

/// The stretch between two ends of windows that has `time`, and the `wanted` windows that overlap it.
fn around(calendar: &Calendar, time: i64, wanted: &RangeInclusive<i64>) -> Option<(Span, Vec<Span>)> {
    let first = calendar.after(time)?;
    let step = Span::new(calendar.end(first - 1)?, calendar.end(first)?);
    let windows = (first.max(*wanted.start())..=*wanted.end())
        .map_while(|window| Some(Span::new(calendar.start(window)?, calendar.end(window)?)))
        .take_while(|window| window.since < step.until);
    let mut windows: Vec<_> = windows.collect();
    // Where the clocks jump, two windows can end together.
    windows.dedup_by_key(|window| window.until);
    Some((step, windows))
}
