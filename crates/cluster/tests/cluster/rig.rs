//! The processes of a cluster, which end with the test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use bifrons_ballista::Client;
use tempfile::TempDir;

use crate::CLUSTER;
use crate::gate::Gate;

/// Only a test that fails waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(180);

/// Dropping it kills it, as `kill -9` does.
pub struct Process {
    pub child: Child,
    lines: Mutex<mpsc::Receiver<String>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (mut child, (sender, lines)) = (command.stderr(Stdio::piped()).spawn()?, mpsc::channel());
        let errors = BufReader::new(child.stderr.take().context("a pipe")?);
        std::thread::spawn(move || {
            errors.lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)))
        });
        Ok(Self { child, lines: Mutex::new(lines) })
    }

    /// Waits for the next line of its standard error that has `words`, and gives what follows them.
    pub fn says(&self, words: &str) -> Result<String> {
        let (lines, mut others) = (self.lines.lock().expect("no reader panics"), Vec::new());
        loop {
            let line = lines.recv_timeout(TIMEOUT).with_context(|| format!("no `{words}` in {others:#?}"))?;
            match line.split_once(words) {
                Some((_, rest)) => return Ok(rest.to_owned()),
                None => others.push(line),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

/// A scheduler, and a folder for its executors.
pub struct Rig {
    pub scheduler: Process,
    pub address: String,
    /// The variables that its executors are given.
    pub env: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let scheduler =
            Process::start(Command::new(CLUSTER).args(["scheduler", "--port=0", "--log-level=info"]))?;
        Ok(Self {
            address: scheduler.says("listens on ")?,
            scheduler,
            env: Vec::new(),
            folder: tempfile::tempdir()?,
        })
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(self.address.parse().map_err(anyhow::Error::msg)?))
    }

    /// An executor with one core, once it has joined.
    pub fn executor(&self) -> Result<Process> {
        self.executor_of(&self.address)
    }

    /// The same, but the scheduler hears of only so many of its tasks.
    pub fn gated_executor(&self, reports: usize) -> Result<(Process, Gate)> {
        let gate = Gate::open(&self.address, reports)?;
        Ok((self.executor_of(&gate.address)?, gate))
    }

    /// Runs `work` on an executor that is killed when it has done a task beyond its first `reports`. The work
    /// cannot have ended by then, and another executor has joined.
    pub fn with_a_kill<T: Send>(&self, reports: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let (victim, gate) = self.gated_executor(reports)?;
        std::thread::scope(|scope| {
            let work = scope.spawn(work);
            let survivor = gate.wait().and_then(|()| self.executor());
            drop(victim);
            let outcome = work.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            survivor.map(|_| outcome)
        })
    }

    fn executor_of(&self, scheduler: &str) -> Result<Process> {
        let flags = ["executor", "--scheduler", scheduler, "--cores=1", "--log-level=info", "--work-dir"];
        let executor =
            Process::start(Command::new(CLUSTER).args(flags).arg(self.folder.path()).envs(self.env.clone()))?;
        executor.says("registration succeed")?;
        Ok(executor)
    }
}
