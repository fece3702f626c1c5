//! Statistics of two variables, over the rows that have both. Where one is undefined, it is null as in PostgreSQL.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use bifrons_engine::{Comoments, Fold, Sweep};

use super::{each_row, floats};

/// Its arguments are the dependent variable, and then the independent one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Covariance { is_sample: bool },
    Correlation,
    Slope,
    Intercept,
    Determination,
}

impl Statistic {
    fn of(self, points: &Comoments) -> Option<f64> {
        let Comoments { x, y, products } = points;
        let correlation = || products / (x.squares.sqrt() * y.squares.sqrt());
        match self {
            Self::Covariance { is_sample } => Some(x.count - f64::from(is_sample))
                .filter(|&freedom| freedom > 0.0)
                .map(|freedom| products / freedom),
            _ if x.squares == 0.0 => None,
            Self::Correlation => (y.squares != 0.0).then(correlation),
            Self::Slope => Some(products / x.squares),
            Self::Intercept => Some(points.level(0.0)),
            Self::Determination => Some(if y.squares == 0.0 { 1.0 } else { correlation().powi(2) }),
        }
    }
}

impl Fold for Statistic {
    type State = Comoments;

    fn add(&self, states: &mut [Comoments], panes: &[u32], arguments: &[ArrayRef]) {
        let [y, x] = [0, 1].map(|index| arguments[index].as_primitive::<Float64Type>());
        each_row(states, panes, arguments.first(), |state, row| {
            if x.is_valid(row) {
                state.merge(&Comoments::of(x.value(row), y.value(row)));
            }
        });
    }

    #[inline]
    fn merge(&self, state: &mut Comoments, other: &Comoments) {
        state.merge(other);
    }

    fn finish(&self, states: &[Comoments], sweep: &Sweep) -> ArrayRef {
        floats(&sweep.fold(self, states, |points| self.of(points)))
    }
}
