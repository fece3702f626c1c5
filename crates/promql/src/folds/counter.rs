//! The functions that look at each pair of neighbouring samples: `rate`, `increase`, `delta`, `changes` and
//! `resets`. A pane keeps its first and last sample, so the pair that spans two panes is seen when they merge.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use bifrons_engine::{Fold, Frames, Sweep};
use bifrons_metrics::STALE;
use serde::{Deserialize, Serialize};

use super::{End, Sample, Samples, column, column_with_gaps, seconds_between};

/// Some consecutive samples.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Stretch {
    first: Sample,
    last: Sample,
    count: u64,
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
    pub(super) is_per_second: bool,
    pub(super) range_ms: i64,
    pub(super) end: End,
}

impl Extrapolated {
    #[inline]
    fn result(&self, Stretch { first, last, count, jumps }: Stretch, end: i64) -> f64 {
        if count < 2 {
            return STALE;
        }
        let change = last.value - first.value + if self.is_counter { jumps } else { 0.0 };
        let sampled = seconds_between(first.time, last.time);
        // A gap of more than about one interval means that the series began or ended there.
        let interval = sampled / (count - 1) as i64 as f64;
        let extension = |gap: f64| {
            if gap >= interval * 1.1 { interval / 2.0 } else { gap }
        };
        let mut before = extension(seconds_between(end.saturating_sub(self.range_ms), first.time));
        if self.is_counter && change > 0.0 && first.value >= 0.0 {
            // A counter was never below zero.
            let since_zero = sampled * (first.value / change);
            before = if since_zero < before { since_zero } else { before };
        }
        let factor = (sampled + before + extension(seconds_between(last.time, end))) / sampled;
        change * if self.is_per_second { factor / seconds_between(0, self.range_ms) } else { factor }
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
        let pairs = if self.is_counter { values.len().saturating_sub(1) } else { 0 };
        let falls = BooleanBuffer::collect_bool(pairs, |row| values[row + 1] < values[row]);
        let peaks: Vec<_> = falls.set_indices().collect();
        let mut ahead = &peaks[..];
        let results = frames.rows().enumerate().map(|(index, rows)| {
            while ahead.first().is_some_and(|&peak| peak < rows.start) {
                ahead = &ahead[1..];
            }
            let jumps = ahead.iter().take_while(|&&peak| peak + 1 < rows.end).map(|&peak| values[peak]).sum();
            let (first, last, count) =
                (samples.get(rows.start), samples.get(rows.end - 1), rows.len() as u64);
            self.result(Stretch { first, last, count, jumps }, self.end.of(frames.instants(), index))
        });
        column_with_gaps(results.collect())
    }
}
