//! The words, numbers and strings of PromQL. What a character means depends on where it stands, as the colons
//! of `a:b[5m:1m]` show, so the parser asks for what it expects.

use std::ops::Range;

use bifrons_diagnostic::{QueryError, Quoted, Result};

/// The longest duration: Prometheus counts nanoseconds in 64 bits, which makes 292 years.
const DURATION_MS_MAX: f64 = (i64::MAX / 1_000_000) as f64;

/// The units of a duration, in the order in which they must come.
const UNITS_MS: [(&str, f64); 7] = [
    ("y", 365.0 * 864e5),
    ("w", 7.0 * 864e5),
    ("d", 864e5),
    ("h", 36e5),
    ("m", 6e4),
    ("s", 1e3),
    ("ms", 1.0),
];

/// A place in a text that is never within blanks or a comment.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    text: &'a str,
    /// Where the next token begins.
    pub(super) start: usize,
    /// Where the last one ended.
    pub(super) end: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut scanner = Self { text, start: 0, end: 0 };
        scanner.take(0);
        scanner
    }

    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.start..]
    }

    /// From `start` to the end of the last token.
    pub(super) fn since(&self, start: usize) -> Range<usize> {
        start..self.end
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (token, mut rest) = self.rest().split_at(bytes);
        self.end = self.start + bytes;
        loop {
            rest = rest.trim_start_matches(|next: char| next.is_whitespace() || next == '\u{feff}');
            let Some(comment) = rest.strip_prefix('#') else {
                break;
            };
            rest = comment.trim_start_matches(|next| next != '\n' && next != '\r');
        }
        self.start = self.text.len() - rest.len();
        token
    }

    /// The name or keyword that comes next, which is empty if none does.
    pub(super) fn peek_word(&self) -> &'a str {
        let rest = self.rest();
        let after = rest.trim_start_matches(|next: char| next.is_ascii_alphanumeric() || "_:".contains(next));
        if rest.starts_with(|first: char| first.is_ascii_digit()) {
            ""
        } else {
            &rest[..rest.len() - after.len()]
        }
    }

    pub(super) fn word(&mut self) -> Option<&'a str> {
        let length = self.peek_word().len();
        (length > 0).then(|| self.take(length))
    }

    /// Whether this symbol comes next, or this keyword in any letter case.
    pub(super) fn sees(&self, token: &str) -> bool {
        if token.starts_with(|first: char| first.is_ascii_alphabetic()) {
            self.peek_word().eq_ignore_ascii_case(token)
        } else {
            self.rest().starts_with(token)
        }
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let is_there = self.sees(token);
        if is_there {
            self.take(token.len());
        }
        is_there
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    /// The error for what comes next, where `wanted` should.
    pub(super) fn unexpected(&self, wanted: &str) -> QueryError {
        let Some(first) = self.rest().chars().next() else {
            return QueryError::new(
                &(self.end..self.end),
                format!("the query ends where {wanted} is expected"),
            );
        };
        let length = self.peek_word().len().max(self.peek_number().len()).max(first.len_utf8());
        let found = Quoted(&self.rest()[..length]);
        QueryError::new(&(self.start..self.start + length), format!("expected {wanted}, but found {found}"))
    }

    pub(super) fn sees_string(&self) -> bool {
        self.rest().starts_with(['"', '\'', '`'])
    }

    /// A string, which the errors call a `noun`.
    pub(super) fn string(&mut self, noun: &str) -> Result<String> {
        let (start, bytes) = (self.start, self.rest().as_bytes());
        if !self.sees_string() {
            return Err(self.unexpected(&format!("a {noun} in quotes")));
        }
        let mut length = 1;
        while bytes.get(length).is_some_and(|&byte| byte != bytes[0]) {
            length += if bytes[length] == b'\\' && bytes[0] != b'`' { 2 } else { 1 };
        }
        if length >= bytes.len() {
            return Err(QueryError::new(
                &(start..self.text.len()),
                format!("this {noun} has no closing quote"),
            ));
        }
        let literal = self.take(length + 1);
        promql_parser::util::unquote_string(literal).map_err(|_| {
            QueryError::new(&self.since(start), format!("invalid {noun} {literal}"))
                .with_help("it must be UTF-8 on one line; write a backslash as `\\\\`, or use backquotes")
        })
    }

    fn peek_number(&self) -> &'a str {
        let (rest, mut previous) = (self.rest(), ' ');
        if !rest.strip_prefix('.').unwrap_or(rest).starts_with(|first: char| first.is_ascii_digit()) {
            return "";
        }
        let has_exponent = !rest.starts_with("0x") && !rest.starts_with("0X");
        let ends = |next: char| {
            let is_sign = has_exponent && "eE".contains(std::mem::replace(&mut previous, next));
            !(next.is_ascii_alphanumeric() || "_.".contains(next) || is_sign && "+-".contains(next))
        };
        &rest[..rest.find(ends).unwrap_or(rest.len())]
    }

    /// The number that comes next, if one does. A duration is its seconds.
    pub(super) fn number(&mut self) -> Result<Option<f64>> {
        for (word, value) in [("inf", f64::INFINITY), ("nan", f64::NAN)] {
            if self.eat(word) {
                return Ok(Some(value));
            }
        }
        let (start, literal) = (self.start, self.peek_number());
        if literal.is_empty() {
            return Ok(None);
        }
        self.take(literal.len());
        let value = plain_number(literal).or_else(|| Some(duration_ms(literal)? / 1e3));
        value.filter(|value| value.is_finite()).map(Some).ok_or_else(|| {
            QueryError::new(&self.since(start), format!("{} is no number and no duration", Quoted(literal)))
                .with_help("a duration is whole numbers with falling units, of y, w, d, h, m, s and ms, as in `1h30m`")
        })
    }

    /// A number with an optional sign, from seconds to milliseconds, if one comes next.
    pub(super) fn milliseconds(&mut self) -> Result<Option<i64>> {
        let start = self.start;
        let sign = if !self.eat("+") && self.eat("-") { -1e3 } else { 1e3 };
        match self.number()?.map(|seconds| (sign * seconds).round()) {
            Some(time) if time.abs() <= DURATION_MS_MAX => Ok(Some(time as i64)),
            Some(_) => {
                Err(QueryError::new(&self.since(start), "a time or duration must be within 292 years"))
            }
            None => Ok(None),
        }
    }
}

fn plain_number(literal: &str) -> Option<f64> {
    let digits = literal.replace('_', "").to_ascii_lowercase();
    let integer = match digits.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => digits.strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok()),
    };
    integer.map(|integer| integer as f64).or_else(|| digits.parse().ok())
}

fn duration_ms(mut rest: &str) -> Option<f64> {
    let (mut total_ms, mut units) = (0.0, UNITS_MS.iter());
    while !rest.is_empty() {
        let (count, after) = rest.split_at(rest.find(|next: char| !next.is_ascii_digit())?);
        let (unit, after) =
            after.split_at(after.find(|next: char| next.is_ascii_digit()).unwrap_or(after.len()));
        total_ms += count.parse::<f64>().ok()? * units.find(|(name, _)| *name == unit)?.1;
        rest = after;
    }
    Some(total_ms)
}
