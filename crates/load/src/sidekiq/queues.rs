//! The untimed work on the queues: checking whose jobs they hold, clearing, filling and auditing.
//!
//! A backlog that is known to be this tool's has a *mark*: the key `bifrons-bench:v1:backlog:<queue>`
//! holds the queue's length and the identity of its newest job. Any push changes the newest job, so a
//! mark that still matches vouches for the queue at once. Nothing is ever deleted on a mark's word.

use std::ops::ControlFlow::{self, Break, Continue};
use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bifrons_sidekiq::{QUEUES, queue_key};
use redis::{Connection, Pipeline, cmd, pipe};

use super::Benchmark;
use super::job::{Job, Jobs, OwnId};
use crate::{Error, Result, clock};

const PIPELINE_JOBS: usize = 1000;
/// The most to send or fetch at once, unless a single job is larger.
const TRANSFER_BYTES: usize = 8 << 20;

fn mark_key(name: &str) -> String {
    format!("bifrons-bench:v1:backlog:{name}")
}

pub(super) struct Queues<'a> {
    benchmark: Benchmark<'a>,
    names: &'a [String],
    connection: Connection,
}

impl<'a> Queues<'a> {
    pub fn open(benchmark: Benchmark<'a>) -> Result<Self> {
        Ok(Self { benchmark, names: &benchmark.settings.queues, connection: benchmark.target.control()? })
    }

    /// Empties and registers the queues. If one holds another's job, none is touched.
    pub fn clear(&mut self) -> Result<()> {
        if self.benchmark.settings.flush_database {
            cmd("FLUSHDB").exec(&mut self.connection)?;
            return self.register();
        }
        let (mut delete, mut forget) = (pipe(), pipe());
        for name in self.names {
            delete.del(queue_key(name)).ignore();
            forget.srem(QUEUES, name).del(mark_key(name));
        }
        if self.benchmark.settings.allow_foreign_jobs {
            delete.exec(&mut self.connection)?;
        } else {
            self.delete_if_own(&mut delete)?;
        }
        forget.exec(&mut self.connection)?;
        self.register()
    }

    /// Reads the queues through, then runs `delete` in a transaction that any change to them cancels.
    fn delete_if_own(&mut self, delete: &mut Pipeline) -> Result<()> {
        let keys: Vec<_> = self.names.iter().map(|name| queue_key(name)).collect();
        cmd("WATCH").arg(keys).exec(&mut self.connection)?;
        for (name, length) in self.names.iter().zip(self.lengths()?) {
            self.require_own(name, length)?;
        }
        match delete.atomic().query(&mut self.connection).map_err(Error::from) {
            Ok(Some(())) => Ok(()),
            Ok(None) => {
                Err(Error::ForeignJobs("another client is using the queues, so nothing was deleted".into()))
            }
            Err(Error::Redis(reply)) if reply.starts_with("OOM") => Err(Error::Redis(
                "too full to run the transaction that guards a deletion. The queues held only this tool's \
                 jobs just now; --allow-foreign-jobs deletes them without the guard"
                    .into(),
            )),
            Err(error) => Err(error),
        }
    }

    /// Registers the queues and leaves their jobs, if those are this tool's. Returns how many there are.
    pub fn keep(&mut self) -> Result<u64> {
        let lengths = self.lengths()?;
        for (name, &length) in self.names.iter().zip(&lengths) {
            if length > 0 && !self.benchmark.settings.allow_foreign_jobs && !self.is_marked(name, length)? {
                self.require_own(name, length)?;
            }
        }
        self.register()?;
        Ok(lengths.iter().sum())
    }

    /// Pushes the jobs `0..count`, each stamped `age` before it is made, and tells `progress` how many are in.
    pub fn fill(
        &mut self,
        jobs: &Jobs,
        count: u64,
        age: Duration,
        mut progress: impl FnMut(u64),
    ) -> Result<()> {
        let keys: Vec<_> = self.names.iter().map(|name| queue_key(name)).collect();
        let step = (TRANSFER_BYTES / self.benchmark.settings.payload_bytes.max(1)).clamp(1, PIPELINE_JOBS);
        for first in (0..count).step_by(step) {
            self.check_interrupt()?;
            let (mut pushes, end) = (pipe(), count.min(first + step as u64));
            for index in first..end {
                let time_ns = clock::now_ns() - clock::nanoseconds(age);
                pushes.lpush(&keys[jobs.queue(index)], jobs.json(index, time_ns, time_ns));
            }
            pushes.exec(&mut self.connection)?;
            progress(end);
        }
        Ok(())
    }

    /// Marks the backlog as this tool's, if it holds no more than the `expected` jobs.
    pub fn mark_backlog(&mut self, expected: u64) -> Result<()> {
        let lengths = self.lengths()?;
        let is_own = lengths.iter().sum::<u64>() <= expected;
        for (name, length) in self.names.iter().zip(lengths) {
            match self.own_id_at(name, 0)?.filter(|_| is_own) {
                Some(OwnId { run, index }) => cmd("SET")
                    .arg(mark_key(name))
                    .arg(format!("{length} {run} {index}"))
                    .exec(&mut self.connection)?,
                None => cmd("DEL").arg(mark_key(name)).exec(&mut self.connection)?,
            }
        }
        Ok(())
    }

    /// Calls `found` with the index of each job of `run` that is still queued. They are the newest, so
    /// an older backlog is not read.
    pub fn leftovers(&mut self, run: u32, mut found: impl FnMut(u64)) -> Result<()> {
        for (name, length) in self.names.iter().zip(self.lengths()?) {
            let _ = self.scan(name, length, |job| {
                match job.own {
                    Some(id) if id.run == run => found(id.index),
                    Some(_) => return Break(()),
                    None => {}
                }
                Continue(())
            })?;
        }
        Ok(())
    }

    fn register(&mut self) -> Result<()> {
        let mut additions = pipe();
        for name in self.names {
            additions.sadd(QUEUES, name);
        }
        Ok(additions.exec(&mut self.connection)?)
    }

    fn lengths(&mut self) -> Result<Vec<u64>> {
        let mut lengths = pipe();
        for name in self.names {
            lengths.llen(queue_key(name));
        }
        Ok(lengths.query(&mut self.connection)?)
    }

    fn is_marked(&mut self, name: &str, length: u64) -> Result<bool> {
        let mark: Option<String> = cmd("GET").arg(mark_key(name)).query(&mut self.connection)?;
        let mark: Vec<u64> = mark.iter().flat_map(|mark| mark.split(' ')).flat_map(str::parse).collect();
        let [marked_length, run, index] = mark[..] else { return Ok(false) };
        let is_newest = |id: OwnId| (u64::from(id.run), id.index) == (run, index);
        Ok(length <= marked_length
            && self.own_id_at(name, 0)?.is_some_and(is_newest)
            && self.own_id_at(name, -1)?.is_some())
    }

    fn own_id_at(&mut self, name: &str, position: i64) -> Result<Option<OwnId>> {
        let json: Option<Vec<u8>> =
            cmd("LINDEX").arg(queue_key(name)).arg(position).query(&mut self.connection)?;
        Ok(json.and_then(|json| Job::parse(&json).own))
    }

    fn require_own(&mut self, name: &str, length: u64) -> Result<()> {
        match self.scan(name, length, |job| if job.own.is_some() { Continue(()) } else { Break(()) })? {
            Continue(()) => Ok(()),
            Break(()) => Err(Error::ForeignJobs(format!(
                "the queue `{name}` in database {} holds jobs that this tool did not create",
                self.benchmark.target.database()
            ))),
        }
    }

    /// Visits the newest `length` jobs, newest first, in reads that double up to [`TRANSFER_BYTES`].
    fn scan(
        &mut self,
        name: &str,
        length: u64,
        mut visit: impl FnMut(Job) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let (mut start, mut step) = (0, 1);
        while start < length {
            self.check_interrupt()?;
            let jobs: Vec<Vec<u8>> = cmd("LRANGE")
                .arg(queue_key(name))
                .arg(start)
                .arg(start + step - 1)
                .query(&mut self.connection)?;
            if jobs.iter().map(|json| Job::parse(json)).try_for_each(&mut visit).is_break() {
                return Ok(Break(()));
            }
            start += step;
            if jobs.iter().map(Vec::len).sum::<usize>() < TRANSFER_BYTES / 2 {
                step *= 2;
            }
        }
        Ok(Continue(()))
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.benchmark.interrupted.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}
