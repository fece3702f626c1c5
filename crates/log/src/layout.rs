//! How rows are divided into segments, and a segment into row groups.
//!
//! A segment is sorted by cluster, time and position. A large cluster has row groups of its own, of equal
//! size; small neighbours share one.
//!
//! A segment of metrics is sorted by series and time, in small row groups, so that one series is cheap to read.
//! Very long runs are first cut into slabs of time, so that a short period of all series is too.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, Int64Array, RecordBatch, UInt32Array};

use crate::error::Result;
use crate::spec::{Kind, POSITION, SERIES, Shape, TIME};
use crate::{columns, widen};

/// The most rows in a part.
pub(crate) const PART_ROWS_MAX: usize = 128 * 1024;
/// The most rows in a part of input that came in no order of time. Every such segment spans the whole time
/// of its load, so only a finer cut lets a query skip most of it.
const SCATTERED_PART_ROWS_MAX: usize = 16 * 1024;
/// The most rows in a part of metrics, and the length of run beyond which they are cut by time.
const SERIES_PART_ROWS_MAX: usize = 16 * 1024;
const SLAB_RUN_ROWS: usize = 1024;
/// The mean size of a part of blobs.
const BLOB_PART_BYTES: usize = 1 << 20;
/// Batches that have this many rows on average are worth a part each in memory.
const UNCOPIED_PART_ROWS_MIN: usize = 4096;
/// A cluster with this many rows in a segment shares no row group.
const LARGE_CLUSTER_ROWS: usize = 8 * 1024;
/// The most memory that the rows of one segment take, unless a single batch is larger.
pub(crate) const RUN_BYTES_MAX: usize = 64 << 20;

/// The rows of one future segment, with their positions.
#[derive(Default)]
pub(crate) struct Run {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    is_scattered: bool,
    /// The positions of the whole cohort, if the segment is one of several that a merge of metrics writes.
    pub cohort: Option<(u64, u64)>,
    /// The rows up to this position all get it.
    pub settled_position: Option<u64>,
}

impl Run {
    /// Adds a batch. If that would overfill the run, returns the run so far and starts anew.
    pub fn push(&mut self, batch: RecordBatch, rows_max: usize) -> Option<Run> {
        let bytes = columns::memory_bytes(&batch);
        let is_full = self.rows + batch.num_rows() > rows_max || self.bytes + bytes > RUN_BYTES_MAX;
        let full = if is_full { self.take() } else { None };
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.batches.push(batch);
        full
    }

    pub fn of(batch: RecordBatch) -> Self {
        let (rows, bytes) = (batch.num_rows(), columns::memory_bytes(&batch));
        Self { batches: vec![batch], rows, bytes, ..Self::default() }
    }

    /// The position of the last row.
    pub fn last_position(&self) -> Option<u64> {
        Some(columns::integers(self.batches.last()?, POSITION).ok()?.last()?.cast_unsigned())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The run so far, unless it is empty.
    pub fn take(&mut self) -> Option<Run> {
        Some(std::mem::take(self)).filter(|run| run.rows > 0)
    }

    /// Judges from a sample whether the rows, which are in order of arrival, jump about in time.
    pub fn detect_scatter(&mut self) -> Result<()> {
        const SAMPLES: usize = 256;
        let stride = self.rows.div_ceil(SAMPLES).max(1);
        let mut sample = Vec::new();
        for batch in &self.batches {
            sample.extend(columns::integers(batch, TIME)?.iter().step_by(stride));
        }
        let descents = sample.windows(2).filter(|pair: &&[i64]| pair[0] > pair[1]).count();
        self.is_scattered = descents > sample.len() / 8;
        Ok(())
    }

    /// The batches as they are, if they would do as row groups: none is tiny, and all are in order. Memory needs
    /// no larger ones, and so no copy.
    pub fn as_groups(&self, shape: &Shape) -> Result<Option<Vec<RecordBatch>>> {
        let is_large = self.rows >= self.batches.len() * UNCOPIED_PART_ROWS_MIN;
        if shape.has_series() || shape.spec.cluster_by.is_some() || !is_large {
            return Ok(None);
        }
        let mut latest = (i64::MIN, i64::MIN);
        for batch in &self.batches {
            let (times, positions) = (columns::integers(batch, TIME)?, columns::integers(batch, POSITION)?);
            let mut keys = times.iter().copied().zip(positions.iter().copied());
            if !keys.all(|key| std::mem::replace(&mut latest, key) <= key) {
                return Ok(None);
            }
        }
        let groups = self.batches.iter().flat_map(|batch| slices(batch, PART_ROWS_MAX));
        groups.map(|group| widen::batch(&group, &shape.stored)).collect::<Result<_>>().map(Some)
    }

    /// Sorts the rows and yields the row groups, one at a time so that each stays in the processor's cache.
    pub fn arrange(self, shape: &Shape) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let mut all = columns::concat(&shape.stored, &self.batches)?;
        drop(self.batches);
        if let Some(position) = self.settled_position {
            all = raise_positions(all, position.cast_signed())?;
        }
        let times = columns::integers(&all, TIME)?;
        let (order, groups) = if shape.has_series() {
            let (order, slabs) = order_by_series(columns::integers(&all, SERIES)?, times);
            (order, cut(&slabs, SERIES_PART_ROWS_MAX))
        } else {
            let (mut order, clusters) = order_by_cluster(&all, shape);
            for cluster in &clusters {
                order_by_key(&mut order[cluster.clone()], times, columns::integers(&all, POSITION)?);
            }
            let rows_max = match shape.spec.kind {
                Kind::Blobs => self.rows.div_ceil(self.bytes / BLOB_PART_BYTES + 1).min(PART_ROWS_MAX),
                _ if self.is_scattered => SCATTERED_PART_ROWS_MAX,
                _ => PART_ROWS_MAX,
            };
            (order, cut(&clusters, rows_max))
        };
        let order = UInt32Array::from(order);
        Ok(groups.into_iter().map(move |group| columns::take(&all, &order.slice(group.start, group.len()))))
    }
}

fn raise_positions(rows: RecordBatch, least: i64) -> Result<RecordBatch> {
    let raised: Vec<i64> = columns::integers(&rows, POSITION)?.iter().map(|&own| own.max(least)).collect();
    let (schema, mut arrays, _) = rows.into_parts();
    arrays.pop();
    arrays.push(Arc::new(Int64Array::from(raised)));
    Ok(RecordBatch::try_new(schema, arrays)?)
}

/// The row numbers by slab, series and time, and the range that each slab takes.
fn order_by_series(series: &[i64], times: &[i64]) -> (Vec<u32>, Vec<Range<usize>>) {
    // What is merged is in runs already, and those are far fewer than the rows.
    let (mut pieces, mut end) = (Vec::new(), 0);
    for piece in series.chunk_by(|a, b| a == b) {
        pieces.push((piece[0], end, end + piece.len() as u32));
        end += piece.len() as u32;
    }
    pieces.sort_by_key(|&(key, ..)| key);
    let (mut order, mut runs) = (Vec::with_capacity(series.len()), 0);
    for run in pieces.chunk_by_mut(|a, b| a.0 == b.0) {
        let start = order.len();
        run.sort_by_key(|&(_, first, _)| times[first as usize]);
        run.iter().for_each(|&(_, first, end)| order.extend(first..end));
        order[start..].sort_by_key(|&row| times[row as usize]);
        runs += 1;
    }
    let count = order.len() / (runs * SLAB_RUN_ROWS).max(SERIES_PART_ROWS_MAX);
    let Some((first, last)) = columns::span(times).filter(|_| count > 1) else {
        return (order, std::iter::once(0..series.len()).collect());
    };
    let (mut slabs, width_ms) = (vec![Vec::new(); count], last.abs_diff(first) / count as u64 + 1);
    for row in order {
        slabs[(times[row as usize].abs_diff(first) / width_ms) as usize].push(row);
    }
    let mut end = 0;
    let ranges = slabs.iter().map(|slab| {
        end += slab.len();
        end - slab.len()..end
    });
    (slabs.concat(), ranges.collect())
}

/// Divides a batch into slices of at most `rows_max` rows.
pub(crate) fn slices(batch: &RecordBatch, rows_max: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(rows_max).map(move |start| batch.slice(start, rows_max.min(rows - start)))
}

/// A stable counting sort of the row numbers by cluster name, and the range that each cluster takes.
fn order_by_cluster(all: &RecordBatch, shape: &Shape) -> (Vec<u32>, Vec<Range<usize>>) {
    let rows = all.num_rows();
    let column = shape.spec.cluster_by.as_ref().and_then(|name| all.column_by_name(name));
    let clustered = column.and_then(|column| columns::as_dictionary(column));
    let Some((dictionary, names)) = clustered.filter(|(_, names)| names.len() > 1) else {
        return ((0..rows as u32).collect(), std::iter::once(0..rows).collect());
    };
    let keys: &[i32] = dictionary.keys().values();
    let mut cursors = vec![0; names.len()];
    for &key in keys {
        cursors[key as usize] += 1;
    }
    let mut by_name: Vec<usize> = (0..names.len()).collect();
    by_name.sort_unstable_by_key(|&key| names.value(key));
    let (mut clusters, mut start) = (Vec::with_capacity(names.len()), 0);
    for key in by_name {
        let end = start + std::mem::replace(&mut cursors[key], start);
        clusters.push(start..end);
        start = end;
    }
    let mut order = vec![0; rows];
    for (row, &key) in keys.iter().enumerate() {
        let cursor = &mut cursors[key as usize];
        order[*cursor] = row as u32;
        *cursor += 1;
    }
    (order, clusters)
}

/// Sorts row numbers by their keys, and then by their positions.
pub(crate) fn order_by_key(rows: &mut [u32], keys: &[i64], positions: &[i64]) {
    if rows.is_sorted_by_key(|&row| (keys[row as usize], positions[row as usize])) {
        return;
    }
    let mut keyed: Vec<(i64, u32)> = rows.iter().map(|&row| (keys[row as usize], row)).collect();
    keyed.sort_by_key(|&(key, _)| key);
    for ties in keyed.chunk_by_mut(|a, b| a.0 == b.0) {
        ties.sort_unstable_by_key(|&(_, row)| positions[row as usize]);
    }
    for (slot, (_, row)) in rows.iter_mut().zip(keyed) {
        *slot = row;
    }
}

fn cut(clusters: &[Range<usize>], rows_max: usize) -> Vec<Range<usize>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    let mut last_is_shared = false;
    for cluster in clusters {
        let is_small = cluster.len() < LARGE_CLUSTER_ROWS;
        match groups.last_mut() {
            Some(last) if is_small && last_is_shared && last.len() + cluster.len() <= rows_max => {
                last.end = cluster.end;
            }
            _ => {
                let pieces = cluster.len().div_ceil(rows_max);
                let edge = |piece| cluster.start + cluster.len() * piece / pieces;
                groups.extend((0..pieces).map(|piece| edge(piece)..edge(piece + 1)));
            }
        }
        last_is_shared = is_small;
    }
    groups
}
