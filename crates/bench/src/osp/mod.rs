//! `bifrons-bench osp`. The variables are those of OSPBench.

mod group;
mod pipeline;
mod run;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bifrons_load::osp::{
    Comparison, Evaluation, Evaluator, Generator, Job, Kafka, Readings, Reference, Sample, Shape, Stage,
    Topics,
};
use bifrons_load::report::{Metadata, Report, Run};
use bifrons_load::text;
use clap::value_parser;
use humantime::parse_duration;
use serde_json::json;

use crate::output::{Reports, say};

/// The time of the first record in files: 2024-01-01.
const FILES_START_MS: i64 = 1_704_067_200_000;
const LATENCY_NOTE: &str = "Latency runs from the time of an output's latest input to the time at which the broker \
                            appended the output, or else to the clock that the run names. Both are whole milliseconds.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send road traffic to Kafka, or write it to files
    Generate(Generate),
    /// Run a workload on Bifrons: generator, pipeline and evaluator
    Run(run::Arguments),
    /// Time and check what any engine has written to the output topic
    Evaluate(Evaluate),
}

impl Command {
    pub fn run(self, metadata: Metadata) -> Result<ExitCode> {
        match self {
            Self::Generate(generate) => generate.run(metadata),
            Self::Run(arguments) => arguments.run(metadata),
            Self::Evaluate(evaluate) => evaluate.run(metadata),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
struct Cluster {
    /// The brokers, as host:port,…
    #[arg(long, alias = "bootstrap-servers", value_name = "LIST", env = "KAFKA_BOOTSTRAP_SERVERS")]
    brokers: Option<String>,
    /// A setting of librdkafka, for every client
    #[arg(short = 'X', value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    #[arg(long, value_name = "NAME", env = "FLOWTOPIC", default_value = "ndwflow")]
    flow_topic: String,
    #[arg(long, value_name = "NAME", env = "SPEEDTOPIC", default_value = "ndwspeed")]
    speed_topic: String,
    #[arg(long, value_name = "NAME", env = "OUTPUT_TOPIC", default_value = "metrics")]
    output_topic: String,
    /// Of each topic that has to be created
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(i32).range(1..=10_000))]
    partitions: i32,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

impl Cluster {
    fn kafka(&self) -> Result<Kafka> {
        let brokers =
            self.brokers.clone().context("name the brokers with --brokers or KAFKA_BOOTSTRAP_SERVERS")?;
        Ok(Kafka::new(brokers, self.settings.clone()))
    }

    fn topics(&self, suffix: &str) -> Topics {
        let [flow, speed, output] =
            [&self.flow_topic, &self.speed_topic, &self.output_topic].map(|name| name.clone() + suffix);
        Topics { flow, speed, output }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The job")]
struct JobFlags {
    /// The last stage: 0 to 6, 100 or 101
    #[arg(long, alias = "last-stage", value_name = "N", env = "LAST_STAGE", default_value = "3")]
    stage: Stage,
    /// How flow and speed are joined
    #[arg(long, value_parser = ["interval", "tumbling"], default_value = "interval")]
    join: String,
    /// In seconds, of stages 4 and 6
    #[arg(long, value_name = "S", default_value_t = 1, value_parser = value_parser!(i64).range(1..=3600))]
    short_lookback: i64,
    #[arg(long, value_name = "S", default_value_t = 2, value_parser = value_parser!(i64).range(1..=3600))]
    long_lookback: i64,
    /// Of stages 100 and 101
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = whole_seconds)]
    window: u64,
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = whole_seconds)]
    slide: u64,
}

fn whole_seconds(text: &str) -> Result<u64, &'static str> {
    let time = parse_duration(text).ok().filter(|time| time.subsec_nanos() == 0).map(|time| time.as_secs());
    time.filter(|seconds| (1..=7 * 86_400).contains(seconds))
        .ok_or("write whole seconds from 1s to 7d, such as 30s or 5m")
}

impl JobFlags {
    fn job(&self) -> Result<Job> {
        ensure!(self.short_lookback <= self.long_lookback, "the short lookback is longer than the long one");
        Ok(Job {
            stage: self.stage,
            has_tumbling_join: self.join == "tumbling",
            lookbacks_s: [self.short_lookback, self.long_lookback],
            window_s: self.window.cast_signed(),
            slide_s: self.slide.cast_signed(),
        })
    }
}

#[derive(clap::Args)]
struct Traffic {
    /// An NDW file of OSPBench, perhaps gzipped [default: made-up readings of the same shape]
    #[arg(long, value_name = "FILE")]
    ndw: Option<PathBuf>,
    /// Mark a run invalid if the generator's own lag passes this at p99
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_duration)]
    max_lag: Duration,
}

impl Traffic {
    fn readings(&self) -> Result<Readings> {
        Ok(self.ndw.as_deref().map_or_else(|| Ok(Readings::synthetic()), Readings::read)?)
    }
}

fn volume() -> impl clap::builder::TypedValueParser<Value = u64> {
    value_parser!(u64).range(..=100_000)
}

#[derive(clap::Args)]
pub struct Generate {
    #[arg(long, env = "MODE", default_value = "constant-rate")]
    mode: Mode,
    /// Each three more add 360 keys and 1,140 messages a second
    #[arg(long, alias = "data-volume", value_name = "V", env = "DATA_VOLUME", default_value_t = 1, value_parser = volume())]
    volume: u64,
    /// Keeps the keys of several generators apart
    #[arg(long, alias = "publisher-nb", value_name = "N", env = "PUBLISHER_NB", default_value_t = 1)]
    publisher: u32,
    /// From 100 up, no speeds are sent
    #[arg(long, alias = "last-stage", value_name = "N", env = "LAST_STAGE", default_value = "3")]
    stage: Stage,
    #[arg(long, value_name = "TIME", default_value = "31m", value_parser = whole_seconds)]
    duration: u64,
    /// When the single burst ends, or the faulty event comes [default: 5m, 10m]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    at: Option<u64>,
    /// Write flow.jsonl and speed.jsonl into this folder at once, in place of sending
    #[arg(long, value_name = "DIR")]
    files: Option<PathBuf>,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    reports: Reports,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Also latency-constant-rate, worker-failure and master-failure
    #[value(aliases = ["latency-constant-rate", "worker-failure", "master-failure"])]
    ConstantRate,
    /// Volume 0 after a while
    SingleBurst,
    /// Volume 0 but for every tenth second, which is sent unpaced
    PeriodicBurst,
    /// One second of records that are no JSON
    FaultyEvent,
}

impl Generate {
    fn run(self, metadata: Metadata) -> Result<ExitCode> {
        let shape = match self.mode {
            Mode::ConstantRate => Shape::Constant,
            Mode::SingleBurst => Shape::SingleBurst(self.at.unwrap_or(300)),
            Mode::PeriodicBurst => Shape::PeriodicBurst,
            Mode::FaultyEvent => Shape::FaultyEvent(self.at.unwrap_or(600)),
        };
        let (readings, is_flow_only) = (self.traffic.readings()?, self.stage.is_long_window());
        let Self { volume, publisher, duration: duration_s, .. } = self;
        let generator = Generator { readings, volume, publisher, shape, is_flow_only, duration_s };
        if let Some(folder) = &self.files {
            let lines = generator.write(folder, FILES_START_MS)?;
            say(format_args!("Wrote {} messages to {}", text::count(lines), folder.display()));
            return Ok(ExitCode::SUCCESS);
        }
        self.reports.prepare()?;
        let (kafka, topics) = (self.cluster.kafka()?, self.cluster.topics(""));
        kafka.create(&topics.all(), self.cluster.partitions)?;
        let generated = generator.send(&kafka, &topics, Generator::next_start_ns(), Duration::ZERO)?;
        let runs = vec![generated.to_run(format!("volume {volume}"), self.traffic.max_lag)];
        self.reports.say_run(&runs[0]);
        let report = Report { title: "OSPBench generator".into(), metadata, notes: Vec::new(), runs };
        self.reports.write(&report.to_json(), &report)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Evaluate {
    /// Leave out this much after the first output
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    warmup: Option<u64>,
    /// Stop when nothing has come for this long
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    idle: Duration,
    /// The run is still to come: wait for its first output, and without append times use those of arrival
    #[arg(long)]
    follow: bool,
    /// Also read the input topics, and fail unless the output of the job is complete
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    reports: Reports,
}

impl Evaluate {
    fn run(self, metadata: Metadata) -> Result<ExitCode> {
        self.reports.prepare()?;
        let (kafka, topics, job) = (self.cluster.kafka()?, self.cluster.topics(""), self.job.job()?);
        ensure!(!(self.check && self.follow), "--check sizes its sample by the input, so run it afterwards");
        let sample = if self.check { Sample::of_topics(&kafka, &topics)? } else { Sample::NONE };
        let mut evaluator = Evaluator::new(&kafka, &topics.output, sample, self.follow)?;
        evaluator.read_until(|silence| !self.follow || silence.is_zero())?;
        evaluator.read_until(|silence| silence >= self.idle)?;
        let span = evaluator
            .span()
            .with_context(|| format!("{} has no record with a publishTimestamp", topics.output))?;
        let mut run = Run::new(&topics.output, json!({}));
        add_evaluation(
            &mut run,
            evaluator.evaluation(span.after(Duration::from_secs(self.warmup.unwrap_or(0)))),
        );
        let mut is_right = true;
        if self.check {
            let reference = Reference::read(&kafka, &topics, job, sample)?
                .context("the broker has deleted some input")?;
            is_right = add_comparison(&mut run, reference.compare(&evaluator), job);
        }
        self.reports.say_run(&run);
        let report =
            Report { title: "OSPBench".into(), metadata, notes: vec![LATENCY_NOTE.into()], runs: vec![run] };
        self.reports.write(&report.to_json(), &report)?;
        Ok(if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn add_evaluation(run: &mut Run, evaluation: Evaluation) {
    run.add(evaluation.figures);
    run.series.insert(0, ("latency", evaluation.latency));
}

/// Says whether the output is right. Only a window can be revised, so other stages must give nothing unexpected.
fn add_comparison(run: &mut Run, comparison: Comparison, job: Job) -> bool {
    let Comparison { checked, missing, unexpected, .. } = comparison;
    let has_windows = job.stage > Stage::Join || job.stage == Stage::Join && job.has_tumbling_join;
    run.add(json!(comparison));
    let fault = match () {
        () if checked == 0 => Some("the run is too short for any output to be due".into()),
        () if missing > 0 => Some(format!("{missing} of {checked} checked outputs are missing or wrong")),
        () if unexpected > 0 && !has_windows => Some(format!("{unexpected} outputs come from no input")),
        () => None,
    };
    run.invalid = fault.clone().or(run.invalid.take());
    fault.is_none()
}
