//! MQTT 5 and 3.1.1 at QoS 1. This module decides which broker and topic a stream IRI means.
//!
//! A [`Broker`] has routes, each a filter that feeds a stream, and spreads them over [sessions](session). Sinks and
//! replays use a [`Publisher`]. Both stand on a [connection].

mod address;
mod backlog;
mod broker;
mod brokers;
mod config;
mod connection;
mod endpoint;
mod inbox;
mod memory;
mod packets;
mod publisher;
mod route;
mod session;
mod subscriptions;
pub(crate) mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bifrons::live::QueryInput;
use parking_lot::Mutex;
use url::Host;

pub(crate) use self::address::Address;
pub(crate) use self::broker::Broker;
use self::broker::Wish;
pub(crate) use self::brokers::Brokers;
pub use self::config::{MqttBroker, MqttSink, MqttSource, MqttVersion};
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::publisher::Publisher;
use crate::connectors::Context;
use crate::error::{Result, invalid};
use crate::sink::Sink;
use crate::status::SourceStatus;

/// The name of the broker for stream IRIs that name none.
pub(crate) const DEFAULT_BROKER: &str = "default";

/// The brokers that the operator has named.
pub(crate) struct Mqtt {
    context: Context,
    brokers: BTreeMap<String, Arc<Broker>>,
    /// The streams that other protocols feed.
    fed: BTreeSet<String>,
    /// Held from reading the queries to acting on them, so that an older reading cannot undo a newer one.
    following: tokio::sync::Mutex<()>,
    /// What queries read that were started under a configuration which allowed more.
    refused: Mutex<Vec<SourceStatus>>,
}

impl Mqtt {
    pub async fn new(context: &Context, declared: &Brokers, fed: BTreeSet<String>) -> Result<Self> {
        let mut brokers = BTreeMap::new();
        for (name, config, sources) in declared.all() {
            let broker = Broker::new(&context.live, name, config, sources).await;
            brokers
                .insert(name.clone(), Arc::new(broker.map_err(|error| error.within("MQTT broker", name))?));
        }
        Ok(Self { context: context.clone(), brokers, fed, following: ().into(), refused: Mutex::default() })
    }

    pub fn has_brokers(&self) -> bool {
        !self.brokers.is_empty()
    }

    /// The named broker at this place, the default one first.
    pub fn broker_at(&self, host: &Host, port: u16) -> Result<&Arc<Broker>> {
        let mut brokers = self.brokers.get(DEFAULT_BROKER).into_iter().chain(self.brokers.values());
        brokers.find(|broker| broker.endpoint.address.is_at(host, port)).ok_or_else(|| {
            invalid!(
                "this server does not contact the MQTT broker {host}:{port}: its operator must name it, with `bifrons \
                 serve --mqtt URL` or in bifrons.toml"
            )
        })
    }

    pub fn check(&self, input: &QueryInput) -> Result<()> {
        self.resolve(input).map(drop)
    }

    /// The broker and the filter to which a live input must subscribe, if there is one beyond the declared sources.
    fn resolve<'a>(&self, input: &'a QueryInput) -> Result<Option<(&Broker, &'a str)>> {
        let QueryInput { iri, stream, .. } = input;
        if stream.starts_with(bifrons::RESERVED_PREFIX) {
            return Ok(None);
        }
        if !iri.starts_with("mqtt://") && !iri.starts_with("mqtts://") {
            let is_declared =
                self.fed.contains(stream) || self.brokers.values().any(|broker| broker.feeds(stream));
            let (broker, topic) =
                (self.brokers.get(DEFAULT_BROKER).filter(|_| !is_declared), plain_topic(iri));
            // The stream may well be fed over HTTP, so a topic that cannot be had is no error.
            let is_open =
                |broker: &&Arc<Broker>| topic::check_topic(topic).and(broker.check_open(topic)).is_ok();
            return Ok(broker.filter(is_open).map(|broker| (&**broker, topic)));
        }
        let (address, _) = Address::with_topic(iri)?;
        if address.username.is_some() || address.password.is_some() {
            return Err(invalid!(
                "a stream's IRI cannot hold credentials: they belong in the server's configuration"
            ));
        }
        let (broker, filter) = (self.broker_at(&address.host, address.port)?, bifrons::short_name(iri));
        if address.is_tls && !broker.endpoint.address.is_tls {
            return Err(invalid!(
                "the query asks for {address}, but this server knows that broker without TLS"
            ));
        }
        if broker.declares(filter, stream) {
            return Ok(None);
        }
        broker.check_open(filter)?;
        Ok(Some((broker, filter)))
    }

    /// Brings the subscriptions in line with what the queries read now.
    pub async fn follow(&self) -> Result<()> {
        let _alone = self.following.lock().await;
        let (mut wishes, mut refused) = (BTreeMap::<&str, BTreeSet<Wish>>::new(), Vec::new());
        for input in self.context.inputs() {
            match self.resolve(&input) {
                Ok(Some((broker, filter))) => {
                    wishes.entry(&broker.name).or_default().insert((filter.to_owned(), input.stream.clone()));
                }
                Ok(None) => {}
                Err(error) => {
                    let (topic, error) =
                        (bifrons::short_name(&input.iri).to_owned(), Some(error.to_string()));
                    refused.push(SourceStatus {
                        topic,
                        stream: input.stream,
                        error,
                        ..SourceStatus::default()
                    });
                }
            }
        }
        self.report(refused);
        for (name, broker) in &self.brokers {
            broker.follow(&self.context, wishes.remove(name.as_str()).unwrap_or_default()).await?;
        }
        Ok(())
    }

    fn report(&self, mut refused: Vec<SourceStatus>) {
        refused.sort_by(|one, other| one.stream.cmp(&other.stream));
        refused.dedup();
        let mut known = self.refused.lock();
        for SourceStatus { stream, error, .. } in refused.iter().filter(|source| !known.contains(source)) {
            tracing::warn!("nothing feeds the stream \"{stream}\": {}", error.as_deref().unwrap_or_default());
        }
        *known = refused;
    }

    pub async fn settled(&self) {
        for broker in self.brokers.values() {
            broker.settled().await;
        }
    }

    pub fn sources(&self) -> Vec<SourceStatus> {
        self.brokers.values().flat_map(|broker| broker.sources()).chain(self.refused.lock().clone()).collect()
    }

    /// The sinks that the brokers' own tables declare.
    pub fn sinks(&self) -> impl Iterator<Item = Sink> {
        self.brokers.iter().flat_map(|(name, broker)| {
            broker.sinks.iter().enumerate().map(move |(index, MqttSink { query, topic })| {
                let client_id = format!("{}-sink{index}", broker.client_id);
                let mut sink =
                    Sink::publishing(broker.endpoint.clone(), client_id, (name.clone(), topic.clone()));
                sink.cursor = format!("mqtt/{name}/{topic}");
                (sink.status.name, sink.status.query) = (format!("{name}/{topic}"), query.clone());
                sink
            })
        })
    }
}

/// The topic of an IRI that names no broker. As in Janus, it is what follows the last `/`, unless that holds a `#`.
pub(crate) fn plain_topic(iri: &str) -> &str {
    let last = iri.trim_end_matches('/').rsplit('/').next().unwrap_or(iri);
    if last.contains('#') { bifrons::short_name(iri) } else { last }
}
