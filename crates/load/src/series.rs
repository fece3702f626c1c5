//! Latencies over time, recorded by many threads without a shared lock on the hot path.
//!
//! A sample belongs to the second in which it was taken, by its own timestamp. Samples outside the
//! [`Window`] count nowhere, so throughput and percentiles always describe the same events, whenever
//! the threads notice that the run is over. Each [`Recorder`] hands in its histogram once a second. A
//! second that all recorders have left shrinks to a few numbers, which keeps long runs small.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::clock::{self, SECOND_NS};
use crate::{Latencies, Statistic, Summary};

/// The measured part of a run: `[start_ns, end_ns)`, as read from [`clock::now_ns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The end of the warm-up.
    pub start_ns: i64,
    /// The instant at which the timer fires.
    pub end_ns: i64,
}

impl Window {
    /// A window without an end.
    pub fn starting_at(start_ns: i64) -> Self {
        Self { start_ns, end_ns: i64::MAX }
    }

    /// The same window without its first `warmup`.
    pub fn after(self, warmup: Duration) -> Self {
        Self { start_ns: self.start_ns.saturating_add(clock::nanoseconds(warmup)), ..self }
    }

    /// The same window, ending `duration` after its start.
    pub fn lasting(self, duration: Duration) -> Self {
        Self { end_ns: self.start_ns.saturating_add(clock::nanoseconds(duration)), ..self }
    }

    /// Whether a sample taken at `time_ns` counts.
    pub fn contains(self, time_ns: i64) -> bool {
        (self.start_ns..self.end_ns).contains(&time_ns)
    }
}

/// What happened in one second.
#[derive(Clone, Debug, Default)]
pub struct Second {
    /// Its samples.
    pub summary: Summary,
    /// The value of each of [`Measurement::statistics`].
    pub statistics_us: Vec<u64>,
    /// Its errors.
    pub errors: u64,
}

/// A finished series.
#[derive(Clone, Debug, Default)]
pub struct Measurement {
    /// Every sample in the window.
    pub latencies: Latencies,
    /// Every error in the window.
    pub errors: u64,
    /// How long the window lasted.
    pub duration_s: f64,
    /// Each second of the window. The last may be partial.
    pub seconds: Vec<Second>,
    /// The extra figures kept for each second.
    pub statistics: Vec<Statistic>,
}

impl Measurement {
    /// Samples per second.
    pub fn rate(&self) -> f64 {
        if self.duration_s > 0.0 { self.latencies.count() as f64 / self.duration_s } else { 0.0 }
    }
}

#[derive(Default)]
struct Samples {
    latencies: Latencies,
    errors: u64,
}

#[derive(Default)]
struct Collector {
    closed: Measurement,
    open: BTreeMap<usize, Samples>,
    /// The second that each recorder is in.
    positions: Vec<usize>,
}

impl Collector {
    fn close_before(&mut self, end: usize) {
        for second in self.closed.seconds.len()..end {
            let Samples { latencies, errors } = self.open.remove(&second).unwrap_or_default();
            let statistics_us =
                self.closed.statistics.iter().map(|statistic| statistic.of(&latencies)).collect();
            self.closed.seconds.push(Second { summary: latencies.summary(), statistics_us, errors });
            self.closed.latencies.merge(&latencies);
            self.closed.errors += errors;
        }
    }
}

/// One kind of latency in one run.
pub struct Series {
    window: Window,
    collector: Arc<Mutex<Collector>>,
}

impl Series {
    /// A series that keeps the samples taken in `window`.
    pub fn new(window: Window) -> Self {
        Self::with_statistics(window, Vec::new())
    }

    /// A series that also keeps `statistics` for each second.
    pub fn with_statistics(window: Window, statistics: Vec<Statistic>) -> Self {
        let closed = Measurement { statistics, ..Measurement::default() };
        Self { window, collector: Arc::new(Mutex::new(Collector { closed, ..Collector::default() })) }
    }

    /// A recorder for one thread. Make them all before the run starts.
    pub fn recorder(&self) -> Recorder {
        let mut collector = self.collector.lock();
        let (id, second) = (collector.positions.len(), collector.closed.seconds.len());
        collector.positions.push(second);
        let collector = Arc::clone(&self.collector);
        Recorder { window: self.window, collector, id, second, samples: Samples::default() }
    }

    /// The result of a run that ended at `end_ns`, or with its window if that was earlier.
    ///
    /// # Panics
    /// If a recorder is still alive, since its samples would be missing.
    pub fn finish(self, end_ns: i64) -> Measurement {
        let mut collector = Arc::into_inner(self.collector).expect("all recorders are dropped").into_inner();
        let duration_ns = end_ns.min(self.window.end_ns).saturating_sub(self.window.start_ns).max(0);
        let recorded = collector.open.last_key_value().map_or(0, |(second, _)| second + 1);
        let seconds = duration_ns.unsigned_abs().div_ceil(SECOND_NS as u64) as usize;
        collector.close_before(seconds.max(recorded));
        let mut measurement = collector.closed;
        // Recorders may have idled on after the end.
        let is_idle = |second: &Second| second.summary.total_count + second.errors == 0;
        while measurement.seconds.len() > seconds
            && measurement.seconds.pop_if(|last| is_idle(last)).is_some()
        {}
        measurement.duration_s = clock::seconds(duration_ns);
        measurement
    }
}

/// One thread's histogram in a [`Series`]. Dropping it hands in the last samples.
pub struct Recorder {
    window: Window,
    collector: Arc<Mutex<Collector>>,
    id: usize,
    second: usize,
    samples: Samples,
}

impl Recorder {
    /// Records `count` samples of `latency_ns` that were taken at `now_ns`.
    pub fn record(&mut self, now_ns: i64, latency_ns: i64, count: u64) {
        if self.advance(now_ns) {
            self.samples.latencies.record(latency_ns, count);
        }
    }

    /// Records `count` errors that happened at `now_ns`.
    pub fn record_errors(&mut self, now_ns: i64, count: u64) {
        if self.advance(now_ns) {
            self.samples.errors += count;
        }
    }

    /// Moves on to `now_ns`, and says whether that is in the window. A thread that records nothing
    /// for long should call this, or the other threads' seconds stay at full size until it does.
    pub fn advance(&mut self, now_ns: i64) -> bool {
        if !self.window.contains(now_ns) {
            return false;
        }
        let second = ((now_ns - self.window.start_ns) / SECOND_NS) as usize;
        if second > self.second {
            self.hand_in(second);
        }
        true
    }

    fn hand_in(&mut self, next_second: usize) {
        let Samples { latencies, errors } = mem::take(&mut self.samples);
        let mut collector = self.collector.lock();
        if latencies.count() + errors > 0 {
            let merged = collector.open.entry(self.second).or_default();
            merged.latencies.merge(&latencies);
            merged.errors += errors;
        }
        (self.second, collector.positions[self.id]) = (next_second, next_second);
        if let Some(slowest) = collector.positions.iter().copied().filter(|second| *second != GONE).min() {
            collector.close_before(slowest);
        }
    }
}

/// The position of a recorder that has been dropped.
const GONE: usize = usize::MAX;

impl Drop for Recorder {
    fn drop(&mut self) {
        self.hand_in(GONE);
    }
}
