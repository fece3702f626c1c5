//! Results of the shape [`Rows`](super::Shape::Rows), in each format that holds them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::error::ArrowError;

use super::parquet::RowGroups;
use super::table::Table;
use super::values::{Members, Plain, Values};
use super::{OutputFormat, SLICE_ROWS, WriteError, csv};

pub(super) struct Typed {
    columns: usize,
    syntax: Syntax,
}

enum Syntax {
    Table(Table),
    JsonLines,
    Csv,
    Parquet(Box<RowGroups>),
}

impl Typed {
    /// The format is one that [`OutputFormat::check`] allows.
    pub fn new(format: OutputFormat, schema: &Schema, text: &mut Vec<u8>) -> Result<Self, WriteError> {
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let syntax = match format {
            OutputFormat::Table => Syntax::Table(Table::new(names)),
            OutputFormat::Csv => {
                csv::write_header(names, text);
                Syntax::Csv
            }
            OutputFormat::Parquet => {
                let stored =
                    |field: &Arc<Field>| Field::new(field.name(), stored_type(field.data_type()), true);
                let schema = Schema::new(schema.fields().iter().map(stored).collect::<Vec<_>>());
                Syntax::Parquet(Box::new(RowGroups::new(Arc::new(schema))?))
            }
            _ => Syntax::JsonLines,
        };
        Ok(Self { columns: schema.fields().len(), syntax })
    }

    /// Appends to `text`, and calls `send` whenever that has grown enough.
    pub fn write(
        &mut self,
        batch: &RecordBatch,
        text: &mut Vec<u8>,
        mut send: impl FnMut(&mut Vec<u8>) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        // Each object has its own names, so JSON can follow a result that gains columns.
        if batch.num_columns() != self.columns && !matches!(self.syntax, Syntax::JsonLines) {
            return Err(WriteError::Format(
                "the result's columns have changed, which only jsonl can show: select them by name".into(),
            ));
        }
        if let Syntax::Parquet(groups) = &mut self.syntax {
            let columns = batch.columns().iter().zip(groups.schema.fields());
            let columns = columns.map(|(column, field)| store(column, field.data_type()));
            groups.write(columns.collect::<Result<_, _>>()?, text)?;
            return send(text);
        }
        let mut members = Members::new(batch.schema_ref().fields(), batch.columns())?;
        for row in 0..batch.num_rows() {
            match &mut self.syntax {
                Syntax::Table(table) => {
                    table.push(members.0.iter_mut().map(|(_, values)| shown(values, row)), text)
                }
                Syntax::Csv => write_record(&mut members, row, text),
                _ => {
                    members.write_json(row, text);
                    text.push(b'\n');
                }
            }
            if (row + 1) % SLICE_ROWS == 0 {
                send(text)?;
            }
        }
        send(text)
    }

    pub fn flush(&mut self, text: &mut Vec<u8>) {
        if let Syntax::Table(table) = &mut self.syntax {
            table.write_held(text);
        }
    }

    pub fn finish(self, destination: &mut dyn Write) -> Result<(), WriteError> {
        if let Syntax::Parquet(groups) = self.syntax { groups.finish(destination) } else { Ok(()) }
    }
}

/// A cell of a table for a terminal, and whether it is a number.
fn shown(values: &mut Values, row: usize) -> Option<(String, bool)> {
    let mut text = Vec::new();
    values.write_text(row, &mut text).then(|| (String::from_utf8_lossy(&text).into(), values.are_numbers()))
}

fn write_record(members: &mut Members, row: usize, text: &mut Vec<u8>) {
    let start = text.len();
    for (_, values) in &mut members.0 {
        let cell_start = text.len();
        match values.plain(row, text) {
            Plain::Text(value) => csv::write_text(value, text),
            Plain::Nested => csv::write_text(&String::from_utf8_lossy(&text.split_off(cell_start)), text),
            Plain::Null | Plain::Written => {}
        }
        text.push(b',');
    }
    csv::end_record(start, text);
}

/// The type in which Parquet holds a column: its own, or else text.
fn stored_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Date64 => DataType::Date32,
        _ if is_storable(data_type) => data_type.clone(),
        _ => DataType::Utf8,
    }
}

fn is_storable(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => is_storable(item.data_type()),
        DataType::Struct(fields) => {
            !fields.is_empty() && fields.iter().all(|field| is_storable(field.data_type()))
        }
        DataType::Dictionary(_, values) => !values.is_nested() && is_storable(values),
        DataType::Interval(_) | DataType::Duration(_) | DataType::RunEndEncoded(..) => false,
        other => !other.is_nested(),
    }
}

fn store(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    if is_storable(column.data_type()) {
        // A cast would cut off the fractions of a column that was of integers when the file was begun.
        if column.data_type().is_floating() && data_type.is_integer() {
            return Err(ArrowError::CastError("a column of integers has come to hold fractions".into()));
        }
        return cast_with_options(column, data_type, &CastOptions { safe: false, ..CastOptions::default() });
    }
    let (mut values, mut texts) = (Values::new(column)?, StringBuilder::new());
    (0..column.len()).for_each(|row| texts.append_option(shown(&mut values, row).map(|(text, _)| text)));
    Ok(Arc::new(texts.finish()))
}
