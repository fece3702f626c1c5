//! What an alert has said, and so what is left to say. This is pure.
//!
//! Episodes are derived again after a revision or a restart, and come out changed or twice. Messages are the
//! difference between them and what has been said, so each key's go firing, resolved, firing in turn.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::episodes::{Episode, Episodes};
use super::messages::{Change, Message};
use super::rule::Key;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Teller {
    /// The episodes that are said to be firing, as they were last seen.
    pub firing: BTreeMap<Key, Episode>,
    /// For each key, the latest row of the latest episode that is over, while that may be derived again.
    over_ms: BTreeMap<Key, i64>,
    /// The time of the latest message. Those of one alert never go back.
    said_ms: Option<i64>,
}

impl Teller {
    /// The messages for the episodes that have `ended`, in order, and for those of `now`. An episode is news only
    /// if it has a row at `news_ms` or later.
    pub fn tell(
        &mut self,
        ended: Vec<(Key, Episode)>,
        now: &Episodes,
        hold_ms: i64,
        news_ms: i64,
    ) -> Vec<Message> {
        let mut messages = Vec::new();
        let mut say = |change, time_ms, key: &Key, episode| {
            messages.push(Message { change, time_ms, key: key.clone(), episode })
        };
        for (key, episode) in ended {
            let (over_ms, told) = (self.over_ms.get(&key).copied(), self.firing.get(&key));
            // A revision may bring an episode to light that precedes the one which is firing.
            if Some(episode.last_ms) <= over_ms || told.is_some_and(|told| episode.last_ms < told.start_ms) {
                continue;
            }
            let is_news = told.is_none() && Some(episode.start_ms) > over_ms && episode.last_ms >= news_ms;
            if is_news {
                say(Change::Firing, episode.fired_ms.unwrap_or(episode.start_ms), &key, episode);
            }
            let told = self.firing.remove(&key);
            if is_news || told.is_some() {
                let start_ms = told.unwrap_or(episode).start_ms;
                say(
                    Change::Resolved,
                    episode.last_ms.saturating_add(hold_ms),
                    &key,
                    Episode { start_ms, ..episode },
                );
            }
            self.over_ms.insert(key, episode.last_ms);
        }
        let has_cause = |key: &Key| now.open.get(key).is_some_and(|episode| episode.fired_ms.is_some());
        for (key, episode) in self.firing.extract_if(.., |key, _| !has_cause(key)) {
            say(Change::Withdrawn, now.through_ms.max(episode.last_ms), &key, episode);
        }
        for (key, &episode) in &now.open {
            let is_news = episode.last_ms >= news_ms && Some(&episode.last_ms) > self.over_ms.get(key);
            if let Some(told) = self.firing.get_mut(key) {
                *told = Episode { start_ms: told.start_ms, ..episode };
            } else if let Some(fired_ms) = episode.fired_ms.filter(|_| is_news) {
                say(Change::Firing, fired_ms.max(news_ms), key, episode);
                self.firing.insert(key.clone(), episode);
            }
        }
        messages.sort_by_key(|message| message.time_ms);
        for message in &mut messages {
            message.time_ms = *self.said_ms.insert(self.said_ms.unwrap_or(i64::MIN).max(message.time_ms));
        }
        messages
    }

    /// Forgets the episodes whose latest row is before `time_ms`.
    pub fn forget(&mut self, time_ms: i64) {
        self.over_ms.retain(|_, last_ms| *last_ms >= time_ms);
    }
}
