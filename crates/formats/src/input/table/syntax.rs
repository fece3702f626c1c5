//! The syntaxes of tables as text, behind one face.

use memchr::{memchr_iter, memmem};

use super::dialect::Dialect;
use super::fault::{BadRecord, Fault, Malformed, Outcome};
use super::layout::Table;
use super::scan::line_end;
use super::survey::{Evidence, Surveyor};
use super::{csv, json, lexer};
use crate::input::InputFormat;
use crate::input::chunks::after_last_line;

#[derive(Clone)]
pub(super) enum Syntax {
    Csv(Dialect),
    Json {
        /// Whether each line is one object, so that the line after a broken one can be trusted.
        is_lines: bool,
    },
    /// Each line is a row, and is not parsed.
    Raw,
}

/// Some text, and how far it has been decoded.
pub(super) struct Cursor<'a> {
    pub text: &'a [u8],
    /// The start of the next record.
    pub at: usize,
    /// Whether the input ends with this text. If not, a record that it cuts off is left for the next.
    pub is_last: bool,
    /// The `[` less the `]` that have been passed between records.
    pub open_arrays: i64,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8], at: usize, is_last: bool) -> Self {
        Self { text, at, is_last, open_arrays: 0 }
    }

    /// The text, without a last line that may go on.
    pub fn whole_lines(&self) -> &'a [u8] {
        if self.is_last { self.text } else { &self.text[..after_last_line(self.text).unwrap_or(0)] }
    }
}

impl Syntax {
    /// Tells the syntax from the start of an input, and moves the cursor to the first record.
    pub fn detect(cursor: &mut Cursor<'_>, format: InputFormat, table: &Table) -> Result<Self, BadRecord> {
        if cursor.text[cursor.at..].starts_with("\u{FEFF}".as_bytes()) {
            cursor.at += 3;
        }
        Ok(match format {
            _ if table.options.is_raw() => Self::Raw,
            InputFormat::Csv => Self::Csv(Dialect::detect(cursor, table)?),
            _ => {
                let start = lexer::skip_space(cursor.text, cursor.at);
                let line = &cursor.text[start..line_end(cursor.text, start).unwrap_or(cursor.text.len())];
                let goes_on = matches!(line.trim_ascii_end().last(), Some(b'{' | b'[' | b','));
                Self::Json { is_lines: !(line.starts_with(b"[") || goes_on) }
            }
        })
    }

    pub fn separator(&self) -> Option<u8> {
        if let Self::Csv(dialect) = self { Some(dialect.separator) } else { None }
    }

    /// Adds rows until the text ends or a record is bad, where the cursor then stays.
    #[inline]
    pub fn decode(&self, cursor: &mut Cursor<'_>, table: &mut Table) -> Result<(), BadRecord> {
        let outcome = match self {
            Self::Csv(dialect) => csv::decode(dialect, cursor, table),
            Self::Json { is_lines } => json::decode(*is_lines, cursor, table),
            Self::Raw => decode_raw(cursor, table),
        };
        outcome.or_else(|fault| {
            table.truncate(table.rows);
            self.diagnose(cursor, fault).map_or(Ok(()), Err)
        })
    }

    /// Looks again at a record that was not decoded. None if it is only cut off.
    fn diagnose(&self, cursor: &Cursor<'_>, fault: Box<Fault>) -> Option<BadRecord> {
        let (text, at) = (cursor.text, cursor.at);
        let next_line = || line_end(text, at).or(cursor.is_last.then_some(text.len()));
        let (checked, is_lines) = match self {
            Self::Csv(dialect) => (csv::check(dialect, cursor.whole_lines(), at), true),
            Self::Json { is_lines } => (lexer::record_end(text, at).map(|end| (end, Ok(()))), *is_lines),
            Self::Raw => (Ok((next_line()?, Ok(()))), true),
        };
        match checked {
            Ok((next, shape)) => {
                Some(BadRecord { at, next: Some(next), fault: shape.err().unwrap_or(fault) })
            }
            Err(Malformed { at: None, .. }) if !cursor.is_last => None,
            Err(malformed) if is_lines => {
                Some(BadRecord { at, next: Some(next_line()?), fault: malformed.into() })
            }
            Err(malformed) => {
                let line = malformed.at.and_then(|wrong| after_last_line(&text[at..wrong])).unwrap_or(0);
                Some(BadRecord { at: at + line, next: None, fault: malformed.into() })
            }
        }
    }

    /// What the records that are well formed show of the columns.
    pub fn survey(&self, cursor: &Cursor<'_>, table: &Table) -> Evidence {
        let (mut surveyor, mut evidence) = (Surveyor::new(table.context.calendar.order), Evidence::default());
        match self {
            Self::Csv(dialect) => csv::survey(dialect, cursor, &mut surveyor, &mut evidence),
            Self::Json { is_lines } => json::survey(*is_lines, cursor, &mut surveyor, &mut evidence),
            Self::Raw => {}
        }
        evidence
    }

    /// Guesses where the last record of some text starts, given how the first one of the input starts. A wrong
    /// guess costs only time.
    pub fn cut(&self, text: &[u8], opening: &[u8]) -> usize {
        let guess = match self {
            Self::Csv(_) => after_last_line(text).and_then(|mut end| {
                let quotes = |text| memchr_iter(b'"', text).count();
                let (last_end, mut is_quoted) = (end, quotes(&text[..end]) % 2 == 1);
                // A quote within an unquoted cell spoils the count, so do not go back far.
                while is_quoted && last_end - end < 1 << 16 {
                    let start = after_last_line(&text[..end - 1])?;
                    is_quoted ^= quotes(&text[start..end]) % 2 == 1;
                    end = start;
                }
                Some(if is_quoted { last_end } else { end })
            }),
            Self::Json { is_lines: false } => memmem::rfind(text, opening),
            _ => after_last_line(text),
        };
        guess.filter(|&end| end > 0).unwrap_or(text.len())
    }
}

fn decode_raw(cursor: &mut Cursor<'_>, table: &mut Table) -> Outcome {
    let text = cursor.whole_lines();
    while cursor.at < text.len() {
        let end = line_end(text, cursor.at).unwrap_or(text.len());
        if let line @ [_, ..] = text[cursor.at..end].trim_ascii_end() {
            table.end_row(line)?;
        }
        cursor.at = end;
    }
    Ok(())
}
