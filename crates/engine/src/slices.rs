//! Divides the instants of an evaluation into slices, which bound its memory and give each core its work.
//!
//! A slice reads again the events that its first window shares with the slice before. So it should be several
//! windows long, yet short enough for its tables to stay in the processor's cache. How many rows an event makes
//! is not known in advance, so the first slices are short and the later ones learn from them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::density::{Density, Load};
use crate::instants::{Instants, Span};
use crate::reach::Reach;
use crate::scope::{Events, Streams};
use crate::window::Window;

/// The events that a slice should take in, over all of its scans, at first and at most…
const EVENTS_FIRST: f64 = 1024.0;
const EVENTS: f64 = 65_536.0;
/// …unless they would make more rows than this.
const ROWS: f64 = 262_144.0;
/// How many times the events of its windows a slice should take in all the same…
const WINDOWS: f64 = 8.0;
/// …unless that is more than this. It never takes in less than its windows hold.
const EVENTS_MAX: f64 = 8_000_000.0;
/// How many events a slice takes in at least for each row that it recalls from before, unless they make many rows.
const RECALLED: f64 = 4.0;
/// The instants of a slice, where each has a row.
const INSTANTS_MAX: i64 = 1 << 20;

/// Some consecutive instants.
pub(crate) struct Slice {
    pub(crate) instants: Instants,
    /// About how many events it reads.
    pub(crate) events: f64,
}

pub(crate) struct Slices {
    rest: Instants,
    /// The stretches of instants that follow those, the next one last.
    later: Vec<Span>,
    load: Load,
    /// A core's share of all events that enter a window.
    share: f64,
    /// The events that the rows made so far allow a slice.
    allowed: f64,
    length_ms_max: i64,
    thinning: f64,
    /// The most rows that an operator has carried from one slice to the next. Their scopes share it.
    pub(crate) recalled: Arc<AtomicUsize>,
}

impl Slices {
    /// Slices the points of the grids of `instants` within `spans`, which are in order.
    pub(crate) fn new(
        reaches: &[Reach],
        instants: &Instants,
        mut spans: Vec<Span>,
        streams: &Streams,
        cores: usize,
    ) -> Self {
        spans.retain(|&span| instants.within(span).first().is_some());
        let ends = spans.first().zip(spans.last());
        let span = ends.map_or(Span::NEVER, |(first, last)| Span::new(first.since, last.until));
        let density = |reach: &Reach| {
            let Window::Sliding(window) = reach.window else { return None };
            let events = Events::within(reach.window.reads(span));
            let parts = streams.parts(&reach.stream, reach.cluster.as_deref(), events);
            Some((window, Density::new(parts.iter().map(|part| (part.time_span(), part.rows())))))
        };
        let load = Load { scans: reaches.iter().filter_map(density).collect() };
        spans.reverse();
        let rest = instants.within(spans.pop().unwrap_or(Span::NEVER));
        let mut slices = Self {
            rest,
            later: spans,
            load,
            share: 0.0,
            allowed: EVENTS_FIRST,
            length_ms_max: i64::MAX,
            thinning: 1.0,
            recalled: Arc::default(),
        };
        slices.share = slices.load.entering(span.since, span.last()) / cores as f64;
        slices
    }

    /// Bounds the instants of a slice, for a plan that holds a row for each.
    pub(crate) fn bound_instants(&mut self) {
        self.length_ms_max = self.rest.step_ms().saturating_mul(INSTANTS_MAX);
    }

    /// Takes this many events for one, for a plan that reads their panes from summaries.
    pub(crate) fn thin(&mut self, events: f64) {
        self.thinning = events;
    }

    /// Begins with slices of full size, for a plan that makes about a row of an event.
    pub(crate) fn skip_learning(&mut self) {
        self.allowed = EVENTS;
    }

    /// Whether the windows at the next instant hold so much that all cores should work on one slice.
    pub(crate) fn is_deep(&self) -> bool {
        self.rest.first().is_some_and(|first| self.load.held(first) > self.share.max(4.0 * EVENTS))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.first().is_none()
    }

    /// Notes how many rows a slice made of its events.
    pub(crate) fn learn(&mut self, events: f64, rows: usize) {
        self.allowed =
            (ROWS * events.max(1.0) / rows.max(1) as f64).min(4.0 * self.allowed).clamp(1.0, EVENTS);
    }

    /// The events that a slice from one instant to another should take in.
    fn wanted(&self, first: i64, last: i64) -> f64 {
        let held = self.load.held(first).max(self.load.held(last));
        (WINDOWS * held)
            .max(self.load.touched(last))
            .min(EVENTS_MAX)
            .min(self.share * 1.01)
            .max(held)
            .max(self.allowed * self.thinning)
            .max(RECALLED * self.recalled.load(Relaxed) as f64 * self.allowed / EVENTS)
    }
}

impl Iterator for Slices {
    type Item = Slice;

    fn next(&mut self) -> Option<Slice> {
        let (first, until) = (self.rest.first()?, self.rest.span().until);
        let end = until.min(first.saturating_add(self.length_ms_max));
        let high = self.load.longest(first, end, |last| self.wanted(first, last));
        let events = self.load.held(first) + self.load.entering(first, high - 1);
        let instants = self.rest.within(Span::new(first, high));
        self.rest = self.rest.within(Span::new(high, until));
        if self.is_empty()
            && let Some(next) = self.later.pop()
        {
            self.rest = self.rest.within(next);
        }
        Some(Slice { instants, events })
    }
}
