//! Finds lost and repeated jobs, from the indexes in their `jid`s.
//!
//! It holds one bit for each job from the oldest that is still missing, so it stays small in a run
//! that loses nothing.

use std::collections::VecDeque;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Every index in the words before this one has been seen.
    first_word: u64,
    words: VecDeque<u64>,
    distinct: u64,
    repeated: u64,
}

impl Ledger {
    /// Notes a job that was popped, or found in a queue at the end.
    pub fn see(&mut self, index: u64) {
        self.repeated += u64::from(!self.insert(index));
    }

    /// Notes a job whose push was never confirmed, so that it is not lost if it is missing. Call this
    /// after the last [`Self::see`].
    pub fn excuse(&mut self, index: u64) {
        self.insert(index);
    }

    /// How many of the first `issued` jobs were never seen.
    pub fn lost(&self, issued: u64) -> u64 {
        issued.saturating_sub(self.distinct)
    }

    /// How many times a job was seen again.
    pub fn repeated(&self) -> u64 {
        self.repeated
    }

    fn insert(&mut self, index: u64) -> bool {
        let Some(position) = (index / 64).checked_sub(self.first_word) else { return false };
        let (position, bit) = (position as usize, 1 << (index % 64));
        if position >= self.words.len() {
            self.words.resize(position + 1, 0);
        }
        let is_new = self.words[position] & bit == 0;
        self.words[position] |= bit;
        self.distinct += u64::from(is_new);
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.first_word += 1;
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_set_and_forgets_what_is_complete() {
        let mut random = fastrand::Rng::with_seed(8);
        let (mut ledger, mut set) = (Ledger::default(), std::collections::HashSet::new());
        for step in 0..20_000 {
            let index = step / 4 + random.u64(..100);
            ledger.see(index);
            set.insert(index);
        }
        assert_eq!(ledger.lost(5100), 5100 - set.len() as u64);
        assert_eq!(ledger.repeated(), 20_000 - set.len() as u64);

        (0..5100).for_each(|index| ledger.excuse(index));
        assert_eq!((ledger.lost(5100), ledger.words.len()), (0, 1));
        assert_eq!(ledger.repeated(), 20_000 - set.len() as u64);
    }
}
