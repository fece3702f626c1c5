//! The JSON of a job: writing this tool's, and reading anyone's.
//!
//! A `jid` is 24 hexadecimal digits. Here the first 8 are a fixed mark, the next 6 name the fill or
//! trial, and the last 10 are the job's index in it. So a job alone shows whose it is.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Settings, Version};
use crate::clock::{MILLISECOND_NS, SECOND_NS};

pub(super) const CLASS: &str = "LoadWorker";
const MARK: &str = "b1f2045e";

/// Makes the jobs of one fill or trial.
pub(super) struct Jobs {
    pub run: u32,
    filler: String,
    /// As JSON strings.
    queues: Vec<String>,
    integer_times: bool,
}

impl Jobs {
    pub fn new(settings: &Settings) -> Self {
        Self {
            run: fastrand::u32(..1 << 24),
            filler: "a".repeat(settings.payload_bytes),
            queues: settings
                .queues
                .iter()
                .map(|name| serde_json::Value::from(name.as_str()).to_string())
                .collect(),
            integer_times: settings.version >= Some(Version::V8),
        }
    }

    /// The position of the queue that the job `index` goes to.
    pub fn queue(&self, index: u64) -> usize {
        (index % self.queues.len() as u64) as usize
    }

    /// The job `index`, which was due at `due_ns` and is pushed at `pushed_ns`.
    pub fn json(&self, index: u64, due_ns: i64, pushed_ns: i64) -> String {
        let Self { run, filler, .. } = self;
        let queue = &self.queues[self.queue(index)];
        // Sidekiq 8 tells seconds from milliseconds by the decimal point.
        let [created, enqueued] = [due_ns, pushed_ns].map(|time_ns| {
            if self.integer_times {
                (time_ns / MILLISECOND_NS).to_string()
            } else {
                format!("{}.{:06}", time_ns / SECOND_NS, time_ns % SECOND_NS / 1000)
            }
        });
        format!(
            "{{\"class\":\"{CLASS}\",\"jid\":\"{MARK}{run:06x}{index:010x}\",\
             \"args\":[\"{filler}\",{index},{{\"mike\":\"bob\"}},{due_ns}],\
             \"queue\":{queue},\"retry\":1,\"created_at\":{created},\"enqueued_at\":{enqueued}}}"
        )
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
    let (run, index) = jid.strip_prefix(MARK).filter(|rest| rest.len() == 16)?.split_at_checked(6)?;
    Some(OwnId { run: u32::from_str_radix(run, 16).ok()?, index: u64::from_str_radix(index, 16).ok()? })
}

fn enqueued_ns(text: &str) -> Option<i64> {
    let time: f64 = text.parse().ok()?;
    // Seconds pass 10¹¹ in the year 5138, and milliseconds did in 1973.
    let time_us = (time * if time < 1e11 { 1e6 } else { 1e3 }).round();
    (time_us as i64).checked_mul(1000).filter(|time_ns| *time_ns > 0)
}
