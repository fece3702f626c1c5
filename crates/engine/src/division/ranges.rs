//! Divides time into ranges of about equal work, by what the manifest says of the segments.

use super::Grain;
use crate::density::{Density, Load};
use crate::instants::{Grid, Instants, Span};
use crate::reach::Reach;
use crate::scope::Streams;
use crate::window::{Sliding, Window};

/// A stage should have this many tasks, so that its last ones end together…
pub(super) const TASKS: usize = 32;
/// …unless each would take in fewer events than are worth starting it, or more than are cheap to lose.
const EVENTS_MIN: f64 = 250_000.0;
const EVENTS_MAX: f64 = 16_000_000.0;
/// With more than these, tasks are larger.
const TASKS_MAX: usize = 1024;
/// Each range fetches every piece. With more pairs than these, ranges are longer.
const FETCHES_MAX: usize = 16_384;

#[derive(Clone, Copy)]
pub(super) struct Divider<'a> {
    pub(super) streams: &'a Streams,
    pub(super) grain: Grain,
}

impl Divider<'_> {
    /// Consecutive spans that make up `instants`, for a plan that reads `reaches` and so many `pieces`.
    pub(super) fn ranges(self, reaches: &[Reach], instants: &Instants, pieces: usize) -> Vec<Span> {
        let (Span { since, until }, mut ranges) = (instants.span(), Vec::new());
        // Each range would have to go through all that came before it.
        if instants.first().is_none() || reaches.iter().any(|reach| reach.recalls) {
            return vec![instants.span()];
        }
        let (mut load, mut fixed) = (Load::default(), 0.0);
        for reach in reaches {
            let segments = self.streams.get(&reach.stream).into_iter().flat_map(|stream| stream.extents());
            match reach.window {
                Window::Sliding(window) => load.scans.push((window, Density::new(segments))),
                Window::Fixed(times) => fixed += Density::new(segments).within(times),
            }
        }
        let all = load.held(since) + load.entering(since, until - 1);
        let tasks_max = (FETCHES_MAX / pieces.max(1)).clamp(1, TASKS_MAX);
        let fitted = (all / TASKS as f64).clamp(EVENTS_MIN, EVENTS_MAX);
        let events = self.grain.events.unwrap_or(fitted).max(all / tasks_max as f64);
        let wanted = |first, last| {
            let repeated = load.shared(first).max(load.shared(last)) + fixed;
            events.max(self.grain.repeats * repeated).max(load.touched(last))
        };
        let mut start = since;
        while let Some(first) = instants.at_or_after(start) {
            let end = load.longest(first, until, |last| wanted(first, last));
            // A range must not end between two instants that see the same windows, and leave a sliver.
            let end = instants.at_or_after(end).unwrap_or(until);
            ranges.push(Span::new(std::mem::replace(&mut start, end), end));
        }
        ranges
    }

    /// Consecutive spans that make up the events of a stream within `times`, each to be joined with `others`.
    pub(super) fn pieces(self, stream: &str, times: Span, others: &[Reach]) -> Vec<Span> {
        let stored = self.streams.get(stream).and_then(|stream| stream.time_span());
        let times = stored.map_or(Span::NEVER, |(first, last)| Span::through(first, last)).intersect(times);
        let grid = Grid::new(1, 0);
        let window = Window::Sliding(Sliding { grid, offset_ms: 0, range_ms: 1 });
        let own = Reach { stream: stream.to_owned(), cluster: None, window, recalls: false };
        self.ranges(&[&[own], others].concat(), &Instants::on(grid, times), 0)
    }
}
