//! The memory and processor time of some processes, sampled while a run lasts.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, Result};

/// What the processes used together. A percentage is of one core, and the system counts its time in steps of 10 ms.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Usage {
    pub samples: usize,
    pub rss_start_mb: f64,
    pub rss_end_mb: f64,
    pub rss_mean_mb: f64,
    pub rss_peak_mb: f64,
    pub cpu_mean_percent: f64,
    pub cpu_peak_percent: f64,
}

/// Samples on a thread of its own, and once more at each end of the run.
pub struct Sampler {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Vec<Sample>>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    rss_mb: f64,
    cpu_ms: u64,
}

impl Sampler {
    /// Begins to sample the processes with these ids.
    pub fn start(processes: &[u32], interval: Duration) -> Result<Self> {
        let processes: Vec<_> = processes.iter().copied().map(Pid::from_u32).collect();
        let mut system =
            System::new().map_err(|error| Error::io("list processes")(std::io::Error::other(error)))?;
        let (stop, stopped) = mpsc::channel();
        let mut samples = vec![Sample::take(&mut system, &processes)];
        let thread = thread::spawn(move || {
            loop {
                let is_over = stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
                samples.push(Sample::take(&mut system, &processes));
                if is_over {
                    return samples;
                }
            }
        });
        Ok(Self { stop, thread })
    }

    /// Ends the run.
    pub fn finish(self) -> Usage {
        drop(self.stop);
        let samples = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let [first, between @ .., last] = &samples[..] else { return Usage::default() };
        let cpu_mean_percent = last.cpu_percent_since(first);
        // The last interval may be too short to tell.
        let intervals = between.iter().zip(&samples).map(|(sample, before)| sample.cpu_percent_since(before));
        let memory = samples.iter().map(|sample| sample.rss_mb);
        Usage {
            samples: samples.len(),
            rss_start_mb: first.rss_mb,
            rss_end_mb: last.rss_mb,
            rss_mean_mb: memory.clone().sum::<f64>() / samples.len() as f64,
            rss_peak_mb: memory.fold(0.0, f64::max),
            cpu_mean_percent,
            cpu_peak_percent: intervals.fold(cpu_mean_percent, f64::max),
        }
    }
}

impl Sample {
    fn take(system: &mut System, processes: &[Pid]) -> Self {
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(processes), true, wanted);
        let found = || processes.iter().filter_map(|id| system.process(*id));
        Self {
            at: Instant::now(),
            rss_mb: found().map(sysinfo::Process::memory).sum::<u64>() as f64 / f64::from(1 << 20),
            cpu_ms: found().map(sysinfo::Process::accumulated_cpu_time).sum(),
        }
    }

    fn cpu_percent_since(&self, before: &Self) -> f64 {
        self.cpu_ms.saturating_sub(before.cpu_ms) as f64 / 10.0 / (self.at - before.at).as_secs_f64()
    }
}
