//! Instants, as milliseconds since the epoch, and their canonical `xsd:dateTime` form in UTC.
//!
//! Every `i64` has such a form. The calendar repeats every 400 years, so `chrono`, whose years are
//! fewer, is only asked about one cycle.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};
use oxsdatatypes::DateTime;

use crate::decimal::STEP;

const DAY_MS: i64 = 86_400_000;
const CYCLE_YEARS: i64 = 400;
const CYCLE_DAYS: i64 = 146_097;

/// An instant on the calendar and the clock.
pub(crate) struct Civil {
    pub year: i64,
    pub month: u32,
    pub day: u32,
    pub hour: u32,
    pub minute: u32,
    /// Milliseconds since the start of the minute.
    pub minute_ms: u32,
}

impl Civil {
    #[inline]
    pub fn at(time_ms: i64) -> Self {
        let (days, day_ms) = (time_ms.div_euclid(DAY_MS), time_ms.rem_euclid(DAY_MS) as u32);
        let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
        Self {
            year: i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) * CYCLE_YEARS,
            month: date.month(),
            day: date.day(),
            hour: day_ms / 3_600_000,
            minute: day_ms / 60_000 % 60,
            minute_ms: day_ms % 60_000,
        }
    }
}

/// Appends the canonical form, such as `2014-08-01T07:50:00.25Z`.
pub(crate) fn write(time_ms: i64, out: &mut String) {
    let Civil { year, month, day, hour, minute, minute_ms } = Civil::at(time_ms);
    let digit = |value: u32| char::from(b'0' + (value % 10) as u8);
    if (1000..).contains(&year) {
        out.push_str(itoa::Buffer::new().format(year));
    } else {
        // Writing to a string cannot fail.
        let _ = write!(out, "{}{:04}", if year < 0 { "-" } else { "" }, year.abs());
    }
    for (separator, value) in [('-', month), ('-', day), ('T', hour), (':', minute), (':', minute_ms / 1000)]
    {
        out.extend([separator, digit(value / 10), digit(value)]);
    }
    if !minute_ms.is_multiple_of(1000) {
        out.extend(['.', digit(minute_ms / 100), digit(minute_ms / 10), digit(minute_ms)]);
        out.truncate(out.trim_end_matches('0').len());
    }
    out.push('Z');
}

/// The instant for which [`write`] gives exactly `lexical`.
pub(crate) fn parse_canonical(lexical: &str) -> Option<i64> {
    let text = lexical.strip_suffix('Z')?.as_bytes();
    let (text, millisecond) = match text {
        [text @ .., b'.', a, b, c @ b'1'..=b'9'] => (text, number(&[*a, *b, *c])?),
        [text @ .., b'.', a, b @ b'1'..=b'9'] => (text, number(&[*a, *b, b'0'])?),
        [text @ .., b'.', a @ b'1'..=b'9'] => (text, number(&[*a, b'0', b'0'])?),
        _ => (text, 0),
    };
    let (year, rest) = text.split_last_chunk::<15>()?;
    let year = match year {
        b"-0000" => return None,
        [b'-', digits @ ..] => -year_number(digits)?,
        digits => year_number(digits)?,
    };
    let field = |index: usize, separator: u8, limit: u32| {
        let field = &rest[index * 3..][..3];
        number(&field[1..]).filter(|&value| field[0] == separator && value < limit)
    };
    let date = NaiveDate::from_ymd_opt(
        year.rem_euclid(CYCLE_YEARS) as i32,
        field(0, b'-', 13)?,
        field(1, b'-', 32)?,
    )?;
    let days = i64::from(date.to_epoch_days()) + year.div_euclid(CYCLE_YEARS) * CYCLE_DAYS;
    let seconds = (field(2, b'T', 24)? * 60 + field(3, b':', 60)?) * 60 + field(4, b':', 60)?;
    i64::try_from(i128::from(days) * i128::from(DAY_MS) + i128::from(seconds * 1000 + millisecond)).ok()
}

fn year_number(digits: &[u8]) -> Option<i64> {
    number(digits).filter(|_| matches!(digits, [_, _, _, _] | [b'1'..=b'9', _, _, _, _, ..])).map(i64::from)
}

fn number(digits: &[u8]) -> Option<u32> {
    digits
        .iter()
        .try_fold(0_u32, |sum, &digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?))
}

/// The instant as `oxsdatatypes` holds it: decimal seconds since the year 1, then a zone of zero.
pub(crate) fn to_date_time(time_ms: i64) -> DateTime {
    const EPOCH_MS: i128 = 62_135_596_800_000;
    let mut bytes = [0; 18];
    bytes[..16].copy_from_slice(&((i128::from(time_ms) + EPOCH_MS) * i128::from(STEP[3])).to_be_bytes());
    DateTime::from_be_bytes(bytes)
}
