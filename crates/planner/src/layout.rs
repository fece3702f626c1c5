//! The widths of a summary's panes.

use serde::{Deserialize, Serialize};

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Widths on which people put the edges of their windows. Each divides the next.
pub(crate) const LADDER_MS: [i64; 14] = [
    10,
    50,
    250,
    SECOND,
    5 * SECOND,
    15 * SECOND,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    HOUR,
    6 * HOUR,
    DAY,
    4 * DAY,
    16 * DAY,
];

/// A hierarchy of panes. Those of the first level are built from events, and the others from the level below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Layout {
    /// The width of the narrowest panes.
    pub width_ms: i64,
    /// A time, below that width, at which a pane of every level begins.
    pub origin_ms: i64,
    /// Whether there are wider panes too.
    pub has_levels: bool,
}

impl Layout {
    /// A level is only worth having when this many of its panes fit what is kept.
    const PANES_MIN: i64 = 4;

    /// The widths of the levels, narrowest first, for a summary of this length. Each is a multiple of the last.
    pub fn widths_ms(self, length_ms: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(self.width_ms), move |&width_ms| {
            let fits = |next: &i64| next % width_ms == 0 && (3..=12).contains(&(next / width_ms));
            let next = LADDER_MS.into_iter().find(fits).unwrap_or(width_ms.saturating_mul(4));
            (self.has_levels && next <= length_ms / Self::PANES_MIN).then_some(next)
        })
    }

    /// About how many panes of each width tile a stretch of `length_ms`, in a summary of `stored_ms`.
    pub(crate) fn tiling(self, length_ms: i64, stored_ms: i64) -> Vec<(i64, f64)> {
        let (mut tiling, mut rest_ms) = (Vec::new(), length_ms as f64);
        let mut widths = self.widths_ms(stored_ms).peekable();
        while let Some(width_ms) = widths.next() {
            // On average the two ends together take one pane less than the next level's width.
            let ends_ms = widths.peek().map_or(rest_ms, |next| rest_ms.min((next - width_ms) as f64));
            tiling.push((width_ms, ends_ms / width_ms as f64));
            rest_ms -= ends_ms;
        }
        tiling
    }
}

/// The greatest common divisor.
pub(crate) fn gcd(one: i64, other: i64) -> i64 {
    if other == 0 { one } else { gcd(other, one % other) }
}
