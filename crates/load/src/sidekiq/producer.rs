//! The producers of a steady-state trial, on one multiplexed connection.
//!
//! With a schedule the loop is open: a job is stamped with the time at which it was due, however long
//! Redis has made the producers wait. Without one it is closed: they push whenever the queues are
//! shallow enough.

use std::collections::BTreeSet;
use std::{cell::RefCell, sync::atomic::Ordering::Relaxed, time::Duration};

use futures::{StreamExt, stream};
use redis::pipe;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::lane::Lane;
use super::target::Link;
use super::{ProducerMode, Steady};
use crate::{Pacer, Step, clock};

const NAP_MIN: Duration = Duration::from_micros(100);
/// Short enough to notice the end of the trial.
const NAP_MAX: Duration = Duration::from_millis(100);

pub(super) struct Producer<'a> {
    lane: &'a Lane<'a>,
    link: Link<'a>,
    steady: &'a Steady,
    /// One permit for each push that may be in flight.
    slots: Semaphore,
    in_flight: RefCell<BTreeSet<u64>>,
}

impl<'a> Producer<'a> {
    pub fn new(lane: &'a Lane<'a>, link: Link<'a>, steady: &'a Steady) -> Self {
        Self { lane, link, steady, slots: Semaphore::new(steady.producers), in_flight: RefCell::default() }
    }

    pub async fn run(self, pacer: Option<Pacer>) {
        let this = &self;
        let jobs = stream::unfold(pacer, |mut pacer| async move {
            let slot = this.free_slot(pacer.as_mut()).await?;
            let time_ns = match &mut pacer {
                Some(pacer) => this.next_due(pacer).await?,
                None => this.room_in_queues().await?,
            };
            Some(((slot, this.lane.shared.issued.fetch_add(1, Relaxed), time_ns), pacer))
        });
        self.lane
            .drive(jobs.for_each_concurrent(None, |(slot, index, time_ns)| this.push(slot, index, time_ns)))
            .await;
        self.lane.records.borrow_mut().totals.unconfirmed.extend(self.in_flight.take());
    }

    async fn free_slot(&self, pacer: Option<&mut Pacer>) -> Option<SemaphorePermit<'_>> {
        // Lets the connection send while the producers catch up on a backlog.
        tokio::task::consume_budget().await;
        match (self.slots.try_acquire(), pacer) {
            (Ok(slot), _) => Some(slot),
            (Err(_), None) => self.slots.acquire().await.ok(),
            (Err(_), Some(pacer)) => {
                // The wait is Redis's doing only while this thread has nothing to do.
                let (since_ns, since_cpu_ns) = (clock::now_ns(), clock::thread_cpu_ns());
                let slot = self.slots.acquire().await.ok();
                pacer.excuse((clock::now_ns() - since_ns) - (clock::thread_cpu_ns() - since_cpu_ns));
                slot
            }
        }
    }

    async fn next_due(&self, pacer: &mut Pacer) -> Option<i64> {
        loop {
            let now_ns = clock::now_ns();
            if self.lane.shared.is_over(now_ns) {
                return None;
            }
            match pacer.poll(now_ns, 1) {
                Step::Send(jobs) => return Some(pacer.time_ns(jobs.start)),
                Step::Wait(time_ns) => nap(clock::until(time_ns)).await,
                Step::Done => return None,
            }
        }
    }

    async fn room_in_queues(&self) -> Option<i64> {
        let shared = self.lane.shared;
        loop {
            let now_ns = clock::now_ns();
            if shared.is_over(now_ns) {
                return None;
            }
            let failed = self.lane.records.borrow().totals.unconfirmed.len() as u64;
            let gone = shared.completed.load(Relaxed) + failed;
            if shared.issued.load(Relaxed).saturating_sub(gone) < self.steady.queue_depth {
                return Some(now_ns);
            }
            nap(NAP_MIN).await;
        }
    }

    async fn push(&self, _slot: SemaphorePermit<'_>, index: u64, time_ns: i64) {
        let shared = self.lane.shared;
        let queue = shared.jobs.queue(index);
        let mut commands = pipe();
        if self.steady.producer_mode == ProducerMode::Sidekiq {
            commands.sadd(bifrons_sidekiq::QUEUES, &shared.benchmark.settings.queues[queue]);
        }
        commands.lpush(&shared.keys[queue], shared.jobs.json(index, time_ns, clock::now_ns()));

        self.in_flight.borrow_mut().insert(index);
        let sent_ns = clock::now_ns();
        let result = self.link.send_all(&commands).await;
        let now_ns = clock::now_ns();
        self.in_flight.borrow_mut().remove(&index);
        match result {
            Ok(()) => self.lane.records.borrow_mut().command.record(now_ns, now_ns - sent_ns, 1),
            Err(error) => {
                self.lane.records.borrow_mut().totals.unconfirmed.push(index);
                self.lane.count_error(&error);
                self.link.recover(&error).await;
            }
        }
    }
}

/// Sleeps on a helper thread, because the runtime's timer rounds up to whole milliseconds.
async fn nap(duration: Duration) {
    // It fails only if the runtime is shutting down.
    let _ = tokio::task::spawn_blocking(move || std::thread::sleep(duration.clamp(NAP_MIN, NAP_MAX))).await;
}
