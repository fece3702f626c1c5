//! Rows from one message after another, gathered into one batch.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::fault::{BadRecord, Fault, unbalanced};
use super::file::usage;
use super::layout::Table;
use super::scan::line_end;
use super::syntax::{Cursor, Syntax};
use super::{Envelope, dialect::Dialect};
use crate::input::{BadInput, InputFormat, ReadError, ReadOptions};

const NAME: &str = "message";

/// Gathers messages of CSV or JSON into one batch, on the caller's thread. Keep one for each stream or
/// connection: it remembers the columns, and stays warm across batches.
///
/// A stream with no time column takes the times of its [envelopes](Envelope).
///
/// ```
/// use bifrons_formats::input::{Envelope, InputFormat, ReadOptions, TableBuilder};
///
/// let mut builder = TableBuilder::new(&ReadOptions::default())?;
/// let envelope = Envelope { arrival_ms: 1_000, ..Envelope::default() };
/// assert_eq!(builder.add(br#"{"road": "A1", "speed": 52}"#, InputFormat::Json, &envelope)?, 1);
/// assert!(builder.add(br#"{"road": "A2", "speed": "fast"}"#, InputFormat::Json, &envelope).is_err());
/// assert_eq!(builder.finish().num_rows(), 1);
/// # Ok::<_, bifrons_formats::input::ReadError>(())
/// ```
pub struct TableBuilder {
    options: ReadOptions,
    table: Table,
    /// The same columns with no rows. A message that may widen them is tried here first.
    template: Table,
    /// That of the latest CSV.
    csv: Option<Syntax>,
    /// Why a header among lines was refused. Nothing then tells what the cells of the later lines mean.
    refused_header: Option<String>,
}

impl TableBuilder {
    /// An empty builder, if the options make sense.
    pub fn new(options: &ReadOptions) -> Result<Self, ReadError> {
        let table = Table::new(options, true)?;
        Ok(Self { options: options.clone(), template: table.clone(), table, csv: None, refused_header: None })
    }

    /// Takes on the schema that the stream has by now. It does nothing while the builder has rows, or if its
    /// options do not allow that schema.
    pub fn adopt(&mut self, schema: &SchemaRef) {
        let is_known =
            [&self.schema(), &self.options.table.schema].iter().any(|known| known.as_ref() == Some(schema));
        if self.is_empty() && !is_known {
            self.options.table.schema = Some(schema.clone());
            if let Ok(mut table) = Table::new(&self.options, true) {
                table.context.calendar.order = self.table.context.calendar.order;
                (self.template, self.table) = (table.clone(), table);
            }
        }
    }

    /// The schema of the next batch so far. None until the columns are declared, stored or seen.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.table.schema()
    }

    /// The rows added since the last [`finish`](Self::finish).
    pub fn len(&self) -> usize {
        self.table.rows
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Hands over the rows, and leaves the builder empty.
    pub fn finish(&mut self) -> RecordBatch {
        self.table.finish()
    }

    /// Adds and counts the rows of one uncompressed message: all of them or, on an error, none.
    pub fn add(
        &mut self,
        message: &[u8],
        format: InputFormat,
        envelope: &Envelope<'_>,
    ) -> Result<u64, ReadError> {
        self.check(message, format)?;
        let whole = |at| Cursor::new(message, at, true);
        let known = match &self.csv {
            _ if format == InputFormat::Json || self.table.options.is_raw() => {
                Some((&Syntax::Json { is_lines: false }, 0))
            }
            Some(csv @ Syntax::Csv(dialect)) => records_start(dialect, message).map(|at| (csv, at)),
            _ => None,
        };
        match known.map(|(syntax, at)| add_whole(&mut self.table, syntax, whole(at), envelope)) {
            Some(Ok(rows)) => Ok(rows),
            _ => {
                let mut cursor = whole(0);
                let syntax = Syntax::detect(&mut cursor, format, &self.template)
                    .map_err(|bad| bad.describe(NAME, message))?;
                self.widen_and_add(syntax, cursor, envelope)
            }
        }
    }

    /// Adds whole lines, each as a message of its own, and counts their rows. A line that is refused is given to
    /// `reject`. A header of CSV holds for all lines after it, in later calls too. If it is refused, so are they.
    pub fn add_lines(
        &mut self,
        text: &[u8],
        format: InputFormat,
        envelope: &Envelope<'_>,
        mut reject: impl FnMut(&[u8], ReadError),
    ) -> u64 {
        let (first, mut cursor) = (self.len(), Cursor::new(text, 0, true));
        while cursor.at < text.len() && self.refused_header.is_none() {
            let (is_opening, rows) = (format == InputFormat::Csv && self.csv.is_none(), self.len());
            let (outcome, start) = (self.add_fitting_lines(&mut cursor, format, envelope), cursor.at);
            let (Err(next), None) = (outcome, &self.refused_header) else { break };
            cursor.at = next.or_else(|| line_end(text, start)).unwrap_or(text.len());
            let line = text[start..cursor.at].trim_ascii_end();
            let outcome = match self.csv.as_ref().filter(|_| format == InputFormat::Csv) {
                Some(csv @ Syntax::Csv(dialect @ Dialect { header: Some(_), .. }))
                    if !dialect.is_header(line) =>
                {
                    self.widen_and_add(csv.clone(), Cursor::new(line, 0, true), envelope)
                }
                _ => self.add(line, format, envelope),
            };
            if let Err(error) = outcome {
                self.refused_header = self.header_fault(line, is_opening && self.len() == rows, &error);
                reject(line, error);
            }
        }
        if let Some(cause) = &self.refused_header {
            let cause = format!("the header was refused: {cause}");
            let lines = text[cursor.at..].split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
            for line in lines.filter(|line| !line.is_empty()) {
                reject(line, BadInput::new(NAME, None, line, &cause).into());
            }
        }
        (self.len() - first) as u64
    }

    /// What is wrong with a line that was refused, if it was meant as a header.
    fn header_fault(&self, line: &[u8], is_first: bool, error: &ReadError) -> Option<String> {
        let Some(Syntax::Csv(dialect)) = &self.csv else { return None };
        let is_open = is_first && dialect.header.is_none() && self.options.table.header.is_none();
        match error {
            ReadError::Bad(bad) if dialect.is_header(line) => Some(bad.cause.clone()),
            _ if dialect.is_header(line) => Some(error.to_string()),
            _ if is_open && dialect.could_be_header(line) => Some(
                "it names no declared column; to take the cells in their order, set the option header to true".into(),
            ),
            _ => None,
        }
    }

    /// Goes on until a record needs a closer look, and then says where the one after it starts, if it can.
    fn add_fitting_lines(
        &mut self,
        cursor: &mut Cursor<'_>,
        format: InputFormat,
        envelope: &Envelope<'_>,
    ) -> Result<(), Option<usize>> {
        self.check(b"", format).map_err(|_| None)?;
        let is_raw = self.table.options.is_raw();
        let is_new_csv = format == InputFormat::Csv && self.csv.is_none() && !is_raw;
        if is_new_csv {
            let syntax = Syntax::detect(cursor, format, &self.template);
            self.refused_header = syntax.as_ref().err().map(|bad| bad.fault.cause().to_owned());
            self.csv = Some(syntax.map_err(|_| None)?).filter(has_columns);
        }
        let syntax = match format {
            _ if is_raw => &Syntax::Raw,
            InputFormat::Csv => self.csv.as_ref().ok_or(None)?,
            _ => &Syntax::Json { is_lines: true },
        };
        // All lines together show more of the types than the first one does.
        if is_new_csv || (cursor.at == 0 && self.template.time.is_none()) {
            let (evidence, mut trial) = (syntax.survey(cursor, &self.template), self.template.clone());
            if trial.widen(&evidence, syntax.separator()).is_ok()
                && self.table.widen(&evidence, syntax.separator()).is_ok()
            {
                self.template = trial;
            }
        }
        let (first, start) = (self.table.rows, cursor.at);
        self.table.begin(cursor.text.len() - start, Some(envelope));
        let outcome = syntax.decode(cursor, &mut self.table).map_err(|bad| bad.next);
        if self.table.stamp(first, envelope).is_err() {
            self.table.truncate(first);
            cursor.at = start;
            return Err(None);
        }
        outcome
    }

    fn check(&self, message: &[u8], format: InputFormat) -> Result<(), ReadError> {
        match self.options.bytes_max {
            Some(bytes_max) if message.len() as u64 > bytes_max => Err(ReadError::too_long(NAME, bytes_max)),
            _ if matches!(format, InputFormat::Csv | InputFormat::Json) => Ok(()),
            _ => Err(ReadError::Usage(format!("a message for a table holds csv or json, not {format}"))),
        }
    }

    fn widen_and_add(
        &mut self,
        syntax: Syntax,
        cursor: Cursor<'_>,
        envelope: &Envelope<'_>,
    ) -> Result<u64, ReadError> {
        let evidence = syntax.survey(&cursor, &self.template);
        let widen_and_add = |table: &mut Table| {
            table.widen(&evidence, syntax.separator()).map_err(|cause| usage(NAME, &cause))?;
            add_whole(table, &syntax, Cursor { ..cursor }, envelope)
                .map_err(|bad| bad.describe(NAME, cursor.text))
        };
        let mut trial = self.template.clone();
        widen_and_add(&mut trial)?;
        trial.truncate(0);
        self.template = trial;
        let rows = widen_and_add(&mut self.table)?;
        if has_columns(&syntax) {
            self.csv = Some(syntax);
        }
        Ok(rows)
    }
}

fn has_columns(syntax: &Syntax) -> bool {
    matches!(syntax, Syntax::Csv(dialect) if !dialect.names.is_empty())
}

/// Where the records of a message start, if it begins as the latest one did.
fn records_start(dialect: &Dialect, message: &[u8]) -> Option<usize> {
    let starts_with = |name: &String| {
        message.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
    };
    match &dialect.header {
        Some(header) => (header.ends_with(b"\n") && message.starts_with(header)).then_some(header.len()),
        None => (!dialect.names.iter().any(starts_with)).then_some(0),
    }
}

#[inline]
fn add_whole(
    table: &mut Table,
    syntax: &Syntax,
    mut cursor: Cursor<'_>,
    envelope: &Envelope<'_>,
) -> Result<u64, BadRecord> {
    let (first, message) = (table.rows, cursor.text);
    let at_start = |fault| BadRecord { at: 0, next: None, fault };
    table.begin(message.len(), Some(envelope));
    let decoded = match table.options.is_raw() {
        true => table.end_row(message).map_err(at_start),
        false => syntax.decode(&mut cursor, table),
    };
    decoded
        .and_then(|()| match unbalanced(cursor.open_arrays) {
            Some(cause) => Err(at_start(Box::new(Fault::Misfit(cause.into())))),
            None => table.stamp(first, envelope).map_err(at_start),
        })
        .map(|()| (table.rows - first) as u64)
        .inspect_err(|_| table.truncate(first))
}
