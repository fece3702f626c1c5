//! How far a stream has read a topic. This commits with the events, and is the only record of it that is ever read:
//! what is committed to the consumer group is for those who watch its lag.

use std::collections::BTreeMap;

use bifrons::live::Live;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};

const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Offsets {
    version: u32,
    /// The id of the cluster in which they mean something.
    pub cluster: Option<String>,
    /// For each partition, the offset after its last stored record. One that is absent is read from its beginning.
    pub next: BTreeMap<i32, i64>,
    /// The timestamp of that record, by which a topic is told from a later one of its name.
    times_ms: BTreeMap<i32, i64>,
}

impl Offsets {
    pub fn new(cluster: Option<String>, next: BTreeMap<i32, i64>) -> Self {
        Self { version: VERSION, cluster, next, times_ms: BTreeMap::new() }
    }

    pub fn load(live: &Live, key: &str) -> Result<Option<Self>> {
        let read = |note: Vec<u8>| {
            let offsets =
                serde_json::from_slice(&note).ok().filter(|offsets: &Self| offsets.version == VERSION);
            offsets.ok_or_else(|| invalid!("its offsets were stored by a newer version of Bifrons"))
        };
        live.note(key).map(read).transpose()
    }

    pub fn note(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("offsets are plain data")
    }

    pub fn advance(&mut self, partition: i32, next: i64, time_ms: Option<i64>) {
        self.next.insert(partition, next);
        self.times_ms.remove(&partition);
        self.times_ms.extend(time_ms.map(|time_ms| (partition, time_ms)));
    }

    /// The offset and the timestamp of the last stored record of a partition, unless that now begins after it.
    pub fn last(&self, partition: i32, beginning: i64) -> Option<(i64, i64)> {
        let offset = self.next.get(&partition).filter(|&&next| next > beginning)? - 1;
        Some((offset, *self.times_ms.get(&partition)?))
    }

    /// Where to go on in each of `partitions`.
    pub fn list<'a>(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = &'a i32>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            let offset = self.next.get(&partition).map_or(Offset::Beginning, |&next| Offset::Offset(next));
            list.add_partition_offset(topic, partition, offset)?;
        }
        Ok(list)
    }
}
