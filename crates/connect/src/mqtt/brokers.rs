//! Finds the broker of a source or sink that is declared by its URL.
//!
//! If `[mqtt.NAME]` names a broker at that host and port, its settings apply. Otherwise the declaration's options are
//! the settings of a broker of its own, which is closed to queries and replays.

use std::collections::BTreeMap;

use super::config::MqttBroker;
use super::{Address, Endpoint};
use crate::error::{Result, invalid};
use crate::options::Options;
use crate::security::{Certificates, take_secret};
use crate::source::Feed;

#[derive(Default)]
pub(crate) struct Brokers {
    named: BTreeMap<String, MqttBroker>,
    own: BTreeMap<String, MqttBroker>,
    /// For each broker, the filters of such sources.
    sources: BTreeMap<String, Vec<(String, Feed)>>,
}

impl Brokers {
    pub fn named(named: &BTreeMap<String, MqttBroker>) -> Self {
        Self { named: named.clone(), ..Self::default() }
    }

    pub fn declare_source(&mut self, name: &str, url: &str, options: &mut Options, feed: Feed) -> Result<()> {
        let (address, filter) = Address::with_topic(url)?;
        if filter.is_empty() {
            return Err(invalid!("its URL must end with a topic: {address}/TOPIC"));
        }
        let broker = match self.named_at(&address) {
            Some((broker, ..)) => broker.to_owned(),
            None => {
                let (broker, url) = (format!("source:{name}"), url[..url.len() - filter.len()].into());
                let config =
                    MqttBroker { url: Some(url), client_id: options.text("client_id"), ..settings(options)? };
                self.own.insert(broker.clone(), config);
                broker
            }
        };
        self.sources.entry(broker).or_default().push((filter.to_owned(), feed));
        Ok(())
    }

    /// The broker and the topic of a sink.
    pub fn endpoint<'a>(&self, url: &'a str, options: &mut Options) -> Result<(Endpoint, &'a str)> {
        let (address, topic) = Address::with_topic(url)?;
        let endpoint = match self.named_at(&address) {
            Some((_, address, config)) => Endpoint::new(address, config),
            None => Endpoint::new(address, &settings(options)?),
        };
        Ok((endpoint?, topic))
    }

    /// The streams that the declared sources feed.
    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.sources.values().flatten().map(|(_, feed)| feed.stream.as_str())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&String, &MqttBroker, &[(String, Feed)])> {
        let sources = |name| self.sources.get(name).map_or(&[][..], Vec::as_slice);
        self.named.iter().chain(&self.own).map(move |(name, config)| (name, config, sources(name)))
    }

    /// A URL with a user, or with more security than the named broker has, speaks for itself.
    fn named_at(&self, wanted: &Address) -> Option<(&str, Address, &MqttBroker)> {
        self.named.iter().filter(|_| wanted.username.is_none()).find_map(|(name, config)| {
            let address = Address::of_broker(config.url.as_ref()?.reveal()).ok()?;
            let is_same = address.is_at(&wanted.host, wanted.port) && (address.is_tls || !wanted.is_tls);
            is_same.then_some((name.as_str(), address, config))
        })
    }
}

fn settings(options: &mut Options) -> Result<MqttBroker> {
    let Certificates { ca_file, certificate_file, key_file } = Certificates::take(options);
    Ok(MqttBroker {
        version: options.parsed("version", "5 or 3.1.1")?.unwrap_or_default(),
        username: options.text("username"),
        password: take_secret(options, "password")?,
        ca_file,
        certificate_file,
        key_file,
        open_topics: Vec::new(),
        ..MqttBroker::default()
    })
}
