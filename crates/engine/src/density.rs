//! How a stream's events are spread over time, as far as the statistics of its parts tell.

use crate::instants::Span;
use crate::window::Sliding;

/// Parts with more rows than this are decoded anew by each reader that touches them.
const TOUCHED_MAX: f64 = 600_000.0;

/// Takes the events of each part to be spread evenly over its span.
pub(crate) struct Density(Vec<Knot>);

/// What holds from one time until the next knot.
#[derive(Clone, Copy, Default)]
struct Knot {
    time: i64,
    events_before: f64,
    events_per_ms: f64,
    /// The rows of the parts that span this time.
    touched: f64,
}

impl Density {
    /// From the first and last time and the number of rows of each part.
    pub(crate) fn new(parts: impl Iterator<Item = ((i64, i64), usize)>) -> Self {
        let changes = parts.flat_map(|((first, last), rows)| {
            let (rows, length_ms) = (rows as f64, last.abs_diff(first) as f64 + 1.0);
            [(first, rows, length_ms), (last.saturating_add(1), -rows, length_ms)]
        });
        let mut changes: Vec<_> = changes.collect();
        changes.sort_by_key(|change| change.0);
        let mut density = Self(Vec::with_capacity(changes.len()));
        for (time, rows, length_ms) in changes {
            let latest = density.at(time);
            let touched = latest.touched + rows;
            // Rounding must not leave a trickle of events where there is no part.
            let events_per_ms =
                if touched > 0.0 { (latest.events_per_ms + rows / length_ms).max(0.0) } else { 0.0 };
            density.0.push(Knot { time, events_before: density.before(time), events_per_ms, touched });
        }
        density
    }

    /// About how many events have these times.
    pub(crate) fn within(&self, times: Span) -> f64 {
        self.before(times.until) - self.before(times.since)
    }

    /// How many rows must be decoded to find the events of one time.
    pub(crate) fn touched(&self, time: i64) -> f64 {
        self.at(time).touched
    }

    fn before(&self, time: i64) -> f64 {
        let knot = self.at(time);
        knot.events_before + knot.events_per_ms * time.abs_diff(knot.time) as f64
    }

    fn at(&self, time: i64) -> Knot {
        self.0[..self.0.partition_point(|knot| knot.time <= time)].last().copied().unwrap_or_default()
    }
}

/// About how many events some sliding windows read.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) scans: Vec<(Sliding, Density)>,
}

impl Load {
    /// Those that the windows hold at an instant.
    pub(crate) fn held(&self, instant: i64) -> f64 {
        self.within(|window| window.content(instant))
    }

    /// Those of them that were held a step before too.
    pub(crate) fn shared(&self, instant: i64) -> f64 {
        self.within(|window| {
            let Span { since, until } = window.content(instant);
            Span::new(since, until.saturating_sub(window.grid.step_ms()).max(since))
        })
    }

    /// Those that enter the windows after one instant, up to another.
    pub(crate) fn entering(&self, after: i64, through: i64) -> f64 {
        self.within(|window| Span::new(window.content(after).until, window.content(through).until))
    }

    /// Those that are decoded to find the newest of an instant. Input that was not in time order has parts that
    /// span much of the stream.
    pub(crate) fn touched(&self, instant: i64) -> f64 {
        let touched =
            self.scans.iter().map(|(window, density)| density.touched(window.content(instant).last()));
        touched.filter(|&rows| rows > TOUCHED_MAX).sum()
    }

    /// The end of the longest stretch from `first`, up to `until`, in which no more enter than are `wanted`, given
    /// its last time.
    pub(crate) fn longest(&self, first: i64, until: i64, wanted: impl Fn(i64) -> f64) -> i64 {
        let (mut low, mut high) = (first, until);
        let is_too_long = |last: i64| self.entering(first, last) > wanted(last);
        if is_too_long(high - 1) {
            while high.abs_diff(low) > 1 {
                let middle = low.midpoint(high);
                *(if is_too_long(middle) { &mut high } else { &mut low }) = middle;
            }
        }
        high
    }

    fn within(&self, times: impl Fn(Sliding) -> Span) -> f64 {
        self.scans.iter().map(|(window, density)| density.within(times(*window))).sum()
    }
}
