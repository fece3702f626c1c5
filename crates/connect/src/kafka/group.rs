//! Membership of a consumer group, which decides who holds which partition.
//!
//! The member subscribes to one topic and reads nothing of it. A partition of that stands for the same of all the
//! sources' topics, which the [`Connectors`](crate::Connectors) of its own store read.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use itertools::Itertools;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::TopicPartitionList;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Cluster;
use super::client::{Client, Watcher, partitions};
use crate::config::Config;
use crate::error::{Result, invalid};
use crate::mqtt::Brokers;
use crate::source::Source;

const PROPERTIES: [(&str, &str); 3] = [
    ("enable.auto.commit", "false"),
    ("auto.offset.reset", "latest"),
    // A topic that does not exist yet would be looked for every five minutes.
    ("topic.metadata.refresh.interval.ms", "5000"),
];
/// With `group.protocol = consumer`, these are the broker's to choose.
const CLASSIC_PROPERTIES: [(&str, &str); 3] = [
    // Only the partitions that move are interrupted.
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];
const POLL_WAIT: Duration = Duration::from_millis(100);
const LEAVE_WAIT: Duration = Duration::from_secs(5);

/// What the connectors of one store read, in a group.
#[derive(Clone, Debug)]
pub struct Assignment {
    /// The one partition of each topic.
    pub partition: i32,
    /// How many each topic must have.
    pub partitions: usize,
    /// The streams whose records must be in the partition of their key.
    pub keyed: BTreeSet<String>,
}

/// What the group has decided.
pub enum Change {
    /// These partitions are this member's from now on.
    Assigned(Vec<i32>),
    /// These go to another, which waits until the second part is dropped, unless this member has been given up.
    Revoked(Vec<i32>, oneshot::Sender<()>),
}

/// A place in a consumer group. Dropping it leaves the group.
pub struct Membership {
    cluster: Cluster,
    topic: String,
    consumer: Client<BaseConsumer<Listener>>,
    leaving: CancellationToken,
    left: Shared<BoxFuture<'static, ()>>,
    _staying: DropGuard,
}

impl Membership {
    /// Checks that a group can have the sources and sinks of `config`, and begins to join it. A cluster that is down is
    /// no error: it shows in [`Self::error`].
    pub fn join(group: &str, config: &Config) -> Result<(Self, mpsc::UnboundedReceiver<Change>)> {
        let (cluster, topic) = check(config)?;
        let is_classic = cluster.properties.get("group.protocol") != Some("consumer");
        let classic = if is_classic { &CLASSIC_PROPERTIES[..] } else { &[] };
        let mut properties = cluster.configure(&[&PROPERTIES, classic].concat());
        let (changes, received) = mpsc::unbounded_channel();
        let absence = Mutex::new(Some("it has not joined yet".to_owned()));
        let listener = Listener { watcher: Watcher::default(), changes, absence };
        let consumer = Client::<BaseConsumer<_>>::new(properties.set("group.id", group), listener)?;
        consumer.subscribe(&[&topic]).map_err(|error| cluster.unreachable(error))?;
        let leaving = CancellationToken::new();
        let stop = leaving.clone();
        let left = consumer.ask(move |consumer| listen(consumer, &stop)).boxed().shared();
        Ok((
            Self { cluster, topic, consumer, _staying: leaving.clone().drop_guard(), leaving, left },
            received,
        ))
    }

    /// How many partitions there are now.
    pub async fn partitions(&self) -> Result<usize> {
        let topic = self.topic.clone();
        let found = self.consumer.ask(move |consumer| partitions(consumer, &topic)).await;
        found.map(|numbers| numbers.len()).map_err(|error| self.cluster.unreachable(error))
    }

    /// Why it is not in the group, unless it is.
    pub fn error(&self) -> Option<String> {
        let absence = self.consumer.context().absence.lock();
        absence.as_ref().map(|reason| self.cluster.unreachable(reason).to_string())
    }

    /// Tells the group, so that its partitions move at once. Drop the receiver of changes first.
    pub async fn leave(&self) {
        self.leaving.cancel();
        drop(tokio::time::timeout(LEAVE_WAIT, self.left.clone()).await);
    }
}

/// Gives the cluster and the topic of the first source.
fn check(config: &Config) -> Result<(Cluster, String)> {
    let mut brokers = Brokers::default();
    let topic = |source| match source {
        Source::Kafka(topic) => Ok(topic),
        Source::Tcp(_) => Err(invalid!("a group reads only from Kafka")),
    };
    let topics: Vec<_> = config.declare_sources(&mut brokers)?.into_iter().map(topic).try_collect()?;
    if !topics.iter().map(|topic| topic.placing.partitioner).all_equal() {
        return Err(invalid!(
            "the sources of a group need the same partitioner, or equal keys would not meet"
        ));
    }
    for name in config.sinks.keys() {
        if config.declare_sink(name, &brokers)?.file.is_some() {
            let cause =
                invalid!("a group writes no file, since that would stay behind when a partition moves");
            return Err(cause.within("sink", name));
        }
    }
    let first = topics.into_iter().next().ok_or_else(|| invalid!("a group needs a stream from Kafka"))?;
    Ok((first.cluster, first.name))
}

/// This blocks.
fn listen(consumer: &BaseConsumer<Listener>, leaving: &CancellationToken) {
    let Listener { watcher, absence, .. } = &**consumer.context();
    while !leaving.is_cancelled() {
        let Some(Err(error)) = consumer.poll(POLL_WAIT) else { continue };
        let (mut absence, reason) = (absence.lock(), Some(watcher.reason()));
        // The library gets over most errors without a rebalance, and so would never say that all is well again.
        if (absence.is_some() || matches!(error, KafkaError::MessageConsumptionFatal(_)))
            && *absence != reason
        {
            tracing::warn!("cannot join the group: {}", watcher.reason());
            *absence = reason;
        }
    }
    if consumer.close_queue().is_ok() {
        while !consumer.closed() {
            consumer.poll(POLL_WAIT);
        }
    }
}

struct Listener {
    watcher: Watcher,
    changes: mpsc::UnboundedSender<Change>,
    absence: Mutex<Option<String>>,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.watcher.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.watcher.error(error, reason);
    }
}

impl ConsumerContext for Listener {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(list) = rebalance else { return };
        if consumer.assignment_lost() {
            *self.absence.lock() = Some("it was out of reach for longer than its session lasts".into());
        }
        let (release, released) = oneshot::channel();
        drop(self.changes.send(Change::Revoked(numbers(list), release)));
        drop(released.blocking_recv());
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(list) = rebalance else { return };
        // If this fails, records are fetched in vain.
        drop(consumer.pause(list));
        *self.absence.lock() = None;
        drop(self.changes.send(Change::Assigned(numbers(list))));
    }
}

fn numbers(list: &TopicPartitionList) -> Vec<i32> {
    list.elements().iter().map(|element| element.partition()).collect()
}
