//! The rows that an evaluation has given so far, in the types in which results are stored.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, TimestampMillisecondArray, new_null_array,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bifrons_engine::{Evaluation, Plan, Progress};
use bifrons_formats::time;
use itertools::Itertools;

use super::results::runs;
use super::stored::times;
use crate::error::{Error, Result};

/// The most that the rows of one instant may take. They are one commit, and one message to a reader.
pub(super) const RESULT_BYTES_MAX: usize = 256 << 20;
/// A long evaluation commits whenever it has this much.
pub(super) const COMMIT_BYTES: usize = 4 << 20;
/// What a row is taken to need for the columns beside its own, and a cell for its entry in a dictionary.
const OVERHEAD_BYTES: usize = 32;

pub(super) fn too_large() -> Error {
    let limit = RESULT_BYTES_MAX >> 20;
    Error::Invalid(format!(
        "the rows of one instant exceed {limit} MiB; narrow the query, or run it as a backtest"
    ))
}

/// Each instant that has rows, with their place in a batch.
pub(super) type Places = Vec<(i64, Range<usize>)>;

/// Rows of a plan, in the order in which it gave them.
#[derive(Clone)]
pub(super) struct Rows {
    /// Without the instant.
    schema: SchemaRef,
    /// Whether the plan's first column is its instant.
    is_continuous: bool,
    /// Each batch, with its instants if the plan has any.
    batches: Vec<(ArrayRef, RecordBatch)>,
    pub bytes: usize,
}

impl Rows {
    /// No rows of `plan`.
    pub fn of(plan: &Plan) -> Self {
        let is_continuous = !plan.schedule().grids.is_empty();
        let stored = |field: &Arc<Field>| Field::new(field.name(), storable(field.data_type(), true), true);
        let fields = plan.schema().fields().iter().skip(usize::from(is_continuous)).map(stored).collect_vec();
        Self { schema: Arc::new(Schema::new(fields)), is_continuous, batches: Vec::new(), bytes: 0 }
    }

    /// The columns beside the instant.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Hands over the rows, and leaves none.
    pub fn split_off(&mut self) -> Self {
        let (batches, bytes) = (std::mem::take(&mut self.batches), std::mem::take(&mut self.bytes));
        Self { batches, bytes, ..self.clone() }
    }

    /// Adds all rows of an evaluation, unless they take more than `bytes_max`.
    pub async fn gather(mut self, mut evaluation: Evaluation<'_>, bytes_max: usize) -> Result<Option<Self>> {
        while let Some(step) = evaluation.next().await? {
            if let Progress::Rows(batch) = step {
                self.push(&batch)?;
            }
            if self.bytes > bytes_max {
                return Ok(None);
            }
        }
        Ok(Some(self))
    }

    /// Adds a batch of the plan.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let (instants, own) = batch.columns().split_at(usize::from(self.is_continuous));
        let instants = instants.first().cloned().unwrap_or_else(|| new_null_array(&time::data_type(), 0));
        let columns = own.iter().zip(self.schema.fields()).map(|(it, field)| cast(it, field.data_type()));
        self.add(instants, with_columns(&self.schema, columns.try_collect()?, batch.num_rows())?);
        Ok(())
    }

    /// Adds rows of one instant, which have [`Self::schema`].
    pub fn push_at(&mut self, instant_ms: i64, rows: RecordBatch) {
        self.add(Arc::new(TimestampMillisecondArray::from_value(instant_ms, rows.num_rows())), rows);
    }

    fn add(&mut self, instants: ArrayRef, rows: RecordBatch) {
        let bytes = |column: &ArrayRef| match column.data_type() {
            DataType::Dictionary(..) => OVERHEAD_BYTES * column.len(),
            _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size()),
        };
        if rows.num_rows() > 0 {
            self.bytes += rows.columns().iter().map(bytes).sum::<usize>() + OVERHEAD_BYTES * rows.num_rows();
            self.batches.push((instants, rows));
        }
    }

    /// If there is enough for a commit, splits off the instants that are whole, and gives the time before which
    /// they lie. The rows must be in the order of their instants.
    pub fn split_whole(&mut self) -> Option<(Self, i64)> {
        let first_ms = *times(&self.batches.first()?.0).first()?;
        let last_ms = *times(&self.batches.last()?.0).last()?;
        if self.bytes < COMMIT_BYTES || first_ms == last_ms {
            return None;
        }
        let (all, mut whole) = (self.split_off(), self.clone());
        for (instants, rows) in all.batches {
            let cut = times(&instants).partition_point(|&time| time < last_ms);
            for (side, start, length) in [(&mut whole, 0, cut), (&mut *self, cut, rows.num_rows() - cut)] {
                side.add(instants.slice(start, length), rows.slice(start, length));
            }
        }
        Some((whole, last_ms))
    }

    /// The instant of each row, unless the plan has none, and the rows.
    pub fn take(self) -> Result<(Vec<i64>, RecordBatch)> {
        let instants = self.batches.iter().map(|(instants, _)| times(instants)).collect_vec().concat();
        Ok((instants, concat_batches(&self.schema, self.batches.iter().map(|(_, rows)| rows))?))
    }

    /// The same for rows in the order of their instants.
    pub fn take_by_instant(self) -> Result<(Places, RecordBatch)> {
        let (instants, rows) = self.take()?;
        Ok((runs(&instants).collect(), rows))
    }
}

/// A batch that may have no columns.
pub(super) fn with_columns(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// The nearest type that the log stores. What has none becomes text.
fn storable(data_type: &DataType, is_column: bool) -> DataType {
    use DataType::*;
    let nested =
        |field: &Arc<Field>| Arc::new(Field::new(field.name(), storable(field.data_type(), false), true));
    match data_type {
        Dictionary(key, value) if is_column && (&**key, &**value) == (&Int32, &Utf8) => data_type.clone(),
        Dictionary(_, value) => storable(value, false),
        List(field) | LargeList(field) | FixedSizeList(field, _) => List(nested(field)),
        Struct(fields) if !fields.is_empty() => Struct(fields.iter().map(nested).collect()),
        BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Decimal256(..) => Float64,
        other if bifrons_log::is_storable(other) => other.clone(),
        _ => Utf8,
    }
}
