//! Reads every partition of one topic into a stream, each record exactly once.
//!
//! A batch commits together with its [`Offsets`], and the next is not submitted until it is synced, so no stored offset
//! can be beyond a record that was not stored. The library prefetches meanwhile. So a lone record is stored at once,
//! and batches grow with the rate. After any failure a new consumer starts from the stored offsets, as after a crash.
//!
//! Each partition is a source of the stream's watermark. It has a backlog from its assignment, and from each record,
//! until the library finds its end. Offsets cannot tell that, since transactions and compaction leave gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bifrons::input::Envelope;
use bifrons::live::{Append, Live, Share};
use futures::{FutureExt, StreamExt};
use rdkafka::consumer::{CommitMode, Consumer as _, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{Offset, TopicPartitionList};

use super::Cluster;
use super::client::{ANSWER_WAIT, Client, Watcher};
use super::offsets::Offsets;
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::{Error, Result, invalid};
use crate::options::Options;
use crate::source::{BATCH_BYTES, Decoder, Feed, Meter, Until};

const PROPERTIES: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    // The end of a partition shows only in an empty fetch, and some brokers hold a fetch for all of this time.
    ("fetch.wait.max.ms", "10"),
    // With the library's second, a full queue would run dry long before the next fetch.
    ("fetch.queue.backoff.ms", "5"),
];
/// How often new partitions are looked for.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
const COMMIT_PERIOD: Duration = Duration::from_secs(1);
/// What a record counts towards a batch beside its value, so that tombstones fill one too.
const RECORD_BYTES: usize = 32;

type Consumer = StreamConsumer<Watcher>;

/// A topic that feeds a stream.
pub(crate) struct Topic {
    cluster: Cluster,
    name: String,
    feed: Feed,
    /// Whether the first start skips what the topic holds by then.
    starts_at_end: bool,
    pub meter: Meter,
}

impl Topic {
    /// One for each topic of the URL.
    pub fn declare(url: &str, options: &mut Options, feed: &Feed) -> Result<Vec<Self>> {
        let starts_at_end = match options.text("start").map(|start| start.to_lowercase()).as_deref() {
            None | Some("earliest") => false,
            Some("latest") => true,
            Some(_) => return Err(invalid!("start must be earliest or latest")),
        };
        let (cluster, names) = Cluster::with_topics(url, options)?;
        if names.is_empty() {
            return Err(invalid!("its URL must end with a topic: {cluster}/TOPIC"));
        }
        let topic = |name: String| {
            let meter = Meter::new(cluster.to_string(), &name, &feed.stream);
            Self { cluster: cluster.clone(), name, feed: feed.clone(), starts_at_end, meter }
        };
        Ok(names.into_iter().map(topic).collect())
    }

    pub async fn run(&self, context: &Context, until: Until) -> Result<()> {
        let (live, mut backoff) = (&context.live, Backoff::default());
        // Until its partitions are known, the topic as a whole keeps the stream's other sources from running ahead.
        self.declare_backlog(live, [None], true).await;
        while !context.closing.is_cancelled() {
            let mut assigned = BTreeSet::new();
            let outcome = self.consume(context, until, &mut assigned).await;
            // An outage may last, and must not stop the stream's other sources. Late events are revisions.
            self.declare_backlog(live, assigned.into_iter().map(Some).chain([None]), false).await;
            match outcome {
                Err(error) if until == Until::Closing => self.meter.fail(&error),
                outcome => return outcome,
            }
            context.closing.run_until_cancelled(backoff.wait()).await;
        }
        Ok(())
    }

    /// Serves one consumer.
    async fn consume(&self, context: &Context, until: Until, assigned: &mut BTreeSet<i32>) -> Result<()> {
        // The library assigns no partition without a group, though this one is never joined.
        let group = format!("bifrons-{}", self.feed.stream);
        let properties = self.cluster.configure(&[&PROPERTIES[..], &[("group.id", &group)]].concat());
        let consumer = Client::<Consumer>::new(&properties, Watcher::default())?;
        let live = &context.live;
        let mut session = Session {
            topic: self,
            live,
            consumer: &consumer,
            decoder: Decoder::new(live, &self.feed.stream)?,
            offsets: Offsets::load(live, &self.note_key())?,
            is_committed: true,
            assigned,
            unfinished: (until == Until::End).then(BTreeMap::new),
        };
        session.converse(context).await?;
        session.commit();
        consumer.close().await;
        Ok(())
    }

    /// No topic has a line break in its name.
    fn note_key(&self) -> String {
        format!("kafka/{}\n{}", self.name, self.feed.stream)
    }

    fn share(&self, partition: Option<i32>, rows: usize, backlog: bool) -> Share {
        let partition = match partition {
            Some(partition) => format!("kafka/{}/{partition}", self.name),
            None => format!("kafka/{}", self.name),
        };
        Share { partition, rows, backlog }
    }

    async fn declare_backlog(
        &self,
        live: &Live,
        partitions: impl IntoIterator<Item = Option<i32>>,
        backlog: bool,
    ) {
        let shares = partitions.into_iter().map(|partition| self.share(partition, 0, backlog)).collect();
        // It stores nothing, so a store that fails here will say so with the next events.
        drop(live.submit(Append { shares, ..Append::new(&self.feed.stream, Vec::new()) }).await);
    }
}

/// What the cluster says of a topic.
struct Survey {
    cluster_id: Option<String>,
    /// Each partition with the offset of its end, if that was asked for.
    ends: BTreeMap<i32, i64>,
}

/// This blocks.
fn survey(consumer: &Consumer, topic: &str, wants_ends: bool) -> KafkaResult<Survey> {
    let metadata = consumer.fetch_metadata(Some(topic), ANSWER_WAIT)?;
    let unknown = KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition);
    let found = metadata.topics().first().ok_or(unknown)?;
    found.error().map_or(Ok(()), |error| Err(KafkaError::MetadataFetch(error.into())))?;
    let mut list = TopicPartitionList::new();
    for partition in found.partitions() {
        list.add_partition_offset(topic, partition.id(), Offset::End)?;
    }
    if wants_ends {
        list = consumer.offsets_for_times(list, ANSWER_WAIT)?;
    }
    let ends = list
        .elements()
        .into_iter()
        .map(|end| end.error().map(|()| (end.partition(), end.offset().to_raw().unwrap_or_default())));
    Ok(Survey {
        ends: ends.collect::<KafkaResult<_>>()?,
        cluster_id: consumer.client().fetch_cluster_id(ANSWER_WAIT),
    })
}

struct Session<'a> {
    topic: &'a Topic,
    live: &'a Live,
    consumer: &'a Client<Consumer>,
    decoder: Decoder,
    /// What is stored. It is `None` only before a stream's first assignment.
    offsets: Option<Offsets>,
    /// Whether the consumer group has been told of them.
    is_committed: bool,
    assigned: &'a mut BTreeSet<i32>,
    /// For [`Until::End`]: the partitions whose end has not been reached, with its offset.
    unfinished: Option<BTreeMap<i32, i64>>,
}

/// Consecutive records of one partition, or its end.
struct Run {
    partition: i32,
    events: usize,
    /// The offset after the last record, or `None` for the end.
    next: Option<i64>,
}

#[derive(Default)]
struct Batch {
    runs: Vec<Run>,
    messages: usize,
    bytes: usize,
}

impl Session<'_> {
    async fn converse(&mut self, context: &Context) -> Result<()> {
        let consumer = self.consumer;
        let wants_ends = self.topic.starts_at_end || self.unfinished.is_some();
        let name = &self.topic.name;
        let ask = async |pause, wants_ends| {
            tokio::time::sleep(pause).await;
            let name = name.clone();
            consumer.ask(move |consumer| survey(consumer, &name, wants_ends)).await
        };
        let mut asking = Box::pin(ask(Duration::ZERO, wants_ends));
        let (mut messages, mut commits) = (consumer.stream(), tokio::time::interval(COMMIT_PERIOD));
        let mut closing = std::pin::pin!(context.closing.cancelled());
        while self.assigned.is_empty() || self.unfinished.as_ref().is_none_or(|ends| !ends.is_empty()) {
            tokio::select! {
                biased;
                () = &mut closing => break,
                answer = &mut asking => {
                    self.assign(answer.map_err(|error| self.explain(&error))?).await?;
                    asking.set(ask(SURVEY_PERIOD, false));
                }
                _ = commits.tick() => self.commit(),
                Some(first) = messages.next() => {
                    let (mut batch, arrival_ms) = (Batch::default(), self.live.clock().now_ms());
                    let mut next = Some(first);
                    while let Some(message) = next {
                        self.take(message, arrival_ms, &mut batch)?;
                        next = (batch.bytes < BATCH_BYTES).then(|| messages.next().now_or_never()?).flatten();
                    }
                    self.store(batch).await?;
                }
            }
        }
        Ok(())
    }

    /// Starts on the partitions that are new.
    async fn assign(&mut self, Survey { cluster_id, ends }: Survey) -> Result<()> {
        let Topic { name, meter, starts_at_end, .. } = self.topic;
        let new: Vec<_> =
            ends.keys().copied().filter(|partition| !self.assigned.contains(partition)).collect();
        if self.assigned.is_empty() {
            let has_moved = |offsets: &mut Offsets| {
                offsets.cluster.is_some() && cluster_id.is_some() && offsets.cluster != cluster_id
            };
            if self.offsets.take_if(has_moved).is_some() {
                tracing::warn!(
                    "the topic {name} is in another cluster than before, so it is read as a new one"
                );
            }
            if self.offsets.is_none() {
                let offsets =
                    Offsets::new(cluster_id, if *starts_at_end { ends.clone() } else { BTreeMap::new() });
                self.live.save_note(&self.topic.note_key(), Some(offsets.note())).await?;
                self.offsets = Some(offsets);
            }
            self.unfinished = self.unfinished.is_some().then_some(ends);
        }
        if let Some(offsets) = self.offsets.as_ref().filter(|_| !new.is_empty()) {
            self.assigned.extend(&new);
            self.topic.declare_backlog(self.live, new.iter().copied().map(Some), true).await;
            self.topic.declare_backlog(self.live, [None], false).await;
            let assign = |list| self.consumer.incremental_assign(&list);
            offsets.list(name, &new).and_then(assign).map_err(|error| self.explain(&error))?;
        }
        meter.connected();
        Ok(())
    }

    fn take(
        &mut self,
        message: KafkaResult<BorrowedMessage<'_>>,
        arrival_ms: i64,
        batch: &mut Batch,
    ) -> Result<()> {
        let message = match message {
            Ok(message) => message,
            Err(KafkaError::PartitionEOF(partition)) => {
                batch.runs.push(Run { partition, events: 0, next: None });
                return Ok(());
            }
            Err(error) => return self.weigh(&error),
        };
        let (partition, offset) = (message.partition(), message.offset());
        let envelope = Envelope {
            key: message.key(),
            topic: Some(&self.topic.name),
            partition: Some(partition),
            offset: Some(offset),
            timestamp_ms: message.timestamp().to_millis(),
            arrival_ms,
        };
        // A tombstone is no event.
        let payload = message.payload().filter(|payload| !payload.is_empty());
        let events =
            payload.and_then(|payload| self.decoder.add(payload, None, &envelope, &self.topic.feed.reading));
        let (events, next) = (events.unwrap_or(0) as usize, Some(offset + 1));
        match batch.runs.last_mut().filter(|run| run.partition == partition) {
            Some(run) => (run.events, run.next) = (run.events + events, next),
            None => batch.runs.push(Run { partition, events, next }),
        }
        batch.messages += 1;
        batch.bytes += RECORD_BYTES + message.payload_len() + message.key_len();
        Ok(())
    }

    /// Fails unless the library will get over `error` by itself.
    fn weigh(&self, error: &KafkaError) -> Result<()> {
        use RDKafkaErrorCode::{
            Authentication, BrokerTransportFailure, GroupAuthorizationFailed, Resolve, SSL,
        };
        match error.rdkafka_error_code() {
            // These are about one broker, or about the group, which reading does not need.
            Some(Authentication | BrokerTransportFailure | Resolve | SSL | GroupAuthorizationFailed) => {
                Ok(())
            }
            _ => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: &KafkaError) -> Error {
        let Topic { cluster, name, .. } = self.topic;
        match error {
            KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                cluster.unreachable(format_args!("it has no topic {name}"))
            }
            KafkaError::MetadataFetch(RDKafkaErrorCode::BrokerTransportFailure)
            | KafkaError::MessageConsumption(_)
            | KafkaError::MessageConsumptionFatal(_) => cluster.unreachable(self.consumer.context().reason()),
            KafkaError::MetadataFetch(code) => cluster.unreachable(format_args!("topic {name}: {code}")),
            _ => cluster.unreachable(error),
        }
    }

    async fn store(&mut self, Batch { runs, messages, .. }: Batch) -> Result<()> {
        let Some(offsets) = self.offsets.as_mut().filter(|_| !runs.is_empty()) else { return Ok(()) };
        for reset in std::mem::take(&mut *self.consumer.context().resets.lock()) {
            let reason = format!("records may be missing, since an offset was out of range: {reset}");
            tracing::warn!("{reason}");
            self.decoder.reject(&[], reason);
        }
        let mut append =
            Append { partition: self.topic.share(None, 0, false).partition, ..self.decoder.finish() };
        for &Run { partition, events, next } in &runs {
            append.shares.push(self.topic.share(Some(partition), events, next.is_some()));
            offsets.next.extend(next.map(|next| (partition, next)));
            if let Some(ends) = &mut self.unfinished {
                ends.retain(|&other, &mut end| other != partition || next.is_some_and(|next| next < end));
            }
        }
        append.notes.extend((messages > 0).then(|| (self.topic.note_key(), offsets.note())));
        let rejects = append.rejects.len();
        let appended = self.live.append(append).await?;
        self.topic.meter.count(messages, appended.events, rejects);
        self.is_committed &= messages == 0;
        Ok(())
    }

    /// Tells the consumer group. Nothing depends on the outcome.
    fn commit(&mut self) {
        if let Some(offsets) = self.offsets.as_ref().filter(|_| !self.is_committed) {
            let list = offsets.list(&self.topic.name, offsets.next.keys());
            drop(list.and_then(|list| self.consumer.commit(&list, CommitMode::Async)));
            self.is_committed = true;
        }
    }
}
