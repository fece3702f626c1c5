//! How a stream's events are spread over time, as far as the statistics of its parts tell.

use crate::instants::Span;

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
