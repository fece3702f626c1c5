//! Remembers which series the bytes of some labels stand for, so that they are parsed once.
//!
//! Senders go through their series in the same order each time. So each spelling knows which came next, and the
//! hash table, in which every look would miss the processor's cache, is seldom asked.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::replicas::Replica;

/// A series as one replica sends it.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    /// Below zero while it is provisional.
    pub key: i64,
    pub replica: Option<Replica>,
}

/// Stands for a spelling: its hash under a secret seed.
pub(crate) type Digest = [u64; 2];

struct Entry {
    digest: Digest,
    key: i64,
    replica: Option<Replica>,
    successor: u32,
}

pub(crate) struct Spellings {
    seed: u64,
    entries: Vec<Entry>,
    places: HashTable<u32>,
    latest: usize,
    /// The entries from here on have provisional keys.
    settled: usize,
}

impl Spellings {
    pub fn new() -> Self {
        let seed = std::hash::RandomState::new().hash_one(());
        Self { seed, entries: Vec::new(), places: HashTable::new(), latest: 0, settled: 0 }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn digest(&self, spelling: &[u8]) -> Digest {
        let hash = xxh3_128_with_seed(spelling, self.seed);
        [hash as u64, (hash >> 64) as u64]
    }

    pub fn get(&mut self, digest: Digest) -> Option<Sender> {
        let is_at =
            |&place: &u32| self.entries.get(place as usize).is_some_and(|entry| entry.digest == digest);
        let expected = Some(self.entries.get(self.latest)?.successor).filter(is_at);
        let place = expected.or_else(|| self.places.find(digest[0], is_at).copied())?;
        self.entries[self.latest].successor = place;
        self.latest = place as usize;
        let Entry { key, replica, .. } = self.entries[self.latest];
        Some(Sender { key, replica })
    }

    pub fn insert(&mut self, digest: Digest, Sender { key, replica }: Sender) {
        self.latest = self.entries.len();
        self.entries.push(Entry { digest, key, replica, successor: self.latest as u32 + 1 });
        self.places
            .insert_unique(digest[0], self.latest as u32, |&place| self.entries[place as usize].digest[0]);
    }

    /// Replaces each provisional key.
    pub fn settle(&mut self, lasting: impl Fn(i64) -> i64) {
        self.entries[self.settled..].iter_mut().for_each(|entry| entry.key = lasting(entry.key));
        self.settled = self.entries.len();
    }

    /// Forgets the spellings that have provisional keys.
    pub fn discard(&mut self) {
        for (place, entry) in (self.settled as u32..).zip(self.entries.drain(self.settled..)) {
            _ = self.places.find_entry(entry.digest[0], |&other| other == place).map(|found| found.remove());
        }
        self.latest = 0;
    }
}
