//! Batches of results to bytes.
//!
//! A batch has an optional first column of timestamps, `window_end`, and then one nullable column of spellings
//! for each variable. Every format is written as the batches come, in bounded memory.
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
mod parquet;
mod rows;
mod solutions;
mod sparql;
mod table;
mod triples;

use std::io::{self, Write};

use arrow::datatypes::Schema;
use arrow::record_batch::RecordBatch;

pub use format::OutputFormat;
pub use json::JsonRows;
use rows::{Header, Rows};

/// The name of the column that holds the instant of a continuous query's row.
pub const WINDOW_END: &str = "window_end";

/// The text of this many rows stays in the processor's cache until it is written.
const SLICE_ROWS: usize = 2048;

/// What the columns after `window_end` mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// `SELECT`: a column for each variable.
    Solutions,
    /// `ASK`: one column that holds an `xsd:boolean`.
    Boolean,
    /// `CONSTRUCT` and `DESCRIBE`: subject, predicate and object.
    Triples,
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

/// One format. It appends to `text`, which the [`Writer`] empties.
trait Encoder: Send {
    fn encode(&mut self, rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError>;

    /// Gives up rows that were held back, if the format can.
    fn flush(&mut self, _text: &mut Vec<u8>) {}

    fn finish(self: Box<Self>, _destination: &mut dyn Write) -> Result<(), WriteError> {
        Ok(())
    }
}

/// Writes one result. It buffers by itself, and the result is complete only after [`finish`](Self::finish).
pub struct Writer<W> {
    destination: W,
    header: Header,
    encoder: Box<dyn Encoder>,
    text: Vec<u8>,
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
        let header = Header::new(schema)?;
        if let (Shape::Boolean, 0 | 2..) | (Shape::Triples, 0..=2 | 4..) = (shape, header.variables.len()) {
            return Err(WriteError::Malformed(format!("{shape:?} with the columns {:?}", header.variables)));
        }
        let mut text = Vec::new();
        let encoder: Box<dyn Encoder> = match format {
            OutputFormat::Table => Box::new(table::Table::new(&header)),
            OutputFormat::JsonLines => Box::new(json::JsonLines(header.clone())),
            OutputFormat::Csv => Box::new(csv::Csv::new(&header, &mut text)),
            OutputFormat::Parquet => Box::new(parquet::Parquet::new(&header)?),
            OutputFormat::SparqlJson => sparql::encoder(sparql::Syntax::Json, shape, &header, &mut text)?,
            OutputFormat::SparqlXml => sparql::encoder(sparql::Syntax::Xml, shape, &header, &mut text)?,
            OutputFormat::SparqlCsv => sparql::encoder(sparql::Syntax::Csv, shape, &header, &mut text)?,
            OutputFormat::SparqlTsv => sparql::encoder(sparql::Syntax::Tsv, shape, &header, &mut text)?,
            OutputFormat::NTriples => Box::new(triples::Lines { are_events: false }),
            OutputFormat::EventLines => Box::new(triples::Lines { are_events: true }),
            OutputFormat::Turtle => Box::new(triples::Graph::turtle()),
            OutputFormat::RdfXml => Box::new(triples::Graph::rdf_xml()),
            OutputFormat::JsonLd => Box::new(triples::Graph::json_ld()),
        };
        Ok(Self { destination, header, encoder, text })
    }

    /// Writes the rows of a batch.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), WriteError> {
        for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
            let slice = batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start));
            self.encoder.encode(Rows::new(&self.header, &slice)?, &mut self.text)?;
            self.send()?;
        }
        Ok(())
    }

    /// Sends on the rows so far, for a reader who follows a live query. Parquet has none until the end.
    pub fn flush(&mut self) -> Result<(), WriteError> {
        self.encoder.flush(&mut self.text);
        self.send()?;
        Ok(self.destination.flush()?)
    }

    /// The destination, from which a caller that writes to memory may take the bytes so far.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.destination
    }

    /// Ends the result, and flushes and returns the destination.
    pub fn finish(mut self) -> Result<W, WriteError> {
        self.flush()?;
        self.encoder.finish(&mut self.destination)?;
        self.destination.flush()?;
        Ok(self.destination)
    }

    fn send(&mut self) -> io::Result<()> {
        let result = self.destination.write_all(&self.text);
        self.text.clear();
        result
    }
}
