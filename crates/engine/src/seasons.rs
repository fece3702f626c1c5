//! What is usual at this time of the week: the definition that all languages share.

use chrono::{DateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::window::Sliding;

/// The most periods that a comparison can take in.
pub const PERIODS_MAX: usize = 366;

/// Makes the median absolute deviation estimate the standard deviation of a normal distribution.
const DEVIATIONS_PER_MAD: f64 = 1.4826;
/// The scale is at least this share of the median, so that a few near-equal periods make no wobble unusual.
const SCALE_FLOOR: f64 = 0.05;
/// The band reaches this many scales to each side of the median.
const BAND_SCALES: f64 = 3.0;
/// No zone has moved its clocks further for a season.
const CLOCK_CHANGE_MS_MAX: i64 = 2 * 3_600_000;

/// A comparison of an aggregate with its values at the same local time in earlier periods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Season {
    /// The columns that name a group. It has at most one row at an instant.
    pub keys: Vec<String>,
    /// The aggregate, a `Float64` column. A null, NaN or infinity is no data.
    pub value: String,
    /// The length of a period, on the zone's clocks.
    pub period_ms: i64,
    /// How many earlier periods count.
    pub periods: usize,
    /// The IANA name of the zone. Without one it is UTC.
    pub zone: Option<String>,
    /// The columns to add.
    pub outputs: Vec<(String, Statistic)>,
}

/// What a [`Season`] tells. Each is null until half of the periods have data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Statistic {
    /// The median of the earlier values.
    Usual,
    /// The signed distance of the value from it, in robust standard deviations.
    Unusual,
    /// The lower edge of the usual band.
    Low,
    /// Its upper edge.
    High,
}

impl Statistic {
    /// Each with the name of its function, which is the same in every language.
    pub const NAMED: [(&str, Self); 4] = [
        ("usual", Self::Usual),
        ("unusual", Self::Unusual),
        ("usual_low", Self::Low),
        ("usual_high", Self::High),
    ];

    /// The statistic of the function with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.into_iter().find(|(own, _)| *own == name).map(|(_, statistic)| statistic)
    }

    /// NaN stands for null.
    #[inline]
    pub(crate) fn of(self, value: f64, Baseline { median, scale }: Baseline) -> f64 {
        match self {
            Self::Usual => median,
            Self::Low => median - BAND_SCALES * scale,
            Self::High => median + BAND_SCALES * scale,
            // What has always been zero has no scale. Leaving zero then counts as much as falling to it.
            Self::Unusual if scale == 0.0 && value != 0.0 => value.signum() / SCALE_FLOOR,
            Self::Unusual if scale == 0.0 => 0.0,
            Self::Unusual => (value - median) / scale,
        }
    }
}

/// The centre and the spread of the earlier values.
#[derive(Clone, Copy)]
pub(crate) struct Baseline {
    median: f64,
    scale: f64,
}

impl Baseline {
    /// Of the `sorted` values that were found in so many `periods`.
    #[inline]
    pub(crate) fn of(sorted: &[f64], periods: usize) -> Self {
        let count = sorted.len();
        if 2 * count < periods {
            return Self { median: f64::NAN, scale: f64::NAN };
        }
        let (lower, upper) = ((count - 1) / 2, count / 2);
        let median = 0.5 * sorted[lower] + 0.5 * sorted[upper];
        // The values nearest to the median are neighbours, so the deviation of a rank is that of the tightest run.
        let deviation = |rank: usize| {
            let reach = |(first, last): (&f64, &f64)| larger(median - first, last - median);
            sorted.iter().zip(&sorted[rank..]).map(reach).fold(f64::INFINITY, smaller)
        };
        let scale = DEVIATIONS_PER_MAD * (0.5 * deviation(lower) + 0.5 * deviation(upper));
        Self { median, scale: larger(scale, SCALE_FLOOR * median.abs()) }
    }
}

/// `f64::min` and `max` without their care for NaN, which makes each one instruction.
#[inline(always)]
pub(crate) fn smaller(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

#[inline(always)]
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

impl Season {
    /// What is wrong with the period, their number or the zone, for a query with this step.
    pub fn fault(&self, step_ms: i64) -> Option<String> {
        if self.period_ms < step_ms || self.period_ms % step_ms != 0 {
            Some(format!("the period of {} ms is no multiple of the step of {step_ms} ms", self.period_ms))
        } else if !(1..=PERIODS_MAX).contains(&self.periods) {
            Some(format!("the number of periods must be from 1 to {PERIODS_MAX}"))
        } else {
            self.zone.as_deref().and_then(|name| time_zone(name).err())
        }
    }

    /// Tells the time at which clocks showed the same, some periods before a time. There is none if they skipped
    /// it, and it is the first if they showed it twice.
    pub(crate) fn clock(&self) -> impl Fn(i64, usize) -> Option<i64> + Send + use<> {
        let (zone, period_ms) = (self.zone.as_deref().and_then(|name| time_zone(name).ok()), self.period_ms);
        move |time, periods| {
            let back_ms = period_ms.checked_mul(periods as i64)?;
            let Some(zone) = zone else { return time.checked_sub(back_ms) };
            let local = DateTime::from_timestamp_millis(time)?.with_timezone(&zone).naive_local();
            let earlier = local.checked_sub_signed(TimeDelta::try_milliseconds(back_ms)?)?;
            Some(zone.from_local_datetime(&earlier).earliest()?.timestamp_millis())
        }
    }

    /// The windows that hold what `window` held in the earlier periods.
    pub(crate) fn earlier(&self, window: Sliding) -> impl Iterator<Item = Sliding> {
        let slack_ms = self.zone.as_ref().map_or(0, |_| CLOCK_CHANGE_MS_MAX + window.grid.step_ms());
        (1..=self.periods as i64).map(move |periods| {
            let back_ms = self.period_ms.saturating_mul(periods);
            window.widened(back_ms.saturating_add(slack_ms), slack_ms.saturating_sub(back_ms).min(0))
        })
    }
}

/// The zone with this IANA name, in any letter case.
pub fn time_zone(name: &str) -> Result<Tz, String> {
    let zone = chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
    zone.ok_or_else(|| format!("there is no time zone {name:?}; use a name such as Europe/Berlin"))
}
