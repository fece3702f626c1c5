//! `osp run`: OSPBench's workloads, as one trial or a search over volumes.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use bifrons_load::osp::{Generator, Shape, Stage};
use bifrons_load::report::{Metadata, Report, Run};
use bifrons_load::search::{self, Outcome, Probe, Verdict};
use serde_json::json;

use super::group::GroupFlags;
use super::trial::{Engine, Timeline, Trial};
use super::{Cluster, JobFlags, LATENCY_NOTE, Traffic, volume, whole_seconds};
use crate::interrupts;
use crate::output::{Reports, sustainable, warn};
use crate::server::Hosting;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value = "latency")]
    workload: Workload,
    /// The volume, or that at which a search starts [default: the workload's]
    #[arg(long, alias = "data-volume", value_name = "V", env = "DATA_VOLUME", value_parser = volume())]
    volume: Option<u64>,
    /// Try these volumes in place of a search for the sustainable one
    #[arg(long, value_name = "V,…", value_delimiter = ',', value_parser = volume())]
    volumes: Vec<u64>,
    /// Of each run. Its warm-up, burst, kill and fault keep their share of it [default: the workload's]
    #[arg(long, value_name = "TIME", value_parser = whole_seconds)]
    duration: Option<u64>,
    #[arg(long, default_value = "bifrons")]
    engine: Engine,
    /// Stage 0 copies each payload to its output
    #[arg(long)]
    echo: bool,
    /// Print the SQL of the job, and run nothing
    #[arg(long)]
    print_pipeline: bool,
    #[command(flatten)]
    traffic: Traffic,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    hosting: Hosting,
    #[command(flatten)]
    group: GroupFlags,
    #[command(flatten)]
    reports: Reports,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Workload {
    /// Volume 0 for 31 minutes
    Latency,
    /// The highest volume that the engine keeps up with, over 33 minutes each
    SustainableThroughput,
    /// The same for a group of each size in --members
    Scalability,
    /// The engine starts after 5 minutes of volume 15, and runs for 10
    SingleBurst,
    /// Volume 100 every tenth second, for 31 minutes
    PeriodicBurst,
    /// The engine is killed and started again half-way through 14 minutes
    WorkerFailure,
    /// Records that are no JSON come 10 minutes into 15
    FaultyEvent,
}

impl Workload {
    /// OSPBench's volume, its minutes, and those of its warm-up. Volume 6 is three publishers at volume 0.
    fn defaults(self) -> (u64, u64, u64) {
        match self {
            Self::Latency => (0, 31, 5),
            Self::SustainableThroughput | Self::Scalability => (60, 33, 15),
            Self::SingleBurst => (15, 15, 5),
            Self::PeriodicBurst => (100, 31, 5),
            Self::WorkerFailure => (6, 14, 2),
            Self::FaultyEvent => (6, 15, 2),
        }
    }

    fn is_search(self) -> bool {
        matches!(self, Self::SustainableThroughput | Self::Scalability)
    }
}

impl Arguments {
    pub fn run(self, metadata: Metadata) -> Result<ExitCode> {
        ensure!(
            self.workload.is_search() || self.volumes.is_empty(),
            "--volumes is for --workload sustainable-throughput and scalability"
        );
        let (mut trial, sizes) = (self.trial()?, self.group_sizes()?);
        if self.print_pipeline {
            self.reports.say(trial.pipeline("bifrons").trim_end());
            return Ok(ExitCode::SUCCESS);
        }
        self.reports.prepare()?;
        interrupts::catch()?;
        let mut notes = vec![LATENCY_NOTE.to_owned()];
        if self.cluster.brokers.is_none() {
            notes.push("With no --brokers, this ran on librdkafka's mock cluster, which is no measure of a real one.".into());
            warn(&notes[1]);
        }
        let (generator, mut runs, mut is_right) = (trial.generator.clone(), Vec::new(), true);
        let mut searches = Vec::new();
        for members in sizes {
            (trial.generator, trial.members) = (generator.clone(), members);
            if let Some(outcome) = self.measure(&mut trial, &mut runs, &mut is_right)? {
                let verdict = trial.named(sustainable(&outcome, "messages/s"));
                self.reports.say(&verdict);
                notes.push(verdict);
                searches.push(json!({"members": members, "search": outcome}));
            }
        }
        let report = Report { title: format!("OSPBench, stage {}", trial.job.stage), metadata, notes, runs };
        let mut json = report.to_json();
        match self.workload {
            Workload::Scalability => json["scalability"] = searches.into(),
            _ => json["search"] = searches.pop().map(|mut only| only["search"].take()).into(),
        }
        self.reports.write(&json, &report)?;
        Ok(if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// `None` is a server by itself.
    fn group_sizes(&self) -> Result<Vec<Option<u16>>> {
        let sizes = match (self.workload, &self.group.members[..]) {
            (Workload::Scalability, []) => &[1, 2],
            (_, []) => return Ok(vec![None]),
            (Workload::Scalability, sizes) | (_, sizes @ [_]) => sizes,
            _ => bail!("several --members are for --workload scalability"),
        };
        ensure!(self.engine == Engine::Bifrons, "the bare engine has no group");
        let has_work = |&members: &u16| i32::from(members) <= self.cluster.partitions;
        ensure!(sizes.iter().all(has_work), "each member needs a partition: raise --partitions");
        Ok(sizes.iter().copied().map(Some).collect())
    }

    /// Adds the runs of one engine, and gives the outcome if they are a search.
    fn measure(
        &self,
        trial: &mut Trial,
        runs: &mut Vec<Run>,
        is_right: &mut bool,
    ) -> Result<Option<Outcome>> {
        let generator = trial.generator.clone();
        let mut attempt = |volume| {
            trial.generator.volume = volume;
            let finding = trial.run()?;
            self.reports.say_run(&finding.run);
            runs.push(finding.run);
            *is_right &= finding.is_right;
            Ok(Probe { rate: generator.rate_at(volume) as f64, verdict: finding.verdict })
        };
        Ok(match &self.volumes[..] {
            _ if !self.workload.is_search() => attempt(generator.volume).map(|_| None)?,
            [] => Some(search(&generator, attempt)?),
            volumes => Some(Outcome::of(volumes.iter().copied().map(attempt).collect::<Result<_>>()?)),
        })
    }

    fn trial(&self) -> Result<Trial<'_>> {
        let (volume, minutes, warmup_minutes) = self.workload.defaults();
        let duration_s = self.duration.unwrap_or(minutes * 60);
        let scaled_s = |minute: u64| minute * duration_s / minutes;
        let steady = Timeline { warmup_s: scaled_s(warmup_minutes), start_s: None, kill_s: None };
        let (shape, timeline) = match self.workload {
            Workload::Latency | Workload::SustainableThroughput | Workload::Scalability => {
                (Shape::Constant, steady)
            }
            Workload::SingleBurst => {
                (Shape::SingleBurst(scaled_s(5)), Timeline { start_s: Some(scaled_s(5)), ..steady })
            }
            Workload::PeriodicBurst => (Shape::PeriodicBurst, steady),
            Workload::WorkerFailure => (Shape::Constant, Timeline { kill_s: Some(scaled_s(7)), ..steady }),
            Workload::FaultyEvent => (Shape::FaultyEvent(scaled_s(10)), steady),
        };
        let mut job = self.job.job()?;
        if self.engine == Engine::Bare {
            job.stage = Stage::Ingest;
        }
        let (readings, volume) = (self.traffic.readings()?, self.volume.unwrap_or(volume));
        Ok(Trial {
            generator: Generator {
                readings,
                volume,
                publisher: 1,
                shape,
                is_flow_only: job.stage.is_long_window(),
                duration_s,
            },
            job,
            engine: self.engine,
            echoes: self.echo,
            timeline,
            may_overload: self.workload.is_search(),
            is_unbuffered: self.workload == Workload::Latency,
            lag_max: self.traffic.max_lag,
            cluster: &self.cluster,
            hosting: &self.hosting,
            members: None,
            group: &self.group,
        })
    }
}

/// Rates come in steps of a volume, so the search may ask for one volume twice.
fn search(generator: &Generator, mut attempt: impl FnMut(u64) -> Result<Probe>) -> Result<Outcome> {
    let mut probes: Vec<Probe> = Vec::new();
    search::highest_rate(generator.rate_at(generator.volume) as f64, |rate| -> Result<Verdict> {
        let volume = generator.volume_for(rate);
        if let Some(known) = probes.iter().find(|probe| probe.rate == generator.rate_at(volume) as f64) {
            return Ok(known.verdict);
        }
        let probe = attempt(volume)?;
        probes.push(probe);
        Ok(probe.verdict)
    })?;
    Ok(Outcome::of(probes))
}
