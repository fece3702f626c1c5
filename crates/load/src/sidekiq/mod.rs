//! Loads a Redis server as Sidekiq's clients and workers would.
//!
//! Invariant: unless the user allows it, no job that this tool did not create is deleted or consumed.
//! Its own jobs are known by their `jid`. A queue is read through before it is cleared, and a worker
//! that pops another's job puts it back and ends the run.
//!
//! Each worker has its own connection. Workers are spread over a few threads, each with its own event
//! loop and its own histograms, and the producers share one more thread and one connection.

mod heartbeat;
mod job;
mod lane;
mod ledger;
mod output;
mod producer;
mod queues;
mod settings;
mod target;
mod trial;
mod worker;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use job::job_time_ns;
pub use output::{Results, summary_table};
pub use settings::{Mode, ProducerMode, Settings, Steady, Version};
pub use target::{Target, TargetOptions};
pub use trial::Trial;

use crate::search::{self, Outcome};
use crate::{Error, Result, Schedule, clock};
use job::Jobs;
use queues::Queues;

/// What a benchmark tells its caller as it goes.
#[derive(Debug)]
pub enum Event<'a> {
    /// A second of a trial has passed, with this many errors.
    Second {
        /// Failed commands and unreadable jobs.
        errors: u64,
    },
    /// A trial is over.
    Finished(&'a Trial),
}

/// A server, a workload, and a way to stop.
#[derive(Clone, Copy)]
pub struct Benchmark<'a> {
    /// The server.
    pub target: &'a Target,
    /// The workload.
    pub settings: &'a Settings,
    /// Set this to end the run in good order, with [`Error::Interrupted`].
    pub interrupted: &'a AtomicBool,
}

impl Benchmark<'_> {
    /// Replaces the queues' content with `count` jobs that were enqueued `age` ago. A later steady-state
    /// trial that keeps the backlog accepts them without reading them. `progress` gets the count so far.
    pub fn prefill(self, count: u64, age: Duration, progress: impl FnMut(u64)) -> Result<()> {
        let mut queues = Queues::open(self)?;
        queues.clear()?;
        queues.fill(&Jobs::new(self.settings), count, age, progress)?;
        queues.mark_backlog(count)
    }

    /// About how long each job's JSON is.
    pub fn job_bytes(self) -> u64 {
        let (typical_index, now_ns) = (1_000_000, clock::now_ns());
        Jobs::new(self.settings).json(typical_index, now_ns, now_ns).len() as u64
    }

    /// Runs one trial with `workers` workers, after its warm-up.
    pub fn trial(self, mode: &Mode, workers: usize, observe: &mut dyn FnMut(Event)) -> Result<Trial> {
        if let Mode::Drain { warmup_jobs: jobs @ 1.., timeout, .. } = *mode {
            trial::run(self, &Mode::Drain { jobs, warmup_jobs: 0, timeout }, workers, &mut |_| {})?;
        }
        let trial = trial::run(self, mode, workers, observe)?;
        observe(Event::Finished(&trial));
        Ok(trial)
    }

    /// Finds the highest constant rate that `workers` workers sustain, from the rate in `steady`.
    pub fn search(self, steady: &Steady, workers: usize, observe: &mut dyn FnMut(Event)) -> Result<Outcome> {
        let Some(Schedule::Constant { rate }) = steady.schedule else {
            return Err(Error::Usage("--search starts from a constant --rate, such as 10k".into()));
        };
        search::highest_rate(rate, |rate| {
            let mode = Mode::Steady(Steady { schedule: Some(Schedule::Constant { rate }), ..steady.clone() });
            Ok(self.trial(&mode, workers, observe)?.verdict())
        })
    }
}
