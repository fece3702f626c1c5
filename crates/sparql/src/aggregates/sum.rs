//! `SUM` and `AVG`. Integers and decimals are summed exactly, and floats with compensation.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bifrons_engine::{Fold, Sweep};
use bifrons_term::{Lexicon, Number, Term, column};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub(super) struct Sum {
    pub(super) mean: bool,
    pub(super) lexicon: Arc<Lexicon>,
}

/// Flags for what a total has met besides integers.
const DECIMAL: u8 = 1;
const FLOAT: u8 = 2;
const DOUBLE: u8 = 4;
const ERROR: u8 = 8;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Total {
    integers: i128,
    count: i64,
    met: u8,
    /// Scaled by [`Number::DECIMAL_ONE`].
    decimals: i128,
    floats: f64,
    /// What rounding has taken from `floats`.
    lost: f64,
}

impl Total {
    #[inline]
    fn add_decimal(&mut self, value: i128) {
        let (sum, overflowed) = self.decimals.overflowing_add(value);
        self.decimals = sum;
        self.met |= if overflowed { ERROR } else { DECIMAL };
    }

    /// Knuth's two-sum, which gives the rounding error of an addition exactly.
    #[inline]
    fn add_float(&mut self, value: f64, kind: u8) {
        let sum = self.floats + value;
        let added = sum - self.floats;
        self.lost += (self.floats - (sum - added)) + (value - added);
        self.floats = sum;
        self.met |= kind;
    }

    /// The sum divided by `divisor`, unless a value was no number or the result is out of range.
    #[inline]
    fn divided(&self, divisor: i64) -> Option<Number> {
        if self.met & ERROR != 0 {
            return None;
        }
        if self.met & (FLOAT | DOUBLE) != 0 {
            let floats = if self.floats.is_finite() { self.floats + self.lost } else { self.floats };
            let exact = if self.met & DECIMAL == 0 { 0.0 } else { Number::Decimal(self.decimals).to_f64() };
            let value = (floats + exact + self.integers as f64) / divisor as f64;
            return Some(if self.met & DOUBLE == 0 {
                Number::Float(value as f32)
            } else {
                Number::Double(value)
            });
        }
        let divisor = i128::from(divisor);
        let scaled = |integers: i128| match i64::try_from(integers) {
            Ok(small) => (i128::from(small) * Number::DECIMAL_ONE).checked_add(self.decimals),
            Err(_) => integers.checked_mul(Number::DECIMAL_ONE)?.checked_add(self.decimals),
        };
        // The sum of many large integers can be out of range when their mean is not.
        let in_parts = || {
            let whole = (self.integers / divisor).checked_mul(Number::DECIMAL_ONE)?;
            whole.checked_add(scaled(self.integers % divisor)? / divisor)
        };
        scaled(self.integers).map(|sum| sum / divisor).or_else(in_parts).map(Number::Decimal)
    }
}

impl Fold for Sum {
    type State = Total;

    fn add(&self, states: &mut [Total], panes: &[u32], arguments: &[ArrayRef]) {
        for (&pane, &id) in panes.iter().zip(&column::terms(&arguments[0])) {
            let (total, term) = (&mut states[pane as usize], Term(id));
            total.count += 1;
            if let Some(integer) = term.as_integer() {
                total.integers += i128::from(integer);
                continue;
            }
            match term.number().or_else(|| self.lexicon.number(term)) {
                Some(Number::Integer(value)) => total.integers += i128::from(value),
                Some(Number::Decimal(value)) => total.add_decimal(value),
                Some(Number::Float(value)) => total.add_float(value.into(), FLOAT),
                Some(Number::Double(value)) => total.add_float(value, DOUBLE),
                None => total.met |= ERROR,
            }
        }
    }

    #[inline]
    fn merge(&self, total: &mut Total, other: &Total) {
        total.integers += other.integers;
        total.count += other.count;
        total.met |= other.met;
        if other.met & DECIMAL != 0 {
            total.add_decimal(other.decimals);
        }
        if other.met & (FLOAT | DOUBLE) != 0 {
            total.add_float(other.floats, 0);
            total.lost += other.lost;
        }
    }

    fn finish(&self, states: &[Total], sweep: &Sweep) -> ArrayRef {
        let result = |total: &Total| {
            let number = match total.count {
                count if self.mean && count > 0 => total.divided(count),
                _ if total.met == 0 => i64::try_from(total.integers).ok().map(Number::Integer),
                _ => total.divided(1),
            };
            number
                .map_or(Term::UNBOUND, |number| {
                    Term::from_number(number).unwrap_or_else(|| self.lexicon.of_number(number))
                })
                .0
        };
        column::from_terms(sweep.fold(self, states, result))
    }
}
