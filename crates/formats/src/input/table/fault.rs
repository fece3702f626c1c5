//! Why a record was not decoded.

use arrow::error::ArrowError;

use super::scan::count_lines;
use crate::input::{BadInput, ReadError};

pub(super) type Outcome<T = ()> = Result<T, Box<Fault>>;

#[derive(Debug)]
pub(super) enum Fault {
    /// The record does not fit the columns as they are, or is not well formed.
    Misfit(String),
    /// The input is past a limit, so no record can be left out to mend it.
    TooLarge(String),
}

#[cold]
pub(super) fn misfit<T>(cause: impl Into<String>) -> Outcome<T> {
    Err(Box::new(Fault::Misfit(cause.into())))
}

#[cold]
pub(super) fn too_large<T>(cause: impl Into<String>) -> Outcome<T> {
    Err(Box::new(Fault::TooLarge(cause.into())))
}

impl Fault {
    pub fn cause(&self) -> &str {
        let (Self::Misfit(cause) | Self::TooLarge(cause)) = self;
        cause
    }
}

/// Text that is not CSV or JSON.
pub(super) struct Malformed {
    /// Where that shows. None if the text ends too soon.
    pub at: Option<usize>,
    pub cause: &'static str,
}

impl From<Malformed> for Box<Fault> {
    #[cold]
    fn from(malformed: Malformed) -> Self {
        Self::new(Fault::Misfit(malformed.cause.into()))
    }
}

impl From<ArrowError> for Box<Fault> {
    fn from(error: ArrowError) -> Self {
        Self::new(Fault::Misfit(error.to_string()))
    }
}

/// What is wrong with JSON that ends with so many arrays open.
pub(super) fn unbalanced(open_arrays: i64) -> Option<&'static str> {
    match open_arrays {
        0 => None,
        1.. => Some("the JSON ends within an array: it may have been cut short"),
        _ => Some("the JSON closes an array that it has not opened"),
    }
}

/// A record that cannot be stored.
pub(super) struct BadRecord {
    /// Where the text to show for it starts.
    pub at: usize,
    /// Where the next record starts, if that is known.
    pub next: Option<usize>,
    pub fault: Box<Fault>,
}

impl BadRecord {
    /// The error for the user, with the line counted from the start of `text`.
    pub fn describe(&self, name: &str, text: &[u8]) -> ReadError {
        match &*self.fault {
            Fault::Misfit(_) => self.bad_input(name, text).into(),
            Fault::TooLarge(cause) => ReadError::TooLarge(format!("{name}: {cause}")),
        }
    }

    pub fn bad_input(&self, name: &str, text: &[u8]) -> BadInput {
        let rest = &text[self.at..self.next.unwrap_or(text.len())];
        let shown = &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
        BadInput::new(name, Some(count_lines(&text[..self.at]) + 1), shown, self.fault.cause())
    }
}
