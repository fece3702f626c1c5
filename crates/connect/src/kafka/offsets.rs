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
}

impl Offsets {
    pub fn new(cluster: Option<String>, next: BTreeMap<i32, i64>) -> Self {
        Self { version: VERSION, cluster, next }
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
