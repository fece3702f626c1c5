//! The work between queries: planning again, forgetting, backfill, and keeping summaries up as events arrive.
//!
//! It follows the log and is no part of a commit, so ingestion never waits for it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bifrons_engine::summaries::{Shelf, Stored, Target, is_passing};
use bifrons_engine::{Options, Span, Streams};
use bifrons_planner::{Kept, Phase};

use super::workload::REPLAN_INTERVAL;
use super::{Planning, Recompile, facts};
use crate::error::Result;
use crate::runtime::{RUNTIME, offload};

const TICK: Duration = Duration::from_millis(500);
/// A summary is looked at four times for each of its narrowest panes, but at least this often.
const PAUSE_MAX: Duration = Duration::from_secs(10);

/// The upkeep of one summary.
pub(super) struct Job {
    pub stored: Arc<Stored>,
    /// The demand, and the target of it, that builds the summary.
    demand: u128,
    target: usize,
    /// For how long its panes are kept, if they are built at ingestion time.
    maintained_ms: Option<i64>,
    /// When it was last done, at which position of the stream, and for which times.
    done: Option<(Instant, u64, Span)>,
}

impl Job {
    pub fn new(shelf: &Shelf, kept: &Kept, demand: u128, target: usize) -> Option<Self> {
        let maintained_ms = (kept.phase == Phase::Ingestion).then_some(kept.retention_ms);
        Some(Self {
            stored: shelf.get(&kept.summary, kept.size).ok()?,
            demand,
            target,
            maintained_ms,
            done: None,
        })
    }

    /// Goes on from where the same job of the plan before had got.
    pub fn resume(&mut self, before: &[Self]) {
        self.done = before.iter().find(|job| Arc::ptr_eq(&job.stored, &self.stored)).and_then(|job| job.done);
    }
}

/// Panes that are to be built.
pub(super) struct Extension {
    pub stored: Arc<Stored>,
    pub demand: u128,
    pub index: usize,
    pub times: Span,
    pub retention_ms: Option<i64>,
}

impl Extension {
    /// Builds them. A failure only means that queries read the log, so it is noted and not returned.
    pub async fn carry_out(
        &self,
        target: &Target,
        streams: &Streams,
        options: &Options,
        planning: &Weak<Planning>,
    ) {
        let newest_ms = facts::stored(streams, &self.stored.summary().shape.stream).0.until;
        // Twice the retention leaves room for a reader that reaches a little further than any has.
        let oldest_ms =
            self.retention_ms.map_or(i64::MIN, |kept_ms| newest_ms.saturating_sub(kept_ms.saturating_mul(2)));
        let outcome =
            target.extend(&self.stored, streams, self.times, oldest_ms.min(self.times.since), options).await;
        let Some(planning) = planning.upgrade() else { return };
        let cause = match outcome {
            Ok(()) if self.stored.disk_bytes() <= planning.options.disk_budget_bytes => return,
            Ok(()) => "it has outgrown the budget".to_owned(),
            Err(_) if self.stored.is_damaged() => {
                return tracing::warn!("the summary for {} is damaged, and will be built anew", target.name);
            }
            Err(error) if is_passing(&error) => return,
            Err(error) => error.to_string(),
        };
        tracing::warn!("the summary for {} is given up: {cause}", target.name);
        planning.workload.lock().demands.entry(self.demand).and_modify(|demand| demand.give_up(self.index));
    }
}

impl Planning {
    /// Starts the upkeep, unless it has begun. It ends with the store, and does not keep that open.
    pub(super) fn keep_up(self: &Arc<Self>) {
        let Some(home) = self.home.as_ref().filter(|_| self.upkeep.set(()).is_ok()) else { return };
        let (planning, snapshots) = (Arc::downgrade(self), home.snapshots.clone());
        RUNTIME.spawn(self.closed.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(TICK).await;
                let streams = Streams::from(snapshots.borrow().clone());
                let (own, seen) = (planning.clone(), streams.clone());
                let due = offload(move || Ok(own.upgrade().map(|planning| planning.due(&seen)))).await;
                for (extension, recompile, options) in due.ok().flatten().unwrap_or_default() {
                    if let Ok(Some(target)) = builder(&extension, recompile, streams.clone()).await {
                        extension.carry_out(&target, &streams, &options, &planning).await;
                    }
                }
            }
        }));
    }

    /// Plans again if it is time, and gives what is to be built.
    fn due(&self, streams: &Streams) -> Vec<(Extension, Recompile, Options)> {
        let interval = REPLAN_INTERVAL.min(self.options.forget_after);
        if self.workload.lock().planned.is_none_or(|time| time.elapsed() >= interval) {
            self.replan(streams);
            self.finished.lock().forget(self.options.forget_after);
        }
        let (workload, mut due) = (&mut *self.workload.lock(), Vec::new());
        for job in &mut workload.jobs {
            let (summary, now) = (job.stored.summary(), Instant::now());
            let Some((demand, stream)) =
                workload.demands.get(&job.demand).zip(streams.get(&summary.shape.stream))
            else {
                continue;
            };
            let newest_ms = facts::stored(streams, stream.name()).0.until;
            let times = match job.maintained_ms {
                Some(kept_ms) => Span::new(newest_ms.saturating_sub(kept_ms), newest_ms),
                None => demand.asked_of(job.target),
            };
            let pause = (Duration::from_millis(summary.layout.width_ms.cast_unsigned()) / 4).min(PAUSE_MAX);
            let is_due = job.done.filter(|_| !job.stored.is_damaged()).is_none_or(
                |(time, position, before)| match job.maintained_ms {
                    Some(_) => (position, before) != (stream.next_position(), times) && now - time >= pause,
                    None => before != times,
                },
            );
            if is_due {
                job.done = Some((now, stream.next_position(), times));
                let (stored, retention_ms) = (Arc::clone(&job.stored), job.maintained_ms);
                let extension =
                    Extension { stored, demand: job.demand, index: job.target, times, retention_ms };
                due.push((extension, Arc::clone(&demand.recompile), demand.options.clone()));
            }
        }
        due
    }
}

/// The aggregate that builds a summary, in a plan of its own, unless its streams have changed too much for that.
async fn builder(extension: &Extension, recompile: Recompile, streams: Streams) -> Result<Option<Target>> {
    let targets = offload(move || Ok(recompile(&streams)?.outline(&streams)?.targets)).await?;
    let target = targets.into_iter().nth(extension.index);
    Ok(target.filter(|target| target.shape.as_ref() == Some(&extension.stored.summary().shape)))
}
