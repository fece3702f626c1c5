//! `=`, `<` and their kin.
//!
//! Equality is open-world: two different literals are unequal only if both values are known.
//! Otherwise it is an error, as is a comparison of times that a missing zone leaves undecided.

use std::cmp::Ordering;

use super::arithmetic::{self, Binary};
use super::batch::{Batch, Ids};
use crate::lexicon::View;
use crate::term::tag;
use crate::value::Value;
use crate::{Number, Term};

/// A comparison. Its bits say whether it holds for less, equal and greater, from the lowest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Less = 0b001,
    Equal = 0b010,
    LessOrEqual = 0b011,
    Greater = 0b100,
    GreaterOrEqual = 0b110,
}

impl Binary for Relation {
    #[inline(always)]
    fn call(self, left: Number, right: Number, _: &Batch<'_>) -> Option<Term> {
        Some(Term::boolean(self.of_numbers(left, right)))
    }
}

impl Relation {
    pub fn apply(self, batch: &Batch<'_>) -> Ids {
        arithmetic::uniform(batch, self).unwrap_or_else(|| {
            // A side's value is kept until its term changes, which a constant's never does.
            let mut latest = [(); 2].map(|()| (Term::UNBOUND, Value::Unbound));
            batch.zip(Some, |left, right| {
                let holds = self.of_ids(left, right).unwrap_or_else(|| {
                    for (latest, term) in
                        latest.iter_mut().zip([left, right]).filter(|(it, term)| it.0 != *term)
                    {
                        *latest = (term, Value::of(term, &batch.view));
                    }
                    self.of_values(&latest[0].1, &latest[1].1, left == right)
                });
                holds.map(Term::boolean)
            })
        })
    }

    /// Whether the relation holds between two terms. `None` is an error.
    pub fn of_terms(self, left: Term, right: Term, view: &View<'_>) -> Option<bool> {
        (self.of_ids(left, right))
            .unwrap_or_else(|| self.of_values(&Value::of(left, view), &Value::of(right, view), left == right))
    }

    #[inline(always)]
    fn admits(self, ordering: Ordering) -> bool {
        self as u8 >> (ordering as i8 + 1) & 1 == 1
    }

    /// Nothing is less than, equal to or greater than NaN.
    #[inline(always)]
    fn of_numbers(self, left: Number, right: Number) -> bool {
        left.partial_cmp(&right).is_some_and(|ordering| self.admits(ordering))
    }

    /// The outcome, where the ids alone settle it.
    #[inline(always)]
    fn of_ids(self, left: Term, right: Term) -> Option<Option<bool>> {
        let has_one_form = |term: Term| matches!(term.tag(), tag::IRI | tag::BLANK | tag::TAGGED);
        if !left.is_bound() || !right.is_bound() {
            Some(None)
        } else if self == Self::Equal && (has_one_form(left) || has_one_form(right)) {
            Some(Some(left == right))
        } else if let Some(ordering) = left.compare_times(right) {
            Some(Some(self.admits(ordering)))
        } else if let (Some(left), Some(right)) = (left.number(), right.number()) {
            Some(Some(self.of_numbers(left, right)))
        } else {
            (self == Self::Equal && left.tag() != tag::OTHER && right.tag() != tag::OTHER)
                .then_some(Some(left == right))
        }
    }

    fn of_values(self, left: &Value<'_>, right: &Value<'_>, same_term: bool) -> Option<bool> {
        let roughly = |left: f64, right: f64| left.partial_cmp(&right).filter(|ordering| ordering.is_ne());
        let ordering = match (left, right) {
            (Value::Number(left), Value::Number(right)) => return Some(self.of_numbers(*left, *right)),
            _ if same_term => Ordering::Equal,
            (Value::Oversized(left), Value::Oversized(right)) => roughly(*left, *right)?,
            (Value::Oversized(left), Value::Number(right)) => roughly(*left, right.to_f64())?,
            (Value::Number(left), Value::Oversized(right)) => roughly(left.to_f64(), *right)?,
            (Value::Text(left), Value::Text(right)) if left.language == right.language => {
                left.content.cmp(&right.content)
            }
            (Value::Boolean(left), Value::Boolean(right)) => left.cmp(right),
            (Value::DateTime(left), Value::DateTime(right)) => left.partial_cmp(right)?,
            (Value::Date(left), Value::Date(right)) => left.partial_cmp(right)?,
            (Value::Time(left), Value::Time(right)) => left.partial_cmp(right)?,
            (Value::Duration(left), Value::Duration(right)) if self == Self::Equal => {
                return Some(left == right);
            }
            (Value::Duration(left), Value::Duration(right)) => left.partial_cmp(right)?,
            (Value::Malformed | Value::Opaque, _) | (_, Value::Malformed | Value::Opaque) => return None,
            _ => return (self == Self::Equal).then_some(false),
        };
        Some(self.admits(ordering))
    }
}

pub(super) fn same_term(batch: &Batch<'_>) -> Ids {
    batch.zip(|term| term.is_bound().then_some(term), |left, right| Some(Term::boolean(left == right)))
}
