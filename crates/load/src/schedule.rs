//! Absolute schedules: the time of each event is a function of its index alone.
//!
//! Nothing accumulates from one event to the next, so a schedule cannot drift, and a backlog of any
//! length is just two indexes.

use std::{fmt, ops::Range, str::FromStr, time::Duration};

use crate::{Error, Result, clock};

/// The offset of an event that is never due, because the rate has fallen to zero for good.
const NEVER_NS: i64 = i64::MAX;
/// Indexes up to here are exact as floats.
const INDEX_MAX: u64 = 1 << 53;
const RATE_MAX: f64 = 1e12;

/// When each event is due. Rates are events per second.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Schedule {
    /// Always `rate`.
    Constant { rate: f64 },
    /// A straight line `from` one rate `to` another `over` a time, then the second rate.
    Ramp { from: f64, to: f64, over: Duration },
    /// `base`, except for `peak` during one `length` that starts `at` an offset.
    Burst { base: f64, peak: f64, at: Duration, length: Duration },
    /// `base`, except for `peak` during the last `length` of `every` period.
    Periodic { base: f64, peak: f64, every: Duration, length: Duration },
    /// `size` events at once and then a `pause`, perhaps with `spikes`.
    Batches { size: u64, pause: Duration, spikes: Option<Spikes> },
}

/// Alternates a schedule of batches between its size and a multiple of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spikes {
    /// Events between one switch and the next.
    pub interval: u64,
    /// The multiple.
    pub magnitude: u64,
}

impl Schedule {
    /// How long after the start the event `index` is due; `i64::MAX` if it never is.
    pub fn offset_ns(&self, index: u64) -> i64 {
        let events = index as f64;
        let seconds = match *self {
            Self::Constant { rate } => events / rate,
            Self::Ramp { from, to, over } => ramp_seconds(events, from, to, over.as_secs_f64()),
            Self::Burst { base, peak, at, length } => {
                burst_seconds(events, base, peak, at.as_secs_f64(), length.as_secs_f64())
            }
            Self::Periodic { base, peak, every, length } => {
                let (calm, length) = (every.saturating_sub(length).as_secs_f64(), length.as_secs_f64());
                let per_period = base * calm + peak * length;
                let within = events % per_period;
                let periods = ((events - within) / per_period).round();
                periods * every.as_secs_f64() + burst_seconds(within, base, peak, calm, length)
            }
            Self::Batches { size, pause, spikes } => {
                batch_number(index, size.max(1), spikes) as f64 * pause.as_secs_f64()
            }
        };
        // Dividing by a rate of zero gives an infinity, which the cast saturates, or not a number.
        if seconds.is_nan() { NEVER_NS } else { (seconds * 1e9).round() as i64 }
    }

    /// How many events are due strictly before `offset_ns`.
    pub fn count_before(&self, offset_ns: i64) -> u64 {
        self.first_from(offset_ns, 0..INDEX_MAX)
    }

    /// The first of `indexes` that is due at `offset_ns` or later, else their end.
    pub(crate) fn first_from(&self, offset_ns: i64, indexes: Range<u64>) -> u64 {
        let Range { mut start, mut end } = indexes;
        while start < end {
            let middle = start.midpoint(end);
            if self.offset_ns(middle) < offset_ns {
                start = middle + 1;
            } else {
                end = middle;
            }
        }
        start
    }
}

fn ramp_seconds(events: f64, from: f64, to: f64, over: f64) -> f64 {
    let on_ramp = from.midpoint(to) * over;
    if events >= on_ramp {
        over + (events - on_ramp) / to
    } else if events == 0.0 {
        0.0
    } else {
        // The root of `from·t + (to − from)·t² / (2·over) = events`, in the form that is stable when
        // the two rates are close.
        2.0 * events / (from + (from * from + 2.0 * (to - from) * events / over).sqrt())
    }
}

fn burst_seconds(events: f64, base: f64, peak: f64, at: f64, length: f64) -> f64 {
    let (before, during) = (base * at, peak * length);
    if events < before {
        events / base
    } else if events < before + during {
        at + (events - before) / peak
    } else {
        at + length + (events - before - during) / base
    }
}

fn batch_number(index: u64, size: u64, spikes: Option<Spikes>) -> u64 {
    let Some(Spikes { interval, magnitude }) = spikes else { return index / size };
    let (interval, spike_size) = (interval.max(1), size.saturating_mul(magnitude.max(1)));
    let (phase, within) = (index / interval, index % interval);
    let earlier = phase.div_ceil(2) * interval.div_ceil(size) + phase / 2 * interval.div_ceil(spike_size);
    earlier + within / if phase.is_multiple_of(2) { size } else { spike_size }
}

const FORMS: &str = "write 5000, ramp:from=1k,to=9k,over=10s, burst:base=1k,peak=9k,at=5s,for=1s \
                     or periodic:base=1k,peak=9k,every=10s,for=1s";

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim()).map_err(|reason| Error::Usage(format!("{reason}; {FORMS}")))
    }
}

fn parse(text: &str) -> Result<Schedule, String> {
    let (shape, settings) = text.split_once(':').unwrap_or(("", text));
    let schedule = match shape.to_ascii_lowercase().as_str() {
        "" => Schedule::Constant { rate: rate(settings)? },
        "ramp" => {
            let [from, to, over] = values(settings, ["from", "to", "over"])?;
            Schedule::Ramp { from: rate(from)?, to: rate(to)?, over: duration(over)? }
        }
        "burst" => {
            let [base, peak, at, length] = values(settings, ["base", "peak", "at", "for"])?;
            let (at, length) = (duration(at)?, duration(length)?);
            Schedule::Burst { base: rate(base)?, peak: rate(peak)?, at, length }
        }
        "periodic" => {
            let [base, peak, every, length] = values(settings, ["base", "peak", "every", "for"])?;
            let (every, length) = (duration(every)?, duration(length)?);
            if length >= every {
                return Err("a burst must be shorter than its period".into());
            }
            Schedule::Periodic { base: rate(base)?, peak: rate(peak)?, every, length }
        }
        other => return Err(format!("`{other}` is not a shape of load")),
    };
    if schedule.offset_ns(0) == NEVER_NS {
        return Err("this rate sends nothing".into());
    }
    Ok(schedule)
}

/// The values of `name=value,…`, which must set each of `names` once and nothing else.
fn values<'a, const N: usize>(settings: &'a str, names: [&str; N]) -> Result<[&'a str; N], String> {
    let mut values = [""; N];
    for setting in settings.split(',') {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        match names.iter().position(|known| known.eq_ignore_ascii_case(name.trim())) {
            Some(position) if values[position].is_empty() => values[position] = value.trim(),
            _ => return Err(format!("`{setting}` is unknown or repeated")),
        }
    }
    match values.iter().position(|value| value.is_empty()) {
        Some(missing) => Err(format!("`{}` is missing", names[missing])),
        None => Ok(values),
    }
}

fn rate(text: &str) -> Result<f64, String> {
    let (digits, scale) = match (text.strip_suffix(['k', 'K']), text.strip_suffix('M')) {
        (Some(digits), _) => (digits, 1e3),
        (_, Some(digits)) => (digits, 1e6),
        _ => (text, 1.0),
    };
    let rate = digits.parse::<f64>().map(|number| number * scale).ok();
    // `abs` turns -0 into 0, so that dividing by it gives a time in the future.
    rate.filter(|rate| (0.0..=RATE_MAX).contains(rate))
        .map(f64::abs)
        .ok_or_else(|| format!("`{text}` is not a rate from 0 to {RATE_MAX:e} a second"))
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).ok().filter(|time| clock::nanoseconds(*time) < NEVER_NS);
    duration.ok_or_else(|| format!("`{text}` is not a duration such as 500ms or 10s"))
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |duration: &Duration| humantime::format_duration(*duration).to_string().replace(' ', "");
        match self {
            Self::Constant { rate } => write!(out, "{rate}"),
            Self::Ramp { from, to, over } => write!(out, "ramp:from={from},to={to},over={}", time(over)),
            Self::Burst { base, peak, at, length } => {
                write!(out, "burst:base={base},peak={peak},at={},for={}", time(at), time(length))
            }
            Self::Periodic { base, peak, every, length } => {
                write!(out, "periodic:base={base},peak={peak},every={},for={}", time(every), time(length))
            }
            Self::Batches { size, pause, spikes } => {
                write!(out, "{size} every {}", time(pause))?;
                spikes.map_or(Ok(()), |spikes| {
                    write!(out, ", {} times as many in every other {}", spikes.magnitude, spikes.interval)
                })
            }
        }
    }
}
