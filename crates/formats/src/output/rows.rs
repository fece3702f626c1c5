//! A checked view of result batches.

use arrow::array::{Array, AsArray, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::record_batch::RecordBatch;

use super::cell::Cell;
use super::{WINDOW_END, WriteError};
use crate::time;

/// The columns of a result.
#[derive(Clone)]
pub(super) struct Header {
    pub has_window_end: bool,
    pub variables: Vec<String>,
}

impl Header {
    pub fn new(schema: &Schema) -> Result<Self, WriteError> {
        let first = schema.fields().first().map(|field| field.data_type());
        let has_window_end = matches!(first, Some(DataType::Timestamp(TimeUnit::Millisecond, _)));
        let fields = &schema.fields()[usize::from(has_window_end)..];
        let variables: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
        if has_window_end && variables.iter().any(|variable| variable == WINDOW_END) {
            let message =
                format!("a continuous query's rows already have {WINDOW_END}: rename ?{WINDOW_END}");
            return Err(WriteError::Format(message));
        }
        Ok(Self { has_window_end, variables })
    }

    /// The names of all columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.has_window_end.then_some(WINDOW_END).into_iter().chain(self.variables.iter().map(String::as_str))
    }
}

/// The rows of one batch.
pub(super) struct Rows {
    pub count: usize,
    pub window_ends: Option<WindowEnds>,
    pub columns: Vec<StringArray>,
}

impl Rows {
    pub fn new(header: &Header, batch: &RecordBatch) -> Result<Self, WriteError> {
        let malformed = || WriteError::Malformed(format!("a batch has the columns {}", batch.schema()));
        if batch.num_columns() != header.names().count() {
            return Err(malformed());
        }
        let (times, terms) = batch.columns().split_at(usize::from(header.has_window_end));
        let times = times.first().map(|times| {
            times.as_primitive_opt().filter(|_| times.null_count() == 0).cloned().ok_or_else(malformed)
        });
        let columns = terms.iter().map(|column| column.as_string_opt().cloned().ok_or_else(malformed));
        Ok(Self {
            count: batch.num_rows(),
            window_ends: times.transpose()?.map(|times| WindowEnds { times, latest: None }),
            columns: columns.collect::<Result<_, _>>()?,
        })
    }

    /// The value in a column, counting `window_end`.
    pub fn cell(&mut self, column: usize, row: usize) -> Option<Cell<'_>> {
        match (&mut self.window_ends, column) {
            (Some(window_ends), 0) => Some(Cell::Text(window_ends.text(row).into())),
            (window_ends, _) => {
                spelling(&self.columns[column - usize::from(window_ends.is_some())], row).map(Cell::of)
            }
        }
    }
}

/// The spelling in a cell, if it is bound.
#[inline]
pub(super) fn spelling(column: &StringArray, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.value(row))
}

/// The `window_end` column. Its values come in runs, so each is made text once.
pub(super) struct WindowEnds {
    pub times: TimestampMillisecondArray,
    latest: Option<(i64, String)>,
}

impl WindowEnds {
    #[inline]
    pub fn text(&mut self, row: usize) -> &str {
        let time_ms = self.times.value(row);
        self.latest.take_if(|(latest_ms, _)| *latest_ms != time_ms);
        &self.latest.get_or_insert_with(|| (time_ms, time::format(time_ms))).1
    }
}
