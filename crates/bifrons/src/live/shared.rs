//! The state behind a [`Live`](super::Live) handle, and its beginning and end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bifrons_log::{Commit, Log};
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{RwLock, watch};
use tokio_util::sync::CancellationToken;

use super::alerting::Alerts;
use super::clock::Clock;
use super::feed::Feed;
use super::lanes::Lanes;
use super::registered::Registered;
use super::status::{Health, Metrics};
use crate::error::{Error, Result};
use crate::records::{self, QUERY};
use crate::runtime::{RUNTIME, offload};
use crate::store::Store;

pub(super) struct Shared {
    pub store: Store,
    pub clock: Clock,
    pub closing: CancellationToken,
    pub counters: Arc<Counters>,
    /// For the passes of queries.
    pub lanes: Lanes,
    /// For what a caller waits on, which should not queue behind those.
    pub errands: Arc<Lanes>,
    pub queries: Mutex<BTreeMap<String, Arc<Registered>>>,
    pub queries_changed: watch::Sender<()>,
    /// Shared while a query starts, and exclusive while events are deleted.
    pub starting: RwLock<()>,
    /// Lets one query at a time try again after the memory limit was hit.
    pub retrying: tokio::sync::Mutex<()>,
    pub names: Names,
    pub alerts: Alerts,
    feeds: Mutex<HashMap<String, Arc<Feed>>>,
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    pub events: AtomicU64,
    pub repeated_events: AtomicU64,
    pub rejects: AtomicU64,
    pub results: AtomicU64,
    pub evaluation_time_us: AtomicU64,
    pub runs: AtomicU64,
}

/// Puts the changes to one query in a row, while those to most others share their syncs.
pub(super) struct Names([tokio::sync::Mutex<()>; 256]);

impl Names {
    pub async fn lock(&self, id: &str) -> tokio::sync::MutexGuard<'_, ()> {
        self.0[usize::from(xxhash_rust::xxh3::xxh3_64(id.as_bytes()) as u8)].lock().await
    }
}

impl Shared {
    pub fn start(store: Store, clock: Clock) -> Result<Arc<Self>> {
        // A store that is closed, or open for reading only, refuses even this.
        store.log.append(Commit::new()).accepted()?;
        let snapshot = store.log.snapshot();
        let mut queries = BTreeMap::new();
        for (id, registration) in records::all(&snapshot, QUERY)? {
            queries.insert(id.clone(), Arc::new(Registered::restore(id, registration, &snapshot)?));
        }
        let closing = store.activity.go_live()?;
        let shared = Arc::new(Self {
            lanes: Lanes::new(store.evaluation_options().cores.get()),
            errands: Arc::new(Lanes::new(store.evaluation_options().cores.get())),
            store,
            clock,
            closing,
            counters: Arc::default(),
            queries: Mutex::new(queries),
            queries_changed: watch::Sender::new(()),
            starting: RwLock::default(),
            retrying: tokio::sync::Mutex::default(),
            names: Names(std::array::from_fn(|_| tokio::sync::Mutex::default())),
            alerts: Alerts::default(),
            feeds: Mutex::default(),
        });
        // Silence counts from now, and not from when a stream is first looked at.
        shared.stream_statuses();
        shared
            .all_queries()
            .iter()
            .filter(|query| query.is_running())
            .for_each(|query| query.launch(&shared));
        RUNTIME
            .spawn(shared.closing.clone().run_until_cancelled_owned(Self::retain(Arc::downgrade(&shared))));
        shared.resume_alerts().inspect_err(|_| shared.closing.cancel())?;
        Ok(shared)
    }

    pub fn log(&self) -> &Log {
        &self.store.log
    }

    pub fn feed(&self, stream: &str) -> Arc<Feed> {
        Arc::clone(self.feeds.lock().entry_ref(stream).or_insert_with(|| Arc::new(Feed::new(stream))))
    }

    /// Drops the feed of a deleted stream, unless an append is about to create the stream anew.
    pub fn forget_feed(&self, stream: &str) {
        self.feeds.lock().retain(|name, feed| name != stream || Arc::strong_count(feed) > 1);
    }

    pub fn query(&self, id: &str) -> Result<Arc<Registered>> {
        let query = self.queries.lock().get(id).cloned();
        query.ok_or_else(|| Error::NotFound(format!("there is no query \"{id}\"")))
    }

    pub fn all_queries(&self) -> Vec<Arc<Registered>> {
        self.queries.lock().values().cloned().collect()
    }

    /// Makes a change to the stream or query `name` in a task of its own, so that it is never left half done.
    pub async fn detach<T, F>(
        self: &Arc<Self>,
        name: &str,
        change: impl FnOnce(Arc<Self>, String) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        RUNTIME.spawn(change(Arc::clone(self), name.to_owned())).await?
    }

    /// Appends a commit without blocking a thread, and waits for its sync.
    pub async fn commit(&self, commit: Commit) -> Result<()> {
        self.log().ready().await;
        Ok(self.log().append(commit).await.map(drop)?)
    }

    pub fn metrics(&self) -> Metrics {
        let (counters, log) = (&self.counters, self.log().health());
        Metrics {
            events: counters.events.load(Relaxed),
            repeated_events: counters.repeated_events.load(Relaxed),
            rejects: counters.rejects.load(Relaxed),
            results: counters.results.load(Relaxed),
            evaluation_time_us: counters.evaluation_time_us.load(Relaxed),
            syncs: log.syncs,
            failed_syncs: log.rollbacks,
            unflushed_bytes: log.unflushed_bytes as u64,
            query_memory_bytes: self.store.evaluation_options().memory.reserved() as u64,
        }
    }

    pub fn health(&self) -> Health {
        let log = self.log().health();
        let error = log.write_error.or(log.flush_error).or(log.damage);
        Health { storage_error: error.map(|error| error.to_string()), is_backlogged: log.is_backlogged }
    }

    pub async fn shutdown(&self) -> Result<()> {
        self.closing.cancel();
        let store = self.store.clone();
        offload(move || store.close()).await
    }
}
