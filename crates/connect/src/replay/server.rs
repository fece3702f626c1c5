//! The replay behind Janus's `/api/replay` routes.
//!
//! It stores each event itself, and marks what it publishes, so that this store's sources ignore the message when it
//! comes back. An event is thus stored once, whether a subscription begins or ends meanwhile or the broker drops it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use async_trait::async_trait;
use bifrons::arrow::array::RecordBatch;
use bifrons::input::{InputFormat, QuadBuilder, ReadOptions, Timing};
use bifrons::live::{Append, Live};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use url::Host;

use super::player::Player;
use super::{Audience, Event, Layout, Pace, Playback, Progress, Recording, names};
use crate::connectors::Connectors;
use crate::destination::Destination;
use crate::error::{Error, Result, internal, invalid};
use crate::mqtt::{Broker, Publisher, plain_topic};

/// The body of `POST /api/replay/start`.
#[derive(Clone, Debug, Deserialize)]
pub struct ReplayRequest {
    input_file: PathBuf,
    broker_type: Option<String>,
    topics: Option<Vec<String>>,
    rate_of_publishing: Option<f64>,
    loop_file: Option<bool>,
    add_timestamps: Option<bool>,
    mqtt_config: Option<MqttChoice>,
    shift_to_now: Option<bool>,
    speed: Option<f64>,
}

/// Chooses among the operator's brokers. Janus's `client_id` and `keep_alive_secs` are ignored: with an identifier of
/// its choice, a request could throw any other client off the broker.
#[derive(Clone, Debug, Deserialize)]
struct MqttChoice {
    host: String,
    port: u16,
}

/// The reply of `GET /api/replay/status`, about the latest replay.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ReplayStatus {
    /// Whether it still runs.
    pub is_running: bool,
    /// The events that have fallen due.
    pub events_read: u64,
    /// Those that the broker has acknowledged for every topic.
    pub events_published: u64,
    /// Those that are synced.
    pub events_stored: u64,
    /// How often publishing has failed.
    pub publish_errors: u64,
    /// How often storing has failed.
    pub storage_errors: u64,
    /// Its mean rate, or 0 when it does not run.
    pub events_per_second: f64,
    /// For how long it has run, or 0 when it does not.
    pub elapsed_seconds: f64,
    /// Why it ended early, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Runs one replay at a time. Clones share it.
#[derive(Clone)]
pub struct Replayer {
    connectors: Connectors,
    folder: Option<PathBuf>,
    latest: Arc<Mutex<Option<Arc<Run>>>>,
}

struct Run {
    began: Instant,
    progress: Progress,
    stored: AtomicU64,
    published: AtomicU64,
    storage_errors: AtomicU64,
    publish_errors: AtomicU64,
    error: Mutex<Option<String>>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Replayer {
    /// Only files within `folder` can be replayed, and without one, none.
    pub fn new(connectors: Connectors, folder: Option<PathBuf>) -> Self {
        Self { connectors, folder, latest: Arc::default() }
    }

    /// Checks the request, the whole file and the broker, and then starts the replay in the background.
    pub async fn start(&self, request: ReplayRequest) -> Result<()> {
        refuse_second(self.latest.lock().as_deref())?;
        let topics = request.topics.clone().unwrap_or_else(|| vec!["janus".to_owned()]);
        if topics.iter().all(|topic| topic.trim().is_empty()) {
            return Err(invalid!("topics must name at least one"));
        }
        let (topics, playback) = (names("", &topics), request.playback()?);
        let broker = self.broker(&request)?;
        let mut publisher = broker.as_ref().map(|broker| broker.echo_free_publisher(&topics)).transpose()?;

        let context = &self.connectors.context;
        let (folder, stop) = (self.folder.clone(), context.closing.child_token());
        let (file, stopping) = (request.input_file, stop.clone());
        let check = tokio::task::spawn_blocking(move || open_within(folder.as_deref(), &file, &stopping));
        let recording = check.await.map_err(internal)??;
        playback.check(&recording)?;
        if let Some(publisher) = &mut publisher {
            publisher.flush().await?;
        }

        let run = Arc::new(Run::new(stop));
        let (live, waiting) = (context.live.clone(), Vec::new());
        let destination = Store { live, topics, mqtt: broker.zip(publisher), waiting, run: Arc::clone(&run) };
        // An empty append refuses a name that no stream can have.
        for stream in destination.streams() {
            context.live.append(append(stream, Vec::new())).await?;
        }
        let mut latest = self.latest.lock();
        refuse_second(latest.as_deref())?;
        *latest = Some(Arc::clone(&run));
        let (clock, ending) = (context.live.clock().clone(), run.ended.clone().drop_guard());
        context.spawn(async move {
            let player =
                Player { audience: Box::new(destination), progress: &run.progress, stop: &run.stop, clock };
            if let Err(error) = player.play(recording, playback).await {
                tracing::warn!("the replay has ended early: {error}");
                *run.error.lock() = Some(error.to_string());
            }
            drop(ending);
        });
        Ok(())
    }

    fn broker(&self, request: &ReplayRequest) -> Result<Option<Arc<Broker>>> {
        match (request.broker_type.as_deref().unwrap_or("none").to_lowercase().as_str(), &request.mqtt_config)
        {
            ("none", _) => Ok(None),
            ("mqtt", Some(MqttChoice { host, port })) => {
                let host = host.parse().map(Host::Ipv6).or_else(|_| Host::parse(host));
                let host =
                    host.map_err(|_| invalid!("the host of mqtt_config is no host name or address"))?;
                Ok(Some(Arc::clone(self.connectors.mqtt.broker_at(&host, *port)?)))
            }
            ("mqtt", None) => {
                Err(invalid!("broker_type \"mqtt\" needs an mqtt_config with a host and a port"))
            }
            (other, _) => Err(invalid!("Invalid broker type: {other}. Use 'mqtt' or 'none'")),
        }
    }

    /// Stops the replay that runs, and returns once it has.
    pub async fn stop(&self) -> Result<()> {
        let running = self.latest.lock().clone().filter(|run| !run.ended.is_cancelled());
        let run = running.ok_or_else(|| invalid!("No replay is currently running"))?;
        run.stop.cancel();
        run.ended.cancelled().await;
        Ok(())
    }

    /// The counters stay until the next replay starts.
    pub fn status(&self) -> ReplayStatus {
        let Some(run) = self.latest.lock().clone() else { return ReplayStatus::default() };
        let (is_running, events_read) = (!run.ended.is_cancelled(), run.progress.read.load(Relaxed));
        let elapsed_seconds = if is_running { run.began.elapsed().as_secs_f64() } else { 0.0 };
        ReplayStatus {
            is_running,
            events_read,
            events_published: run.published.load(Relaxed),
            events_stored: run.stored.load(Relaxed),
            publish_errors: run.publish_errors.load(Relaxed),
            storage_errors: run.storage_errors.load(Relaxed),
            events_per_second: if elapsed_seconds > 0.0 { events_read as f64 / elapsed_seconds } else { 0.0 },
            elapsed_seconds,
            error: run.error.lock().clone(),
        }
    }
}

impl ReplayRequest {
    fn playback(&self) -> Result<Playback> {
        let shifts_to_now = self.shift_to_now.unwrap_or(false);
        Ok(Playback {
            pace: Pace::choose(self.rate_of_publishing, self.speed, shifts_to_now, 1000.0)?,
            loops: self.loop_file.unwrap_or(false),
            adds_timestamps: self.add_timestamps.unwrap_or(true),
            shifts_to_now,
        })
    }
}

impl Run {
    fn new(stop: CancellationToken) -> Self {
        let (progress, stored, published, storage_errors, publish_errors, error, ended) = Default::default();
        Self {
            began: Instant::now(),
            progress,
            stored,
            published,
            storage_errors,
            publish_errors,
            error,
            stop,
            ended,
        }
    }
}

fn refuse_second(latest: Option<&Run>) -> Result<()> {
    match latest {
        Some(run) if !run.ended.is_cancelled() => Err(invalid!("Replay is already running")),
        _ => Ok(()),
    }
}

/// A relative path starts from the folder, or else from the working directory, as in Janus. Links are followed before
/// the test, and a file outside gets the same answer as one that is missing.
fn open_within(folder: Option<&Path>, path: &Path, stop: &CancellationToken) -> Result<Recording> {
    let folder =
        folder.ok_or_else(|| invalid!("this server replays no files: start it with --replay-dir DIR"))?;
    let folder = folder.canonicalize().map_err(|error| invalid!("cannot read the replay folder: {error}"))?;
    let candidates = [folder.join(path), path.to_owned()].map(|path| path.canonicalize().ok());
    let found = candidates.into_iter().flatten().find(|path| path.starts_with(&folder) && path.is_file());
    let found =
        found.ok_or_else(|| invalid!("there is no file {} within the replay folder", path.display()))?;
    if InputFormat::of_stream_path(path).is_ok_and(InputFormat::is_table) {
        return Err(invalid!("the server replays event lines: send a table with `bifrons replay`"));
    }
    Recording::check(&path.display().to_string(), File::open(found), Layout::default(), stop)
}

/// The server's own store, and then perhaps a broker.
struct Store {
    live: Live,
    topics: Vec<String>,
    mqtt: Option<(Arc<Broker>, Publisher)>,
    /// What is not yet stored.
    waiting: Vec<Event>,
    run: Arc<Run>,
}

/// All appends of a replay have one source, so that none of them waits for another's watermark.
fn append(stream: String, batches: Vec<RecordBatch>) -> Append {
    Append { partition: "replay".to_owned(), ..Append::new(stream, batches) }
}

impl Store {
    /// For each topic, the streams that subscribe to it, else the one that a registered query means by it, else the
    /// stream of its name.
    fn streams(&self) -> BTreeSet<String> {
        let streams_of = |topic: &String| {
            let subscribed = self.mqtt.as_ref().map(|(broker, _)| broker.streams_of(topic));
            subscribed.filter(|streams| !streams.is_empty()).unwrap_or_else(|| {
                let mut inputs = self.live.queries().into_iter().flat_map(|query| query.inputs);
                let meant = inputs.find(|input| input.is_live && plain_topic(&input.iri) == topic);
                vec![meant.map_or_else(|| topic.clone(), |input| input.stream)]
            })
        };
        self.topics.iter().flat_map(streams_of).collect()
    }

    async fn store(&mut self) -> Result<()> {
        let options =
            ReadOptions { timing: Timing::Clock(self.live.clock().now_ms()), ..ReadOptions::default() };
        let mut events = QuadBuilder::new();
        let lines: Vec<_> = self.waiting.iter().map(|event| &event.text[..]).collect();
        events.add(&lines.join(&b'\n'), InputFormat::EventLines, &options)?;
        let (batch, mut appends) = (events.finish(), Vec::new());
        for stream in self.streams() {
            appends.push(self.live.submit(append(stream, vec![batch.clone()])).await?);
        }
        for append in appends {
            append.await?;
        }
        Ok(())
    }
}

impl Audience for Store {
    fn push(&mut self, events: Vec<Event>, _: &'static str) {
        self.waiting.extend(events);
    }
}

#[async_trait]
impl Destination for Store {
    async fn flush(&mut self) -> Result<()> {
        let run = Arc::clone(&self.run);
        if !self.waiting.is_empty() {
            self.store().await.inspect_err(|_| _ = run.storage_errors.fetch_add(1, Relaxed))?;
            let stored = std::mem::take(&mut self.waiting);
            run.stored.fetch_add(stored.len() as u64, Relaxed);
            if let Some((_, publisher)) = &mut self.mqtt {
                stored.into_iter().for_each(|event| publisher.queue(event.text));
            }
        }
        if let Some((_, publisher)) = &mut self.mqtt {
            publisher.flush().await.inspect_err(|_| _ = run.publish_errors.fetch_add(1, Relaxed))?;
            run.published.store(run.stored.load(Relaxed), Relaxed);
        }
        Ok(())
    }

    async fn idle(&mut self) -> Error {
        match &mut self.mqtt {
            Some((_, publisher)) => publisher.idle().await,
            None => std::future::pending().await,
        }
    }

    async fn close(&mut self) {
        if let Some((_, publisher)) = &mut self.mqtt {
            publisher.close().await;
        }
    }
}
