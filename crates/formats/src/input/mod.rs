//! Tables to batches of their own columns, and event lines and standard RDF to batches of
//! [`quads`](crate::quads), in the order of the input.
//!
//! [`read`] takes a file or a large body. [`TableBuilder`] and [`QuadBuilder`] take one small message after
//! another.
//!
//! CSV, JSON and event lines that need nothing from one another are parsed in chunks on all cores, in bounded
//! memory. Any other RDF is a *document*: it is held whole, as distinct terms and rows of ids, because a
//! statement anywhere may repeat another or give it its time.
//!
//! ```
//! use bifrons_formats::input::{Input, InputFormat, ReadError, ReadOptions, read};
//!
//! let input = Input::new("example", &b"1000 <urn:road:1> <urn:speed> \"52\" .\n"[..]);
//! let mut batches = Vec::new();
//! let summary = read(input, InputFormat::EventLines, &ReadOptions::default(), |batch| {
//!     batches.push(batch);
//!     Ok::<_, ReadError>(())
//! })?;
//! assert_eq!((summary.events, batches.len()), (1, 1));
//! # Ok::<_, ReadError>(())
//! ```

mod builder;
mod chunks;
mod dictionary;
mod document;
mod error;
mod format;
mod lines;
mod parallel;
mod source;
mod table;

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::record_batch::RecordBatch;
use oxrdf::NamedNode;
use xxhash_rust::xxh3::xxh3_128;

pub use builder::QuadBuilder;
use document::Document;
pub use error::{BadInput, ReadError};
pub use format::InputFormat;
use lines::Rules;
pub use lines::{LINE_BYTES_MAX, read_lines};
use source::Source;
pub use source::{Input, expand, file_iri};
pub use table::{
    DateOrder, DeclaredColumn, Envelope, EpochUnit, Metadata, Projection, TableBuilder, TableOptions,
    column_name, is_hidden,
};

const DOCUMENT_BATCH_ROWS: usize = 128 * 1024;
const DOCUMENT_BATCH_BYTES: usize = 64 << 20;

/// Where a statement without a timestamp of its own gets its time, or a table without a time column.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Timing {
    /// Nowhere: such a statement is an error.
    #[default]
    Stated,
    /// It takes this time, in milliseconds: a server's clock.
    Clock(i64),
    /// It takes the value that this predicate has for its graph or observation.
    Predicate(NamedNode),
    /// The input is a static graph or table: every time is 0, and repeated statements are removed.
    Static {
        /// The graph that receives the statements of the input's default graph.
        graph: Option<NamedNode>,
    },
}

/// Reads the name of a [`Timing::Predicate`]: an IRI, or a name with the prefix `sosa:`, `saref:` or `prov:`.
pub fn time_predicate(text: &str) -> Result<NamedNode, ReadError> {
    const PREFIXES: [(&str, &str); 3] = [
        ("sosa:", "http://www.w3.org/ns/sosa/"),
        ("saref:", "https://saref.etsi.org/core/"),
        ("prov:", "http://www.w3.org/ns/prov#"),
    ];
    let bare = text.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')).unwrap_or(text);
    let expanded = PREFIXES
        .iter()
        .find_map(|(prefix, namespace)| Some(format!("{namespace}{}", text.strip_prefix(prefix)?)));
    NamedNode::new(expanded.as_deref().unwrap_or(bare))
        .map_err(|error| ReadError::Usage(format!("{text} is not an absolute IRI: {error}")))
}

/// How to read an input.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// Where times come from.
    pub timing: Timing,
    /// What relative IRIs resolve against, in place of a file's own `file:` IRI.
    pub base_iri: Option<String>,
    /// Keeps apart the blank nodes of standard RDF documents. Labels are a function of this number, the
    /// input's name and its content, so it matters for messages, which have no name and may repeat.
    pub blank_scope: u128,
    /// Leaves out and counts bad lines and statements without a time. A syntax error in a format that is not
    /// made of lines is still an error, since what follows it cannot be trusted.
    pub skip_bad: bool,
    /// Refuses an input that is longer than this once decompressed.
    pub bytes_max: Option<u64>,
    /// What is said about a table.
    pub table: TableOptions,
    /// What the batches of a table keep besides its time, if not all. [`Summary::schema`] is whole all the same.
    pub projection: Option<Arc<Projection>>,
}

/// What an input held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// The rows produced.
    pub events: u64,
    /// The lines and statements left out under [`ReadOptions::skip_bad`].
    pub skipped: u64,
    /// The first of those.
    pub first_skipped: Option<Box<BadInput>>,
    /// The xxh3-128 of the decompressed input, by which a repeated load is recognised.
    pub hash: u128,
    /// The length of that input, if it is read line by line or as CSV or JSON, and otherwise 0.
    pub bytes: u64,
    /// The widest schema of a table, if it has any columns. A header with no rows has one too.
    pub schema: Option<SchemaRef>,
}

impl Summary {
    /// Counts a bad record if the user allowed that, and otherwise fails with it.
    fn skip(&mut self, allowed: bool, describe: impl FnOnce() -> BadInput) -> Result<(), ReadError> {
        if !allowed {
            return Err(describe().into());
        }
        self.skipped += 1;
        self.first_skipped.get_or_insert_with(|| Box::new(describe()));
        Ok(())
    }
}

/// Reads a whole input, plain or compressed, and calls `sink` on this thread with each batch. No batch is
/// empty.
///
/// Batches may precede an error, so a caller that stores them commits only once this has returned. A table's
/// schema may widen from one batch to the next.
pub fn read<E: From<ReadError>>(
    input: Input<'_>,
    format: InputFormat,
    options: &ReadOptions,
    mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<Summary, E> {
    refuse_metrics(format)?;
    let mut source = Source::open(input, options.bytes_max)?;
    match format {
        InputFormat::Csv | InputFormat::Json => return table::file::read(&mut source, format, options, sink),
        InputFormat::Parquet => return table::parquet::read(&mut source, options, sink),
        _ => {}
    }

    if let Some(rules) = Rules::of_independent_lines(format, options) {
        return lines::read(&mut source, rules, sink);
    }
    let mut builder = QuadBuilder::new();
    let summary = Document::read(&mut source, format, options)?.emit(options, |time_ms, terms| {
        builder.push(time_ms, terms)?;
        if builder.len() >= DOCUMENT_BATCH_ROWS || builder.text_bytes() >= DOCUMENT_BATCH_BYTES {
            sink(builder.finish())?;
        }
        Ok::<_, E>(())
    })?;
    if !builder.is_empty() {
        sink(builder.finish())?;
    }
    Ok(summary)
}

fn refuse_metrics(format: InputFormat) -> Result<(), ReadError> {
    if format.is_metrics() {
        return Err(ReadError::Usage(format!("{format} cannot be read here: load the file into a stream")));
    }
    Ok(())
}

/// The columns of a table, as far as the start of the input shows them. [`read`] may find more, and other types.
pub fn guess_columns(
    input: Input<'_>,
    format: InputFormat,
    options: &ReadOptions,
) -> Result<Option<SchemaRef>, ReadError> {
    let mut source = Source::open(input, options.bytes_max)?;
    match format {
        InputFormat::Csv | InputFormat::Json => table::file::guess(&mut source, format, options),
        InputFormat::Parquet => table::parquet::guess(&mut source, options),
        _ => Ok(None),
    }
}

/// The [`Summary::hash`] of an input, without parsing it.
pub fn hash(input: Input<'_>) -> Result<u128, ReadError> {
    let mut source = Source::open(input, None)?;
    source.skip_rest().map(|()| source.hash()).map_err(|error| ReadError::unreadable(&source.name, error))
}

/// A hash of the start of an input. Those that differ in it differ in their [`hash`].
pub fn hash_of_start(input: Input<'_>) -> Result<u128, ReadError> {
    const START_BYTES: u64 = 64 << 10;
    let mut source = Source::open(input, None)?;
    let outcome = source.by_ref().take(START_BYTES).read_to_end(&mut Vec::new());
    outcome.map(|_| source.hash()).map_err(|error| ReadError::unreadable(&source.name, error))
}

impl QuadBuilder {
    /// Adds the events of one uncompressed message: all of them or, on an error, none.
    pub fn add(
        &mut self,
        message: &[u8],
        format: InputFormat,
        options: &ReadOptions,
    ) -> Result<Summary, ReadError> {
        let mark = self.mark();
        self.add_or_stop(message, format, options).inspect_err(|_| self.roll_back(mark))
    }

    fn add_or_stop(
        &mut self,
        message: &[u8],
        format: InputFormat,
        options: &ReadOptions,
    ) -> Result<Summary, ReadError> {
        const NAME: &str = "message";
        refuse_metrics(format)?;
        if format.is_table() {
            return Err(ReadError::Usage(format!("{format} holds a table, and RDF is expected here")));
        }
        if let Some(bytes_max) = options.bytes_max.filter(|&bytes_max| message.len() as u64 > bytes_max) {
            return Err(ReadError::too_long(NAME, bytes_max));
        }
        if let Some(rules) = Rules::of_independent_lines(format, options) {
            let (summary, _) = lines::parse(self, NAME, message, rules)?;
            return Ok(Summary { hash: xxh3_128(message), ..summary });
        }
        let document = Document::read(&mut Source::plain(NAME, message), format, options)?;
        document.emit(options, |time_ms, terms| self.push(time_ms, terms))
    }
}
