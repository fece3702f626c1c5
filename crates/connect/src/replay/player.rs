//! Sends the lines of a recording when they are due.
//!
//! When a line is due depends on its number or its timestamp alone, never on when the one before it went. So delays
//! do not add up: what falls due during a slow send goes out together in the next.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bifrons::live::Clock;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::recording::{Chunk, Line, Recording, Times};
use super::{Audience, Event};
use crate::error::{Result, invalid};

/// How long a replay that is stopped waits for what it has sent to be acknowledged.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// Later than anyone waits, and early enough for any clock to count to.
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// When events are due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// This many a second. At 0, as many as the destination takes.
    Rate(f64),
    /// As their timestamps say, this many times faster.
    Speed(f64),
}

impl Pace {
    /// The one that was asked for. With neither, times that are shifted to now keep pace with the clock.
    pub fn choose(
        rate: Option<f64>,
        speed: Option<f64>,
        shifts_to_now: bool,
        default_rate: f64,
    ) -> Result<Self> {
        match (rate, speed) {
            (Some(_), Some(_)) => Err(invalid!("give a rate or a speed, not both")),
            (Some(rate), None) => Ok(Self::Rate(rate)),
            (None, Some(speed)) => Ok(Self::Speed(speed)),
            (None, None) => Ok(if shifts_to_now { Self::Speed(1.0) } else { Self::Rate(default_rate) }),
        }
    }
}

/// How a recording is played.
#[derive(Clone, Copy, Debug)]
pub struct Playback {
    /// When events are due.
    pub pace: Pace,
    /// Starts over at the end, with the times advanced so that each pass follows the one before.
    pub loops: bool,
    /// Writes the time of sending into each line that has none. Otherwise its receiver gives it one.
    pub adds_timestamps: bool,
    /// Moves all timestamps by the same amount, so that the earliest is the moment at which the replay starts.
    pub shifts_to_now: bool,
}

impl Playback {
    /// Refuses a pace at which `recording` cannot be played.
    pub fn check(&self, recording: &Recording) -> Result<()> {
        match self.pace {
            Pace::Rate(rate) if !(rate >= 0.0 && rate.is_finite()) => {
                Err(invalid!("the rate must be 0 or more"))
            }
            Pace::Speed(speed) if !(speed > 0.0 && speed.is_finite()) => {
                Err(invalid!("the speed must be above 0"))
            }
            Pace::Speed(_) if recording.times().is_none() => {
                Err(invalid!("no event has a time to set the pace by: give a rate"))
            }
            _ => Ok(()),
        }
    }

    /// Whether shifted timestamps will get so far ahead of the clock that they move no watermark.
    pub fn outruns_the_clock(&self, recording: &Recording) -> bool {
        let Some(times) = recording.times().filter(|_| self.shifts_to_now) else { return false };
        let period_secs = times.period_ms() as f64 / 1000.0;
        let pass_secs = match self.pace {
            Pace::Rate(0.0) => 0.0,
            Pace::Rate(rate) => recording.events() as f64 / rate,
            Pace::Speed(speed) => period_secs / speed,
        };
        period_secs - pass_secs > if self.loops { 0.0 } else { 60.0 }
    }
}

/// How far a replay has come.
#[derive(Debug, Default)]
pub struct Progress {
    /// The events that have fallen due.
    pub read: AtomicU64,
    /// Those of them that the destination has acknowledged.
    pub sent: AtomicU64,
}

pub(super) struct Player<'a> {
    pub audience: Box<dyn Audience>,
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
    pub clock: Clock,
}

/// What gives a line the time to send it.
struct Schedule {
    playback: Playback,
    times: Option<Times>,
    start: Instant,
    media_type: &'static str,
}

impl Player<'_> {
    /// Returns at the end, or soon after `stop` is cancelled.
    pub async fn play(mut self, recording: Recording, playback: Playback) -> Result<()> {
        let (times, stop) = (recording.times(), self.stop);
        let shift_ms = times
            .filter(|_| playback.shifts_to_now)
            .map_or(0, |times| self.clock.now_ms() - times.earliest_ms);
        let schedule =
            Schedule { playback, times, start: Instant::now(), media_type: recording.media_type() };
        let mut chunks = recording.read(playback.loops, shift_ms);
        let play = async {
            while let Some(Some(chunk)) = stop.run_until_cancelled(chunks.recv()).await {
                self.play_chunk(&schedule, chunk?).await?;
            }
            self.audience.close().await;
            Ok(())
        };
        tokio::select! {
            outcome = play => outcome,
            () = async { stop.cancelled().await; tokio::time::sleep(STOP_GRACE).await } => Ok(()),
        }
    }

    async fn play_chunk(&mut self, schedule: &Schedule, Chunk { pass, lines }: Chunk) -> Result<()> {
        let mut lines = &lines[..];
        while let Some(first) = lines.first()
            && !self.stop.is_cancelled()
        {
            let (index, now) = (self.progress.read.load(Relaxed), Instant::now());
            let due =
                lines.iter().zip(index..).take_while(|(line, index)| schedule.due(line, *index, pass) <= now);
            let now_ms = self.clock.now_ms();
            let stamp_ms = Some(now_ms).filter(|_| schedule.playback.adds_timestamps);
            let messages: Vec<_> = due.map(|(line, _)| line.event(stamp_ms)).collect();
            if messages.is_empty() {
                tokio::select! {
                    () = tokio::time::sleep_until(schedule.due(first, index, pass)) => {}
                    () = self.stop.cancelled() => {}
                    // The next send connects again.
                    _ = self.audience.idle() => {}
                }
            } else {
                lines = &lines[messages.len()..];
                self.send(messages, schedule.media_type).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, events: Vec<Event>, media_type: &'static str) -> Result<()> {
        let count = events.len() as u64;
        self.progress.read.fetch_add(count, Relaxed);
        self.audience.push(events, media_type);
        if self.audience.flush_patiently(self.progress.sent.load(Relaxed) > 0, self.stop).await? {
            self.progress.sent.fetch_add(count, Relaxed);
        }
        Ok(())
    }
}

impl Schedule {
    /// When the event of this number, counted from 0 over all passes, is to be sent.
    fn due(&self, line: &Line, index: u64, pass: i64) -> Instant {
        let offset_secs = match (self.playback.pace, line.time_ms.zip(self.times)) {
            (Pace::Rate(0.0), _) | (Pace::Speed(_), None) => 0.0,
            (Pace::Rate(rate), _) => index as f64 / rate,
            (Pace::Speed(speed), Some((time_ms, times))) => {
                (time_ms - times.earliest_ms).saturating_add(times.advance_ms(pass)) as f64 / 1000.0 / speed
            }
        };
        self.start + Duration::from_secs_f64(offset_secs.clamp(0.0, NEVER.as_secs_f64()))
    }
}
