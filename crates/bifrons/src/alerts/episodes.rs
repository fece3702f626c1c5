//! The one state machine of alerts, for live operation and backtests alike. This is pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rule::{Key, Reader};

/// A stretch of time in which a key has had rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Episode {
    pub start_ms: i64,
    pub last_ms: i64,
    /// The instant at which it had lasted long enough.
    pub fired_ms: Option<i64>,
    pub value: Option<f64>,
    pub peak: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Episodes {
    /// All rows up to this time have been observed.
    pub through_ms: i64,
    pub open: BTreeMap<Key, Episode>,
    /// No open episode has its latest row before this.
    #[serde(skip, default = "earliest")]
    oldest_ms: i64,
}

fn earliest() -> i64 {
    i64::MIN
}

impl Episodes {
    pub fn new(through_ms: i64, open: BTreeMap<Key, Episode>) -> Self {
        Self { through_ms, open, oldest_ms: earliest() }
    }

    /// Takes in a row. Rows come in the order of their instants.
    pub fn observe(&mut self, key: Key, instant_ms: i64, score: Option<f64>, rule: &Reader) {
        let new =
            Episode { start_ms: instant_ms, last_ms: instant_ms, fired_ms: None, value: None, peak: None };
        let episode = self.open.entry(key).or_insert(new);
        let furthest =
            |one: Option<f64>| one.into_iter().chain(score).max_by(|a, b| a.abs().total_cmp(&b.abs()));
        episode.value = furthest(episode.value.filter(|_| episode.last_ms == instant_ms));
        (episode.peak, episode.last_ms) = (furthest(episode.peak), instant_ms);
        if instant_ms.saturating_sub(episode.start_ms) >= rule.for_ms {
            episode.fired_ms.get_or_insert(instant_ms);
        }
        self.oldest_ms = self.oldest_ms.min(instant_ms);
    }

    /// Notes that all rows up to `through_ms` have been observed, and adds to `ended` the episodes that have fired
    /// and are over now.
    pub fn advance(&mut self, through_ms: i64, rule: &Reader, ended: &mut Vec<(Key, Episode)>) {
        self.through_ms = self.through_ms.max(through_ms);
        let over_ms = through_ms.saturating_sub(rule.hold_ms);
        if self.oldest_ms <= over_ms {
            let over = self.open.extract_if(.., |_, episode| episode.last_ms <= over_ms);
            ended.extend(over.filter(|(_, episode)| episode.fired_ms.is_some()));
            self.oldest_ms = self.open.values().map(|episode| episode.last_ms).min().unwrap_or(i64::MAX);
        }
    }
}
