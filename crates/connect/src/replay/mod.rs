//! Plays a file of event lines or table rows at an exact rate: to a [`Target`] for the `replay` command, or into the server's own
//! store and brokers for a [`Replayer`](crate::Replayer).

mod http;
mod player;
mod recording;
mod rows;
pub(crate) mod server;

use bifrons::live::Clock;
use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use self::http::Http;
use self::player::Player;
pub use self::player::{Pace, Playback, Progress};
pub use self::recording::{Layout, Recording};
use crate::config::Secret;
use crate::destination::Destination;
use crate::error::{Result, invalid};
use crate::kafka::{self, Cluster, Producer};
use crate::mqtt::{Address, Endpoint, MqttBroker, Publisher, topic};
use crate::options::Options;

/// The topic or stream when none is named, as for Janus's `stream_bus_cli`.
const DEFAULT_TOPIC: &str = "sensors";

/// One line or row, as it is sent.
#[derive(Clone)]
pub(crate) struct Event {
    text: Bytes,
    key: Option<Bytes>,
}

/// A destination that takes events.
pub(crate) trait Audience: Destination {
    /// Queues them for the next flush.
    fn push(&mut self, events: Vec<Event>, media_type: &'static str);
}

impl Audience for Publisher {
    fn push(&mut self, events: Vec<Event>, _: &'static str) {
        events.into_iter().for_each(|event| self.queue(event.text));
    }
}

impl Audience for Producer {
    fn push(&mut self, events: Vec<Event>, _: &'static str) {
        events.iter().for_each(|event| self.queue(event.key.as_deref(), Some(&event.text)));
    }
}

/// Where a replay goes. Nothing is contacted until it plays.
pub struct Target(Box<dyn Audience>);

impl Target {
    /// The streams of a Bifrons server. `url` is the server's, or that of one stream, and `token` its bearer token.
    pub fn http(url: &str, streams: &[String], token: Option<Secret>) -> Result<Self> {
        Ok(Self(Box::new(Http::new(url, streams, token)?)))
    }

    /// The topics of a broker, among them any that `url` ends with. The `url` of `settings` is not used.
    pub fn mqtt(url: &str, topics: &[String], settings: &MqttBroker) -> Result<Self> {
        let (address, in_url) = Address::with_topic(url)?;
        if in_url.contains('@') {
            return Err(invalid!(
                "percent-encode a / in the password, or name a topic with an @ apart from the URL"
            ));
        }
        let topics = names(in_url, topics);
        topics.iter().try_for_each(|name| topic::check_topic(name))?;
        let client_id =
            settings.client_id.clone().unwrap_or_else(|| format!("bifrons{:016x}", fastrand::u64(..)));
        Ok(Self(Box::new(Publisher::new(Endpoint::new(address, settings)?, client_id, &topics, None))))
    }

    /// The topics of a Kafka cluster, among them any that `url` ends with. `options` are those of a sink's connection.
    pub fn kafka(url: &str, topics: &[String], mut options: Options) -> Result<Self> {
        let (cluster, in_url) = Cluster::with_topics(url, &mut options)?;
        options.finish().map_err(|error| error.within("cluster", &cluster.to_string()))?;
        let topics = names("", &[&in_url, topics].concat());
        topics.iter().try_for_each(|name| kafka::check_topic(name))?;
        Ok(Self(Box::new(Producer::new(cluster, topics))))
    }

    /// Sends every event to every topic or stream. It returns when the last is acknowledged, or soon after `stop` is
    /// cancelled.
    pub async fn play(
        self,
        recording: Recording,
        playback: Playback,
        progress: &Progress,
        stop: &CancellationToken,
    ) -> Result<()> {
        playback.check(&recording)?;
        Player { audience: self.0, progress, stop, clock: Clock::system() }.play(recording, playback).await
    }
}

/// The name in a URL, if there is one, and the others, each once.
fn names(in_url: &str, others: &[String]) -> Vec<String> {
    let all =
        std::iter::once(in_url).chain(others.iter().map(|name| name.trim())).filter(|name| !name.is_empty());
    let names: Vec<_> = itertools::Itertools::unique(all).map(str::to_owned).collect();
    if names.is_empty() { vec![DEFAULT_TOPIC.to_owned()] } else { names }
}
