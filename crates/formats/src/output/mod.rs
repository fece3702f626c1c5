//! Batches of results to bytes.
//!
//! A batch of [`Shape::Rows`] has columns of any type. Any other has an optional first column of timestamps,
//! `window_end`, and then one nullable column of spellings for each variable. Every format is written as the
//! batches come, in bounded memory.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{ArrayRef, RecordBatch, StringArray};
//! use bifrons_formats::output::{OutputFormat, Shape, Writer};
//!
//! let speeds: ArrayRef = Arc::new(StringArray::from(vec!["52"]));
//! let batch = RecordBatch::try_from_iter([("speed", speeds)])?;
//! let mut writer = Writer::new(Vec::new(), OutputFormat::JsonLines, Shape::Solutions, &batch.schema())?;
//! writer.write(&batch)?;
//! assert_eq!(writer.finish()?, b"{\"speed\":52}\n");
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod cell;
mod csv;
mod format;
mod json;
mod outbox;
mod parallel;
mod parquet;
mod rows;
mod solutions;
mod sparql;
mod table;
mod triples;
mod typed;
pub(crate) mod values;

use std::io::{self, Write};

use arrow::datatypes::{Fields, Schema};
use arrow::error::ArrowError;
use arrow::record_batch::RecordBatch;

pub use format::OutputFormat;
pub use json::JsonRows;
use rows::{Header, Rows};
use typed::Typed;

/// The name of the column that holds the instant of a continuous query's row.
pub const WINDOW_END: &str = "window_end";

/// The text of this many rows stays in the processor's cache until it is written.
const SLICE_ROWS: usize = 2048;

/// What the columns of a result mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// `SELECT`: a column for each variable.
    Solutions,
    /// `ASK`: one column that holds an `xsd:boolean`.
    Boolean,
    /// `CONSTRUCT` and `DESCRIBE`: subject, predicate and object.
    Triples,
    /// SQL and PromQL: columns of any Arrow type, none of which is special.
    Rows,
}

/// A failure to write, by who must act.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The format is unknown or cannot hold this result: the user must choose another.
    #[error("{0}")]
    Format(String),
    /// The batches are not what this module describes: a fault of the calling code.
    #[error("malformed result: {0}")]
    Malformed(String),
    /// The destination or the temporary file failed.
    #[error("cannot write the result: {0}")]
    Io(#[from] io::Error),
}

impl From<ArrowError> for WriteError {
    fn from(error: ArrowError) -> Self {
        Self::Format(format!("cannot write the result: {error}"))
    }
}

/// One format for spellings. It appends to `text`, which the [`Writer`] empties.
trait Encoder: Send {
    fn encode(&mut self, rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError>;

    /// Gives up rows that were held back, if the format can.
    fn flush(&mut self, _text: &mut Vec<u8>) {}

    fn finish(self: Box<Self>, _destination: &mut dyn Write) -> Result<(), WriteError> {
        Ok(())
    }
}

enum Body {
    Terms(Header, Box<dyn Encoder>),
    Typed(Typed),
}

impl Body {
    fn of_terms(
        format: OutputFormat,
        shape: Shape,
        schema: &Schema,
        text: &mut Vec<u8>,
    ) -> Result<Self, WriteError> {
        let header = Header::new(schema)?;
        if let (Shape::Boolean, 0 | 2..) | (Shape::Triples, 0..=2 | 4..) = (shape, header.variables.len()) {
            return Err(WriteError::Malformed(format!("{shape:?} with the columns {:?}", header.variables)));
        }
        let encoder: Box<dyn Encoder> = match format {
            OutputFormat::Table => Box::new(table::Table::new(header.names())),
            OutputFormat::JsonLines => Box::new(json::JsonLines(header.clone())),
            OutputFormat::Csv => {
                csv::write_header(header.names(), text);
                Box::new(csv::Csv)
            }
            OutputFormat::Parquet => Box::new(parquet::Parquet::new(&header)?),
            OutputFormat::SparqlJson => sparql::encoder(sparql::Syntax::Json, shape, &header, text)?,
            OutputFormat::SparqlXml => sparql::encoder(sparql::Syntax::Xml, shape, &header, text)?,
            OutputFormat::SparqlCsv => sparql::encoder(sparql::Syntax::Csv, shape, &header, text)?,
            OutputFormat::SparqlTsv => sparql::encoder(sparql::Syntax::Tsv, shape, &header, text)?,
            OutputFormat::NTriples => Box::new(triples::Lines { are_events: false }),
            OutputFormat::EventLines => Box::new(triples::Lines { are_events: true }),
            OutputFormat::Turtle => Box::new(triples::Graph::turtle()),
            OutputFormat::RdfXml => Box::new(triples::Graph::rdf_xml()),
            OutputFormat::JsonLd => Box::new(triples::Graph::json_ld()),
        };
        Ok(Self::Terms(header, encoder))
    }
}

/// Writes one result. It buffers by itself, and the result is complete only after [`finish`](Self::finish).
pub struct Writer<W> {
    destination: W,
    body: Body,
    text: Vec<u8>,
    format: OutputFormat,
    shape: Shape,
    fields: Fields,
}

impl<W: Write> Writer<W> {
    /// Prepares for batches of this schema. Nothing is written yet.
    pub fn new(
        destination: W,
        format: OutputFormat,
        shape: Shape,
        schema: &Schema,
    ) -> Result<Self, WriteError> {
        format.check(shape)?;
        let mut text = Vec::new();
        let body = match shape {
            Shape::Rows => Body::Typed(Typed::new(format, schema, &mut text)?),
            _ => Body::of_terms(format, shape, schema, &mut text)?,
        };
        Ok(Self { destination, body, text, format, shape, fields: schema.fields().clone() })
    }

    /// Writes the rows of a batch.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), WriteError> {
        let (header, encoder) = match &mut self.body {
            Body::Terms(header, encoder) => (header, encoder),
            Body::Typed(typed) => {
                return typed.write(batch, &mut self.text, |text| send(text, &mut self.destination));
            }
        };
        for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
            let slice = batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start));
            encoder.encode(Rows::new(header, &slice)?, &mut self.text)?;
            send(&mut self.text, &mut self.destination)?;
        }
        Ok(())
    }

    /// Writes a batch of a live query and sends it on. If typed rows have other columns than before, a new
    /// header comes first.
    pub fn follow(&mut self, batch: &RecordBatch) -> Result<(), WriteError> {
        if let Body::Typed(typed) = &mut self.body
            && *batch.schema_ref().fields() != self.fields
        {
            self.text.clear();
            *typed = Typed::new(self.format, batch.schema_ref(), &mut self.text)?;
            self.fields = batch.schema_ref().fields().clone();
        }
        self.write(batch)?;
        self.flush()
    }

    /// Sends on the rows so far, for a reader who follows a live query. Parquet has none until the end.
    pub fn flush(&mut self) -> Result<(), WriteError> {
        match &mut self.body {
            Body::Terms(_, encoder) => encoder.flush(&mut self.text),
            Body::Typed(typed) => typed.flush(&mut self.text),
        }
        send(&mut self.text, &mut self.destination)?;
        Ok(self.destination.flush()?)
    }

    /// The destination, from which a caller that writes to memory may take the bytes so far.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.destination
    }

    /// Ends the result, and flushes and returns the destination.
    pub fn finish(mut self) -> Result<W, WriteError> {
        self.flush()?;
        match self.body {
            Body::Terms(_, encoder) => encoder.finish(&mut self.destination)?,
            Body::Typed(typed) => typed.finish(&mut self.destination)?,
        }
        self.destination.flush()?;
        Ok(self.destination)
    }
}

fn send(text: &mut Vec<u8>, destination: &mut impl Write) -> Result<(), WriteError> {
    let result = destination.write_all(text);
    text.clear();
    Ok(result?)
}
