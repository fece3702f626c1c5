//! CSV for spreadsheets. Text that one would run as a formula gets an apostrophe in front.

use bifrons_term::spelling::is_plain_number;

use super::cell::Cell;
use super::rows::{Rows, spelling};
use super::{Encoder, WriteError};

pub(super) struct Csv;

pub(super) fn write_header<'a>(names: impl Iterator<Item = &'a str>, text: &mut Vec<u8>) {
    let start = text.len();
    for name in names {
        write_text(name, text);
        text.push(b',');
    }
    end_record(start, text);
}

impl Encoder for Csv {
    fn encode(&mut self, mut rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        for row in 0..rows.count {
            let start = text.len();
            if let Some(window_ends) = &mut rows.window_ends {
                text.extend_from_slice(window_ends.text(row).as_bytes());
                text.push(b',');
            }
            for column in &rows.columns {
                match spelling(column, row).map(Cell::of) {
                    Some(Cell::Number(number, _)) => text.extend_from_slice(number.as_bytes()),
                    Some(cell) => write_text(cell.text(), text),
                    None => {}
                }
                text.push(b',');
            }
            end_record(start, text);
        }
        Ok(())
    }
}

pub(super) fn end_record(start: usize, text: &mut Vec<u8>) {
    text.pop_if(|last| *last == b',');
    // Readers skip an empty line, which would lose the row.
    if text.len() == start {
        text.extend_from_slice(b"\"\"");
    }
    text.push(b'\n');
}

pub(super) fn write_text(field: &str, text: &mut Vec<u8>) {
    let is_formula = (field.starts_with(['\t', '\r'])
        || field.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']))
        && !is_plain_number(field);
    // Some locales split at semicolons or tabs, and a formula could start after one.
    let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b',') | (byte == b';');
    let is_quoted = field.bytes().fold(false, |found, byte| found | is_special(byte));
    if is_quoted {
        text.push(b'"');
    }
    if is_formula {
        text.push(b'\'');
    }
    if is_quoted {
        text.extend_from_slice(field.replace('"', "\"\"").as_bytes());
        text.push(b'"');
    } else {
        text.extend_from_slice(field.as_bytes());
    }
}
