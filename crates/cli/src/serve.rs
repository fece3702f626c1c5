//! `bifrons serve`.

use std::path::{Path, PathBuf};

use bifrons_server::{Config, Member, Milliseconds, Origin, Server, Size};
use clap::Args;
use miette::{IntoDiagnostic, Result, miette};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::bucket::WriterFlags;
use crate::logging::log_to_standard_error;
use crate::query::GoalFlags;
use crate::remote::Credentials;
use crate::signals::Interruptions;

pub const EXAMPLES: &str = "\
Examples:
  bifrons serve --data store
  bifrons serve pipeline.sql --data s3://history/traffic
  bifrons serve --data store --mqtt mqtt://localhost --allow-origin http://localhost:5173
  bifrons serve --config /etc/bifrons.toml --host 0.0.0.0 --token-file /etc/bifrons.token";

const USUAL_CONFIG: &str = "bifrons.toml";
/// Documents are parsed recursively. Untouched stack costs no memory.
const STACK_BYTES: usize = 8 << 20;

#[derive(Args)]
pub struct Serve {
    /// Files of SQL whose streams, views and sinks are kept running
    #[arg(value_name = "PIPELINE")]
    pipelines: Vec<PathBuf>,
    /// The store: a folder or s3://BUCKET/PREFIX. It is created if need be [default: data/storage]
    #[arg(short = 's', long, visible_alias = "storage-dir", value_name = "STORE")]
    data: Option<PathBuf>,
    /// Share the pipeline's Kafka topics with the other servers of this consumer group, and --data too
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// The address to listen on. Any but a loopback one needs a token [default: 127.0.0.1]
    #[arg(short = 'H', long)]
    host: Option<String>,
    /// The port, or 0 for any free one [default: 8080]
    #[arg(short, long)]
    port: Option<u16>,
    /// Settings, streams, queries and brokers. Flags override it [default: bifrons.toml, if it is there]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The broker for plain stream IRIs: mqtt[s]://[USER:PASSWORD@]HOST[:PORT]
    #[arg(long, value_name = "URL", env = "BIFRONS_MQTT", hide_env_values = true)]
    mqtt: Option<String>,
    /// The most memory for the tables of all queries, such as 4GiB [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<Size>,
    /// The longest that a one-shot query or a backtest may take, such as 30s [default: 1h]
    #[arg(long, value_name = "DURATION")]
    query_timeout: Option<Milliseconds>,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "BIFRONS_LOG", default_value = "info")]
    log_level: LevelFilter,
    #[command(flatten, next_help_heading = "Access")]
    credentials: Credentials,
    /// Let the pages of another site call the server, such as http://localhost:5173
    #[arg(long = "allow-origin", value_name = "ORIGIN", value_delimiter = ',')]
    allow_origins: Vec<Origin>,
    /// Answer to this name too, besides localhost and --host
    #[arg(long = "allow-host", value_name = "NAME", value_delimiter = ',')]
    allow_hosts: Vec<String>,
    /// Let clients replay the files in this folder
    #[arg(long, value_name = "DIR")]
    replay_dir: Option<PathBuf>,
    /// Copy the history of this Prometheus, and pass on to it the queries that need more
    #[arg(
        long,
        value_name = "URL",
        env = "BIFRONS_UPSTREAM",
        hide_env_values = true,
        help_heading = "Prometheus"
    )]
    upstream: Option<String>,
    /// Store once the series of a high-availability pair, which differ in this label
    #[arg(long, value_name = "NAME", help_heading = "Prometheus")]
    replica_label: Option<String>,
    #[command(flatten)]
    writer: WriterFlags,
    #[command(flatten)]
    goals: GoalFlags,
    #[command(flatten)]
    janus: JanusFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Flags of Janus's server")]
struct JanusFlags {
    /// The same as --memory-limit, in MiB
    #[arg(long, value_name = "MB", conflicts_with = "memory_limit", value_parser = clap::value_parser!(u32).range(1..))]
    max_total_memory_mb: Option<u32>,
    /// No effect: every write is synced before it is acknowledged
    #[arg(long, value_name = "BYTES")]
    max_batch_size_bytes: Option<u64>,
    /// No effect, for the same reason
    #[arg(long, value_name = "MS")]
    flush_interval_ms: Option<u64>,
}

impl Serve {
    pub fn serve(self) -> Result<()> {
        log_to_standard_error(self.log_level);
        block_on_server(serve(self.config()?))
    }

    fn config(self) -> Result<Config> {
        let path = self.config.as_deref().or(Some(Path::new(USUAL_CONFIG)).filter(|path| path.exists()));
        let mut config = path.map(Config::read).transpose()?.unwrap_or_default();
        if let Some(path) = path {
            tracing::info!("Read {}", path.display());
        }
        (config.default_broker, config.goals) = (self.mqtt, self.goals.goals());
        config.pipelines.extend(self.pipelines);
        config.prometheus.upstream = self.upstream.or(config.prometheus.upstream.take());
        config.prometheus.replica_label = self.replica_label.or(config.prometheus.replica_label.take());
        let settings = &mut config.server;
        if let Some(token) = self.credentials.token()? {
            settings.token = Some(token.parse().map_err(|error| miette!("{error}"))?);
            settings.token_file = None;
        }
        let janus_limit = self.janus.max_total_memory_mb.map(|mib| Size((mib as usize) << 20));
        settings.memory_limit = self.memory_limit.or(janus_limit).or(settings.memory_limit);
        settings.query_timeout = self.query_timeout.or(settings.query_timeout.take());
        settings.data = self.data.unwrap_or_else(|| settings.data.clone());
        settings.local_dir = self.writer.bucket.local_dir.or(settings.local_dir.take());
        settings.cache_size = self.writer.bucket.cache_size.or(settings.cache_size);
        settings.take_over = self.writer.take_over;
        settings.group = self.group.or(settings.group.take());
        settings.host = self.host.unwrap_or_else(|| settings.host.clone());
        settings.port = self.port.unwrap_or(settings.port);
        settings.replay_dir = self.replay_dir.or(settings.replay_dir.take());
        settings.allow_origins.extend(self.allow_origins);
        settings.allow_hosts.extend(self.allow_hosts);
        Ok(config)
    }
}

pub fn block_on_server(server: impl Future<Output = Result<()>>) -> Result<()> {
    // Each client takes a file, and the usual soft limit is 1,024. A refusal leaves that in force.
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.thread_name("bifrons-http").thread_stack_size(STACK_BYTES).enable_all().build();
    let runtime = runtime.into_diagnostic()?;
    let outcome = runtime.block_on(server);
    // The store is closed, so an upload that is still being read has nowhere to go.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config) -> Result<()> {
    let mut interruptions = Interruptions::catch()?;
    // A limit on the size of files then refuses a write, as a full disk does, and does not end the process.
    let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).into_diagnostic()?;
    let stop = async {
        interruptions.next().await;
        tracing::info!(
            "Shutting down. Another signal ends it at once, and loses nothing that was acknowledged"
        );
        tokio::spawn(async move {
            interruptions.next().await;
            std::process::exit(1);
        });
    };
    if let Some(group) = config.server.group.clone() {
        let member = Member::start(&group, config).await?;
        tracing::info!("Listening on http://{}", member.address());
        member.run_until(stop).await;
        tracing::info!("Left the group");
        return Ok(());
    }
    let data = config.server.data.clone();
    let server = Server::start(config).await?;
    let (streams, queries) = (server.live().streams().len(), server.live().queries().len());
    tracing::info!(streams, queries, "Opened the store at {}", data.display());
    tracing::info!("Listening on http://{}", server.address());
    server.run_until(stop).await?;
    tracing::info!("Closed the store");
    Ok(())
}
