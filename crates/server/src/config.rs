//! `bifrons.toml`. An unknown key is an error, and no error quotes a line, since that may hold a secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bifrons::pipeline::Pipeline;
use bifrons::planning::{PlanningOptions, read_costs};
use bifrons::{BucketOptions, Goals, is_bucket};
use bifrons_connect::{MqttBroker, Options};
use itertools::Itertools;
use serde::Deserialize;

use crate::alerts::AlertRequest;
use crate::definition::QueryRequest;
use crate::error::StartError;
use crate::prometheus::PrometheusSettings;
use crate::streams::SettingsRequest;
use crate::values::{Milliseconds, Origin, Size, StartAt, Token};

/// All that a server is told at its start.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// `pipelines`: files of SQL whose streams, views and sinks it keeps running.
    pub pipelines: Vec<PathBuf>,
    /// `[server]`.
    pub server: Settings,
    /// `[planner]`.
    pub planner: Planner,
    /// `[streams.NAME]`: settings that replace the stored ones at each start.
    pub streams: BTreeMap<String, SettingsRequest>,
    /// `[queries.ID]`: queries that run whenever the server does.
    pub queries: BTreeMap<String, DeclaredQuery>,
    /// `[alerts.NAME]`: alerts that are put in place at each start.
    pub alerts: BTreeMap<String, AlertRequest>,
    /// `[mqtt.NAME]`: brokers, with their sources and sinks.
    pub mqtt: BTreeMap<String, MqttBroker>,
    /// `[sources.NAME]`: what feeds streams.
    pub sources: BTreeMap<String, Options>,
    /// `[sinks.NAME]`: where results go.
    pub sinks: BTreeMap<String, Options>,
    /// `[prometheus]`.
    pub prometheus: PrometheusSettings,
    /// The URL of the broker for plain stream IRIs.
    #[serde(skip)]
    pub default_broker: Option<String>,
    /// What the planner may trade in the views of the pipelines.
    #[serde(skip)]
    pub goals: Goals,
    /// Where the file was.
    #[serde(skip)]
    folder: PathBuf,
}

/// Where the server listens, what it lets in, and what it may use.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// An address or name. Any but a loopback one needs a token.
    pub host: String,
    /// 0 takes any free port.
    pub port: u16,
    /// The store: a folder or `s3://bucket/prefix`.
    pub data: PathBuf,
    /// Where the write-ahead log and the cache of a store in a bucket are.
    pub local_dir: Option<PathBuf>,
    /// The most that this cache holds.
    pub cache_size: Option<Size>,
    /// Whether to fence off a writer that has not closed the bucket. No file can say so, or every restart would.
    #[serde(skip)]
    pub take_over: bool,
    /// The Kafka consumer group of a [`Member`](crate::Member), whose `data` holds a store for each partition.
    pub group: Option<String>,
    /// What every request must then bear.
    pub token: Option<Token>,
    /// A file that holds the token, in place of `token`.
    pub token_file: Option<PathBuf>,
    /// The other sites whose pages may call the server.
    pub allow_origins: Vec<Origin>,
    /// The names by which clients may reach the server, besides `localhost` and `host`.
    pub allow_hosts: Vec<String>,
    /// For the tables of all queries together. The default is half of the machine's or container's memory.
    pub memory_limit: Option<Size>,
    /// For each one-shot query or backtest. The default is an hour.
    pub query_timeout: Option<Milliseconds>,
    /// The only folder from which a replay reads. Without one, replays are refused.
    pub replay_dir: Option<PathBuf>,
}

impl Settings {
    /// How the store is used, if it is in a bucket.
    pub fn bucket(&self) -> BucketOptions {
        let cache_bytes = self.cache_size.map_or(BucketOptions::DEFAULT.cache_bytes, |size| size.0 as u64);
        let folder = self.local_dir.clone();
        BucketOptions { folder, cache_bytes, take_over: self.take_over, ..BucketOptions::DEFAULT }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8080,
            data: "data/storage".into(),
            local_dir: None,
            cache_size: None,
            take_over: false,
            group: None,
            token: None,
            token_file: None,
            allow_origins: Vec::new(),
            allow_hosts: Vec::new(),
            memory_limit: None,
            query_timeout: None,
            replay_dir: None,
        }
    }
}

/// What the planner takes work to cost, and how much room it has.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Planner {
    /// A file that `bifrons plan --calibrate` has written.
    pub calibration: Option<PathBuf>,
    /// The memory for panes and finished steps.
    pub memory: Option<Size>,
    /// The disk space for summaries.
    pub disk: Option<Size>,
    /// How long after its last run a query is forgotten.
    pub forget_after: Option<Milliseconds>,
}

impl Planner {
    pub(crate) fn options(&self) -> Result<PlanningOptions, StartError> {
        let (usual, bytes) = (PlanningOptions::default(), |size: Size| size.0 as u64);
        let read = |path: &PathBuf| {
            read_costs(&read_text(path)?)
                .map_err(|error| StartError::Config(format!("{}: {error}", path.display())))
        };
        Ok(PlanningOptions {
            costs: self.calibration.as_ref().map_or(Ok(usual.costs), read)?,
            memory_budget_bytes: self.memory.map_or(usual.memory_budget_bytes, bytes),
            disk_budget_bytes: self.disk.map_or(usual.disk_budget_bytes, bytes),
            forget_after: self
                .forget_after
                .as_ref()
                .map_or(usual.forget_after, |ms| Duration::from_millis(ms.0)),
        })
    }
}

/// A query in the configuration. It has either `file` or a text.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DeclaredQuery {
    /// The file that holds it. The extension names its language, or else that is Janus-QL.
    pub file: Option<PathBuf>,
    /// Its text and options.
    #[serde(flatten)]
    pub query: QueryRequest,
    /// Where it starts the first time. The default is the live end.
    pub from: Option<StartAt>,
    /// How long its results are kept. The default is for ever.
    pub retention: Option<Milliseconds>,
}

impl Config {
    /// Reads a file. The paths in it are relative to its folder.
    pub fn read(path: &Path) -> Result<Self, StartError> {
        let text = read_text(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().map_or("", |span| &text[..text.floor_char_boundary(span.start)]);
            let line = before.matches('\n').count() + 1;
            StartError::Config(format!("{}, line {line}: {}", path.display(), without_value(error.message())))
        })?;
        config.folder = path.parent().unwrap_or(path).to_owned();
        let Settings { data, local_dir, token_file, replay_dir, .. } = &mut config.server;
        let folders =
            Some(data).filter(|data| !is_bucket(data)).into_iter().chain(local_dir).chain(replay_dir);
        let files = config
            .queries
            .values_mut()
            .flat_map(|query| &mut query.file)
            .chain(&mut config.planner.calibration);
        for path in files.chain(&mut config.pipelines).chain(token_file).chain(folders) {
            *path = config.folder.join(&path);
        }
        Ok(config)
    }

    pub(crate) fn read_pipelines(&self) -> Result<Vec<Pipeline>, StartError> {
        let read = |path: &PathBuf| {
            tracing::info!("Reading {}", path.display());
            let pipeline = Pipeline::parse(&read_text(path)?, path.parent().unwrap_or(path))?;
            if pipeline.has_query() {
                tracing::warn!("Its SELECT is only for bifrons run: a server runs what CREATE VIEW declares");
            }
            Ok(pipeline.with_goals(self.goals.clone()))
        };
        self.pipelines.iter().unique().map(read).collect()
    }

    pub(crate) fn connectors(&self, pipelines: &[Pipeline]) -> Result<bifrons_connect::Config, StartError> {
        let (mqtt, sources, sinks) = (self.mqtt.clone(), self.sources.clone(), self.sinks.clone());
        let mut config = bifrons_connect::Config { mqtt, sources, sinks };
        config.resolve_paths(&self.folder);
        pipelines.iter().try_for_each(|pipeline| config.add_pipeline(pipeline))?;
        if let Some(url) = &self.default_broker {
            config.set_default_broker(url)?;
        }
        Ok(config)
    }
}

impl Settings {
    /// The token, wherever it is.
    pub(crate) fn read_token(&self) -> Result<Option<Token>, StartError> {
        match (&self.token, &self.token_file) {
            (Some(_), Some(_)) => Err(StartError::Config("give either token or token_file, not both".into())),
            (None, Some(path)) => (read_text(path)?.parse().map(Some))
                .map_err(|error| StartError::Config(format!("{}: {error}", path.display()))),
            (token, None) => Ok(token.clone()),
        }
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, StartError> {
    std::fs::read_to_string(path)
        .map_err(|error| StartError::Config(format!("cannot read {}: {error}", path.display())))
}

/// Serde quotes a value that has the wrong type, and a secret in the wrong place would be one.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) {
        Some((_, expected)) => format!("expected {}", expected.replace("a map", "a table")),
        None => message.to_owned(),
    }
}
