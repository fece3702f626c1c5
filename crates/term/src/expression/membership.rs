//! `IN`, which means `=` with each member, joined by `||`. Constant members are looked up, not tried.

use std::cmp::Ordering;

use hashbrown::HashSet;

use super::batch::{Batch, Ids, Memo, id};
use super::comparison::Relation;
use super::logic::either;
use crate::lexicon::View;
use crate::term::tag;
use crate::{Number, Term};

/// The constants of a list.
#[derive(Debug)]
pub(super) struct Members {
    all: Vec<Term>,
    /// Those that are not numbers.
    identities: HashSet<Term>,
    /// The numbers of each type, in order. Promotion keeps that order, but not one across types.
    numbers: [Vec<Number>; 4],
    /// Those whose ids say nothing about their values.
    others: Vec<Term>,
}

impl Members {
    pub fn new(all: Vec<Term>) -> Self {
        let mut numbers: [Vec<_>; 4] = Default::default();
        for number in all.iter().filter_map(|term| term.number()).filter(|number| !number.to_f64().is_nan()) {
            let index = match number {
                Number::Integer(_) => 0,
                Number::Decimal(_) => 1,
                Number::Float(_) => 2,
                Number::Double(_) => 3,
            };
            numbers[index].push(number);
        }
        for list in &mut numbers {
            list.sort_by(|left, right| left.partial_cmp(right).unwrap_or(Ordering::Equal));
        }
        let identities = all.iter().copied().filter(|term| term.number().is_none()).collect();
        let others = all.iter().copied().filter(|term| term.tag() == tag::OTHER).collect();
        Self { all, identities, numbers, others }
    }

    /// The first argument is the term to find, and the rest are the members that are not constant.
    pub fn apply(&self, batch: &Batch<'_>) -> Ids {
        let mut memo = Memo::default();
        let row = |row| {
            let needle = batch.arguments[0].get(row);
            let computed = batch.arguments[1..].iter().map(|member| member.get(row));
            let found = either(
                self.contains(needle, &mut memo, &batch.view),
                any_equal(needle, computed, &batch.view),
            );
            id(found.map(Term::boolean))
        };
        (0..batch.rows).map(row).collect()
    }

    fn contains(&self, needle: Term, memo: &mut Memo, view: &View<'_>) -> Option<bool> {
        if !needle.is_bound() {
            return self.all.is_empty().then_some(false);
        }
        let found = match needle.number() {
            Some(number) => self.numbers.iter().any(|list| {
                list.binary_search_by(|member| member.partial_cmp(&number).unwrap_or(Ordering::Less)).is_ok()
            }),
            None => self.identities.contains(&needle),
        };
        let undecided = if needle.tag() == tag::OTHER { &self.all } else { &self.others };
        if found || undecided.is_empty() {
            return Some(found);
        }
        memo.get(&[needle], || any_equal(needle, undecided.iter().copied(), view).map(Term::boolean))?
            .as_boolean()
    }
}

fn any_equal(needle: Term, members: impl Iterator<Item = Term>, view: &View<'_>) -> Option<bool> {
    members.map(|member| Relation::Equal.of_terms(needle, member, view)).fold(Some(false), either)
}
