//! The watermark of one stream: the event time up to which its sources are taken to be complete.
//!
//! This is pure. `now_ms` is a reading of a steady clock, and all other times are event times.
//!
//! While any source is active, the watermark is the slowest one's newest time less the delay, and it never
//! retreats. While none is, queries run on from the newest event at clock speed. That closes the windows which
//! hold an event, but is not remembered here: events that resume below it would otherwise all be late.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::streams::StreamSettings;

/// How many of the slowest sources are stored with each append, for a restart to wait for.
const STORED_SOURCES_MAX: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Watermark {
    /// The active sources.
    sources: BTreeMap<String, Source>,
    newest_ms: Option<i64>,
    reached_ms: Option<i64>,
    /// Whether a source has ever sent an event. If not, all that the stream holds was loaded.
    was_live: bool,
    /// When the latest event arrived.
    #[serde(skip)]
    heard_at_ms: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Source {
    newest_ms: Option<i64>,
    #[serde(skip)]
    heard_at_ms: i64,
    #[serde(skip)]
    has_backlog: bool,
}

/// A watermark at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    /// How far events have moved it.
    pub reached_ms: Option<i64>,
    /// The same while a source is active, and otherwise how far it has run on.
    pub watermark_ms: Option<i64>,
    pub newest_ms: Option<i64>,
    pub active_sources: usize,
    pub has_backlog: bool,
    pub was_live: bool,
    /// When the next source goes idle, unless it is heard.
    pub idle_at_ms: Option<i64>,
}

impl Watermark {
    /// A source has sent events up to `newest_ms`, or has only said that it is there. Returns whether that
    /// changes what a query waits for: if no source could go idle before, or this one's backlog begins or ends.
    pub fn hear(&mut self, source: &str, newest_ms: Option<i64>, has_backlog: bool, now_ms: i64) -> bool {
        let is_first = !has_backlog && self.sources.values().all(|source| source.has_backlog);
        let (name, source) = (source, self.sources.entry(source.to_owned()).or_default());
        let had_backlog = source.has_backlog;
        *source = Source { newest_ms: source.newest_ms.max(newest_ms), heard_at_ms: now_ms, has_backlog };
        // A backlog that turns out to be empty is no reason to wait any longer.
        if had_backlog && !has_backlog && source.newest_ms.is_none() {
            self.sources.remove(name);
        }
        if let Some(newest_ms) = newest_ms {
            self.was_live = true;
            self.load(newest_ms, now_ms);
        }
        is_first || had_backlog != has_backlog
    }

    pub fn newest_ms(&self) -> Option<i64> {
        self.newest_ms
    }

    /// Whether a source is active and has a backlog.
    pub fn has_backlog(&self, source: &str) -> bool {
        self.sources.get(source).is_some_and(|source| source.has_backlog)
    }

    /// Events up to `newest_ms` have come from a file, which has no more to send.
    pub fn load(&mut self, newest_ms: i64, now_ms: i64) {
        (self.newest_ms, self.heard_at_ms) = (self.newest_ms.max(Some(newest_ms)), now_ms);
    }

    /// All sources without a backlog go idle now.
    pub fn flush(&mut self) {
        self.sources.retain(|_, source| source.has_backlog);
    }

    /// Lets silent sources go idle, and moves the watermark as far as the others allow.
    pub fn read(&mut self, settings: &StreamSettings, now_ms: i64) -> Reading {
        let idle_at = |source: &Source| {
            (!source.has_backlog).then(|| source.heard_at_ms.saturating_add_unsigned(settings.idle_ms))
        };
        let delayed = |time_ms: i64| time_ms.saturating_sub_unsigned(settings.delay_ms);
        self.sources.retain(|_, source| idle_at(source).is_none_or(|idle_at_ms| now_ms < idle_at_ms));
        let slowest = self.sources.values().map(|source| source.newest_ms).min().unwrap_or(self.newest_ms);
        self.reached_ms = self.reached_ms.max(slowest.map(delayed));
        let run_on = |newest_ms| delayed(newest_ms).saturating_add(now_ms.saturating_sub(self.heard_at_ms));
        Reading {
            reached_ms: self.reached_ms,
            watermark_ms: self.reached_ms.max(self.newest_ms.filter(|_| self.sources.is_empty()).map(run_on)),
            newest_ms: self.newest_ms,
            active_sources: self.sources.len(),
            has_backlog: self.sources.values().any(|source| source.has_backlog),
            was_live: self.was_live,
            idle_at_ms: self.sources.values().filter_map(idle_at).min(),
        }
    }

    /// What a restart needs.
    pub fn stored(&self) -> Self {
        let slowest =
            self.sources.iter().k_smallest_by_key(STORED_SOURCES_MAX, |(_, source)| source.newest_ms);
        Self { sources: slowest.map(|(name, source)| (name.clone(), *source)).collect(), ..*self }
    }

    /// After a restart, every source that was active has its idle time to come back.
    pub fn resume(&mut self, now_ms: i64) {
        self.heard_at_ms = now_ms;
        self.sources.values_mut().for_each(|source| source.heard_at_ms = now_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(watermark: &mut Watermark, now_ms: i64) -> Option<i64> {
        watermark.read(&StreamSettings { delay_ms: 10, ..StreamSettings::default() }, now_ms).watermark_ms
    }

    #[test]
    fn follows_the_slowest_active_source_and_never_retreats() {
        let mut watermark = Watermark::default();
        assert_eq!(at(&mut watermark, 0), None);
        watermark.hear("fast", Some(500), false, 0);
        watermark.hear("slow", Some(100), false, 0);
        assert_eq!(at(&mut watermark, 0), Some(90));
        watermark.hear("slower", Some(20), false, 0);
        watermark.hear("fast", Some(600), false, 1_000);
        assert_eq!(at(&mut watermark, 4_999), Some(90));
        assert_eq!(at(&mut watermark, 5_000), Some(590));
    }

    #[test]
    fn runs_on_at_clock_speed_until_events_resume() {
        let mut watermark = Watermark::default();
        watermark.hear("", Some(100), false, 1_000_000);
        assert_eq!(at(&mut watermark, 1_004_999), Some(90));
        assert_eq!(at(&mut watermark, 1_007_000), Some(7_090));
        assert!(watermark.hear("", Some(200), false, 1_007_000));
        assert_eq!(at(&mut watermark, 1_007_000), Some(190));
    }

    #[test]
    fn a_backlog_holds_it_for_as_long_as_it_lasts() {
        let mut watermark = Watermark::default();
        watermark.hear("behind", None, true, 0);
        watermark.hear("other", Some(100), false, 0);
        watermark.flush();
        assert_eq!(at(&mut watermark, 1_000_000), None);
        assert!(watermark.hear("behind", Some(50), false, 1_000_000));
        assert_eq!(at(&mut watermark, 1_000_000), Some(40));
    }

    #[test]
    fn an_empty_backlog_holds_it_no_longer() {
        let mut watermark = Watermark::default();
        watermark.hear("quiet", None, true, 0);
        watermark.hear("other", Some(100), false, 0);
        assert!(watermark.hear("quiet", None, false, 0));
        assert_eq!(at(&mut watermark, 0), Some(90));
    }

    #[test]
    fn a_load_does_not_overtake_an_active_source() {
        let mut watermark = Watermark::default();
        watermark.hear("", Some(100), false, 0);
        watermark.load(900, 0);
        assert_eq!(at(&mut watermark, 0), Some(90));
        assert_eq!(at(&mut watermark, 5_000), Some(5_890));
    }

    #[test]
    fn a_restart_waits_for_the_sources_that_were_active() {
        let mut watermark = Watermark::default();
        watermark.hear("slow", Some(100), true, 0);
        watermark.hear("fast", Some(500), false, 0);
        let stored = serde_json::to_string(&watermark.stored()).unwrap();
        let mut watermark: Watermark = serde_json::from_str(&stored).unwrap();
        watermark.resume(60_000);
        watermark.hear("fast", Some(600), false, 64_000);
        assert_eq!(at(&mut watermark, 64_999), Some(90));
        assert_eq!(at(&mut watermark, 65_000), Some(590));
    }
}
