//! The functions of a range's first sample, or of its last two. One of them is the instant selector.

use std::ops::Range;

use arrow::array::ArrayRef;
use bifrons_engine::{Fold, Frames, Sweep};
use bifrons_metrics::{STALE, is_stale};

use super::{Sample, Samples, column_with_gaps, seconds_between};

#[derive(Clone, Copy, Debug)]
pub(super) enum Ends {
    First,
    /// Nothing, if the last sample marks the series as stale.
    Last,
    /// The same sample's time, in seconds.
    LastTime,
    LastRate,
    LastChange,
}

/// The first sample, the last but one if there are two and else the last, and the last.
type Edges = [Sample; 3];

impl Ends {
    #[inline]
    fn result(self, [first, previous, last]: Edges) -> f64 {
        match self {
            Self::First => first.value,
            Self::Last => last.value,
            Self::LastTime if is_stale(last.value) => STALE,
            Self::LastTime => seconds_between(0, last.time),
            _ if previous.time == last.time => STALE,
            Self::LastChange => last.value - previous.value,
            Self::LastRate => {
                let increase =
                    if last.value < previous.value { last.value } else { last.value - previous.value };
                increase / seconds_between(previous.time, last.time)
            }
        }
    }
}

impl Fold for Ends {
    type State = Option<Edges>;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        let samples = Samples::of(arguments);
        for (row, &pane) in panes.iter().enumerate() {
            self.merge(&mut states[pane as usize], &Some([samples.get(row); 3]));
        }
    }

    #[inline]
    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        let (Some(one), Some(another)) = (*state, *other) else {
            return *state = state.or(*other);
        };
        let ([first, _, end], [_, previous, last]) =
            if one[0].time < another[0].time { (one, another) } else { (another, one) };
        *state = Some([first, if previous.time == last.time { end } else { previous }, last]);
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        column_with_gaps(sweep.fold(self, states, |edges| edges.map_or(STALE, |edges| self.result(edges))))
    }

    fn of_frames(&self, frames: &Frames, arguments: &[ArrayRef]) -> ArrayRef {
        let samples = Samples::of(arguments);
        let result = |Range { start, end }| {
            self.result([
                samples.get(start),
                samples.get(start.max(end.saturating_sub(2))),
                samples.get(end - 1),
            ])
        };
        column_with_gaps(frames.rows().map(result).collect())
    }
}
