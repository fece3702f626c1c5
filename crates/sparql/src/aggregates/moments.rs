//! Variance, standard deviation and slope, from moments about the mean.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bifrons_engine::{Comoments, Fold, Moments, Sweep};
use bifrons_term::{Lexicon, Term, column};

use super::{float, statistic};

/// The variance of a sample, or its root.
#[derive(Debug)]
pub(super) struct Spread {
    pub(super) root: bool,
    pub(super) lexicon: Arc<Lexicon>,
}

impl Fold for Spread {
    type State = Moments;

    fn add(&self, states: &mut [Moments], panes: &[u32], arguments: &[ArrayRef]) {
        for (&pane, &id) in panes.iter().zip(&column::terms(&arguments[0])) {
            states[pane as usize].merge(&Moments::of(float(id, &self.lexicon)));
        }
    }

    #[inline]
    fn merge(&self, state: &mut Moments, other: &Moments) {
        state.merge(other);
    }

    fn finish(&self, states: &[Moments], sweep: &Sweep) -> ArrayRef {
        column::from_terms(sweep.fold(self, states, |moments| {
            let variance =
                if moments.count < 2.0 { f64::NAN } else { moments.squares / (moments.count - 1.0) };
            statistic(if self.root { variance.sqrt() } else { variance })
        }))
    }
}

/// The least-squares slope of the values, per second of event time.
#[derive(Debug)]
pub(super) struct Slope {
    pub(super) lexicon: Arc<Lexicon>,
}

impl Fold for Slope {
    type State = Comoments;

    fn add(&self, states: &mut [Comoments], panes: &[u32], arguments: &[ArrayRef]) {
        let (values, times) = (column::terms(&arguments[0]), column::terms(&arguments[1]));
        for ((&pane, &value), &time) in panes.iter().zip(&values).zip(&times) {
            let time_ms = Term(time).as_date_time_ms().map_or(f64::NAN, |time| time as f64);
            states[pane as usize].merge(&Comoments::of(time_ms, float(value, &self.lexicon)));
        }
    }

    #[inline]
    fn merge(&self, line: &mut Comoments, other: &Comoments) {
        line.merge(other);
    }

    fn finish(&self, states: &[Comoments], sweep: &Sweep) -> ArrayRef {
        column::from_terms(
            sweep.fold(self, states, |line| statistic(1000.0 * line.products / line.x.squares)),
        )
    }
}
