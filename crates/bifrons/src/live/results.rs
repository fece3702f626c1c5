//! The stream that holds a query's results.
//!
//! Its columns are `time` (the instant), `seq`, `revision`, `empty`, then `?name` for each column of the query,
//! then `baseline?name` for each of a baseline's. The metadata of `time` has the [`Outline`]. A result is consecutive
//! rows of one commit. One without rows is a placeholder whose `empty` is true. A result that is never revised has
//! a negative revision, so that it never counts as an instant's latest.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampMillisecondArray, UInt32Array,
    new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use bifrons_formats::time;
use bifrons_log::{EMPTY, Kind, REVISION, SEQ, StreamSpec, TIME};

use super::rows::with_columns;
use super::stored::{times, without_placeholder};
use crate::error::Result;
use crate::front::Outline;
use crate::streams::RESERVED_PREFIX;

pub(super) const BASELINE_REVISION: i64 = -1;
pub(super) const ARRIVAL_REVISION: i64 = -2;
const OWN_PREFIX: &str = "?";
const BASELINE_PREFIX: &str = "baseline?";
const OUTLINE: &str = "outline";

/// All rows of one instant, or some rows of a query that waits for no watermark.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueryResult {
    /// Numbers the query's results from 1, without gaps.
    pub seq: u64,
    /// The instant, in milliseconds since the Unix epoch. For fixed windows it is their latest end.
    pub window_end: i64,
    /// 0 at first. A higher one replaces the rows of the same instant, even with none.
    pub revision: u64,
    /// Whether a live window had a part in it.
    pub origin: Origin,
    /// Whether these are the rows of a baseline's block, which have their own columns and are never revised.
    pub is_baseline: bool,
    /// The columns of [`Query::schema`](crate::Query::schema), less the `window_end` of Janus-QL and PromQL.
    pub rows: RecordBatch,
}

/// What kind of windows a result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A query with a live window.
    Live,
    /// A query without one, or the block of `USING BASELINE … LAST|AGGREGATE`.
    Historical,
    /// A SQL query without windows. Its results are never revised. `window_end` is that of a result's newest row,
    /// and several may have the same.
    Arrival,
}

pub(super) fn stream_name(id: &str) -> String {
    format!("{RESERVED_PREFIX}results:{id}")
}

/// A result that is about to be stored, as some rows of a batch.
pub(super) struct Entry {
    pub instant_ms: i64,
    pub revision: i64,
    pub rows: Range<usize>,
}

/// The columns of one query's stream.
#[derive(Clone)]
pub(super) struct Layout {
    pub spec: StreamSpec,
    own: Columns,
    baseline: Columns,
}

#[derive(Clone)]
struct Columns {
    schema: SchemaRef,
    stored: Vec<usize>,
}

impl Layout {
    /// For a query that has no plan yet.
    pub fn unknown() -> Self {
        Self::new(&Schema::empty(), None, None)
    }

    /// For results with these columns.
    pub fn new(own: &Schema, outline: Option<&Outline>, baseline: Option<&Schema>) -> Self {
        let outline = outline.map(|outline| (OUTLINE.to_owned(), serde_json::json!(outline).to_string()));
        let mut fields = vec![
            Field::new(TIME, time::data_type(), false).with_metadata(HashMap::from_iter(outline)),
            Field::new(SEQ, DataType::Int64, false),
            Field::new(REVISION, DataType::Int64, false),
            Field::new(EMPTY, DataType::Boolean, false),
        ];
        for (prefix, schema) in [(OWN_PREFIX, Some(own)), (BASELINE_PREFIX, baseline)] {
            let stored =
                |it: &Arc<Field>| Field::new([prefix, it.name()].concat(), it.data_type().clone(), true);
            fields.extend(schema.into_iter().flat_map(Schema::fields).map(stored));
        }
        Self::of(StreamSpec { kind: Kind::Results, schema: Arc::new(Schema::new(fields)), cluster_by: None })
    }

    /// For a stream that exists.
    pub fn of(spec: StreamSpec) -> Self {
        let [own, baseline] = [OWN_PREFIX, BASELINE_PREFIX].map(|prefix| {
            let named = |(index, field): (usize, &Arc<Field>)| {
                Some((index, Field::new(field.name().strip_prefix(prefix)?, field.data_type().clone(), true)))
            };
            let (stored, fields): (_, Vec<_>) =
                spec.schema.fields().iter().enumerate().filter_map(named).unzip();
            Columns { schema: Arc::new(Schema::new(fields)), stored }
        });
        Self { spec, own, baseline }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.own.schema
    }

    pub fn outline(&self) -> Outline {
        let stored = self.spec.schema.field(0).metadata().get(OUTLINE);
        stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn columns(&self, revision: i64) -> &Columns {
        if revision == BASELINE_REVISION { &self.baseline } else { &self.own }
    }

    /// The stored form of `entries`, numbered after `last_seq`. Either all or none of them are a baseline's.
    /// Rows that have `instants` of their own are stored under those.
    pub fn store(
        &self,
        rows: &RecordBatch,
        entries: &[Entry],
        instants: Option<Vec<i64>>,
        last_seq: u64,
    ) -> Result<RecordBatch> {
        let repeated = |value: &dyn Fn(usize, &Entry) -> i64| {
            let mut column = Vec::new();
            for (index, entry) in entries.iter().enumerate() {
                column.resize(column.len() + entry.rows.len().max(1), value(index, entry));
            }
            column
        };
        let rows_of = |entry: &Entry| {
            entry.rows.clone().map(|row| Some(row as u32)).chain(entry.rows.is_empty().then_some(None))
        };
        let count = entries.iter().map(|entry| entry.rows.len().max(1)).sum();
        let is_all = count == rows.num_rows() && entries.iter().all(|entry| !entry.rows.is_empty());
        let picked = (!is_all).then(|| entries.iter().flat_map(rows_of).collect::<UInt32Array>());
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(
                TimestampMillisecondArray::from(
                    instants.unwrap_or_else(|| repeated(&|_, entry| entry.instant_ms)),
                )
                .with_data_type(time::data_type()),
            ),
            Arc::new(Int64Array::from(repeated(&|index, _| (last_seq + 1 + index as u64).cast_signed()))),
            Arc::new(Int64Array::from(repeated(&|_, entry| entry.revision))),
            Arc::new(BooleanArray::from_unary(
                &Int64Array::from(repeated(&|_, entry| entry.rows.len() as i64)),
                |rows| rows == 0,
            )),
        ];
        let filled = &self.columns(entries.first().map_or(0, |entry| entry.revision)).stored;
        for (index, field) in self.spec.schema.fields().iter().enumerate().skip(columns.len()) {
            columns.push(match (filled.binary_search(&index), &picked) {
                (Ok(own), None) => Arc::clone(rows.column(own)),
                (Ok(own), Some(picked)) if rows.num_rows() > 0 => take(rows.column(own), picked, None)?,
                _ => new_null_array(field.data_type(), count),
            });
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.spec.schema), columns)?)
    }

    /// The columns of the query in stored rows that have this revision.
    pub fn rows(&self, stored: &RecordBatch, revision: i64) -> Result<RecordBatch> {
        let Columns { schema, stored: indices } = self.columns(revision);
        let columns = indices.iter().map(|&index| Arc::clone(stored.column(index))).collect();
        with_columns(schema, columns, stored.num_rows())
    }

    /// The result that `stored` holds, whole and alone. `origin` is that of the query's own results.
    pub fn result(&self, stored: RecordBatch, origin: Origin) -> Result<QueryResult> {
        let revision = integers(&stored, REVISION)[0];
        Ok(QueryResult {
            seq: integers(&stored, SEQ)[0].cast_unsigned(),
            window_end: times(&stored[TIME]).iter().copied().fold(i64::MIN, i64::max),
            revision: revision.max(0).cast_unsigned(),
            origin: match revision {
                BASELINE_REVISION => Origin::Historical,
                ARRIVAL_REVISION => Origin::Arrival,
                _ => origin,
            },
            is_baseline: revision == BASELINE_REVISION,
            rows: self.rows(&without_placeholder(stored), revision)?,
        })
    }
}

pub(super) fn integers<'a>(stored: &'a RecordBatch, column: &str) -> &'a [i64] {
    stored[column].as_primitive::<Int64Type>().values()
}

/// The stretches of equal values.
pub(super) fn runs(values: &[i64]) -> impl Iterator<Item = (i64, Range<usize>)> {
    values.chunk_by(i64::eq).scan(0, |end, run| {
        *end += run.len();
        Some((run[0], *end - run.len()..*end))
    })
}
