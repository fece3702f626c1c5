//! Which events a window holds at which instants.

use serde::{Deserialize, Serialize};

use crate::instants::{Grid, Span};

/// A window that closes at each point `C` of a grid and then holds the events of
/// `[C - offset, C - offset + range)` until it closes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sliding {
    /// When the window closes.
    pub grid: Grid,
    /// How long before its close the window begins. For a live window this is the range.
    pub offset_ms: i64,
    /// How long the window is.
    pub range_ms: i64,
}

impl Sliding {
    /// The instants at which the window holds an event of this time. There are none for an event in the gap
    /// that a range shorter than the step leaves.
    #[inline]
    pub fn holds(self, time: i64) -> Span {
        let leaves = time.saturating_add(self.offset_ms);
        Span::new(self.grid.after(leaves.saturating_sub(self.range_ms)), self.grid.after(leaves))
    }

    /// The event times that the window holds at one instant.
    pub fn content(self, instant: i64) -> Span {
        let since = self.grid.floor(instant).saturating_sub(self.offset_ms);
        Span::new(since, since.saturating_add(self.range_ms))
    }

    /// The window that begins `before_ms` earlier and ends `after_ms` later.
    #[must_use]
    pub fn widened(self, before_ms: i64, after_ms: i64) -> Self {
        let range_ms = self.range_ms.saturating_add(before_ms).saturating_add(after_ms);
        Self { offset_ms: self.offset_ms.saturating_add(before_ms), range_ms, ..self }
    }

    /// The pane of an event: all event times that [hold](Self::holds) at the same instants.
    pub fn pane(self, holds: Span) -> Span {
        // A window's content moves by one step at each close, and both ends of `holds` are closes.
        let step_before = |end: i64| Span::new(end.saturating_sub(self.grid.step_ms()), end);
        let entering = step_before(holds.since.saturating_sub(self.offset_ms).saturating_add(self.range_ms));
        let leaving = step_before(holds.until.saturating_sub(self.offset_ms));
        entering.intersect(leaving)
    }
}

/// The part of a stream that a query sees at each instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Window {
    /// Moves with the instant.
    Sliding(Sliding),
    /// Holds the same event times at every instant.
    Fixed(Span),
}

impl Window {
    /// The event times that the window holds at any time within `instants`.
    pub fn reads(self, instants: Span) -> Span {
        match self {
            Self::Sliding(window) => {
                Span::new(window.content(instants.since).since, window.content(instants.last()).until)
            }
            Self::Fixed(times) => times,
        }
    }

    /// Whether the content is the same at every instant.
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Fixed(_))
    }
}
