//! An idempotent producer, for sinks and replays.
//!
//! The library retries for ever and in order, so an outage only makes a flush wait. A record that the cluster refuses
//! stops the client, which keeps later ones from overtaking it, and a new client tries again from there. The cluster
//! refuses whole batches, so after one that is too large, its records go one by one to find which of them is.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use tokio::sync::Notify;

use super::Cluster;
use super::client::{ANSWER_WAIT, Client, Watcher};
use crate::destination::Destination;
use crate::error::{Error, Result, invalid};

const PROPERTIES: [(&str, &str); 6] = [
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("message.timeout.ms", "0"),
    // Records come in batches already.
    ("linger.ms", "0"),
    // A key goes to the partition that Java's clients would choose.
    ("partitioner", "murmur2_random"),
    ("topic.metadata.propagation.max.ms", "3000"),
];
/// How long a flush may go without an acknowledgement before it reports that.
const STALL: Duration = Duration::from_secs(10);

/// Sends each record to each of its topics.
pub(crate) struct Producer {
    cluster: Cluster,
    topics: Vec<String>,
    client: Option<Client<ThreadedProducer<Reports>>>,
    /// Whether the cluster has answered since the latest error.
    is_connected: bool,
    /// The records that wait, as places in `text`. The first `handed` are with the client.
    records: Vec<Record>,
    handed: usize,
    /// How many of them go one by one.
    singles: usize,
    /// Whether the first of them is too large.
    is_refused: bool,
    headers: Vec<(&'static str, Range<usize>)>,
    text: Vec<u8>,
}

struct Record {
    topic: usize,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Range<usize>,
}

impl Producer {
    pub fn new(cluster: Cluster, topics: Vec<String>) -> Self {
        let (client, is_connected, records, handed, singles, is_refused, headers, text) = Default::default();
        Self { cluster, topics, client, is_connected, records, handed, singles, is_refused, headers, text }
    }

    /// Queues a record. One without a value is a tombstone.
    pub fn queue(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.queue_for(|_| true, key, value, &[]);
    }

    /// The same with headers, for only those topics whose place among all is `wanted`.
    pub fn queue_for(
        &mut self,
        wanted: impl FnMut(&usize) -> bool,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&'static str, &[u8])],
    ) {
        let mut keep = |bytes: &[u8]| {
            self.text.extend_from_slice(bytes);
            self.text.len() - bytes.len()..self.text.len()
        };
        let (key, value) = (key.map(&mut keep), value.map(&mut keep));
        self.headers.extend(headers.iter().map(|&(name, value)| (name, keep(value))));
        let headers = self.headers.len() - headers.len()..self.headers.len();
        let record =
            |topic| Record { topic, key: key.clone(), value: value.clone(), headers: headers.clone() };
        self.records.extend((0..self.topics.len()).filter(wanted).map(record));
    }

    /// Hands over records until the client takes no more, and gives the reason if it takes not even the first.
    fn hand_over(&mut self, client: &ThreadedProducer<Reports>) -> Result<(), KafkaError> {
        let bytes = |place: &Range<usize>| &self.text[place.clone()];
        while let Some(Record { topic, key, value, headers }) = self.records.get(self.handed)
            && (self.singles == 0 || self.handed == 0)
        {
            let add = |all: OwnedHeaders, (key, value): &(&str, Range<usize>)| {
                all.insert(Header { key, value: Some(bytes(value)) })
            };
            let headers = &self.headers[headers.clone()];
            let record = BaseRecord {
                key: key.as_ref().map(bytes),
                payload: value.as_ref().map(bytes),
                headers: (!headers.is_empty())
                    .then(|| headers.iter().fold(OwnedHeaders::new_with_capacity(headers.len()), add)),
                ..BaseRecord::with_opaque_to(&self.topics[*topic], self.handed)
            };
            client.context().outstanding.fetch_add(1, AcqRel);
            if let Err((error, _)) = client.send(record) {
                client.context().outstanding.fetch_sub(1, AcqRel);
                return if self.handed == 0 { Err(error) } else { Ok(()) };
            }
            self.handed += 1;
        }
        Ok(())
    }

    /// An [`Error::Invalid`] leaves nothing with the client.
    async fn deliver(&mut self, client: &Client<ThreadedProducer<Reports>>) -> Result<()> {
        let reports = client.context();
        if !self.is_connected {
            let topic = self.topics.first().cloned();
            let metadata = client
                .ask(move |client| client.client().fetch_metadata(topic.as_deref(), ANSWER_WAIT).is_ok());
            let has_answered = tokio::select! {
                has_answered = metadata => has_answered,
                _ = reports.watcher.down() => false,
            };
            if !has_answered {
                return Err(self.cluster.unreachable(reports.watcher.reason()));
            }
        }
        while !self.records.is_empty() {
            let refused = self.hand_over(client).err();
            reports.settled().await.map_err(|reason| self.cluster.unreachable(reason))?;
            let mut failures = std::mem::take(&mut *reports.failures.lock());
            failures.sort_by_key(|(index, _)| *index);
            let (handed, mut indices) = (std::mem::take(&mut self.handed), 0..);
            let has_failed = |index| failures.binary_search_by_key(&index, |(index, _)| *index).is_ok();
            self.records.retain(|_| indices.next().is_some_and(|index| index >= handed || has_failed(index)));
            self.singles = self.singles.saturating_sub(handed - failures.len());
            let errors = refused.into_iter().chain(failures.into_iter().map(|(_, error)| error));
            if let Some(error) = errors.min_by_key(|error| !is_too_large(error)) {
                let mut reason =
                    error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
                match (is_too_large(&error), handed) {
                    (true, 0 | 1) => self.is_refused = true,
                    (true, _) => self.singles = self.records.len(),
                    (false, _) => reason = client.client().fatal_error().map_or(reason, |(_, reason)| reason),
                }
                let topic = &self.topics[self.records[0].topic];
                return Err(invalid!("the cluster {} refused a record for {topic}: {reason}", self.cluster));
            }
        }
        self.headers.clear();
        self.text.clear();
        Ok(())
    }
}

fn is_too_large(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge))
}

#[async_trait]
impl Destination for Producer {
    /// It is cancel-safe.
    async fn flush(&mut self) -> Result<()> {
        let client = match &self.client {
            Some(client) => client.clone(),
            None => self
                .client
                .insert(Client::new(&self.cluster.configure(&PROPERTIES), Reports::default())?)
                .clone(),
        };
        self.is_refused = false;
        let outcome = self.deliver(&client).await;
        self.is_connected = outcome.is_ok();
        self.client.take_if(|_| matches!(outcome, Err(Error::Invalid(_))));
        outcome
    }

    fn take_refused(&mut self) -> Option<Vec<u8>> {
        let record = std::mem::take(&mut self.is_refused).then(|| self.records.remove(0))?;
        self.singles = self.singles.saturating_sub(1);
        Some(self.text[record.value.or(record.key).unwrap_or_default()].to_vec())
    }

    async fn idle(&mut self) -> Error {
        let Some(client) = &self.client else { return std::future::pending().await };
        let reason = client.context().watcher.down().await;
        self.is_connected = false;
        self.cluster.unreachable(reason)
    }

    async fn close(&mut self) {
        if let Some(client) = self.client.take() {
            client.close().await;
        }
    }
}

/// What has become of the records that are with the client.
#[derive(Default)]
struct Reports {
    watcher: Watcher,
    outstanding: AtomicUsize,
    none_outstanding: Notify,
    failures: Mutex<Vec<(usize, KafkaError)>>,
}

impl Reports {
    /// Waits for every record to be acknowledged or refused, or says what keeps that from happening.
    async fn settled(&self) -> Result<(), String> {
        while let outstanding @ 1.. = self.outstanding.load(Acquire) {
            tokio::select! {
                () = self.none_outstanding.notified() => {}
                reason = self.watcher.down() => return Err(reason),
                () = tokio::time::sleep(STALL) => if self.outstanding.load(Acquire) == outstanding {
                    return Err(format!("it has acknowledged nothing for {} s", STALL.as_secs()));
                },
            }
        }
        Ok(())
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watcher.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watcher.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, outcome: &DeliveryResult<'_>, index: usize) {
        if let Err((error, _)) = outcome {
            self.failures.lock().push((index, error.clone()));
        }
        if self.outstanding.fetch_sub(1, AcqRel) == 1 {
            self.none_outstanding.notify_one();
        }
    }
}
