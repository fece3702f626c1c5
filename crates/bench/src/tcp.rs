//! `bifrons-bench tcp`. The flags keep the spelling of the generator that they come from.

use std::net::{IpAddr, Ipv4Addr};
use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::{path::PathBuf, process::ExitCode, thread, time::Duration};

use bifrons_load::report::{Metadata, Report};
use bifrons_load::tcp::{self, Listener, Progress, Ranges, Received, Sent, Source, Stream};
use bifrons_load::{Error, Pace, Payloads, Result, Schedule, Spikes, text};
use clap::value_parser;
use humantime::parse_duration;

use crate::ads;
use crate::output::{Reports, warn};

pub const STREAMS: [Stream; 2] = [Stream::Ads, Stream::Checkouts];
/// Event times are in milliseconds, so smaller batches would gain nothing.
pub const TICK: Duration = Duration::from_millis(1);
/// Where Open MPI, PMIx, MPICH and Slurm put a process's rank.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the ads query on Bifrons, and report its latency and its sustainable rate
    Run(ads::Arguments),
    /// Generate ads and checkouts, and send them once both ports have a client
    Serve(Serve),
    /// Read streams to their end, and report throughput and latency
    Client(Client),
    /// Send the records of two CSV files in batches, perhaps with spikes
    Replay(Replay),
}

#[derive(clap::Args)]
#[command(rename_all = "camelCase")]
pub struct Serve {
    /// Records per stream
    #[arg(long, alias = "record-count", value_name = "N", required_unless_present = "duration")]
    record_count: Option<NonZeroU64>,
    /// Send only the records that are due within this time, such as 30s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Ads listen on this port + 2 × rank, and checkouts on the next
    #[arg(long, alias = "ports-begin", value_name = "PORT")]
    ports_begin: NonZeroU16,
    /// This node's number [default: the rank that MPI or Slurm gives it, else 0]
    #[arg(long, value_name = "N")]
    rank: Option<u16>,
    /// Threads that make each stream's records before the run
    #[arg(long, alias = "num-threads", value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    num_threads: u16,
    /// MB/s per stream, not counting newlines; 0 is unthrottled
    #[arg(long, alias = "data-gen-rate", value_name = "MB", default_value_t = 0)]
    data_gen_rate: u32,
    /// Records/s per stream: 5000, ramp:from=1k,to=9k,over=10s, burst:base=1k,peak=9k,at=5s,for=1s or
    /// periodic:base=1k,peak=9k,every=10s,for=1s
    #[arg(long, conflicts_with = "data_gen_rate")]
    rate: Option<Schedule>,
    /// A header, then min,max for each of ad_id, user_id and cost
    #[arg(long, alias = "ad-config-file", value_name = "PATH")]
    ad_config_file: Option<PathBuf>,
    /// A header, then min,max for each of purchase_id, ad_id, user_id and value
    #[arg(long, alias = "checkout-config-file", value_name = "PATH")]
    checkout_config_file: Option<PathBuf>,
    /// Records made for each stream; a longer run repeats their values with new times
    #[arg(long = "pool", value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..=100_000_000))]
    pool_records: u64,
    /// The seed of the values
    #[arg(long, value_name = "N", default_value_t = tcp::DEFAULT_SEED)]
    seed: u64,
    #[command(flatten)]
    serving: Serving,
}

#[derive(clap::Args)]
#[command(rename_all = "camelCase")]
pub struct Replay {
    /// A CSV file of ad_id,user_id,cost and perhaps event_time
    #[arg(long, alias = "ad-source-path", value_name = "PATH")]
    ad_source_path: PathBuf,
    /// A CSV file of purchase_id,user_id,ad_id,value and perhaps event_time
    #[arg(long, alias = "checkout-source-path", value_name = "PATH")]
    checkout_source_path: PathBuf,
    /// The port of the ads
    #[arg(long, alias = "port-ad", value_name = "PORT")]
    port_ad: u16,
    /// The port of the checkouts
    #[arg(long, alias = "port-checkout", value_name = "PORT")]
    port_checkout: u16,
    /// Records per stream; a shorter file repeats [default: each file once]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// Records in a batch
    #[arg(long, alias = "data-generated-after-each-sleep", value_name = "N", default_value = "1")]
    data_generated_after_each_sleep: NonZeroU64,
    /// Milliseconds from one batch to the next; 0 is unthrottled
    #[arg(long, alias = "sleep-time", value_name = "MS", default_value_t = 0)]
    sleep_time: u32,
    /// Switch between the batch size and its multiple after this many records
    #[arg(long, alias = "spike-interval", value_name = "N", requires = "spike_magnitude")]
    spike_interval: Option<u64>,
    /// The multiple of the batch size in a spike
    #[arg(long, alias = "spike-magnitude", value_name = "N", requires = "spike_interval")]
    spike_magnitude: Option<u64>,
    /// Replace the files' event times with the times at which the records are due
    #[arg(long)]
    restamp: bool,
    #[command(flatten)]
    serving: Serving,
}

#[derive(clap::Args)]
struct Serving {
    /// The address to listen on; 0.0.0.0 is every interface
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// Leave the start of the run out of the histograms
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    warmup: Duration,
    /// Mark the run invalid if the generator's own lag passes this at p99
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = parse_duration)]
    max_lag: Duration,
    /// Print no progress
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    reports: Reports,
}

#[derive(clap::Args)]
pub struct Client {
    /// The ports to read at once. The generator starts when both of its ports have a client
    #[arg(required = true, value_name = "PORT")]
    ports: Vec<NonZeroU16>,
    /// The generator's host
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// How long to wait for the generator to listen
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    connect_timeout: Duration,
    /// Leave the start of the run out of the histogram
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    warmup: Duration,
    #[command(flatten)]
    reports: Reports,
}

impl Command {
    pub fn run(self, metadata: Metadata) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(arguments) => arguments.run(metadata),
            Self::Serve(serve) => Ok(serve.run(metadata)?),
            Self::Client(client) => Ok(client.run(metadata)?),
            Self::Replay(replay) => Ok(replay.run(metadata)?),
        }
    }
}

impl Serve {
    fn run(self, metadata: Metadata) -> Result<ExitCode> {
        let ranges = |stream, file: &Option<PathBuf>| match file {
            Some(path) => Ranges::read(stream, path),
            None => Ok(Ranges::default_for(stream)),
        };
        let ranges = [
            ranges(Stream::Ads, &self.ad_config_file)?,
            ranges(Stream::Checkouts, &self.checkout_config_file)?,
        ];
        let listeners = self.serving.listen(tcp::ports(self.ports_begin.get(), self.rank()?)?)?;
        let count = self.record_count.map(NonZeroU64::get);
        let threads = NonZeroUsize::new(self.num_threads.into()).unwrap_or(NonZeroUsize::MIN);
        let streams = ranges.map(|ranges| {
            let payloads =
                ranges.generate(self.pool_records.min(count.unwrap_or(u64::MAX)), self.seed, threads);
            let by_bytes = Schedule::Constant {
                rate: f64::from(self.data_gen_rate) * 1e6 / (payloads.mean_bytes() - 1.0),
            };
            let schedule = self.rate.clone().or((self.data_gen_rate > 0).then_some(by_bytes));
            (payloads, Pace { schedule, count, duration: self.duration, tick: TICK })
        });
        self.serving.serve("TCP generator", listeners, streams, metadata)
    }

    fn rank(&self) -> Result<u16> {
        let inherited = RANK_VARIABLES.iter().find_map(|name| Some((name, std::env::var(name).ok()?)));
        match (self.rank, inherited) {
            (None, Some((name, value))) => value
                .parse()
                .map_err(|_| Error::Usage(format!("{name} is `{value}`, which is not a rank; pass --rank"))),
            (rank, _) => Ok(rank.unwrap_or(0)),
        }
    }
}

impl Replay {
    fn run(self, metadata: Metadata) -> Result<ExitCode> {
        let spikes = self
            .spike_interval
            .zip(self.spike_magnitude)
            .filter(|(interval, magnitude)| *interval.min(magnitude) > 0);
        if spikes.is_some() && self.sleep_time == 0 {
            return Err(Error::Usage(
                "spikes need a --sleepTime, since without one nothing is throttled".into(),
            ));
        }
        let schedule = (self.sleep_time > 0).then(|| Schedule::Batches {
            size: self.data_generated_after_each_sleep.get(),
            pause: Duration::from_millis(self.sleep_time.into()),
            spikes: spikes.map(|(interval, magnitude)| Spikes { interval, magnitude }),
        });
        let read = |stream, path| {
            let payloads =
                tcp::read_records(stream, path, self.count.map_or(u64::MAX, NonZeroU64::get), self.restamp)?;
            let count = self.count.map_or(payloads.len(), NonZeroU64::get);
            if count > payloads.len() {
                warn(format_args!(
                    "warning: {} has only {} records, so they repeat",
                    path.display(),
                    payloads.len()
                ));
            }
            Ok::<_, Error>((
                payloads,
                Pace { schedule: schedule.clone(), count: Some(count), duration: None, tick: TICK },
            ))
        };
        let streams = [
            read(Stream::Ads, self.ad_source_path.as_path())?,
            read(Stream::Checkouts, self.checkout_source_path.as_path())?,
        ];
        let listeners = self.serving.listen([self.port_ad, self.port_checkout])?;
        self.serving.serve("TCP replay", listeners, streams, metadata)
    }
}

impl Serving {
    fn listen(&self, [ads, checkouts]: [u16; 2]) -> Result<[Listener; 2]> {
        self.reports.prepare()?;
        Ok([Listener::bind((self.host, ads).into())?, Listener::bind((self.host, checkouts).into())?])
    }

    fn serve(
        &self,
        title: &str,
        listeners: [Listener; 2],
        streams: [(Payloads, Pace); 2],
        metadata: Metadata,
    ) -> Result<ExitCode> {
        let mut sources = Vec::new();
        for ((stream, listener), (payloads, pace)) in STREAMS.into_iter().zip(listeners).zip(streams) {
            self.reports.say(format_args!("Port of {}: {}", stream.name(), listener.address()));
            sources.push(Source { stream, listener, payloads, pace });
        }
        let sent = tcp::serve(sources, self.warmup, |streams| {
            let describe = |Progress { stream, records, backlog }: &Progress| {
                format!(
                    "{}: {} sent, backlog {}",
                    stream.name(),
                    text::count(*records),
                    text::count(*backlog)
                )
            };
            if !self.quiet {
                warn(streams.iter().map(describe).collect::<Vec<_>>().join("; "));
            }
        })?;

        let runs: Vec<_> = sent.iter().map(|sent| sent.to_run(self.max_lag)).collect();
        for (Sent { records, bytes, writes, duration_s, .. }, run) in sent.iter().zip(&runs) {
            self.reports.say(format_args!(
                "{}: {records} records, {bytes} bytes, {} bytes per write; {duration_s:.3} s, {} records/s, {:.3} MB/s",
                run.name,
                bytes / writes.max(&1),
                text::rate(*records as f64 / duration_s),
                *bytes as f64 / 1e6 / duration_s,
            ));
            self.reports.say_latencies(run, "  ");
        }
        let note = "Send delay runs from a record's due time until the socket took it. Generator lag is the part of it \
                    that the reader did not cause.";
        let report = Report { title: title.into(), metadata, notes: vec![note.into()], runs };
        self.reports.write(&report.to_json(), &report)?;
        Ok(if sent.iter().any(|sent| sent.failure.is_some()) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

impl Client {
    fn run(self, metadata: Metadata) -> Result<ExitCode> {
        self.reports.prepare()?;
        let connect = |port: &NonZeroU16| tcp::connect(&self.host, port.get(), self.connect_timeout);
        let sockets = self.ports.iter().map(connect).collect::<Result<Vec<_>>>()?;
        let readers: Vec<_> = sockets
            .into_iter()
            .map(|socket| thread::spawn(move || tcp::receive(socket, self.warmup)))
            .collect();

        let mut runs = Vec::new();
        for (port, reader) in self.ports.iter().zip(readers) {
            let received = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let received = received.map_err(Error::io(format!("read from port {port}")))?;
            let Received { records, bytes, duration_s, .. } = received;
            if self.ports.len() > 1 {
                self.reports.say(format_args!("{}Port: {port}", if runs.is_empty() { "" } else { "\n" }));
            }
            self.reports.say(format_args!(
                "Time Duration: {duration_s:.9}s\nTotal Bytes Read: {bytes}B\nTotal Throughput: {:.9} MB/s\n\
                 Total Records: {records}\nRecord Rate: {:.1} records/s",
                received.per_second(bytes) / 1e6,
                received.per_second(records),
            ));
            let run = received.to_run(format!("port {port}"));
            self.reports.say_latencies(&run, "");
            runs.push(run);
        }
        let note = "Latency runs from a record's event_time, which is in whole milliseconds, to its arrival.";
        let report = Report { title: "TCP client".into(), metadata, notes: vec![note.into()], runs };
        self.reports.write(&report.to_json(), &report)?;
        Ok(ExitCode::SUCCESS)
    }
}
