//! A mistake in the text of a query, in any language, which its author must mend.

use std::fmt::{self, Display};
use std::ops::Range;

use miette::{Diagnostic, LabeledSpan, SourceCode};

/// A report underlines a place only among lines up to this long. Otherwise its help says where that is.
const SHOWN_LINE_BYTES_MAX: usize = 4096;

/// The result of reading a query.
pub type Result<T, E = QueryError> = std::result::Result<T, E>;

/// What is wrong with a query, where, and how to mend it.
///
/// `Display` gives the message alone; a [`miette`] handler also shows the place and the help.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct QueryError {
    text: String,
    span: Range<usize>,
    message: String,
    help: Option<String>,
}

impl QueryError {
    /// An error about the bytes `span` of the query `text`.
    pub fn at(text: &str, span: Range<usize>, message: impl Into<String>, help: Option<String>) -> Self {
        Self { help, ..Self::new(&span, message) }.in_text(text)
    }

    /// An error about the bytes `span` of a text that [`in_text`](Self::in_text) will give.
    pub fn new(span: &Range<usize>, message: impl Into<String>) -> Self {
        Self { text: String::new(), span: span.clone(), message: message.into(), help: None }
    }

    /// The same with a suggested fix.
    #[must_use]
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// The same with the text that it is about.
    #[must_use]
    pub fn in_text(self, text: &str) -> Self {
        let end = text.floor_char_boundary(self.span.end);
        let start = text.floor_char_boundary(self.span.start.min(end));
        Self { text: text.to_owned(), span: start..end, ..self }
    }

    /// The bytes of the text that are at fault.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// The line and the column, in characters, at which the fault starts. Both count from 1.
    pub fn line_and_column(&self) -> (usize, usize) {
        let before = &self.text[..self.span.start];
        let line = before.rsplit('\n').next().unwrap_or_default();
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    /// The suggested fix.
    pub fn suggestion(&self) -> Option<&str> {
        self.help.as_deref()
    }

    fn is_shown(&self) -> bool {
        self.text.lines().all(|line| line.len() <= SHOWN_LINE_BYTES_MAX)
    }
}

impl Diagnostic for QueryError {
    fn help(&self) -> Option<Box<dyn Display + '_>> {
        if self.is_shown() {
            return Some(Box::new(self.help.as_ref()?));
        }
        let ((line, column), from) = (self.line_and_column(), Quoted(&self.text[self.span.start..]));
        let help = self.help.as_ref().map_or(String::new(), |help| format!("; {help}"));
        Some(Box::new(format!("see line {line}, column {column}: {from}{help}")))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.is_shown().then_some(&self.text)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.span()))))
    }
}

/// A piece of the user's text in a message: in backquotes, and cut short if it is long.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.0.lines().next().unwrap_or_default();
        let shown = &line[..line.floor_char_boundary(80)];
        write!(formatter, "`{shown}{}`", if shown.len() < self.0.len() { "…" } else { "" })
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let edits_max = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= edits_max && word.len() <= 200)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(edits, _)| *edits <= edits_max)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, candidate)| candidate)
}
