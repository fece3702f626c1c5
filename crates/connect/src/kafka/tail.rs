//! Reads back the latest records of a sink's topics, to learn which of them a predecessor has delivered.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Headers, Message};
use rdkafka::{Offset, TopicPartitionList};

use super::Cluster;
use super::client::{ANSWER_WAIT, Client, Watcher, edges, partitions};
use crate::error::Result;

/// The header that names a record of a sink.
pub(crate) const KEY_HEADER: &str = "bifrons-key";

const PROPERTIES: [(&str, &str); 6] = [
    // The library assigns no partition without a group, though this one is never joined.
    ("group.id", "bifrons-sink"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    // Another producer's open transaction would hide what follows it.
    ("isolation.level", "read_uncommitted"),
    ("fetch.queue.backoff.ms", "5"),
];

/// For each topic and partition, the offset that its next record gets.
pub(crate) type Ends = BTreeMap<String, BTreeMap<i32, i64>>;

/// Where a sink's records go.
#[derive(Clone)]
pub(crate) struct Tail {
    pub cluster: Cluster,
    pub topics: Vec<String>,
}

impl Tail {
    pub async fn ends(&self) -> Result<Ends> {
        self.ask(|consumer, topic| Ok((topic.to_owned(), ends_if_any(consumer, topic)?))).await
    }

    /// For each topic, the names that are `wanted` among those of its records from `since` on.
    pub async fn names(
        &self,
        since: Ends,
        wanted: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> Result<Vec<HashSet<Vec<u8>>>> {
        self.ask(move |consumer, topic| names(consumer, topic, since.get(topic), &wanted)).await
    }

    async fn ask<A, All: FromIterator<A> + Send + 'static>(
        &self,
        question: impl Fn(&BaseConsumer<Watcher>, &str) -> KafkaResult<A> + Send + 'static,
    ) -> Result<All> {
        let consumer: Client<BaseConsumer<Watcher>> =
            Client::new(&self.cluster.configure(&PROPERTIES), Watcher::default())?;
        let topics = self.topics.clone();
        let answers =
            consumer.ask(move |consumer| topics.iter().map(|topic| question(consumer, topic)).collect());
        let answers: KafkaResult<All> = answers.await;
        answers.map_err(|error| {
            self.cluster.unreachable(format_args!("cannot read back what was sent: {error}"))
        })
    }
}

/// The producer may yet create a topic that is missing. This blocks.
fn ends_if_any(consumer: &BaseConsumer<Watcher>, topic: &str) -> KafkaResult<BTreeMap<i32, i64>> {
    match partitions(consumer, topic) {
        Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)) => Ok(BTreeMap::new()),
        numbers => edges(consumer, topic, &numbers?, Offset::End),
    }
}

/// This blocks.
fn names(
    consumer: &BaseConsumer<Watcher>,
    topic: &str,
    since: Option<&BTreeMap<i32, i64>>,
    wanted: &impl Fn(&[u8]) -> bool,
) -> KafkaResult<HashSet<Vec<u8>>> {
    let start = |partition: &i32| since.and_then(|since| since.get(partition)).copied().unwrap_or(0);
    let (mut unread, mut list) = (ends_if_any(consumer, topic)?, TopicPartitionList::new());
    unread.retain(|partition, end| start(partition) != *end);
    for partition in unread.keys() {
        list.add_partition_offset(topic, *partition, Offset::Offset(start(partition)))?;
    }
    consumer.assign(&list)?;
    let (mut names, mut heard) = (HashSet::new(), Instant::now());
    while !unread.is_empty() {
        match consumer.poll(ANSWER_WAIT / 10) {
            Some(Ok(message)) => {
                let mut headers = message.headers().into_iter().flat_map(Headers::iter);
                let name = headers.find(|header| header.key == KEY_HEADER).and_then(|header| header.value);
                names.extend(name.filter(|name| wanted(name)).map(<[u8]>::to_vec));
                if unread.get(&message.partition()).is_some_and(|&end| message.offset() + 1 >= end) {
                    unread.remove(&message.partition());
                }
                heard = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(unread.remove(&partition)),
            Some(Err(error)) => return Err(error),
            None if heard.elapsed() < ANSWER_WAIT => {}
            None => return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)),
        }
    }
    Ok(names)
}
