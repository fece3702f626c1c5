//! The little of Kafka that the benchmark needs: topics, a producer that loses nothing, and a reader of whole topics.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, DeliveryResult};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::{Error, Result, clock};

/// How long a broker may take to answer a question, and to take the last messages.
const PATIENCE: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);
/// After so long without a record, a reader has caught up.
pub(super) const PAUSE: Duration = Duration::from_millis(500);

/// The setting of every consumer. Some brokers answer only when this has passed, even if records came meanwhile.
pub const FETCH_WAIT: (&str, &str) = ("fetch.wait.max.ms", "2");

/// The names of the three topics.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Topics {
    pub flow: String,
    pub speed: String,
    pub output: String,
}

impl Topics {
    /// Flow, speed and output.
    pub fn all(&self) -> [&str; 3] {
        [&self.flow, &self.speed, &self.output]
    }
}

/// How to reach a cluster.
#[derive(Clone, Debug)]
pub struct Kafka {
    brokers: String,
    /// Settings of librdkafka, which override the benchmark's own.
    settings: Vec<(String, String)>,
}

impl Kafka {
    /// The cluster at `brokers`, which is a list of `host:port`.
    pub fn new(brokers: String, settings: Vec<(String, String)>) -> Self {
        Self { brokers, settings }
    }

    /// librdkafka's mock cluster with these topics, and what keeps it running. It holds 5 MB of each partition.
    pub fn mock(
        topics: &Topics,
        partitions: i32,
    ) -> Result<(Self, MockCluster<'static, DefaultProducerContext>)> {
        let cluster = MockCluster::new(1)?;
        topics.all().into_iter().try_for_each(|topic| cluster.create_topic(topic, partitions, 1))?;
        Ok((Self::new(cluster.bootstrap_servers(), Vec::new()), cluster))
    }

    /// The same with a setting that the given ones still override.
    #[must_use]
    pub fn with_default(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(0, (name.into(), value.into()));
        self
    }

    /// The list of `host:port`.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    fn config(&self, own: &[(&str, &str)]) -> ClientConfig {
        let given = self.settings.iter().map(|(name, value)| (&name[..], &value[..]));
        let all =
            [("bootstrap.servers", &self.brokers[..])].into_iter().chain(own.iter().copied()).chain(given);
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Creates those of `topics` that the cluster lacks, with the broker's append time as their records' timestamps.
    pub fn create(&self, topics: &[&str], partitions: i32) -> Result<()> {
        let admin: AdminClient<DefaultClientContext> = self.config(&[]).create()?;
        let known = admin.inner().fetch_metadata(None, PATIENCE).map_err(|error| self.unreachable(&error))?;
        let new = topics.iter().filter(|name| known.topics().iter().all(|topic| topic.name() != **name)).map(
            |name| {
                NewTopic::new(name, partitions, TopicReplication::Fixed(1))
                    .set("message.timestamp.type", "LogAppendTime")
            },
        );
        let (new, options) = (new.collect::<Vec<_>>(), AdminOptions::new().request_timeout(Some(PATIENCE)));
        if new.is_empty() {
            return Ok(());
        }
        // A cluster that refuses may still make a topic that a producer asks about, and another may just have made it.
        let outcome = block_on(admin.create_topics(&new, &options));
        for NewTopic { name, .. } in &new {
            let is_created = outcome.iter().flatten().flatten().any(|created| created == name);
            if !is_created && partitions_of(admin.inner(), name)? == 0 {
                return Err(Error::Kafka(format!("cannot create the topic {name}: {outcome:?}")));
            }
        }
        Ok(())
    }

    /// Deletes topics, as far as the cluster allows it.
    pub fn delete(&self, topics: &[&str]) -> Result<()> {
        let admin: AdminClient<DefaultClientContext> = self.config(&[]).create()?;
        block_on(admin.delete_topics(topics, &AdminOptions::new().request_timeout(Some(PATIENCE))))?;
        Ok(())
    }

    /// The ceiling of any engine: a consumer and a producer that do stage 0 and nothing else, until `stop` is set.
    pub fn relay(&self, topics: &Topics, echoes: bool, stop: &AtomicBool) -> Result<()> {
        let (reader, writer) = (Reader::new(self, &[&topics.flow, &topics.speed])?, Writer::new(self)?);
        let (mut value, mut digits) = (Vec::new(), itoa::Buffer::new());
        while !stop.load(Relaxed) {
            let Some(message) = reader.poll()? else { continue };
            let time_ms = digits.format(message.timestamp().to_millis().unwrap_or_default()).as_bytes();
            let payload =
                message.payload().filter(|payload| echoes && payload.starts_with(b"{")).unwrap_or(b"null");
            value.clear();
            [br#"{"publishTimestamp":""#, time_ms, br#"","payload":"#, payload, b"}"]
                .into_iter()
                .for_each(|part| value.extend_from_slice(part));
            writer.send(&topics.output, message.key().unwrap_or_default(), &value, None)?;
        }
        writer.finish()
    }

    fn unreachable(&self, error: &KafkaError) -> Error {
        Error::Kafka(format!("no broker answers at {}: {error}", self.brokers))
    }
}

fn partitions_of(client: &Client<impl ClientContext>, topic: &str) -> Result<usize, KafkaError> {
    let found = client.fetch_metadata(Some(topic), PATIENCE)?;
    Ok(found.topics().first().map_or(0, |topic| topic.partitions().len()))
}

/// Keeps the first failed delivery.
#[derive(Default)]
struct Failure(OnceLock<KafkaError>);

impl ClientContext for Failure {}

impl ProducerContext for Failure {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = outcome {
            self.0.get_or_init(|| error.clone());
        }
    }
}

pub(super) struct Writer(BaseProducer<Failure>);

impl Writer {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        let settings = [
            ("linger.ms", "20"),
            ("delivery.report.only.error", "true"),
            ("message.timeout.ms", "60000"),
            // The partitions of Java's producer, and its order.
            ("partitioner", "murmur2_random"),
            ("enable.idempotence", "true"),
        ];
        Ok(Self(kafka.config(&settings).create_with_context(Failure::default())?))
    }

    /// Queues a record, and says how many nanoseconds it waited for room.
    pub fn send(&self, topic: &str, key: &[u8], value: &[u8], time_ms: Option<i64>) -> Result<i64> {
        let mut record = BaseRecord { timestamp: time_ms, ..BaseRecord::to(topic).key(key).payload(value) };
        let mut full_since_ns = None;
        while let Err((error, returned)) = self.0.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            full_since_ns.get_or_insert_with(clock::now_ns);
            std::thread::sleep(Duration::from_millis(1));
            self.check()?;
            record = returned;
        }
        Ok(full_since_ns.map_or(0, |since_ns| clock::now_ns() - since_ns))
    }

    /// Fails if a record was lost.
    pub fn check(&self) -> Result<()> {
        self.0.poll(Duration::ZERO);
        self.0.context().0.get().map_or(Ok(()), |error| Err(error.clone().into()))
    }

    pub fn finish(self) -> Result<()> {
        self.0.flush(FLUSH_PATIENCE)?;
        self.check()
    }
}

/// Reads every partition of some topics from its beginning. It joins no group and commits nothing.
pub(super) struct Reader {
    consumer: BaseConsumer,
    /// For each topic, the offsets that each partition held at the start.
    held: BTreeMap<String, Vec<std::ops::Range<i64>>>,
}

impl Reader {
    pub fn new(kafka: &Kafka, topics: &[&str]) -> Result<Self> {
        let settings = [
            ("group.id", "bifrons-bench"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            FETCH_WAIT,
            ("fetch.queue.backoff.ms", "5"),
        ];
        let consumer: BaseConsumer = kafka.config(&settings).create()?;
        let (mut held, mut assignment) = (BTreeMap::new(), TopicPartitionList::new());
        for &topic in topics {
            let partitions =
                partitions_of(consumer.client(), topic).map_err(|error| kafka.unreachable(&error))?;
            if partitions == 0 {
                return Err(Error::Kafka(format!("there is no topic {topic}")));
            }
            let offsets = (0..partitions as i32).map(|partition| {
                assignment.add_partition_offset(topic, partition, Offset::Beginning)?;
                consumer.fetch_watermarks(topic, partition, PATIENCE).map(|(low, high)| low..high)
            });
            held.insert(topic.to_owned(), offsets.collect::<Result<_, _>>()?);
        }
        consumer.assign(&assignment)?;
        Ok(Self { consumer, held })
    }

    /// How many records the topics held at the start.
    pub fn records(&self) -> u64 {
        self.held.values().flatten().map(|offsets| offsets.end.abs_diff(offsets.start)).sum()
    }

    /// Whether the broker had deleted records by then.
    pub fn is_truncated(&self) -> bool {
        self.held.values().flatten().any(|offsets| offsets.start > 0)
    }

    /// The next record, if one comes within a moment. The client recovers from a lost connection by itself.
    pub fn poll(&self) -> Result<Option<BorrowedMessage<'_>>> {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure};
        match self.consumer.poll(POLL).transpose() {
            Err(KafkaError::MessageConsumption(AllBrokersDown | BrokerTransportFailure)) => Ok(None),
            outcome => Ok(outcome?),
        }
    }
}
