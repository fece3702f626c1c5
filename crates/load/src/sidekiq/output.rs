//! A benchmark's results as lines, as a table, as JSON and as a [`Report`].

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Map, Value, json};

use super::{Mode, Settings, Steady, Trial, Version};
use crate::report::{FORMAT_VERSION, Metadata, Report, Run};
use crate::search::{Outcome, Verdict};
use crate::text::{self, rounded};
use crate::{Measurement, Second, Summary};

/// Everything that a benchmark has found so far.
#[derive(Debug)]
pub struct Results<'a> {
    /// The label of the server.
    pub tag: String,
    /// Its URL, without the password.
    pub url: String,
    /// Where, when and how the benchmark ran.
    pub metadata: Metadata,
    /// The workload.
    pub settings: &'a Settings,
    /// The shape of the trials.
    pub mode: &'a Mode,
    /// The numbers of workers that were asked for.
    pub workers: &'a [usize],
    /// The finished trials.
    pub trials: Vec<Trial>,
    /// The finished searches, one for each number of workers.
    pub searches: Vec<Outcome>,
}

impl Results<'_> {
    /// The lines that open the output.
    pub fn header(&self) -> String {
        let workload = match self.mode {
            Mode::Drain { jobs, .. } => format!("drain of {} jobs", text::count(*jobs)),
            Mode::Steady(Steady { duration, producers: 0, .. }) => format!("workers alone for {duration:?}"),
            Mode::Steady(Steady { duration, schedule: Some(rate), .. }) => {
                format!("open loop for {duration:?}, rate {rate}")
            }
            Mode::Steady(Steady { duration, producers, queue_depth, .. }) => {
                format!(
                    "steady state for {duration:?}, {producers} producers, queue depth {}",
                    text::count(*queue_depth)
                )
            }
        };
        let shape = self
            .settings
            .version
            .map(|version| format!(", as Sidekiq {}", version.release()))
            .unwrap_or_default();
        let queues = match &self.settings.queues[..] {
            [first, _, _, .., last] => format!("{first} … {last}"),
            few => few.join(", "),
        };
        format!(
            "Tag:      {}\nServer:   {}\nWorkload: {workload}, {}-byte payload{shape}\nQueues:   {queues}\n\n{}\n",
            self.tag,
            self.url,
            self.settings.payload_bytes,
            self.latency_meaning().1
        )
    }

    /// A name and a sentence for what job latency measures in this mode.
    fn latency_meaning(&self) -> (&'static str, &'static str) {
        match self.mode {
            Mode::Drain { .. } => (
                "queue_position",
                "In a drain, job latency is only a job's place in the queue. For latency, use --rate.",
            ),
            Mode::Steady(Steady { keep_backlog: true, .. }) => (
                "backlog_age",
                "With --no-clear, job latency is the age of the backlog. Judge Redis by BRPOP and LPUSH.",
            ),
            Mode::Steady(Steady { schedule: None, .. }) => (
                "closed_loop",
                "In a closed loop, job latency is about queue depth ÷ throughput. For latency, use --rate.",
            ),
            Mode::Steady(_) => {
                ("from_scheduled_time", "Job latency is measured from the time at which each job was due.")
            }
        }
    }

    /// One line for each finished search.
    pub fn search_lines(&self) -> Vec<String> {
        let line = |(workers, outcome): (&usize, &Outcome)| match (outcome.sustainable_rate, outcome.limit) {
            (Some(rate), Some(Verdict::Overloaded)) => {
                format!("{workers} workers sustain {} jobs/s.", text::rate(rate))
            }
            (Some(rate), _) => {
                format!(
                    "{workers} workers sustain at least {} jobs/s; the generator was the limit.",
                    text::rate(rate)
                )
            }
            (None, _) => format!("{workers} workers sustained none of the rates that were tried."),
        };
        self.workers.iter().zip(&self.searches).map(line).collect()
    }

    /// The JSON of `sidekiq-benchmark`, with more fields.
    pub fn to_json(&self) -> Value {
        let Self { settings, .. } = self;
        let mut config = json!({
            "url": self.url,
            "workers": self.workers,
            "jobs_per_trial": 0,
            "queues": settings.queues,
            "warmup_jobs": 0,
            "payload_size": settings.payload_bytes,
            "sidekiq_version": settings.version.map(Version::release),
            "track_stats": settings.track_stats,
            "job_duration_s": settings.job_duration.as_secs_f64(),
            "threads": settings.threads,
        });
        let of_mode = match self.mode {
            Mode::Drain { jobs, warmup_jobs, .. } => {
                json!({ "jobs_per_trial": jobs, "warmup_jobs": warmup_jobs })
            }
            Mode::Steady(steady) => json!({
                "duration_secs": steady.duration.as_secs(),
                "warmup_secs": steady.warmup.as_secs(),
                "rate": steady.schedule.as_ref().map(ToString::to_string),
                "target_queue_depth": steady.schedule.is_none().then_some(steady.queue_depth),
                "producer_parallelism": steady.producers,
                "producer_mode": steady.producer_mode,
                "no_clear": steady.keep_backlog,
            }),
        };
        extend(&mut config, of_mode);
        let search = |(workers, outcome): (&usize, &Outcome)| {
            let mut search = json!({ "workers": workers });
            extend(&mut search, json!(outcome));
            search
        };
        json!({
            "format_version": FORMAT_VERSION,
            "tag": self.tag,
            "timestamp": self.metadata.timestamp,
            "metadata": self.metadata,
            "config": config,
            "latency_meaning": self.latency_meaning().0,
            "results": self.trials.iter().map(Trial::to_json).collect::<Vec<_>>(),
            "searches": self.workers.iter().zip(&self.searches).map(search).collect::<Vec<_>>(),
        })
    }

    /// The form that becomes CSV and HTML.
    pub fn to_report(&self) -> Report {
        let run = |trial: &Trial| {
            let series = [
                ("job_latency", &trial.job),
                ("BRPOP", &trial.brpop),
                ("LPUSH", &trial.lpush),
                ("generator_lag", &trial.lag),
            ];
            let rate = trial
                .schedule
                .as_ref()
                .filter(|_| !self.searches.is_empty())
                .map(|rate| format!(" at {rate}/s"));
            Run {
                invalid: trial.invalid.clone(),
                series: series.map(|(name, measurement)| (name, measurement.clone())).into(),
                ..Run::new(format!("{} workers{}", trial.workers, rate.unwrap_or_default()), trial.figures())
            }
        };
        Report {
            title: format!("Sidekiq on {}", self.tag),
            metadata: self.metadata.clone(),
            notes: [self.latency_meaning().1.to_owned()].into_iter().chain(self.search_lines()).collect(),
            runs: self.trials.iter().map(run).collect(),
        }
    }
}

fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

impl Trial {
    fn figures(&self) -> Value {
        json!({
            "workers": self.workers,
            "total_jobs": self.completed(),
            "duration_s": rounded(self.brpop.duration_s, 3),
            "jobs_per_sec": rounded(self.brpop.rate(), 1),
            "timed_out": self.timed_out,
            "errors": self.errors,
            "lost_jobs": self.lost,
            "repeated_jobs": self.repeated,
            "shortfall_jobs": self.shortfall,
            "worker_idle_share": rounded(self.idle_share, 3),
            "harness_cpu_share": rounded(self.cpu_share, 3),
        })
    }

    fn to_json(&self) -> Value {
        let each_second = |series: &Measurement, pick: &dyn Fn(&Second) -> u64| {
            series.seconds.iter().map(pick).collect::<Value>()
        };
        let statistics = self.job.statistics.iter().enumerate().map(|(position, statistic)| {
            (statistic.name().to_owned(), each_second(&self.job, &|second| second.statistics_us[position]))
        });
        let mut result = self.figures();
        let series = json!({
            "rate": self.schedule.as_ref().map(ToString::to_string),
            "valid": self.invalid.is_none(),
            "invalid_reason": self.invalid,
            "first_error": self.first_error,
            "throughput_per_sec": each_second(&self.brpop, &|second| second.summary.total_count),
            "errors_per_sec": each_second(&self.job, &|second| second.errors),
            "latency_per_sec_us": statistics.collect::<Map<_, _>>(),
            "latency_us": self.job.latencies.summary(),
            "brpop_latency_us": self.brpop.latencies.summary(),
            "lpush_latency_us": self.lpush.latencies.summary(),
            "generator_lag_us": self.lag.latencies.summary(),
        });
        extend(&mut result, series);
        result
    }

    /// The histograms besides job latency that have samples.
    fn details(&self) -> impl Iterator<Item = (&'static str, Summary)> {
        let details = [("BRPOP", &self.brpop), ("LPUSH", &self.lpush), ("lag", &self.lag)];
        details
            .into_iter()
            .map(|(name, series)| (name, series.latencies.summary()))
            .filter(|(_, found)| found.total_count > 0)
    }

    /// What a reader must know before using the figures.
    pub fn warnings(&self) -> Vec<String> {
        let early = self.job.latencies.negative_count();
        let busy = format!(
            "a thread of this tool used {:.0}% of a core and may be the limit; see --threads",
            self.cpu_share * 100.0
        );
        let warnings = [
            self.invalid.clone(),
            self.first_error.as_ref().map(|error| format!("the first error was: {error}")),
            (early > 0).then(|| format!("{early} jobs came before their own time, so the clocks disagree")),
            (self.shortfall * 100 > self.completed()).then(|| {
                format!(
                    "{} jobs were due but not done at the end, so they are in no histogram",
                    text::count(self.shortfall)
                )
            }),
            self.is_saturated().then_some(busy),
        ];
        warnings.into_iter().flatten().collect()
    }
}

/// The trial's line.
impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "[{:>4} workers]  {} jobs/s", self.workers, text::rate(self.brpop.rate()))?;
        if self.job.latencies.count() > 0 {
            write!(out, "  {}", text::percentiles(&self.job.latencies.summary()))?;
        }
        for (name, summary) in self.details() {
            write!(out, "  {name} p50={} p99={}", text::duration(summary.p50), text::duration(summary.p99))?;
        }
        write!(
            out,
            "  lost={} repeated={}",
            self.lost.map_or_else(|| "?".to_owned(), text::count),
            text::count(self.repeated)
        )?;
        for (_, mark) in
            [(self.timed_out, "TIMEOUT"), (self.invalid.is_some(), "INVALID")].iter().filter(|mark| mark.0)
        {
            write!(out, "  [{mark}]")?;
        }
        Ok(())
    }
}

/// A row of job latency for each trial, and under it a row for each other histogram that has samples.
pub fn summary_table(trials: &[Trial]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::UTF8_FULL_CONDENSED);
    table.set_header(["Workers", "jobs/s"].into_iter().chain(text::HEADLINE).chain(["errors"]));
    for trial in trials {
        let summary = trial.job.latencies.summary();
        let latency = if summary.total_count > 0 { text::headline(&summary) } else { Default::default() };
        let marks = [(trial.timed_out, " (timed out)"), (trial.invalid.is_some(), " (invalid)")];
        let name =
            marks.iter().filter(|mark| mark.0).fold(trial.workers.to_string(), |name, mark| name + mark.1);
        table.add_row(
            [name, text::rate(trial.brpop.rate())]
                .into_iter()
                .chain(latency)
                .chain([text::count(trial.errors)]),
        );
        for (name, summary) in trial.details() {
            table.add_row(
                [format!("  {name}"), String::new()]
                    .into_iter()
                    .chain(text::headline(&summary))
                    .chain([String::new()]),
            );
        }
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}
