//! Which member of a high-availability pair supplies a series.
//!
//! Both scrape the same targets, at different moments, so keeping all samples would double each count and sum.
//! A series takes samples from one replica until that one misses a scrape or marks the series as stale.

use std::num::NonZeroU32;

use crate::samples::{Sample, is_stale};

/// How long the other replica waits while a series has had only one sample.
const FIRST_PATIENCE_MS: u32 = 90_000;

/// A hash of the value of the replica label.
pub(crate) type Replica = NonZeroU32;

pub(crate) fn replica(name: &str) -> Replica {
    NonZeroU32::new(xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32).unwrap_or(NonZeroU32::MIN)
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Election {
    leader: Option<Replica>,
    /// How far beyond the newest sample that of another replica must be.
    patience_ms: u32,
}

impl Election {
    /// Whether to keep a sample from `sender`, in a series whose newest has the time `newest_ms`.
    pub fn admits(&mut self, sender: Replica, sample: &Sample, newest_ms: i64) -> bool {
        let gap_ms = sample.time_ms.saturating_sub(newest_ms);
        let is_leader = self.leader.is_none_or(|leader| leader == sender);
        if !is_leader && gap_ms <= i64::from(self.patience_ms) {
            return false;
        }
        if is_stale(sample.value) && gap_ms > 0 {
            self.patience_ms = 0;
        } else if self.leader.is_none() {
            self.patience_ms = FIRST_PATIENCE_MS;
        } else if gap_ms > 0 {
            let patience_ms = u32::try_from(gap_ms.saturating_add(gap_ms / 2)).unwrap_or(u32::MAX);
            // The gap at a takeover may be much less than the interval between scrapes.
            self.patience_ms = if is_leader { patience_ms } else { patience_ms.max(FIRST_PATIENCE_MS) };
        }
        self.leader = Some(sender);
        true
    }
}
