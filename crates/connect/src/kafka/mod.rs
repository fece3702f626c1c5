//! Kafka, through librdkafka. This module turns a URL and options into that library's properties.

mod client;
mod group;
mod offsets;
mod placing;
mod producer;
mod source;
mod tail;

use std::fmt;

use itertools::Itertools;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::BaseConsumer;

use self::client::Watcher;
pub use self::group::{Assignment, Change, Membership};
pub(crate) use self::producer::Producer;
pub(crate) use self::source::Topic;
pub(crate) use self::tail::{Ends, KEY_HEADER, Tail};
use crate::error::{Error, Result, invalid};
use crate::options::{Options, scheme};
use crate::security::{Certificates, Pem, take_secret};

/// Properties that the guarantees rest on, or that the URL and the other options set.
const RESERVED: [&str; 12] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "security.protocol",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "enable.idempotence",
    "message.timeout.ms",
    "delivery.timeout.ms",
    "delivery.report.only.error",
    "transactional.id",
];

/// Where a cluster is and how to get in. It displays as a URL without topics.
#[derive(Clone)]
pub(crate) struct Cluster {
    url: String,
    properties: ClientConfig,
}

impl Cluster {
    /// Reads `kafka[s]://HOST[:PORT],…[/TOPIC,…]`, and takes the options of a connection. Nothing is contacted.
    pub fn with_topics(url: &str, options: &mut Options) -> Result<(Self, Vec<String>)> {
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        let (servers, topics) = rest.split_once('/').unwrap_or((rest, ""));
        let is_server =
            |server: &str| url::Url::parse(&format!("kafka://{server}")).is_ok_and(|url| url.has_host());
        if url.contains(['@', '?', '#']) || !servers.split(',').map(str::trim).all(is_server) {
            return Err(invalid!(
                "a cluster's URL is kafka://HOST[:PORT][,HOST[:PORT]…]/TOPIC, or kafkas:// for TLS. Credentials go in \
                 the options username and password"
            ));
        }
        let topics = topics.trim_end_matches('/').split(',').map(str::trim).filter(|topic| !topic.is_empty());
        let topics: Vec<_> = topics.unique().map(str::to_owned).collect();
        topics.iter().try_for_each(|topic| check_topic(topic))?;

        let is_tls = scheme(url).as_deref() == Some("kafkas");
        let mut properties = ClientConfig::new();
        properties.set_log_level(RDKafkaLogLevel::Warning);
        for (key, value) in options.matching(|key| key.contains('.')) {
            if RESERVED.contains(&key.as_str()) {
                return Err(invalid!("Bifrons sets {key} itself"));
            }
            properties.set(key, value.reveal());
        }
        secure(&mut properties, is_tls, options)?;
        // A client that knows no broker shows what is wrong with the rest.
        let mut trial = properties.clone();
        let trial: Result<BaseConsumer<Watcher>, _> =
            trial.remove("group.id").create_with_context(Watcher::default());
        trial.map_err(client::refusal)?;
        properties.set("bootstrap.servers", servers);
        let url = format!("kafka{}://{servers}", if is_tls { "s" } else { "" });
        Ok((Self { url, properties }, topics))
    }

    /// The user's properties, and `defaults` for the others.
    fn configure(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let common = [("client.id", "bifrons"), ("reconnect.backoff.max.ms", "2000")];
        let mut properties = self.properties.clone();
        for &(key, value) in common.iter().chain(defaults) {
            // Of two names for one property, the library would heed either.
            let is_alias_set = key == "linger.ms" && properties.get("queue.buffering.max.ms").is_some();
            if properties.get(key).is_none() && !is_alias_set {
                properties.set(key, value);
            }
        }
        properties
    }

    fn unreachable(&self, reason: impl fmt::Display) -> Error {
        Error::Unreachable(format!("the cluster {self}: {reason}"))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url)
    }
}

/// Sets up TLS and SASL.
fn secure(properties: &mut ClientConfig, is_tls: bool, options: &mut Options) -> Result<()> {
    let certificates = Certificates::take(options);
    certificates.check_use(is_tls, "kafkas")?;
    let Pem { authority, identity } = certificates.read()?;
    if let Some(authority) = authority {
        properties.set("ssl.ca.pem", authority);
    }
    if let Some((chain, key)) = identity {
        properties.set("ssl.certificate.pem", chain).set("ssl.key.pem", key.reveal());
    }
    match (options.text("username"), take_secret(options, "password")?) {
        (Some(username), Some(password)) => {
            properties.set("sasl.username", username).set("sasl.password", password.reveal());
        }
        (None, None) => {}
        _ => return Err(invalid!("SASL needs both a username and a password")),
    }
    let uses_sasl = properties.config_map().keys().any(|key| key.starts_with("sasl."));
    if uses_sasl {
        let mechanism = properties.get("sasl.mechanism").or(properties.get("sasl.mechanisms"));
        let mechanism = mechanism.unwrap_or("PLAIN").to_uppercase();
        properties.remove("sasl.mechanisms").set("sasl.mechanism", mechanism);
    }
    let transport = if is_tls { "ssl" } else { "plaintext" };
    properties.set("security.protocol", [if uses_sasl { "sasl_" } else { "" }, transport].concat());
    Ok(())
}

pub(crate) fn check_topic(topic: &str) -> Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if topic.len() > 249 || !topic.bytes().all(is_legal) {
        return Err(invalid!(
            "{topic:?} is no Kafka topic, which has up to 249 letters, digits, dots, _ and -"
        ));
    }
    Ok(())
}
