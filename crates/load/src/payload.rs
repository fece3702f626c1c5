//! Payloads that are made before a run, so that sending one costs only the writing of its time.
//!
//! They lie end to end in one buffer and repeat in a cycle, so memory does not depend on the length of
//! the run, and a batch goes to a socket without being copied first.

use std::ops::Range;

/// Unix times in milliseconds have this many digits from 2001 to 2286.
const TIME_DIGITS: usize = 13;
const NO_SLOT: usize = usize::MAX;

/// A cycle of payloads. The event `index` is the payload `index % len`.
#[derive(Clone, Debug, Default)]
pub struct Payloads {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    slots: Vec<usize>,
}

impl Payloads {
    /// Adds a payload that carries its scheduled Unix time in milliseconds between `before` and `after`.
    pub fn push(&mut self, before: &[u8], after: &[u8]) {
        self.bytes.extend_from_slice(before);
        self.slots.push(self.bytes.len());
        self.bytes.extend_from_slice(&[b'0'; TIME_DIGITS]);
        self.bytes.extend_from_slice(after);
        self.ends.push(self.bytes.len());
    }

    /// Adds a payload that is sent as it is.
    pub fn push_verbatim(&mut self, payload: &[u8]) {
        self.bytes.extend_from_slice(payload);
        self.slots.push(NO_SLOT);
        self.ends.push(self.bytes.len());
    }

    /// Adds all of `other`'s payloads.
    pub fn append(&mut self, other: &Self) {
        let offset = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes);
        self.ends.extend(other.ends.iter().map(|end| end + offset));
        self.slots.extend(other.slots.iter().map(|slot| slot.saturating_add(offset)));
    }

    /// The number of payloads in the cycle.
    pub fn len(&self) -> u64 {
        self.ends.len() as u64
    }

    /// Whether there is nothing to send.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The mean size of a payload.
    pub fn mean_bytes(&self) -> f64 {
        self.bytes.len() as f64 / self.len().max(1) as f64
    }

    /// The size of the largest batch that can start at the event `index`: batches do not wrap around.
    pub fn remaining_in_cycle(&self, index: u64) -> u64 {
        self.len() - index.checked_rem(self.len()).unwrap_or(0)
    }

    /// Writes `time_ms` into the payloads of `events`.
    ///
    /// # Panics
    /// If the events wrap around the end of the cycle.
    pub fn stamp(&mut self, events: Range<u64>, time_ms: i64) {
        let mut digits = [0; TIME_DIGITS];
        let mut rest = time_ms.unsigned_abs();
        for digit in digits.iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        let positions = self.positions(events);
        for &slot in &self.slots[positions] {
            if let Some(target) = self.bytes.get_mut(slot..).and_then(<[u8]>::first_chunk_mut) {
                *target = digits;
            }
        }
    }

    /// The payloads of `events`, end to end.
    ///
    /// # Panics
    /// If the events wrap around the end of the cycle.
    pub fn bytes(&self, events: Range<u64>) -> &[u8] {
        let positions = self.positions(events);
        let start_of = |position: usize| position.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start_of(positions.start)..start_of(positions.end)]
    }

    fn positions(&self, events: Range<u64>) -> Range<usize> {
        let first = events.start.checked_rem(self.len()).unwrap_or(0) as usize;
        first..first + (events.end - events.start) as usize
    }
}
