//! The aggregates that keep all of their values: `fn:quantile` and `GROUP_CONCAT`.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bifrons_engine::{Fold, Sweep};
use bifrons_term::spelling::Spelled;
use bifrons_term::{Lexicon, Term, column};
use oxrdf::Literal;
use oxrdf::vocab::xsd;

use super::{float, statistic};

/// The exact quantile, interpolated linearly between the two nearest values.
#[derive(Debug)]
pub(super) struct Quantile {
    pub(super) fraction: f64,
    pub(super) lexicon: Arc<Lexicon>,
}

impl Fold for Quantile {
    type State = Vec<f64>;
    const BYTES_PER_ROW: usize = 2 * size_of::<f64>();

    fn add(&self, states: &mut [Vec<f64>], panes: &[u32], arguments: &[ArrayRef]) {
        for (&pane, &id) in panes.iter().zip(&column::terms(&arguments[0])) {
            states[pane as usize].push(float(id, &self.lexicon));
        }
    }

    fn merge(&self, state: &mut Vec<f64>, other: &Vec<f64>) {
        state.extend(other);
    }

    fn finish(&self, states: &[Vec<f64>], sweep: &Sweep) -> ArrayRef {
        let quantile = |values: &[f64]| match (values.first(), values.last()) {
            // In the total order, a NaN is at one end.
            (Some(first), Some(last)) if !first.is_nan() && !last.is_nan() => {
                let rank = self.fraction * (values.len() - 1) as f64;
                let (low, high) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
                statistic(if low == high { low } else { low + (high - low) * rank.fract() })
            }
            _ => Term::UNBOUND.0,
        };
        column::from_terms(sweep.around(self.fraction, states, f64::total_cmp, quantile))
    }
}

/// The strings of a group, joined in sorted order.
#[derive(Debug)]
pub(super) struct Concat {
    pub(super) separator: String,
    pub(super) lexicon: Arc<Lexicon>,
}

impl Fold for Concat {
    /// The text of each value, or nothing for one that is no string.
    type State = Vec<Option<Arc<str>>>;
    const BYTES_PER_ROW: usize = 64;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        let text = |spelling: &str| match Spelled::parse(spelling) {
            Spelled::Literal { lexical, datatype, language }
                if language.is_some() || datatype == xsd::STRING.as_str() =>
            {
                Some(lexical.into())
            }
            _ => None,
        };
        for (&pane, spelling) in panes.iter().zip(&column::spell(&arguments[0], &self.lexicon)) {
            states[pane as usize].push(spelling.and_then(text));
        }
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        state.extend_from_slice(other);
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        let join = |texts: &[Option<Arc<str>>]| {
            let texts: Option<Vec<&str>> = texts.iter().map(Option::as_deref).collect();
            let joined = texts.map(|texts| Literal::new_simple_literal(texts.join(&self.separator)));
            joined.map_or(Term::UNBOUND, |literal| self.lexicon.intern(literal.as_ref().into())).0
        };
        column::from_terms(sweep.sorted(states, Ord::cmp, join))
    }
}
