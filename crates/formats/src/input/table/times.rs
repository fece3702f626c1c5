//! Dates and times as programs and people write them.
//!
//! A date starts with its year, names its month, or ends with its year and needs a [`DateOrder`]. A local time
//! that a change of the clocks repeats or skips takes the offset from before the change.

use std::ops::Range;

use chrono::{DateTime, Month, NaiveDate, Offset, TimeDelta, TimeZone, Weekday};

use super::numbers::Number;
use super::options::Zone;
use super::{DateOrder, EpochUnit};
use crate::time::RANGE_MS;

const DAY_MS: i64 = 86_400_000;

/// The years 2001 to 2100, which only one unit can make of a number.
const PLAUSIBLE_S: Range<i64> = 978_307_200..4_133_980_800;

/// A date, perhaps with a time of day and a zone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Moment {
    pub day: i64,
    pub of_day_ms: Option<i64>,
    offset_ms: Option<i64>,
}

/// Reads a moment. With no `order`, a date that needs one is none.
pub(super) fn parse(text: &[u8], order: Option<DateOrder>) -> Option<Moment> {
    let mut rest = Rest(text);
    let day = rest.date(order)?.to_epoch_days().into();
    if rest.0.is_empty() {
        return Some(Moment { day, of_day_ms: None, offset_ms: None });
    }
    rest.one_of(b"Tt ,:")?;
    rest.skip_spaces();
    Moment::on(day, rest.0)
}

impl Moment {
    /// Reads a time of day, perhaps with a zone, on a day since 1970.
    pub fn on(day: i64, time_of_day: &[u8]) -> Option<Self> {
        let mut rest = Rest(time_of_day);
        let (hour, length) = rest.number()?;
        let (hour, minute, rest_ms) = match length {
            1 | 2 => (hour, rest.one_of(b":").and_then(|_| rest.pair())?, rest.seconds_ms()?),
            6 if hour % 100 <= 60 => {
                (hour / 10_000, hour / 100 % 100, hour % 100 * 1000 + rest.fraction_ms()?)
            }
            _ => return None,
        };
        rest.skip_spaces();
        let hour = match () {
            () if rest.takes(b"am") => (hour <= 12).then_some(hour % 12)?,
            () if rest.takes(b"pm") => (hour <= 12).then_some(hour % 12 + 12)?,
            () => hour,
        };
        let of_day_ms = (hour * 60 + minute) * 60_000 + rest_ms;
        let offset_ms = rest.zone()?;
        let is_valid = minute < 60 && (hour < 24 || of_day_ms == DAY_MS);
        is_valid.then_some(Self { day, of_day_ms: Some(of_day_ms), offset_ms })
    }

    fn local_ms(self) -> i64 {
        self.day * DAY_MS + self.of_day_ms.unwrap_or(0)
    }
}

/// The text that is still to be read.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    fn takes(&mut self, word: &[u8]) -> bool {
        let rest = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        rest.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn skip_spaces(&mut self) {
        while self.takes(b" ") || self.takes("\u{202F}".as_bytes()) {}
    }

    #[inline]
    fn run(&mut self, is_part: impl Fn(&u8) -> bool) -> &'a [u8] {
        let run;
        (run, self.0) = self.0.split_at(self.0.iter().take_while(|byte| is_part(byte)).count());
        run
    }

    /// A number and how many digits it has.
    fn number(&mut self) -> Option<(i64, usize)> {
        let digits = Some(self.run(u8::is_ascii_digit)).filter(|digits| (1..=8).contains(&digits.len()))?;
        Some((digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0')), digits.len()))
    }

    #[inline]
    fn pair(&mut self) -> Option<i64> {
        let &[tens @ b'0'..=b'9', ones @ b'0'..=b'9', ref rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(i64::from((tens - b'0') * 10 + ones - b'0'))
    }

    /// The name of a month or a weekday, if that is next.
    fn name<T: std::str::FromStr>(&mut self) -> Option<T> {
        let mut after = Rest(self.0);
        let name = str::from_utf8(after.run(u8::is_ascii_alphabetic)).ok()?.parse().ok()?;
        *self = after;
        Some(name)
    }

    fn date(&mut self, order: Option<DateOrder>) -> Option<NaiveDate> {
        let date =
            |year: i64, month: i64, day: i64| NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32);
        if self.name::<Weekday>().is_some() {
            self.run(|byte| b", ".contains(byte));
        }
        if let Some(month) = self.name::<Month>() {
            self.run(|byte| b". ".contains(byte));
            let (day, _) = self.number()?;
            self.run(|byte| b", ".contains(byte));
            let (year, 4) = self.number()? else { return None };
            return date(year, month.number_from_month().into(), day);
        }
        let (first, first_length) = self.number()?;
        if first_length == 8 && self.0.starts_with(b"T") {
            return date(first / 10_000, first / 100 % 100, first % 100);
        }
        let mark = self.one_of(b"-/. ")?;
        let named = self.name::<Month>().map(|month| (month.number_from_month().into(), 0));
        let (second, second_length) = named.or_else(|| self.number().filter(|_| mark != b' '))?;
        self.one_of(&[mark])?;
        let (third, third_length) = self.number()?;
        let year = match third_length {
            2 => third + if third < 69 { 2000 } else { 1900 },
            _ => third,
        };
        match (first_length, second_length, third_length, mark) {
            // With points, shorter numbers are a version's.
            (4, 2, 2, _) | (4, 0..=2, 1 | 2, b'-' | b'/') => date(first, second, third),
            (1 | 2, 0, 2 | 4, _) | (1 | 2, 1 | 2, 4, b'.') => date(year, second, first),
            (1 | 2, 1 | 2, 2 | 4, _) => match order? {
                DateOrder::DayFirst => date(year, second, first),
                DateOrder::MonthFirst => date(year, first, second),
            },
            _ => None,
        }
    }

    /// `:05.250`, or nothing.
    fn seconds_ms(&mut self) -> Option<i64> {
        if self.one_of(b":").is_none() {
            return Some(0);
        }
        Some(self.pair().filter(|&second| second <= 60)? * 1000 + self.fraction_ms()?)
    }

    #[inline]
    fn fraction_ms(&mut self) -> Option<i64> {
        if self.one_of(b".,").is_none() {
            return Some(0);
        }
        let digits = Some(self.run(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
        Some(digits.iter().zip([100, 10, 1]).map(|(digit, weight)| i64::from(digit - b'0') * weight).sum())
    }

    /// `Z`, `+02`, `+0200` or `+02:00`.
    #[inline]
    fn offset_ms(&mut self) -> Option<i64> {
        let sign @ (b'+' | b'-') = self.one_of(b"Zz+-")? else { return Some(0) };
        let hours = self.pair().filter(|&hours| hours < 24)?;
        let has_minutes = self.one_of(b":").is_some() || self.0.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.pair().filter(|&minutes| minutes < 60)? } else { 0 };
        Some((hours * 60 + minutes) * if sign == b'-' { -60_000 } else { 60_000 })
    }

    /// The offset of the zone, if any, with which the text ends.
    fn zone(&mut self) -> Option<Option<i64>> {
        self.skip_spaces();
        let named = (self.takes(b"utc") || self.takes(b"gmt")).then_some(0);
        if self.0.is_empty() {
            return Some(named);
        }
        let offset_ms = self.offset_ms()?;
        // Java adds the zone's name to its offset.
        matches!(self.0, [] | [b'[', .., b']'] | b" UTC").then_some(Some(offset_ms))
    }
}

/// Makes instants of what a table writes.
#[derive(Clone)]
pub(super) struct Calendar {
    pub order: Option<DateOrder>,
    pub unit: Option<EpochUnit>,
    zone: Zone,
    /// The latest text of the form `2014-08-01T07:50`, which neighbouring rows share, and its local time.
    latest_minute: Option<([u8; 16], i64)>,
    /// The latest local minute and the zone's offset then, in milliseconds.
    latest_offset: (i64, i64),
}

impl Calendar {
    pub fn new(zone: Zone, unit: Option<EpochUnit>, order: Option<DateOrder>) -> Self {
        Self { order, unit, zone, latest_minute: None, latest_offset: (i64::MIN, 0) }
    }

    /// The moment that is written, if the order of day and month is known or makes no difference.
    pub fn moment(&self, text: &[u8]) -> Option<Moment> {
        parse(text, self.order).or_else(|| {
            let moment = parse(text, Some(DateOrder::DayFirst));
            moment.filter(|_| !has_short_year(text) && moment == parse(text, Some(DateOrder::MonthFirst)))
        })
    }

    /// Reads the time with which `text` starts, and gives its length, if it is in the minute of the latest one.
    #[inline(always)]
    pub fn of_same_minute(&mut self, text: &[u8]) -> Option<(i64, usize)> {
        let ((latest, minute_ms), (minute, rest)) = (self.latest_minute.as_ref()?, text.split_first_chunk()?);
        let (true, &[b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', ref rest @ ..]) = (latest == minute, rest)
        else {
            return None;
        };
        let (mut rest, mut local_ms) =
            (Rest(rest), minute_ms + i64::from((tens - b'0') * 10 + ones - b'0') * 1000);
        if rest.0.starts_with(b".") {
            local_ms += rest.fraction_ms()?;
        }
        let offset_ms = match rest.0 {
            [b'Z' | b'+' | b'-', ..] => Some(rest.offset_ms()?),
            _ => None,
        };
        Some((self.of_local(local_ms, offset_ms)?, text.len() - rest.0.len()))
    }

    pub fn of_text(&mut self, text: &[u8]) -> Option<i64> {
        if let Some((time_ms, _)) = self.of_same_minute(text).filter(|&(_, length)| length == text.len()) {
            return Some(time_ms);
        }

        let moment = self.moment(text)?;
        if let Some(minute @ [_, _, _, _, b'-', .., b':', _, _]) = text.first_chunk::<16>()
            && let Some(start @ Moment { of_day_ms: Some(..DAY_MS), offset_ms: None, .. }) =
                parse(minute, None)
        {
            self.latest_minute = Some((*minute, start.local_ms()));
        }
        self.of_moment(moment)
    }

    pub fn of_moment(&mut self, moment: Moment) -> Option<i64> {
        self.of_local(moment.local_ms(), moment.offset_ms)
    }

    /// The instant of a local time, at the stated offset or else in the table's zone.
    #[inline]
    pub fn of_local(&mut self, local_ms: i64, offset_ms: Option<i64>) -> Option<i64> {
        let offset_ms = match (offset_ms, self.zone) {
            (Some(offset_ms), _) | (None, Zone::Fixed { offset_ms }) => offset_ms,
            (None, Zone::Named(zone)) => self.offset_ms(zone, local_ms)?,
        };
        local_ms.checked_sub(offset_ms).filter(|time_ms| RANGE_MS.contains(time_ms))
    }

    fn offset_ms(&mut self, zone: chrono_tz::Tz, local_ms: i64) -> Option<i64> {
        let minute = local_ms.div_euclid(60_000);
        if minute != self.latest_offset.0 {
            let local = DateTime::from_timestamp_millis(local_ms)?.naive_utc();
            let day_before =
                || Some(zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?));
            let offset = zone.offset_from_local_datetime(&local).earliest().or_else(day_before)?;
            self.latest_offset = (minute, i64::from(offset.fix().local_minus_utc()) * 1000);
        }
        Some(self.latest_offset.1)
    }

    #[inline(always)]
    pub fn of_number(&self, number: Number) -> Option<i64> {
        let whole = match number {
            Number::Integer(whole) => whole,
            Number::Float(value) => value.is_finite().then(|| value.floor() as i64)?,
        };
        let time_ms = match (self.unit.or_else(|| plausible_unit(whole))?, number) {
            // A double is within half a microsecond of what was written.
            (EpochUnit::Seconds, Number::Float(value)) => ((value * 1e6).round() as i64).div_euclid(1000),
            (EpochUnit::Seconds, _) => whole.checked_mul(1000)?,
            (EpochUnit::Milliseconds, _) => whole,
            (EpochUnit::Microseconds, _) => whole.div_euclid(1000),
            (EpochUnit::Nanoseconds, _) => whole.div_euclid(1_000_000),
        };
        RANGE_MS.contains(&time_ms).then_some(time_ms)
    }
}

/// Whether a date such as `01/02/03` leaves open even which number is the year.
pub(super) fn has_short_year(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_digit()).take(3).all(|digits| digits.len() < 4)
}

/// The one unit that puts a number in the years 2001 to 2100.
#[inline]
pub(super) fn plausible_unit(number: i64) -> Option<EpochUnit> {
    use EpochUnit::*;
    let units = [(Milliseconds, 1000), (Seconds, 1), (Microseconds, 1_000_000), (Nanoseconds, 1_000_000_000)];
    let is_plausible =
        |per_second| (PLAUSIBLE_S.start * per_second..PLAUSIBLE_S.end * per_second).contains(&number);
    units.into_iter().find(|&(_, per_second)| is_plausible(per_second)).map(|(unit, _)| unit)
}
