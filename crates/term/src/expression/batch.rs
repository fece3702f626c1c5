//! The arguments of one step, and the loops that every operation is written with.
//!
//! A loop takes a function of one row, in which `None` is an error, and gives an id for each row.

use hashbrown::HashMap;

use crate::Term;
use crate::lexicon::View;
use crate::term::digest;

/// The result of a step.
pub(super) type Ids = Vec<i128>;

/// An id for each row, or one for all.
#[derive(Clone, Copy)]
pub(super) struct Argument<'a>(pub &'a [i128]);

impl Argument<'_> {
    #[inline(always)]
    pub fn get(self, row: usize) -> Term {
        Term(if let [only] = self.0 { *only } else { self.0[row] })
    }

    pub fn constant(self) -> Option<Term> {
        if let [only] = self.0 { Some(Term(*only)) } else { None }
    }
}

pub(super) struct Batch<'a> {
    pub arguments: &'a [Argument<'a>],
    pub rows: usize,
    pub view: View<'a>,
}

#[inline(always)]
pub(super) fn id(result: Option<Term>) -> i128 {
    result.unwrap_or(Term::UNBOUND).0
}

impl Batch<'_> {
    /// A function of the only argument.
    #[inline]
    pub fn map(&self, mut function: impl FnMut(Term) -> Option<Term>) -> Ids {
        self.arguments[0].0.iter().map(|&term| id(function(Term(term)))).collect()
    }

    /// A function of what `read` finds in each of two arguments. A constant is read once.
    #[inline]
    pub fn zip<T: Clone>(
        &self,
        read: impl Fn(Term) -> Option<T>,
        mut function: impl FnMut(T, T) -> Option<Term>,
    ) -> Ids {
        let mut ids = vec![Term::UNBOUND.0; self.rows];
        let read = |&term: &i128| read(Term(term));
        match (self.arguments[0].0, self.arguments[1].0) {
            (lefts, [right]) => {
                let Some(right) = read(right) else { return ids };
                for (slot, left) in ids.iter_mut().zip(lefts) {
                    let Some(left) = read(left) else { continue };
                    *slot = id(function(left, right.clone()));
                }
            }
            ([left], rights) => {
                let Some(left) = read(left) else { return ids };
                for (slot, right) in ids.iter_mut().zip(rights) {
                    let Some(right) = read(right) else { continue };
                    *slot = id(function(left.clone(), right));
                }
            }
            (lefts, rights) => {
                for ((slot, left), right) in ids.iter_mut().zip(lefts).zip(rights) {
                    let (Some(left), Some(right)) = (read(left), read(right)) else { continue };
                    *slot = id(function(left, right));
                }
            }
        }
        ids
    }

    /// A function of all the arguments.
    #[inline]
    pub fn each(&self, mut function: impl FnMut(&[Term]) -> Option<Term>) -> Ids {
        let mut terms = vec![Term::UNBOUND; self.arguments.len()];
        let row = |row| {
            terms.iter_mut().zip(self.arguments).for_each(|(term, argument)| *term = argument.get(row));
            id(function(&terms))
        };
        (0..self.rows).map(row).collect()
    }

    /// A costly function of all the arguments, called once for each distinct tuple of them.
    pub fn distinct(&self, mut function: impl FnMut(&[Term]) -> Option<Term>) -> Ids {
        let mut memo = Memo::default();
        self.each(|terms| memo.get(terms, || function(terms)))
    }
}

/// The results of a function so far in this batch, by the secret hash of its arguments.
#[derive(Default)]
pub(super) struct Memo {
    results: HashMap<i128, i128>,
    bytes: Vec<u8>,
}

impl Memo {
    #[inline(never)]
    pub fn get(&mut self, arguments: &[Term], compute: impl FnOnce() -> Option<Term>) -> Option<Term> {
        self.bytes.clear();
        arguments.iter().for_each(|term| self.bytes.extend_from_slice(&term.0.to_le_bytes()));
        let result = self.results.entry(digest(&self.bytes)).or_insert_with(|| id(compute()));
        Some(Term(*result)).filter(|term| term.is_bound())
    }
}
