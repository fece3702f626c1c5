//! What to run.

use std::{num::NonZeroUsize, str::FromStr, time::Duration};

use crate::{Error, Result, Schedule, Statistic};

/// What all trials of a benchmark share.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The queues' names, at least one. Job `i` goes to queue `i % len`.
    pub queues: Vec<String>,
    /// The length of each job's first argument.
    pub payload_bytes: usize,
    /// The Sidekiq to imitate. Without one there is no heartbeat.
    pub version: Option<Version>,
    /// Whether each job costs four more commands, which real Sidekiq does not send.
    pub track_stats: bool,
    /// How long a worker holds each job.
    pub job_duration: Duration,
    /// The threads that the workers are spread over.
    pub threads: NonZeroUsize,
    /// The figures to keep of each second's job latency.
    pub statistics: Vec<Statistic>,
    /// The generator lag above which a trial is invalid.
    pub lag_max: Duration,
    /// Whether others' jobs may be deleted and consumed.
    pub allow_foreign_jobs: bool,
    /// Whether clearing empties the whole database.
    pub flush_database: bool,
}

/// The shape of a trial.
#[derive(Clone, Debug)]
pub enum Mode {
    /// Fill the queues, then time the workers until they are empty.
    Drain {
        /// Jobs in the timed drain.
        jobs: u64,
        /// Jobs in an unreported drain before it.
        warmup_jobs: u64,
        /// When to give up.
        timeout: Duration,
    },
    /// Run producers and workers together for a set time.
    Steady(Steady),
}

/// The settings of a steady-state trial.
#[derive(Clone, Debug)]
pub struct Steady {
    /// The measured time.
    pub duration: Duration,
    /// The unmeasured time before it.
    pub warmup: Duration,
    /// When jobs are due. Without a schedule, producers push as fast as `queue_depth` allows.
    pub schedule: Option<Schedule>,
    /// Without a schedule, the cap on jobs produced but not completed.
    pub queue_depth: u64,
    /// The most pushes in flight. With none, the workers run alone.
    pub producers: usize,
    /// What a push is.
    pub producer_mode: ProducerMode,
    /// Whether to leave the jobs that are already in the queues.
    pub keep_backlog: bool,
}

/// The commands of one push.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProducerMode {
    /// `SADD` and `LPUSH` in one pipeline.
    Sidekiq,
    /// `LPUSH` alone.
    Raw,
}

impl FromStr for ProducerMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "sidekiq" => Ok(Self::Sidekiq),
            "raw" => Ok(Self::Raw),
            _ => Err(Error::Usage("write sidekiq or raw".into())),
        }
    }
}

/// The releases of Sidekiq that differ on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// 6.4.
    V6_4,
    /// 6.5, which renamed the hash of busy jobs.
    V6,
    /// 7.3: RESP3, a slower heartbeat, and metrics.
    V7,
    /// 8.1: times in integer milliseconds.
    V8,
}

impl Version {
    /// The release that is imitated.
    pub fn release(self) -> &'static str {
        match self {
            Self::V6_4 => "6.4.1",
            Self::V6 => "6.5.12",
            Self::V7 => "7.3.10",
            Self::V8 => "8.1.7",
        }
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "6.4" => Ok(Self::V6_4),
            "6" | "6.5" => Ok(Self::V6),
            "7" | "7.3" => Ok(Self::V7),
            "8" | "8.1" => Ok(Self::V8),
            _ => Err(Error::Usage("write 6.4, 6, 7 or 8".into())),
        }
    }
}
