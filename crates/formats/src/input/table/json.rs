//! The records of JSON: objects one after another, in arrays or not.
//!
//! Records mostly have the same names in the same order, with the same spacing. So the decoder remembers the
//! bytes that last led from one value to the next, and one comparison takes the place of reading a name.

use super::cells::{Context, Origin};
use super::column::{Column, Kind};
use super::fault::{Malformed, Outcome, misfit};
use super::layout::Table;
use super::lexer;
use super::record::Record;
use super::scan::line_end;
use super::survey::{Evidence, Surveyor};
use super::syntax::Cursor;
use crate::input::dictionary::equal;

/// What is nested deeper than this is kept as JSON text.
const COLUMN_DEPTH_MAX: usize = 16;
const LEAD_BYTES_MAX: usize = 256;

/// Moves to the next record, and says whether there is one.
#[inline(always)]
fn seek_record(is_lines: bool, cursor: &mut Cursor<'_>) -> bool {
    loop {
        match cursor.text.get(cursor.at) {
            None => return false,
            Some(b' ' | b'\n' | b'\r' | b'\t' | b',') => {}
            Some(b'[') if !is_lines => cursor.open_arrays += 1,
            Some(b']') if !is_lines => cursor.open_arrays -= 1,
            Some(_) => return true,
        }
        cursor.at += 1;
    }
}

pub(super) fn decode(is_lines: bool, cursor: &mut Cursor<'_>, table: &mut Table) -> Outcome {
    let (text, mut scratch) = (cursor.text, Vec::new());
    while seek_record(is_lines, cursor) {
        if text[cursor.at] != b'{' {
            return misfit("a row must be a JSON object");
        }
        let mut decoder = Decoder { text, context: &mut table.context, scratch: &mut scratch };
        let end = decoder.object(&mut table.root, table.rows, cursor.at)?;
        table.end_row(&text[cursor.at..end])?;
        cursor.at = end;
    }
    Ok(())
}

/// Each method pushes what starts at `at` to `row`, and says where it ends.
struct Decoder<'a> {
    text: &'a [u8],
    context: &'a mut Context,
    scratch: &'a mut Vec<u8>,
}

impl Decoder<'_> {
    fn object(&mut self, record: &mut Record, row: usize, mut at: usize) -> Outcome<usize> {
        let (text, mut member) = (self.text, 0);
        loop {
            let before = &record.members[member];
            let end = at + before.lead.len();
            if end > at && text.get(at..end).is_some_and(|lead| equal(lead, &before.lead)) {
                (member, at) = (before.next, end);
            } else if member > 0 && text.get(at) == Some(&b'}') {
                return Ok(at + 1);
            } else {
                match lexer::advance(text, at, member == 0, b'}')? {
                    Ok(name_at) => (member, at) = self.learn(record, member, at, name_at)?,
                    Err(end) => return Ok(end),
                }
            }
            at = match record.members[member].column {
                Some(index) => self.value(&mut record.columns[index], row, at)?,
                None => lexer::value_end(text, at, 1, self.scratch)?,
            };
        }
    }

    /// Reads a name that was not foreseen, and gives its member and the start of its value.
    fn learn(
        &mut self,
        record: &mut Record,
        before: usize,
        at: usize,
        name_at: usize,
    ) -> Outcome<(usize, usize)> {
        let (name, value_at) = lexer::name(self.text, name_at, self.scratch)?;
        let Some(member) = record.member(name) else {
            return misfit("a field's name is not UTF-8, or the table has too many names");
        };
        if value_at - at <= LEAD_BYTES_MAX {
            let before = &mut record.members[before];
            self.text[at..value_at].clone_into(&mut before.lead);
            before.next = member;
        }
        Ok((member, value_at))
    }

    #[inline(always)]
    fn value(&mut self, column: &mut Column, row: usize, at: usize) -> Outcome<usize> {
        let text = self.text;
        match text.get(at..).unwrap_or_default() {
            [b'"', rest @ ..]
                if let Some((value, length)) = column.read_plain(rest, 0, Some(b'.'), self.context)
                    && rest.get(length) == Some(&b'"') =>
            {
                column.push(row, value).map(|()| at + length + 2)
            }
            [b'"', ..] => {
                let (content, end) = lexer::string(text, at, self.scratch)?;
                column.push_written(row, content, Origin::String, self.context).map(|()| end)
            }
            [b'n', b'u', b'l', b'l', ..] => Ok(at + 4),
            _ if let Some((value, end)) = column.read_plain(text, at, Some(b'.'), self.context)
                && !matches!(text.get(end), Some(b'.' | b'e' | b'E')) =>
            {
                column.push(row, value).map(|()| end)
            }
            _ => self.other_value(column, row, lexer::skip_space(text, at), at),
        }
    }

    fn other_value(
        &mut self,
        column: &mut Column,
        row: usize,
        at: usize,
        expected_at: usize,
    ) -> Outcome<usize> {
        let (text, mut items_end) = (self.text, column.last() as usize);
        match (text.get(at..).unwrap_or_default(), &mut column.kind) {
            _ if at > expected_at => self.value(column, row, at),
            ([b'{', ..], Kind::Struct(record)) => {
                let end = self.object(record, row, at)?;
                column.push(row, 0).map(|()| end)
            }
            ([b'[', ..], Kind::List(items)) => {
                let width = if let Kind::Struct(record) = &items.kind { record.width } else { 0 };
                let end = lexer::each(text, at, b']', |at| {
                    self.context.spend(width)?;
                    items_end += 1;
                    self.value(items, items_end - 1, at)
                })?;
                column.push(row, items_end as i64).map(|()| end)
            }
            ([b't', b'r', b'u', b'e', ..], Kind::Boolean) => column.push(row, 1).map(|()| at + 4),
            ([b'f', b'a', b'l', b's', b'e', ..], Kind::Boolean) => column.push(row, 0).map(|()| at + 5),
            // An empty object shows no type.
            ([b'{', ..], Kind::Unknown) if let Ok(Err(end)) = lexer::advance(text, at, true, b'}') => Ok(end),
            _ => {
                let end = lexer::value_end(text, at, column.depth + 1, self.scratch)?;
                column.push_written(row, &text[at..end], Origin::Bare, self.context).map(|()| end)
            }
        }
    }
}

pub(super) fn survey(is_lines: bool, cursor: &Cursor<'_>, surveyor: &mut Surveyor, table: &mut Evidence) {
    let (text, mut cursor) = (cursor.text, Cursor { ..*cursor });
    while seek_record(is_lines, &mut cursor) {
        let end = lexer::record_end(text, cursor.at)
            .and_then(|_| survey_value(text, cursor.at, 0, surveyor, table));
        let Some(next) = end.ok().or_else(|| line_end(text, cursor.at).filter(|_| is_lines)) else { return };
        cursor.at = next;
    }
}

fn survey_value(
    text: &[u8],
    at: usize,
    depth: usize,
    surveyor: &mut Surveyor,
    evidence: &mut Evidence,
) -> Result<usize, Malformed> {
    let scratch = &mut Vec::new();
    match text[at] {
        b'{' if depth <= COLUMN_DEPTH_MAX => {
            evidence.objects += 1;
            lexer::each(text, at, b'}', |at| {
                let (name, at) = lexer::name(text, at, scratch)?;
                match str::from_utf8(name).ok().and_then(|name| surveyor.field(evidence, name, depth > 0)) {
                    Some(index) => survey_value(text, at, depth + 1, surveyor, &mut evidence.fields[index].1),
                    None => lexer::value_end(text, at, depth + 1, scratch),
                }
            })
        }
        b'[' if depth <= COLUMN_DEPTH_MAX => {
            let items = evidence.items.get_or_insert_default();
            lexer::each(text, at, b']', |at| survey_value(text, at, depth + 1, surveyor, items))
        }
        b'"' => {
            let (content, end) = lexer::string(text, at, scratch)?;
            surveyor.observe(evidence, content, Origin::String);
            Ok(end)
        }
        _ => {
            let end = lexer::value_end(text, at, depth, scratch)?;
            if &text[at..end] != b"null" {
                surveyor.observe(evidence, &text[at..end], Origin::Bare);
            }
            Ok(end)
        }
    }
}
