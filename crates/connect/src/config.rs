//! What may be contacted: the connectors' part of `bifrons.toml`, and the sources and sinks of pipelines.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use bifrons::pipeline::Pipeline;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, de};

use crate::error::{Result, invalid};
use crate::mqtt::{Address, Brokers, DEFAULT_BROKER, MqttBroker};
use crate::options::Options;
use crate::sink::Sink;
use crate::source::Source;

/// Everything that may be contacted. It is checked when it is started.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// MQTT brokers by name. The one named `default` also serves the stream IRIs that name no broker.
    pub mqtt: BTreeMap<String, MqttBroker>,
    /// Sources by name, each with a `source`. It feeds the stream of that name, unless it has a `stream`.
    pub sources: BTreeMap<String, Options>,
    /// Sinks by name, each with a `query` and a `target`.
    pub sinks: BTreeMap<String, Options>,
}

impl Config {
    /// Sets the URL of the MQTT broker `default`, and keeps its other settings.
    pub fn set_default_broker(&mut self, url: &str) -> Result<()> {
        Address::of_broker(url)?;
        self.mqtt.entry(DEFAULT_BROKER.to_owned()).or_default().url = Some(url.into());
        Ok(())
    }

    /// Makes relative paths start from `folder`, where the configuration file is.
    pub fn resolve_paths(&mut self, folder: impl AsRef<Path>) {
        for broker in self.mqtt.values_mut() {
            let MqttBroker { password_file, ca_file, certificate_file, key_file, .. } = broker;
            for path in [password_file, ca_file, certificate_file, key_file].into_iter().flatten() {
                *path = folder.as_ref().join(&*path);
            }
        }
        for options in self.sources.values_mut().chain(self.sinks.values_mut()) {
            options.folder = folder.as_ref().join(&options.folder);
        }
    }

    /// Adds the sinks of a pipeline, and its sources that are not files. Call it after [`Self::resolve_paths`].
    pub fn add_pipeline(&mut self, pipeline: &Pipeline) -> Result<()> {
        let sources = ("source", pipeline.sources(), &mut self.sources, "source", "stream");
        let sinks = ("sink", pipeline.sinks(), &mut self.sinks, "target", "query");
        for (kind, connections, all, address_key, subject_key) in [sources, sinks] {
            for connection in connections {
                let mut options = Options::declared(connection, address_key)?;
                if options.matching(|key| key == subject_key).pop().is_some() {
                    return Err(
                        invalid!("its statement names its {subject_key}").within(kind, &connection.name)
                    );
                }
                options.set(subject_key, &*connection.subject);
                if all.insert(connection.name.clone(), options).is_some() {
                    return Err(invalid!("the {kind} \"{}\" is declared twice", connection.name));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn declare_sources(&self, brokers: &mut Brokers) -> Result<Vec<Source>> {
        let declare = |(name, options): (&String, &Options)| {
            Source::declare(name, options.clone(), brokers).map_err(|error| error.within("source", name))
        };
        self.sources.iter().map(declare).flatten_ok().collect()
    }

    pub(crate) fn declare_sink(&self, name: &str, brokers: &Brokers) -> Result<Sink> {
        let options = self.sinks.get(name).ok_or_else(|| invalid!("there is no sink \"{name}\""))?;
        Sink::declare(name, options.clone(), brokers).map_err(|error| error.within("sink", name))
    }
}

/// Text that is or may hold a password. Neither `Debug` nor an error in reading it shows it.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("****")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self).map_err(|_| de::Error::custom("expected text in quotes"))
    }
}
