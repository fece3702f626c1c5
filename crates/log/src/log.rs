//! The handle on a store.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::bucket::{self, BucketOptions, is_bucket};
use crate::checkpoint::Request;
use crate::commit::Commit;
use crate::error::{Error, Result};
use crate::files::Files;
use crate::ledger::Ledger;
use crate::loader::Loader;
use crate::recovery::{self, Recovered};
use crate::segment::SegmentStore;
use crate::snapshot::Snapshot;
use crate::spec::StreamSpec;
use crate::stream::StreamView;
use crate::writer::{Pending, SyncHold, Writer};

/// Sizes that trade memory against the number of files. They may differ from one open to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// The hot tails are flushed after commits of this size. At four times as much, appends wait.
    pub flush_bytes: usize,
    /// The most rows that a load or a compaction puts in a segment.
    pub segment_rows: usize,
    /// How much a scratch log keeps in memory before it writes segments to a temporary folder.
    pub scratch_bytes: usize,
    /// The least position of a stream of metrics at which a reader will go on; see [`StreamView::settled_position`].
    pub position_in_use: fn(&Snapshot, &StreamView) -> Option<u64>,
    /// What a store in a bucket needs besides.
    pub bucket: BucketOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            flush_bytes: 16 << 20,
            segment_rows: 1 << 19,
            scratch_bytes: 256 << 20,
            position_in_use: |_, _| None,
            bucket: BucketOptions::DEFAULT,
        }
    }
}

/// How the writer is doing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// Why the latest sync failed, if it did. The next commit tries again.
    pub write_error: Option<Error>,
    /// Why the latest flush failed, if it did. It is tried again twice a second.
    pub flush_error: Option<Error>,
    /// The latest damaged segment that compaction came upon.
    pub damage: Option<Error>,
    /// The size of the commits that a restart would replay.
    pub unflushed_bytes: usize,
    /// Whether appends wait for a flush, or are refused because it fails.
    pub is_backlogged: bool,
    /// The number of group commits since the store was opened.
    pub syncs: u64,
    /// How often a failed sync took back commits that [`Log::snapshot_unsynced`] may have shown. Their positions
    /// are given out again, so whatever was derived from such a snapshot is void when this number rises.
    pub rollbacks: u64,
}

/// A store of named streams. Clones share it, and it is closed when the last is dropped.
#[derive(Clone)]
pub struct Log(Arc<Access>);

/// A handle that does not keep its store open.
#[derive(Clone, Debug)]
pub struct WeakLog(Weak<Access>);

impl WeakLog {
    /// The store, unless its last [`Log`] has been dropped.
    pub fn upgrade(&self) -> Result<Log> {
        self.0.upgrade().map(Log).ok_or(Error::Closed)
    }
}

enum Access {
    Read(watch::Sender<Snapshot>),
    Write(Running),
}

struct Running {
    writer: Arc<Writer>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Log {
    /// Opens a store as its one writer, and recovers it. `location` is a folder or `s3://bucket/prefix`, which
    /// becomes a store if it is new or empty.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(location, Options::default())
    }

    /// As [`Self::open`], with other options.
    pub fn open_with(location: impl AsRef<Path>, options: Options) -> Result<Self> {
        let recovered = match location.as_ref() {
            url if is_bucket(url) => bucket::open_for_writing(url, &options.bucket)?,
            folder => recovery::open_for_writing(folder)?,
        };
        Ok(Self::start(recovered, options))
    }

    /// Opens the store as it is now, also beside a writer. Open it again to see later commits.
    ///
    /// A bucket shows the commits that have been [published](Self::publish).
    pub fn open_read_only(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_read_only_with(location, &BucketOptions::DEFAULT)
    }

    /// As [`Self::open_read_only`], with other options.
    pub fn open_read_only_with(location: impl AsRef<Path>, options: &BucketOptions) -> Result<Self> {
        let state = match location.as_ref() {
            url if is_bucket(url) => bucket::open_for_reading(url, options)?,
            folder => recovery::open_for_reading(folder)?,
        };
        Ok(Self(Arc::new(Access::Read(watch::Sender::new(state)))))
    }

    /// An empty log that keeps nothing: it lives in memory, and spills to a temporary folder.
    pub fn scratch() -> Self {
        Self::scratch_within(Options::default().scratch_bytes)
    }

    /// As [`Self::scratch`], with another [`Options::scratch_bytes`].
    pub fn scratch_within(scratch_bytes: usize) -> Self {
        // Few files are ever written, and smaller runs are sorted sooner, in memory that is used again.
        Self::scratch_with(Options { segment_rows: 1 << 18, scratch_bytes, ..Options::default() })
    }

    /// As [`Self::scratch`], with other sizes.
    pub fn scratch_with(options: Options) -> Self {
        let store = SegmentStore::new(Files::scratch(), options.scratch_bytes);
        let (state, ledger) = (Snapshot::default(), Ledger::default());
        Self::start(Recovered { store, state, wal: None, ledger, unflushed_bytes: 0 }, options)
    }

    fn start(recovered: Recovered, mut options: Options) -> Self {
        options.flush_bytes = options.flush_bytes.max(1);
        options.segment_rows = options.segment_rows.clamp(1, 1 << 26);
        let writer = Arc::new(Writer::new(recovered, options));
        let threads = [Writer::run_syncs, Writer::run_checkpoints].map(|run| {
            let writer = writer.clone();
            thread::spawn(move || run(&writer))
        });
        Self(Arc::new(Access::Write(Running { writer, threads: Mutex::new(threads.into()) })))
    }

    /// A handle for background work, which must not keep the store open.
    pub fn downgrade(&self) -> WeakLog {
        WeakLog(Arc::downgrade(&self.0))
    }

    pub(crate) fn writer(&self) -> Result<&Writer> {
        match &*self.0 {
            Access::Read(_) => Err(Error::ReadOnly),
            Access::Write(running) => Ok(&running.writer),
        }
    }

    fn synced(&self) -> &watch::Sender<Snapshot> {
        match &*self.0 {
            Access::Read(state) => state,
            Access::Write(running) => &running.writer.synced,
        }
    }

    /// The store with every commit that is synced.
    pub fn snapshot(&self) -> Snapshot {
        self.synced().borrow().clone()
    }

    /// The store with every commit that is accepted. A crash or a failed sync may take the latest back; see
    /// [`Health::rollbacks`].
    pub fn snapshot_unsynced(&self) -> Snapshot {
        self.writer().map_or_else(|_| self.snapshot(), |writer| writer.queue.lock().head.clone())
    }

    /// Follows [`Self::snapshot`]. Clone what it holds rather than keep it borrowed, which would stall syncs.
    pub fn watch(&self) -> watch::Receiver<Snapshot> {
        self.synced().subscribe()
    }

    /// Starts a bulk load into the stream `name`. Errors show at [`Loader::push`] and [`Loader::commit`].
    pub fn loader(&self, name: impl Into<String>, spec: StreamSpec) -> Loader {
        Loader::new(self.clone(), name.into(), spec)
    }

    /// Applies a commit and queues it for the next sync. Commits take effect in the order of these calls.
    ///
    /// This blocks while flushing lags far behind. An asynchronous caller awaits [`Self::ready`] first.
    pub fn append(&self, commit: Commit) -> Pending {
        self.writer().and_then(|writer| writer.submit(commit)).unwrap_or_else(Pending::refused)
    }

    /// Delays the next sync briefly. A log that does not sync gives `None`.
    pub fn hold_sync(&self) -> Option<SyncHold> {
        match &*self.0 {
            Access::Write(Running { writer, .. }) if writer.is_durable => Some(SyncHold::new(writer.clone())),
            _ => None,
        }
    }

    /// Waits until [`Self::append`] would not block.
    pub async fn ready(&self) {
        if let Ok(writer) = self.writer() {
            writer.ready().await;
        }
    }

    /// Moves every hot tail to segments, and returns when that is durable.
    pub fn flush(&self) -> Result<()> {
        self.checkpoint(&Request { flushes_all: true, ..Request::default() })
    }

    /// Whether it writes to a bucket, where a commit is safe from a takeover only once it is [published](Self::publish).
    pub fn writes_to_bucket(&self) -> bool {
        self.writer().is_ok_and(|writer| writer.is_in_bucket)
    }

    /// Returns once the bucket has every commit that was accepted before. A folder has them anyway.
    pub fn publish(&self) -> Result<()> {
        let writer = self.writer()?;
        writer.check_fence()?;
        let is_behind = writer.is_in_bucket && writer.queue.lock().unflushed_bytes > 0;
        if is_behind { self.checkpoint(&Request::default()) } else { Ok(()) }
    }

    /// Completes when this writer finds that another has taken its bucket over, with what every write then gives.
    pub async fn fenced(&self) -> Error {
        if let Ok(writer) = self.writer()
            && let Ok(fence) = writer.fence.subscribe().wait_for(Option::is_some).await
            && let Some(error) = fence.clone()
        {
            return error;
        }
        std::future::pending().await
    }

    /// Merges all neighbouring segments that fit in one, which the background does only where it pays.
    pub fn compact(&self) -> Result<()> {
        self.checkpoint(&Request { compacts_all: true, ..Request::default() })?;
        self.writer()?.merge_series(true)
    }

    /// Deletes from each named stream the events before the time beside it, atomically, and records that time
    /// as its horizon. Events that arrive later are stored however old they are. Unknown streams are skipped.
    pub fn expire<S: Into<String>>(&self, horizons_ms: impl IntoIterator<Item = (S, i64)>) -> Result<()> {
        let horizons_ms = horizons_ms.into_iter().map(|(stream, time)| (stream.into(), time)).collect();
        self.checkpoint(&Request { horizons_ms, ..Request::default() })
    }

    fn checkpoint(&self, request: &Request) -> Result<()> {
        let writer = self.writer()?;
        let mut ledger = writer.ledger.lock();
        if writer.queue.lock().is_closed {
            return Err(Error::Closed);
        }
        writer.checkpoint(&mut ledger, request, None)
    }

    /// How the writer is doing. A reader is always well.
    pub fn health(&self) -> Health {
        self.writer().map(Writer::health).unwrap_or_default()
    }

    /// Syncs and flushes everything, refuses further writes through any clone, and gives up the lock.
    ///
    /// If the flush fails, nothing is lost: the next open replays the write-ahead log.
    pub fn close(&self) -> Result<()> {
        match &*self.0 {
            Access::Read(_) => Ok(()),
            Access::Write(running) => running.close(),
        }
    }
}

impl Running {
    fn close(&self) -> Result<()> {
        let (writer, mut threads) = (&self.writer, self.threads.lock());
        if std::mem::replace(&mut writer.queue.lock().is_closed, true) {
            return Ok(());
        }
        writer.sync_due.notify_all();
        writer.checkpoint_due.notify_all();
        writer.announce_room();
        threads.drain(..).for_each(|thread| drop(thread.join()));
        let (mut ledger, files) = (writer.ledger.lock(), &writer.store.files);
        let queue = writer.queue.lock();
        let has_work = queue.unflushed_bytes > 0 || queue.head.streams().any(|each| !each.tail.is_empty());
        drop(queue);
        let flushed = if has_work && writer.is_durable {
            writer.checkpoint(&mut ledger, &Request { flushes_all: true, ..Request::default() }, None)
        } else {
            ledger.sweep(files)
        };
        let state = writer.synced.borrow().clone();
        let resigned = flushed.and_then(|()| ledger.resign(&state));
        resigned.and(ledger.release(files))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("the log was not flushed, and will be replayed at the next open: {error}");
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Log").field("is_writer", &self.writer().is_ok()).finish_non_exhaustive()
    }
}
