//! Finds the events whose key the stream has seen.
//!
//! A key includes the event time, so the log is its own index: only the parts that overlap a batch in time are
//! read, and nothing is kept in memory or lost in a crash.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, filter_record_batch, take};
use arrow::datatypes::Field;
use arrow::row::{RowConverter, SortField};
use bifrons_formats::input::column_name;
use bifrons_log::{Kind, PartFilter, StreamSpec, StreamView, TIME};
use hashbrown::HashSet;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use crate::error::{Error, Result};
use crate::live::times;

/// The columns of `spec` that a key names, after the time.
pub(crate) fn key_fields<'a>(key: &[String], spec: &'a StreamSpec) -> Result<Vec<&'a Field>> {
    let fields = || spec.schema.fields().iter().map(AsRef::as_ref);
    let named = |name: &String| {
        let exact = fields().find(|field| column_name(field) == name);
        exact.or_else(|| fields().find(|field| column_name(field).eq_ignore_ascii_case(name))).ok_or_else(
            || {
                let known = fields().map(column_name).join(", ");
                Error::Invalid(format!(
                    "the event key names the column \"{name}\", but the columns are {known}"
                ))
            },
        )
    };
    fields().filter(|field| field.name() == TIME).map(Ok).chain(key.iter().map(named)).collect()
}

/// `batches` without the events whose time and `key` are in `stream`, in `seen`, or earlier in `batches`. `spec` has the
/// columns of both. A row of a table with a null in its key is never a repeat.
pub(crate) fn remove(
    batches: Vec<RecordBatch>,
    key: &[String],
    spec: &StreamSpec,
    stream: Option<&Arc<StreamView>>,
    seen: &mut HashSet<u128>,
) -> Result<Vec<RecordBatch>> {
    let fields = key_fields(key, spec)?;
    let converter =
        RowConverter::new(fields.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    // A column may be narrower than the stream will have it, or missing.
    let keys = |rows: usize, read: &dyn Fn(&str) -> Result<Option<ArrayRef>>| -> Result<Vec<ArrayRef>> {
        let widened = |field: &&Field| match read(field.name())? {
            Some(column) => Ok(cast(&column, field.data_type())?),
            None => Ok(new_null_array(field.data_type(), rows)),
        };
        fields.iter().map(widened).collect()
    };
    let wanted: HashSet<i64> = batches.iter().flat_map(|batch| times(&batch[TIME])).copied().collect();
    if let Some((stream, (&first, &last))) = stream.zip(wanted.iter().minmax().into_option()) {
        for part in stream.parts(&PartFilter { time: first..=last, ..PartFilter::default() }) {
            let all_times = part.read(TIME)?;
            let rows =
                (0..).zip(times(&all_times)).filter(|(_, time)| first <= **time && wanted.contains(*time));
            let rows: UInt32Array = rows.map(|(row, _)| row).collect();
            if !rows.is_empty() {
                let read = |name: &str| match stream.spec().schema.column_with_name(name) {
                    Some(_) => Ok(Some(take(&part.read(name)?, &rows, None)?)),
                    None => Ok(None),
                };
                let stored = converter.convert_columns(&keys(rows.len(), &read)?)?;
                seen.extend(stored.iter().map(|row| xxh3_128(row.data())));
            }
        }
    }
    let fresh = |batch: &RecordBatch| {
        let columns = keys(batch.num_rows(), &|name| Ok(batch.column_by_name(name).cloned()))?;
        let nulls = columns.iter().filter_map(Array::logical_nulls).filter(|_| spec.kind == Kind::Table);
        let (nulls, rows) = (nulls.collect_vec(), converter.convert_columns(&columns)?);
        let is_new =
            |row| nulls.iter().any(|it| it.is_null(row)) || seen.insert(xxh3_128(rows.row(row).data()));
        let is_new: BooleanArray = (0..batch.num_rows()).map(is_new).map(Some).collect();
        Ok(filter_record_batch(batch, &is_new)?)
    };
    batches.iter().map(fresh).collect()
}
