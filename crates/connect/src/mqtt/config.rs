//! The `[mqtt.NAME]` tables of `bifrons.toml`.

use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::config::Secret;

/// A broker, with what is read from it and sent to it.
#[derive(Clone, Debug, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct MqttBroker {
    /// `mqtt://[user[:password]@]host[:port]`, or `mqtts://` for TLS.
    pub url: Option<Secret>,
    /// The version of the protocol.
    pub version: MqttVersion,
    /// The user, unless the URL has one.
    pub username: Option<String>,
    /// The password.
    pub password: Option<Secret>,
    /// A file that holds the password.
    pub password_file: Option<PathBuf>,
    /// An environment variable that holds the password.
    pub password_env: Option<String>,
    /// The certificates to trust in place of the system's, in PEM.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate chain, in PEM.
    pub certificate_file: Option<PathBuf>,
    /// The client's private key, in PEM.
    pub key_file: Option<PathBuf>,
    /// What client identifiers begin with. The default is random, and is kept in the store.
    pub client_id: Option<String>,
    /// How long a connection may be silent before it counts as broken.
    pub keep_alive_secs: NonZeroU16,
    /// How long the broker keeps messages while Bifrons is away (version 5).
    pub session_expiry_secs: u32,
    /// How many messages the broker may send ahead of their acknowledgement (version 5).
    pub receive_maximum: NonZeroU16,
    /// The filters within which queries may subscribe and replays may publish.
    pub open_topics: Vec<String>,
    /// Topics that are stored whether or not a query reads them.
    pub sources: Vec<MqttSource>,
    /// Queries whose results are published.
    pub sinks: Vec<MqttSink>,
}

impl Default for MqttBroker {
    fn default() -> Self {
        Self {
            url: None,
            version: MqttVersion::default(),
            username: None,
            password: None,
            password_file: None,
            password_env: None,
            ca_file: None,
            certificate_file: None,
            key_file: None,
            client_id: None,
            keep_alive_secs: const { NonZeroU16::new(30).unwrap() },
            session_expiry_secs: 7 * 24 * 60 * 60,
            receive_maximum: NonZeroU16::MAX,
            open_topics: vec!["#".to_owned()],
            sources: Vec::new(),
            sinks: Vec::new(),
        }
    }
}

/// Serde would quote a string that stands where the table should, and that is likely a URL with its password.
impl<'de> Deserialize<'de> for MqttBroker {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "a table for each broker, such as [mqtt.default] with its url";
        struct Table;
        impl<'de> de::Visitor<'de> for Table {
            type Value = MqttBroker;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(EXPECTED)
            }

            fn visit_str<E: de::Error>(self, _: &str) -> Result<MqttBroker, E> {
                Err(E::custom(format_args!("expected {EXPECTED}")))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<MqttBroker, A::Error> {
                MqttBroker::deserialize(de::value::MapAccessDeserializer::new(table))
            }
        }
        deserializer.deserialize_map(Table)
    }
}

/// Topics whose messages go to one stream.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MqttSource {
    /// The stream, which is created if need be.
    pub stream: String,
    /// Topic filters, which may have wildcards and may overlap.
    pub topics: Vec<String>,
    /// The name of an input format. Without one, a message's content type tells, and else it is event lines.
    pub format: Option<String>,
    /// The predicate that gives an observation its time.
    pub time: Option<String>,
}

/// A topic that receives the results of a query.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MqttSink {
    /// The id of the query, which may be registered later.
    pub query: String,
    /// The topic.
    pub topic: String,
}

/// A version of the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MqttVersion {
    /// MQTT 5.
    #[default]
    V5,
    /// MQTT 3.1.1, in which the broker alone decides how many messages are in flight.
    V311,
}

const VERSIONS: &str = "the MQTT version is \"5\" or \"3.1.1\"";

impl FromStr for MqttVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "5" | "5.0" => Ok(Self::V5),
            "3.1.1" => Ok(Self::V311),
            _ => Err(VERSIONS),
        }
    }
}

impl<'de> Deserialize<'de> for MqttVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            number => number.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}
