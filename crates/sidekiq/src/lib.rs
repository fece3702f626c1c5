//! What a client of Sidekiq needs, for the sink and the benchmark alike.
//!
//! A job is enqueued by adding its queue's name to the set [`QUEUES`], and pushing its [JSON](Worker::job) on the
//! left of the list [`queue_key`].

mod server;

use std::fmt::Display;

use serde_json::Value;

pub use crate::server::{CONNECT_TIMEOUT, Server};

/// The key of the set that names all queues.
pub const QUEUES: &str = "queues";

/// The key of the list that holds the queue `name`.
pub fn queue_key(name: &str) -> String {
    format!("queue:{name}")
}

/// How a job writes its times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Times {
    /// With a decimal point, which every version reads.
    Seconds,
    /// As integers, which is Sidekiq 8's own way.
    Milliseconds,
}

/// What the jobs of one class in one queue share.
#[derive(Clone, Debug)]
pub struct Worker {
    /// As JSON, like the next two.
    class: String,
    queue: String,
    retry: String,
    times: Times,
}

impl Worker {
    /// `retry` is a boolean, or the number of retries.
    pub fn new(class: &str, queue: &str, retry: &Value, times: Times) -> Self {
        let [class, queue] = [class, queue].map(|text| Value::from(text).to_string());
        Self { class, queue, retry: retry.to_string(), times }
    }

    /// The JSON of a job. Its `jid` is the low 96 bits of `id`, and `arguments` are JSON values with commas between.
    pub fn job(&self, id: u128, arguments: impl Display, created_ns: i64, enqueued_ns: i64) -> String {
        let Self { class, queue, retry, times } = self;
        let jid = id & (u128::MAX >> 32);
        let [created, enqueued] = [created_ns, enqueued_ns].map(|time_ns| {
            std::fmt::from_fn(move |out| match times {
                Times::Seconds => {
                    write!(out, "{}.{:06}", time_ns / 1_000_000_000, time_ns / 1000 % 1_000_000)
                }
                Times::Milliseconds => write!(out, "{}", time_ns / 1_000_000),
            })
        });
        format!(
            "{{\"class\":{class},\"jid\":\"{jid:024x}\",\"args\":[{arguments}],\
             \"queue\":{queue},\"retry\":{retry},\"created_at\":{created},\"enqueued_at\":{enqueued}}}"
        )
    }
}
