//! Sources that feed the streams of a [`Live`](bifrons::live::Live) store, sinks that send its results on, and
//! the replay of files. The manual has a page for Kafka, MQTT, TCP, sinks and replay.
//!
//! ```no_run
//! # async fn serve(live: bifrons::live::Live) -> Result<(), bifrons_connect::Error> {
//! use bifrons::live::Start;
//! use bifrons_connect::{Config, Connectors};
//!
//! let mut config = Config::default();
//! config.set_default_broker("mqtt://broker.example")?;
//! let connectors = Connectors::start(live.clone(), config).await?;
//!
//! connectors.check(&live.query("slowdown")?.inputs)?;
//! live.start_query("slowdown", Start::Resume).await?;
//! connectors.refresh().await;
//!
//! connectors.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! # Invariants
//!
//! - Only an address in the [`Config`] is contacted. A query or a request can choose among those, and no more.
//! - A source acknowledges a message only once it is synced, and a sink moves its cursor only past messages that
//!   were acknowledged. A crash can therefore repeat a message, but not lose one. TCP has no acknowledgement.
//! - No error, status or log line holds a password.

mod backoff;
pub mod backtest;
mod config;
mod connectors;
mod destination;
mod error;
mod http;
mod kafka;
mod mqtt;
mod options;
pub mod replay;
mod security;
mod sink;
mod source;
mod status;
mod tcp;

pub use crate::config::{Config, Secret};
pub use crate::connectors::Connectors;
pub use crate::error::{Error, Result};
pub use crate::kafka::{Assignment, Change, Membership};
pub use crate::mqtt::{MqttBroker, MqttSink, MqttSource, MqttVersion};
pub use crate::options::Options;
pub use crate::replay::server::{ReplayRequest, ReplayStatus, Replayer};
pub use crate::status::{SinkStatus, SourceStatus, Status};
