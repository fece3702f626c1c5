//! The library's face: a log of streams and static graphs, and queries over it.

use std::path::Path;
use std::sync::Arc;

use bifrons_engine::Streams;
use bifrons_log::{Log, Snapshot};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use oxrdf::NamedNode;
use parking_lot::Mutex;
use spargebra::algebra::QueryDataset;

use crate::activity::Activity;
use crate::binding::{Unknown, bind};
use crate::error::Result;
use crate::query::Query;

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
}

impl Store {
    /// Opens the store in `folder` as its one writer. A new or empty folder becomes a store.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::over(Log::open(folder)?))
    }

    /// Opens the store in `folder` as it is now, for queries only. This works beside a writer.
    pub fn open_read_only(folder: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::over(Log::open_read_only(folder)?))
    }

    /// An empty store that keeps nothing. It lives in memory, and spills to a temporary folder.
    pub fn scratch() -> Self {
        Self::over(Log::scratch())
    }

    fn over(log: Log) -> Self {
        Self {
            log,
            beneath: Vec::new(),
            evaluation: bifrons_engine::Options::default(),
            graphs_lock: Arc::default(),
            activity: Arc::default(),
        }
    }

    /// A [scratch](Self::scratch) store through which this one shows. A stream or graph that is loaded into it
    /// hides the one of the same name here, which stays as it is.
    #[must_use]
    pub fn overlay(&self) -> Self {
        let beneath = std::iter::once(&self.log).chain(&self.beneath).cloned().collect();
        Self { beneath, evaluation: self.evaluation.clone(), ..Self::scratch() }
    }

    /// Limits the memory of the tables of all queries that are prepared from now on, together. One that needs
    /// more fails with [`Error::Memory`](crate::Error::Memory).
    #[must_use]
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.evaluation.memory = Arc::new(GreedyMemoryPool::new(bytes));
        self
    }

    /// Parses a Janus-QL, RSP-QL or SPARQL query and binds its names. Relative IRIs resolve against `base_iri`.
    pub fn prepare(&self, text: &str, base_iri: Option<&str>) -> Result<Query> {
        self.bind(text, bifrons_janusql::parse(text, base_iri)?)
    }

    /// The same with these static graphs in place of the query's own `FROM` and `FROM NAMED`.
    pub fn prepare_with_dataset(
        &self,
        text: &str,
        default: Vec<NamedNode>,
        named: Vec<NamedNode>,
    ) -> Result<Query> {
        use spargebra::Query::{Ask, Construct, Describe, Select};
        let mut parsed = bifrons_janusql::parse(text, None)?;
        let (Ask { dataset, .. }
        | Construct { dataset, .. }
        | Describe { dataset, .. }
        | Select { dataset, .. }) = &mut parsed.sparql;
        *dataset = Some(QueryDataset { default, named: Some(named) });
        self.bind(text, parsed)
    }

    fn bind(&self, text: &str, parsed: bifrons_janusql::Query) -> Result<Query> {
        let bindings = bind(&parsed, text, &self.streams(), &[], Unknown::Refuse)?;
        Query::new(self.clone(), text.to_owned(), parsed, bindings)
    }

    /// Syncs everything and gives up the writer's lock. Dropping the last clone does the same, but cannot
    /// report a failure.
    pub fn close(&self) -> Result<()> {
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
pub fn check_syntax(text: &str, base_iri: Option<&str>) -> Result<()> {
    bifrons_janusql::parse(text, base_iri)?;
    Ok(())
}
