//! Aligned columns for a terminal.
//!
//! The first rows are held back to measure the columns. A later, wider cell widens its column from there on:
//! no value is ever cut.

use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use super::cell::Cell;
use super::rows::{Rows, spelling};
use super::{Encoder, WriteError};
use crate::text::harmless;

const HELD_ROWS_MAX: usize = 1000;
/// A cell wider than this sticks out, so that one long text does not pad every other row.
const COLUMN_WIDTH_MAX: usize = 80;
const GAP: usize = 2;

struct Column {
    name: String,
    width: usize,
    /// Numbers are aligned to the right.
    has_only_numbers: bool,
}

pub(super) struct Table {
    columns: Vec<Column>,
    held: Vec<Vec<String>>,
    has_started: bool,
}

impl Table {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let column =
            |name| Column { name: harmless(name).into_owned(), width: name.width(), has_only_numbers: true };
        Self { columns: names.map(column).collect(), held: Vec::new(), has_started: false }
    }

    /// Adds a row. Each cell that is not null has its text, and whether that is a number.
    pub fn push(&mut self, cells: impl Iterator<Item = Option<(impl AsRef<str>, bool)>>, text: &mut Vec<u8>) {
        let measure = |(column, cell): (&mut Column, Option<(_, bool)>)| {
            let Some((cell, is_number)) = cell else { return String::new() };
            let shown = harmless(AsRef::as_ref(&cell)).into_owned();
            column.width = column.width.max(shown.width().min(COLUMN_WIDTH_MAX));
            column.has_only_numbers &= is_number;
            shown
        };
        self.held.push(self.columns.iter_mut().zip(cells).map(measure).collect());
        if self.held.len() == HELD_ROWS_MAX {
            self.write_held(text);
        }
    }

    pub fn write_held(&mut self, text: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.write_line(self.columns.iter().map(|column| &column.name), text);
            self.write_line(self.columns.iter().map(|column| "-".repeat(column.width)), text);
        }
        for cells in std::mem::take(&mut self.held) {
            self.write_line(cells.iter(), text);
        }
    }

    fn write_line(&self, cells: impl Iterator<Item = impl AsRef<str>>, text: &mut Vec<u8>) {
        // Padding waits for the next text, so that no line ends with spaces.
        let mut spaces = 0;
        for (column, cell) in self.columns.iter().zip(cells) {
            let cell = cell.as_ref();
            let padding = column.width.saturating_sub(cell.width());
            let before = if column.has_only_numbers { padding } else { 0 };
            spaces += before;
            if !cell.is_empty() {
                text.extend(repeat_n(b' ', std::mem::take(&mut spaces)));
                text.extend_from_slice(cell.as_bytes());
            }
            spaces += padding - before + GAP;
        }
        text.push(b'\n');
    }
}

impl Encoder for Table {
    fn encode(&mut self, mut rows: Rows, text: &mut Vec<u8>) -> Result<(), WriteError> {
        for row in 0..rows.count {
            let window_end = rows.window_ends.as_mut().map(|ends| Some(Cell::Text(ends.text(row).into())));
            let terms = rows.columns.iter().map(|column| spelling(column, row).map(Cell::of));
            let shown = |cell: Cell<'_>| {
                (cell.text().to_owned(), matches!(cell, Cell::Number(..) | Cell::NotFinite(_)))
            };
            self.push(window_end.into_iter().chain(terms).map(|cell| cell.map(shown)), text);
        }
        Ok(())
    }

    fn flush(&mut self, text: &mut Vec<u8>) {
        self.write_held(text);
    }
}
