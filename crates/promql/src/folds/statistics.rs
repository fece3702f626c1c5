//! Counts, sums, extremes and moments.

use arrow::array::ArrayRef;
use bifrons_engine::{Comoments, Compensated, Fold, Frames, Moments, Sweep};
use bifrons_metrics::STALE;
use serde::{Deserialize, Serialize};

use super::{End, Sample, Samples, add_each, column, column_with_gaps};

#[derive(Debug)]
pub(super) struct Count;

impl Fold for Count {
    type State = i64;

    fn add(&self, states: &mut [i64], panes: &[u32], _: &[ArrayRef]) {
        panes.iter().for_each(|&pane| states[pane as usize] += 1);
    }

    fn merge(&self, state: &mut i64, other: &i64) {
        *state += other;
    }

    fn finish(&self, states: &[i64], sweep: &Sweep) -> ArrayRef {
        column(sweep.fold(self, states, |&count| count as f64))
    }

    fn of_frames(&self, frames: &Frames, _: &[ArrayRef]) -> ArrayRef {
        column(frames.rows().map(|rows| rows.len() as f64).collect())
    }
}

#[derive(Debug)]
pub(super) struct Sum;

impl Fold for Sum {
    type State = Compensated;

    fn add(&self, states: &mut [Compensated], panes: &[u32], arguments: &[ArrayRef]) {
        add_each(states, panes, arguments, Compensated::add);
    }

    #[inline]
    fn merge(&self, state: &mut Compensated, other: &Compensated) {
        state.merge(*other);
    }

    fn finish(&self, states: &[Compensated], sweep: &Sweep) -> ArrayRef {
        column(sweep.fold(self, states, |total| total.value()))
    }
}

#[derive(Debug)]
pub(super) struct Mean;

/// Huge values are summed apart, scaled down by a power of two, so that no finite mean overflows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    ordinary: Compensated,
    huge: Compensated,
    count: f64,
}

const SCALE: f64 = (1_u128 << 64) as f64;

impl Fold for Mean {
    type State = Totals;

    fn add(&self, states: &mut [Totals], panes: &[u32], arguments: &[ArrayRef]) {
        add_each(states, panes, arguments, |totals, value| {
            totals.count += 1.0;
            if value.abs() < f64::MAX / SCALE {
                totals.ordinary.add(value)
            } else {
                totals.huge.add(value / SCALE)
            }
        });
    }

    #[inline]
    fn merge(&self, state: &mut Totals, other: &Totals) {
        state.ordinary.merge(other.ordinary);
        state.huge.merge(other.huge);
        state.count += other.count;
    }

    fn finish(&self, states: &[Totals], sweep: &Sweep) -> ArrayRef {
        let mean = |Totals { ordinary, huge, count }: &Totals| {
            ordinary.value() / count + huge.value() / count * SCALE
        };
        column(sweep.fold(self, states, mean))
    }
}

/// The largest or smallest value, which is NaN only if all are.
#[derive(Debug)]
pub(super) struct Extreme<const LARGEST: bool>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Best(f64);

impl Default for Best {
    fn default() -> Self {
        Self(f64::NAN)
    }
}

impl<const LARGEST: bool> Fold for Extreme<LARGEST> {
    type State = Best;

    fn add(&self, states: &mut [Best], panes: &[u32], arguments: &[ArrayRef]) {
        add_each(states, panes, arguments, |best, value| self.merge(best, &Best(value)));
    }

    #[inline]
    fn merge(&self, state: &mut Best, other: &Best) {
        state.0 = if LARGEST { state.0.max(other.0) } else { state.0.min(other.0) };
    }

    fn finish(&self, states: &[Best], sweep: &Sweep) -> ArrayRef {
        column(sweep.fold(self, states, |best| best.0))
    }
}

/// The variance of a population, or its root.
#[derive(Debug)]
pub(super) struct Spread {
    pub(super) is_root: bool,
}

impl Fold for Spread {
    type State = Moments;

    fn add(&self, states: &mut [Moments], panes: &[u32], arguments: &[ArrayRef]) {
        add_each(states, panes, arguments, |moments, value| self.merge(moments, &Moments::of(value)));
    }

    fn merge(&self, state: &mut Moments, other: &Moments) {
        state.merge(other);
    }

    fn finish(&self, states: &[Moments], sweep: &Sweep) -> ArrayRef {
        let spread = |moments: &Moments| {
            let variance =
                if moments.mean().is_finite() { moments.squares / moments.count } else { f64::NAN };
            if self.is_root { variance.sqrt() } else { variance }
        };
        column(sweep.fold(self, states, spread))
    }
}

/// The line of least squares through two samples or more: its slope per second, or its level at a time.
#[derive(Debug)]
pub(super) struct Line {
    pub(super) level_at: Option<End>,
}

impl Fold for Line {
    /// Times are in milliseconds, which a float holds exactly.
    type State = Comoments;

    fn add(&self, states: &mut [Comoments], panes: &[u32], arguments: &[ArrayRef]) {
        let samples = Samples::of(arguments);
        for (row, &pane) in panes.iter().enumerate() {
            let Sample { time, value } = samples.get(row);
            states[pane as usize].merge(&Comoments::of(time as f64, value));
        }
    }

    fn merge(&self, state: &mut Comoments, other: &Comoments) {
        state.merge(other);
    }

    fn finish(&self, states: &[Comoments], sweep: &Sweep) -> ArrayRef {
        let result = |(stretch, points): (usize, Comoments)| match self.level_at {
            _ if points.x.count < 2.0 => STALE,
            _ if !points.y.mean().is_finite() => f64::NAN,
            Some(end) => points.level(end.of(sweep.instants(), stretch) as f64),
            None => 1e3 * points.products / points.x.squares,
        };
        column_with_gaps(
            sweep.fold(self, states, Comoments::clone).into_iter().enumerate().map(result).collect(),
        )
    }

    fn reads_instant(&self) -> bool {
        self.level_at.is_some_and(End::moves)
    }
}
