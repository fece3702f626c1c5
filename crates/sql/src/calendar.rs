//! Windows that follow the clocks of a time zone, or the months.

use bifrons_engine::{Grid, time_zone};
use chrono::{DateTime, Datelike, Months, NaiveDateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

pub(crate) const DAY_MS: i64 = 86_400_000;
/// All zones are a multiple of this from UTC.
const QUARTER_HOUR_MS: i64 = 900_000;

/// An interval of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum Length {
    Ms(i64),
    Months(i32),
}

impl Length {
    /// The length of an interval, unless it mixes months with days or is finer than a millisecond.
    pub(crate) fn of(value: &ScalarValue) -> Option<Self> {
        match *value {
            ScalarValue::IntervalMonthDayNano(Some(own)) => match (own.months, own.days, own.nanoseconds) {
                (0, days, ns) if ns % 1_000_000 == 0 => {
                    Some(Self::Ms(i64::from(days) * DAY_MS + ns / 1_000_000))
                }
                (months, 0, 0) => Some(Self::Months(months)),
                _ => None,
            },
            ScalarValue::DurationMillisecond(length_ms) => length_ms.map(Self::Ms),
            ScalarValue::DurationNanosecond(Some(ns)) if ns % 1_000_000 == 0 => {
                Some(Self::Ms(ns / 1_000_000))
            }
            _ => None,
        }
    }

    pub(crate) fn ms(self) -> Option<i64> {
        match self {
            Self::Ms(length_ms) => Some(length_ms),
            Self::Months(_) => None,
        }
    }

    pub(crate) fn longest_ms(self) -> i64 {
        match self {
            Self::Ms(length_ms) => length_ms,
            Self::Months(months) => i64::from(months) * 31 * DAY_MS,
        }
    }

    /// The local time that is so many of these after another.
    fn after(self, local: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
        match self {
            Self::Ms(length_ms) => {
                local.checked_add_signed(TimeDelta::try_milliseconds(length_ms.checked_mul(count)?)?)
            }
            Self::Months(months) => {
                let months =
                    Months::new(i64::from(months).checked_mul(count)?.unsigned_abs().try_into().ok()?);
                if count < 0 { local.checked_sub_months(months) } else { local.checked_add_months(months) }
            }
        }
    }
}

/// Windows of a size that end at each step from an origin, all on the clocks of a zone. They are numbered from
/// the one that ends at the origin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) struct Hop {
    pub(crate) step: Length,
    pub(crate) size: Length,
    pub(crate) origin_ms: i64,
    pub(crate) zone: Option<String>,
}

impl Hop {
    /// A grid on which every window ends.
    pub(crate) fn grid(&self) -> Grid {
        let finest_ms = if self.zone.is_some() { QUARTER_HOUR_MS } else { DAY_MS };
        let (mut step_ms, mut rest) = (finest_ms, self.step.ms().unwrap_or(0));
        while rest > 0 {
            (step_ms, rest) = (rest, step_ms % rest);
        }
        Grid::new(step_ms, self.origin_ms)
    }

    /// No window is longer, whatever the clocks do.
    pub(crate) fn longest_ms(&self) -> i64 {
        self.size.longest_ms() + 8 * QUARTER_HOUR_MS
    }

    /// No two windows end further apart. A day may have 25 hours.
    pub(crate) fn longest_step_ms(&self) -> i64 {
        let step_ms = self.step.longest_ms();
        step_ms + if self.zone.is_some() && step_ms > 4 * QUARTER_HOUR_MS { 4 * QUARTER_HOUR_MS } else { 0 }
    }

    pub(crate) fn calendar(&self) -> Calendar {
        let zone = self.zone.as_deref().and_then(|name| time_zone(name).ok()).unwrap_or(Tz::UTC);
        let origin = DateTime::from_timestamp_millis(self.origin_ms).unwrap_or_default().naive_utc();
        Calendar { step: self.step, size: self.size, origin, zone }
    }
}

/// The times of the windows of a [`Hop`]. There are none beyond the years that dates can have.
pub(crate) struct Calendar {
    step: Length,
    size: Length,
    origin: NaiveDateTime,
    zone: Tz,
}

impl Calendar {
    pub(crate) fn end(&self, window: i64) -> Option<i64> {
        self.time(self.step.after(self.origin, window)?)
    }

    pub(crate) fn start(&self, window: i64) -> Option<i64> {
        self.time(self.size.after(self.step.after(self.origin, window)?, -1)?)
    }

    /// The first window that ends after `time`.
    pub(crate) fn after(&self, time: i64) -> Option<i64> {
        let local = DateTime::from_timestamp_millis(time)?.with_timezone(&self.zone).naive_local();
        let month = |local: NaiveDateTime| i64::from(local.year()) * 12 + i64::from(local.month());
        let mut window = match self.step {
            Length::Ms(step_ms) => (local - self.origin).num_milliseconds().div_euclid(step_ms),
            Length::Months(months) => (month(local) - month(self.origin)).div_euclid(months.into()) - 1,
        };
        while self.end(window)? <= time {
            window += 1;
        }
        Some(window)
    }

    /// When the clocks first showed a local time, or else jumped past it.
    fn time(&self, local: NaiveDateTime) -> Option<i64> {
        let shown = self.zone.from_local_datetime(&local).earliest();
        let shown = shown.or_else(|| chrono_tz::GapInfo::new(&local, &self.zone)?.end);
        shown.map(|time| time.timestamp_millis())
    }
}
