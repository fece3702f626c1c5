//! Queries that wait for no watermark. Their progress is a position in each stream, and a row is published with
//! the step that takes in the last of its events. So it comes once, also across restarts, and is never revised.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use bifrons_engine::Streams;
use itertools::Itertools;

use super::planned::Planned;
use super::progress::Progress;
use super::publish::Publisher;
use super::results::{ARRIVAL_REVISION, Entry};
use super::rows::{RESULT_BYTES_MAX, Rows, too_large};
use crate::error::Result;

/// How many events of each stream one step takes in, which bounds the memory of a burst.
const STEP_EVENTS: u64 = 1 << 18;
/// A step whose rows take more than this is tried again with fewer events.
const STEP_BYTES_MAX: usize = RESULT_BYTES_MAX / 2;
/// The most rows of one result, which a reader takes whole.
const RESULT_ROWS_MAX: usize = 8192;

/// Publishes the rows of the new events. Returns whether it got through them by the deadline.
pub(super) async fn publish(
    planned: &mut Planned,
    streams: &Streams,
    out: &mut Publisher,
    deadline: Instant,
) -> Result<bool> {
    let mut step_events = STEP_EVENTS;
    loop {
        let step = next_step(planned, streams, &out.progress, step_events);
        if step.values().all(Range::is_empty) {
            return Ok(true);
        }
        let no_rows = planned.no_rows();
        let evaluation = planned.evaluator.evaluate_arrivals(&step, streams.clone())?;
        let Some(rows) = no_rows.gather(evaluation, STEP_BYTES_MAX).await? else {
            step_events = Some(step_events / 8).filter(|&events| events > 0).ok_or_else(too_large)?;
            continue;
        };
        add(rows, out)?;
        for (name, new) in step {
            out.progress.marks.extend(streams.get(&name).map(|stream| (name, (stream.id(), new.end))));
        }
        out.commit_if_large().await?;
        if Instant::now() >= deadline {
            return Ok(false);
        }
    }
}

/// The positions that are next in each stream.
fn next_step(
    planned: &Planned,
    streams: &Streams,
    progress: &Progress,
    events: u64,
) -> BTreeMap<String, Range<u64>> {
    let moving = planned.inputs.iter().filter(|input| !input.window.is_fixed());
    let new = moving.filter_map(|input| streams.get(&input.stream)).map(|stream| {
        let start = progress.seen(stream);
        (stream.name().to_owned(), start..stream.next_position().min(start + events))
    });
    new.collect()
}

fn add(rows: Rows, out: &mut Publisher) -> Result<()> {
    let ((mut instants, mut rows), start_ms) = (rows.take()?, out.progress.start_ms);
    if instants.iter().any(|&instant_ms| instant_ms < start_ms) {
        let is_wanted = instants.iter().map(|&instant_ms| instant_ms >= start_ms).collect_vec();
        rows = filter_record_batch(&rows, &BooleanArray::from(is_wanted))?;
        instants.retain(|&instant_ms| instant_ms >= start_ms);
    }
    let entry = |(index, own): (usize, &[i64])| Entry {
        instant_ms: own.iter().copied().fold(i64::MIN, i64::max),
        revision: ARRIVAL_REVISION,
        rows: index * RESULT_ROWS_MAX..index * RESULT_ROWS_MAX + own.len(),
    };
    let entries = instants.chunks(RESULT_ROWS_MAX).enumerate().map(entry).collect_vec();
    let last_ms = &mut out.progress.totals.last_instant_ms;
    *last_ms = entries.iter().map(|entry| entry.instant_ms).chain(*last_ms).max();
    out.had_rows = Some(!entries.is_empty());
    out.add_with(&rows, &entries, Some(instants))
}
