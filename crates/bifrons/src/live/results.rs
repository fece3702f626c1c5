//! The stream that holds a query's results.
//!
//! Its columns are `time` (the instant), `seq`, `revision`, `empty`, then `?name` for each variable, then
//! `baseline?name` for each variable of a baseline's block. A result is consecutive rows of one commit. One
//! without rows is a placeholder whose `empty` is true, and a baseline's has the revision -1, so that it never
//! counts as an instant's latest.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, TimestampMillisecondArray,
    UInt32Array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimestampMillisecondType};
use bifrons_engine::INSTANT;
use bifrons_formats::time;
use bifrons_log::{EMPTY, Kind, REVISION, SEQ, StreamSpec, TIME};

use crate::error::Result;
use crate::load::RESERVED_PREFIX;

pub(super) const BASELINE_REVISION: i64 = -1;
const OWN_PREFIX: &str = "?";
const BASELINE_PREFIX: &str = "baseline?";

/// All rows of one instant.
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
    /// A column for each variable. A cell is a term in Turtle's syntax, and null is unbound.
    pub rows: RecordBatch,
}

/// What kind of windows a result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A query with a live window.
    Live,
    /// A query without one, or the block of `USING BASELINE … LAST|AGGREGATE`.
    Historical,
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
pub(super) struct Layout {
    pub spec: StreamSpec,
    own: Columns,
    baseline: Columns,
}

struct Columns {
    schema: SchemaRef,
    stored: Vec<usize>,
}

impl Layout {
    /// For plans with these schemas.
    pub fn new(own: &Schema, baseline: Option<&Schema>) -> Self {
        let mut fields = vec![
            Field::new(TIME, time::data_type(), false),
            Field::new(SEQ, DataType::Int64, false),
            Field::new(REVISION, DataType::Int64, false),
            Field::new(EMPTY, DataType::Boolean, false),
        ];
        for (prefix, schema) in [(OWN_PREFIX, Some(own)), (BASELINE_PREFIX, baseline)] {
            let variables = schema.into_iter().flat_map(Schema::fields).filter(|field| is_variable(field));
            fields.extend(
                variables.map(|field| Field::new([prefix, field.name()].concat(), DataType::Utf8, true)),
            );
        }
        Self::of(StreamSpec { kind: Kind::Results, schema: Arc::new(Schema::new(fields)), cluster_by: None })
    }

    /// For a stream that exists.
    pub fn of(spec: StreamSpec) -> Self {
        let [own, baseline] = [OWN_PREFIX, BASELINE_PREFIX].map(|prefix| {
            let named = |(index, field): (usize, &Arc<Field>)| {
                Some((index, Field::new(field.name().strip_prefix(prefix)?, DataType::Utf8, true)))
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

    fn columns(&self, revision: i64) -> &Columns {
        if revision == BASELINE_REVISION { &self.baseline } else { &self.own }
    }

    /// The stored form of `entries`, numbered after `last_seq`. Either all or none of them are a baseline's.
    pub fn store(&self, variables: &RecordBatch, entries: &[Entry], last_seq: u64) -> Result<RecordBatch> {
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
        let rows: UInt32Array = entries.iter().flat_map(rows_of).collect();
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(
                TimestampMillisecondArray::from(repeated(&|_, entry| entry.instant_ms))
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
        for index in columns.len()..self.spec.schema.fields().len() {
            columns.push(match filled.binary_search(&index) {
                Ok(variable) if variables.num_rows() > 0 => take(variables.column(variable), &rows, None)?,
                _ => new_null_array(&DataType::Utf8, rows.len()),
            });
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.spec.schema), columns)?)
    }

    /// The variables of stored rows that have this revision.
    pub fn variables(&self, stored: &RecordBatch, revision: i64) -> Result<RecordBatch> {
        let Columns { schema, stored: indices } = self.columns(revision);
        let columns = indices.iter().map(|&index| Arc::clone(stored.column(index))).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
    }

    /// The result that `stored` holds, whole and alone. `origin` is that of the query's own results.
    pub fn result(&self, stored: &RecordBatch, origin: Origin) -> Result<QueryResult> {
        let revision = integers(stored, REVISION)[0];
        let rows = if stored[EMPTY].as_boolean().value(0) { 0 } else { stored.num_rows() };
        Ok(QueryResult {
            seq: integers(stored, SEQ)[0].cast_unsigned(),
            window_end: stored[TIME].as_primitive::<TimestampMillisecondType>().value(0),
            revision: revision.max(0).cast_unsigned(),
            origin: if revision == BASELINE_REVISION { Origin::Historical } else { origin },
            is_baseline: revision == BASELINE_REVISION,
            rows: self.variables(&stored.slice(0, rows), revision)?,
        })
    }
}

/// Whether a column of a plan holds terms, and not the instant.
pub(super) fn is_variable(field: &Field) -> bool {
    field.name() != INSTANT || *field.data_type() == DataType::Utf8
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
