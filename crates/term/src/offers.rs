//! Dictionaries that a lexicon has been offered and has not indexed.
//!
//! A scan may pass millions of terms of which the query prints a few. Indexing a term costs some fifty times as
//! much as comparing its id. So a large dictionary is only searched for the ids that are asked for, until it has
//! been searched so often that indexing it would have been as cheap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, Decimal128Array, StringArray};
use hashbrown::HashSet;
use parking_lot::RwLock;

use crate::{Lexicon, Term, column};

/// A dictionary up to this size is indexed at once.
const ENTRIES_FEW: usize = 4096;
const SEARCHES_MAX: usize = 24;
/// Beyond this, the oldest dictionaries are indexed, which merges what they repeat.
const BYTES_MAX: usize = 192 << 20;

#[derive(Default)]
pub(crate) struct Offers(RwLock<Vec<Offer>>);

struct Offer {
    ids: Decimal128Array,
    spellings: StringArray,
    searches: AtomicUsize,
}

impl Offers {
    pub(crate) fn bytes(&self) -> usize {
        let bytes =
            |offer: &Offer| offer.ids.get_buffer_memory_size() + offer.spellings.get_buffer_memory_size();
        self.0.read().iter().map(bytes).sum()
    }

    pub(crate) fn clear(&self) {
        self.0.write().clear();
    }
}

impl Lexicon {
    /// As [`Lexicon::learn`], but perhaps put off: the terms are known once a column that has them has been
    /// [prepared](Lexicon::prepare).
    pub fn offer(&self, ids: &Decimal128Array, spellings: &StringArray) {
        let sample = || ids.values().iter().step_by(ids.len() / 16).copied().collect::<Vec<_>>();
        if ids.len() <= ENTRIES_FEW
            || self.unknown(&sample()).is_empty() && self.offers.bytes() > BYTES_MAX / 2
        {
            return self.learn(ids, spellings);
        }
        let mut offers = self.offers.0.write();
        if offers.iter().all(|offer| !offer.ids.values().ptr_eq(ids.values())) {
            offers.push(Offer {
                ids: ids.clone(),
                spellings: spellings.clone(),
                searches: AtomicUsize::new(0),
            });
        }
        drop(offers);
        if self.offers.bytes() > BYTES_MAX {
            let mut offers = self.offers.0.write();
            let older = offers.len().div_ceil(8);
            offers.drain(..older).for_each(|offer| self.learn(&offer.ids, &offer.spellings));
        }
    }

    /// Makes the terms of a column known, if they were only [offered](Lexicon::offer). The functions of this
    /// crate that take columns do this themselves.
    pub fn prepare(&self, column: &dyn Array) {
        if !self.offers.0.read().is_empty() {
            self.prepare_ids(&column::terms(column));
        }
    }

    pub(crate) fn prepare_ids(&self, ids: &[i128]) {
        let offers = self.offers.0.read();
        let (mut wanted, mut indexed) = (Wanted::new(self.unknown(ids)), Vec::new());
        // The newest first, where a batch that comes straight from its scan has its terms.
        for offer in offers.iter().rev() {
            if wanted.terms.is_empty() {
                break;
            }
            let found = wanted.take(offer.ids.values());
            if offer.searches.fetch_add(1, Relaxed) == SEARCHES_MAX {
                self.learn(&offer.ids, &offer.spellings);
                indexed.push(offer.ids.values().clone());
            } else {
                self.insert(found.into_iter().map(|(term, entry)| (term, offer.spellings.value(entry))));
            }
        }
        drop(offers);
        if !indexed.is_empty() {
            self.offers.0.write().retain(|offer| !indexed.iter().any(|ids| ids.ptr_eq(offer.ids.values())));
        }
    }
}

/// Terms to look for, behind a filter of bits that stays in the processor's cache.
struct Wanted {
    terms: HashSet<Term, foldhash::fast::RandomState>,
    filter: Vec<u64>,
}

impl Wanted {
    fn new(terms: Vec<Term>) -> Self {
        let mut filter = vec![0; (2 * terms.len()).next_power_of_two()];
        for &term in &terms {
            let (word, bit) = Self::place(term, filter.len());
            filter[word] |= bit;
        }
        Self { terms: terms.into_iter().collect(), filter }
    }

    #[inline]
    fn place(term: Term, words: usize) -> (usize, u64) {
        let bits = (term.0 >> 72) as usize;
        ((bits >> 6) & (words - 1), 1 << (bits & 63))
    }

    /// The wanted terms among `ids`, with their places. They are wanted no more.
    fn take(&mut self, ids: &[i128]) -> Vec<(Term, usize)> {
        let (filter, mut found) = (&self.filter[..], Vec::new());
        for (entry, &id) in ids.iter().enumerate() {
            let (word, bit) = Self::place(Term(id), filter.len());
            if filter[word] & bit != 0 && self.terms.remove(&Term(id)) {
                found.push((Term(id), entry));
            }
        }
        found
    }
}
