//! Gathers the messages of a session into one append for each stream.

use std::collections::{BTreeMap, BTreeSet};

use bifrons::input::Envelope;
use bifrons::live::{Acknowledgement, Append, Live};

use crate::error::Result;
use crate::source::{Decoder, Reading};

/// A message as the broker delivers it.
#[derive(Clone, Copy)]
pub(super) struct Letter<'a> {
    pub topic: &'a str,
    pub content_type: Option<&'a str>,
    pub payload: &'a [u8],
    pub arrival_ms: i64,
}

/// What one session has received and not yet handed to the store.
pub(super) struct Inbox {
    live: Live,
    partition: String,
    streams: BTreeMap<String, Result<Decoder>>,
}

impl Inbox {
    pub fn new(live: Live, partition: String) -> Self {
        Self { live, partition, streams: BTreeMap::new() }
    }

    /// Takes a message and counts its events, or gives `None` for a reject.
    pub fn add(&mut self, stream: &str, reading: &Reading, letter: Letter<'_>) -> Option<u64> {
        let decoder = match self.streams.get_mut(stream) {
            Some(decoder) => decoder,
            None => self.streams.entry(stream.to_owned()).or_insert(Decoder::new(&self.live, stream)),
        };
        // Submitting will fail, and the broker will send the message again.
        let Ok(decoder) = decoder else { return Some(0) };
        let envelope =
            Envelope { topic: Some(letter.topic), arrival_ms: letter.arrival_ms, ..Envelope::default() };
        decoder.add(letter.payload, letter.content_type, &envelope, reading)
    }

    /// Hands everything to the store, saying which streams have more to come. It is synced once all the
    /// acknowledgements are in.
    pub async fn submit(&mut self, backlogged: &BTreeSet<String>) -> Result<Vec<Acknowledgement>> {
        let mut acknowledgements = Vec::new();
        for (stream, decoder) in std::mem::take(&mut self.streams) {
            let append = self.claim(decoder?.finish(), backlogged.contains(&stream));
            acknowledgements.push(self.live.submit(append).await?);
        }
        Ok(acknowledgements)
    }

    /// Says whether the broker still has messages for `stream`, for which its watermark must wait.
    pub async fn declare_backlog(&self, stream: &str, backlog: bool) {
        // It stores nothing, so a store that fails here will say so with the next events.
        drop(self.live.submit(self.claim(Append::new(stream, Vec::new()), backlog)).await);
    }

    fn claim(&self, append: Append, backlog: bool) -> Append {
        Append { partition: self.partition.clone(), backlog, ..append }
    }
}
