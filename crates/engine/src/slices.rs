//! Divides the instants of an evaluation into slices, which bound its memory and give each core its work.
//!
//! A slice reads again the events that its first window shares with the slice before. So it should be several
//! windows long, yet short enough for its tables to stay in the processor's cache.

use crate::instants::{Instants, Span};
use crate::reach::Reach;
use crate::scope::{Events, Streams};
use crate::window::{Sliding, Window};

/// The events that a slice should take in, over all of its scans.
const EVENTS: f64 = 65_536.0;
/// How many times the events of its first window a slice should take in…
const WINDOWS: f64 = 8.0;
/// …unless that is more than this. It never takes in less than one window's.
const EVENTS_MAX: f64 = 8_000_000.0;
/// Bounds the work that follows instants and not events.
const INSTANTS_MAX: i64 = 1 << 20;

pub(crate) struct Slices {
    rest: Instants,
    scans: Vec<(Sliding, Density)>,
    /// A core's share of all events that enter a window.
    share: f64,
}

impl Slices {
    pub(crate) fn new(instants: Instants, reaches: &[Reach], streams: &Streams, cores: usize) -> Self {
        let span = instants.span();
        let density = |reach: &Reach| {
            let Window::Sliding(window) = reach.window else { return None };
            let parts = streams.parts(
                &reach.stream,
                reach.cluster.as_deref(),
                Events::within(reach.window.reads(span)),
            );
            Some((window, Density::new(parts.iter().map(|part| (part.time_span(), part.rows())))))
        };
        let mut slices =
            Self { rest: instants, scans: reaches.iter().filter_map(density).collect(), share: 0.0 };
        slices.share = slices.entering(span.since, span.last()) / cores as f64;
        slices
    }

    /// Whether the windows at the next instant hold so much that all cores should work on one slice.
    pub(crate) fn is_deep(&self) -> bool {
        self.rest.first().is_some_and(|first| self.held(first) > self.share.max(4.0 * EVENTS))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.first().is_none()
    }

    /// About how many events the windows hold at an instant.
    fn held(&self, instant: i64) -> f64 {
        self.scans.iter().map(|(window, density)| density.within(window.content(instant))).sum()
    }

    /// About how many events enter the windows after one instant, up to another.
    fn entering(&self, after: i64, through: i64) -> f64 {
        let times = |window: &Sliding| Span::new(window.content(after).until, window.content(through).until);
        self.scans.iter().map(|(window, density)| density.within(times(window))).sum()
    }
}

impl Iterator for Slices {
    type Item = Instants;

    fn next(&mut self) -> Option<Instants> {
        let (first, until) = (self.rest.first()?, self.rest.span().until);
        let mut high = until.min(first.saturating_add(self.rest.step_ms().saturating_mul(INSTANTS_MAX)));
        let mut low = first;
        let wanted = |last: i64| {
            let held = self.held(first).max(self.held(last));
            (WINDOWS * held).min(EVENTS_MAX).min(self.share * 1.01).max(held).max(EVENTS)
        };
        if self.entering(first, high - 1) > wanted(high - 1) {
            while high - low > 1 {
                let middle = low.midpoint(high);
                *(if self.entering(first, middle) > wanted(middle) { &mut high } else { &mut low }) = middle;
            }
        }
        let slice = self.rest.within(Span::new(first, high));
        self.rest = self.rest.within(Span::new(high, until));
        Some(slice)
    }
}

/// How many events lie before each time, if those of a part are spread evenly over its span.
struct Density(Vec<Knot>);

struct Knot {
    time: i64,
    events_before: f64,
    events_per_ms: f64,
}

impl Density {
    fn new(parts: impl Iterator<Item = ((i64, i64), usize)>) -> Self {
        let changes = parts.flat_map(|((first, last), rows)| {
            let rate = rows as f64 / (last.abs_diff(first) as f64 + 1.0);
            [(first, rate), (last.saturating_add(1), -rate)]
        });
        let mut changes: Vec<_> = changes.collect();
        changes.sort_by_key(|change| change.0);
        let mut density = Self(Vec::with_capacity(changes.len()));
        for (time, change) in changes {
            let events_per_ms = (density.0.last().map_or(0.0, |knot| knot.events_per_ms) + change).max(0.0);
            density.0.push(Knot { time, events_before: density.before(time), events_per_ms });
        }
        if let Some(last) = density.0.last_mut() {
            last.events_per_ms = 0.0;
        }
        density
    }

    fn before(&self, time: i64) -> f64 {
        let knot = self.0[..self.0.partition_point(|knot| knot.time <= time)].last();
        knot.map_or(0.0, |knot| knot.events_before + knot.events_per_ms * time.abs_diff(knot.time) as f64)
    }

    fn within(&self, times: Span) -> f64 {
        self.before(times.until) - self.before(times.since)
    }
}
