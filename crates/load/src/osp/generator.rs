//! OSPBench's generator: one source minute each second, ten times over, under more keys the higher the volume.
//!
//! The original has three threads that each send two lines every 5 ms. Here one thread sends all three's, on an absolute
//! schedule of such ticks. A record carries the time of its tick, which a broker with `LogAppendTime` replaces.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use chrono::{Local, TimeZone};
use itertools::iproduct;
use serde_json::json;

use super::kafka::{Kafka, Topics, Writer};
use super::readings::{Reading, Readings};
use super::{FAULT, Quantity};
use crate::clock::{self, MILLISECOND_NS, SECOND_NS};
use crate::report::Run;
use crate::text::rounded;
use crate::{Error, Measurement, Pace, Pacer, Result, Schedule, Series, Window, generator_fault};

const THREADS: u64 = 3;
const TICK_MS: u64 = 5;
const TICKS_PER_BATCH: u64 = 20;
const TICKS_PER_SECOND: u64 = 200;

/// How the volume changes over a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It does not.
    Constant,
    /// It is 0 after this many seconds.
    SingleBurst(u64),
    /// It is 0 but for every tenth second, all of whose messages are due at its start.
    PeriodicBurst,
    /// It is constant, but in this second the first thread of the first publisher sends `flowERROR`.
    FaultyEvent(u64),
}

/// One publisher of OSPBench.
#[derive(Clone, Debug)]
pub struct Generator {
    /// What it plays.
    pub readings: Readings,
    /// `DATA_VOLUME`.
    pub volume: u64,
    /// `PUBLISHER_NB`, which keeps its keys apart from other publishers'.
    pub publisher: u32,
    /// `MODE`.
    pub shape: Shape,
    /// Whether to leave out the speeds.
    pub is_flow_only: bool,
    /// The length of the run.
    pub duration_s: u64,
}

/// What a generator sent.
#[derive(Debug)]
pub struct Generated {
    /// All messages, those of the warm-up included.
    pub messages: u64,
    /// From each message's time until the producer took it.
    pub delay: Measurement,
    /// How much of that was the generator's own fault, for each tick.
    pub lag: Measurement,
}

impl Generated {
    /// Its part of a report, which is invalid if it lagged over `lag_max`.
    pub fn to_run(&self, name: String, lag_max: Duration) -> Run {
        Run {
            invalid: generator_fault(&self.lag, lag_max),
            series: vec![("send_delay", self.delay.clone()), ("generator_lag", self.lag.clone())],
            ..Run::new(
                name,
                json!({ "inputs": self.messages, "inputs_per_sec": rounded(self.delay.rate(), 1) }),
            )
        }
    }
}

impl Generator {
    /// How often each line is sent at `volume`.
    fn copies(volume: u64) -> u64 {
        (volume + 1) / 3 + 1
    }

    /// The messages of the first second, were it sent at `volume`.
    pub fn rate_at(&self, volume: u64) -> u64 {
        let lines = self.readings.played_in(0).iter().filter(|reading| self.sends(reading)).count() as u64;
        lines * THREADS * (TICKS_PER_SECOND / TICKS_PER_BATCH) * Self::copies(volume)
    }

    /// The volume whose rate is nearest to `rate`.
    pub fn volume_for(&self, rate: f64) -> u64 {
        ((rate / self.rate_at(0).max(1) as f64).round() as u64).saturating_sub(1) * 3
    }

    /// The whole second on which a run begins if it is asked for now.
    pub fn next_start_ns() -> i64 {
        (clock::now_ns() / SECOND_NS + 1) * SECOND_NS
    }

    /// Sends the run in real time from `start_ns`, and returns when the broker has all of it.
    pub fn send(&self, kafka: &Kafka, topics: &Topics, start_ns: i64, warmup: Duration) -> Result<Generated> {
        let writer = Writer::new(kafka)?;
        let window = Window::starting_at(start_ns).after(warmup);
        let (delay, lag) = (Series::new(window), Series::new(window));
        let schedule = Some(Schedule::Constant { rate: TICKS_PER_SECOND as f64 });
        let pace = Pace { schedule, count: Some(self.duration_s * TICKS_PER_SECOND), ..Pace::default() };
        let (mut pacer, mut delays, mut messages) =
            (Pacer::new(pace, start_ns, lag.recorder()), delay.recorder(), 0);
        while let Some(Range { start: tick, .. }) = pacer.wait(1) {
            let (due_ns, began_ns, before) = (pacer.time_ns(tick), clock::now_ns(), messages);
            let mut blocked_ns = 0;
            self.tick(tick, due_ns / MILLISECOND_NS, |quantity, key, value| {
                let topic = if quantity == Quantity::Flow { &topics.flow } else { &topics.speed };
                blocked_ns +=
                    writer.send(topic, key.as_bytes(), value.as_bytes(), Some(due_ns / MILLISECOND_NS))?;
                messages += 1;
                Ok(())
            })?;
            writer.check()?;
            let now_ns = clock::now_ns();
            pacer.excuse(if self.is_burst(tick / TICKS_PER_SECOND) { now_ns - began_ns } else { blocked_ns });
            delays.record(now_ns, now_ns - due_ns, messages - before);
        }
        let end_ns = clock::now_ns();
        drop((pacer, delays));
        writer.finish()?;
        Ok(Generated { messages, delay: delay.finish(end_ns), lag: lag.finish(end_ns) })
    }

    /// Writes the run at once to `flow.jsonl` and `speed.jsonl`, and says how many lines those are. A line is a message
    /// with its key in `measurementId` and its time in `publishTimestamp`.
    pub fn write(&self, folder: &Path, start_ms: i64) -> Result<u64> {
        let failure = || Error::io(format!("write to {}", folder.display()));
        fs::create_dir_all(folder).map_err(failure())?;
        let create = |name| File::create(folder.join(name)).map(BufWriter::new).map_err(failure());
        let (mut files, mut lines) = ([create("flow.jsonl")?, create("speed.jsonl")?], 0);
        for tick in 0..self.duration_s * TICKS_PER_SECOND {
            let time_ms = start_ms + (tick * TICK_MS).cast_signed();
            self.tick(tick, time_ms, |quantity, key, value| {
                let file = &mut files[quantity as usize];
                lines += 1;
                let written = match value.strip_prefix('{') {
                    Some(rest) => writeln!(
                        file,
                        r#"{{"measurementId":{},"publishTimestamp":{time_ms},{rest}"#,
                        json!(key)
                    ),
                    None => writeln!(file, "{value}"),
                };
                written.map_err(|cause| failure()(cause))
            })?;
        }
        files.iter_mut().try_for_each(Write::flush).map_err(failure())?;
        Ok(lines)
    }

    fn sends(&self, reading: &Reading) -> bool {
        !self.is_flow_only || reading.quantity == Quantity::Flow
    }

    fn is_burst(&self, second: u64) -> bool {
        self.shape == Shape::PeriodicBurst && second % 10 == 9
    }

    /// Gives the topic, the key and the value of each message that is due at a tick.
    fn tick(
        &self,
        tick: u64,
        time_ms: i64,
        mut send: impl FnMut(Quantity, &str, &str) -> Result<()>,
    ) -> Result<()> {
        let (second, step) = (tick / TICKS_PER_SECOND, tick % TICKS_PER_SECOND);
        let (volume, steps) = match self.shape {
            _ if self.is_burst(second) => (self.volume, 0..if step == 0 { TICKS_PER_SECOND } else { 0 }),
            Shape::PeriodicBurst => (0, step..step + 1),
            Shape::SingleBurst(length_s) if second >= length_s => (0, step..step + 1),
            _ => (self.volume, step..step + 1),
        };
        let is_faulty = self.shape == Shape::FaultyEvent(second) && self.publisher == 1;
        let time = Local.timestamp_opt((time_ms + 500).div_euclid(1000), 0).single().unwrap_or_default();
        let (time, minute) = (time.format("%F %T").to_string(), self.readings.played_in(second));
        // A minute of over 40 lines would not fit into its batch at two a tick.
        let lines_per_tick = 2 * minute.len().div_ceil(2 * TICKS_PER_BATCH as usize);
        let (mut key, mut digits) = (String::new(), itoa::Buffer::new());
        for step in steps {
            let lines =
                minute.chunks(lines_per_tick).nth((step % TICKS_PER_BATCH) as usize).unwrap_or_default();
            for (reading, thread) in iproduct!(lines.iter().filter(|reading| self.sends(reading)), 0..THREADS)
            {
                let value = reading.around_time.join(&time);
                let prefix = format!("{thread}{}{}", self.publisher, step / TICKS_PER_BATCH);
                for copy in 0..Self::copies(volume) {
                    if is_faulty && thread == 0 {
                        send(Quantity::Flow, FAULT, FAULT)?;
                    } else {
                        key.clear();
                        key.extend([&prefix, digits.format(copy), &reading.location]);
                        send(reading.quantity, &key, &value)?;
                    }
                }
            }
        }
        Ok(())
    }
}
