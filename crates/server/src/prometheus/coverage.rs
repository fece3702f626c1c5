//! Which times the stream has all of the upstream's samples for.
//!
//! Remote read has copied one stretch of time, which grows at both ends. Remote write sends only what is scraped
//! while it runs, so it extends that stretch to the present once the stretch has reached the first write.

use std::ops::RangeInclusive;

use bifrons::metrics::Intake;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// How long a sample may take from its scrape to the upstream's storage, or to this one.
pub const LAG_MS: i64 = 30_000;
/// After this long without a write, the sender may have lost samples.
const SILENCE_MS: i64 = 120_000;

/// The stretch that is complete. It is stored, in a note.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    pub version: u32,
    /// It is void once the stream is deleted.
    pub stream_id: u64,
    pub from_ms: i64,
    /// The last [`LAG_MS`] before this may still lack a scrape that was under way.
    pub until_ms: i64,
    /// Whether the upstream has nothing earlier.
    pub is_whole: bool,
}

/// Writes that have arrived without a long pause.
#[derive(Clone, Copy)]
struct Spell {
    since_ms: i64,
    latest_ms: i64,
    /// The greatest time of a sample, unless that is in the future.
    newest_ms: i64,
}

#[derive(Default)]
pub struct Coverage {
    pub copied: Mutex<Option<Copied>>,
    spell: Mutex<Option<Spell>>,
    /// Told when a spell of writes begins.
    pub began: Notify,
}

impl Coverage {
    pub fn note_write(&self, newest_ms: i64, now_ms: i64) {
        let (mut spell, newest_ms) = (self.spell.lock(), newest_ms.min(now_ms));
        *spell = Some(match spell.filter(|spell| now_ms - spell.latest_ms < SILENCE_MS) {
            Some(spell) => Spell { latest_ms: now_ms, newest_ms: spell.newest_ms.max(newest_ms), ..spell },
            None => {
                self.began.notify_one();
                Spell { since_ms: now_ms, latest_ms: now_ms, newest_ms }
            }
        });
    }

    /// How far remote write has come, if it goes on from `copied` without a gap.
    pub fn written_ms(&self, copied: &Copied, now_ms: i64) -> Option<i64> {
        let spell = self.spell.lock().filter(|spell| now_ms - spell.latest_ms < SILENCE_MS)?;
        (spell.since_ms <= copied.until_ms).then_some(spell.newest_ms)
    }

    pub fn has(&self, times_ms: &RangeInclusive<i64>, intake: &Intake, now_ms: i64) -> bool {
        let Some((copied, (stream_id, horizon_ms))) = self.copied.lock().zip(intake.extent()) else {
            return false;
        };
        let from_ms =
            if copied.is_whole { i64::MIN } else { copied.from_ms }.max(horizon_ms.unwrap_or(i64::MIN));
        let until_ms = self
            .written_ms(&copied, now_ms)
            .map_or(copied.until_ms - LAG_MS, |newest_ms| newest_ms + 2 * LAG_MS);
        stream_id == copied.stream_id
            && from_ms <= *times_ms.start()
            && now_ms.min(*times_ms.end()) <= until_ms
    }

    pub fn figures(&self) -> Vec<(&'static str, &'static str, f64)> {
        let Some(copied) = *self.copied.lock() else { return Vec::new() };
        vec![
            (
                "backfill_from_seconds",
                "How far back the upstream is copied, as Unix time.",
                copied.from_ms as f64 / 1e3,
            ),
            ("backfill_done", "Whether the upstream has nothing earlier.", copied.is_whole.into()),
        ]
    }
}
