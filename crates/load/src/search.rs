//! The search for sustainable throughput: the highest rate at which latency does not keep rising.
//!
//! A system that falls short of its input by a fraction *f* gains *f* seconds of latency each second.
//! So the slope of latency judges a rate, whatever the system's latency is when it keeps up.

use serde::Serialize;

use crate::Measurement;

/// Latency that gains more than this many seconds each second is rising.
pub const SLOPE_MAX: f64 = 0.01;
/// The search ends when its bounds are within this factor.
const PRECISION: f64 = 1.05;
const PROBES_MAX: usize = 24;
const RATE_MIN: f64 = 1.0;

/// What a run at one rate showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Latency was level.
    Sustained,
    /// The system fell behind.
    Overloaded,
    /// The generator fell behind, so the run says nothing of the system.
    GeneratorLimited,
}

/// One run of a search.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Probe {
    /// Events per second.
    pub rate: f64,
    /// What came of it.
    pub verdict: Verdict,
}

/// The result of a search.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    /// The highest rate that was sustained, if any was.
    pub sustainable_rate: Option<f64>,
    /// The verdict on the lowest rate that was not. Unless it is [`Verdict::Overloaded`], the system
    /// may sustain more than `sustainable_rate`.
    pub limit: Option<Verdict>,
    /// Every run, in order.
    pub probes: Vec<Probe>,
}

impl Outcome {
    /// The result of runs at any rates.
    pub fn of(probes: Vec<Probe>) -> Self {
        let (passed, failed): (Vec<&Probe>, Vec<_>) =
            probes.iter().partition(|probe| probe.verdict == Verdict::Sustained);
        let sustainable_rate = passed.iter().map(|probe| probe.rate).reduce(f64::max);
        let above = failed.into_iter().filter(|probe| Some(probe.rate) > sustainable_rate);
        let limit = above.min_by(|a, b| a.rate.total_cmp(&b.rate)).map(|probe| probe.verdict);
        Self { sustainable_rate, limit, probes }
    }
}

/// Seconds of median latency gained each second; `None` without samples in two different seconds.
///
/// It is the median slope between seconds that are half the run apart, so one stall does not tilt it.
pub fn latency_slope(latency: &Measurement) -> Option<f64> {
    let seconds = latency.seconds.iter().enumerate().filter(|(_, second)| second.summary.total_count > 0);
    let points: Vec<_> =
        seconds.map(|(time_s, second)| (time_s as f64, second.summary.p50 as f64 / 1e6)).collect();
    let later = points.get((points.len() / 2).max(1)..)?;
    let mut slopes: Vec<_> = points.iter().zip(later).map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)).collect();
    slopes.sort_by(f64::total_cmp);
    slopes.get(slopes.len() / 2).copied()
}

/// Whether latency stayed level. A run too short or too empty to tell did not.
pub fn is_level(latency: &Measurement) -> bool {
    latency_slope(latency).is_some_and(|slope| slope <= SLOPE_MAX)
}

/// Doubles or halves `start_rate` until the limit lies between two runs, then bisects to within 5%.
pub fn highest_rate<E>(
    start_rate: f64,
    mut run: impl FnMut(f64) -> Result<Verdict, E>,
) -> Result<Outcome, E> {
    let mut outcome = Outcome::default();
    let mut failed_rate = None;
    let mut rate = start_rate.round().max(RATE_MIN);
    while outcome.probes.len() < PROBES_MAX && outcome.probes.iter().all(|probe| probe.rate != rate) {
        let verdict = run(rate)?;
        outcome.probes.push(Probe { rate, verdict });
        if verdict == Verdict::Sustained {
            outcome.sustainable_rate = Some(rate);
        } else {
            (failed_rate, outcome.limit) = (Some(rate), Some(verdict));
        }
        let next_rate = match (outcome.sustainable_rate, failed_rate) {
            (Some(low), Some(high)) if high <= low * PRECISION => break,
            (Some(low), Some(high)) => (low * high).sqrt(),
            (Some(_), None) => rate * 2.0,
            (None, _) => rate / 2.0,
        };
        rate = next_rate.round().max(RATE_MIN);
    }
    Ok(outcome)
}
