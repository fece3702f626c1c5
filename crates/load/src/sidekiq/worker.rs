//! One consumer: pop a job, do nothing with it, and record how long it waited.

use std::sync::atomic::Ordering::Relaxed;

use chrono::Utc;
use redis::{Cmd, Value, cmd};

use super::job::Job;
use super::lane::{Lane, Records};
use super::target::Link;
use crate::clock;

const BRPOP_TIMEOUT_S: u32 = 2;
/// With their pauses, these fit in the time that a trial has to shut down.
const PUT_BACK_ATTEMPTS: u32 = 20;

pub(super) struct Worker<'a> {
    pub lane: &'a Lane<'a>,
    pub link: Link<'a>,
    /// Its number in the trial.
    pub number: usize,
}

/// A job as it came from a queue.
struct Popped {
    key: Vec<u8>,
    json: Vec<u8>,
    asked_ns: i64,
    popped_ns: i64,
}

impl Worker<'_> {
    pub async fn run(self) {
        let shared = self.lane.shared;
        let mut turn = self.number;
        // Exactly as many pops as jobs leaves nobody blocked at the end of a drain.
        let take_ticket = || {
            shared
                .tickets
                .as_ref()
                .is_none_or(|left| left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok())
        };
        while take_ticket()
            && let Some(popped) = self.pop(&mut turn).await
        {
            let job = Job::parse(&popped.json);
            match job.own {
                Some(id) if id.run == shared.jobs.run => self.lane.see(id.index),
                None if !shared.benchmark.settings.allow_foreign_jobs => return self.put_back(&popped).await,
                _ => {}
            }
            self.perform(&popped, &job).await;
        }
    }

    /// The next job; `None` when the trial is over, or a drain finds the queues empty.
    async fn pop(&self, turn: &mut usize) -> Option<Popped> {
        let shared = self.lane.shared;
        loop {
            let (later, first) = shared.keys.split_at(*turn % shared.keys.len());
            *turn += 1;
            let mut brpop = Cmd::with_capacity(shared.keys.len() + 2, 64);
            brpop.arg("BRPOP").arg(first).arg(later).arg(BRPOP_TIMEOUT_S);
            let asked_ns = clock::now_ns();
            if shared.is_over(asked_ns) {
                return None;
            }
            match self.link.send(&brpop).await {
                Ok(Value::Nil) if shared.tickets.is_some() => return None,
                Ok(Value::Nil) => self.note_idle(asked_ns, clock::now_ns()),
                Ok(reply) => match redis::from_redis_value(reply) {
                    Ok((key, json)) => {
                        return Some(Popped { key, json, asked_ns, popped_ns: clock::now_ns() });
                    }
                    Err(error) => self.lane.count_error(&error),
                },
                Err(error) => {
                    self.lane.count_error(&error);
                    self.link.recover(&error).await;
                }
            }
        }
    }

    async fn perform(&self, popped: &Popped, job: &Job) {
        let shared = self.lane.shared;
        let (settings, process) = (shared.benchmark.settings, &shared.process);
        let Popped { asked_ns, popped_ns, .. } = *popped;
        let mut done_ns = popped_ns;
        if settings.track_stats || !settings.job_duration.is_zero() {
            self.work(popped, job.time_ns.is_some()).await;
            done_ns = clock::now_ns();
        }
        shared.completed.fetch_add(1, Relaxed);
        if job.time_ns.is_none() {
            process.failed.fetch_add(1, Relaxed);
            self.lane.count_error(&"a job has no time in args[3] or enqueued_at");
        }

        // Waiting for a job that did not exist yet says nothing about Redis.
        let servable_ns = job
            .pushed_ns
            .filter(|time_ns| *time_ns <= popped_ns)
            .map_or(asked_ns, |time_ns| time_ns.max(asked_ns));
        self.note_idle(asked_ns, servable_ns);
        let Records { job: latency, command, totals, .. } = &mut *self.lane.records.borrow_mut();
        command.record(done_ns, popped_ns - servable_ns, 1);
        if let Some(time_ns) = job.time_ns {
            latency.record(done_ns, popped_ns - time_ns, 1);
        }
        totals.last_completion_ns = done_ns;
    }

    /// Holds the job for its duration, between the commands of `--track-stats`.
    async fn work(&self, popped: &Popped, succeeds: bool) {
        let (settings, process) = (self.lane.shared.benchmark.settings, &self.lane.shared.process);
        let (thread, entry) = (format!("{:x}", self.number), busy_entry(popped));
        if settings.track_stats {
            self.send(cmd("HSET").arg(&process.work_key).arg(&thread).arg(&entry)).await;
        }
        if !settings.job_duration.is_zero() {
            process.busy.lock().insert(thread.clone(), entry);
            tokio::time::sleep(settings.job_duration).await;
            process.busy.lock().remove(&thread);
        }
        if settings.track_stats {
            self.send(cmd("HDEL").arg(&process.work_key).arg(&thread)).await;
        }
        if settings.track_stats && succeeds {
            self.send(cmd("INCR").arg("stat:processed")).await;
            self.send(cmd("INCR").arg(format!("stat:processed:{}", Utc::now().date_naive()))).await;
        }
    }

    async fn send(&self, command: &Cmd) {
        if let Err(error) = self.link.send(command).await {
            self.lane.count_error(&error);
        }
    }

    fn note_idle(&self, from_ns: i64, to_ns: i64) {
        let window = self.lane.shared.window;
        self.lane.records.borrow_mut().totals.idle_ns +=
            (to_ns.min(window.end_ns) - from_ns.max(window.start_ns)).max(0);
    }

    /// Ends the trial and returns another's job to the front of its queue, as Sidekiq does when it
    /// shuts down. Until that has succeeded, the trial's error holds the job.
    async fn put_back(&self, Popped { key, json, .. }: &Popped) {
        let shared = self.lane.shared;
        let name = String::from_utf8_lossy(key).into_owned();
        let rescue = format!("{name} {}", String::from_utf8_lossy(json));
        shared.strays.lock().insert(self.number, rescue);
        shared.foreign_queue.get_or_init(|| name);
        for _ in 0..PUT_BACK_ATTEMPTS {
            match self.link.send(cmd("RPUSH").arg(&key[..]).arg(&json[..])).await {
                Ok(_) => return drop(shared.strays.lock().remove(&self.number)),
                Err(error) => self.link.recover(&error).await,
            }
        }
    }
}

/// What Sidekiq's dashboard shows of a running job.
fn busy_entry(popped: &Popped) -> String {
    let queue = String::from_utf8_lossy(popped.key.strip_prefix(b"queue:").unwrap_or(&popped.key));
    let payload = String::from_utf8_lossy(&popped.json);
    serde_json::json!({ "queue": queue, "payload": payload, "run_at": popped.popped_ns / clock::SECOND_NS })
        .to_string()
}
