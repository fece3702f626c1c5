//! Sources that feed the streams of a [`Live`](bifrons::live::Live) store, sinks that send its results on, and
//! the replay of files. `docs/mqtt.md` and `docs/replay.md` are the manual.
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
//!   were acknowledged. A crash can therefore repeat a message, but not lose one.
//! - No error, status or log line holds a password.

mod backoff;
mod config;
mod connectors;
mod destination;
mod error;
mod inbox;
mod mqtt;
pub mod replay;
mod sink;
mod status;

pub use crate::config::{Config, Secret};
pub use crate::connectors::Connectors;
pub use crate::error::{Error, Result};
pub use crate::mqtt::{MqttBroker, MqttSink, MqttSource, MqttVersion};
pub use crate::replay::server::{ReplayRequest, ReplayStatus, Replayer};
pub use crate::status::{SinkStatus, SourceStatus, Status};
