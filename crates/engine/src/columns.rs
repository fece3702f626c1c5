//! The layout of the batches that operators exchange: value columns, then the two ends of each row's span.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take, take_arrays};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef};

use crate::Result;
use crate::instants::Span;

/// The column that holds a result row's instant.
pub const INSTANT: &str = "window_end";
/// Its name in a result that does not show it.
pub const HIDDEN_INSTANT: &str = "$instant";
/// The column that holds where a row's span begins.
pub const SINCE: &str = "$since";
/// The column that holds where it ends.
pub const UNTIL: &str = "$until";

/// Rows in a batch: enough to hide the cost of an operator call, few enough to stay in the cache.
pub const BATCH_ROWS: usize = 8192;

/// The schema of a relation with these value columns.
pub(crate) fn schema_of(values: impl IntoIterator<Item = FieldRef>) -> SchemaRef {
    let ends = [SINCE, UNTIL].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
    Arc::new(Schema::new(values.into_iter().chain(ends).collect::<Vec<_>>()))
}

/// The value columns, or their fields, without the span.
pub(crate) fn values<T>(columns: &[T]) -> &[T] {
    &columns[..columns.len() - 2]
}

/// The positions of named columns.
pub(crate) fn positions(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    Ok(names.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?)
}

/// The columns at some positions.
pub(crate) fn pick(batch: &RecordBatch, positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|&position| Arc::clone(batch.column(position))).collect()
}

/// A column with its dictionary, if it has one, looked up.
pub fn flatten(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.as_any_dictionary_opt() {
        Some(dictionary) => take(dictionary.values(), dictionary.keys(), None)?,
        None => Arc::clone(column),
    })
}

/// The field of a [flattened](flatten) column.
pub(crate) fn flat_field(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    Arc::new(Field::new(field.name(), data_type.clone(), true))
}

/// Some rows of some columns, flattened.
pub fn gather(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| flatten(&take(column, rows, None)?)).collect()
}

/// Batches of one relation as a single flattened batch.
pub(crate) fn concatenate(schema: &Schema, batches: &[RecordBatch]) -> Result<RecordBatch> {
    let schema = schema_of(values(schema.fields()).iter().map(flat_field));
    let flat = |batch: &RecordBatch| {
        let columns = batch.columns().iter().map(flatten).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
    };
    Ok(concat_batches(&schema, &batches.iter().map(flat).collect::<Result<Vec<_>>>()?)?)
}

/// The bytes that a batch's own rows take, however large the buffers that they are cut from.
pub(crate) fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// The spans of a batch's rows.
#[derive(Clone, Copy)]
pub struct Spans<'a> {
    since: &'a [i64],
    until: &'a [i64],
}

impl<'a> Spans<'a> {
    /// The spans in the last two columns.
    pub fn of(batch: &'a RecordBatch) -> Self {
        let end = |back: usize| batch.column(batch.num_columns() - back).as_primitive::<Int64Type>().values();
        Self { since: end(2), until: end(1) }
    }

    /// The span of one row.
    #[inline]
    pub fn get(self, row: usize) -> Span {
        Span::new(self.since[row], self.until[row])
    }

    /// The span that all rows have, if they do.
    pub(crate) fn common(self) -> Option<Span> {
        let is_constant = |ends: &[i64]| ends.first() == ends.last() && ends[1..] == ends[..ends.len() - 1];
        (!self.since.is_empty() && is_constant(self.since) && is_constant(self.until)).then(|| self.get(0))
    }

    /// The span of each row.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Span> + 'a {
        self.since.iter().zip(self.until).map(|(&since, &until)| Span::new(since, until))
    }
}

/// The span columns of a batch under construction.
#[derive(Default)]
pub struct SpanColumns {
    since: Vec<i64>,
    until: Vec<i64>,
}

impl SpanColumns {
    /// No spans yet, but room for them.
    pub fn with_capacity(rows: usize) -> Self {
        Self { since: Vec::with_capacity(rows), until: Vec::with_capacity(rows) }
    }

    pub(crate) fn from_ends(since: Vec<i64>, until: Vec<i64>) -> Self {
        Self { since, until }
    }

    pub(crate) fn starts(&self) -> &[i64] {
        &self.since
    }

    /// One span for all rows.
    pub fn repeat(span: Span, rows: usize) -> Self {
        Self { since: vec![span.since; rows], until: vec![span.until; rows] }
    }

    /// Adds the span of a row.
    #[inline]
    pub fn push(&mut self, span: Span) {
        self.since.push(span.since);
        self.until.push(span.until);
    }

    /// Adds one span for several rows.
    pub fn push_repeated(&mut self, span: Span, rows: usize) {
        self.since.resize(self.since.len() + rows, span.since);
        self.until.resize(self.until.len() + rows, span.until);
    }

    pub(crate) fn len(&self) -> usize {
        self.since.len()
    }

    pub(crate) fn into_columns(self) -> [ArrayRef; 2] {
        [self.since, self.until].map(|ends| Arc::new(Int64Array::from(ends)) as ArrayRef)
    }

    /// The batch of these spans and their value columns.
    pub fn with_values(self, schema: &SchemaRef, mut values: Vec<ArrayRef>) -> Result<RecordBatch> {
        values.extend(self.into_columns());
        Ok(RecordBatch::try_new(Arc::clone(schema), values)?)
    }
}

impl FromIterator<Span> for SpanColumns {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let (since, until) = spans.into_iter().map(|span| (span.since, span.until)).unzip();
        Self { since, until }
    }
}

/// Rows chosen from a batch, each with a new span.
#[derive(Default)]
pub(crate) struct Chosen {
    rows: Vec<u32>,
    spans: SpanColumns,
}

impl Chosen {
    pub(crate) fn with_capacity(rows: usize) -> Self {
        Self { rows: Vec::with_capacity(rows), spans: SpanColumns::with_capacity(rows) }
    }

    /// The chosen rows of `columns`, whose types stay, and their spans. If those are all rows, none is copied.
    pub(crate) fn out_of(self, columns: &[ArrayRef]) -> Result<(Vec<ArrayRef>, SpanColumns)> {
        let is_all = |column: &ArrayRef| self.rows.iter().copied().eq(0..column.len() as u32);
        if columns.first().is_none_or(is_all) {
            return Ok((columns.to_vec(), self.spans));
        }
        Ok((take_arrays(columns, &UInt32Array::from(self.rows), None)?, self.spans))
    }

    #[inline]
    pub(crate) fn push(&mut self, row: u32, span: Span) {
        self.rows.push(row);
        self.spans.push(span);
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn taken_from(self, schema: &SchemaRef, columns: &[ArrayRef]) -> Result<RecordBatch> {
        self.spans.with_values(schema, gather(columns, &self.rows.into())?)
    }
}
