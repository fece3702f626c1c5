//! Reads the small tables of numbers that configure and feed the generator.
//!
//! Fields may be separated by commas, semicolons, tabs or bars, and quoted or padded. Blank rows and
//! empty columns at the end are ignored.

use std::{fmt::Display, fs, path::Path};

use crate::{Error, Result};

/// A row that is not blank.
pub(super) struct Row<'a> {
    pub path: &'a Path,
    line: u64,
    pub fields: csv::StringRecord,
}

impl Row<'_> {
    pub fn error(&self, reason: impl Display) -> Error {
        file_error(self.path, format!("line {}: {reason}", self.line))
    }

    /// Whether the row names columns: no field starts like a number.
    pub fn is_header(&self) -> bool {
        !self
            .fields
            .iter()
            .any(|field| field.starts_with(|first: char| first.is_ascii_digit() || first == '-'))
    }

    /// The fields as names: `Ad ID` is `ad_id`.
    pub fn names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.to_lowercase().replace([' ', '-'], "_")).collect()
    }

    /// As [`Self::integer`], but also `1E+06`. Spreadsheets round such numbers, so no id or time may be one.
    pub fn bound(&self, position: usize, name: &str) -> Result<i64> {
        let field = self.fields.get(position).filter(|field| field.contains(['e', 'E']));
        match field.and_then(|field| field.parse::<f64>().ok()) {
            Some(number) if number.fract() == 0.0 && number.abs() < 1e18 => Ok(number as i64),
            _ => self.integer(position, name),
        }
    }

    /// The field at `position` as an integer. A spreadsheet's `12.00` is one.
    pub fn integer(&self, position: usize, name: &str) -> Result<i64> {
        let field = self.fields.get(position).unwrap_or_default();
        let whole = match field.split_once('.') {
            // Three zeros could as well be a group of thousands.
            Some((whole, "0" | "00")) => whole,
            _ => field,
        };
        whole
            .parse()
            .map_err(|_| self.error(format!("{name} is `{field}`, not a whole number in plain digits")))
    }
}

pub(super) fn file_error(path: &Path, reason: impl Display) -> Error {
    Error::File { path: path.to_owned(), reason: reason.to_string() }
}

pub(super) fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| file_error(path, error))
}

/// The rows of `text`, which was read from `path`.
pub(super) fn rows<'a>(path: &'a Path, text: &'a str) -> impl Iterator<Item = Result<Row<'a>>> {
    let uses = |separator: &u8| text.bytes().take(4096).filter(|byte| byte == separator).count();
    let separator = b",;\t|".iter().copied().max_by_key(uses).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(separator);
    reader.from_reader(text.as_bytes()).into_records().filter_map(move |record| match record {
        Err(error) => Some(Err(file_error(path, error))),
        Ok(mut fields) => {
            let empty = fields.iter().rev().take_while(|field| field.is_empty()).count();
            fields.truncate(fields.len() - empty);
            // A record's position is where the last one ended, before any line breaks between them.
            let line = fields.position().map_or(0, |position| {
                let breaks = text.as_bytes()[position.byte() as usize..]
                    .iter()
                    .take_while(|byte| b"\r\n".contains(byte));
                position.line() + breaks.filter(|byte| **byte == b'\n').count() as u64
            });
            (!fields.is_empty()).then_some(Ok(Row { path, line, fields }))
        }
    })
}
