//! Appending: events, rejects, notes, the idempotency key and the watermark go into one commit.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use arrow::array::RecordBatch;
use bifrons_formats::time;
use bifrons_log::{Commit, Kind, Pending, StreamSpec, StreamView, TIME};
use hashbrown::HashSet;

use super::clock::Now;
use super::feed::{Current, Tally, present_ms};
use super::rejects::{self, REJECTS_STREAM, Reject};
use super::shared::{Counters, Shared};
use super::stored::times;
use crate::error::{Error, Result};
use crate::load::key_receipt;
use crate::records::{self, NOTE};
use crate::repeats;
use crate::streams::{StreamKind, check_name, create, spec_of};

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
    /// Takes the place of `partition` and `backlog` where the events are from several sources: whose they are, in
    /// the order of the rows. A source may recur, and may have no rows.
    pub shares: Vec<Share>,
    /// Stored with the events, each under its key, for [`Live::note`](super::Live::note): a broker's offsets.
    pub notes: Vec<(String, Vec<u8>)>,
    /// If the stream has seen this key, nothing is stored.
    pub idempotency_key: Option<String>,
    /// Records from the same source that could not be read. They go to [`REJECTS_STREAM`].
    pub rejects: Vec<Reject>,
}

/// The consecutive rows of an [`Append`] that one source has sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// As [`Append::partition`].
    pub partition: String,
    /// How many rows.
    pub rows: usize,
    /// As [`Append::backlog`].
    pub backlog: bool,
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
    /// Without a `spec`, the columns of the batches tell what they are.
    pub(super) async fn submit(
        &self,
        mut append: Append,
        spec: Option<StreamSpec>,
        also: Commit,
    ) -> Result<Acknowledgement> {
        check_name(&append.stream)?;
        append.batches.retain(|batch| batch.num_rows() > 0);
        let has_times = |batch: &RecordBatch| {
            batch
                .column_by_name(TIME)
                .is_some_and(|it| *it.data_type() == time::data_type() && it.null_count() == 0)
        };
        if !append.batches.iter().all(has_times) {
            return Err(Error::Invalid("a batch lacks the columns that the readers of events give".into()));
        }
        let rows = count(&append.batches) as usize;
        if append.shares.is_empty() {
            append.shares.push(Share { partition: append.partition.clone(), rows, backlog: append.backlog });
        }
        if append.shares.iter().try_fold(rows, |rest, share| rest.checked_sub(share.rows)) != Some(0) {
            return Err(Error::Invalid("the shares of an append do not add up to its rows".into()));
        }
        self.log().ready().await;
        let acknowledgement = self.commit_append(append, spec, also)?;
        if acknowledgement.rejects > 0 {
            // Like a load, rejects have no source that could lag. Locking their feed makes it notice them.
            self.feed(REJECTS_STREAM).lock(self.log(), self.clock.now())?;
        }
        Ok(acknowledgement)
    }

    pub(super) async fn reject(&self, query: &str, sink: &str, reject: &Reject) -> Result<()> {
        let rows = rejects::rows(query, sink, std::slice::from_ref(reject), self.clock.now_ms());
        self.commit(Commit::new().append(REJECTS_STREAM, spec_of(rows.schema_ref()), rows)).await?;
        self.counters.rejects.fetch_add(1, Relaxed);
        self.feed(REJECTS_STREAM).lock(self.log(), self.clock.now()).map(drop)
    }

    fn commit_append(
        &self,
        append: Append,
        spec: Option<StreamSpec>,
        also: Commit,
    ) -> Result<Acknowledgement> {
        let (feed, now, sent) = (self.feed(&append.stream), self.clock.now(), count(&append.batches));
        let mut current = feed.lock(self.log(), now)?;
        let existing = current.snapshot.stream(&append.stream).cloned();
        let spec_of_batch = |batch: &RecordBatch| spec.clone().unwrap_or_else(|| spec_of(batch.schema_ref()));
        let widest = widest(append.batches.iter().map(spec_of_batch), &append.stream, existing.as_ref())?;
        let mut tally = current.state.tally.clone();
        let heard = hear(&append, &mut tally, &current, now);
        let reading = tally.watermark.read(&current.state.settings, now.steady_ms);

        let Append { stream, mut batches, partition, idempotency_key, rejects, notes, .. } = append;
        if let (Some(widest), key @ [_, ..]) = (&widest, &current.state.settings.event_key[..]) {
            batches = repeats::remove(batches, key, widest, existing.as_ref(), &mut HashSet::new())?;
        }
        let events = count(&batches);
        tally.position += events;
        let needs_sync = sent > 0
            || !(rejects.is_empty() && notes.is_empty())
            || spec.is_some()
            || idempotency_key.is_some()
            || existing.is_none();
        let mut commit = current.commit_with(&tally, also);
        if existing.is_none() && batches.is_empty() {
            commit = create(commit, &stream);
        }
        commit =
            batches.into_iter().fold(commit, |all, batch| all.append(&stream, spec_of_batch(&batch), batch));
        commit = notes.into_iter().fold(commit, |all, (key, note)| all.put(records::key(NOTE, &key), note));
        if !rejects.is_empty() {
            let rows = rejects::rows(&stream, &partition, &rejects, now.wall_ms);
            commit = commit.append(REJECTS_STREAM, spec_of(rows.schema_ref()), rows);
        }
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
        let future_events = tally.future_events - current.state.tally.future_events;
        current.state.tally = tally;
        current.announce(events, heard.earliest_ms, reading.watermark_ms, hold);
        if heard.is_news {
            current.state.wake_all();
        }
        if widest
            .is_some_and(|widest| existing.is_none_or(|it| it.next_position() == 0 || *it.spec() != widest))
        {
            self.store.activity.announce_columns();
        }
        let appended = Appended { events, repeated_events: sent - events, future_events, repeated: false };
        Ok(Acknowledgement { pending, appended, rejects: rejects.len() as u64, counters })
    }
}

fn count(batches: &[RecordBatch]) -> u64 {
    batches.iter().map(|batch| batch.num_rows() as u64).sum()
}

/// What the stream `name` is like once it has batches of these `specs`, if there are any.
fn widest(
    specs: impl Iterator<Item = StreamSpec>,
    name: &str,
    existing: Option<&Arc<StreamView>>,
) -> Result<Option<StreamSpec>> {
    let mut widest = None;
    for spec in specs {
        let kind = match spec.kind {
            Kind::Table => StreamKind::Table,
            Kind::Metrics => StreamKind::Metrics,
            _ => StreamKind::Rdf,
        };
        kind.check(existing)?;
        let so_far = widest.as_ref().or(existing.filter(|it| it.next_position() > 0).map(|it| it.spec()));
        widest = Some(match so_far {
            Some(so_far) if *so_far != spec => so_far.widen(&spec, name)?,
            _ => spec,
        });
    }
    Ok(widest)
}

struct Heard {
    earliest_ms: i64,
    /// Whether queries must look again at what they wait for.
    is_news: bool,
}

/// Tells `tally` of the times in each share of an append.
fn hear(append: &Append, tally: &mut Tally, current: &Current<'_>, now: Now) -> Heard {
    let (present_ms, reached_ms) = (present_ms(now), current.reading.reached_ms.unwrap_or(i64::MIN));
    let mut heard = Heard { earliest_ms: i64::MAX, is_news: false };
    let (mut batches, mut rest) = (append.batches.iter().map(|batch| times(&batch[TIME])), &[][..]);
    for Share { partition, rows, backlog } in &append.shares {
        let (mut wanted, mut newest_ms) = (*rows, None);
        while wanted > 0 {
            let own;
            rest = if rest.is_empty() { batches.next().unwrap_or_default() } else { rest };
            (own, rest) = rest.split_at(wanted.min(rest.len()));
            wanted -= own.len();
            let (least, greatest) = own
                .iter()
                .fold((i64::MAX, i64::MIN), |(least, most), &time| (least.min(time), most.max(time)));
            heard.earliest_ms = heard.earliest_ms.min(least);
            if least < reached_ms {
                tally.late_events += own.iter().filter(|&&time| time < reached_ms).count() as u64;
            }
            newest_ms = newest_ms.max(if greatest > present_ms {
                tally.future_events += own.iter().filter(|&&time| time > present_ms).count() as u64;
                own.iter().copied().filter(|&time| time <= present_ms).max()
            } else {
                Some(greatest)
            });
        }
        // A source that sends nothing but junk must not hold the watermark by staying active.
        let is_bare = *rows == 0 && append.rejects.is_empty();
        if newest_ms.is_some() || is_bare || *backlog != tally.watermark.has_backlog(partition) {
            heard.is_news |= tally.watermark.hear(partition, newest_ms, *backlog, now.steady_ms);
        }
    }
    if heard.earliest_ms <= present_ms {
        let after_history_ms =
            current.reading.newest_ms.map_or(i64::MIN, |newest_ms| newest_ms.saturating_add(1));
        tally.live_since_ms.get_or_insert(heard.earliest_ms.max(after_history_ms));
    }
    heard
}
