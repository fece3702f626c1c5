//! Why an input was refused.

use std::{fmt, io};

use crate::text;

/// A failure to read, by who must act.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The data is wrong: its author must mend it.
    #[error(transparent)]
    Bad(Box<BadInput>),
    /// The data is past a limit: its sender must divide it.
    #[error("{0}")]
    TooLarge(String),
    /// The path, format or options are wrong: the caller must change them.
    #[error("{0}")]
    Usage(String),
    /// The bytes could not be had, or could not be decompressed.
    #[error("cannot read {name}: {error}")]
    Unreadable {
        /// The file or message.
        name: String,
        /// What the system or the decompressor said.
        error: io::Error,
    },
}

impl ReadError {
    pub(super) fn unreadable(name: &str, error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Unreadable { name: name.to_owned(), error })
    }

    pub(super) fn too_long(name: &str, bytes_max: u64) -> Self {
        Self::TooLarge(format!("{name} is longer than the limit of {bytes_max} bytes: send it in parts"))
    }
}

impl From<BadInput> for ReadError {
    fn from(bad: BadInput) -> Self {
        Self::Bad(Box::new(bad))
    }
}

/// A bad line or statement. Its texts are short and free of control characters.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct BadInput {
    /// The file or message.
    pub name: String,
    /// The line, counted from 1, if the fault has one.
    pub line: Option<u64>,
    /// The start of the offending text; empty if it is unknown.
    pub excerpt: String,
    /// What is wrong, and how to mend it.
    pub cause: String,
}

impl BadInput {
    pub(super) fn new(name: &str, line: Option<u64>, text: &[u8], cause: &str) -> Self {
        let is_utf16 = text.iter().take(8).filter(|&&byte| byte == 0).count() >= 2;
        let is_utf8 = str::from_utf8(text).err().is_none_or(|error| error.error_len().is_none());
        let cause = if is_utf8 && !is_utf16 { cause } else { "this is not UTF-8 text: save it as UTF-8" };
        let cause = text::harmless(&cause[..cause.floor_char_boundary(600)]).into_owned();
        Self { name: name.to_owned(), line, excerpt: text::excerpt(text), cause }
    }
}

impl fmt::Display for BadInput {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.name)?;
        if let Some(line) = self.line {
            write!(formatter, ", line {line}")?;
        }
        write!(formatter, ": {}", self.cause)?;
        if !self.excerpt.is_empty() {
            write!(formatter, "\n    {}", self.excerpt)?;
        }
        Ok(())
    }
}
