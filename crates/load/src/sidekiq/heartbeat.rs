//! What a Sidekiq process tells Redis about itself every few seconds: counters, busy jobs, liveness
//! and, from version 7, metrics. Sidekiq's dashboard shows a trial as one such process.
//!
//! The poller that moves due jobs out of `retry` and `schedule` is left out: those jobs are others'.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{sync::mpsc, time::Duration};

use chrono::Utc;
use parking_lot::Mutex;
use redis::{Connection, Pipeline, cmd, pipe};
use serde_json::json;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::job::CLASS;
use super::lane::Shared;
use super::{Settings, Version};
use crate::{Recorder, Result, clock};

const HOUR_S: i64 = 60 * 60;
const COUNTER_TTL_S: i64 = 5 * 365 * 24 * HOUR_S;
const LIVENESS_TTL_S: i64 = 60;
/// The upper bounds of the buckets in Sidekiq's histograms of job durations. One more bucket is open.
const BUCKETS_MS: [u128; 25] = [
    20, 30, 45, 65, 100, 150, 225, 335, 500, 750, 1100, 1700, 2500, 3800, 5750, 8500, 13_000, 20_000, 30_000,
    45_000, 65_000, 100_000, 150_000, 225_000, 335_000,
];

/// The Sidekiq process that a trial stands for.
pub(super) struct Process {
    host: String,
    identity: String,
    started_s: f64,
    workers: usize,
    /// The hash of running jobs.
    pub work_key: String,
    /// The running jobs, by thread.
    pub busy: Mutex<BTreeMap<String, String>>,
    /// Completed jobs that could not be performed.
    pub failed: AtomicU64,
}

impl Process {
    pub fn new(settings: &Settings, workers: usize) -> Self {
        let host = System::host_name().unwrap_or_else(|_| "localhost".to_owned());
        let identity = format!("{host}:{}:{:012x}", std::process::id(), fastrand::u64(..1 << 48));
        let work_key = format!(
            "{identity}:{}",
            if settings.version == Some(Version::V6_4) { "workers" } else { "work" }
        );
        let started_s = clock::seconds(clock::now_ns());
        Self {
            host,
            identity,
            started_s,
            workers,
            work_key,
            busy: Mutex::default(),
            failed: AtomicU64::new(0),
        }
    }
}

/// Jobs since the start, or since the last beat. As in Sidekiq, `processed` includes `failed`.
#[derive(Clone, Copy, Default)]
struct Counts {
    processed: u64,
    failed: u64,
}

pub(super) struct Heartbeat<'a> {
    shared: &'a Shared<'a>,
    version: Version,
    connection: Option<Connection>,
    reported: Counts,
}

impl<'a> Heartbeat<'a> {
    pub fn new(shared: &'a Shared<'a>, version: Version) -> Self {
        Self { shared, version, connection: None, reported: Counts::default() }
    }

    /// Beats until the sender of `stop` is dropped, then signs off. Failures are counted in `errors`.
    pub fn run(mut self, stop: &mpsc::Receiver<()>, mut errors: Recorder) {
        let interval_s = if self.version < Version::V7 { 5 } else { 10 };
        for second in 0_u64.. {
            if second.is_multiple_of(interval_s) {
                self.attempt(Self::beat, &mut errors);
            }
            if stop.recv_timeout(Duration::from_secs(1)) != Err(mpsc::RecvTimeoutError::Timeout) {
                break;
            }
            errors.advance(clock::now_ns());
        }
        self.attempt(Self::sign_off, &mut errors);
    }

    fn attempt(&mut self, step: fn(&mut Self, &mut Connection) -> Result<()>, errors: &mut Recorder) {
        let connection = self.connection.take().map_or_else(|| self.shared.benchmark.target.control(), Ok);
        match connection.and_then(|mut connection| step(self, &mut connection).map(|()| connection)) {
            Ok(connection) => self.connection = Some(connection),
            Err(error) => self.shared.count_error(errors, &error),
        }
    }

    fn beat(&mut self, connection: &mut Connection) -> Result<()> {
        let Process { work_key, busy, .. } = &self.shared.process;
        let (counts, busy) = (self.unreported(), busy.lock().clone());
        let mut work = pipe();
        match self.version {
            Version::V6_4 => count(work.atomic(), counts),
            Version::V6 => self.send_counts(connection, pipe().atomic(), counts)?,
            _ if counts.processed > 0 => self.send_counts(connection, &mut pipe(), counts)?,
            _ => {}
        }
        work.cmd("UNLINK").arg(work_key);
        if self.version < Version::V7 {
            for (thread, entry) in &busy {
                work.hset(work_key, thread, entry);
            }
            work.expire(work_key, LIVENESS_TTL_S);
        } else {
            work.atomic();
            if !busy.is_empty() {
                work.cmd("HSET").arg(work_key).arg(&busy).expire(work_key, LIVENESS_TTL_S);
            }
        }
        work.exec(connection)?;
        if self.version == Version::V6_4 {
            self.note_reported(counts);
        }

        let asked_ns = clock::now_ns();
        cmd("PING").exec(connection)?;
        self.liveness(busy.len(), (clock::now_ns() - asked_ns) / 1000).exec(connection)?;
        self.send_metrics(connection, counts)
    }

    fn sign_off(&mut self, connection: &mut Connection) -> Result<()> {
        let counts = self.unreported();
        if counts.processed > 0 {
            self.send_counts(connection, &mut pipe(), counts)?;
        }
        self.send_metrics(connection, counts)?;
        let Process { identity, work_key, .. } = &self.shared.process;
        Ok(pipe().srem("processes", identity).cmd("UNLINK").arg(work_key).exec(connection)?)
    }

    fn unreported(&self) -> Counts {
        let failed = self.shared.process.failed.load(Relaxed) - self.reported.failed;
        Counts { failed, processed: self.shared.completed.load(Relaxed) - self.reported.processed }
    }

    fn note_reported(&mut self, counts: Counts) {
        self.reported.processed += counts.processed;
        self.reported.failed += counts.failed;
    }

    fn send_counts(
        &mut self,
        connection: &mut Connection,
        commands: &mut Pipeline,
        counts: Counts,
    ) -> Result<()> {
        count(commands, counts);
        commands.exec(connection)?;
        self.note_reported(counts);
        Ok(())
    }

    fn liveness(&self, busy: usize, round_trip_us: i64) -> Pipeline {
        let Process { identity, workers, .. } = &self.shared.process;
        let mut commands = pipe();
        commands.atomic().sadd("processes", identity).exists(identity);
        commands
            .cmd(if self.version < Version::V7 { "HMSET" } else { "HSET" })
            .arg(identity)
            .arg(("info", self.info()));
        if self.version >= Version::V8 {
            commands.arg(("concurrency", workers));
        }
        commands
            .arg(("busy", busy))
            .arg(("beat", clock::seconds(clock::now_ns())))
            .arg(("rtt_us", round_trip_us));
        commands.arg(("quiet", "false")).arg(("rss", resident_kilobytes()));
        commands.expire(identity, LIVENESS_TTL_S).cmd("RPOP").arg(format!("{identity}-signals"));
        commands
    }

    fn info(&self) -> String {
        let (process, queues) = (&self.shared.process, &self.shared.benchmark.settings.queues);
        let mut info = json!({
            "hostname": process.host,
            "started_at": process.started_s,
            "pid": std::process::id(),
            "tag": "bifrons-bench",
            "queues": queues,
            "labels": [],
            "identity": process.identity,
        });
        if self.version < Version::V8 {
            info["concurrency"] = json!(process.workers);
        }
        if self.version >= Version::V7 {
            info["weights"] = json!([queues.iter().map(|queue| (queue, 1)).collect::<BTreeMap<_, _>>()]);
            info["version"] = json!(self.version.release());
            info["embedded"] = json!(false);
        }
        info.to_string()
    }

    fn send_metrics(&self, connection: &mut Connection, Counts { processed, failed }: Counts) -> Result<()> {
        if self.version < Version::V7 || processed == 0 {
            return Ok(());
        }
        let now = Utc::now();
        let (histogram, totals) = if self.version == Version::V7 {
            (
                now.format("%d-%H:%-M").to_string(),
                vec![(now.format("j|%Y%m%d|%-H:%-M").to_string(), 8 * HOUR_S)],
            )
        } else {
            let minute = now.format("j|%y%m%d|%-H:%M").to_string();
            let ten_minutes = minute[..minute.len() - 1].to_owned();
            (now.format("%-d-%-H:%-M").to_string(), vec![(ten_minutes, 72 * HOUR_S), (minute, 8 * HOUR_S)])
        };
        let histogram = format!("{}{CLASS}-{histogram}", if self.version == Version::V7 { "" } else { "h|" });
        let (job_ms, succeeded) =
            (self.shared.benchmark.settings.job_duration.as_millis(), processed.saturating_sub(failed));
        let bucket = format!("#{}", BUCKETS_MS.partition_point(|bound_ms| *bound_ms <= job_ms));
        let mut commands = pipe();
        commands
            .cmd("BITFIELD")
            .arg(&histogram)
            .arg(&["OVERFLOW", "SAT", "INCRBY", "u16", &bucket])
            .arg(succeeded);
        commands.expire(&histogram, 8 * HOUR_S).exec(connection)?;
        for (key, ttl_s) in totals {
            let mut commands = pipe();
            commands.hincr(&key, format!("{CLASS}|ms"), succeeded.saturating_mul(job_ms as u64));
            commands.hincr(&key, format!("{CLASS}|p"), processed);
            if failed > 0 {
                commands.hincr(&key, format!("{CLASS}|f"), failed);
            }
            commands.expire(&key, ttl_s).exec(connection)?;
        }
        Ok(())
    }
}

fn count(commands: &mut Pipeline, counts: Counts) {
    for (key, count) in [("stat:processed", counts.processed), ("stat:failed", counts.failed)] {
        let dated = format!("{key}:{}", Utc::now().date_naive());
        commands.incr(key, count).incr(&dated, count).expire(&dated, COUNTER_TTL_S);
    }
}

fn resident_kilobytes() -> u64 {
    let read = || {
        let (pid, mut system) = (sysinfo::get_current_pid().ok()?, System::new().ok()?);
        let memory = ProcessRefreshKind::nothing().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
        Some(system.process(pid)?.memory() / 1024)
    };
    read().unwrap_or(0)
}
