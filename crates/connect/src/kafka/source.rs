//! Reads every partition of one topic into a stream, each record exactly once.
//!
//! A batch commits together with its [`Offsets`], and the next is not submitted until it is synced, so no stored offset
//! can be beyond a record that was not stored. The library prefetches meanwhile. So a lone record is stored at once,
//! and batches grow with the rate. After any failure a new consumer starts from the stored offsets, as after a crash.
//! It first reads the last stored record again, to see that those offsets still mean the same.
//!
//! Each partition is a source of the stream's watermark. It has a backlog from its assignment, and from each record,
//! until the library finds its end. Offsets cannot tell that, since transactions and compaction leave gaps.
//!
//! In a group it reads the one partition of its [`Assignment`], and stops at whatever shows that a key is not all there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bifrons::input::Envelope;
use bifrons::live::{Append, Live, Share};
use futures::{FutureExt, StreamExt};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Message};

use super::client::{ANSWER_WAIT, Client, Watcher, edges, partitions};
use super::offsets::Offsets;
use super::placing::Placing;
use super::{Assignment, Cluster};
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::{Error, Result, invalid};
use crate::options::Options;
use crate::source::{BATCH_BYTES, Decoder, Feed, Meter, Until};

const PROPERTIES: [(&str, &str); 7] = [
    // Unlike Java's, this library would not notice a record that was damaged on the broker's disk or on its way.
    ("check.crcs", "true"),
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
    pub(super) cluster: Cluster,
    pub(super) name: String,
    pub(super) placing: Placing,
    feed: Feed,
    /// Whether the first start skips what the topic holds by then.
    starts_at_end: bool,
    pub meter: Meter,
}

impl Topic {
    /// One for each topic of the URL.
    pub fn declare(url: &str, options: &mut Options, feed: &Feed) -> Result<Vec<Self>> {
        let starts_at_end = options.choice("start", &[("earliest", false), ("latest", true)])?;
        let placing = Placing::take(options)?;
        let (cluster, names) = Cluster::with_topics(url, options)?;
        if names.is_empty() {
            return Err(invalid!("its URL must end with a topic: {cluster}/TOPIC"));
        }
        let topic = |name: String| {
            let meter = Meter::new(cluster.to_string(), &name, &feed.stream);
            Self { cluster: cluster.clone(), name, placing, feed: feed.clone(), starts_at_end, meter }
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
            let (sources, is_stopped) = (assigned.into_iter().map(Some), matches!(outcome, Ok(Some(_))));
            self.declare_backlog(live, sources.chain([None]), is_stopped).await;
            match outcome {
                Ok(None) => break,
                Ok(Some(obstacle)) => {
                    self.meter.fail(&obstacle);
                    context.obstacle.get_or_init(|| obstacle.to_string());
                    break;
                }
                Err(error) if until == Until::Closing => self.meter.fail(&error),
                Err(error) => return Err(error),
            }
            context.closing.run_until_cancelled(backoff.wait()).await;
        }
        Ok(())
    }

    /// Serves one consumer, and gives the obstacle at which it has stopped for good, if any.
    async fn consume(
        &self,
        context: &Context,
        until: Until,
        assigned: &mut BTreeSet<i32>,
    ) -> Result<Option<Error>> {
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
            assignment: context.assignment.as_deref(),
            keyed_partitions: (context.assignment.as_ref())
                .and_then(|own| own.keyed.contains(&self.feed.stream).then_some(own.partitions)),
            rereads: BTreeMap::new(),
            obstacle: None,
        };
        session.converse(context).await?;
        session.commit();
        let obstacle = session.obstacle.take();
        consumer.close().await;
        Ok(obstacle)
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
    /// The offsets of their beginnings, the first time.
    beginnings: BTreeMap<i32, i64>,
}

/// This blocks.
fn survey(consumer: &Consumer, topic: &str, is_first: bool, wants_ends: bool) -> KafkaResult<Survey> {
    let numbers = partitions(consumer, topic)?;
    Ok(Survey {
        // One partition without a leader must not keep the others from being read.
        beginnings: (is_first.then(|| edges(consumer, topic, &numbers, Offset::Beginning).ok()).flatten())
            .unwrap_or_default(),
        ends: match is_first && wants_ends {
            true => edges(consumer, topic, &numbers, Offset::End)?,
            false => numbers.into_iter().map(|partition| (partition, 0)).collect(),
        },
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
    assignment: Option<&'a Assignment>,
    /// How many partitions there are, if each record must be in that of its key.
    keyed_partitions: Option<usize>,
    /// For each partition that has given nothing yet, the offset and timestamp of the stored record at which it starts.
    rereads: BTreeMap<i32, (i64, i64)>,
    /// Why nothing more may be read.
    obstacle: Option<Error>,
}

/// Consecutive records of one partition, or its end.
struct Run {
    partition: i32,
    events: usize,
    /// The offset after the last record, or `None` for the end.
    next: Option<i64>,
    /// The timestamp of that record.
    time_ms: Option<i64>,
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
        let ask = async |pause, is_first| {
            tokio::time::sleep(pause).await;
            let name = name.clone();
            consumer.ask(move |consumer| survey(consumer, &name, is_first, wants_ends)).await
        };
        let mut asking = Box::pin(ask(Duration::ZERO, true));
        let (mut messages, mut commits) = (consumer.stream(), tokio::time::interval(COMMIT_PERIOD));
        let mut closing = std::pin::pin!(context.closing.cancelled());
        while !self.is_over() {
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
                        let has_room = batch.bytes < BATCH_BYTES && self.obstacle.is_none();
                        next = has_room.then(|| messages.next().now_or_never()?).flatten();
                    }
                    self.store(batch).await?;
                }
            }
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        let is_finished =
            !self.assigned.is_empty() && self.unfinished.as_ref().is_some_and(BTreeMap::is_empty);
        is_finished || self.obstacle.is_some()
    }

    /// Starts on the partitions that are new.
    async fn assign(&mut self, Survey { cluster_id, mut ends, beginnings }: Survey) -> Result<()> {
        let Topic { name, meter, starts_at_end, .. } = self.topic;
        if let Some(&Assignment { partition, partitions, .. }) = self.assignment {
            if ends.len() != partitions {
                self.obstacle = Some(invalid!(
                    "the topic {name} has {} partitions, and the group's stores are for {partitions}. All its \
                     topics need the same number, which cannot change, since that would move keys",
                    ends.len()
                ));
                return Ok(());
            }
            ends.retain(|&other, _| other == partition);
        }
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
            let mut starts = offsets.clone();
            for &partition in &new {
                if let Some(last) =
                    beginnings.get(&partition).and_then(|&first| offsets.last(partition, first))
                {
                    starts.next.insert(partition, last.0);
                    self.rereads.insert(partition, last);
                }
            }
            let assign = |list| self.consumer.incremental_assign(&list);
            starts.list(name, &new).and_then(assign).map_err(|error| self.explain(&error))?;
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
                batch.runs.push(Run { partition, events: 0, next: None, time_ms: None });
                return Ok(());
            }
            Err(error) => return self.weigh(&error),
        };
        let (partition, offset) = (message.partition(), message.offset());
        let time_ms = message.timestamp().to_millis();
        if let Some((_, stored_ms)) = self.rereads.remove(&partition).filter(|last| last.0 == offset) {
            return if time_ms == Some(stored_ms) { Ok(()) } else { self.read_anew(partition, offset) };
        }
        let envelope = Envelope {
            key: message.key(),
            topic: Some(&self.topic.name),
            partition: Some(partition),
            offset: Some(offset),
            timestamp_ms: time_ms,
            arrival_ms,
        };
        // A tombstone is no event.
        let payload = message.payload().filter(|payload| !payload.is_empty());
        let events = payload.and_then(|payload| self.decode(payload, &envelope, partition, offset));
        if self.obstacle.is_some() {
            return Ok(());
        }
        let (events, next) = (events.unwrap_or(0) as usize, Some(offset + 1));
        match batch.runs.last_mut().filter(|run| run.partition == partition) {
            Some(run) => (run.events, run.next, run.time_ms) = (run.events + events, next, time_ms),
            None => batch.runs.push(Run { partition, events, next, time_ms }),
        }
        batch.messages += 1;
        batch.bytes += RECORD_BYTES + message.payload_len() + message.key_len();
        Ok(())
    }

    fn read_anew(&mut self, partition: i32, offset: i64) -> Result<()> {
        let name = &self.topic.name;
        self.report_gap(format!(
            "topic {name}, partition {partition} has another record at offset {offset} than before, so it is read \
             as a new one"
        ));
        self.consumer
            .seek(name, partition, Offset::Beginning, Duration::ZERO)
            .map_err(|error| self.explain(&error))
    }

    fn report_gap(&mut self, cause: String) {
        let reason = format!("records may be missing, since {cause}");
        tracing::warn!("{reason}");
        self.decoder.reject(&[], reason);
    }

    /// Counts the events of a record, unless it is a reject or an obstacle.
    fn decode(
        &mut self,
        payload: &[u8],
        envelope: &Envelope<'_>,
        partition: i32,
        offset: i64,
    ) -> Option<u64> {
        let Topic { name, placing, feed, .. } = self.topic;
        let Some(Err(cause)) = self.keyed_partitions.map(|all| placing.check(envelope.key, partition, all))
        else {
            return self.decoder.add(payload, None, envelope, &feed.reading);
        };
        let reason = format!("topic {name}, partition {partition}, offset {offset}: {cause}");
        if placing.rejects_strays {
            self.decoder.reject(payload, reason);
        } else {
            self.obstacle = Some(invalid!("{reason}. To go on without such records, set strays = 'reject'"));
        }
        None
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
        for reset in std::mem::take(&mut *self.consumer.context().resets.lock()) {
            self.report_gap(format!("an offset was out of range: {reset}"));
        }
        let Some(offsets) = self.offsets.as_mut().filter(|_| !runs.is_empty()) else { return Ok(()) };
        let mut append =
            Append { partition: self.topic.share(None, 0, false).partition, ..self.decoder.finish() };
        for &Run { partition, events, next, time_ms } in &runs {
            append.shares.push(self.topic.share(Some(partition), events, next.is_some()));
            if let Some(next) = next {
                offsets.advance(partition, next, time_ms);
            }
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
