//! The text of a script, and errors that point into it.

use std::ops::Range;
use std::sync::Arc;

use bifrons_diagnostic::QueryError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span};

use super::limits::NESTING_MAX;

#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub(crate) whole: Arc<str>,
    /// Where each character of each line begins.
    lines: Arc<[Vec<u32>]>,
}

impl Text {
    pub(crate) fn new(text: &str) -> Self {
        let mut lines = vec![Vec::new()];
        for (offset, character) in text.char_indices() {
            lines.last_mut().into_iter().for_each(|line| line.push(offset as u32));
            lines.extend((character == '\n').then(Vec::new));
        }
        Self { whole: text.into(), lines: lines.into() }
    }

    /// The parser counts lines and characters from 1, and gives 0 for the end.
    pub(crate) fn offset(&self, line: u64, column: u64) -> usize {
        let line = self.lines.get((line as usize).wrapping_sub(1));
        let offset = line.and_then(|line| line.get((column as usize).wrapping_sub(1)));
        offset.map_or(self.whole.trim_end().len(), |&offset| offset as usize)
    }

    pub(crate) fn bytes(&self, span: Span) -> Range<usize> {
        let offset = |Location { line, column }| self.offset(line, column);
        offset(span.start)..offset(span.end).max(offset(span.start))
    }

    pub(crate) fn error(&self, span: Span, message: impl Into<String>) -> QueryError {
        QueryError::at(&self.whole, self.bytes(span), message, None)
    }

    /// The parser gives a place only as the end of its message. Without one, the error is at `otherwise`.
    pub(crate) fn syntax_error(&self, error: &ParserError, otherwise: usize) -> QueryError {
        let message = match error {
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => message,
            ParserError::RecursionLimitExceeded => {
                &format!("the query is nested more than {NESTING_MAX} deep")
            }
        };
        let place = |(message, place): (&'_ str, &str)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message.to_owned(), self.offset(line.parse().ok()?, column.parse().ok()?)))
        };
        let (message, start) =
            message.rsplit_once(" at Line: ").and_then(place).unwrap_or((message.to_owned(), otherwise));
        let message = message.replacen("Expected: ", "expected ", 1).replace("found: EOF", "found the end");
        let rest = &self.whole[start..];
        let length = rest.find(|character: char| !character.is_alphanumeric() && character != '_');
        let end = start + length.unwrap_or(rest.len()).max(rest.chars().next().map_or(0, char::len_utf8));
        QueryError::at(&self.whole, start..end, message.replacen("found: ", "found ", 1), None)
    }
}
