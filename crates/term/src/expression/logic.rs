//! SPARQL's logic of true, false and error, and the forms that pick one of their arguments.

use super::batch::{Batch, Ids, id};
use crate::Term;
use crate::lexicon::View;
use crate::value::Value;

/// The effective boolean value. `None` is an error.
#[inline(always)]
pub(super) fn truth(term: Term, view: &View<'_>) -> Option<bool> {
    term.as_boolean().or_else(|| term.is_literal().then(|| truth_of_literal(term, view))?)
}

fn truth_of_literal(term: Term, view: &View<'_>) -> Option<bool> {
    match Value::of(term, view) {
        Value::Boolean(value) => Some(value),
        Value::Number(number) => Some(number.is_true()),
        Value::Oversized(_) => Some(true),
        Value::Text(text) => Some(!text.content.is_empty()),
        Value::Malformed => Some(false),
        _ => None,
    }
}

/// `||` of two truths: one that is true outweighs an error.
pub(super) fn either(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    Level::of(left).max(Level::of(right)).truth()
}

/// With an error between false and true, `||` is the greater of two and `&&` the lesser, and neither
/// needs a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Level(u8);

impl Level {
    #[inline(always)]
    fn of(truth: Option<bool>) -> Self {
        Self(truth.map_or(1, |truth| 2 * u8::from(truth)))
    }

    #[inline(always)]
    fn truth(self) -> Option<bool> {
        (self.0 != 1).then_some(self.0 == 2)
    }
}

fn connect(batch: &Batch<'_>, pick: impl Fn(Level, Level) -> Level) -> Ids {
    batch.zip(
        |term| Some(Level::of(truth(term, &batch.view))),
        |left, right| pick(left, right).truth().map(Term::boolean),
    )
}

pub(super) fn or(batch: &Batch<'_>) -> Ids {
    connect(batch, Level::max)
}

pub(super) fn and(batch: &Batch<'_>) -> Ids {
    connect(batch, Level::min)
}

pub(super) fn not(batch: &Batch<'_>) -> Ids {
    batch.map(|term| Some(Term::boolean(!truth(term, &batch.view)?)))
}

pub(super) fn bound(batch: &Batch<'_>) -> Ids {
    batch.map(|term| Some(Term::boolean(term.is_bound())))
}

/// `IF`.
pub(super) fn choose(batch: &Batch<'_>) -> Ids {
    let (condition, branches) = (batch.arguments[0], [batch.arguments[2], batch.arguments[1]]);
    let row = |row| truth(condition.get(row), &batch.view).map(|holds| branches[usize::from(holds)].get(row));
    (0..batch.rows).map(row).map(id).collect()
}

/// `COALESCE` of two.
pub(super) fn coalesce(batch: &Batch<'_>) -> Ids {
    batch.zip(Some, |first, second| Some(if first.is_bound() { first } else { second }))
}
