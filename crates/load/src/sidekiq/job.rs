//! The JSON of a job: writing this tool's, and reading anyone's.
//!
//! A `jid` is 24 hexadecimal digits. Here the first 8 are a fixed mark, the next 6 name the fill or
//! trial, and the last 10 are the job's index in it. So a job alone shows whose it is.

use bifrons_sidekiq::{Times, Worker};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Settings, Version};
use crate::clock::SECOND_NS;

pub(super) const CLASS: &str = "LoadWorker";
const MARK: u32 = 0xb1f2_045e;

/// Makes the jobs of one fill or trial.
pub(super) struct Jobs {
    pub run: u32,
    filler: String,
    queues: Vec<Worker>,
}

impl Jobs {
    pub fn new(settings: &Settings) -> Self {
        let times = if settings.version >= Some(Version::V8) { Times::Milliseconds } else { Times::Seconds };
        Self {
            run: fastrand::u32(..1 << 24),
            filler: "a".repeat(settings.payload_bytes),
            queues: settings.queues.iter().map(|name| Worker::new(CLASS, name, &1.into(), times)).collect(),
        }
    }

    /// The position of the queue that the job `index` goes to.
    pub fn queue(&self, index: u64) -> usize {
        (index % self.queues.len() as u64) as usize
    }

    /// The job `index`, which was due at `due_ns` and is pushed at `pushed_ns`.
    pub fn json(&self, index: u64, due_ns: i64, pushed_ns: i64) -> String {
        let id = u128::from(MARK) << 64 | u128::from(self.run) << 40 | u128::from(index);
        let arguments = format_args!(r#""{}",{index},{{"mike":"bob"}},{due_ns}"#, self.filler);
        self.queues[self.queue(index)].job(id, arguments, due_ns, pushed_ns)
    }
}

/// The identity of a job that this tool made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OwnId {
    pub run: u32,
    pub index: u64,
}

/// What a worker needs to know of a job. Whatever cannot be read is absent.
#[derive(Debug, Default)]
pub(super) struct Job {
    pub own: Option<OwnId>,
    /// When it was due.
    pub time_ns: Option<i64>,
    /// When it was pushed, which is later if its producer was behind.
    pub pushed_ns: Option<i64>,
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    class: Option<&'a RawValue>,
    jid: Option<&'a RawValue>,
    args: Option<Vec<&'a RawValue>>,
    enqueued_at: Option<&'a RawValue>,
}

impl Job {
    pub fn parse(json: &[u8]) -> Self {
        let Ok(fields) = serde_json::from_slice::<Fields>(json) else { return Self::default() };
        let own =
            fields.jid.map(unquoted).filter(|_| fields.class.map(unquoted) == Some(CLASS)).and_then(own_id);
        let argument_ns = fields.args.and_then(|args| args.get(3)?.get().parse::<i64>().ok());
        // Another's fourth argument is a time only if it looks like one, from 2001 on.
        let argument_ns = argument_ns.filter(|time_ns| *time_ns >= SECOND_NS * SECOND_NS);
        let enqueued_ns = fields.enqueued_at.map(unquoted).and_then(enqueued_ns);
        Self { own, time_ns: argument_ns.or(enqueued_ns), pushed_ns: argument_ns.max(enqueued_ns) }
    }
}

/// When a job was due, as Unix nanoseconds: its `args[3]` if that is such a time, else its `enqueued_at`
/// in seconds or milliseconds, as a number or a string.
pub fn job_time_ns(json: &[u8]) -> Option<i64> {
    Job::parse(json).time_ns
}

fn unquoted(value: &RawValue) -> &str {
    value.get().trim_matches('"')
}

fn own_id(jid: &str) -> Option<OwnId> {
    let id =
        u128::from_str_radix(jid, 16).ok().filter(|id| jid.len() == 24 && id >> 64 == MARK.into())? as u64;
    Some(OwnId { run: (id >> 40) as u32, index: id & ((1 << 40) - 1) })
}

fn enqueued_ns(text: &str) -> Option<i64> {
    let time: f64 = text.parse().ok()?;
    // Seconds pass 10¹¹ in the year 5138, and milliseconds did in 1973.
    let time_us = (time * if time < 1e11 { 1e6 } else { 1e3 }).round();
    (time_us as i64).checked_mul(1000).filter(|time_ns| *time_ns > 0)
}
