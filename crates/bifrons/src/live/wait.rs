//! What a query that has done all it can waits for, and how it says so. This is pure.

use bifrons_engine::{Emission, Plan, Span, Window};

use super::due::{Cause, Input, Limit, States};
use super::feed::Interest;
use super::late;
use super::progress::Progress;
use super::status::Silence;

/// While only the clock moves the watermark, a query with instants closer than this takes several at a time.
const TICK_MS: i64 = 20;

pub(super) struct Wait<'a> {
    pub inputs: &'a [Input],
    pub states: &'a States,
    pub progress: &'a Progress,
    pub limit: Limit<'a>,
    /// The next instant, unless it takes another event for there to be one.
    pub next_ms: Option<i64>,
    pub plan: &'a Plan,
}

impl Wait<'_> {
    /// What of `stream` may make the next instant due, or an earlier one stale.
    pub fn interest(&self, stream: &str) -> Interest {
        let Limit { input, cause, .. } = self.limit;
        let needed = |next_ms: i64| match input.window {
            Window::Fixed(times) => next_ms.min(times.until),
            Window::Sliding(_) => next_ms.saturating_sub(input.lag_ms()),
        };
        let events_before_ms = match self.next_ms {
            _ if self.plan.emission() == Emission::Early => i64::MAX,
            None if self.drivers().any(|driver| driver.stream == stream) => i64::MAX,
            // The next revision is planned already, and will take in what comes until then.
            _ if !self.progress.stale.is_empty() => i64::MIN,
            _ => late::on_time_from(self.progress, self.inputs, stream),
        };
        let is_awaited = cause != Cause::Load && input.stream == stream;
        Interest {
            events_before_ms,
            events: None,
            watermark_ms: self.next_ms.filter(|_| is_awaited).map(needed),
        }
    }

    /// When the clock alone may make the next instant due.
    pub fn wake_at_ms(&self, now_ms: i64) -> Option<i64> {
        let next_ms = self.next_ms?;
        let reached_at = |driver: &Input| {
            let watermark_ms = self.states[&driver.stream].reading.watermark_ms?;
            Some(now_ms.saturating_add(next_ms.saturating_sub(driver.lag_ms()).saturating_sub(watermark_ms)))
        };
        match self.limit.cause {
            Cause::Load => None,
            Cause::Source => self.states[&self.limit.input.stream].reading.idle_at_ms,
            Cause::Clock => {
                let is_fine = self.plan.schedule().instants(Span::ALWAYS).step_ms() < TICK_MS;
                let earliest_ms = if is_fine { now_ms.saturating_add(TICK_MS) } else { i64::MIN };
                self.drivers().filter_map(reached_at).min().map(|time_ms| time_ms.max(earliest_ms))
            }
        }
    }

    /// `had_rows` tells of the latest instant, once one has been evaluated.
    pub fn silence(&self, had_rows: Option<bool>) -> Silence {
        let Limit { input, cause, .. } = self.limit;
        let stream = input.stream.clone();
        match self.next_ms {
            Some(_) if cause == Cause::Load || !input.drives && input.is_history() => {
                Silence::History { stream }
            }
            _ if had_rows == Some(false) => Silence::NoMatches,
            Some(instant_ms) => Silence::Watermark { stream, instant_ms },
            None => Silence::NoEvents,
        }
    }

    fn drivers(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| input.drives)
    }
}
