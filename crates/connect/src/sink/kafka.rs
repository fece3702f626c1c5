//! Rows as Kafka records. The value is the plain row, and the headers say the rest.
//!
//! Kafka's way to revise is to write the key again, and its way to delete is a tombstone. So a row that changes is one
//! record, and only a row that is gone for good gets a tombstone. By default the record's key is the row's id, so that
//! a compacted topic keeps exactly the latest result.
//!
//! A tombstone does not say which row is gone, and is no event to a source. So for a second server, the value can be the
//! row's envelope instead.

use std::collections::HashSet;

use async_trait::async_trait;
use bifrons::live::QueryStatus;
use bifrons::output::WINDOW_END;

use super::{Changes, Outlet, Revisions, Sink, column};
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};
use crate::kafka::{Cluster, KEY_HEADER, Producer, Tail};
use crate::options::Options;

struct Records {
    producer: Producer,
    /// The columns of the record's key.
    key: Vec<String>,
    has_envelopes: bool,
    /// For each topic, while a predecessor's records are being passed over.
    delivered: Vec<Delivered>,
}

/// What a topic holds already of the records that are to come.
struct Delivered {
    names: HashSet<Vec<u8>>,
    /// The keys that have been written since. If compaction has taken a record, those that replaced it must follow it.
    rewritten: HashSet<Vec<u8>>,
}

impl Delivered {
    fn lacks(&mut self, name: &[u8], key: Option<&[u8]>) -> bool {
        if self.names.remove(name) {
            return key.is_some_and(|key| self.rewritten.contains(key));
        }
        self.rewritten.extend(key.filter(|_| !self.names.is_empty()).map(<[u8]>::to_vec));
        true
    }
}

pub(super) fn declare(url: &str, options: &mut Options) -> Result<Sink> {
    let key = options.text("key").unwrap_or_default();
    let key: Vec<_> =
        key.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let has_envelopes = options.choice("format", &[("row", false), ("envelope", true)])?;
    let (cluster, topics) = Cluster::with_topics(url, options)?;
    if topics.is_empty() {
        return Err(invalid!("its URL must end with a topic: {cluster}/TOPIC"));
    }
    let place = (cluster.to_string(), topics.join(","));
    let producer = Producer::new(cluster.clone(), topics.clone());
    let records = Records { producer, key: key.clone(), has_envelopes, delivered: Vec::new() };
    Ok(Sink { tail: Some(Tail { cluster, topics }), ..Sink::new(records, Revisions::Upsert(key), place) })
}

impl Outlet for Records {
    fn check(&self, query: &QueryStatus) -> Result<()> {
        let mut own = self.key.iter().filter(|name| *name != WINDOW_END);
        own.try_for_each(|name| column(&query.schema, name).map(drop))
    }

    fn take(&mut self, changes: &Changes) -> Result<()> {
        let (mut rows, mut keys, write_name) =
            (changes.json(None)?, changes.json(Some(&self.key))?, changes.keys());
        let (heading, mut envelopes) =
            (changes.heading(), self.has_envelopes.then(|| changes.envelopes()).transpose()?);
        let window_end = heading.window_end.map(bifrons::time::format).unwrap_or_default();
        let revision = heading.revision.to_string();
        let mut texts: [Vec<u8>; 3] = Default::default();
        for row in 0..changes.len() {
            texts.iter_mut().for_each(Vec::clear);
            let ([name, key, value], id) = (&mut texts, changes.id(row));
            write_name(row, name);
            match self.key.len() {
                0 => key.extend(id.iter().flatten()),
                1 => keys.write_text(0, row, key),
                _ => keys.write(row, key),
            }
            match envelopes.as_mut().and_then(Iterator::next) {
                Some(envelope) => *value = envelope,
                None if changes.is_deletion => {}
                None => rows.write(row, value),
            }
            let headers = [
                (KEY_HEADER, &name[..]),
                ("bifrons-id", id.as_ref().map_or(&[][..], |id| id)),
                ("bifrons-window-end", window_end.as_bytes()),
                ("bifrons-revision", revision.as_bytes()),
            ];
            let key = (id.is_some() || !self.key.is_empty()).then_some(&key[..]);
            self.producer.queue_for(
                |&topic| self.delivered.get_mut(topic).is_none_or(|delivered| delivered.lacks(name, key)),
                key,
                (!value.is_empty()).then_some(value),
                if id.is_some() { &headers } else { &headers[..1] },
            );
        }
        if self.delivered.iter().all(|delivered| delivered.names.is_empty()) {
            self.delivered.clear();
        }
        Ok(())
    }

    fn omit(&mut self, delivered: Vec<HashSet<Vec<u8>>>) {
        self.delivered =
            delivered.into_iter().map(|names| Delivered { names, rewritten: HashSet::new() }).collect();
    }

    fn is_pipelined(&self) -> bool {
        true
    }
}

#[async_trait]
impl Destination for Records {
    async fn flush(&mut self) -> Result<()> {
        self.producer.flush().await
    }

    fn take_refused(&mut self) -> Option<Vec<u8>> {
        self.producer.take_refused()
    }

    async fn idle(&mut self) -> Error {
        self.producer.idle().await
    }

    async fn close(&mut self) {
        self.producer.close().await;
    }
}
