//! The spellings of the ids that are not inline.
//!
//! One lexicon serves one query on all cores. It is split into shards by the id's hash, so that
//! cores that add terms seldom meet. Work on a batch goes through a [`View`], which locks once.
//!
//! Locks cannot deadlock: a view takes its read locks in the order of the shards, a writer holds
//! one lock at a time, and a view adds its own terms only after it has let go.

use std::cell::{OnceCell, RefCell};
use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;

use arrow::array::{Array, Decimal128Array, StringArray};
use hashbrown::{HashMap, HashSet};
use oxrdf::TermRef;
use parking_lot::{RwLock, RwLockReadGuard};

use crate::offers::Offers;
use crate::spelling::{self, Spelled};
use crate::term::tag;
use crate::value::Value;
use crate::{Number, Term, decimal, order};

const SHARDS: usize = 16;

fn shard_of(term: Term) -> usize {
    term.hash_bits() % SHARDS
}

#[derive(Default)]
struct Shard {
    /// All the spellings, end to end.
    text: String,
    spans: HashMap<Term, Range<usize>, foldhash::fast::RandomState>,
    pinned: HashSet<Term>,
}

impl Shard {
    #[inline]
    fn get(&self, term: Term) -> Option<&str> {
        self.text.get(self.spans.get(&term)?.clone())
    }

    fn insert(&mut self, term: Term, spelling: &str) {
        self.spans.entry(term).or_insert_with(|| {
            self.text.push_str(spelling);
            self.text.len() - spelling.len()..self.text.len()
        });
    }
}

/// Gives back the spelling of an id. It knows every inline id, and the others that it was told.
#[derive(Default)]
pub struct Lexicon {
    shards: [RwLock<Shard>; SHARDS],
    pub(crate) offers: Offers,
}

impl Lexicon {
    /// The id of `term`, which the lexicon now knows.
    pub fn intern(&self, term: TermRef<'_>) -> Term {
        self.intern_spelling(&spelled(term))
    }

    /// The id of the term with this spelling, which the lexicon now knows.
    pub fn intern_spelling(&self, spelling: &str) -> Term {
        let term = Term::of(spelling);
        let shard = &self.shards[shard_of(term)];
        if term.needs_lexicon() && shard.read().get(term).is_none() {
            shard.write().insert(term, spelling);
        }
        term
    }

    /// As [`Lexicon::intern`], for a constant of the query: it survives [`Lexicon::clear`].
    pub fn pin(&self, term: TermRef<'_>) -> Term {
        let spelling = spelled(term);
        let term = Term::of(&spelling);
        if term.needs_lexicon() {
            let mut shard = self.shards[shard_of(term)].write();
            shard.insert(term, &spelling);
            shard.pinned.insert(term);
        }
        term
    }

    /// Records the spelling of each id, from two arrays of one length. It takes no write lock if all
    /// are known.
    pub fn learn(&self, ids: &Decimal128Array, spellings: &StringArray) {
        let view = self.view();
        let unknown: Vec<_> = (ids.iter().zip(0..spellings.len()))
            .filter_map(|(id, row)| Some((Term(id?), row)))
            .filter(|&(term, row)| {
                term.needs_lexicon() && spellings.is_valid(row) && view.spelling(term).is_none()
            })
            .map(|(term, row)| (term, spellings.value(row)))
            .collect();
        drop(view);
        self.insert(unknown.into_iter());
    }

    /// Those of `ids` that have no spelling here.
    pub(crate) fn unknown(&self, ids: &[i128]) -> Vec<Term> {
        let view = self.view();
        ids.iter()
            .map(|&id| Term(id))
            .filter(|&term| term.needs_lexicon() && view.spelling(term).is_none())
            .collect()
    }

    /// Adds terms with one write lock for each shard that gets any.
    pub(crate) fn insert<'a>(&self, entries: impl Iterator<Item = (Term, &'a str)>) {
        let mut by_shard: [Vec<_>; SHARDS] = Default::default();
        entries.for_each(|entry| by_shard[shard_of(entry.0)].push(entry));
        for (shard, entries) in self.shards.iter().zip(by_shard).filter(|(_, entries)| !entries.is_empty()) {
            let mut shard = shard.write();
            entries.into_iter().for_each(|(term, spelling)| shard.insert(term, spelling));
        }
    }

    /// Appends the spelling of `term`, or nothing if it is unbound or unknown. For many terms,
    /// [`column::spell`](crate::column::spell) locks only once.
    #[inline]
    pub fn spell(&self, term: Term, out: &mut String) {
        if !term.spell_inline(out) {
            out.push_str(self.shards[shard_of(term)].read().get(term).unwrap_or_default());
        }
    }

    /// The term as Oxigraph's libraries hold it, unless it is unbound or unknown.
    pub fn resolve(&self, term: Term) -> Option<oxrdf::Term> {
        self.view_of(&[term]).resolve(term)
    }

    /// The value of a number, also of one too long for its id to carry.
    #[inline]
    pub fn number(&self, term: Term) -> Option<Number> {
        term.number().or_else(|| self.long_number(term))
    }

    #[cold]
    fn long_number(&self, term: Term) -> Option<Number> {
        self.prepare_ids(&[term.0]);
        self.view_of(&[term]).number(term)
    }

    /// The id of a computed number, spelled as Oxigraph spells it.
    #[inline(always)]
    pub fn of_number(&self, number: Number) -> Term {
        Term::from_number(number).unwrap_or_else(|| self.intern_spelling(&spell_large(number)))
    }

    /// The total order of `ORDER BY`, `MIN` and `MAX`. Only a term and itself are equal.
    #[inline]
    pub fn compare(&self, left: Term, right: Term) -> Ordering {
        order::by_id(left, right)
            .unwrap_or_else(|| order::compare(left, right, &self.view_of(&[left, right])))
    }

    /// The memory that the lexicon holds.
    pub fn bytes(&self) -> usize {
        let bytes = |shard: &Shard| shard.text.capacity() + shard.spans.allocation_size();
        self.shards.iter().map(|shard| bytes(&shard.read())).sum::<usize>() + self.offers.bytes()
    }

    /// Forgets every term that is not pinned, and frees its memory. Ids stay the same.
    pub fn clear(&self) {
        self.offers.clear();
        for shard in &self.shards {
            let mut shard = shard.write();
            let old = std::mem::take(&mut *shard);
            old.pinned.iter().for_each(|&term| shard.insert(term, old.get(term).unwrap_or_default()));
            shard.pinned = old.pinned;
        }
    }

    /// A view for any terms.
    pub(crate) fn view(&self) -> View<'_> {
        View { lexicon: self, wanted: u32::MAX, guards: OnceCell::new(), added: RefCell::default() }
    }

    /// A view for these terms only.
    fn view_of(&self, terms: &[Term]) -> View<'_> {
        let mut view = self.view();
        view.wanted = terms.iter().fold(0, |wanted, &term| wanted | 1 << shard_of(term));
        view
    }
}

impl fmt::Debug for Lexicon {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Lexicon").finish_non_exhaustive()
    }
}

fn spelled(term: TermRef<'_>) -> String {
    let mut out = String::new();
    spelling::spell(term, &mut out);
    out
}

/// The spelling of a decimal that is too large to be inline.
#[cold]
fn spell_large(number: Number) -> String {
    let mut out = String::new();
    decimal::spell(number.to_decimal().unwrap_or_default(), 0, &mut out);
    out
}

/// Terms that wait for their view to end.
#[derive(Default)]
struct Added {
    text: String,
    spans: Vec<(Term, Range<usize>)>,
}

/// One thread's use of the lexicon for one batch.
///
/// It locks when it first needs a spelling. The terms that it makes are known once it is dropped,
/// and until then its thread must not use the lexicon in any other way.
pub(crate) struct View<'a> {
    lexicon: &'a Lexicon,
    /// One bit for each shard to lock.
    wanted: u32,
    guards: OnceCell<[Option<RwLockReadGuard<'a, Shard>>; SHARDS]>,
    added: RefCell<Added>,
}

impl View<'_> {
    /// The spelling of a term that is not inline.
    #[inline]
    pub fn spelling(&self, term: Term) -> Option<&str> {
        let lock = |index: usize| (self.wanted >> index & 1 == 1).then(|| self.lexicon.shards[index].read());
        self.guards.get_or_init(|| std::array::from_fn(lock))[shard_of(term)].as_ref()?.get(term)
    }

    /// Whether `term` has a spelling. A dictionary's unused values may never have been learnt.
    pub fn knows(&self, term: Term) -> bool {
        if term.needs_lexicon() { self.spelling(term).is_some() } else { term.is_bound() }
    }

    /// Appends the spelling of any term, and says whether it has one.
    #[inline]
    pub fn spell(&self, term: Term, out: &mut String) -> bool {
        if term.needs_lexicon() {
            return self.spelling(term).map(|spelling| out.push_str(spelling)).is_some();
        }
        term.spell_inline(out)
    }

    /// Calls `read` with the parts of any term.
    pub fn with_parts<T>(&self, term: Term, read: impl FnOnce(Spelled<'_>) -> Option<T>) -> Option<T> {
        if term.needs_lexicon() {
            return read(Spelled::parse(self.spelling(term)?));
        }
        let mut spelling = String::with_capacity(80);
        if term.spell_inline(&mut spelling) { read(Spelled::parse(&spelling)) } else { None }
    }

    pub fn resolve(&self, term: Term) -> Option<oxrdf::Term> {
        self.with_parts(term, |parts| Some(parts.to_term()))
    }

    #[inline(always)]
    pub fn number(&self, term: Term) -> Option<Number> {
        term.number().or_else(|| (term.tag() == tag::OTHER).then(|| self.long_number(term))?)
    }

    #[cold]
    fn long_number(&self, term: Term) -> Option<Number> {
        match Value::of(term, self) {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn intern<'t>(&self, term: impl Into<TermRef<'t>>) -> Term {
        self.add(|out| spelling::spell(term.into(), out))
    }

    #[inline(always)]
    pub fn of_number(&self, number: Number) -> Term {
        Term::from_number(number).unwrap_or_else(|| self.add(|out| out.push_str(&spell_large(number))))
    }

    #[inline(never)]
    fn add(&self, spell: impl FnOnce(&mut String)) -> Term {
        let Added { text, spans } = &mut *self.added.borrow_mut();
        let start = text.len();
        spell(text);
        let term = Term::of(&text[start..]);
        if term.needs_lexicon() && self.spelling(term).is_none() {
            spans.push((term, start..text.len()));
        } else {
            text.truncate(start);
        }
        term
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        self.guards.take();
        let Added { text, spans } = self.added.get_mut();
        if !spans.is_empty() {
            self.lexicon.insert(spans.drain(..).map(|(term, span)| (term, &text[span])));
        }
    }
}
