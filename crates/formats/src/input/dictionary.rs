//! Distinct spellings, numbered in order of arrival and stored end to end.

use std::hash::{BuildHasher, Hasher};

use arrow::array::StringArray;
use arrow::buffer::OffsetBuffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The hash is kept so that growing the table reads no text.
#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    id: u32,
}

/// The table takes a slot's place from the low bits and its tag from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// `a == b` without a call to `memcmp`, which costs more than comparing a term does. It starts at the end,
/// where IRIs and timestamps differ.
#[inline(always)]
pub(super) fn equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn by_blocks<const BYTES: usize>(a: &[u8], b: &[u8]) -> bool {
        a.last_chunk::<BYTES>() == b.last_chunk()
            && a.as_chunks::<BYTES>().0.iter().zip(b.as_chunks::<BYTES>().0).all(|(a, b)| a == b)
    }
    match a.len() {
        length if length != b.len() => false,
        16.. => by_blocks::<16>(a, b),
        8.. => by_blocks::<8>(a, b),
        4.. => by_blocks::<4>(a, b),
        _ => a.iter().zip(b).all(|(a, b)| a == b),
    }
}

#[derive(Clone)]
pub(super) struct Dictionary {
    text: String,
    /// Spelling `id` is `text[bounds[id]..bounds[id + 1]]`.
    bounds: Vec<usize>,
    table: HashTable<Slot>,
    hasher: RandomState,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { text: String::new(), bounds: vec![0], table: HashTable::new(), hasher: RandomState::default() }
    }
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn get(&self, id: u32) -> &str {
        &self.text[self.bounds[id as usize]..self.bounds[id as usize + 1]]
    }

    #[inline]
    pub fn get_bytes(&self, id: u32) -> &[u8] {
        &self.text.as_bytes()[self.bounds[id as usize]..self.bounds[id as usize + 1]]
    }

    #[inline]
    fn hash(&self, spelling: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(spelling);
        hasher.finish() as u32
    }

    #[inline]
    fn find_hashed(&self, hash: u32, spelling: &[u8]) -> Option<u32> {
        let is_match = |slot: &Slot| slot.hash == hash && equal(self.get_bytes(slot.id), spelling);
        self.table.find(widen(hash), is_match).map(|slot| slot.id)
    }

    #[inline]
    pub fn find(&self, spelling: &[u8]) -> Option<u32> {
        self.find_hashed(self.hash(spelling), spelling)
    }

    /// The id of a spelling, which is added if it is new. The caller keeps the count within `u32`.
    pub fn intern(&mut self, spelling: &str) -> u32 {
        let hash = self.hash(spelling.as_bytes());
        self.find_hashed(hash, spelling.as_bytes()).unwrap_or_else(|| {
            let id = self.append(spelling);
            self.table.insert_unique(widen(hash), Slot { hash, id }, |slot| widen(slot.hash));
            id
        })
    }

    /// Adds a spelling that may be there already, and that will not be found.
    #[inline]
    pub fn append(&mut self, spelling: &str) -> u32 {
        self.text.push_str(spelling);
        self.bounds.push(self.text.len());
        self.len() as u32 - 1
    }

    /// Forgets all but the first `length` spellings.
    pub fn truncate(&mut self, length: usize) {
        for id in length as u32..self.len() as u32 {
            let hash = widen(self.hash(self.get_bytes(id)));
            if let Ok(entry) = self.table.find_entry(hash, |slot| slot.id == id) {
                entry.remove();
            }
        }
        self.text.truncate(self.bounds[length]);
        self.bounds.truncate(length + 1);
    }

    /// Hands over the spellings and starts again. The caller keeps the text within Arrow's 2 GiB.
    pub fn finish(&mut self) -> StringArray {
        let offsets = OffsetBuffer::new(self.bounds.iter().map(|&bound| bound as i32).collect());
        let array = StringArray::new(offsets, self.text.as_bytes().into(), None);
        self.text.clear();
        // Clearing costs as much as the table is large, so one large batch must not tax every later one.
        let capacity = 4 * self.len().max(64);
        self.table.clear();
        self.table.shrink_to(capacity, |slot| widen(slot.hash));
        self.bounds.truncate(1);
        array
    }
}
