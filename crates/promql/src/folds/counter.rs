//! The functions that look at each pair of neighbouring samples: `rate`, `increase`, `delta`, `changes` and
//! `resets`. A pane keeps its first and last sample, so the pair that spans two panes is seen when they merge.

use arrow::array::ArrayRef;
use bifrons_engine::{Fold, Frames, Sweep};
use bifrons_metrics::STALE;
use serde::{Deserialize, Serialize};

use super::{End, Sample, Samples, column, column_with_gaps};

/// Some consecutive samples.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Stretch {
    first: Sample,
    last: Sample,
    count: i64,
    /// The sum of a [`Jumps`] measure over their pairs.
    jumps: f64,
}

/// What to add up over the pairs of neighbours.
#[derive(Clone, Copy, Debug)]
pub(super) enum Jumps {
    Changes,
    Resets,
    /// What a counter had reached before each reset.
    Losses,
}

impl Fold for Jumps {
    type State = Stretch;

    fn add(&self, states: &mut [Stretch], panes: &[u32], arguments: &[ArrayRef]) {
        let samples = Samples::of(arguments);
        for (row, &pane) in panes.iter().enumerate() {
            let sample = samples.get(row);
            self.merge(
                &mut states[pane as usize],
                &Stretch { first: sample, last: sample, count: 1, jumps: 0.0 },
            );
        }
    }

    #[inline]
    fn merge(&self, state: &mut Stretch, other: &Stretch) {
        if state.count == 0 || other.count == 0 {
            return *state = if state.count == 0 { *other } else { *state };
        }
        let (earlier, later) =
            if state.first.time < other.first.time { (*state, *other) } else { (*other, *state) };
        let (before, after) = (earlier.last.value, later.first.value);
        let jump = match self {
            Self::Changes => f64::from(before != after && !(before.is_nan() && after.is_nan())),
            Self::Resets => f64::from(after < before),
            Self::Losses if after < before => before,
            Self::Losses => 0.0,
        };
        let (count, jumps) = (earlier.count + later.count, earlier.jumps + jump + later.jumps);
        *state = Stretch { first: earlier.first, last: later.last, count, jumps };
    }

    fn finish(&self, states: &[Stretch], sweep: &Sweep) -> ArrayRef {
        column(sweep.fold(self, states, |stretch| stretch.jumps))
    }
}

/// The change from the first sample to the last, extended to the ends of the range.
#[derive(Debug)]
pub(super) struct Extrapolated {
    pub(super) is_counter: bool,
    /// The seconds of the range for a rate, and else 1.
    pub(super) divisor: f64,
    pub(super) range_ms: i64,
    pub(super) end: End,
}

impl Extrapolated {
    #[inline(always)]
    fn result(&self, Stretch { first, last, count, jumps }: Stretch, end: i64) -> f64 {
        if count < 2 {
            return STALE;
        }
        let change = last.value - first.value + if self.is_counter { jumps } else { 0.0 };
        let (sampled_ms, pairs) = ((last.time - first.time) as f64, (count - 1) as f64);
        // A gap of over 1.1 intervals means that the series began or ended there. That is decided in seconds, to
        // round as Prometheus does, but most gaps are ruled out without a division.
        let is_long =
            |gap_ms: f64| gap_ms * pairs > sampled_ms && gap_ms / 1e3 >= sampled_ms / 1e3 / pairs * 1.1;
        let extension_ms =
            |gap_ms: i64| if is_long(gap_ms as f64) { sampled_ms / pairs / 2.0 } else { gap_ms as f64 };
        let mut before_ms = extension_ms(first.time - (end - self.range_ms));
        if self.is_counter && first.value * sampled_ms < change * before_ms && first.value >= 0.0 {
            // A counter was never below zero.
            before_ms = sampled_ms * (first.value / change);
        }
        change * ((before_ms + sampled_ms + extension_ms(end - last.time)) / (sampled_ms * self.divisor))
    }
}

impl Fold for Extrapolated {
    type State = Stretch;

    fn add(&self, states: &mut [Stretch], panes: &[u32], arguments: &[ArrayRef]) {
        Jumps::Losses.add(states, panes, arguments);
    }

    fn merge(&self, state: &mut Stretch, other: &Stretch) {
        Jumps::Losses.merge(state, other);
    }

    fn finish(&self, states: &[Stretch], sweep: &Sweep) -> ArrayRef {
        let stretches = sweep.fold(self, states, Stretch::clone).into_iter().enumerate();
        let result = |(index, stretch)| self.result(stretch, self.end.of(sweep.instants(), index));
        column_with_gaps(stretches.map(result).collect())
    }

    fn reads_instant(&self) -> bool {
        self.end.moves()
    }

    /// Resets are rare, so a list of them and the two ends of a frame say all.
    fn of_frames(&self, frames: &Frames, arguments: &[ArrayRef]) -> ArrayRef {
        let samples = Samples::of(arguments);
        let values = samples.values;
        let (peaks, instants) = (if self.is_counter { peaks(values) } else { Vec::new() }, frames.instants());
        let mut ahead = &peaks[..];
        let results = frames.rows().enumerate().map(|(index, rows)| {
            while ahead.first().is_some_and(|&peak| peak < rows.start) {
                ahead = &ahead[1..];
            }
            let jumps = ahead.iter().take_while(|&&peak| peak + 1 < rows.end).map(|&peak| values[peak]).sum();
            let (first, last, count) =
                (samples.get(rows.start), samples.get(rows.end - 1), rows.len() as i64);
            self.result(Stretch { first, last, count, jumps }, self.end.of(instants, index))
        });
        column_with_gaps(results.collect())
    }
}

/// The rows whose value is above the next. Most blocks have none, which a pass without a branch shows.
fn peaks(values: &[f64]) -> Vec<usize> {
    const BLOCK: usize = 32;
    let blocks = values.chunks(BLOCK).zip(values.get(1..).unwrap_or_default().chunks(BLOCK));
    let mut peaks = Vec::new();
    for (start, (own, next)) in (0..).step_by(BLOCK).zip(blocks) {
        let falls = own.iter().zip(next).map(|(own, next)| next < own);
        if falls.clone().fold(false, |any, falls| any | falls) {
            peaks.extend((start..).zip(falls).filter_map(|(row, falls)| falls.then_some(row)));
        }
    }
    peaks
}
