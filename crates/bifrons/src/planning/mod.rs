//! The planner at work: it learns which queries repeat, decides what to precompute for them, and keeps that up.
//!
//! Every run is [admitted](Planning::admit), and every live query [joins](Planning::join). Runs of one shape are a
//! [`Demand`]. Those that repeat are the workload, which is planned as a whole whenever it changes and every few
//! seconds. Any other run is planned by itself, with the summaries that are there.
//!
//! Nothing here is state in the log's sense. All of it may be lost or out of date, and no answer changes.

mod answers;
mod calibration;
mod declared;
mod demand;
mod facts;
mod finished;
mod membership;
mod request;
mod run;
mod upkeep;
mod workload;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bifrons_engine::summaries::{Shelf, Site};
use bifrons_engine::{Plan, Streams};
use bifrons_log::Snapshot;
pub use bifrons_planner::{
    AggregateReport, AlternativeReport, Bound, Costs, Phase, QueryReport, Report, Steps, SummaryReport,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::calibration::calibrate;
pub use self::declared::{plan_declared, read_costs};
use self::finished::Finished;
pub(crate) use self::finished::{Stage, Timeline};
pub(crate) use self::membership::Membership;
pub(crate) use self::request::Request;
pub(crate) use self::run::Admitted;
use self::workload::Workload;
use crate::error::Result;

/// How a store plans. None of this changes an exact answer.
#[derive(Clone, Debug)]
pub struct PlanningOptions {
    /// What work and space cost.
    pub costs: Costs,
    /// The memory for panes and finished steps.
    pub memory_budget_bytes: u64,
    /// The disk space for summaries.
    pub disk_budget_bytes: u64,
    /// A query that repeated is forgotten when it has stopped for this long, or for four of its usual pauses. So
    /// is a summary that nothing reads.
    pub forget_after: Duration,
}

impl Default for PlanningOptions {
    fn default() -> Self {
        Self {
            costs: Costs::default(),
            memory_budget_bytes: 1 << 30,
            disk_budget_bytes: 16 << 30,
            forget_after: Duration::from_secs(600),
        }
    }
}

/// Compiles a query anew, for work in the background.
pub(crate) type Recompile = Arc<dyn Fn(&Streams) -> Result<Plan> + Send + Sync>;

/// The log whose streams a planner summarises.
#[derive(Clone)]
pub(crate) struct Home {
    /// Its synced snapshots. Only those may go into a summary, since a crash takes back the others.
    pub snapshots: watch::Receiver<Snapshot>,
    /// Where its summaries are.
    pub site: Site,
    pub is_writer: bool,
}

/// The planner of one store.
pub(crate) struct Planning {
    pub options: PlanningOptions,
    /// An overlay has none, and learns nothing.
    pub home: Option<Home>,
    shelf: OnceLock<Shelf>,
    workload: Mutex<Workload>,
    finished: Mutex<Finished>,
    /// Set once the upkeep has begun.
    upkeep: OnceLock<()>,
    closed: CancellationToken,
}

impl Planning {
    pub fn new(options: PlanningOptions, home: Option<Home>) -> Arc<Self> {
        Arc::new(Self {
            finished: Mutex::new(Finished::new(options.memory_budget_bytes as usize / 4)),
            options,
            home,
            shelf: OnceLock::new(),
            workload: Mutex::default(),
            upkeep: OnceLock::new(),
            closed: CancellationToken::new(),
        })
    }

    fn shelf(&self) -> Option<&Shelf> {
        let Home { site, is_writer, .. } = self.home.as_ref().filter(|_| !self.closed.is_cancelled())?;
        Some(
            self.shelf
                .get_or_init(|| Shelf::open(site.clone(), *is_writer, self.options.memory_budget_bytes / 2)),
        )
    }

    /// Stops all upkeep, and lets go of the files.
    pub fn close(&self) {
        self.closed.cancel();
        *self.workload.lock() = Workload::default();
        self.shelf.get().into_iter().for_each(Shelf::close);
    }
}

impl Drop for Planning {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
