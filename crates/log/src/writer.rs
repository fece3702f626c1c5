//! The path of a commit: applied in memory at once, then synced together with all that queued up meanwhile.
//!
//! There are two states. The *head* has every accepted commit; the *synced* state has those on disk. If a sync
//! fails, the head falls back to the synced state, and every commit in between fails.
//!
//! Locks are taken in this order: `merging`, `ledger`, `wal`, `queue`. The last is never held across I/O.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};

use crate::commit::{Appended, Commit};
use crate::error::{Error, Result};
use crate::ledger::Ledger;
use crate::log::{Health, Options};
use crate::recovery::Recovered;
use crate::segment::SegmentStore;
use crate::snapshot::Snapshot;
use crate::wal::Wal;

/// Appends wait while this many times [`Options::flush_bytes`] are unflushed.
const BACKLOG_FLUSHES_MAX: usize = 4;
/// A commit counts as at least this large, which bounds the number that a restart replays.
const COMMIT_BYTES_FLOOR: usize = 4096;

pub(crate) struct Writer {
    pub store: Arc<SegmentStore>,
    pub options: Options,
    /// Held for a whole merge of metrics.
    pub merging: Mutex<()>,
    /// Held for a whole checkpoint.
    pub ledger: Mutex<Ledger>,
    /// Held from taking commits off the queue until they are shown. `None` for a scratch log.
    pub wal: Mutex<Option<Wal>>,
    pub queue: Mutex<Queue>,
    pub synced: watch::Sender<Snapshot>,
    pub sync_due: Condvar,
    pub checkpoint_due: Condvar,
    room: Condvar,
    room_for_tasks: Notify,
    pub is_durable: bool,
    pub is_in_bucket: bool,
    /// Why nothing more can be written, once another writer has taken the bucket over.
    pub fence: watch::Sender<Option<Error>>,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub head: Snapshot,
    /// The encoded commits that no sync has taken yet.
    commits: Vec<Vec<u8>>,
    pub waiters: Vec<oneshot::Sender<Result<()>>>,
    /// The size of the commits that no sync has taken yet.
    pub unsynced_bytes: usize,
    /// The size of the commits that no manifest covers.
    pub unflushed_bytes: usize,
    pub wants_checkpoint: bool,
    /// In a bucket, the time from which any commit calls for a checkpoint.
    pub publish_at: Option<Instant>,
    pub is_closed: bool,
    write_error: Option<Error>,
    pub flush_error: Option<Error>,
    pub damage: Option<Error>,
    /// The number of [`SyncHold`]s, and when the latest lapses.
    holds: usize,
    held_until: Option<Instant>,
    syncs: u64,
    rollbacks: u64,
}

impl Writer {
    pub fn new(recovered: Recovered, options: Options) -> Self {
        let Recovered { store, state, wal, ledger, unflushed_bytes } = recovered;
        let is_in_bucket = ledger.tenure.is_some();
        let pause = if unflushed_bytes > 0 { Duration::ZERO } else { options.bucket.publish_interval };
        let publish_at = is_in_bucket.then(|| Instant::now() + pause);
        Self {
            store,
            options,
            merging: Mutex::default(),
            ledger: Mutex::new(ledger),
            is_durable: wal.is_some(),
            is_in_bucket,
            fence: watch::Sender::new(None),
            wal: Mutex::new(wal),
            queue: Mutex::new(Queue { head: state.clone(), unflushed_bytes, publish_at, ..Queue::default() }),
            synced: watch::Sender::new(state),
            sync_due: Condvar::new(),
            checkpoint_due: Condvar::new(),
            room: Condvar::new(),
            room_for_tasks: Notify::new(),
        }
    }

    /// Applies a commit to the head and queues it for the next sync.
    pub fn submit(&self, mut commit: Commit) -> Result<Pending> {
        let row_bytes = commit.conform()?;
        let mut encoded = Vec::new();
        if self.is_durable {
            encoded.reserve(row_bytes + row_bytes / 16 + COMMIT_BYTES_FLOOR);
            commit.encode(&mut encoded)?;
        }
        let bytes = row_bytes.max(encoded.len()).max(COMMIT_BYTES_FLOOR);
        let mut queue = self.queue.lock();
        // Loads and deletions skip the line: a load holds the ledger, and a deletion may be what makes room.
        if !commit.changes_segments() {
            self.room.wait_while(&mut queue, |queue| self.must_wait(queue));
            if let Some(error) = queue.flush_error.as_ref().filter(|_| self.is_backlogged(&queue)) {
                return Err(error.clone());
            }
        }
        if queue.is_closed {
            return Err(Error::Closed);
        }
        self.check_fence()?;
        if commit.rollbacks.is_some_and(|rollbacks| rollbacks != queue.rollbacks) {
            return Err(queue.write_error.clone().unwrap_or(Error::RolledBack));
        }
        // A repeat waits for the next sync too, since the commit that it repeats may yet fail.
        let appended = if queue.head.is_repeat(&commit) {
            Appended { positions: Vec::new(), repeated: true }
        } else {
            queue.head.check(&commit)?;
            let appended = queue.head.apply(&commit)?;
            queue.commits.push(encoded);
            queue.unsynced_bytes += bytes;
            queue.unflushed_bytes += bytes;
            queue.wants_checkpoint |= commit.changes_segments();
            appended
        };
        let (sender, synced) = oneshot::channel();
        queue.waiters.push(sender);
        if queue.flush_error.is_none() && self.is_checkpoint_due(&queue) {
            self.checkpoint_due.notify_one();
        }
        drop(queue);
        self.sync_due.notify_one();
        Ok(Pending(Ok((appended, synced))))
    }

    /// The background thread that syncs.
    pub fn run_syncs(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.sync_due.wait_while(&mut queue, |queue| queue.waiters.is_empty() && !queue.is_closed);
            if queue.waiters.is_empty() {
                return;
            }
            if let Some(deadline) = queue.held_until {
                self.sync_due.wait_while_until(&mut queue, |queue| queue.holds > 0, deadline);
            }
            drop(queue);
            self.sync_queue(&mut self.wal.lock());
        }
    }

    /// Writes and syncs all queued commits as one frame, and tells those who wait for them.
    pub fn sync_queue(&self, wal: &mut Option<Wal>) {
        let mut queue = self.queue.lock();
        let (commits, mut waiters) = (std::mem::take(&mut queue.commits), std::mem::take(&mut queue.waiters));
        let (bytes, state) = (std::mem::take(&mut queue.unsynced_bytes), queue.head.clone());
        drop(queue);
        let mut result = Ok(());
        if !commits.is_empty() {
            result = wal.as_mut().map_or(Ok(()), |wal| wal.append(&commits));
            let mut queue = self.queue.lock();
            if let (Err(error), None) = (&result, &queue.write_error) {
                tracing::error!("writes are refused: {error}");
            }
            queue.write_error = result.clone().err();
            if result.is_ok() {
                queue.syncs += 1;
                drop(queue);
                self.synced.send_replace(state);
            } else {
                waiters.append(&mut queue.waiters);
                self.roll_back(&mut queue, bytes);
            }
        }
        for waiter in waiters {
            // The caller need not wait for the outcome.
            let _ = waiter.send(result.clone());
        }
    }

    /// Forgets the commits of a failed sync, which took `failed_bytes`, and all that were built on them.
    fn roll_back(&self, queue: &mut Queue, failed_bytes: usize) {
        queue.head = self.synced.borrow().clone();
        for stream in Arc::make_mut(&mut queue.head.streams).values_mut() {
            Arc::make_mut(stream).cache = Arc::default();
        }
        queue.commits.clear();
        queue.unflushed_bytes -= failed_bytes + std::mem::take(&mut queue.unsynced_bytes);
        queue.rollbacks += 1;
        self.announce_room();
    }

    pub fn is_checkpoint_due(&self, queue: &Queue) -> bool {
        let is_stale =
            queue.unflushed_bytes > 0 && queue.publish_at.is_some_and(|time| time <= Instant::now());
        queue.wants_checkpoint || queue.unflushed_bytes >= self.options.flush_bytes || is_stale
    }

    pub fn check_fence(&self) -> Result<()> {
        self.fence.borrow().clone().map_or(Ok(()), Err)
    }

    /// Refuses all further writes if `error` says that another writer has taken over.
    pub fn note_fence(&self, error: &Error) {
        if matches!(error, Error::Fenced(_)) {
            self.queue.lock().flush_error = Some(error.clone());
            self.fence.send_replace(Some(error.clone()));
            self.announce_room();
        }
    }

    fn is_backlogged(&self, queue: &Queue) -> bool {
        queue.unflushed_bytes >= self.options.flush_bytes.saturating_mul(BACKLOG_FLUSHES_MAX)
    }

    fn must_wait(&self, queue: &Queue) -> bool {
        self.is_backlogged(queue) && queue.flush_error.is_none() && !queue.is_closed
    }

    pub fn announce_room(&self) {
        self.room.notify_all();
        self.room_for_tasks.notify_waiters();
    }

    pub async fn ready(&self) {
        loop {
            let announced = self.room_for_tasks.notified();
            if !self.must_wait(&self.queue.lock()) {
                return;
            }
            announced.await;
        }
    }

    pub fn health(&self) -> Health {
        let queue = self.queue.lock();
        Health {
            write_error: queue.write_error.clone(),
            flush_error: queue.flush_error.clone(),
            damage: queue.damage.clone(),
            unflushed_bytes: queue.unflushed_bytes,
            is_backlogged: self.is_backlogged(&queue),
            syncs: queue.syncs,
            rollbacks: queue.rollbacks,
        }
    }
}

/// Keeps the next sync from starting until it is dropped, for 2 ms at most, so that a commit which is about to
/// follow shares that sync and need not wait for another.
#[must_use]
pub struct SyncHold(Arc<Writer>);

impl SyncHold {
    const DURATION_MAX: Duration = Duration::from_millis(2);

    pub(crate) fn new(writer: Arc<Writer>) -> Self {
        let mut queue = writer.queue.lock();
        queue.holds += 1;
        queue.held_until = Some(Instant::now() + Self::DURATION_MAX);
        drop(queue);
        Self(writer)
    }
}

impl Drop for SyncHold {
    fn drop(&mut self) {
        self.0.queue.lock().holds -= 1;
        self.0.sync_due.notify_one();
    }
}

/// A commit on its way to the disk. Await it or [`wait`](Self::wait) for it; dropping it cancels nothing.
#[derive(Debug)]
#[must_use = "a commit may fail, and is durable only once this says so"]
pub struct Pending(Result<(Appended, oneshot::Receiver<Result<()>>)>);

impl Pending {
    pub(crate) fn refused(error: Error) -> Self {
        Self(Err(error))
    }

    /// What the commit gets if its sync succeeds, or why it was refused outright. This does not wait.
    pub fn accepted(&self) -> Result<&Appended> {
        self.0.as_ref().map(|(appended, _)| appended).map_err(Error::clone)
    }

    /// Blocks until the commit is synced, or has failed.
    pub fn wait(self) -> Result<Appended> {
        futures::executor::block_on(self)
    }
}

impl Future for Pending {
    type Output = Result<Appended>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (appended, synced) = self.0.as_mut().map_err(|error| error.clone())?;
        let result = ready!(Pin::new(synced).poll(context)).unwrap_or(Err(Error::Closed));
        Poll::Ready(result.map(|()| appended.clone()))
    }
}
