//! What the connectors report about themselves. Counts are since the server started.

use serde::Serialize;

/// All sources and sinks.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// One for each topic, filter or address with its stream, whether it is declared or a running query reads it.
    pub sources: Vec<SourceStatus>,
    /// One for each declared sink.
    pub sinks: Vec<SinkStatus>,
}

/// Something that feeds a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SourceStatus {
    /// The URL of its cluster or address, or an MQTT broker's name, which is empty if a query reads from an unnamed one.
    pub broker: String,
    /// The topic or filter. TCP has none.
    pub topic: String,
    /// The stream.
    pub stream: String,
    /// Whether it is reading, or listening.
    pub is_subscribed: bool,
    /// What is wrong at the moment.
    pub error: Option<String>,
    /// The messages that it has taken.
    pub messages: u64,
    /// The events in them.
    pub events: u64,
    /// Those of the messages that went to the rejects stream.
    pub rejects: u64,
}

/// Something that receives the results of a query.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SinkStatus {
    /// Its name. One that an MQTT broker's table declares is named after the broker and the topic.
    pub name: String,
    /// The URL of its server without credentials or path, an MQTT broker's name, or `file`.
    pub broker: String,
    /// The topic, queue or path. A webhook has none.
    pub topic: String,
    /// The query's id.
    pub query: String,
    /// Whether it takes messages.
    pub is_connected: bool,
    /// What is wrong at the moment.
    pub error: Option<String>,
    /// The messages that it has acknowledged.
    pub messages: u64,
    /// The result up to which everything is delivered and the cursor is saved.
    pub seq: u64,
}
