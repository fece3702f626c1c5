//! Conditions on labels. A label that a series lacks counts as empty.

use std::fmt;

use bifrons_log::{Error, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::labels::{Labels, Name, Quoted};

/// How a [`Matcher`] compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `=~`
    Matches,
    /// `!~`
    NotMatches,
}

/// A condition on one label.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Written", try_from = "Written")]
pub struct Matcher {
    name: String,
    operator: Operator,
    value: String,
    pattern: Option<Regex>,
}

type Written = (String, Operator, String);

impl Matcher {
    /// Fails if `value` should be a regular expression and is none.
    pub fn new(name: &str, operator: Operator, value: &str) -> Result<Self> {
        let is_pattern = matches!(operator, Operator::Matches | Operator::NotMatches);
        let pattern = is_pattern.then(|| anchored(value)).transpose()?;
        Ok(Self { name: name.to_owned(), operator, value: value.to_owned(), pattern })
    }

    /// The label's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The comparison.
    pub fn operator(&self) -> Operator {
        self.operator
    }

    /// The text or pattern to compare with.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Whether a label with this value passes.
    pub fn matches(&self, value: &str) -> bool {
        let is_hit =
            self.pattern.as_ref().map_or_else(|| self.value == value, |pattern| pattern.is_match(value));
        is_hit == matches!(self.operator, Operator::Equal | Operator::Matches)
    }

    /// Whether a series passes.
    pub fn admits(&self, labels: &Labels) -> bool {
        self.matches(labels.get(&self.name).unwrap_or_default())
    }
}

/// Compiles a pattern as Prometheus does: it must match the whole text, and `.` matches a line break too.
pub fn anchored(pattern: &str) -> Result<Regex> {
    let pattern = from_re2(pattern);
    // Alone first, or `a)|(b` would pass.
    let compiled = regex_syntax::parse(&pattern)
        .map_err(|error| error.to_string())
        .and_then(|_| Regex::new(&format!("^(?s:{pattern})$")).map_err(|error| error.to_string()));
    compiled.map_err(|message| {
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::Invalid(format!("this is not a valid regular expression: {cause}"))
    })
}

/// Spells out what RE2 reads differently: its classes are ASCII, and it takes more signs literally.
fn from_re2(mut rest: &str) -> String {
    let (mut out, mut in_class) = (String::new(), false);
    let is_count = |rest: &str| {
        let inside = rest.split_once('}').map_or("", |(inside, _)| inside);
        inside.starts_with(|first: char| first.is_ascii_digit())
            && inside.replacen(',', "", 1).bytes().all(|byte| byte.is_ascii_digit())
    };
    let take = |rest: &mut &str| rest.chars().next().inspect(|first| *rest = &rest[first.len_utf8()..]);
    while let Some(sign) = take(&mut rest) {
        match sign {
            '\\' => match take(&mut rest) {
                Some('Q') => {
                    let (literal, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                    (out, rest) = (out + &regex::escape(literal), after);
                }
                Some(class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => {
                    let members = match class.to_ascii_lowercase() {
                        'd' => "0-9",
                        's' => r"\t\n\f\r ",
                        _ => "0-9A-Za-z_",
                    };
                    out += &format!("[{}{members}]", if class.is_ascii_uppercase() { "^" } else { "" });
                }
                Some(literal @ ('<' | '>')) => out.push(literal),
                Some(named @ ('p' | 'P' | 'x')) if rest.starts_with('{') => {
                    out.extend(['\\', named].into_iter().chain(take(&mut rest)));
                }
                escaped => out.extend(['\\'].into_iter().chain(escaped)),
            },
            '[' if in_class && let Some(end) = rest.find(":]").filter(|_| rest.starts_with(':')) => {
                (out, rest) = (out + "[" + &rest[..end + 2], &rest[end + 2..]);
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', sign]),
            '{' if !in_class && !is_count(rest) => out += r"\{",
            _ => {
                let is_first = out.ends_with('[') && !out.ends_with(r"\[") || out.ends_with("[^");
                in_class = sign == '[' || in_class && (sign != ']' || is_first);
                out.push(sign);
            }
        }
    }
    out
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.operator, &self.value) == (&other.name, other.operator, &other.value)
    }
}

impl From<Matcher> for Written {
    fn from(matcher: Matcher) -> Self {
        (matcher.name, matcher.operator, matcher.value)
    }
}

impl TryFrom<Written> for Matcher {
    type Error = Error;

    fn try_from((name, operator, value): Written) -> Result<Self> {
        Self::new(&name, operator, &value)
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = match self.operator {
            Operator::Equal => "=",
            Operator::NotEqual => "!=",
            Operator::Matches => "=~",
            Operator::NotMatches => "!~",
        };
        write!(formatter, "{}{operator}{}", Name(&self.name), Quoted(&self.value))
    }
}
