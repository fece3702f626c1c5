//! Rows as JSON objects. An unbound variable is absent, and a typed null is `null`.

use arrow::record_batch::RecordBatch;
use chrono::SecondsFormat;

use super::cell::Cell;
use super::rows::{Header, Rows, spelling};
use super::values::Members;
use super::{Encoder, WriteError};

/// The rows of a batch, each as the object that JSON Lines has for it. To leave out a column, project it away
/// first.
pub struct JsonRows(Objects);

enum Objects {
    Terms(TermObjects),
    Typed(Members),
}

impl JsonRows {
    /// Prepares a batch of spellings.
    pub fn new(batch: &RecordBatch) -> Result<Self, WriteError> {
        let header = Header::new(batch.schema_ref())?;
        Ok(Self(Objects::Terms(TermObjects::new(&header, Rows::new(&header, batch)?))))
    }

    /// Prepares a batch of the shape [`Rows`](super::Shape::Rows).
    pub fn typed(batch: &RecordBatch) -> Result<Self, WriteError> {
        Ok(Self(Objects::Typed(Members::new(batch.schema_ref().fields(), batch.columns())?)))
    }

    /// Appends one row's object, with no line end.
    ///
    /// # Panics
    /// This and the other methods panic if the batch has no such row or column.
    pub fn write(&mut self, row: usize, text: &mut Vec<u8>) {
        match &mut self.0 {
            Objects::Terms(objects) => objects.write(row, text),
            Objects::Typed(members) => members.write_json(row, text),
        }
    }

    /// Appends one cell as JSON.
    pub fn write_value(&mut self, column: usize, row: usize, text: &mut Vec<u8>) {
        match &mut self.0 {
            Objects::Terms(objects) => match objects.rows.cell(column, row) {
                Some(cell) => write_cell(cell, text),
                None => text.extend_from_slice(b"null"),
            },
            Objects::Typed(members) => members.0[column].1.write_json(row, text),
        }
    }

    /// Appends one cell as plain text, which for null is none.
    pub fn write_text(&mut self, column: usize, row: usize, text: &mut Vec<u8>) {
        match &mut self.0 {
            Objects::Terms(objects) => {
                text.extend(objects.rows.cell(column, row).iter().flat_map(|cell| cell.text().bytes()));
            }
            Objects::Typed(members) => _ = members.0[column].1.write_text(row, text),
        }
    }
}

struct TermObjects {
    /// `"name":` for each variable.
    keys: Vec<Vec<u8>>,
    rows: Rows,
}

impl TermObjects {
    fn new(header: &Header, rows: Rows) -> Self {
        Self { keys: header.variables.iter().map(|variable| key(variable)).collect(), rows }
    }

    fn write(&mut self, row: usize, text: &mut Vec<u8>) {
        text.push(b'{');
        if let Some(window_ends) = &mut self.rows.window_ends {
            text.extend_from_slice(b"\"window_end\":\"");
            text.extend_from_slice(window_ends.text(row).as_bytes());
            text.extend_from_slice(b"\",");
        }
        for (key, column) in self.keys.iter().zip(&self.rows.columns) {
            let Some(spelling) = spelling(column, row) else { continue };
            text.extend_from_slice(key);
            write_cell(Cell::of(spelling), text);
            text.push(b',');
        }
        text.pop_if(|last| *last == b',');
        text.push(b'}');
    }
}

#[inline]
fn write_cell(cell: Cell<'_>, text: &mut Vec<u8>) {
    match cell {
        cell @ (Cell::Number(..) | Cell::Boolean(_)) => text.extend_from_slice(cell.text().as_bytes()),
        Cell::DateTime(written)
            if !written.ends_with('Z')
                && let Some(time) = bifrons_time::date_time(&written) =>
        {
            write_string(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true), text);
        }
        cell => write_string(cell.text(), text),
    }
}

/// `"name":`
pub(super) fn key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    write_string(name, &mut key);
    key.push(b':');
    key
}

pub(super) fn write_string(string: &str, text: &mut Vec<u8>) {
    if needs_escapes(string.as_bytes()) {
        serde_json::to_writer(text, string).expect("a string can be written to memory");
    } else {
        text.push(b'"');
        text.extend_from_slice(string.as_bytes());
        text.push(b'"');
    }
}

/// Looks at whole blocks, the last of which overlaps, since the compiler turns those into vector instructions.
#[inline]
fn needs_escapes(bytes: &[u8]) -> bool {
    let any = |bytes: &[u8]| {
        bytes.iter().fold(false, |found, &byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\'))
    };
    match bytes.last_chunk::<16>() {
        Some(last) => bytes.as_chunks::<16>().0.iter().chain([last]).any(|block| any(block)),
        None => any(bytes),
    }
}

pub(super) struct JsonLines(pub Header);

impl Encoder for JsonLines {
    fn encode(&mut self, rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        let mut json = TermObjects::new(&self.0, rows);
        for row in 0..json.rows.count {
            json.write(row, text);
            text.push(b'\n');
        }
        Ok(())
    }
}
