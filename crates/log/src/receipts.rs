//! The receipts that a stream remembers, by which a repeated write is recognised.
//!
//! They are kept as 128-bit hashes in shared blocks, so a snapshot copies at most one block, and the oldest
//! block goes when there are too many.

use std::collections::VecDeque;
use std::sync::Arc;

/// A stream remembers at least this many of its latest loads' receipts, and as many of its latest commits'.
pub const RECEIPTS_KEPT: usize = 65_536;
const BLOCK_RECEIPTS: usize = 1024;

pub(crate) fn digest(receipt: &str) -> u128 {
    xxhash_rust::xxh3::xxh3_128(receipt.as_bytes())
}

#[derive(Clone, Default)]
pub(crate) struct Receipts {
    /// Oldest first. Each is sorted, and all but the last are full.
    blocks: VecDeque<Arc<Vec<u128>>>,
}

impl Receipts {
    pub fn contains(&self, digest: u128) -> bool {
        self.blocks.iter().any(|block| block.binary_search(&digest).is_ok())
    }

    pub fn insert(&mut self, digest: u128) {
        match self.blocks.back_mut() {
            Some(block) if block.len() < BLOCK_RECEIPTS => {
                let index = block.partition_point(|&other| other < digest);
                Arc::make_mut(block).insert(index, digest);
            }
            _ => self.blocks.push_back(Arc::new(vec![digest])),
        }
        if self.blocks.len() > RECEIPTS_KEPT / BLOCK_RECEIPTS + 1 {
            self.blocks.pop_front();
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.blocks.iter().flat_map(|block| block.iter()).flat_map(|digest| digest.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let block =
            |digests: &[[u8; 16]]| Arc::new(digests.iter().copied().map(u128::from_le_bytes).collect());
        Self { blocks: bytes.as_chunks().0.chunks(BLOCK_RECEIPTS).map(block).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_are_kept_and_the_oldest_go() {
        let all: Vec<u128> = (0..RECEIPTS_KEPT + 3000).map(|number| digest(&number.to_string())).collect();
        let mut receipts = Receipts::default();
        all.iter().for_each(|&digest| receipts.insert(digest));
        let bytes = receipts.to_bytes();
        assert!(bytes.len() <= 16 * (RECEIPTS_KEPT + BLOCK_RECEIPTS));
        let receipts = Receipts::from_bytes(&bytes);
        assert!(all[3000..].iter().step_by(7).all(|&digest| receipts.contains(digest)));
        assert!(!receipts.contains(all[0]));
    }
}
