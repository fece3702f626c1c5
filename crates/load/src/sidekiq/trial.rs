//! One trial: prepare the queues, connect, run the lanes, then account for every job.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{sync::mpsc, thread, time::Duration};

use futures::stream::{self, FuturesUnordered, StreamExt, TryStreamExt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use bifrons_sidekiq::queue_key;

use super::heartbeat::{Heartbeat, Process};
use super::job::Jobs;
use super::lane::{Lane, Shared, Totals};
use super::producer::Producer;
use super::queues::Queues;
use super::target::Link;
use super::worker::Worker;
use super::{Benchmark, Event, Mode, Steady};
use crate::search::{self, Verdict};
use crate::{Error, Measurement, Pace, Pacer, Result, Schedule, Series, Window, clock, generator_fault};

/// Fewer than a server's usual listen backlog.
const CONNECTING_MAX: usize = 64;
const SATURATED_CPU_SHARE: f64 = 0.95;

/// What one trial measured. Counts and histograms cover the same window.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The number of workers.
    pub workers: usize,
    /// When jobs were due, in an open loop.
    pub schedule: Option<Schedule>,
    /// From each job's time to its pop. A job without a time is an error instead.
    pub job: Measurement,
    /// Each `BRPOP` that returned a job, from no earlier than that job's push. It counts the completed jobs.
    pub brpop: Measurement,
    /// Each confirmed push.
    pub lpush: Measurement,
    /// The producer's own lag, in an open loop.
    pub lag: Measurement,
    /// Whether a drain ran out of time.
    pub timed_out: bool,
    /// Failed commands and unreadable jobs, with those in the warm-up and the shutdown.
    pub errors: u64,
    /// The first of them.
    pub first_error: Option<String>,
    /// Jobs that Redis confirmed, no worker popped and no queue holds; `None` if the queues could not be read.
    pub lost: Option<u64>,
    /// Jobs that were seen a second time.
    pub repeated: u64,
    /// In an open loop, how many more jobs fell due in the window than were completed in it.
    pub shortfall: u64,
    /// The share of their time that workers waited for jobs to exist.
    pub idle_share: f64,
    /// The share of a processor that the busiest of this tool's threads used.
    pub cpu_share: f64,
    /// Why the figures must not be used.
    pub invalid: Option<String>,
}

impl Trial {
    /// Jobs completed in the window.
    pub fn completed(&self) -> u64 {
        self.brpop.latencies.count()
    }

    /// Whether it finished in time, without an error, and with every job seen exactly once.
    pub fn succeeded(&self) -> bool {
        !self.timed_out && self.errors == 0 && self.lost == Some(0) && self.repeated == 0
    }

    /// Whether one of this tool's threads was busy enough to have held the trial back.
    pub(super) fn is_saturated(&self) -> bool {
        self.cpu_share >= SATURATED_CPU_SHARE
    }

    /// Whether the rate was sustained. A stall at the very end raises no latency, but leaves a shortfall.
    pub(super) fn verdict(&self) -> Verdict {
        if self.invalid.is_some() {
            Verdict::GeneratorLimited
        } else if self.succeeded() && search::is_level(&self.job) && self.shortfall * 10 <= self.completed() {
            Verdict::Sustained
        } else if self.is_saturated() {
            Verdict::GeneratorLimited
        } else {
            Verdict::Overloaded
        }
    }
}

struct Measures {
    job: Series,
    brpop: Series,
    lpush: Series,
    lag: Series,
}

/// An event loop with its connections, before it is given a thread.
struct Connected<'a> {
    runtime: Runtime,
    links: Vec<Link<'a>>,
}

pub(super) fn run(
    benchmark: Benchmark,
    mode: &Mode,
    workers: usize,
    observe: &mut dyn FnMut(Event),
) -> Result<Trial> {
    let settings = benchmark.settings;
    let steady = if let Mode::Steady(steady) = mode { Some(steady) } else { None };
    let jobs = Jobs::new(settings);
    let mut queues = Queues::open(benchmark)?;
    let backlog = match steady {
        Some(Steady { keep_backlog: true, .. }) => Some(queues.keep()?),
        _ => queues.clear().map(|()| None)?,
    };
    // Connecting comes before the fill, so that too many workers are refused at once.
    let threads = settings.threads.get().min(workers);
    let shares = (0..threads).map(|thread| (workers + thread) / threads);
    let consumers = shares.map(|share| connect(benchmark, share)).collect::<Result<Vec<_>>>()?;
    let producer = match steady {
        Some(steady @ Steady { producers: 1.., .. }) => Some((connect(benchmark, 1)?, steady)),
        _ => None,
    };
    let filled = if let Mode::Drain { jobs, .. } = *mode { Some(jobs) } else { None };
    queues.fill(&jobs, filled.unwrap_or(0), Duration::ZERO, |_| {})?;
    drop(queues);

    let (keys, process) =
        (settings.queues.iter().map(|name| queue_key(name)).collect(), Process::new(settings, workers));
    let start_ns = clock::now_ns();
    let window = match mode {
        Mode::Drain { timeout, .. } => Window::starting_at(start_ns).lasting(*timeout),
        Mode::Steady(steady) => Window::starting_at(start_ns).after(steady.warmup).lasting(steady.duration),
    };
    let shared = Shared {
        benchmark,
        jobs,
        process,
        keys,
        start_ns,
        window,
        tickets: filled.map(AtomicU64::new),
        issued: AtomicU64::new(filled.unwrap_or(0)),
        completed: AtomicU64::new(0),
        errors: AtomicU64::new(0),
        first_error: Default::default(),
        ledger: Default::default(),
        foreign_queue: Default::default(),
        strays: Default::default(),
    };
    let job = Series::with_statistics(window, settings.statistics.clone());
    let measures =
        Measures { job, brpop: Series::new(window), lpush: Series::new(window), lag: Series::new(window) };
    let totals = run_lanes(&shared, &measures, consumers, producer, observe);
    check_not_aborted(&shared)?;
    let lost = audit(&shared, &totals, backlog);
    Ok(conclude(&shared, measures, &totals, steady, workers, lost))
}

fn connect(benchmark: Benchmark<'_>, count: usize) -> Result<Connected<'_>> {
    // Thousands of workers need more files than the usual soft limit. If it cannot be raised, a
    // connection fails and says so.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("start an event loop"))?;
    let links = stream::repeat_with(|| benchmark.target.link()).take(count).buffer_unordered(CONNECTING_MAX);
    Ok(Connected { links: runtime.block_on(links.try_collect())?, runtime })
}

fn run_lanes<'a>(
    shared: &'a Shared<'a>,
    measures: &Measures,
    consumers: Vec<Connected<'a>>,
    producer: Option<(Connected<'a>, &'a Steady)>,
    observe: &mut dyn FnMut(Event),
) -> Vec<Totals> {
    // Each lane holds a sender, so the receiver hears when the last one is done.
    let (running, all_ended) = mpsc::channel::<()>();
    let (beating, stop_beating) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let mut lanes = Vec::new();
        let lane_count = consumers.len();
        for (position, Connected { runtime, links }) in consumers.into_iter().enumerate() {
            let (lane, running) =
                (Lane::new(shared, measures.job.recorder(), measures.brpop.recorder()), running.clone());
            lanes.push(scope.spawn(move || {
                let numbers = (position..).step_by(lane_count);
                let workers = links
                    .into_iter()
                    .zip(numbers)
                    .map(|(link, number)| Worker { lane: &lane, link, number }.run());
                runtime.block_on(lane.drive(workers.collect::<FuturesUnordered<_>>().collect()));
                drop(running);
                lane.finish()
            }));
        }
        if let Some((Connected { runtime, mut links }, steady)) = producer
            && let Some(link) = links.pop()
        {
            let (lane, running) =
                (Lane::new(shared, measures.job.recorder(), measures.lpush.recorder()), running.clone());
            let pace = Pace { schedule: steady.schedule.clone(), ..Pace::default() };
            let pacer =
                pace.schedule.is_some().then(|| Pacer::new(pace, shared.start_ns, measures.lag.recorder()));
            lanes.push(scope.spawn(move || {
                runtime.block_on(Producer::new(&lane, link, steady).run(pacer));
                drop(running);
                lane.finish()
            }));
        }
        if let Some(version) = shared.benchmark.settings.version {
            let errors = measures.job.recorder();
            scope.spawn(move || Heartbeat::new(shared, version).run(&stop_beating, errors));
        }

        drop(running);
        let (mut second_ns, mut reported) = (shared.start_ns + clock::SECOND_NS, 0);
        while all_ended.recv_timeout(clock::until(second_ns)) == Err(mpsc::RecvTimeoutError::Timeout) {
            if second_ns <= shared.window.end_ns {
                let errors = shared.errors.load(Relaxed);
                observe(Event::Second { errors: errors - reported });
                reported = errors;
            }
            second_ns += clock::SECOND_NS;
        }
        drop(beating);
        lanes.into_iter().map(crate::join).collect()
    })
}

fn check_not_aborted(shared: &Shared) -> Result<()> {
    let strays: Vec<_> = shared.strays.lock().values().cloned().collect();
    if !strays.is_empty() {
        return Err(Error::Redis(format!(
            "workers popped jobs that this tool did not create, and Redis did not confirm their return. \
             Restore any that are missing with RPUSH and:\n{}",
            strays.join("\n")
        )));
    }
    if let Some(key) = shared.foreign_queue.get() {
        return Err(Error::ForeignJobs(format!(
            "a job that this tool did not create turned up in `{key}` and was put back"
        )));
    }
    if shared.benchmark.interrupted.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Counts the lost jobs, and renews the mark on a `backlog` that was kept.
fn audit(shared: &Shared, totals: &[Totals], backlog: Option<u64>) -> Option<u64> {
    let issued = shared.issued.load(Relaxed);
    let read_queues = || {
        let mut queues = Queues::open(shared.benchmark)?;
        queues.leftovers(shared.jobs.run, |index| shared.see([index]))?;
        match backlog {
            Some(backlog) if !shared.benchmark.settings.allow_foreign_jobs => {
                queues.mark_backlog((backlog + issued).saturating_sub(shared.completed.load(Relaxed)))
            }
            _ => Ok(()),
        }
    };
    if let Err(error) = read_queues() {
        shared.errors.fetch_add(1, Relaxed);
        shared.first_error.get_or_init(|| error.to_string());
        return None;
    }
    let mut ledger = shared.ledger.lock();
    totals.iter().flat_map(|lane| &lane.unconfirmed).for_each(|index| ledger.excuse(*index));
    Some(ledger.lost(issued))
}

fn conclude(
    shared: &Shared,
    measures: Measures,
    totals: &[Totals],
    steady: Option<&Steady>,
    workers: usize,
    lost: Option<u64>,
) -> Trial {
    let Window { start_ns, end_ns } = shared.window;
    let timed_out = steady.is_none() && totals.iter().any(|lane| lane.ended_ns >= end_ns);
    let last_completion_ns = totals.iter().map(|lane| lane.last_completion_ns).max().unwrap_or(start_ns);
    let end_ns = if steady.is_some() || timed_out { end_ns } else { last_completion_ns };
    let (job, brpop, lag) =
        (measures.job.finish(end_ns), measures.brpop.finish(end_ns), measures.lag.finish(end_ns));

    let schedule = steady.and_then(|steady| steady.schedule.clone());
    let due = schedule.as_ref().map_or(0, |schedule| {
        schedule.count_before(end_ns - shared.start_ns) - schedule.count_before(start_ns - shared.start_ns)
    });
    let idle_s = clock::seconds(totals.iter().map(|lane| lane.idle_ns / workers as i64).sum());
    Trial {
        workers,
        schedule,
        timed_out,
        errors: shared.errors.load(Relaxed),
        first_error: shared.first_error.get().cloned(),
        lost,
        repeated: shared.ledger.lock().repeated(),
        shortfall: due.saturating_sub(brpop.latencies.count()),
        idle_share: if brpop.duration_s > 0.0 { idle_s / brpop.duration_s } else { 0.0 },
        cpu_share: totals.iter().map(|lane| lane.cpu_share).fold(0.0, f64::max),
        invalid: generator_fault(&lag, shared.benchmark.settings.lag_max),
        lpush: measures.lpush.finish(end_ns),
        job,
        brpop,
        lag,
    }
}
