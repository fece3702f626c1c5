//! The library's face: a log of streams and static graphs, and queries over it.

use std::path::Path;
use std::sync::Arc;

use bifrons_engine::Streams;
use bifrons_engine::summaries::Site;
use bifrons_log::{BucketOptions, Log, Snapshot, Verified, is_bucket};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use parking_lot::Mutex;

use crate::activity::Activity;
use crate::error::{Error, Result};
use crate::front::{Front, Unknown};
use crate::language::{Language, QueryOptions};
use crate::planning::{Home, Planning, PlanningOptions, Report};
use crate::projected::Keep;
use crate::query::{Bounds, Prepared, Query};
use crate::records;
use crate::rows::Rows;
use crate::runtime::with_deep_stack;

/// Named streams of events, and static graphs. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) log: Log,
    /// The logs under an [overlay](Self::overlay), the nearest first.
    beneath: Vec<Log>,
    evaluation: bifrons_engine::Options,
    /// Held while the static graphs are rewritten, so that two loads do not undo each other.
    pub(crate) graphs_lock: Arc<Mutex<()>>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) planning: Arc<Planning>,
    pub(crate) keep: Keep,
}

impl Store {
    /// Opens a store as its one writer. `location` is a folder or `s3://bucket/prefix`, which becomes a store if it
    /// is new or empty.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(location, &BucketOptions::DEFAULT)
    }

    /// The same with other options for a bucket.
    pub fn open_with(location: impl AsRef<Path>, bucket: &BucketOptions) -> Result<Self> {
        let (position_in_use, bucket) = (crate::live::position_in_use, bucket.clone());
        let options = bifrons_log::Options { position_in_use, bucket, ..Default::default() };
        Ok(Self::over(Log::open_with(&location, options)?, Some(location.as_ref()), true))
    }

    /// Opens a store as it is now, for queries only. This works beside a writer.
    pub fn open_read_only(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_read_only_with(location, &BucketOptions::DEFAULT)
    }

    /// The same with other options for a bucket.
    pub fn open_read_only_with(location: impl AsRef<Path>, bucket: &BucketOptions) -> Result<Self> {
        Ok(Self::over(Log::open_read_only_with(&location, bucket)?, Some(location.as_ref()), false))
    }

    /// An empty store that keeps nothing. It lives in memory, and spills to a temporary folder.
    pub fn scratch() -> Self {
        Self::over(Log::scratch(), None, true)
    }

    /// The same, which spills only when its events take more than `bytes`, in place of 256 MiB.
    pub fn scratch_within(bytes: usize) -> Self {
        Self::over(Log::scratch_within(bytes), None, true)
    }

    fn over(log: Log, location: Option<&Path>, is_writer: bool) -> Self {
        let site = match location {
            Some(url) if is_bucket(url) => Site::Log(log.downgrade()),
            Some(folder) => Site::Path(folder.join("summaries")),
            None => Site::Nowhere,
        };
        let home = Home { snapshots: log.watch(), site, is_writer };
        Self {
            planning: Planning::new(PlanningOptions::default(), Some(home)),
            log,
            beneath: Vec::new(),
            evaluation: bifrons_engine::Options::default(),
            graphs_lock: Arc::default(),
            activity: Arc::default(),
            keep: Keep::All,
        }
    }

    /// A [scratch](Self::scratch) store through which this one shows. A stream or graph that is loaded into it
    /// hides the one of the same name here, which stays as it is.
    #[must_use]
    pub fn overlay(&self) -> Self {
        self.overlay_with(Self::scratch())
    }

    /// The same with a scratch store of the caller's.
    #[must_use]
    pub fn overlay_with(&self, scratch: Self) -> Self {
        let beneath = std::iter::once(&self.log).chain(&self.beneath).cloned().collect();
        let planning = Planning::new(self.planning.options.clone(), None);
        Self { beneath, evaluation: self.evaluation.clone(), planning, ..scratch }
    }

    /// Whether nothing has been stored in it. An overlay then shows only what is beneath it.
    pub fn is_untouched(&self) -> bool {
        let snapshot = self.log.snapshot();
        snapshot.streams().len() == 0 && snapshot.records("").next().is_none()
    }

    /// Limits the memory of the tables of all queries that are prepared from now on, together. One that needs
    /// more fails with [`Error::Memory`](crate::Error::Memory).
    #[must_use]
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.evaluation.memory = Arc::new(GreedyMemoryPool::new(bytes));
        self
    }

    /// Counts that memory against the limit of `other`, together with its own.
    #[must_use]
    pub fn with_memory_of(mut self, other: &Self) -> Self {
        self.evaluation.memory = Arc::clone(&other.evaluation.memory);
        self
    }

    /// Plans the queries that are prepared from now on by these options, and learns them afresh.
    #[must_use]
    pub fn with_planning(mut self, options: PlanningOptions) -> Self {
        self.planning = Planning::new(options, self.planning.home.clone());
        self
    }

    /// The plan of all live queries, and of all others that have been learnt from their repeats.
    pub fn plan_report(&self) -> Report {
        self.planning.report_all(&self.streams())
    }

    /// What was last [saved](crate::live::Live::save_note) under `key`.
    pub fn note(&self, key: &str) -> Option<Vec<u8>> {
        self.log.snapshot().record(&records::key(records::NOTE, key)).map(<[u8]>::to_vec)
    }

    /// Parses a query and binds its names. This reads no file, whatever the text says.
    pub fn prepare_in(&self, language: Language, text: &str, options: &QueryOptions) -> Result<Query> {
        with_deep_stack(|| {
            let front = Front::bind(language, text, options, &self.streams(), Unknown::Refuse)?;
            Query::new(self.prepared(front, options))
        })
    }

    /// The same for Janus-QL, RSP-QL or SPARQL. Relative IRIs resolve against `base_iri`.
    pub fn prepare(&self, text: &str, base_iri: Option<&str>) -> Result<Query> {
        let options = QueryOptions { base_iri: base_iri.map(str::to_owned), ..QueryOptions::default() };
        self.prepare_in(Language::Sparql, text, &options)
    }

    /// [Prepares](Self::prepare_in) a query and [runs](Query::run) it, both over the same moment and with one plan.
    pub fn run_in(
        &self,
        language: Language,
        text: &str,
        options: &QueryOptions,
        bounds: Bounds,
    ) -> Result<(Query, Rows)> {
        with_deep_stack(|| {
            let streams = self.streams();
            let front = Front::bind(language, text, options, &streams, Unknown::Refuse)?;
            Query::once(self.prepared(front, options), &streams, bounds)
        })
    }

    pub(crate) fn prepared(&self, front: Front, options: &QueryOptions) -> Prepared {
        Prepared { store: self.clone(), front, options: options.clone() }
    }

    /// Whether it writes to a bucket, where a write is safe from a takeover only once it is [published](Self::publish).
    pub fn writes_to_bucket(&self) -> bool {
        self.log.writes_to_bucket()
    }

    /// Blocks until the bucket has all that was written before this call. A folder has that anyway.
    pub fn publish(&self) -> Result<()> {
        Ok(self.log.publish()?)
    }

    /// Completes when this writer finds that another has taken its bucket over, with what every write then gives.
    pub async fn fenced(&self) -> Error {
        self.log.fenced().await.into()
    }

    /// Reads every segment, and says which are damaged or missing.
    pub fn verify(&self) -> Result<Verified> {
        Ok(self.log.snapshot().verify()?)
    }

    /// Syncs everything and gives up the writer's lock. Dropping the last clone does the same, but cannot
    /// report a failure.
    pub fn close(&self) -> Result<()> {
        self.planning.close();
        Ok(self.log.close()?)
    }

    /// What a query sees now.
    pub(crate) fn streams(&self) -> Streams {
        self.streams_over(self.log.snapshot())
    }

    /// The same with another snapshot of the store's own log.
    pub(crate) fn streams_over(&self, own: Snapshot) -> Streams {
        std::iter::once(own).chain(self.beneath.iter().map(Log::snapshot)).collect()
    }

    pub(crate) fn evaluation_options(&self) -> bifrons_engine::Options {
        self.evaluation.clone()
    }
}

/// Checks a query as far as that can be done without a store.
pub fn check_syntax(language: Language, text: &str, options: &QueryOptions) -> Result<()> {
    with_deep_stack(|| Front::check(language, text, options))
}
