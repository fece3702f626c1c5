//! Reading a stream in order: by position, by series, or by instant with only the latest revision of each.
//!
//! All walk the parts in windows of the sort key. A window ends where enough parts have begun, so memory
//! depends on how far parts overlap, and not on the length of the stream.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};

use crate::columns;
use crate::error::{Error, Result};
use crate::layout::{self, PART_ROWS_MAX};
use crate::part::{Part, PartFilter};
use crate::spec::{POSITION, SERIES, Shape, TIME};
use crate::stream::StreamView;

/// In a stream of results, the name of the integer column that counts the revisions of an instant.
pub const REVISION: &str = "revision";
/// In a stream of results, the name of the integer column that numbers what was published.
pub const SEQ: &str = "seq";
/// In a stream of results, the name of an optional Boolean column. A revision without rows is stored as one
/// placeholder row in which it is true.
pub const EMPTY: &str = "empty";

/// The results of one instant.
#[derive(Clone, Debug)]
pub struct Revision {
    /// The instant, in milliseconds.
    pub time_ms: i64,
    /// The highest [`REVISION`] of the instant.
    pub revision: i64,
    /// The highest [`SEQ`] of that revision.
    pub seq: i64,
    /// Its rows in order of position, perhaps none, with all columns and [`POSITION`].
    pub rows: RecordBatch,
}

impl StreamView {
    /// The rows from `position` on, in order of position, with all columns and [`POSITION`].
    pub fn rows_from(&self, position: u64) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let parts = self.parts(&PartFilter { from_position: position, ..PartFilter::default() });
        let span = |part: &Part| (part.position_span().0.cast_signed(), part.position_span().1.cast_signed());
        let keys = i64::try_from(position).unwrap_or(i64::MAX)..=i64::MAX;
        Windows::new(self, parts, POSITION, span, keys)
            .sorted()
            .flat_map(|window| spread(window.map(|rows| layout::slices(&rows, PART_ROWS_MAX).collect())))
    }

    /// For each instant in `time` that has results, its latest revision, in order of time.
    pub fn latest_revisions(
        &self,
        time: RangeInclusive<i64>,
    ) -> impl Iterator<Item = Result<Revision>> + Send + use<> {
        let parts = self.parts(&PartFilter { time: time.clone(), ..PartFilter::default() });
        Windows::new(self, parts, TIME, Part::time_span, time)
            .sorted()
            .flat_map(|window| spread(window.and_then(|rows| latest_revisions(&rows))))
    }
}

fn spread<T>(items: Result<Vec<T>>) -> Vec<Result<T>> {
    items.map_or_else(|error| vec![Err(error)], |items| items.into_iter().map(Ok).collect())
}

/// Picks the latest revisions from whole instants that are sorted by time and position.
fn latest_revisions(rows: &RecordBatch) -> Result<Vec<Revision>> {
    let integers = |name: &str| -> Result<Int64Array> {
        let column = rows.column_by_name(name).filter(|c| c.data_type().is_integer() && c.null_count() == 0);
        let missing = || Error::Invalid(format!("results need an integer column {name:?} without nulls"));
        Ok(cast(column.ok_or_else(missing)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
    };
    let (revisions, seqs) = (integers(REVISION)?, integers(SEQ)?);
    let empty = rows.column_by_name(EMPTY).and_then(|column| column.as_boolean_opt());
    let is_placeholder = |row: usize| empty.is_some_and(|empty| empty.is_valid(row) && empty.value(row));
    let (mut latest, mut start) = (Vec::new(), 0);
    for times in columns::integers(rows, TIME)?.chunk_by(|a, b| a == b) {
        let instant = start..start + times.len();
        start = instant.end;
        let revision = instant.clone().map(|row| revisions.value(row)).max().unwrap_or_default();
        let current = instant.filter(|&row| revisions.value(row) == revision);
        let seq = current.clone().map(|row| seqs.value(row)).max().unwrap_or_default();
        let kept: UInt32Array = current.filter(|&row| !is_placeholder(row)).map(|row| row as u32).collect();
        latest.push(Revision { time_ms: times[0], revision, seq, rows: take_record_batch(rows, &kept)? });
    }
    Ok(latest)
}

/// Yields the rows in rising ranges of `column`. An error ends it.
pub(crate) struct Windows {
    /// How many rows a window takes in, unless more begin at the same key.
    rows: usize,
    shape: Arc<Shape>,
    column: &'static str,
    span: fn(&Part) -> (i64, i64),
    /// The keys that are still to come.
    keys: RangeInclusive<i64>,
    /// The parts that begin after the last window, in order of their least key.
    waiting: VecDeque<Part>,
    /// The parts that began in an earlier window and reach beyond it.
    begun: Vec<Part>,
}

impl Windows {
    fn new(
        stream: &StreamView,
        mut parts: Vec<Part>,
        column: &'static str,
        span: fn(&Part) -> (i64, i64),
        keys: RangeInclusive<i64>,
    ) -> Self {
        parts.sort_by_key(span);
        let (rows, shape) = (PART_ROWS_MAX, stream.shape.clone());
        Self { rows, shape, column, span, keys, waiting: parts.into(), begun: Vec::new() }
    }

    pub fn by_series(stream: &StreamView, parts: Vec<Part>, rows: usize) -> Self {
        Self { rows, ..Self::new(stream, parts, SERIES, Part::series_span, i64::MIN..=i64::MAX) }
    }

    /// Sorts each window by its column, and then by position.
    fn sorted(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let column = self.column;
        self.map(move |rows| {
            let rows = rows?;
            let mut order: Vec<u32> = (0..rows.num_rows() as u32).collect();
            layout::order_by_key(
                &mut order,
                columns::integers(&rows, column)?,
                columns::integers(&rows, POSITION)?,
            );
            Ok(take_record_batch(&rows, &UInt32Array::from(order))?)
        })
    }

    fn advance(&mut self) -> Result<RecordBatch> {
        let (span, (start, last)) = (self.span, self.keys.clone().into_inner());
        let (mut rows, mut reached) = (0, start);
        while let Some(part) = self.waiting.pop_front_if(|part| rows < self.rows || span(part).0 <= reached) {
            (rows, reached) = (rows + part.rows(), reached.max(span(&part).0));
            self.begun.push(part);
        }
        let end = self.waiting.front().map_or(last, |next| span(next).0 - 1);
        let mut batches = Vec::new();
        for part in &self.begun {
            let keys = part.read(self.column)?;
            let keys = (0..).zip(columns::as_integers(&keys).unwrap_or_default());
            let inside: Vec<u32> =
                keys.filter(|(_, key)| (start..=end).contains(key)).map(|(row, _)| row).collect();
            if inside.len() == part.rows() {
                batches.push(part.read_all()?);
            } else if !inside.is_empty() {
                batches.push(columns::take(&part.read_all()?, &inside.into())?);
            }
        }
        self.begun.retain(|part| end < last && span(part).1 > end);
        self.keys = end.saturating_add(1)..=last;
        columns::concat(&self.shape.stored, &batches)
    }
}

impl Iterator for Windows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.waiting.is_empty() && self.begun.is_empty() {
            return None;
        }
        Some(self.advance().inspect_err(|_| (self.waiting, self.begun) = Default::default()))
    }
}
