//! The task of a running query: it sleeps until something is due, has a pass made, and handles its failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use bifrons_log::{Error as LogError, SyncHold};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::lanes::QUICK;
use super::pass::{Outcome, Worker};
use super::registered::Registered;
use super::shared::Shared;
use super::status::{QueryState, Silence};
use crate::error::{Error, Result};
use crate::runtime::RUNTIME;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// One run of a query, from its start to its stop, as others reach it.
pub(super) struct Run {
    /// Unique among the runs of this store.
    pub number: u64,
    halted: CancellationToken,
    /// Held while the run changes anything that others see.
    acting: Mutex<()>,
    woken: Notify,
    hold: Mutex<Option<Arc<SyncHold>>>,
    flushed_ms: Mutex<BTreeMap<String, i64>>,
    /// How often it was asked to settle, and up to which of those requests it has.
    requests: AtomicU64,
    settled: watch::Sender<u64>,
}

impl Run {
    pub fn launch(shared: &Arc<Shared>, query: &Arc<Registered>) -> Arc<Self> {
        let run = Arc::new(Self {
            number: shared.counters.runs.fetch_add(1, Relaxed),
            halted: shared.closing.child_token(),
            acting: Mutex::default(),
            woken: Notify::new(),
            hold: Mutex::default(),
            flushed_ms: Mutex::default(),
            requests: AtomicU64::new(0),
            settled: watch::Sender::new(0),
        });
        let task = Task { shared: Arc::clone(shared), query: Arc::clone(query), run: Arc::clone(&run) };
        RUNTIME.spawn(async move {
            task.run.halted.run_until_cancelled(task.live()).await;
            task.run.take_hold();
            task.run.settled.send_replace(u64::MAX);
        });
        run
    }

    pub fn halt(&self) {
        let _not_acting = self.acting.lock();
        self.halted.cancel();
    }

    pub fn unless_halted<T>(&self, act: impl FnOnce() -> T) -> Option<T> {
        let _acting = self.acting.lock();
        (!self.halted.is_cancelled()).then(act)
    }

    /// Has a pass made. The sync that `hold` delays waits for its results.
    pub fn wake(&self, hold: Option<Arc<SyncHold>>) {
        if hold.is_some() {
            *self.hold.lock() = hold;
        }
        self.woken.notify_one();
    }

    pub fn take_hold(&self) -> Option<Arc<SyncHold>> {
        self.hold.lock().take()
    }

    /// Has the windows closed that hold events of `stream` up to `newest_ms`.
    pub fn flush(&self, stream: &str, newest_ms: i64) {
        self.flushed_ms.lock().insert(stream.to_owned(), newest_ms);
    }

    pub fn flushes(&self) -> BTreeMap<String, i64> {
        self.flushed_ms.lock().clone()
    }

    /// Asks for all that is due by now. The future ends when that is published, or cannot be.
    pub fn settle(&self) -> impl Future<Output = ()> + use<> {
        let (request, mut settled) = (self.requests.fetch_add(1, SeqCst) + 1, self.settled.subscribe());
        self.wake(None);
        async move { drop(settled.wait_for(|&settled| settled >= request).await) }
    }
}

struct Task {
    shared: Arc<Shared>,
    query: Arc<Registered>,
    run: Arc<Run>,
}

impl Task {
    async fn live(&self) {
        let mut loads = self.shared.store.activity.loads.subscribe();
        let (mut worker, mut is_slow, mut retrying) = (None, false, None);
        loop {
            loads.mark_unchanged();
            let (request, rollbacks) = (self.run.requests.load(SeqCst), self.shared.log().health().rollbacks);
            let is_urgent = request > *self.run.settled.borrow();
            let outcome = self.pass(&mut worker, &mut is_slow, is_urgent).await;
            let was_retry = retrying.take().is_some();
            match outcome {
                Ok(outcome) if outcome.is_complete => return self.show(QueryState::Completed, None, None),
                Ok(Outcome { silence: Some(Silence::Columns(_)), .. })
                    if self.shared.rebind(&self.query).await.unwrap_or(false) =>
                {
                    worker = None
                }
                Ok(Outcome { silence, lag_ms, is_settled, wake_at_ms, resume_at, .. }) => {
                    self.show(QueryState::Running, silence, Some(lag_ms));
                    if is_settled {
                        self.run.settled.send_replace(request);
                    } else if is_urgent || resume_at.is_some_and(|time| time <= Instant::now()) {
                        continue;
                    }
                    let clock =
                        OptionFuture::from(wake_at_ms.map(|time| self.shared.clock.sleep_until(time)));
                    let pause =
                        OptionFuture::from(resume_at.map(|time| tokio::time::sleep_until(time.into())));
                    tokio::select! {
                        () = self.run.woken.notified() => {}
                        _ = loads.changed() => {}
                        Some(()) = clock => {}
                        Some(()) = pause => {}
                    }
                }
                // Another query may have taken the memory, and will have failed when this one's turn comes.
                Err(Error::Memory) if !was_retry => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    retrying = Some(self.shared.retrying.lock().await);
                }
                Err(Error::Store(LogError::RolledBack)) => {}
                Err(Error::Store(error)) if self.is_passing(&error, rollbacks) => {
                    self.show(QueryState::Running, Some(Silence::Storage(error.to_string())), None);
                    self.run.settled.send_replace(request);
                    let _ = tokio::time::timeout(RETRY_PAUSE, self.run.woken.notified()).await;
                }
                Err(error) => {
                    tracing::warn!("the query {:?} has failed: {error}", self.query.id);
                    return self.show(QueryState::Failed(error.to_string()), None, None);
                }
            }
        }
    }

    /// Makes a pass and waits for its sync. If anything fails, the next begins with the stored progress.
    async fn pass(
        &self,
        slot: &mut Option<Box<Worker>>,
        is_slow: &mut bool,
        is_urgent: bool,
    ) -> Result<Outcome> {
        let (shared, query, run) = (Arc::clone(&self.shared), Arc::clone(&self.query), Arc::clone(&self.run));
        let kept = slot.take();
        let work = move || {
            let (began, rollbacks) = (Instant::now(), shared.log().health().rollbacks);
            let kept = kept.filter(|worker| worker.publisher.rollbacks == rollbacks);
            let mut worker = kept.map_or_else(|| Worker::restore(&shared, &query, &run).map(Box::new), Ok)?;
            let outcome = RUNTIME.block_on(run.halted.run_until_cancelled(worker.pass(is_urgent)));
            Ok::<_, Error>((outcome.ok_or(LogError::Closed)??, worker, began.elapsed()))
        };
        let (mut outcome, mut worker, took) = self.shared.lanes.run(*is_slow, work).await?;
        *is_slow = took > QUICK;
        self.shared.counters.evaluation_time_us.fetch_add(took.as_micros() as u64, Relaxed);
        if let Some(pending) = outcome.pending.take() {
            worker.publisher.confirm(pending).await?;
        }
        worker.publisher.show();
        *slot = Some(worker);
        Ok(outcome)
    }

    /// Whether a pass that began after `rollbacks` failed syncs has failed to write or to reach a bucket, which may work later.
    fn is_passing(&self, error: &LogError, rollbacks: u64) -> bool {
        let health = self.shared.log().health();
        health.rollbacks > rollbacks
            || health.flush_error.is_some()
            || matches!(error, LogError::Full(_) | LogError::Bucket { .. })
    }

    fn show(&self, state: QueryState, silence: Option<Silence>, lag_ms: Option<u64>) {
        let has_ended = !state.is_running();
        self.run.unless_halted(|| {
            self.query.view.send_if_modified(|view| {
                (view.state, view.silence, view.lag_ms) = (state, silence, lag_ms);
                has_ended
            });
            if has_ended {
                self.shared.queries_changed.send_replace(());
            }
        });
    }
}
