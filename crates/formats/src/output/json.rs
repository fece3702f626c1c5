//! Rows as JSON objects. An unbound variable is absent.

use arrow::record_batch::RecordBatch;
use chrono::SecondsFormat;

use super::cell::Cell;
use super::rows::{Header, Rows, spelling};
use super::{Encoder, WriteError};
use crate::time;

/// The rows of a batch, each as the object that JSON Lines has for it. To leave out `window_end`, project it
/// away first.
pub struct JsonRows {
    /// `"name":` for each variable.
    keys: Vec<Vec<u8>>,
    rows: Rows,
}

impl JsonRows {
    /// Checks that this is a batch of results.
    pub fn new(batch: &RecordBatch) -> Result<Self, WriteError> {
        let header = Header::new(batch.schema_ref())?;
        Ok(Self::of(&header, Rows::new(&header, batch)?))
    }

    fn of(header: &Header, rows: Rows) -> Self {
        let key = |variable: &String| {
            let mut key = Vec::new();
            write_string(variable, &mut key);
            key.push(b':');
            key
        };
        Self { keys: header.variables.iter().map(key).collect(), rows }
    }

    /// Appends one row's object, with no line end.
    ///
    /// # Panics
    /// If the batch has no such row.
    pub fn write(&mut self, row: usize, text: &mut Vec<u8>) {
        text.push(b'{');
        if let Some(window_ends) = &mut self.rows.window_ends {
            text.extend_from_slice(b"\"window_end\":\"");
            text.extend_from_slice(window_ends.text(row).as_bytes());
            text.extend_from_slice(b"\",");
        }
        for (key, column) in self.keys.iter().zip(&self.rows.columns) {
            let Some(spelling) = spelling(column, row) else { continue };
            text.extend_from_slice(key);
            match Cell::of(spelling) {
                cell @ (Cell::Number(..) | Cell::Boolean(_)) => {
                    text.extend_from_slice(cell.text().as_bytes())
                }
                Cell::DateTime(written)
                    if !written.ends_with('Z')
                        && let Some(time) = time::date_time(&written) =>
                {
                    write_string(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true), text);
                }
                cell => write_string(cell.text(), text),
            }
            text.push(b',');
        }
        text.pop_if(|last| *last == b',');
        text.push(b'}');
    }
}

pub(super) fn write_string(string: &str, text: &mut Vec<u8>) {
    if string.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\')) {
        serde_json::to_writer(text, string).expect("a string can be written to memory");
    } else {
        text.push(b'"');
        text.extend_from_slice(string.as_bytes());
        text.push(b'"');
    }
}

pub(super) struct JsonLines(pub Header);

impl Encoder for JsonLines {
    fn encode(&mut self, rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        let mut json = JsonRows::of(&self.0, rows);
        for row in 0..json.rows.count {
            json.write(row, text);
            text.push(b'\n');
        }
        Ok(())
    }
}
