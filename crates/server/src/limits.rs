//! What clients may take. `docs/limits.md` states each of these.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Settings;
use crate::error::{Refusal, Result};
use crate::values::Size;

/// A body of JSON, a form or a query. The longest query fits even when every byte is escaped.
pub const REQUEST_BYTES_MAX: usize = 8 << 20;
/// A longer body of events is not held in memory, but streams into segments.
pub const HELD_BODY_BYTES_MAX: usize = 32 << 20;
/// The same, for a compressed body once it is decompressed.
pub const HELD_TEXT_BYTES_MAX: u64 = 64 << 20;
/// All held bodies together. Further ones wait, unread.
const HELD_BYTES_MAX: usize = 256 << 20;
/// Bodies that stream into segments at once. Further ones wait, unread.
const LOADS_MAX: usize = 4;
/// One-shot queries, backtests and followed queries at once. Each takes a thread.
const DOWNLOADS_MAX: usize = 256;
pub const IDEMPOTENCY_KEY_BYTES_MAX: usize = 1024;
/// Clients have nothing to say on a WebSocket.
pub const SOCKET_MESSAGE_BYTES_MAX: usize = 64 << 10;

/// For the head of a request, and so for an idle connection. Common clients and proxies give up theirs sooner.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
/// For the next bytes of a body.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// For a one-shot query or a backtest, unless the settings say otherwise.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3600);
/// For the client of a one-shot query to read on.
pub const READER_TIMEOUT: Duration = Duration::from_secs(600);
/// How often a quiet WebSocket or event stream shows that it is alive.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Limits {
    /// For the tables of queries.
    pub memory_bytes: usize,
    pub query_timeout: Duration,
    pub held_bytes: Pool,
    /// Bodies that are being parsed, or whose events wait for the disk to catch up.
    pub parsers: Pool,
    pub loads: Pool,
    downloads: Pool,
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            memory_bytes: memory_limit_bytes(settings.memory_limit),
            query_timeout: settings
                .query_timeout
                .as_ref()
                .map_or(QUERY_TIMEOUT, |ms| Duration::from_millis(ms.0)),
            held_bytes: Pool::new(HELD_BYTES_MAX),
            parsers: Pool::new(std::thread::available_parallelism().map_or(1, NonZero::get)),
            loads: Pool::new(LOADS_MAX),
            downloads: Pool::new(DOWNLOADS_MAX),
        }
    }

    /// A document is held whole while it is read, and each load may hold one.
    pub fn document_bytes_max(&self) -> u64 {
        (self.memory_bytes / LOADS_MAX) as u64
    }

    pub fn start_download(&self) -> Result<OwnedSemaphorePermit> {
        self.downloads.0.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{DOWNLOADS_MAX} one-shot queries are running already: try again shortly");
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })
    }

    pub fn downloads(&self) -> usize {
        DOWNLOADS_MAX - self.downloads.0.available_permits()
    }
}

/// Something for which requests queue, in order.
pub struct Pool(Arc<Semaphore>);

impl Pool {
    fn new(size: usize) -> Self {
        Self(Arc::new(Semaphore::new(size)))
    }

    pub async fn take(&self, amount: usize) -> OwnedSemaphorePermit {
        self.0.clone().acquire_many_owned(amount as u32).await.expect("no pool is closed")
    }
}

/// The limit that is `given`, or else half of the memory that the process can have.
pub fn memory_limit_bytes(given: Option<Size>) -> usize {
    given.map(|size| size.0).or_else(half_of_memory).unwrap_or(usize::MAX)
}

/// Of the machine, or of the process's control group.
fn half_of_memory() -> Option<usize> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, ProcessRefreshKind::nothing());
    let group = system.process(id).and_then(Process::cgroup_limits).map(|limits| limits.total_memory);
    let bytes = group.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()?;
    usize::try_from(bytes / 2).ok()
}
