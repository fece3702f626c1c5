//! Numbers the sets of labels that a query meets, so that its operators work on integers.

use std::hash::{BuildHasher, Hash, Hasher};

use bifrons_metrics::{Label, Labels, NAME};
use hashbrown::HashTable;

/// Twice the number of a series' labels, plus [`NAMELESS`] if it applies.
pub(crate) type SeriesId = u32;

/// Says that the values are no longer those of the metric, so that the answer leaves out its name. Until then
/// the name tells series apart, and `label_replace` can read it.
pub(crate) const NAMELESS: SeriesId = 1;

/// The series without labels.
pub(crate) const UNLABELLED: SeriesId = 0;

/// Whether the label describes the metric, and so goes when its name does.
pub(crate) fn describes_metric(label: &Label) -> bool {
    matches!(label.name(), NAME | "__type__" | "__unit__")
}

#[derive(Debug)]
pub(crate) struct Registry {
    /// By number, each with its hash.
    sets: Vec<(Labels, u64)>,
    numbers: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    /// The series of summaries, by the text under which those have them.
    pub(crate) imported: foldhash::HashMap<Box<str>, SeriesId>,
}

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self {
            sets: Vec::new(),
            numbers: HashTable::new(),
            hasher: Default::default(),
            imported: Default::default(),
        };
        registry.add(&Labels::default());
        registry
    }
}

impl Registry {
    pub(crate) fn labels(&self, series: SeriesId) -> &Labels {
        &self.sets[series as usize / 2].0
    }

    pub(crate) fn reserve(&mut self, sets: usize) {
        let more = sets.saturating_sub(self.sets.len());
        self.numbers.reserve(more, |&number| self.sets[number as usize].1);
        self.sets.reserve(more);
    }

    pub(crate) fn add(&mut self, labels: &Labels) -> SeriesId {
        self.find(labels.iter()).unwrap_or_else(|hash| self.insert(labels.clone(), hash))
    }

    /// The series with those labels of `series` that are `wanted`.
    pub(crate) fn narrowed(&mut self, series: SeriesId, wanted: impl Fn(&Label) -> bool) -> SeriesId {
        let kept = self.labels(series).iter().filter(|label| wanted(label));
        match self.find(kept.clone()) {
            Ok(known) => known,
            Err(hash) => self.insert(kept.cloned().collect(), hash),
        }
    }

    /// The series as an answer shows it.
    pub(crate) fn shown(&mut self, series: SeriesId) -> SeriesId {
        if series & NAMELESS == 0 { series } else { self.narrowed(series, |label| !describes_metric(label)) }
    }

    pub(crate) fn bytes(&self) -> usize {
        /// A guess, since most labels are shared with the store's index.
        const LABELS_BYTES: usize = 64;
        self.numbers.allocation_size() + size_of_val(&self.sets[..]) + LABELS_BYTES * self.sets.len()
    }

    /// The series with these labels, or else their hash.
    fn find<'a>(&self, labels: impl Iterator<Item = &'a Label> + Clone) -> Result<SeriesId, u64> {
        let mut hasher = self.hasher.build_hasher();
        labels.clone().for_each(|label| label.hash(&mut hasher));
        let hash = hasher.finish();
        let is_it = |&number: &u32| {
            let (known, known_hash) = &self.sets[number as usize];
            *known_hash == hash && known.iter().eq(labels.clone())
        };
        self.numbers.find(hash, is_it).map(|number| 2 * number).ok_or(hash)
    }

    fn insert(&mut self, labels: Labels, hash: u64) -> SeriesId {
        let number = self.sets.len() as u32;
        self.sets.push((labels, hash));
        self.numbers.insert_unique(hash, number, |&number| self.sets[number as usize].1);
        2 * number
    }
}
