//! The aggregates that choose one of their values: `MIN`, `MAX`, `SAMPLE` and the last seen.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bifrons_engine::{Fold, Sweep};
use bifrons_term::{Lexicon, Term, column};

/// The smallest or largest term in the order of `ORDER BY`. `SAMPLE` takes the smallest, to be repeatable.
#[derive(Debug)]
pub(super) struct Extreme {
    pub(super) largest: bool,
    /// Whether an unbound value makes the result unbound.
    pub(super) strict: bool,
    pub(super) lexicon: Arc<Lexicon>,
}

impl Fold for Extreme {
    /// The best so far. An unbound one is final.
    type State = Option<i128>;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        self.lexicon.prepare(&arguments[0]);
        for (&pane, &id) in panes.iter().zip(&column::terms(&arguments[0])) {
            self.merge(
                &mut states[pane as usize],
                &Some(id).filter(|&id| self.strict || Term(id).is_bound()),
            );
        }
    }

    #[inline]
    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        let Some(candidate) = other.map(Term) else { return };
        let better = |best: Term| match (candidate.as_integer(), best.as_integer()) {
            (Some(candidate), Some(best)) => (candidate > best) == self.largest,
            _ if !best.is_bound() || candidate == best => false,
            _ => !candidate.is_bound() || self.lexicon.compare(candidate, best).is_gt() == self.largest,
        };
        if state.map(Term).is_none_or(better) {
            *state = *other;
        }
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        column::from_terms(sweep.fold(self, states, |best| best.unwrap_or(Term::UNBOUND.0)))
    }

    fn is_portable(&self, best: &Self::State) -> bool {
        best.is_none_or(|id| !Term(id).needs_lexicon())
    }
}

/// The value with the latest event time, and of several at that time the largest.
#[derive(Debug)]
pub(super) struct Last {
    /// Whether the result is the time, and not the value.
    pub(super) time: bool,
    pub(super) lexicon: Arc<Lexicon>,
}

impl Fold for Last {
    type State = Option<(i64, i128)>;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        self.lexicon.prepare(&arguments[0]);
        let (values, times) = (column::terms(&arguments[0]), column::terms(&arguments[1]));
        for ((&pane, &value), &time) in panes.iter().zip(&values).zip(&times) {
            let time = Term(time).as_date_time_ms().unwrap_or(i64::MIN);
            self.merge(&mut states[pane as usize], &Some((time, value)));
        }
    }

    #[inline]
    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        let Some((time, value)) = *other else { return };
        let later = |(known_time, known): (i64, i128)| {
            time.cmp(&known_time).then_with(|| self.lexicon.compare(Term(value), Term(known))).is_gt()
        };
        if state.is_none_or(later) {
            *state = *other;
        }
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        let result = |(time, value)| if self.time { Term::date_time(time).0 } else { value };
        column::from_terms(sweep.fold(self, states, |last| last.map_or(Term::UNBOUND.0, result)))
    }

    fn is_portable(&self, last: &Self::State) -> bool {
        last.is_none_or(|(_, id)| !Term(id).needs_lexicon())
    }
}
