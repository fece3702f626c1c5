//! A client of librdkafka among async tasks. What blocks, such as asking for metadata or closing, runs on a thread of
//! its own, since the runtime would wait for one of its pool before the process could end.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tokio::sync::{Notify, oneshot};

use crate::error::{Error, Result, invalid};

/// How long a cluster may take to answer a question.
pub(super) const ANSWER_WAIT: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// A consumer or a producer.
pub(super) struct Client<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync + 'static> Client<T> {
    pub fn new<C: ClientContext>(properties: &ClientConfig, context: C) -> Result<Self>
    where
        T: FromClientConfigAndContext<C>,
    {
        Ok(Self(Some(Arc::new(properties.create_with_context(context).map_err(refusal)?))))
    }

    /// Makes a call that blocks.
    pub fn ask<A, F>(&self, question: F) -> impl Future<Output = A> + use<T, A, F>
    where
        A: Send + 'static,
        F: FnOnce(&T) -> A + Send + 'static,
    {
        let (client, (answer, answered)) = (self.clone(), oneshot::channel());
        std::thread::spawn(move || drop(answer.send(question(&client))));
        async { answered.await.expect("the library does not panic") }
    }

    /// Gives it a moment to say goodbye.
    pub async fn close(mut self) {
        drop(tokio::time::timeout(CLOSE_WAIT, self.release()).await);
    }

    fn release(&mut self) -> oneshot::Receiver<()> {
        let (done, is_done) = oneshot::channel();
        if let Some(last) = self.0.take().and_then(Arc::into_inner) {
            std::thread::spawn(move || drop((last, done)));
        }
        is_done
    }
}

impl<T: Send + Sync + 'static> Clone for Client<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the end takes it")
    }
}

impl<T: Send + Sync + 'static> Drop for Client<T> {
    fn drop(&mut self) {
        self.release();
    }
}

/// The numbers of a topic's partitions. This blocks.
pub(super) fn partitions<C: ConsumerContext>(
    consumer: &impl Consumer<C>,
    topic: &str,
) -> KafkaResult<Vec<i32>> {
    let metadata = consumer.fetch_metadata(Some(topic), ANSWER_WAIT)?;
    let unknown = KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition);
    let found = metadata.topics().first().ok_or(unknown)?;
    found.error().map_or(Ok(()), |error| Err(KafkaError::MetadataFetch(error.into())))?;
    Ok(found.partitions().iter().map(|partition| partition.id()).collect())
}

/// The offset of the beginning or the end of each of `partitions`. This blocks.
pub(super) fn edges<C: ConsumerContext>(
    consumer: &impl Consumer<C>,
    topic: &str,
    partitions: &[i32],
    edge: Offset,
) -> KafkaResult<BTreeMap<i32, i64>> {
    let mut list = TopicPartitionList::new();
    for &partition in partitions {
        list.add_partition_offset(topic, partition, edge)?;
    }
    let list = consumer.offsets_for_times(list, ANSWER_WAIT)?;
    let offset = |found: Offset| found.to_raw().unwrap_or_default();
    list.elements().iter().map(|it| it.error().map(|()| (it.partition(), offset(it.offset())))).collect()
}

/// Keeps what the library reports while it is polled. It reconnects by itself, so most of that is no failure yet.
#[derive(Default)]
pub(super) struct Watcher {
    reason: Mutex<Option<String>>,
    down: Notify,
    /// What it has said of offsets that were out of range.
    pub resets: Mutex<Vec<String>>,
}

impl Watcher {
    /// Returns when the library next finds that no broker can be reached, and says why.
    pub async fn down(&self) -> String {
        self.down.notified().await;
        self.reason()
    }

    /// The latest thing that went wrong.
    pub fn reason(&self) -> String {
        self.reason.lock().clone().unwrap_or_else(|| "it does not answer".to_owned())
    }
}

impl ClientContext for Watcher {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            "OFFSET" => self.resets.lock().push(plain(message).to_owned()),
            _ => tracing::debug!("librdkafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::PartitionEOF) => {}
            Some(RDKafkaErrorCode::AllBrokersDown) => self.down.notify_waiters(),
            _ => *self.reason.lock() = Some(plain(reason).to_owned()),
        }
    }
}

impl ConsumerContext for Watcher {}

/// Without the thread before it and the timing after it, so that the same trouble reads the same each time.
fn plain(message: &str) -> &str {
    let message = message
        .strip_prefix("[thrd:")
        .and_then(|rest| rest.split_once("]: "))
        .map_or(message, |(_, rest)| rest);
    message.rsplit_once(" (after ").map_or(message, |(start, _)| start)
}

/// Why no client can be made. The error's own text would repeat the value, which may be a password.
pub(super) fn refusal(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, reason, ..) | KafkaError::ClientCreation(reason) => {
            invalid!("librdkafka refuses its options: {reason}")
        }
        _ => invalid!("librdkafka refuses its options"),
    }
}
