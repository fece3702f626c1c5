//! What the store remembers about a broker: who we are there, and what its sessions may be subscribed to.
//!
//! A broker may send a message once for each matching filter of a session, or once for all, and in 3.1.1 nothing
//! tells the copies apart. So filters that overlap never share a session, and a message on a connection is for exactly
//! one filter. A filter keeps its session for good, since the broker may hold messages for it there.

use std::collections::{BTreeMap, BTreeSet};

use bifrons::live::Live;
use serde::{Deserialize, Serialize};

use super::topic;
use crate::error::{Result, invalid};

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    version: u32,
    /// Random, so that two stores on one broker do not take each other's sessions.
    pub identity: String,
    filters: BTreeMap<String, Filter>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Filter {
    session: usize,
    /// The streams for which the broker has ever confirmed it, and which have had its retained messages.
    streams: BTreeSet<String>,
}

impl Memory {
    pub async fn load(live: &Live, broker: &str) -> Result<Self> {
        let Some(note) = live.note(&key(broker)) else {
            let identity = format!("bifrons{:08x}", fastrand::u32(..));
            let memory = Self { version: VERSION, identity, filters: BTreeMap::new() };
            return memory.save(live, broker).await.map(|()| memory);
        };
        let memory = serde_json::from_slice(&note).ok().filter(|memory: &Self| memory.version == VERSION);
        memory.ok_or_else(|| invalid!("its sessions were stored by a newer version of Bifrons"))
    }

    /// Makes a change, provided that it can be stored.
    pub async fn change<T>(
        &mut self,
        live: &Live,
        broker: &str,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T> {
        let mut changed = self.clone();
        let outcome = change(&mut changed);
        if changed != *self {
            changed.save(live, broker).await?;
            *self = changed;
        }
        Ok(outcome)
    }

    async fn save(&self, live: &Live, broker: &str) -> Result<()> {
        let note = serde_json::to_vec(self).expect("its keys are strings");
        Ok(live.save_note(&key(broker), Some(note)).await?)
    }

    /// The session of a filter. A new one joins the first session in which it overlaps no other.
    pub fn assign(&mut self, filter: &str) -> usize {
        if let Some(known) = self.filters.get(filter) {
            return known.session;
        }
        let overlapping = self.filters.iter().filter(|(other, _)| topic::overlap(filter, other));
        let taken: BTreeSet<_> = overlapping.map(|(_, other)| other.session).collect();
        let session = (0..taken.len()).find(|session| !taken.contains(session)).unwrap_or(taken.len());
        self.filters.insert(filter.to_owned(), Filter { session, streams: BTreeSet::new() });
        session
    }

    pub fn confirm(&mut self, filter: &str, stream: &str) {
        if let Some(known) = self.filters.get_mut(filter) {
            known.streams.insert(stream.to_owned());
        }
    }

    /// Each filter with its session, and whether the broker has ever confirmed it.
    pub fn filters(&self) -> impl Iterator<Item = (&str, usize, bool)> {
        self.filters.iter().map(|(filter, known)| (filter.as_str(), known.session, !known.streams.is_empty()))
    }

    /// The filters that have fed `stream`.
    pub fn filters_of(&self, stream: &str) -> Vec<String> {
        let of_stream = self.filters.iter().filter(|(_, known)| known.streams.contains(stream));
        of_stream.map(|(filter, _)| filter.clone()).collect()
    }
}

fn key(broker: &str) -> String {
    format!("mqtt/{broker}")
}
