//! Live operation: events are appended, registered queries follow them, and readers follow the results.
//!
//! `docs/live.md` gives the semantics and `docs/library.md` an example. Every `async` method works on any
//! executor, and a change that one has begun is completed even if its future is dropped.
//!
//! # Invariants
//!
//! - The log is the state. A query's results and its progress are one commit, and a reader sees only what is
//!   synced, so no crash loses, repeats or changes a result.
//! - Queries evaluate events that are not yet synced, and their results join the same sync. A failed sync takes
//!   back both, and whatever was derived from them is dropped.
//! - Nothing waits for a query or a reader: one that falls behind reads from the log.

mod ahead;
mod alerting;
mod append;
mod arrival;
mod clock;
mod compare;
mod control;
mod due;
mod feed;
mod gaps;
mod historical;
mod lanes;
mod late;
mod latest;
mod pass;
mod planned;
mod progress;
mod publish;
mod registered;
mod rejects;
mod results;
mod retention;
mod rows;
mod runner;
mod seam;
mod shared;
mod start;
mod status;
mod stored;
mod streams;
mod stretch;
mod subscription;
mod vigil;
mod wait;
mod watermark;

use std::sync::Arc;

use bifrons_log::{Commit, StreamSpec};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

pub use self::append::{Acknowledgement, Append, Appended, Share};
pub use self::clock::Clock;
pub(crate) use self::latest::latest_rows;
pub use self::registered::Definition;
pub(crate) use self::rejects::schema as rejects_schema;
pub use self::rejects::{REJECTS_STREAM, Reject};
pub use self::results::{Origin, QueryResult};
pub(crate) use self::retention::position_in_use;
pub(crate) use self::seam::graphs_in_use;
use self::shared::Shared;
pub use self::start::Start;
pub use self::status::{Health, Metrics, QueryInput, QueryState, QueryStatus, Silence, StreamStatus};
pub(crate) use self::stored::times;
pub use self::subscription::Subscription;
use crate::error::Result;
use crate::records;
use crate::runtime::RUNTIME;
use crate::store::Store;
pub use crate::streams::StreamSettings;

/// A store in live operation. Clones share it, and its queries pause when the last is dropped.
#[derive(Clone)]
pub struct Live {
    shared: Arc<Shared>,
    _running: Arc<DropGuard>,
}

impl Live {
    /// Puts `store` into live operation, and resumes the queries that were running in it.
    ///
    /// [`Store::load`] and [`Store::prepare_in`] go on working, and queries notice what is loaded.
    pub fn start(store: Store, clock: Clock) -> Result<Self> {
        let shared = Shared::start(store, clock)?;
        Ok(Self { _running: Arc::new(shared.closing.clone().drop_guard()), shared })
    }

    /// The store, for loads, backtests and one-shot queries.
    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// The clock, with which a source stamps events that have no time of their own.
    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    /// Stores events, creating their stream if need be, and returns once they are synced.
    pub async fn append(&self, append: Append) -> Result<Appended> {
        self.submit(append).await?.await
    }

    /// The first half of [`Self::append`], for pipelining. It waits only while the disk lags far behind.
    /// Appends are stored in the order in which these calls return.
    pub async fn submit(&self, append: Append) -> Result<Acknowledgement> {
        self.shared.submit(append, None, Commit::new()).await
    }

    /// The same for batches of this `spec`, which need not be a reader's. `also` joins their commit.
    pub(crate) async fn submit_as(
        &self,
        append: Append,
        spec: StreamSpec,
        also: Commit,
    ) -> Result<Acknowledgement> {
        self.shared.submit(append, Some(spec), also).await
    }

    /// Durably adds to [`REJECTS_STREAM`] a message that `sink` has made of a query's result, and cannot deliver.
    pub async fn reject(&self, query: &str, sink: &str, reject: &Reject) -> Result<()> {
        self.shared.reject(query, sink, reject).await
    }

    /// Closes every window that holds an event of `stream`, as the end of a file does, and returns when the
    /// results can be read. A query that also reads another active stream still waits for that one.
    pub async fn flush(&self, stream: &str) -> Result<()> {
        self.shared.flush(stream).await
    }

    /// The streams of events, in order of name.
    pub fn streams(&self) -> Vec<StreamStatus> {
        self.shared.stream_statuses()
    }

    /// One stream, or [`Error::NotFound`](crate::Error::NotFound).
    pub fn stream(&self, name: &str) -> Result<StreamStatus> {
        self.shared.stream_status(name)
    }

    /// Stores the settings of a stream, creating it if need be.
    pub async fn configure(&self, stream: &str, settings: StreamSettings) -> Result<()> {
        self.shared.detach(stream, |shared, name| shared.configure(name, settings)).await
    }

    /// Deletes a stream with its events and settings. While a running query reads it, that is an
    /// [`Error::Conflict`](crate::Error::Conflict).
    pub async fn delete_stream(&self, stream: &str) -> Result<()> {
        self.shared.detach(stream, Shared::delete_stream).await
    }

    /// Deletes a stream if it has no event, no columns and no settings, and no query names it.
    pub(crate) async fn delete_if_unused(&self, stream: &str) -> Result<()> {
        self.shared.detach(stream, Shared::delete_if_unused).await
    }

    /// Checks a query and stores it under `id`, which must be free. Its streams need not exist yet.
    pub async fn register(&self, id: &str, definition: Definition) -> Result<QueryStatus> {
        self.shared.detach(id, |shared, id| shared.register(id, definition, false)).await
    }

    /// The same, and a query that has the id is removed in the same commit, even if it is running.
    pub(crate) async fn replace(&self, id: &str, definition: Definition) -> Result<QueryStatus> {
        self.shared.detach(id, |shared, id| shared.register(id, definition, true)).await
    }

    /// Whether a view that a query reads has been registered anew, with another text, since its names were bound.
    pub(crate) fn reads_changed_view(&self, id: &str) -> bool {
        let snapshot = self.shared.log().snapshot();
        let has_changed = |(view, text): (&String, &String)| {
            records::get::<String>(&snapshot, records::VIEW, view)
                .is_ok_and(|now| now.is_some_and(|now| now != *text))
        };
        self.shared.query(id).is_ok_and(|query| query.registration.lock().names.views.iter().any(has_changed))
    }

    /// Starts a query that is not running. The first start binds its names, and creates unknown live streams.
    pub async fn start_query(&self, id: &str, start: Start) -> Result<QueryStatus> {
        self.shared.detach(id, move |shared, id| shared.start_query(id, start)).await
    }

    /// Stops a query that was started, also one that has completed or failed. Its results stay.
    pub async fn stop_query(&self, id: &str) -> Result<()> {
        self.shared.detach(id, Shared::stop_query).await
    }

    /// Removes a query that is not running, with its results and cursors. Its subscriptions end.
    pub async fn remove_query(&self, id: &str) -> Result<()> {
        self.shared.detach(id, Shared::remove_query).await
    }

    /// All registered queries, in order of id.
    pub fn queries(&self) -> Vec<QueryStatus> {
        self.shared.all_queries().iter().map(|query| query.status(self.shared.log())).collect()
    }

    /// One query, or [`Error::NotFound`](crate::Error::NotFound).
    pub fn query(&self, id: &str) -> Result<QueryStatus> {
        Ok(self.shared.query(id)?.status(self.shared.log()))
    }

    /// Signals whenever a query is registered, started, stopped or removed, completes or fails.
    pub fn watch_queries(&self) -> watch::Receiver<()> {
        self.shared.queries_changed.subscribe()
    }

    /// The results of a query whose `seq` is above `after`, stored ones first. They count from 1.
    pub fn subscribe(&self, id: &str, after: u64) -> Result<Subscription> {
        Ok(Subscription::new(&self.shared, self.shared.query(id)?, after))
    }

    /// The `seq` that was last saved under the cursor `name` of a query, if any was.
    pub fn cursor(&self, id: &str, name: &str) -> Result<Option<u64>> {
        self.shared.cursor(id, name)
    }

    /// Durably notes that the reader `name` has handled the results up to `seq`. Retention keeps later ones.
    /// `None` forgets the cursor.
    pub async fn save_cursor(&self, id: &str, name: &str, seq: Option<u64>) -> Result<()> {
        self.shared.save_cursor(id, name, seq).await
    }

    /// What was last saved under `key`.
    pub fn note(&self, key: &str) -> Option<Vec<u8>> {
        self.store().note(key)
    }

    /// Durably keeps a few bytes for a connector, which versions them itself. `None` forgets them.
    pub async fn save_note(&self, key: &str, note: Option<Vec<u8>>) -> Result<()> {
        self.shared.commit(records::set(records::key(records::NOTE, key), note)).await
    }

    /// Returns when every running query and alert has published all that is due by now, revisions included.
    pub async fn settle(&self) {
        registered::settle(&self.shared.all_queries()).await;
        let alerts = self.shared.all_alerts();
        for alert in alerts.iter().map(Arc::clone) {
            let shared = Arc::clone(&self.shared);
            drop(RUNTIME.spawn(async move { alert.catch_up(&shared).await }).await);
        }
        if !alerts.is_empty() {
            registered::settle(&self.shared.all_queries()).await;
        }
    }

    /// Deletes what the retention of streams and queries no longer keeps. This also happens once a minute.
    pub async fn apply_retention(&self) -> Result<()> {
        self.shared.apply_retention().await
    }

    /// Totals since [`Self::start`]. [`Self::streams`] and [`Self::queries`] have the figures of each.
    pub fn metrics(&self) -> Metrics {
        self.shared.metrics()
    }

    /// Whether the store takes writes.
    pub fn health(&self) -> Health {
        self.shared.health()
    }

    /// Pauses the queries, ends the subscriptions, syncs everything and closes the store.
    pub async fn shutdown(&self) -> Result<()> {
        self.shared.shutdown().await
    }
}
