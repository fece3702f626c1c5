//! Looks up earlier results in their stream.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use bifrons_log::{EMPTY, PartFilter, REVISION, Revision, SEQ, StreamView, TIME};
use itertools::Itertools;

use super::results::{integers, runs};
use crate::error::Result;

/// The values of a column of times.
pub(crate) fn times(column: &ArrayRef) -> &[i64] {
    column.as_primitive::<TimestampMillisecondType>().values()
}

/// The latest revision of an instant, if it has a result. This reads back from the end, so its cost does not
/// grow with the number of revisions.
pub(super) fn latest(stream: &StreamView, instant_ms: i64) -> Result<Option<Revision>> {
    for part in stream.parts(&at(instant_ms)).iter().rev() {
        let (instants, numbers) = (part.read(TIME)?, part.read(REVISION)?);
        let rows = times(&instants).iter().zip(numbers.as_primitive::<Int64Type>().values());
        let own = rows.filter(|(time, revision)| **time == instant_ms && **revision >= 0);
        if let Some(&revision) = own.map(|(_, revision)| revision).max() {
            return Ok(revisions(stream, instant_ms, revision..=revision)?.pop());
        }
    }
    Ok(None)
}

/// The `wanted` revisions of an instant, the oldest first.
pub(super) fn revisions(
    stream: &StreamView,
    instant_ms: i64,
    wanted: RangeInclusive<i64>,
) -> Result<Vec<Revision>> {
    let mut batches = Vec::new();
    for part in stream.parts(&at(instant_ms)).iter().rev() {
        let (instants, numbers) = (part.read(TIME)?, part.read(REVISION)?);
        let rows = || times(&instants).iter().zip(numbers.as_primitive::<Int64Type>().values());
        let is_wanted = rows().map(|(time, revision)| *time == instant_ms && wanted.contains(revision));
        let is_wanted = BooleanArray::from(is_wanted.collect_vec());
        if is_wanted.true_count() > 0 {
            batches.push(filter_record_batch(&part.read_all()?, &is_wanted)?);
        }
        if rows().any(|(time, revision)| *time == instant_ms && (0..*wanted.start()).contains(revision)) {
            break;
        }
    }
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let all = concat_batches(first.schema_ref(), batches.iter().rev())?;
    let revision = |(revision, rows): (i64, std::ops::Range<usize>)| Revision {
        time_ms: instant_ms,
        revision,
        seq: integers(&all, SEQ)[rows.start],
        rows: without_placeholder(all.slice(rows.start, rows.len())),
    };
    Ok(runs(integers(&all, REVISION)).map(revision).collect())
}

/// The rows of one stored result.
pub(super) fn without_placeholder(result: RecordBatch) -> RecordBatch {
    if result[EMPTY].as_boolean().value(0) { result.slice(0, 0) } else { result }
}

fn at(instant_ms: i64) -> PartFilter<'static> {
    PartFilter { time: instant_ms..=instant_ms, ..PartFilter::default() }
}
