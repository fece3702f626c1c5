//! Rows as Kafka records. The value is the plain row, and the headers say the rest.
//!
//! Kafka's way to revise is to write the key again, and its way to delete is a tombstone. So a row that changes is one
//! record, and only a row that is gone for good gets a tombstone. By default the record's key is the row's id, so that
//! a compacted topic keeps exactly the latest result.

use async_trait::async_trait;
use bifrons::live::QueryStatus;
use bifrons::output::WINDOW_END;

use super::{Changes, Outlet, Revisions, Sink, column};
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};
use crate::kafka::{Cluster, Producer};
use crate::options::Options;

struct Records {
    producer: Producer,
    /// The columns of the record's key.
    key: Vec<String>,
}

pub(super) fn declare(url: &str, options: &mut Options) -> Result<Sink> {
    let key = options.text("key").unwrap_or_default();
    let key: Vec<_> =
        key.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let (cluster, topics) = Cluster::with_topics(url, options)?;
    if topics.is_empty() {
        return Err(invalid!("its URL must end with a topic: {cluster}/TOPIC"));
    }
    let place = (cluster.to_string(), topics.join(","));
    Ok(Sink::new(
        Records { producer: Producer::new(cluster, topics), key: key.clone() },
        Revisions::Upsert(key),
        place,
    ))
}

impl Outlet for Records {
    fn check(&self, query: &QueryStatus) -> Result<()> {
        let mut own = self.key.iter().filter(|name| *name != WINDOW_END);
        own.try_for_each(|name| column(&query.schema, name).map(drop))
    }

    fn take(&mut self, changes: &Changes) -> Result<()> {
        let (mut rows, mut keys, write_name) =
            (changes.json(None)?, changes.json(Some(&self.key))?, changes.keys());
        let heading = changes.heading();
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
            if !changes.is_deletion {
                rows.write(row, value);
            }
            let headers = [
                ("bifrons-key", &name[..]),
                ("bifrons-id", id.as_ref().map_or(&[][..], |id| id)),
                ("bifrons-window-end", window_end.as_bytes()),
                ("bifrons-revision", revision.as_bytes()),
            ];
            self.producer.queue(
                (id.is_some() || !self.key.is_empty()).then_some(key),
                (!changes.is_deletion).then_some(value),
                if id.is_some() { &headers } else { &headers[..1] },
            );
        }
        Ok(())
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

    async fn idle(&mut self) -> Error {
        self.producer.idle().await
    }

    async fn close(&mut self) {
        self.producer.close().await;
    }
}
