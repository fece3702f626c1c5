//! What the threads of a running trial share, and what each keeps to itself.
//!
//! A *lane* is one thread with one event loop. Its tasks share its histograms without a lock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt::Display, time::Duration};

use parking_lot::Mutex;

use super::Benchmark;
use super::heartbeat::Process;
use super::job::Jobs;
use super::ledger::Ledger;
use crate::{Recorder, Window, clock};

/// How long commands in flight get after the end. It outlasts a `BRPOP`, whose reply must be read:
/// it may hold another's job.
const SHUTDOWN: Duration = Duration::from_secs(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
const LEDGER_BATCH: usize = 1024;

pub(super) struct Shared<'a> {
    pub benchmark: Benchmark<'a>,
    pub jobs: Jobs,
    pub process: Process,
    /// The keys of the queues.
    pub keys: Vec<String>,
    /// When the warm-up and the schedule start.
    pub start_ns: i64,
    pub window: Window,
    /// In a drain, how many more jobs workers may ask for.
    pub tickets: Option<AtomicU64>,
    /// Jobs whose push has begun.
    pub issued: AtomicU64,
    pub completed: AtomicU64,
    pub errors: AtomicU64,
    pub first_error: OnceLock<String>,
    pub ledger: Mutex<Ledger>,
    /// The key of the queue in which another's job turned up, which ends the trial.
    pub foreign_queue: OnceLock<String>,
    /// By worker, others' jobs that were popped and are not yet back, each after its queue's key.
    pub strays: Mutex<BTreeMap<usize, String>>,
}

impl Shared<'_> {
    pub fn is_over(&self, now_ns: i64) -> bool {
        now_ns >= self.window.end_ns
            || self.foreign_queue.get().is_some()
            || self.benchmark.interrupted.load(Relaxed)
    }

    /// Counts an error, whether or not it falls in the window.
    pub fn count_error(&self, recorder: &mut Recorder, error: &dyn Display) {
        recorder.record_errors(clock::now_ns(), 1);
        self.errors.fetch_add(1, Relaxed);
        self.first_error.get_or_init(|| error.to_string());
    }

    /// Notes that jobs of this trial were seen. An index that was never issued is not this trial's.
    pub fn see(&self, indexes: impl IntoIterator<Item = u64>) {
        let (issued, mut ledger) = (self.issued.load(Relaxed), self.ledger.lock());
        indexes.into_iter().filter(|index| *index < issued).for_each(|index| ledger.see(index));
    }
}

/// A lane's own records.
pub(super) struct Records {
    pub job: Recorder,
    /// `BRPOP` for workers, `LPUSH` for producers.
    pub command: Recorder,
    /// Popped jobs that are not yet in the ledger.
    pub seen: Vec<u64>,
    pub totals: Totals,
}

/// What a lane hands back.
#[derive(Debug, Default)]
pub(super) struct Totals {
    /// When its last job was completed.
    pub last_completion_ns: i64,
    /// When its last task ended.
    pub ended_ns: i64,
    /// Time in the window that workers waited for jobs that did not exist yet.
    pub idle_ns: i64,
    /// The share of a processor that it used.
    pub cpu_share: f64,
    /// Jobs whose push was begun but not confirmed.
    pub unconfirmed: Vec<u64>,
}

pub(super) struct Lane<'a> {
    pub shared: &'a Shared<'a>,
    pub records: RefCell<Records>,
}

impl<'a> Lane<'a> {
    pub fn new(shared: &'a Shared<'a>, job: Recorder, command: Recorder) -> Self {
        Self {
            shared,
            records: RefCell::new(Records { job, command, seen: Vec::new(), totals: Totals::default() }),
        }
    }

    pub fn count_error(&self, error: &dyn Display) {
        self.shared.count_error(&mut self.records.borrow_mut().job, error);
    }

    pub fn see(&self, index: u64) {
        let seen = &mut self.records.borrow_mut().seen;
        seen.push(index);
        if seen.len() >= LEDGER_BATCH {
            self.shared.see(seen.drain(..));
        }
    }

    /// Runs `work` to its end, or until [`SHUTDOWN`] after the trial's.
    pub async fn drive(&self, work: impl Future<Output = ()>) {
        let (start_ns, start_cpu_ns) = (clock::now_ns(), clock::thread_cpu_ns());
        let note_cpu = || {
            let share =
                (clock::thread_cpu_ns() - start_cpu_ns) as f64 / (clock::now_ns() - start_ns).max(1) as f64;
            self.records.borrow_mut().totals.cpu_share = share;
        };
        let watch = async {
            while !self.shared.is_over(clock::now_ns()) {
                tokio::time::sleep(WATCH_INTERVAL).await;
                note_cpu();
                let Records { job, command, .. } = &mut *self.records.borrow_mut();
                job.advance(clock::now_ns());
                command.advance(clock::now_ns());
            }
            tokio::time::sleep(SHUTDOWN).await;
        };
        tokio::select! {
            () = work => if !self.shared.is_over(clock::now_ns()) { note_cpu() },
            () = watch => self.count_error(&format!("commands or jobs were unfinished {SHUTDOWN:?} after the end")),
        }
    }

    pub fn finish(self) -> Totals {
        let Records { seen, totals, .. } = self.records.into_inner();
        self.shared.see(seen);
        Totals { ended_ns: clock::now_ns(), ..totals }
    }
}
