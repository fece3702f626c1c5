//! `bifrons-bench sidekiq`.

use std::time::{Duration, Instant};
use std::{num::NonZeroUsize, process::ExitCode, thread};

use bifrons_load::report::Metadata;
use bifrons_load::sidekiq::{Benchmark, Event, Mode, ProducerMode, Results, Settings, Steady, Version};
use bifrons_load::sidekiq::{Target, TargetOptions, summary_table};
use bifrons_load::{Error, Result, Schedule, Statistic, text};
use clap::builder::{NonEmptyStringValueParser, RangedU64ValueParser};
use humantime::parse_duration;

use crate::interrupts::{self, INTERRUPTED};
use crate::output::{Reports, mark, warn};

/// A `jid` has room for 2⁴⁰ indexes.
const JOBS_MAX: u64 = 1_000_000_000_000;
const YEAR_S: u64 = 365 * 24 * 60 * 60;
/// A job's size in Redis, without its payload.
const JOB_BYTES: f64 = 200.0;
const FILL_WARNING_BYTES: f64 = 100e6;
const CLOSED_LOOP_PRODUCERS: usize = 64;
/// An open loop must not wait for replies, so it keeps in flight as much as is safe.
const OPEN_LOOP_PRODUCERS: usize = 10_000;
const OPEN_LOOP_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Consumers in each trial
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "10,50,100,200", value_parser = range::<usize>(1, 10_000))]
    workers: Vec<usize>,
    /// Jobs in each drain, or in the pre-fill
    #[arg(long, global = true, value_name = "N", default_value_t = 500_000, value_parser = range::<u64>(1, JOBS_MAX))]
    jobs: u64,
    /// Jobs in an unreported drain before each drain
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = range::<u64>(0, JOBS_MAX))]
    warmup_jobs: u64,
    /// Seconds after which a drain is given up
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = range::<u64>(1, YEAR_S))]
    timeout: u64,
    /// Threads that the workers are spread over [default: half the cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Send HSET, HDEL and two INCRs for each job, which real Sidekiq does not
    #[arg(long)]
    track_stats: bool,
    /// How long a worker holds each job, such as 5ms
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    job_duration: Duration,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    steady: SteadyState,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    reports: Reports,
    /// The label of the results; the JSON goes to sidekiq_bench_<TAG>.json unless --output is given
    /// [default: redis-<version>]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tag: Option<String>,
    /// The figures of job latency to keep for each second
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', default_value = "p50,p90,p99,p999,max")]
    latency_percentiles: Vec<Statistic>,
    /// Print no progress
    #[arg(long, global = true)]
    quiet: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Replace the queues' content with a backlog of --jobs jobs, for --no-clear or for real Sidekiq
    Prefill {
        /// Make the jobs this old, such as 3h
        #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
        age: Duration,
        /// Fill this many megabytes of jobs, instead of --jobs
        #[arg(long, value_name = "MB", conflicts_with = "jobs", value_parser = range::<u64>(1, 100_000_000))]
        megabytes: Option<u64>,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Jobs and queues")]
struct Workload {
    /// The queue's name
    #[arg(long, global = true, value_name = "NAME", default_value = "default", value_parser = NonEmptyStringValueParser::new())]
    queue: String,
    /// Spread the jobs over <NAME>_0, <NAME>_1, …
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = range::<usize>(1, 10_000))]
    num_queues: usize,
    /// The length of each job's first argument
    #[arg(long, global = true, value_name = "BYTES", default_value_t = 6, value_parser = range::<usize>(0, 64 << 20))]
    payload_size: usize,
    /// Use the protocol, job format and heartbeat of Sidekiq 6.4, 6, 7 or 8 [default: no heartbeat]
    #[arg(long, global = true, value_name = "VERSION")]
    sidekiq_version: Option<Version>,
    /// Delete and consume jobs that this tool did not create
    #[arg(long, global = true)]
    allow_foreign_jobs: bool,
    /// Empty the whole database before each trial
    #[arg(long, global = true, env = "SIDEKIQ_BENCH_ALLOW_FLUSHDB", value_parser = switch)]
    allow_flushdb: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Steady state")]
struct SteadyState {
    /// Run producers and workers together for this long, instead of a drain
    #[arg(long, value_name = "SECONDS", value_parser = range::<u64>(1, YEAR_S))]
    duration_secs: Option<u64>,
    /// Unmeasured seconds before that
    #[arg(long, value_name = "SECONDS", default_value_t = 0, requires = "duration_secs", value_parser = range::<u64>(0, YEAR_S))]
    warmup_secs: u64,
    /// Open the loop at these jobs/s: 5000, ramp:from=1k,to=9k,over=10s, burst:base=1k,peak=9k,at=5s,for=1s or
    /// periodic:base=1k,peak=9k,every=10s,for=1s
    #[arg(long, requires = "duration_secs")]
    rate: Option<Schedule>,
    /// Start at --rate, and find the highest rate at which latency does not keep rising
    #[arg(long, requires = "rate", conflicts_with = "no_clear")]
    search: bool,
    /// Mark a trial invalid if the producer's own lag passes this at p99
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = parse_duration)]
    max_lag: Duration,
    /// Without --rate, the cap on jobs produced but not completed
    #[arg(long, value_name = "N", default_value_t = 1000, conflicts_with = "rate", value_parser = range::<u64>(1, JOBS_MAX))]
    target_queue_depth: u64,
    /// Pushes in flight on the producers' one connection; 0 runs the workers alone [default: 64, or 10000 with --rate]
    #[arg(long, value_name = "N", value_parser = range::<usize>(0, 1_000_000))]
    producer_parallelism: Option<usize>,
    /// `sidekiq` sends SADD and LPUSH for each job, and `raw` only LPUSH
    #[arg(long, value_name = "MODE", default_value = "sidekiq")]
    producer_mode: ProducerMode,
    /// Keep the backlog that is in the queues
    #[arg(long, requires = "duration_secs")]
    no_clear: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
struct Server {
    /// The Redis server
    #[arg(
        long,
        global = true,
        env = "REDIS_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379/13"
    )]
    url: String,
    /// Replaces the URL's host
    #[arg(long, global = true)]
    host: Option<String>,
    /// Replaces the URL's port
    #[arg(long, global = true)]
    port: Option<u16>,
    /// Replaces the URL's database; most managed servers need 0 [default: the URL's, else 13]
    #[arg(long, global = true, value_name = "N")]
    db: Option<u32>,
    /// Replaces the URL's password
    #[arg(long, global = true, env = "REDIS_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// Use TLS
    #[arg(long, global = true, env = "REDIS_TLS", value_parser = switch)]
    tls: bool,
    /// Accept any TLS certificate
    #[arg(long, global = true, env = "REDIS_TLS_INSECURE", value_parser = switch)]
    insecure: bool,
}

fn range<T: TryFrom<u64>>(min: u64, max: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(min..=max)
}

/// A flag's value in the environment. A word that is not clearly yes must not empty a database.
fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write true or false"),
    }
}

impl Arguments {
    pub fn run(mut self, metadata: Metadata) -> Result<ExitCode> {
        let (settings, mode, target) = (self.settings(), self.mode()?, self.target()?);
        self.warn_of_risks(&target, &mode);
        let server_version = target.server_version()?;
        let benchmark = Benchmark { target: &target, settings: &settings, interrupted: &INTERRUPTED };
        if let Some(Command::Prefill { age, megabytes }) = self.command {
            let jobs = megabytes.map_or(self.jobs, |size| (size * 1_000_000).div_ceil(benchmark.job_bytes()));
            return self.prefill(benchmark, jobs, age);
        }

        let tag = self.tag.take().or(server_version.map(|version| format!("redis-{version}")));
        let is_unsafe = |character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character);
        let tag = tag.as_deref().unwrap_or("unknown").replace(is_unsafe, "-");
        self.reports.output.get_or_insert(format!("sidekiq_bench_{tag}.json").parse()?);
        self.reports.prepare()?;
        let (url, workers, trials, searches) =
            (target.to_string(), &self.workers[..], Vec::new(), Vec::new());
        let mut results =
            Results { tag, url, metadata, settings: &settings, mode: &mode, workers, trials, searches };
        self.reports.say(results.header());

        // Workers must still read the replies that they are waiting for, which may hold another's job.
        interrupts::catch()?;
        // Finished trials are reported even if a later one fails.
        let outcome = self.run_trials(benchmark, &mut results);
        if !results.trials.is_empty() {
            self.reports.say(format_args!("\n{}", summary_table(&results.trials)));
            results.search_lines().iter().for_each(|line| self.reports.say(line));
            self.reports.write(&results.to_json(), &results.to_report())?;
        }
        outcome?;
        Ok(if results.trials.iter().all(|trial| trial.succeeded()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn prefill(&self, benchmark: Benchmark, jobs: u64, age: Duration) -> Result<ExitCode> {
        if age.as_secs() > 10 * YEAR_S {
            return Err(Error::Usage("--age is at most 10 years".into()));
        }
        let megabytes = text::rate(jobs as f64 * benchmark.job_bytes() as f64 / 1e6);
        let mut told = Instant::now();
        benchmark.prefill(jobs, age, |pushed| {
            if !self.quiet && told.elapsed() >= Duration::from_secs(1) {
                warn(format_args!("{} of {} jobs", text::count(pushed), text::count(jobs)));
                told = Instant::now();
            }
        })?;
        let (jobs, target) = (text::count(jobs), benchmark.target);
        self.reports.say(format_args!("Pre-filled {jobs} jobs ({megabytes} MB) into {target}"));
        Ok(ExitCode::SUCCESS)
    }

    fn run_trials(&self, benchmark: Benchmark, results: &mut Results) -> Result<()> {
        let Results { mode, trials, searches, .. } = results;
        let mut line_is_open = false;
        let mut observe = |event: Event| match event {
            Event::Second { .. } if self.quiet => {}
            Event::Second { errors } => {
                line_is_open = true;
                mark(if errors == 0 { ".".to_owned() } else { format!("[e:{errors}]") });
            }
            Event::Finished(trial) => {
                if std::mem::take(&mut line_is_open) {
                    mark("\n");
                }
                self.reports.say(trial);
                trial.warnings().iter().for_each(|warning| warn(format_args!("warning: {warning}")));
                trials.push(trial.clone());
            }
        };
        let outcome = self.workers.iter().try_for_each(|&workers| match mode {
            Mode::Steady(steady) if self.steady.search => {
                benchmark.search(steady, workers, &mut observe).map(|outcome| searches.push(outcome))
            }
            _ => benchmark.trial(mode, workers, &mut observe).map(drop),
        });
        if line_is_open {
            mark("\n");
        }
        outcome
    }

    fn settings(&self) -> Settings {
        let Workload { queue, num_queues, .. } = &self.workload;
        let half_the_cores =
            thread::available_parallelism().ok().and_then(|cores| NonZeroUsize::new(cores.get() / 2));
        Settings {
            queues: match num_queues {
                1 => vec![queue.clone()],
                _ => (0..*num_queues).map(|number| format!("{queue}_{number}")).collect(),
            },
            payload_bytes: self.workload.payload_size,
            version: self.workload.sidekiq_version,
            track_stats: self.track_stats,
            job_duration: self.job_duration,
            threads: self.threads.or(half_the_cores).unwrap_or(NonZeroUsize::MIN),
            statistics: self.latency_percentiles.clone(),
            lag_max: self.steady.max_lag,
            allow_foreign_jobs: self.workload.allow_foreign_jobs,
            flush_database: self.workload.allow_flushdb,
        }
    }

    fn mode(&self) -> Result<Mode> {
        let steady = &self.steady;
        let Some(duration_s) = steady.duration_secs else {
            return Ok(Mode::Drain {
                jobs: self.jobs,
                warmup_jobs: self.warmup_jobs,
                timeout: Duration::from_secs(self.timeout),
            });
        };
        let producers = steady.producer_parallelism.unwrap_or(match steady.rate {
            Some(_) => OPEN_LOOP_PRODUCERS.min(OPEN_LOOP_BYTES / self.workload.payload_size.max(1)),
            None => CLOSED_LOOP_PRODUCERS,
        });
        let mistakes = [
            (self.command.is_some(), "prefill runs no trial, so it takes no --duration-secs"),
            (
                steady.no_clear && self.workload.allow_flushdb,
                "--no-clear keeps the backlog that --allow-flushdb would delete",
            ),
            (steady.rate.is_some() && producers == 0, "--rate needs a --producer-parallelism above 0"),
            (steady.search && duration_s < 3, "--search needs a --duration-secs of 3 or more to see a trend"),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|(made, _)| *made) {
            return Err(Error::Usage(mistake.into()));
        }
        Ok(Mode::Steady(Steady {
            duration: Duration::from_secs(duration_s),
            warmup: Duration::from_secs(steady.warmup_secs),
            schedule: steady.rate.clone(),
            queue_depth: steady.target_queue_depth,
            producers,
            producer_mode: steady.producer_mode,
            keep_backlog: steady.no_clear,
        }))
    }

    fn target(&self) -> Result<Target> {
        let server = &self.server;
        Target::new(TargetOptions {
            url: server.url.clone(),
            host: server.host.clone(),
            port: server.port,
            database: server.db,
            password: server.password.clone(),
            tls: server.tls,
            insecure: server.insecure,
            version: self.workload.sidekiq_version,
        })
    }

    fn warn_of_risks(&self, target: &Target, mode: &Mode) {
        if target.is_insecure() {
            warn("warning: the server's certificate is not checked");
        }
        if self.workload.allow_flushdb && target.database() == 0 {
            warn("warning: --allow-flushdb empties database 0, which most applications use");
        }
        let fill_bytes =
            self.jobs.max(self.warmup_jobs) as f64 * (JOB_BYTES + self.workload.payload_size as f64);
        if self.command.is_none() && matches!(mode, Mode::Drain { .. }) && fill_bytes > FILL_WARNING_BYTES {
            warn(format_args!(
                "warning: the fill takes about {} MB of Redis's memory",
                text::rate(fill_bytes / 1e6)
            ));
        }
    }
}
