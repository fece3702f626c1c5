//! The instants at which a query is evaluated, and stretches of them.
//!
//! Times are milliseconds since the Unix epoch. Arithmetic saturates, so the two ends of `i64` stand for
//! "since ever" and "for ever".

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The half-open stretch of time `[since, until)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    /// The first millisecond inside.
    pub since: i64,
    /// The first millisecond after.
    pub until: i64,
}

impl Span {
    /// All of time.
    pub const ALWAYS: Self = Self::new(i64::MIN, i64::MAX);
    /// No time at all. It sorts before every other span.
    pub const NEVER: Self = Self::new(i64::MIN, i64::MIN);

    /// The span `[since, until)`.
    pub const fn new(since: i64, until: i64) -> Self {
        Self { since, until }
    }

    /// The span `[first, last]`.
    pub const fn through(first: i64, last: i64) -> Self {
        Self::new(first, last.saturating_add(1))
    }

    /// The last millisecond inside.
    pub const fn last(self) -> i64 {
        self.until.saturating_sub(1)
    }

    /// Whether no time lies inside.
    pub const fn is_empty(self) -> bool {
        self.since >= self.until
    }

    /// Whether `time` lies inside.
    pub const fn contains(self, time: i64) -> bool {
        self.since <= time && time < self.until
    }

    /// The same span, `later_ms` later. One without a beginning or an end stays so.
    #[must_use]
    pub fn shifted(self, later_ms: i64) -> Self {
        let shift =
            |end: i64| if end == i64::MIN || end == i64::MAX { end } else { end.saturating_add(later_ms) };
        Self::new(shift(self.since), shift(self.until))
    }

    /// From the earlier beginning to the later end.
    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.since.min(other.since), self.until.max(other.until))
    }

    /// The time that lies inside both.
    #[must_use]
    pub fn intersect(self, other: Self) -> Self {
        Self::new(self.since.max(other.since), self.until.min(other.until))
    }
}

/// The multiples of a step, counted from an origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Grid {
    step_ms: i64,
    /// The origin modulo the step.
    phase_ms: i64,
}

impl Grid {
    /// # Panics
    ///
    /// If the step is not positive. Front ends refuse such a window before they get here.
    pub fn new(step_ms: i64, origin_ms: i64) -> Self {
        assert!(step_ms > 0, "a step must be positive");
        Self { step_ms, phase_ms: origin_ms.rem_euclid(step_ms) }
    }

    /// The distance between two points.
    pub fn step_ms(self) -> i64 {
        self.step_ms
    }

    /// The same points, `later_ms` later.
    #[must_use]
    pub fn shifted(self, later_ms: i64) -> Self {
        Self::new(self.step_ms, self.phase_ms + later_ms % self.step_ms)
    }

    /// The latest point at or before `time`.
    #[inline]
    pub fn floor(self, time: i64) -> i64 {
        if self.step_ms == 1 {
            return time;
        }
        let past = time.rem_euclid(self.step_ms) - self.phase_ms;
        time.saturating_sub(if past < 0 { past + self.step_ms } else { past })
    }

    /// The earliest point strictly after `time`.
    #[inline]
    pub fn after(self, time: i64) -> i64 {
        self.floor(time).saturating_add(self.step_ms)
    }
}

/// The points of one or more grids that lie within a span.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instants {
    grids: Arc<[Grid]>,
    span: Span,
}

impl Instants {
    /// The points of any of `grids` within `span`.
    pub fn new(grids: impl Into<Arc<[Grid]>>, span: Span) -> Self {
        Self { grids: grids.into(), span }
    }

    /// The points of `grid` within `span`, whose span begins with the first.
    pub fn on(grid: Grid, span: Span) -> Self {
        Self::new([grid], Span::new(grid.after(span.since.saturating_sub(1)), span.until))
    }

    /// The same instants, `later_ms` later.
    #[must_use]
    pub fn shifted(&self, later_ms: i64) -> Self {
        Self {
            grids: self.grids.iter().map(|grid| grid.shifted(later_ms)).collect(),
            span: self.span.shifted(later_ms),
        }
    }

    /// One instant.
    pub fn at(time: i64) -> Self {
        Self::new([Grid::new(1, 0)], Span::through(time, time))
    }

    /// The points of the same grids within another span.
    #[must_use]
    pub fn within(&self, span: Span) -> Self {
        Self { grids: Arc::clone(&self.grids), span }
    }

    /// The span that bounds these instants.
    pub fn span(&self) -> Span {
        self.span
    }

    /// The earliest instant.
    pub fn first(&self) -> Option<i64> {
        self.at_or_after(self.span.since)
    }

    /// The latest instant.
    pub fn last(&self) -> Option<i64> {
        self.before(self.span.until)
    }

    /// The earliest instant at or after `time`.
    #[inline]
    pub fn at_or_after(&self, time: i64) -> Option<i64> {
        let found = self.next_point(time.max(self.span.since).saturating_sub(1));
        self.span.contains(found).then_some(found)
    }

    /// The latest instant strictly before `time`.
    pub fn before(&self, time: i64) -> Option<i64> {
        let time = time.min(self.span.until).saturating_sub(1);
        self.grids.iter().map(|grid| grid.floor(time)).max().filter(|&found| self.span.contains(found))
    }

    /// The earliest point of a grid strictly after `time`, even if it lies beyond the span.
    #[inline]
    pub fn next_point(&self, time: i64) -> i64 {
        self.grids.iter().map(|grid| grid.after(time)).min().unwrap_or(i64::MAX)
    }

    /// The shortest step of any grid.
    pub fn step_ms(&self) -> i64 {
        self.grids.iter().map(|grid| grid.step_ms).min().unwrap_or(i64::MAX)
    }

    /// Whether the instants are the points of one grid.
    pub(crate) fn is_regular(&self) -> bool {
        self.grids.len() == 1
    }

    /// Every instant, in order.
    pub fn iter(&self) -> impl Iterator<Item = i64> + Send + use<> {
        let instants = self.clone();
        std::iter::successors(self.first(), move |&time| instants.at_or_after(time.saturating_add(1)))
    }
}
