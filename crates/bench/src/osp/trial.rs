//! One run of OSPBench on topics of its own: the generator, an engine and the evaluator at once, and then the check.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use bifrons_load::clock::{self, MILLISECOND_NS, SECOND_NS};
use bifrons_load::osp::{
    Evaluator, FETCH_WAIT, Generated, Generator, Job, Kafka, Reference, Sample, Stage, Topics,
};
use bifrons_load::report::Run;
use bifrons_load::search::{Verdict, is_level};
use bifrons_load::usage::{Sampler, Usage};
use bifrons_load::{Measurement, Window};
use itertools::Itertools;
use serde_json::json;

use super::group::{GroupFlags, await_balance};
use super::{Cluster, add_comparison, add_evaluation, pipeline};
use crate::interrupts;
use crate::output::warn;
use crate::server::{Hosting, Server};

/// After the generator's end, outputs that are still missing are given up when none has come for this long.
/// A group takes some tens of seconds to replace a member.
const SILENCE_MAX: Duration = Duration::from_secs(45);
/// OSPBench calls a rate sustainable only below this share of the processors.
const CPU_SHARE_MAX: f64 = 0.8;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    /// `bifrons serve` with the job's SQL
    Bifrons,
    /// A consumer and a producer that do stage 0 and store nothing: the ceiling of the broker
    Bare,
}

/// In seconds from the generator's start.
#[derive(Clone, Copy)]
pub struct Timeline {
    pub warmup_s: u64,
    /// When the engine starts, unless it runs from before the generator.
    pub start_s: Option<u64>,
    /// When it is killed and started again.
    pub kill_s: Option<u64>,
}

pub struct Trial<'a> {
    pub generator: Generator,
    pub job: Job,
    pub engine: Engine,
    pub echoes: bool,
    pub timeline: Timeline,
    /// Whether a run that falls behind ends there, unchecked.
    pub may_overload: bool,
    /// Whether the producers send at once. Without append times, their usual wait would count as the engine's.
    pub is_unbuffered: bool,
    pub lag_max: Duration,
    pub cluster: &'a Cluster,
    pub hosting: &'a Hosting,
    /// How many members of a group take the place of the one server.
    pub members: Option<u16>,
    pub group: &'a GroupFlags,
}

pub struct Finding {
    pub run: Run,
    pub verdict: Verdict,
    /// Whether no check has failed.
    pub is_right: bool,
}

impl Trial<'_> {
    pub fn pipeline(&self, profile: &str) -> String {
        let usual = (FETCH_WAIT.0.to_owned(), FETCH_WAIT.1.to_owned());
        let settings =
            self.cluster.settings.iter().cloned().chain([usual]).unique_by(|(name, _)| name.clone());
        pipeline::of(self.job, self.echoes, profile, &settings.collect_vec())
    }

    /// With the size of the group before it.
    pub fn named(&self, text: String) -> String {
        match self.members {
            None => text,
            Some(1) => format!("1 member: {text}"),
            Some(members) => format!("{members} members: {text}"),
        }
    }

    pub fn run(&self) -> Result<Finding> {
        let id = format!("{:x}", clock::now_ns());
        let topics = self.cluster.topics(&format!("-{id}"));
        if self.cluster.brokers.is_none() {
            let (kafka, _cluster) = Kafka::mock(&topics, self.cluster.partitions)?;
            return self.run_on(&kafka, &topics, &id);
        }
        let kafka = self.cluster.kafka()?;
        kafka.create(&topics.all(), self.cluster.partitions)?;
        let finding = self.run_on(&kafka, &topics, &id);
        if let Err(error) = kafka.delete(&topics.all()) {
            warn(format_args!("warning: the topics that end in {id} are left: {error}"));
        }
        finding
    }

    fn run_on(&self, kafka: &Kafka, topics: &Topics, id: &str) -> Result<Finding> {
        let Self { generator, job, timeline, .. } = self;
        let kafka =
            &if self.is_unbuffered { kafka.clone().with_default("linger.ms", "0") } else { kafka.clone() };
        let sample = Sample::of(generator.rate_at(generator.volume) * generator.duration_s);
        let mut evaluator = Evaluator::new(kafka, &topics.output, sample, true)?;
        let mut worker = self.worker(kafka, topics, id)?;
        if timeline.start_s.is_none() {
            worker.start()?;
        }
        let start_ns = Generator::next_start_ns();
        let (generated, usage) = self.play(kafka, topics, start_ns, &mut worker, &mut evaluator)?;

        let whole = Window::starting_at(start_ns).lasting(Duration::from_secs(generator.duration_s));
        let window = whole.after(Duration::from_secs(timeline.warmup_s));
        let mut run = generated.to_run(self.named(format!("volume {}", generator.volume)), self.lag_max);
        let verdict = match () {
            () if run.invalid.is_some() => Verdict::GeneratorLimited,
            () if self.keeps_up(&evaluator.evaluation(window).latency, usage) => Verdict::Sustained,
            () => Verdict::Overloaded,
        };
        let mut is_right = true;
        if !self.may_overload || verdict == Verdict::Sustained {
            match Reference::read(kafka, topics, *job, sample)? {
                Some(reference) => {
                    is_right = add_comparison(&mut run, evaluator.await_all(&reference, SILENCE_MAX)?, *job)
                }
                None => {
                    run.invalid =
                        Some("the broker has deleted some input, so the output is not checked".into())
                }
            }
        }
        add_evaluation(&mut run, evaluator.evaluation(window));
        let restart_ns =
            timeline.start_s.or(timeline.kill_s).map(|second| start_ns + second.cast_signed() * SECOND_NS);
        run.add(json!({
            "members": self.members,
            "engine_cpu_percent": usage.map(|usage| usage.cpu_mean_percent.round()),
            "engine_peak_rss_mb": usage.map(|usage| usage.rss_peak_mb.round()),
            "catch_up_s": restart_ns.map(|time_ns| evaluator.catch_up_s(time_ns)),
            "verdict": self.may_overload.then_some(verdict),
        }));
        worker.finish(is_right)?;
        Ok(Finding { run, verdict, is_right })
    }

    /// Has the generator and the evaluator run on threads, while this one follows the timeline.
    fn play(
        &self,
        kafka: &Kafka,
        topics: &Topics,
        start_ns: i64,
        worker: &mut Worker,
        evaluator: &mut Evaluator,
    ) -> Result<(Generated, Option<Usage>)> {
        let (generator, Timeline { warmup_s, start_s, kill_s }) = (self.generator.clone(), self.timeline);
        let (kafka, topics) = (kafka.clone(), topics.clone());
        // A failure here must not wait for the end of the generator, so nothing joins it then.
        let sending =
            thread::spawn(move || generator.send(&kafka, &topics, start_ns, Duration::from_secs(warmup_s)));
        let is_over = AtomicBool::new(false);
        let usage = thread::scope(|scope| -> Result<_> {
            let reading = scope.spawn(|| evaluator.read_until(|_| is_over.load(Relaxed)));
            let mut follow = || {
                let restart_s = start_s.or(kill_s);
                worker.watch_until(
                    start_ns + restart_s.unwrap_or(warmup_s).cast_signed() * SECOND_NS,
                    &sending,
                )?;
                if restart_s.is_some() {
                    worker.start()?;
                }
                let sample = || Sampler::start(&worker.processes, Duration::from_millis(500));
                let sampler = (!worker.processes.is_empty()).then(sample).transpose()?;
                worker.watch_until(i64::MAX, &sending).map(|()| sampler.map(Sampler::finish))
            };
            let usage = follow();
            is_over.store(true, Relaxed);
            reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            usage
        })?;
        Ok((sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, usage))
    }

    /// OSPBench's limits of latency and processor time. They test no trend, so latency must also stay level where
    /// outputs come every second.
    fn keeps_up(&self, latency: &Measurement, usage: Option<Usage>) -> bool {
        let is_long = self.job.stage.is_long_window();
        let cores = thread::available_parallelism().map_or(1, usize::from) as f64;
        let cores =
            self.members.map_or(cores, |members| cores.min(f64::from(members) * f64::from(self.group.cores)));
        let is_flowing = latency.seconds.iter().rev().take(2).any(|second| second.summary.total_count > 0);
        latency.latencies.count() > 0
            && latency.latencies.quantile_us(0.5) < if is_long { 90_000_000 } else { 10_000_000 }
            && usage.is_none_or(|usage| usage.cpu_mean_percent < 100.0 * cores * CPU_SHARE_MAX)
            && (is_long || is_flowing && is_level(latency))
    }

    fn worker(&self, kafka: &Kafka, topics: &Topics, id: &str) -> Result<Worker> {
        if self.engine == Engine::Bare {
            let relay =
                Relay { kafka: kafka.clone(), topics: topics.clone(), echoes: self.echoes, running: None };
            return Ok(Worker { program: Program::Relay(relay), processes: Vec::new() });
        }
        let (Job { stage, lookbacks_s: [short, long], .. }, volume) = (self.job, self.generator.volume);
        let profile = format!(
            "bifrons_i{id}_e{stage}_v{volume}_b0_s{short}_l{long}_t{}",
            clock::now_ns() / MILLISECOND_NS
        );
        let pipeline = self.pipeline(&profile);
        let mut servers = match self.members {
            None => vec![Server::new(self.hosting, &pipeline)?],
            Some(members) => self.group.servers(members, self.hosting, &pipeline, id)?,
        };
        for command in servers.iter_mut().map(Server::command) {
            let variables = ["FLOWTOPIC", "SPEEDTOPIC", "OUTPUT_TOPIC"].into_iter().zip(topics.all());
            command.envs(variables).env("KAFKA_BOOTSTRAP_SERVERS", kafka.brokers());
            command.args((stage == Stage::NonIncremental).then_some("--plan=whole"));
        }
        let partitions = self.members.map(|_| self.cluster.partitions as usize);
        Ok(Worker { program: Program::Servers(servers, partitions), processes: Vec::new() })
    }
}

/// The engine under test.
struct Worker {
    program: Program,
    /// Those that it has of its own.
    processes: Vec<u32>,
}

enum Program {
    /// One server, or the members of a group with this many partitions.
    Servers(Vec<Server>, Option<usize>),
    Relay(Relay),
}

impl Worker {
    /// Starts the engine. If it runs, it is killed first, or one of its members is.
    fn start(&mut self) -> Result<()> {
        match &mut self.program {
            Program::Servers(servers, partitions) if self.processes.is_empty() => {
                self.processes = servers.iter_mut().map(Server::start).collect::<Result<_>>()?;
                partitions.map_or(Ok(()), |partitions| await_balance(servers, partitions))?;
            }
            Program::Servers(servers, _) => {
                servers[0].kill();
                self.processes[0] = servers[0].start()?;
            }
            Program::Relay(relay) => relay.start()?,
        }
        Ok(())
    }

    /// Returns at `time_ns` or at the generator's end, and fails if the engine ends before.
    fn watch_until<T>(&mut self, time_ns: i64, generator: &JoinHandle<T>) -> Result<()> {
        while clock::now_ns() < time_ns && !generator.is_finished() {
            thread::sleep(clock::until(time_ns).min(Duration::from_millis(20)));
            interrupts::check()?;
            if let Program::Servers(servers, _) = &mut self.program {
                servers.iter_mut().try_for_each(Server::check)?;
            }
        }
        Ok(())
    }

    fn finish(self, is_right: bool) -> Result<()> {
        match self.program {
            Program::Servers(servers, _) if !is_right => servers
                .iter()
                .for_each(|server| warn(format_args!("A server said:\n{}", server.log().trim_end()))),
            Program::Servers(..) => {}
            Program::Relay(mut relay) => relay.stop()?,
        }
        Ok(())
    }
}

struct Relay {
    kafka: Kafka,
    topics: Topics,
    echoes: bool,
    running: Option<(Arc<AtomicBool>, JoinHandle<bifrons_load::Result<()>>)>,
}

impl Relay {
    fn start(&mut self) -> Result<()> {
        self.stop()?;
        let (kafka, topics, echoes, stop) =
            (self.kafka.clone(), self.topics.clone(), self.echoes, Arc::default());
        self.running = Some((Arc::clone(&stop), thread::spawn(move || kafka.relay(&topics, echoes, &stop))));
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        let Some((stop, thread)) = self.running.take() else { return Ok(()) };
        stop.store(true, Relaxed);
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
