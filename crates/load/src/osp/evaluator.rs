//! Times the records of the output topic, and keeps a sample of them to compare with the reference.
//!
//! Latency runs from a record's `publishTimestamp`, which is that of its latest input, to the time at which the broker
//! appended it. Where the topic keeps no such time, the record's arrival here stands in if it is read live.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use itertools::Itertools;
use memchr::memmem::Finder;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Timestamp};
use serde_json::{Value, json};

use super::kafka::{Kafka, PAUSE, Reader};
use super::reference::{Comparison, Output, Reference, Sample};
use crate::clock::{self, MILLISECOND_NS, SECOND_NS};
use crate::{Measurement, Result, Series, Statistic, Window};

/// The percentiles of OSPBench's reports.
const PERCENTILES: [&str; 9] = ["p01", "p05", "p25", "p50", "p75", "p95", "p99", "p999", "p99999"];
/// A record whose time is further than this from the first one's is a stray, and would stretch the series.
const SPAN_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// A reader of the output topic, from its beginning.
pub struct Evaluator {
    reader: Reader,
    tally: Tally,
}

struct Tally {
    sample: Sample,
    is_live: bool,
    field: Finder<'static>,
    /// How many outputs had each latency in milliseconds, in each second. Partitions are not read in order of time.
    latencies: BTreeMap<i64, HashMap<i64, u64>>,
    clock: &'static str,
    outputs: u64,
    deletions: u64,
    unreadable: u64,
    sampled: HashMap<Output, u64>,
}

/// What the outputs showed.
#[derive(Debug)]
pub struct Evaluation {
    /// Those within the window, with OSPBench's percentiles for each second.
    pub latency: Measurement,
    /// Counts of all of them, the clock that timed them, and the percentiles in milliseconds.
    pub figures: Value,
}

impl Evaluator {
    /// `is_live` says that the records will be read as they are written.
    pub fn new(kafka: &Kafka, topic: &str, sample: Sample, is_live: bool) -> Result<Self> {
        let tally = Tally {
            sample,
            is_live,
            field: Finder::new(r#""publishTimestamp""#),
            latencies: BTreeMap::new(),
            clock: "none",
            outputs: 0,
            deletions: 0,
            unreadable: 0,
            sampled: HashMap::new(),
        };
        Ok(Self { reader: Reader::new(kafka, &[topic])?, tally })
    }

    /// Reads until `is_over`, which is told how long nothing has come.
    pub fn read_until(&mut self, mut is_over: impl FnMut(Duration) -> bool) -> Result<()> {
        let mut heard = Instant::now();
        loop {
            let silence = match self.reader.poll()? {
                Some(message) => {
                    self.tally.add(&message);
                    heard = Instant::now();
                    Duration::ZERO
                }
                None => heard.elapsed(),
            };
            if is_over(silence) {
                return Ok(());
            }
        }
    }

    /// Reads on until no output of the reference is missing, or none has come for `silence_max`.
    pub fn await_all(&mut self, reference: &Reference, silence_max: Duration) -> Result<Comparison> {
        let mut heard = Instant::now();
        loop {
            let before = self.tally.outputs;
            self.read_until(|silence| silence >= PAUSE)?;
            if self.tally.outputs > before {
                heard = Instant::now();
            }
            let comparison = reference.compare(self);
            if comparison.missing == 0 || heard.elapsed() >= silence_max {
                return Ok(comparison);
            }
        }
    }

    pub(super) fn sampled(&self) -> &HashMap<Output, u64> {
        &self.tally.sampled
    }

    /// The seconds from that of the first output through that of the last.
    pub fn span(&self) -> Option<Window> {
        let (first_s, last_s) = self.tally.latencies.keys().copied().minmax().into_option()?;
        let window = Window::starting_at(first_s.saturating_mul(SECOND_NS)).lasting(SPAN_MAX);
        Some(Window { end_ns: window.end_ns.min((last_s + 1).saturating_mul(SECOND_NS)), ..window })
    }

    /// The last second with an output whose latest input came before `time_ns`, in seconds after that
    /// time. For an engine that was started then, that is how long it took to clear its backlog.
    pub fn catch_up_s(&self, time_ns: i64) -> i64 {
        let start_s = time_ns / SECOND_NS;
        let has_backlog = |(second, latencies): &(&i64, &HashMap<i64, u64>)| {
            latencies.keys().any(|latency_ms| *latency_ms >= (**second + 1 - start_s) * 1000)
        };
        self.tally.latencies.range(start_s..).rfind(has_backlog).map_or(0, |(second, _)| second + 1 - start_s)
    }

    /// The figures of the outputs in `window`, which begins on a whole second.
    pub fn evaluation(&self, window: Window) -> Evaluation {
        let statistics: Vec<Statistic> = PERCENTILES.iter().flat_map(|name| name.parse()).collect();
        let series = Series::with_statistics(window, statistics);
        let mut recorder = series.recorder();
        for (second, latencies) in &self.tally.latencies {
            for (latency_ms, count) in latencies {
                recorder.record(
                    second.saturating_mul(SECOND_NS),
                    latency_ms.saturating_mul(MILLISECOND_NS),
                    *count,
                );
            }
        }
        drop(recorder);
        let (latency, Tally { outputs, deletions, unreadable, clock, .. }) =
            (series.finish(window.end_ns), &self.tally);
        let mut figures = json!({
            "outputs": outputs,
            "outputs_per_sec": latency.rate().round(),
            "deletions": deletions,
            "unreadable_outputs": unreadable,
            "latency_clock": clock,
        });
        for statistic in latency.statistics.iter().filter(|_| latency.latencies.count() > 0) {
            figures[format!("{}_ms", statistic.name())] = json!(statistic.of(&latency.latencies) / 1000);
        }
        Evaluation { latency, figures }
    }
}

impl Tally {
    fn add(&mut self, message: &BorrowedMessage<'_>) {
        let Some(value) = message.payload() else { return self.deletions += 1 };
        let Some(published_ms) = self.published_ms(value) else { return self.unreadable += 1 };
        let time_ms;
        (self.clock, time_ms) = match message.timestamp() {
            Timestamp::LogAppendTime(time_ms) => ("append time", time_ms),
            Timestamp::CreateTime(time_ms) if !self.is_live => ("create time", time_ms),
            _ => ("arrival", clock::now_ns() / MILLISECOND_NS),
        };
        let latencies = self.latencies.entry(time_ms.div_euclid(1000)).or_default();
        *latencies.entry(time_ms.saturating_sub(published_ms)).or_default() += 1;
        self.outputs += 1;
        if let Some(key) = message.key().filter(|key| self.sample.has(key)) {
            *self.sampled.entry(Output::parse(key, published_ms, value)).or_default() += 1;
        }
    }

    /// Unix milliseconds, as a number or a string, or RFC 3339. Parsing all of each record would take the engine's cores.
    fn published_ms(&self, value: &[u8]) -> Option<i64> {
        let rest = &value[self.field.find(value)? + self.field.needle().len()..];
        let rest = &rest[rest.iter().position(|byte| !b": \t\"".contains(byte))?..];
        let time = str::from_utf8(&rest[..memchr::memchr3(b'"', b',', b'}', rest)?]).ok()?.trim_end();
        time.parse()
            .ok()
            .or_else(|| Some(chrono::DateTime::parse_from_rfc3339(time).ok()?.timestamp_millis()))
    }
}
