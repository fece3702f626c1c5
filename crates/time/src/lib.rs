//! Durations and instants as queries, events and the command line write them.

use std::fmt::Write;
use std::ops::RangeInclusive;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Timelike, Utc};

use bifrons_diagnostic::Quoted;

/// The times that an event may have, in milliseconds since the Unix epoch: the years 1 to 9999.
pub const RANGE_MS: RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;
const WEEK_MS: i64 = 7 * DAY_MS;

/// The longest duration, about 31,000 years. With the bound on instants, it keeps sums of times far from overflow.
pub const DURATION_MS_MAX: i64 = 10_i64.pow(15);
const INSTANT_MS_MAX: i64 = 10_i64.pow(18);

const DURATION_HELP: &str = "write milliseconds, such as 1800000, or ISO 8601, such as PT30M or P7DT12H";
const INSTANT_HELP: &str = "write milliseconds since 1970, or RFC 3339, such as 2025-03-30T14:00:00Z";

/// Why a text is no duration or instant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {help}")]
pub struct TimeError {
    /// What is wrong.
    pub message: String,
    /// What to write instead.
    pub help: String,
}

impl TimeError {
    fn new(text: &str, problem: &str, help: impl Into<String>) -> Self {
        Self { message: format!("{} {problem}", Quoted(text)), help: help.into() }
    }
}

/// Reads a duration of zero or more milliseconds: a plain number of them, or ISO 8601 (`PT30M`).
///
/// A day is 24 hours. Months and years are refused, since their length varies.
pub fn parse_duration(text: &str) -> Result<i64, TimeError> {
    let error = |problem, help: &str| TimeError::new(text, problem, help);
    if text.starts_with('-') {
        return Err(error("is negative", "a duration is a length of time; leave out the sign"));
    }
    let upper = text.to_ascii_uppercase();
    let parts = match upper.strip_prefix('P') {
        Some(designators) => {
            let (date, time) = designators.split_once('T').unwrap_or((designators, ""));
            if date.contains(['Y', 'M']) {
                let help = "write days, such as P30D; minutes come after a T, as in PT30M";
                return Err(error("counts months or years, whose length varies", help));
            }
            iso_parts(date, &[('W', WEEK_MS), ('D', DAY_MS)])
                .zip(iso_parts(time, &[('H', HOUR_MS), ('M', MINUTE_MS), ('S', SECOND_MS)]))
                .map(|(date, time)| [date, time].concat())
                .filter(|parts| !parts.is_empty())
        }
        None => Some(vec![(text, 1)]),
    };
    let nanoseconds = parts.and_then(|parts| {
        parts.iter().try_fold(0_i128, |sum, (number, unit_ms)| Some(sum + nanoseconds(number, *unit_ms)?))
    });
    match nanoseconds {
        None => Err(match shorthand_ms(&upper) {
            Some(duration_ms) => {
                error("is not a duration", &format!("write {}", format_duration(duration_ms)))
            }
            None => error("is not a duration", DURATION_HELP),
        }),
        Some(total) if total % 1_000_000 != 0 => Err(error("is finer than a millisecond", DURATION_HELP)),
        Some(total) => whole_ms(total).ok_or_else(|| error("is too long", "the limit is about 31,000 years")),
    }
}

/// Splits `1H30M` into numbers and their units, which must come in the order given.
fn iso_parts<'a>(mut text: &'a str, units: &[(char, i64)]) -> Option<Vec<(&'a str, i64)>> {
    let mut parts = Vec::new();
    for &(designator, unit_ms) in units {
        if let Some((number, rest)) = text.split_once(designator) {
            parts.push((number, unit_ms));
            text = rest;
        }
    }
    text.is_empty().then_some(parts)
}

/// A decimal number of units, in nanoseconds.
fn nanoseconds(number: &str, unit_ms: i64) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if fraction.len() > 6 || digits.len() > 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    Some(digits.parse::<i128>().ok()? * i128::from(unit_ms) * 10_i128.pow(6 - fraction.len() as u32))
}

fn whole_ms(nanoseconds: i128) -> Option<i64> {
    i64::try_from(nanoseconds / 1_000_000).ok().filter(|duration_ms| *duration_ms <= DURATION_MS_MAX)
}

/// What someone who writes `30m` or `P1H` means.
fn shorthand_ms(upper: &str) -> Option<i64> {
    let text = upper.trim_start_matches(['P', 'T']);
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let unit_ms = match unit {
        "MS" => 1,
        "S" | "SEC" => SECOND_MS,
        "M" | "MIN" => MINUTE_MS,
        "H" => HOUR_MS,
        "D" => DAY_MS,
        "W" => WEEK_MS,
        _ => return None,
    };
    whole_ms(nanoseconds(number, unit_ms)?)
}

/// Writes a duration in ISO 8601, with days as the largest unit: `P7DT30M`, `PT0.5S`.
pub fn format_duration(duration_ms: i64) -> String {
    let mut text = String::from(if duration_ms < 0 { "-P" } else { "P" });
    let (days, rest_ms) = ((duration_ms / DAY_MS).abs(), (duration_ms % DAY_MS).abs());
    if days > 0 {
        _ = write!(text, "{days}D");
    }
    if rest_ms > 0 || days == 0 {
        text.push('T');
    }
    for (count, designator) in [(rest_ms / HOUR_MS, 'H'), (rest_ms % HOUR_MS / MINUTE_MS, 'M')] {
        if count > 0 {
            _ = write!(text, "{count}{designator}");
        }
    }
    if rest_ms % MINUTE_MS > 0 || duration_ms == 0 {
        _ = write!(text, "{}S", (rest_ms % MINUTE_MS) as f64 / 1000.0);
    }
    text
}

/// Reads an instant as milliseconds since the Unix epoch: a plain number of them, or RFC 3339.
///
/// A time without a zone is UTC, and a date alone is its midnight.
pub fn parse_instant(text: &str) -> Result<i64, TimeError> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let instant_ms = text.parse().ok().filter(|ms| (-INSTANT_MS_MAX..=INSTANT_MS_MAX).contains(ms));
        return instant_ms.ok_or_else(|| TimeError::new(text, "is over 10^18 ms from 1970", INSTANT_HELP));
    }
    let time =
        ["", ":00", "T00:00:00"].into_iter().find_map(|left_out| date_time(&[text, left_out].concat()));
    let time = time.ok_or_else(|| TimeError::new(text, "is not an instant", INSTANT_HELP))?;
    if time.nanosecond() % 1_000_000 != 0 {
        return Err(TimeError::new(text, "is finer than a millisecond", "write three decimals at most"));
    }
    Ok(time.timestamp_millis())
}

/// Reads RFC 3339 or an `xsd:dateTime`. No zone means UTC.
pub fn date_time(text: &str) -> Option<DateTime<Utc>> {
    if let Ok(zoned) = DateTime::parse_from_rfc3339(text) {
        return Some(zoned.to_utc());
    }
    // XML Schema may write the end of a day as hour 24.
    if let Some((date, rest)) = text.split_once("T24:00:00") {
        let start = DateTime::parse_from_rfc3339(&format!("{date}T00:00:00{rest}"))
            .or_else(|_| DateTime::parse_from_rfc3339(&format!("{date}T00:00:00{rest}Z")));
        return start.ok()?.to_utc().checked_add_signed(TimeDelta::days(1));
    }
    // Chrono would read the year of `14-08-01` as 14.
    text.get(..4).filter(|year| year.bytes().all(|byte| byte.is_ascii_digit()))?;
    let naive = text.parse().or_else(|_| NaiveDateTime::parse_from_str(text, "%F %T%.f"));
    Some(naive.ok()?.and_utc())
}
