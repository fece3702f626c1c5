//! The records of CSV, by RFC 4180 with any separator and line end.
//!
//! Spaces around a cell do not count, unless they are within its quotes. A row of empty cells is no row. A quote
//! that does not enclose a whole cell is text, as in `5" disk`.

use memchr::memchr;

use super::cells::Origin;
use super::dialect::Dialect;
use super::fault::{Malformed, Outcome, misfit};
use super::layout::Table;

use super::scan::{find, line_end};
use super::survey::{Evidence, Surveyor};
use super::syntax::Cursor;

pub(super) fn decode(dialect: &Dialect, cursor: &mut Cursor<'_>, table: &mut Table) -> Outcome {
    let (text, separator) = (cursor.whole_lines(), dialect.separator);
    let column = |name: &String| Some(table.root.members[table.root.member(name.as_bytes())?].column);
    let (columns, mut scratch) = (dialect.names.iter().map(column).collect::<Option<Vec<_>>>(), Vec::new());
    loop {
        cursor.at = skip_blank_rows(text, cursor.at, separator);
        if cursor.at >= text.len() {
            return Ok(());
        }
        let Some(columns) = &columns else { return misfit("the header has too many names") };
        let end = decode_record(text, cursor.at, separator, columns, table, &mut scratch)?;
        table.end_row(&text[cursor.at..end])?;
        cursor.at = (end + 1).min(text.len());
    }
}

/// Pushes the cells of a record, and says where its line end is.
#[inline(always)]
fn decode_record(
    text: &[u8],
    mut at: usize,
    separator: u8,
    columns: &[Option<usize>],
    table: &mut Table,
    scratch: &mut Vec<u8>,
) -> Outcome<usize> {
    let row = table.rows;
    for (position, &index) in columns.iter().enumerate() {
        if position > 0 {
            if text.get(at) != Some(&separator) {
                return misfit("this row has too few cells");
            }
            at += 1;
        }
        let Some(column) = index.map(|index| &mut table.root.columns[index]) else {
            at = cell(text, at, separator, scratch)?.1;
            continue;
        };
        let decimal_mark = column.decimal_mark.filter(|&mark| mark != separator);
        if let Some((value, end)) = column.read_plain(text, at, decimal_mark, &mut table.context)
            && ends_cell(text, end, separator)
        {
            column.push(row, value)?;
            at = end;
        } else {
            let written;
            (written, at) = cell(text, at, separator, scratch)?;
            column.push_written(row, written, Origin::Cell, &mut table.context)?;
        }
    }
    while text.get(at) == Some(&separator) {
        let (&[], end) = cell(text, at + 1, separator, scratch)? else {
            return misfit("this row has too many cells");
        };
        at = end;
    }
    Ok(at)
}

/// Where the record after the one at `at` starts, and whether this one has a cell for each column and no more.
pub(super) fn check(dialect: &Dialect, text: &[u8], at: usize) -> Result<(usize, Outcome), Malformed> {
    let (columns, mut count, mut has_extra) = (dialect.names.len(), 0, false);
    let next = cells(text, at, dialect.separator, |cell| {
        count += 1;
        has_extra |= count > columns && !cell.is_empty();
    })?;
    let counts = || {
        format!("this row has {count} cell{}, and the table has {columns}", if count == 1 { "" } else { "s" })
    };
    Ok((
        next,
        match has_extra {
            true => misfit(format!(
                "{}: put quotes around a cell that holds {:?}",
                counts(),
                char::from(dialect.separator)
            )),
            false if count < columns => misfit(counts()),
            false => Ok(()),
        },
    ))
}

#[inline(always)]
fn ends_cell(text: &[u8], at: usize, separator: u8) -> bool {
    text.get(at).is_none_or(|&byte| byte == separator || matches!(byte, b'\n' | b'\r'))
}

#[inline(always)]
fn skip_padding(text: &[u8], mut at: usize, separator: u8) -> usize {
    while text.get(at) == Some(&b' ') && separator != b' ' {
        at += 1;
    }
    at
}

/// The start of the first row from `at` on that has anything in it.
#[inline(always)]
pub(super) fn skip_blank_rows(text: &[u8], mut at: usize, separator: u8) -> usize {
    let mut end = at;
    loop {
        match text.get(end) {
            None => return end,
            Some(b'\n' | b'\r') => at = end + 1,
            Some(&byte) if byte == separator || byte == b' ' || byte == b'\t' => {}
            Some(b'"') if text.get(end + 1) == Some(&b'"') && ends_cell(text, end + 2, separator) => end += 1,
            Some(_) => return at,
        }
        end += 1;
    }
}

/// The text of the cell at `at`, and where the separator or line end after it is.
#[inline(always)]
fn cell<'a>(
    text: &'a [u8],
    at: usize,
    separator: u8,
    scratch: &'a mut Vec<u8>,
) -> Result<(&'a [u8], usize), Malformed> {
    let start = skip_padding(text, at, separator);
    if text.get(start) == Some(&b'"') {
        let (mut close, mut has_quotes) = (find(text, start + 1, [b'"'; 3]), false);
        while text.get(close + 1) == Some(&b'"') {
            (close, has_quotes) = (find(text, close + 2, [b'"'; 3]), true);
        }
        if close >= text.len() {
            return Err(Malformed {
                at: None,
                cause: "a quote opens a cell in this row, and none closes it",
            });
        }
        let (end, inner) = (skip_padding(text, close + 1, separator), &text[start + 1..close]);
        if ends_cell(text, end, separator) {
            return Ok((if has_quotes { undouble(inner, scratch) } else { inner }, end));
        }
    }
    let end = find(text, start, [separator, b'\n', b'\r']);
    Ok((text[start..end].trim_ascii_end(), end))
}

fn undouble<'a>(mut inner: &[u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    while let Some(quote) = memchr(b'"', inner) {
        scratch.extend_from_slice(&inner[..=quote]);
        inner = &inner[quote + 2..];
    }
    scratch.extend_from_slice(inner);
    scratch
}

/// Calls `visit` with each cell of the record at `at`, and says where the next one starts.
pub(super) fn cells(
    text: &[u8],
    mut at: usize,
    separator: u8,
    mut visit: impl FnMut(&[u8]),
) -> Result<usize, Malformed> {
    let mut scratch = Vec::new();
    loop {
        let (written, end) = cell(text, at, separator, &mut scratch)?;
        visit(written);
        match text[end..] {
            [] => return Ok(end),
            [b'\r', b'\n', ..] => return Ok(end + 2),
            [b'\r' | b'\n', ..] => return Ok(end + 1),
            _ => at = end + 1,
        }
    }
}

pub(super) fn survey(dialect: &Dialect, cursor: &Cursor<'_>, surveyor: &mut Surveyor, table: &mut Evidence) {
    let (text, separator) = (cursor.whole_lines(), dialect.separator);
    for name in &dialect.names {
        surveyor.field(table, name, false);
    }
    let mut at = skip_blank_rows(text, cursor.at, separator);
    while at < text.len() {
        let checked = check(dialect, text, at);
        if let Ok((_, Ok(()))) = checked {
            table.objects += 1;
            let mut columns = table.fields.iter_mut();
            _ = cells(text, at, separator, |cell| {
                columns
                    .next()
                    .into_iter()
                    .for_each(|(_, column)| surveyor.observe(column, cell, Origin::Cell));
            });
        }
        at = skip_blank_rows(
            text,
            checked.map_or_else(|_| line_end(text, at).unwrap_or(text.len()), |(next, _)| next),
            separator,
        );
    }
}
