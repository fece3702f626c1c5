//! Plays a file of event lines at an exact rate: to a [`Target`] for the `replay` command, or into the server's own
//! store and brokers for a [`Replayer`](crate::Replayer).

mod http;
mod player;
mod recording;
pub(crate) mod server;

use bifrons::live::Clock;
use tokio_util::sync::CancellationToken;

use self::http::Http;
use self::player::Player;
pub use self::player::{Pace, Playback, Progress};
pub use self::recording::Recording;
use crate::config::Secret;
use crate::error::{Result, invalid};
use crate::mqtt::{Address, Endpoint, MqttBroker, Publisher, topic};

/// The topic or stream when none is named, as for Janus's `stream_bus_cli`.
const DEFAULT_TOPIC: &str = "sensors";

/// Where a replay goes. Nothing is contacted until it plays.
pub struct Target(Kind);

enum Kind {
    Http(Http),
    Mqtt(Box<Publisher>),
}

impl Target {
    /// The streams of a Bifrons server. `url` is the server's, or that of one stream, and `token` its bearer token.
    pub fn http(url: &str, streams: &[String], token: Option<Secret>) -> Result<Self> {
        Ok(Self(Kind::Http(Http::new(url, streams, token)?)))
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
        Ok(Self(Kind::Mqtt(Box::new(Publisher::new(
            Endpoint::new(address, settings)?,
            client_id,
            &topics,
            None,
        )))))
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
        let clock = Clock::system();
        match self.0 {
            Kind::Http(destination) => {
                Player { destination, progress, stop, clock }.play(recording, playback).await
            }
            Kind::Mqtt(publisher) => {
                Player { destination: *publisher, progress, stop, clock }.play(recording, playback).await
            }
        }
    }
}

/// The name in a URL, if there is one, and the others, each once.
fn names(in_url: &str, others: &[String]) -> Vec<String> {
    let all =
        std::iter::once(in_url).chain(others.iter().map(|name| name.trim())).filter(|name| !name.is_empty());
    let names: Vec<_> = itertools::Itertools::unique(all).map(str::to_owned).collect();
    if names.is_empty() { vec![DEFAULT_TOPIC.to_owned()] } else { names }
}
