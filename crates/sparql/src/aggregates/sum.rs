//! `SUM` and `AVG`. Integers and decimals are summed exactly, and floats with compensation.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bifrons_engine::{Compensated, Fold, Sweep};
use bifrons_term::{Lexicon, Number, Term, column};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub(super) struct Sum {
    pub(super) mean: bool,
    pub(super) lexicon: Arc<Lexicon>,
}

/// The widest type among the numbers of a sum.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(u64)]
enum Kind {
    #[default]
    Integer,
    Decimal,
    Float,
    Double,
    /// A value was no number, or the sum is out of range.
    Error,
}

/// The sum of `count` numbers. It is four plain words, and no enum, so that it can stay in registers.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Total {
    /// An integer, a decimal scaled by [`Number::DECIMAL_ONE`], or the bits of two floats.
    sum: i128,
    count: i64,
    kind: Kind,
}

/// A float, and what rounding has taken from it.
fn pack(sum: f64, lost: f64) -> i128 {
    i128::from(lost.to_bits() as i64) << 64 | i128::from(sum.to_bits())
}

fn unpack(bits: i128) -> Compensated {
    Compensated { sum: f64::from_bits(bits as u64), lost: f64::from_bits((bits >> 64) as u64) }
}

/// The sum of two sums of one kind, and its kind.
#[inline(always)]
fn add(kind: Kind, left: i128, right: i128) -> (Kind, i128) {
    if kind <= Kind::Decimal {
        let (sum, overflowed) = left.overflowing_add(right);
        return (if overflowed { Kind::Error } else { kind }, sum);
    }
    let mut sum = unpack(left);
    sum.merge(unpack(right));
    (kind, pack(sum.sum, sum.lost))
}

/// A sum as one of a wider kind. As two floats, an exact sum keeps about 32 digits.
#[inline(never)]
fn widen(sum: i128, from: Kind, to: Kind) -> Option<i128> {
    let floats = |whole: i128, fraction: f64| {
        pack(whole as f64, whole.saturating_sub(whole as f64 as i128) as f64 + fraction)
    };
    match (from, to) {
        (Kind::Integer, Kind::Decimal) => sum.checked_mul(Number::DECIMAL_ONE),
        (Kind::Integer, Kind::Float | Kind::Double) => Some(floats(sum, 0.0)),
        (Kind::Decimal, Kind::Float | Kind::Double) => {
            Some(floats(sum / Number::DECIMAL_ONE, Number::Decimal(sum % Number::DECIMAL_ONE).to_f64()))
        }
        _ => Some(sum),
    }
}

impl Total {
    #[inline(always)]
    fn of(number: Option<Number>) -> Self {
        let (kind, sum) = match number {
            Some(Number::Integer(value)) => (Kind::Integer, value.into()),
            Some(Number::Decimal(value)) => (Kind::Decimal, value),
            Some(Number::Float(value)) => (Kind::Float, pack(value.into(), 0.0)),
            Some(Number::Double(value)) => (Kind::Double, pack(value, 0.0)),
            None => (Kind::Error, 0),
        };
        Self { sum, count: 1, kind }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let kind = self.kind.max(other.kind);
        // A sum without any bit set is zero in every kind.
        let widened = |total: Self| {
            if total.kind == kind || total.sum == 0 {
                Some(total.sum)
            } else {
                widen(total.sum, total.kind, kind)
            }
        };
        let (kind, sum) = widened(self)
            .zip(widened(other))
            .map_or((Kind::Error, 0), |(left, right)| add(kind, left, right));
        Self { sum, count: self.count + other.count, kind }
    }

    /// The sum, or the mean if that is wanted and there are any numbers.
    #[inline(always)]
    fn result(self, mean: bool) -> Option<Number> {
        let divisor = if mean { self.count } else { 1 };
        let float = || unpack(self.sum).value() / divisor as f64;
        Some(match self.kind {
            Kind::Integer if mean && self.count > 0 => Number::Decimal(quotient(self.sum, self.count)?),
            Kind::Integer => Number::Integer(self.sum.try_into().ok()?),
            Kind::Decimal => Number::Decimal(self.sum / i128::from(divisor)),
            Kind::Float => Number::Float(float() as f32),
            Kind::Double => Number::Double(float()),
            Kind::Error => return None,
        })
    }
}

/// The quotient of two integers as a scaled decimal. With 1 = whole × divisor + rest, no step leaves the range
/// unless the result does, and small numbers need no 128-bit division.
#[inline(always)]
fn quotient(dividend: i128, divisor: i64) -> Option<i128> {
    const ONE: i64 = Number::DECIMAL_ONE as i64;
    let (whole, rest) = (ONE / divisor, ONE % divisor);
    if let Ok(small) = i64::try_from(dividend)
        && let Some(product) = small.checked_mul(rest)
    {
        return Some(i128::from(small) * i128::from(whole) + i128::from(product / divisor));
    }
    dividend.checked_mul(whole.into())?.checked_add(dividend.checked_mul(rest.into())? / i128::from(divisor))
}

/// Adds rows for as long as they and their totals are of one kind, and returns how many that was. A loop this
/// small keeps everything in registers.
#[inline(never)]
fn add_alike(
    states: &mut [Total],
    (panes, ids): (&[u32], &[i128]),
    kind: Kind,
    plus: impl Fn(i128, Term) -> Option<i128>,
) -> usize {
    for (row, (&pane, &id)) in panes.iter().zip(ids).enumerate() {
        let total = &mut states[pane as usize];
        if total.kind != kind {
            if total.count > 0 || plus(0, Term(id)).is_none() {
                return row;
            }
            total.kind = kind;
        }
        let Some(sum) = plus(total.sum, Term(id)) else { return row };
        (total.sum, total.count) = (sum, total.count + 1);
    }
    ids.len()
}

impl Fold for Sum {
    type State = Total;

    fn add(&self, states: &mut [Total], panes: &[u32], arguments: &[ArrayRef]) {
        let (ids, mut row) = (column::terms(&arguments[0]), 0);
        while let Some(&id) = ids.get(row) {
            let (rest, term) = ((&panes[row..], &ids[row..]), Term(id));
            let added = if term.as_integer().is_some() {
                add_alike(states, rest, Kind::Integer, |sum, term| Some(sum + i128::from(term.as_integer()?)))
            } else if term.as_decimal().is_some() {
                add_alike(states, rest, Kind::Decimal, |sum, term| sum.checked_add(term.as_decimal()?))
            } else {
                add_alike(states, rest, Kind::Double, |sum, term| {
                    Some(add(Kind::Double, sum, pack(term.as_double()?, 0.0)).1)
                })
            };
            if added == 0 {
                let total = &mut states[panes[row] as usize];
                *total = total.plus(Total::of(self.lexicon.number(term)));
            }
            row += added.max(1);
        }
    }

    #[inline(always)]
    fn merge(&self, total: &mut Total, other: &Total) {
        *total = if total.kind == Kind::Integer && other.kind == Kind::Integer {
            Total { sum: total.sum + other.sum, count: total.count + other.count, kind: Kind::Integer }
        } else {
            total.plus(*other)
        };
    }

    fn finish(&self, states: &[Total], sweep: &Sweep) -> ArrayRef {
        let term = |number| Term::from_number(number).unwrap_or_else(|| self.lexicon.of_number(number));
        column::from_terms(
            sweep.fold(self, states, |total| total.result(self.mean).map_or(Term::UNBOUND, term).0),
        )
    }
}
