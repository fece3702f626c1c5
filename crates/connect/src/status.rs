//! What the connectors report about themselves. Counts are since the server started.

use serde::Serialize;

/// All sources and sinks.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// One for each topic filter and stream, whether it is declared or a running query reads it.
    pub sources: Vec<SourceStatus>,
    /// One for each declared sink.
    pub sinks: Vec<SinkStatus>,
}

/// A topic filter that feeds a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SourceStatus {
    /// The broker's name in the configuration. It is empty if a query reads from one that has none.
    pub broker: String,
    /// The filter.
    pub topic: String,
    /// The stream.
    pub stream: String,
    /// Whether the broker has confirmed the subscription on the current connection.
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

/// A topic that receives the results of a query.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SinkStatus {
    /// The broker's name in the configuration.
    pub broker: String,
    /// The topic.
    pub topic: String,
    /// The query's id.
    pub query: String,
    /// Whether the broker takes messages.
    pub is_connected: bool,
    /// What is wrong at the moment.
    pub error: Option<String>,
    /// The messages that the broker has acknowledged.
    pub messages: u64,
    /// The result up to which everything is delivered and the cursor is saved.
    pub seq: u64,
}
