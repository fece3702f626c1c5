//! Releases a schedule's events when they are due, and tells whose fault it is when they are late.
//!
//! Beside the real clock the pacer keeps an *unblocked* one: where the generator would be if the
//! system under test had never made it wait. The generator's **lag** is how far that clock is behind
//! the schedule. Backpressure therefore raises latency but not lag, while a generator that is too
//! slow, or is not given the processor, raises both.

use std::{ops::Range, thread, time::Duration};

use crate::clock::{self, MILLISECOND_NS};
use crate::{Measurement, Recorder, Schedule, text};

/// How fast and for how long to send. The first limit that is reached ends the run.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    /// When events are due. Without one, each is due as soon as the generator could make it.
    pub schedule: Option<Schedule>,
    /// The most events to send.
    pub count: Option<u64>,
    /// Only events due within this time are sent.
    pub duration: Option<Duration>,
    /// How long events may gather into one batch.
    pub tick: Duration,
}

impl Pace {
    /// How many events the run holds, as far as that is known in advance.
    pub fn total(&self) -> u64 {
        let scheduled = self.schedule.as_ref().map(|schedule| schedule.count_before(self.duration_ns()));
        self.count.into_iter().chain(scheduled).min().unwrap_or(u64::MAX)
    }

    fn duration_ns(&self) -> i64 {
        self.duration.map_or(i64::MAX, clock::nanoseconds)
    }
}

/// What a generator should do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send the events with these indexes.
    Send(Range<u64>),
    /// Ask again at this time.
    Wait(i64),
    /// The run is over.
    Done,
}

/// One generator's position in its schedule. Time is an input, so any runtime can drive it.
pub struct Pacer {
    pace: Pace,
    total: u64,
    next: u64,
    start_ns: i64,
    polled_ns: i64,
    released_ns: i64,
    unblocked_ns: i64,
    lag: Recorder,
}

impl Pacer {
    /// A pacer whose first event is due at `start_ns`, and which records its lag in `lag`.
    pub fn new(pace: Pace, start_ns: i64, lag: Recorder) -> Self {
        let total = pace.total();
        Self {
            pace,
            total,
            next: 0,
            start_ns,
            polled_ns: start_ns,
            released_ns: 0,
            unblocked_ns: start_ns,
            lag,
        }
    }

    /// Releases up to `batch_max` events that are due at `now_ns`.
    pub fn poll(&mut self, now_ns: i64, batch_max: u64) -> Step {
        self.unblocked_ns += now_ns - self.polled_ns;
        self.polled_ns = now_ns;
        if self.next >= self.total {
            let end_ns = self.end_ns();
            return if now_ns < end_ns { Step::Wait(end_ns) } else { Step::Done };
        }
        let mut events = self.next..self.total.min(self.next.saturating_add(batch_max.max(1)));
        if let Some(schedule) = &self.pace.schedule {
            let (first_ns, full_ns) = (self.time_ns(events.start), self.time_ns(events.end - 1));
            let tick_ns = self.released_ns.saturating_add(clock::nanoseconds(self.pace.tick));
            let release_ns = first_ns.max(tick_ns.min(full_ns));
            if now_ns < release_ns {
                return Step::Wait(release_ns);
            }
            events.end = schedule.first_from(now_ns - self.start_ns + 1, events.start + 1..events.end);
            // The whole batch is charged with the lag of its oldest event.
            self.lag.record(now_ns, (self.unblocked_ns - first_ns).max(0), events.end - events.start);
            self.unblocked_ns = self.unblocked_ns.max(self.time_ns(events.end - 1));
        } else if now_ns - self.start_ns >= self.pace.duration_ns() {
            return Step::Done;
        }
        (self.next, self.released_ns) = (events.end, now_ns);
        Step::Send(events)
    }

    /// Sleeps until events are due and releases up to `batch_max` of them; `None` at the end.
    pub fn wait(&mut self, batch_max: u64) -> Option<Range<u64>> {
        loop {
            match self.poll(clock::now_ns(), batch_max) {
                Step::Send(events) => return Some(events),
                Step::Wait(time_ns) => thread::sleep(clock::until(time_ns)),
                Step::Done => return None,
            }
        }
    }

    /// Notes that the system under test made the generator wait for `blocked_ns` since the last poll.
    pub fn excuse(&mut self, blocked_ns: i64) {
        self.unblocked_ns -= blocked_ns.max(0);
    }

    /// The time that the event `index` carries, and from which its latency is measured.
    pub fn time_ns(&self, index: u64) -> i64 {
        match &self.pace.schedule {
            Some(schedule) => self.start_ns.saturating_add(schedule.offset_ns(index)),
            None => self.unblocked_ns,
        }
    }

    /// Cuts a batch into runs of events that share a millisecond, each with that Unix time.
    pub fn milliseconds(&self, mut events: Range<u64>) -> impl Iterator<Item = (Range<u64>, i64)> {
        std::iter::from_fn(move || {
            let first = events.next()?;
            let time_ms = self.time_ns(first) / MILLISECOND_NS;
            events.start = self.pace.schedule.as_ref().map_or(events.end, |schedule| {
                schedule.first_from((time_ms + 1) * MILLISECOND_NS - self.start_ns, events.clone())
            });
            Some((first..events.start, time_ms))
        })
    }

    /// A constant run lasts through its last event's interval, so that count ÷ time is its rate.
    fn end_ns(&self) -> i64 {
        match &self.pace.schedule {
            Some(schedule @ Schedule::Constant { .. }) => {
                self.start_ns.saturating_add(schedule.offset_ns(self.total).min(self.pace.duration_ns()))
            }
            _ => self.start_ns,
        }
    }
}

/// Why a run is invalid, if the generator was its limit: more than 1% of events lagged over `lag_max`.
pub fn generator_fault(lag: &Measurement, lag_max: Duration) -> Option<String> {
    let (lag_us, lag_max_us) = (lag.latencies.quantile_us(0.99), clock::nanoseconds(lag_max) as u64 / 1000);
    (lag_us > lag_max_us).then(|| {
        format!(
            "the generator was the limit: its own lag reached {} at p99, and --max-lag is {}",
            text::duration(lag_us),
            text::duration(lag_max_us)
        )
    })
}
