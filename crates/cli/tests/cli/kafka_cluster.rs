//! librdkafka's mock cluster on loopback, with that library's own clients as the producers and consumers.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, Message};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::mqtt_broker::folder_with;
use crate::server::{PATIENCE, Server, eventually};

pub struct Kafka {
    pub producer: BaseProducer,
    pub mock: MockCluster<'static, DefaultProducerContext>,
}

/// A record as a consumer sees it.
#[derive(Debug, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub key: Option<String>,
    /// Null for a tombstone.
    pub value: Value,
    pub headers: BTreeMap<String, String>,
}

fn client(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("reconnect.backoff.max.ms", "200");
    config
}

impl Kafka {
    /// One broker with these topics, each with its number of partitions.
    pub fn start(topics: &[(&str, i32)]) -> Self {
        let mock = MockCluster::new(1).unwrap();
        topics.iter().for_each(|&(topic, partitions)| mock.create_topic(topic, partitions, 1).unwrap());
        let mut producer = client(&mock.bootstrap_servers());
        // Keys go where Java's producer puts them, which is what a group expects.
        let producer =
            producer.set("enable.idempotence", "true").set("partitioner", "murmur2_random").create().unwrap();
        Self { producer, mock }
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.mock.bootstrap_servers()
    }

    pub fn client(&self) -> ClientConfig {
        client(&self.address())
    }

    /// Starts Bifrons with a pipeline, in which `KAFKA` stands for this cluster's URL.
    pub fn serve(&self, pipeline: &str) -> Server {
        serve_pipeline(&pipeline.replace("KAFKA", &format!("kafka://{}", self.address())))
    }

    /// Queues a record for the next [`Self::flush`].
    pub fn queue(&self, record: BaseRecord<'_, str, str>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    pub fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
    }

    /// Produces a record for each value.
    pub fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        for value in values {
            self.queue(BaseRecord::to(topic).partition(partition).payload(&value.to_string()));
        }
        self.flush();
    }

    /// The first `count` records of a topic, which are in order within each partition.
    #[track_caller]
    pub fn collect(&self, topic: &str, count: usize) -> Vec<Record> {
        let mut records = Vec::new();
        self.consume(topic, |record| {
            records.push(record);
            records.len() == count
        });
        records
    }

    /// Gives `is_last` the records of a topic from its beginning.
    #[track_caller]
    pub fn consume(&self, topic: &str, mut is_last: impl FnMut(Record) -> bool) {
        let consumer: BaseConsumer =
            self.client().set("group.id", "test").set("fetch.wait.max.ms", "10").create().unwrap();
        let mut list = TopicPartitionList::new();
        for partition in consumer.fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions() {
            list.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&list).unwrap();
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let record = |message: rdkafka::message::BorrowedMessage<'_>| Record {
            partition: message.partition(),
            key: message.key().map(text),
            value: message.payload().map_or(Value::Null, |value| {
                serde_json::from_slice(value).unwrap_or_else(|_| text(value).into())
            }),
            headers: (message.headers().into_iter().flat_map(Headers::iter))
                .map(|header| (header.key.to_owned(), text(header.value.unwrap())))
                .collect(),
        };
        eventually(&format!("the records of {topic}"), || {
            std::iter::from_fn(|| consumer.poll(Duration::ZERO))
                .flatten()
                .map(record)
                .any(&mut is_last)
                .then_some(())
        });
    }

    /// What a group has committed for a partition.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Offset {
        let consumer: BaseConsumer = self.client().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        consumer.committed_offsets(list, PATIENCE).unwrap().elements()[0].offset()
    }
}

pub fn serve_pipeline(pipeline: &str) -> Server {
    Server::start_in(folder_with(&[("pipeline.sql", pipeline)]), &["pipeline.sql"])
}

/// Rows whose `n` is their number.
pub fn counted(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    numbers.map(|number| json!({"n": number}))
}

impl Server {
    /// The rows of a one-shot query, each as an array of its values.
    #[track_caller]
    pub fn cells(&self, sql: &str) -> Value {
        let rows = self.post("/api/query", json!({"sql": sql})).lines();
        rows.iter().map(|row| row.as_object().unwrap().values().cloned().collect::<Value>()).collect()
    }

    /// Checks that the column `n` of a stream comes to hold each number below `count` once.
    #[track_caller]
    pub fn await_counted(&self, stream: &str, count: u64) {
        self.await_events(stream, count);
        let found = self.cells(&format!("SELECT count(DISTINCT n), max(n) FROM {stream}"));
        assert_eq!(found, json!([[count, count - 1]]));
    }

    /// The reasons and texts of the rejects, once there are `count`.
    #[track_caller]
    pub fn await_rejects(&self, count: u64) -> Vec<(String, Option<String>)> {
        self.await_events("bifrons:rejects", count);
        serde_json::from_value(self.cells(r#"SELECT reason, text FROM "bifrons:rejects" ORDER BY reason"#))
            .unwrap()
    }
}
