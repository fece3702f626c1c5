//! A hash table that numbers 128-bit codes in order of their appearance.
//!
//! With millions of keys the time goes into cache misses, which a general table takes one after another. This one
//! can be [warmed](Numbering::warm) for many codes at once, and grows in one sequential pass: a slot holds the top
//! half of a hash, which alone decides where it belongs. Probing is linear, and nothing is ever removed.

use std::hash::BuildHasher;
use std::hint::black_box;

/// Up to this many slots stay in the processor's cache. They are kept sparse, so that a probe seldom has to go on.
const CACHED_SLOTS: usize = 1 << 15;
const EMPTY: u64 = 0;

#[derive(Default)]
pub(crate) struct Numbering {
    /// Each has a tag, and below it a number plus one.
    slots: Vec<u64>,
    /// How many codes the slots are for.
    capacity: usize,
    codes: Vec<i128>,
    hasher: foldhash::fast::RandomState,
}

impl Numbering {
    /// The code of each number.
    pub(crate) fn codes(&self) -> &[i128] {
        &self.codes
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.codes[..])
    }

    /// Makes room for so many more codes.
    pub(crate) fn reserve(&mut self, more: usize) {
        let wanted = self.codes.len() + more;
        if wanted <= self.capacity {
            return;
        }
        self.capacity = wanted.max(2 * self.capacity).max(4);
        let count = (8 * self.capacity).min(CACHED_SLOTS).max(self.capacity * 3 / 2);
        for slot in std::mem::replace(&mut self.slots, vec![EMPTY; count]) {
            if slot != EMPTY {
                let (free, _) = self.probe(slot >> 32, |_| false);
                self.slots[free] = slot;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn find(&self, code: i128) -> Option<u32> {
        if self.slots.is_empty() { None } else { self.probe(self.tag(code), |own| self.codes[own] == code).1 }
    }

    /// The number of a code, which is added if it is new.
    #[inline(always)]
    pub(crate) fn intern(&mut self, code: i128) -> u32 {
        if self.codes.len() == self.capacity {
            self.reserve(1);
        }
        let tag = self.tag(code);
        let (index, number) = self.probe(tag, |own| self.codes[own] == code);
        number.unwrap_or_else(|| {
            self.codes.push(code);
            self.slots[index] = tag << 32 | self.codes.len() as u64;
            self.codes.len() as u32 - 1
        })
    }

    /// Brings into the cache what looking up these codes will read. No load waits for another, so their misses overlap.
    #[inline]
    pub(crate) fn warm(&self, codes: &[i128]) {
        if self.slots.len() <= CACHED_SLOTS {
            return;
        }
        let slot = |tag: u64| self.slots[self.home(tag)];
        let tags = codes.iter().map(|&code| self.tag(code));
        black_box(tags.clone().fold(0, |all, tag| all ^ slot(tag)));
        let number = |tag: u64| if slot(tag) >> 32 == tag { (slot(tag) as u32).saturating_sub(1) } else { 0 };
        black_box(
            tags.fold(0, |all, tag| all ^ self.codes.get(number(tag) as usize).map_or(0, |&code| code)),
        );
    }

    #[inline(always)]
    fn tag(&self, code: i128) -> u64 {
        // The top bits of the fast hash alone cluster for codes that count up.
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let hash = self.hasher.hash_one(code);
        (hash ^ (hash >> 32)).wrapping_mul(GOLDEN_RATIO) >> 32
    }

    #[inline(always)]
    fn home(&self, tag: u64) -> usize {
        ((tag * self.slots.len() as u64) >> 32) as usize
    }

    /// The slot with this tag whose number `is_it`, or else the free one where that would be.
    #[inline(always)]
    fn probe(&self, tag: u64, is_it: impl Fn(usize) -> bool) -> (usize, Option<u32>) {
        let mut index = self.home(tag);
        loop {
            match self.slots[index] {
                EMPTY => return (index, None),
                slot if slot >> 32 == tag && is_it(slot as u32 as usize - 1) => {
                    return (index, Some(slot as u32 - 1));
                }
                _ => index = if index + 1 == self.slots.len() { 0 } else { index + 1 },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn numbers_are_those_of_a_map() {
        let (mut own, mut map) = (Numbering::default(), HashMap::new());
        assert_eq!(own.find(0), None);
        for step in 0..200_000_i128 {
            let code = (step * step % 100_003) << (step % 3 * 50);
            own.warm(&[code]);
            assert_eq!(own.find(code), map.get(&code).copied());
            let next = map.len() as u32;
            assert_eq!(own.intern(code), *map.entry(code).or_insert(next));
        }
        assert!(own.slots.len() > CACHED_SLOTS && own.codes().len() == map.len());
    }
}
