//! Parquet with typed columns.
//!
//! A variable has no declared type, and Parquet needs one before the first row. So rows wait in a temporary
//! file while each column's type is narrowed down from all of its values.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, StringBuilder,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::cell::{Cell, Numeric};
use super::rows::{Header, Rows};
use super::{Encoder, WINDOW_END, WriteError};
use crate::time;

const ROW_GROUP_BYTES_MAX: usize = 64 << 20;

/// The narrowest type that holds the values so far.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unknown,
    /// Integers that a double also holds exactly.
    SmallInteger,
    Integer,
    Double,
    Boolean,
    Timestamp,
    Text,
}

impl Kind {
    fn of(cell: &Cell<'_>) -> Self {
        match cell {
            Cell::Number(digits, Numeric::Integer) => match digits.parse::<i64>() {
                Ok(integer) if integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => Self::SmallInteger,
                Ok(_) => Self::Integer,
                Err(_) => Self::Text,
            },
            Cell::Number(..) | Cell::NotFinite(_) => Self::Double,
            Cell::Boolean(_) => Self::Boolean,
            Cell::DateTime(text) if microseconds(text).is_some() => Self::Timestamp,
            Cell::DateTime(_) | Cell::Text(_) => Self::Text,
        }
    }

    fn widen(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Unknown, kind)
            | (Self::SmallInteger, kind @ (Self::Integer | Self::Double))
            | (kind @ (Self::Integer | Self::Double), Self::SmallInteger) => kind,
            _ => Self::Text,
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Self::SmallInteger | Self::Integer => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(time::ZONE.into())),
            Self::Unknown | Self::Text => DataType::Utf8,
        }
    }

    fn convert(self, spellings: &StringArray) -> ArrayRef {
        let cells = spellings.iter().map(|spelling| spelling.map(Cell::of));
        match self {
            Self::SmallInteger | Self::Integer => {
                Arc::new(cells.map(|cell| cell?.text().parse::<i64>().ok()).collect::<Int64Array>())
            }
            Self::Double => {
                Arc::new(cells.map(|cell| cell?.text().parse::<f64>().ok()).collect::<Float64Array>())
            }
            Self::Boolean => {
                Arc::new(cells.map(|cell| Some(cell? == Cell::Boolean(true))).collect::<BooleanArray>())
            }
            Self::Timestamp => {
                let times: TimestampMicrosecondArray = cells.map(|cell| microseconds(cell?.text())).collect();
                Arc::new(times.with_timezone(time::ZONE))
            }
            Self::Unknown | Self::Text => {
                let mut texts = StringBuilder::new();
                cells.for_each(|cell| texts.append_option(cell.as_ref().map(Cell::text)));
                Arc::new(texts.finish())
            }
        }
    }
}

/// None if the text is no time, or is finer than a microsecond.
fn microseconds(text: &str) -> Option<i64> {
    bifrons_time::date_time(text)
        .filter(|time| time.timestamp_subsec_nanos() % 1000 == 0)
        .map(|time| time.timestamp_micros())
}

pub(super) struct Parquet {
    header: Header,
    kinds: Vec<Kind>,
    spool_schema: SchemaRef,
    spool: StreamWriter<BufWriter<File>>,
}

impl Parquet {
    pub fn new(header: &Header) -> Result<Self, WriteError> {
        if header.names().next().is_none() {
            return Err(WriteError::Format(
                "Parquet needs a column, and this query selects no variable".into(),
            ));
        }
        let kinds = vec![Kind::Unknown; header.variables.len()];
        let spool_schema = schema(header, &kinds);
        let spool = StreamWriter::try_new_buffered(tempfile::tempfile()?, &spool_schema).map_err(failure)?;
        Ok(Self { header: header.clone(), kinds, spool_schema, spool })
    }
}

fn schema(header: &Header, kinds: &[Kind]) -> SchemaRef {
    let window_end = header.has_window_end.then(|| Field::new(WINDOW_END, time::data_type(), false));
    let variables =
        header.variables.iter().zip(kinds).map(|(name, kind)| Field::new(name, kind.data_type(), true));
    Arc::new(Schema::new(window_end.into_iter().chain(variables).collect::<Vec<_>>()))
}

fn failure(error: impl Into<ArrowError>) -> WriteError {
    match error.into() {
        ArrowError::IoError(_, error) => error.into(),
        error => io::Error::other(error).into(),
    }
}

impl Encoder for Parquet {
    fn encode(&mut self, rows: Rows, _text: &mut Vec<u8>) -> Result<(), WriteError> {
        for (kind, column) in
            self.kinds.iter_mut().zip(&rows.columns).filter(|(kind, _)| **kind != Kind::Text)
        {
            *kind = column
                .iter()
                .flatten()
                .fold(*kind, |kind, spelling| kind.widen(Kind::of(&Cell::of(spelling))));
        }
        let window_end =
            rows.window_ends.map(|ends| Arc::new(ends.times.with_timezone(time::ZONE)) as ArrayRef);
        let columns =
            window_end.into_iter().chain(rows.columns.into_iter().map(|column| Arc::new(column) as _));
        let batch =
            RecordBatch::try_new(Arc::clone(&self.spool_schema), columns.collect()).map_err(failure)?;
        self.spool.write(&batch).map_err(failure)
    }

    fn finish(self: Box<Self>, destination: &mut dyn Write) -> Result<(), WriteError> {
        let mut file = self.spool.into_inner().map_err(failure)?.into_inner().map_err(io::Error::from)?;
        file.rewind()?;
        let mut groups = RowGroups::new(schema(&self.header, &self.kinds))?;
        for batch in StreamReader::try_new(BufReader::new(file), None).map_err(failure)? {
            let mut columns = batch.map_err(failure)?.columns().to_vec();
            for (column, kind) in
                columns[usize::from(self.header.has_window_end)..].iter_mut().zip(&self.kinds)
            {
                *column = kind.convert(column.as_string());
            }
            groups.write(columns, destination)?;
        }
        groups.finish(destination)
    }
}

/// A Parquet file that leaves one row group after another.
pub(super) struct RowGroups {
    pub schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

impl RowGroups {
    pub fn new(schema: SchemaRef) -> Result<Self, WriteError> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES_MAX))
            .build();
        // Without Arrow's own schema, readers get plain strings however these are laid out here.
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), Arc::clone(&schema), options);
        Ok(Self { schema, writer: writer.map_err(failure)? })
    }

    pub fn write(&mut self, columns: Vec<ArrayRef>, destination: &mut dyn Write) -> Result<(), WriteError> {
        self.writer.write(&RecordBatch::try_new(Arc::clone(&self.schema), columns)?).map_err(failure)?;
        // The writer counts its own offsets, so finished row groups can leave.
        Ok(destination.write_all(&std::mem::take(self.writer.inner_mut()))?)
    }

    pub fn finish(self, destination: &mut dyn Write) -> Result<(), WriteError> {
        Ok(destination.write_all(&self.writer.into_inner().map_err(failure)?)?)
    }
}
