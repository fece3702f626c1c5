//! Ignores events whose key the stream has seen.
//!
//! A key includes the event time, so the log is its own index: only the parts that overlap a batch in time are
//! read, and nothing is kept in memory or lost in a crash.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::TimestampMillisecondType;
use bifrons_formats::quads;
use bifrons_log::{PartFilter, StreamView};
use hashbrown::HashSet;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::streams::KeyColumn;
use crate::error::Result;
use crate::graphs::ids;

/// `batches` without the events whose time and `key` are in `stream`, or earlier in `batches`.
pub(super) fn remove(
    batches: Vec<RecordBatch>,
    key: &[KeyColumn],
    stream: Option<&Arc<StreamView>>,
) -> Result<Vec<RecordBatch>> {
    if key.is_empty() {
        return Ok(batches);
    }
    let names = || std::iter::once(quads::TIME).chain(key.iter().unique().map(|column| column.name()));
    let wanted: HashSet<i64> = batches.iter().flat_map(|batch| times(&batch[quads::TIME])).copied().collect();
    let mut seen = HashSet::new();
    if let Some((stream, (&first, &last))) = stream.zip(wanted.iter().minmax().into_option()) {
        for part in stream.parts(&PartFilter { time: first..=last, ..PartFilter::default() }) {
            let all_times = part.read(quads::TIME)?;
            let rows =
                (0..).zip(times(&all_times)).filter(|(_, time)| first <= **time && wanted.contains(*time));
            let rows: UInt32Array = rows.map(|(row, _)| row).collect();
            if !rows.is_empty() {
                let column = |name| -> Result<_> { Ok(take(&part.read(name)?, &rows, None)?) };
                seen.extend(fingerprints(&names().map(column).collect::<Result<Vec<_>>>()?));
            }
        }
    }
    let fresh = |batch: &RecordBatch| {
        let fingerprints = fingerprints(&names().map(|name| Arc::clone(&batch[name])).collect_vec());
        let is_new: BooleanArray = fingerprints.into_iter().map(|event| Some(seen.insert(event))).collect();
        Ok(filter_record_batch(batch, &is_new)?)
    };
    batches.iter().map(fresh).collect()
}

fn times(column: &ArrayRef) -> &[i64] {
    column.as_primitive::<TimestampMillisecondType>().values()
}

/// A hash of each row of a time column and some term columns.
fn fingerprints(columns: &[ArrayRef]) -> Vec<u128> {
    let terms = columns[1..].iter().map(ids).collect_vec();
    let fingerprint = |(row, &time): (usize, &i64)| {
        let mut fields = [i128::from(time).to_le_bytes(); 5];
        fields[1..].iter_mut().zip(&terms).for_each(|(field, terms)| *field = terms[row].to_le_bytes());
        xxh3_128(fields.as_flattened())
    };
    times(&columns[0]).iter().enumerate().map(fingerprint).collect()
}
