//! Which instants of a query are due, given the watermarks of its streams. This is pure.
//!
//! Streams combine as sources do. Every active stream must have passed what its windows read, and an idle one
//! holds nothing back, so a history that gets no more events is ready. When no driving stream is active, the
//! query runs on with the one that is furthest.

use std::collections::BTreeMap;

use bifrons_engine::{Plan, Sliding, Window};
use itertools::Itertools;

use super::watermark::Reading;
use crate::graphs::STATIC_STREAM;

/// A window that a plan reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Input {
    pub stream: String,
    pub window: Window,
    /// Whether its events decide the first and the last instant.
    pub drives: bool,
    /// Whether some window of its stream does.
    stream_drives: bool,
    /// Whether an event still matters when it has left the window.
    pub recalls: bool,
}

impl Input {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let read = plan.reaches().iter().filter(|reach| reach.stream != STATIC_STREAM);
        let windows = read.clone().map(|reach| (reach.stream.clone(), reach.window));
        let mut inputs = Self::of(&plan.schedule().drivers, windows);
        for input in &mut inputs {
            input.recalls =
                read.clone().any(|it| it.recalls && it.stream == input.stream && it.window == input.window);
        }
        inputs
    }

    fn of(drivers: &[(String, Sliding)], read: impl Iterator<Item = (String, Window)>) -> Vec<Self> {
        let driving = drivers.iter().map(|(stream, window)| (stream.clone(), Window::Sliding(*window)));
        let driving: Vec<_> = driving.collect();
        let input = |own: (String, Window)| Self {
            drives: driving.contains(&own),
            stream_drives: driving.iter().any(|(stream, _)| *stream == own.0),
            recalls: false,
            stream: own.0,
            window: own.1,
        };
        driving.iter().cloned().chain(read).unique().map(input).collect()
    }

    pub fn sliding(&self) -> Option<Sliding> {
        match self.window {
            Window::Sliding(window) => Some(window),
            Window::Fixed(_) => None,
        }
    }

    /// How long before its instant the window ends.
    pub fn lag_ms(&self) -> i64 {
        self.sliding().map_or(0, |window| window.offset_ms - window.range_ms)
    }

    pub fn is_history(&self) -> bool {
        self.window.is_fixed() || self.lag_ms() > 0 || !self.stream_drives
    }

    /// The latest instant for which the window's content is complete.
    fn complete_through(&self, state: &StreamState) -> i64 {
        let passed =
            state.reading.watermark_ms.map(|watermark_ms| watermark_ms.saturating_add(self.lag_ms()));
        let through = match self.window {
            Window::Sliding(window) => passed.max(state.flushed_ms.map(|time| window.holds(time).last())),
            Window::Fixed(times) if self.stream_drives || passed >= Some(times.until) => Some(i64::MAX),
            Window::Fixed(_) => passed.max(state.flushed_ms),
        };
        through.unwrap_or(i64::MIN)
    }
}

/// A stream as one query sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StreamState {
    pub reading: Reading,
    pub is_loading: bool,
    /// The newest event time at the latest flush.
    pub flushed_ms: Option<i64>,
}

pub(super) type States = BTreeMap<String, StreamState>;

/// How far a query may go, and what keeps it from going further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limit<'a> {
    pub through_ms: i64,
    pub input: &'a Input,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// A load is under way.
    Load,
    /// An active source has yet to get further.
    Source,
    /// The watermark runs on with the clock.
    Clock,
}

/// `None` if no window drives.
pub(super) fn limit<'a>(inputs: &'a [Input], states: &States) -> Option<Limit<'a>> {
    let state = |input: &Input| &states[&input.stream];
    let is_active = |input: &&Input| state(input).reading.active_sources > 0;
    let by =
        |cause| move |input| Limit { through_ms: Input::complete_through(input, state(input)), input, cause };
    let drivers = || inputs.iter().filter(|input| input.drives);
    let furthest = drivers().map(by(Cause::Clock)).max_by_key(|limit| limit.through_ms)?;
    let loading = inputs.iter().filter(|input| input.is_history() && state(input).is_loading);
    let loading = loading.map(|input| Limit { through_ms: i64::MIN, input, cause: Cause::Load });
    let run_on = Some(furthest).filter(|_| !drivers().any(|input| is_active(&input)));
    let limits = loading.chain(inputs.iter().filter(is_active).map(by(Cause::Source))).chain(run_on);
    limits.min_by_key(|limit| limit.through_ms)
}

/// A fixed window whose events are known to be on their way. What is computed only once waits for those.
pub(super) fn unready<'a>(inputs: &'a [Input], states: &States) -> Option<&'a Input> {
    inputs.iter().find(|input| {
        let (StreamState { reading, is_loading, .. }, Window::Fixed(times)) =
            (states[&input.stream], input.window)
        else {
            return false;
        };
        is_loading || reading.has_backlog && reading.watermark_ms < Some(times.until)
    })
}

#[cfg(test)]
mod tests {
    use bifrons_engine::{Grid, Span};

    use super::*;

    fn sliding(offset_ms: i64) -> Sliding {
        Sliding { grid: Grid::new(10, 0), offset_ms, range_ms: 20 }
    }

    fn state(watermark_ms: i64, active_sources: usize) -> StreamState {
        let reading = Reading { watermark_ms: Some(watermark_ms), active_sources, ..Reading::default() };
        StreamState { reading, ..StreamState::default() }
    }

    /// The limit of a live window on `a` and `other` on `b`.
    fn check(other: Window, a: StreamState, b: StreamState) -> (i64, Cause) {
        let mut drivers = vec![("a".to_owned(), sliding(20))];
        drivers.extend((other == Window::Sliding(sliding(20))).then(|| ("b".to_owned(), sliding(20))));
        let inputs = Input::of(&drivers, [("b".to_owned(), other)].into_iter());
        let limit = limit(&inputs, &[("a".to_owned(), a), ("b".to_owned(), b)].into()).unwrap();
        (limit.through_ms, limit.cause)
    }

    #[test]
    fn the_slowest_active_stream_decides_and_else_the_furthest() {
        let live = Window::Sliding(sliding(20));
        assert_eq!(check(live, state(500, 1), state(100, 1)), (100, Cause::Source));
        assert_eq!(check(live, state(500, 1), state(100, 0)), (500, Cause::Source));
        assert_eq!(check(live, state(500, 0), state(100, 0)), (500, Cause::Clock));
    }

    #[test]
    fn history_holds_back_only_while_it_lags_or_loads() {
        let earlier = Window::Sliding(sliding(120));
        assert_eq!(check(earlier, state(500, 1), state(100, 1)), (200, Cause::Source));
        assert_eq!(check(earlier, state(500, 1), state(100, 0)), (500, Cause::Source));
        let loading = StreamState { is_loading: true, ..state(900, 0) };
        assert_eq!(check(earlier, state(500, 1), loading), (i64::MIN, Cause::Load));
        let fixed = Window::Fixed(Span::through(0, 100));
        assert_eq!(check(fixed, state(500, 1), state(100, 1)), (100, Cause::Source));
        assert_eq!(check(fixed, state(500, 1), state(101, 1)), (500, Cause::Source));
    }

    #[test]
    fn a_flush_closes_the_windows_of_its_events_even_if_more_follow() {
        let flushed = StreamState { flushed_ms: Some(105), ..state(106, 1) };
        assert_eq!(check(Window::Sliding(sliding(20)), flushed, state(0, 0)), (129, Cause::Source));
    }
}
