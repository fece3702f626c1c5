//! Appending: events, rejects, the idempotency key and the watermark go into one commit.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMillisecondType;
use bifrons_formats::quads;
use bifrons_log::{Kind, Pending};

use super::feed::present_ms;
use super::rejects::{self, REJECTS_STREAM, Reject};
use super::repeats;
use super::shared::{Counters, Shared};
use crate::error::{Error, Result};
use crate::load::{check_name, key_receipt, spec};

/// Events for one stream, which are stored together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Append {
    /// The stream.
    pub stream: String,
    /// The events, as the readers of [`input`](crate::input) give them, in any order. The limit is 512 MiB;
    /// [`Store::load`](crate::Store::load) has none.
    pub batches: Vec<RecordBatch>,
    /// Names the source, such as a broker's partition. The watermark follows the slowest one that is active.
    /// An append with neither events nor rejects only says that the source is there.
    pub partition: String,
    /// Whether the source has more to send right now. If so, it stays active until it says otherwise.
    pub backlog: bool,
    /// If the stream has seen this key, nothing is stored.
    pub idempotency_key: Option<String>,
    /// Records from the same source that could not be read. They go to [`REJECTS_STREAM`].
    pub rejects: Vec<Reject>,
}

impl Append {
    /// Events from the stream's unnamed source.
    pub fn new(stream: impl Into<String>, batches: Vec<RecordBatch>) -> Self {
        Self { stream: stream.into(), batches, ..Self::default() }
    }
}

/// What an append did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The events that it stored.
    pub events: u64,
    /// The events that it ignored, for the idempotency key or the stream's event key.
    pub repeated_events: u64,
    /// The stored events that were over a minute ahead of the clock, and so moved no watermark.
    pub future_events: u64,
    /// Whether the idempotency key was known.
    pub repeated: bool,
}

/// An append on its way to the disk. Dropping this cancels nothing.
#[derive(Debug)]
#[must_use = "an append may fail, and is durable only once this says so"]
pub struct Acknowledgement {
    /// An append that only says that its source is there needs no sync.
    pending: Option<Pending>,
    appended: Appended,
    rejects: u64,
    counters: Arc<Counters>,
}

impl Future for Acknowledgement {
    type Output = Result<Appended>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(pending) = &mut self.pending {
            ready!(Pin::new(pending).poll(context))?;
        }
        self.counters.events.fetch_add(self.appended.events, Relaxed);
        self.counters.repeated_events.fetch_add(self.appended.repeated_events, Relaxed);
        self.counters.rejects.fetch_add(self.rejects, Relaxed);
        Poll::Ready(Ok(self.appended))
    }
}

impl Shared {
    pub(super) async fn submit(&self, append: Append) -> Result<Acknowledgement> {
        check_name(&append.stream)?;
        if append.batches.iter().any(|batch| batch.schema_ref().fields() != quads::schema().fields()) {
            return Err(Error::Invalid("a batch lacks the columns that the readers of events give".into()));
        }
        self.log().ready().await;
        let acknowledgement = self.commit_append(append)?;
        if acknowledgement.rejects > 0 {
            // Like a load, rejects have no source that could lag. Locking their feed makes it notice them.
            self.feed(REJECTS_STREAM).lock(self.log(), self.clock.now())?;
        }
        Ok(acknowledgement)
    }

    fn commit_append(&self, append: Append) -> Result<Acknowledgement> {
        let Append { stream, mut batches, partition, backlog, idempotency_key, rejects } = append;
        let (feed, now, sent) = (self.feed(&stream), self.clock.now(), count(&batches));
        let rejected = rejects::events(&stream, &partition, &rejects, now.wall_ms)?;
        let mut current = feed.lock(self.log(), now)?;
        batches.retain(|batch| batch.num_rows() > 0);
        batches =
            repeats::remove(batches, &current.state.settings.event_key, current.snapshot.stream(&stream))?;
        let (events, times) = (count(&batches), Times::of(&batches, present_ms(now)));

        let mut tally = current.state.tally.clone();
        tally.position += events;
        tally.future_events += times.future_events;
        // A source that sends nothing but junk must not hold the watermark by staying active.
        let is_bare = sent == 0 && rejects.is_empty();
        let is_heard =
            times.newest_ms.is_some() || is_bare || backlog != tally.watermark.has_backlog(&partition);
        let is_news = is_heard && tally.watermark.hear(&partition, times.newest_ms, backlog, now.steady_ms);
        let reading = tally.watermark.read(&current.state.settings, now.steady_ms);

        let mut commit = current.commit_with(&tally);
        batches.extend(batches.is_empty().then(|| RecordBatch::new_empty(quads::schema())));
        for (name, batch) in batches.into_iter().map(|batch| (&*stream, batch)).chain(rejected) {
            commit = commit.append(name, spec(Kind::Quads), batch);
        }
        let needs_sync = !is_bare || idempotency_key.is_some() || current.snapshot.stream(&stream).is_none();
        if let Some(key) = idempotency_key {
            commit = commit.receipt(&stream, &key_receipt(&key));
        }
        let hold = self.log().hold_sync();
        let pending = needs_sync.then(|| self.log().append(commit));
        let counters = Arc::clone(&self.counters);
        if pending.as_ref().map(Pending::accepted).transpose()?.is_some_and(|accepted| accepted.repeated) {
            let appended = Appended { repeated_events: sent, repeated: true, ..Appended::default() };
            return Ok(Acknowledgement { pending, appended, rejects: 0, counters });
        }
        current.state.tally = tally;
        current.announce(times.earliest_ms, reading.watermark_ms, hold);
        if is_news {
            current.state.wake_all();
        }
        let (repeated_events, future_events) = (sent - events, times.future_events);
        let appended = Appended { events, repeated_events, future_events, repeated: false };
        Ok(Acknowledgement { pending, appended, rejects: rejects.len() as u64, counters })
    }
}

fn count(batches: &[RecordBatch]) -> u64 {
    batches.iter().map(|batch| batch.num_rows() as u64).sum()
}

struct Times {
    earliest_ms: i64,
    /// Of the events that are not in the future.
    newest_ms: Option<i64>,
    future_events: u64,
}

impl Times {
    fn of(batches: &[RecordBatch], present_ms: i64) -> Self {
        let mut all = Self { earliest_ms: i64::MAX, newest_ms: None, future_events: 0 };
        for batch in batches {
            let times = batch[quads::TIME].as_primitive::<TimestampMillisecondType>();
            all.earliest_ms = all.earliest_ms.min(arrow::compute::min(times).unwrap_or(i64::MAX));
            let mut newest_ms = arrow::compute::max(times);
            if newest_ms > Some(present_ms) {
                let present = times.values().iter().copied().filter(|&time| time <= present_ms);
                all.future_events += (times.len() - present.clone().count()) as u64;
                newest_ms = present.max();
            }
            all.newest_ms = all.newest_ms.max(newest_ms);
        }
        all
    }
}
