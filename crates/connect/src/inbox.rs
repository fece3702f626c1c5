//! Gathers the messages of a source into one append for each stream. It knows no protocol.

use std::collections::{BTreeMap, BTreeSet};

use bifrons::input::{InputFormat, QuadBuilder, ReadOptions, Timing};
use bifrons::live::{Acknowledgement, Append, Live, Reject};
use bifrons::oxrdf::NamedNode;

use crate::error::Result;

const MESSAGE_BYTES_MAX: u64 = 16 << 20;

/// How the messages of a source become events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Decoding {
    /// Without one, a message's content type tells, and else it is event lines.
    pub format: Option<InputFormat>,
    /// Without one, a statement with no timestamp of its own takes the time of its arrival.
    pub time_predicate: Option<NamedNode>,
}

/// A message as any broker delivers it.
#[derive(Clone, Copy)]
pub(crate) struct Letter<'a> {
    pub topic: &'a str,
    pub content_type: Option<&'a str>,
    pub payload: &'a [u8],
    pub arrival_ms: i64,
}

#[derive(Default)]
struct Gathered {
    events: QuadBuilder,
    rejects: Vec<Reject>,
}

/// What one partition has received and not yet handed to the store.
pub(crate) struct Inbox {
    live: Live,
    partition: String,
    streams: BTreeMap<String, Gathered>,
    /// Counts up from a random start, so that no two messages share a blank node.
    blank_scope: u128,
}

impl Inbox {
    pub fn new(live: Live, partition: String) -> Self {
        Self { live, partition, streams: BTreeMap::new(), blank_scope: fastrand::u128(..) }
    }

    /// Takes a message and counts its events, or else keeps it as a reject and gives `None`.
    pub fn add(&mut self, stream: &str, decoding: &Decoding, letter: Letter<'_>) -> Option<u64> {
        let gathered = match self.streams.get_mut(stream) {
            Some(gathered) => gathered,
            None => self.streams.entry(stream.to_owned()).or_default(),
        };
        self.blank_scope = self.blank_scope.wrapping_add(1);
        let options = ReadOptions {
            timing: decoding
                .time_predicate
                .clone()
                .map_or(Timing::Clock(letter.arrival_ms), Timing::Predicate),
            blank_scope: self.blank_scope,
            bytes_max: Some(MESSAGE_BYTES_MAX),
            ..ReadOptions::default()
        };
        let format = decoding.format.or_else(|| InputFormat::from_media_type(letter.content_type?));
        match gathered.events.add(letter.payload, format.unwrap_or(InputFormat::EventLines), &options) {
            Ok(summary) => Some(summary.events),
            Err(error) => {
                let bytes = letter.payload.to_vec();
                gathered.rejects.push(Reject { bytes, reason: format!("topic {}: {error}", letter.topic) });
                None
            }
        }
    }

    /// Hands everything to the store, saying which streams have more to come. It is synced once all the
    /// acknowledgements are in.
    pub async fn submit(&mut self, backlogged: &BTreeSet<String>) -> Result<Vec<Acknowledgement>> {
        let mut acknowledgements = Vec::new();
        for (stream, Gathered { mut events, rejects }) in std::mem::take(&mut self.streams) {
            let batches = Vec::from_iter((!events.is_empty()).then(|| events.finish()));
            let append =
                Append { batches, rejects, ..self.empty_append(&stream, backlogged.contains(&stream)) };
            acknowledgements.push(self.live.submit(append).await?);
        }
        Ok(acknowledgements)
    }

    /// Says whether the broker still has messages for `stream`, for which its watermark must wait.
    pub async fn declare_backlog(&self, stream: &str, backlog: bool) {
        // It stores nothing, so a store that fails here will say so with the next events.
        drop(self.live.submit(self.empty_append(stream, backlog)).await);
    }

    fn empty_append(&self, stream: &str, backlog: bool) -> Append {
        Append { partition: self.partition.clone(), backlog, ..Append::new(stream, Vec::new()) }
    }
}
