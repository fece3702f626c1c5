//! `bifrons replay`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bifrons::input::InputFormat;
use bifrons_connect::replay::{self, Layout, Pace, Playback, Recording, Target};
use bifrons_connect::{MqttBroker, MqttVersion, Options, Secret};
use clap::Args;
use miette::{IntoDiagnostic, Result, bail};
use tokio_util::sync::CancellationToken;

use crate::inputs::count;
use crate::progress::Progress;
use crate::remote::Credentials;
use crate::signals::Interruptions;
use crate::table_flags::TableFlags;

pub const EXAMPLES: &str = "\
Examples:
  bifrons replay traffic.nq --to http://localhost:8080/api/streams/traffic --rate 1000
  bifrons replay traffic.nq.gz --to mqtt://broker.example/traffic --shift-to-now --loop
  bifrons replay traffic.csv --to kafka://broker.example:9092/traffic --key road --rate 0

A broker's password is read from BIFRONS_MQTT_PASSWORD or BIFRONS_KAFKA_PASSWORD.";

/// That of Janus's `stream_bus_cli`.
const DEFAULT_RATE: f64 = 64.0;

#[derive(Args)]
pub struct Replay {
    /// Event lines, or a table whose rows are sent as JSON, or - for standard input; plain, gzip or zstd
    #[arg(value_name = "PATH", required_unless_present = "input")]
    path: Option<PathBuf>,
    /// A server (http[s]://HOST:PORT[/api/streams/NAME]) or a broker (mqtt[s]://[USER@]HOST[:PORT][/TOPIC],
    /// kafka[s]://HOST:PORT[/TOPIC])
    #[arg(long, value_name = "URL", conflicts_with_all = ["mqtt_host", "mqtt_port"])]
    to: Option<String>,
    /// Topics or streams, each of which gets every event [default: the one in the URL, or else sensors]
    #[arg(short, long, value_name = "NAME,…", value_delimiter = ',')]
    topics: Vec<String>,
    /// Events a second, or 0 for as many as are taken [default: 64]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    rate: Option<f64>,
    /// Keep to the file's own timing, this many times faster [default with --shift-to-now: 1]
    #[arg(long, value_name = "FACTOR", conflicts_with = "rate", allow_negative_numbers = true)]
    speed: Option<f64>,
    /// Start over at the end, with the times advanced, until Ctrl-C
    #[arg(long = "loop", visible_alias = "loop-file")]
    loops: bool,
    /// Move all timestamps by the same amount, so that the earliest is now
    #[arg(long)]
    shift_to_now: bool,
    /// Write the time of sending into each line that has no timestamp
    #[arg(long)]
    add_timestamps: bool,
    /// The format of the file: events, csv, json or parquet [default: by extension]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten, next_help_heading = "Tables")]
    table: TableFlags,
    #[command(flatten)]
    brokers: Brokers,
    #[command(flatten)]
    janus: StreamBus,
}

#[derive(Args)]
#[command(next_help_heading = "Brokers")]
struct Brokers {
    /// The column that gives each Kafka record its key
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,
    /// An option of a Kafka connection, such as username=ann, or a property of librdkafka
    #[arg(short = 'X', long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,
    /// The version of MQTT: 5 or 3.1.1
    #[arg(long, value_name = "VERSION", default_value = "5")]
    mqtt_version: MqttVersion,
    /// The certificates to trust in place of the system's, in PEM
    #[arg(long, value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// The client's certificate, in PEM
    #[arg(long, value_name = "PATH", requires = "key_file")]
    certificate_file: Option<PathBuf>,
    /// The client's private key, in PEM
    #[arg(long, value_name = "PATH", requires = "certificate_file")]
    key_file: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "As in Janus's stream_bus_cli")]
struct StreamBus {
    /// The same as PATH
    #[arg(short, long, value_name = "PATH", conflicts_with = "path")]
    input: Option<PathBuf>,
    /// The kind of broker: mqtt
    #[arg(short, long, value_name = "KIND")]
    broker: Option<String>,
    /// The broker's host, in place of --to [default with --mqtt-port: localhost]
    #[arg(long, value_name = "HOST")]
    mqtt_host: Option<String>,
    /// The broker's port [default with --mqtt-host: 1883]
    #[arg(long, value_name = "PORT")]
    mqtt_port: Option<u16>,
    #[arg(long, hide = true)]
    storage_path: Option<PathBuf>,
}

impl Replay {
    pub fn replay(self) -> Result<()> {
        let target = self.target()?;
        let playback = Playback {
            pace: Pace::choose(self.rate, self.speed, self.shift_to_now, DEFAULT_RATE)?,
            loops: self.loops,
            adds_timestamps: self.add_timestamps,
            shifts_to_now: self.shift_to_now,
        };
        // Until something has been sent, Ctrl-C may simply end the process.
        let stop = CancellationToken::new();
        let table = self.table.options().map_err(bifrons::Error::from)?;
        let layout = Layout { format: self.input_format, table, key: self.brokers.key };
        let recording = Recording::open(&self.path.or(self.janus.input).unwrap_or_default(), layout, &stop)?;
        if playback.outruns_the_clock(&recording) {
            eprintln!(
                "At this pace the times run ahead of the clock, and a server closes no window by an event that is over \
                 a minute ahead. Use --speed 1, or leave out --shift-to-now."
            );
        }
        let (progress, began) = (Arc::new(replay::Progress::default()), Instant::now());
        let (watched, events) = (Arc::clone(&progress), recording.events());
        let bar = Progress::of_share("Replaying".to_owned(), move || {
            (watched.sent.load(Relaxed) % events) as f64 / events as f64
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
        let outcome = runtime.block_on(async {
            let mut interruptions = Interruptions::catch()?;
            let interrupt = async {
                interruptions.next().await;
                stop.cancel();
                std::future::pending().await
            };
            tokio::select! {
                never = interrupt => never,
                outcome = target.play(recording, playback, &progress, &stop) => Ok(outcome?),
            }
        });
        drop(bar);
        let sent = progress.sent.load(Relaxed);
        if outcome.is_ok() || sent > 0 {
            eprintln!("Sent {} in {:.1} s.", count(sent, "event"), began.elapsed().as_secs_f64());
        }
        outcome
    }

    fn target(&self) -> Result<Target> {
        let StreamBus { broker, mqtt_host, mqtt_port, storage_path, .. } = &self.janus;
        if storage_path.is_some() || broker.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case("mqtt")) {
            bail!(
                "a replay goes to a server or a broker, and keeps no store of its own: to store a file, use \
                 `bifrons load NAME PATH --data DIR`"
            );
        }
        let url = match (&self.to, mqtt_host.as_deref(), mqtt_port) {
            (Some(url), ..) => url.clone(),
            (None, None, None) => bail!("say where the events go, with --to URL or --mqtt-host HOST"),
            (None, host, port) => format!("mqtt://{}:{}", host.unwrap_or("localhost"), port.unwrap_or(1883)),
        };
        let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            Some("kafka" | "kafkas") => Ok(Target::kafka(&url, &self.topics, self.brokers.kafka_options()?)?),
            _ if self.brokers.key.is_some() || !self.brokers.options.is_empty() => {
                bail!("--key and --option are for a kafka:// URL")
            }
            Some("http" | "https") => {
                Ok(Target::http(&url, &self.topics, self.credentials.token()?.map(Secret::from))?)
            }
            Some("mqtt" | "mqtts") => {
                let settings = MqttBroker {
                    version: self.brokers.mqtt_version,
                    password: password("BIFRONS_MQTT_PASSWORD"),
                    ca_file: self.brokers.ca_file.clone(),
                    certificate_file: self.brokers.certificate_file.clone(),
                    key_file: self.brokers.key_file.clone(),
                    ..MqttBroker::default()
                };
                Ok(Target::mqtt(&url, &self.topics, &settings)?)
            }
            _ => bail!(
                "--to takes a URL that begins with http://, mqtt:// or kafka://, each with an s for TLS"
            ),
        }
    }
}

impl Brokers {
    fn kafka_options(&self) -> Result<Options> {
        let mut options = Options::default();
        let Self { ca_file, certificate_file, key_file, .. } = self;
        for (key, path) in
            [("ca_file", ca_file), ("certificate_file", certificate_file), ("key_file", key_file)]
        {
            path.iter().for_each(|path| options.set(key, path.display().to_string()));
        }
        password("BIFRONS_KAFKA_PASSWORD").into_iter().for_each(|password| options.set("password", password));
        for option in &self.options {
            let Some((key, value)) = option.split_once('=') else { bail!("--option takes KEY=VALUE") };
            options.set(key, value);
        }
        Ok(options)
    }
}

fn password(variable: &str) -> Option<Secret> {
    std::env::var(variable).ok().filter(|password| !password.is_empty()).map(Secret::from)
}
