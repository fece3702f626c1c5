//! What all sources share: their declaration, the decoding of messages, and their status.

mod decoder;

use std::sync::Arc;

use bifrons::RESERVED_PREFIX;
use parking_lot::Mutex;

pub(crate) use self::decoder::{Decoder, Reading};
use crate::error::{Error, Result, invalid};
use crate::options::{Options, scheme};
use crate::status::SourceStatus;
use crate::{kafka, mqtt, tcp};

/// A batch takes no further message once it has this size.
pub(crate) const BATCH_BYTES: usize = 4 << 20;

/// When a source stops reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    /// When the connectors close. It tries again after any failure.
    Closing,
    /// At the end of what there is to read, or at the first failure.
    End,
}

/// A source that has been checked, and has contacted nothing yet.
pub(crate) enum Source {
    Kafka(Box<kafka::Topic>),
    Tcp(tcp::Lines),
}

/// The stream that a source feeds, and how.
#[derive(Clone)]
pub(crate) struct Feed {
    pub stream: String,
    pub reading: Reading,
}

impl Source {
    /// The sources that a declaration stands for. One of MQTT joins its broker in `brokers` instead, since a broker's
    /// sessions serve all of its sources.
    pub fn declare(name: &str, mut options: Options, brokers: &mut mqtt::Brokers) -> Result<Vec<Self>> {
        let url = options.required("source")?;
        let stream = options.text("stream").unwrap_or_else(|| name.to_owned());
        let (format, time) = (options.text("format"), options.text("time"));
        let feed = Feed::new(stream, Reading::new(format.as_deref(), time.as_deref(), true)?)?;
        let sources = match scheme(&url).as_deref() {
            Some("kafka" | "kafkas") => {
                let topics = kafka::Topic::declare(&url, &mut options, &feed)?;
                topics.into_iter().map(|topic| Self::Kafka(topic.into())).collect()
            }
            Some("tcp") => vec![Self::Tcp(tcp::Lines::declare(&url, &mut options, feed)?)],
            Some("mqtt" | "mqtts") => {
                brokers.declare_source(name, &url, &mut options, feed).map(|()| Vec::new())?
            }
            _ => {
                return Err(invalid!(
                    "a source begins with kafka://, kafkas://, tcp://, mqtt:// or mqtts://"
                ));
            }
        };
        options.finish().map(|()| sources)
    }

    pub fn meter(&self) -> &Meter {
        match self {
            Self::Kafka(topic) => &topic.meter,
            Self::Tcp(lines) => &lines.meter,
        }
    }

    pub async fn run(self, context: crate::connectors::Context, until: Until) -> Result<()> {
        match self {
            Self::Kafka(topic) => topic.run(&context, until).await,
            Self::Tcp(lines) => lines.run(&context, until).await,
        }
    }
}

impl Feed {
    pub fn new(stream: String, reading: Reading) -> Result<Self> {
        if stream.is_empty() || stream.starts_with(RESERVED_PREFIX) {
            return Err(invalid!("a source needs a stream that does not begin with \"{RESERVED_PREFIX}\""));
        }
        Ok(Self { stream, reading })
    }
}

/// The status of a source. Clones share it.
#[derive(Clone)]
pub(crate) struct Meter(Arc<Mutex<SourceStatus>>);

impl Meter {
    pub fn new(broker: String, topic: &str, stream: &str) -> Self {
        let (topic, stream) = (topic.to_owned(), stream.to_owned());
        Self(Arc::new(Mutex::new(SourceStatus { broker, topic, stream, ..SourceStatus::default() })))
    }

    pub fn status(&self) -> SourceStatus {
        self.0.lock().clone()
    }

    pub fn count(&self, messages: usize, events: u64, rejects: usize) {
        let mut status = self.0.lock();
        status.messages += messages as u64;
        status.events += events;
        status.rejects += rejects as u64;
    }

    pub fn connected(&self) {
        let mut status = self.0.lock();
        if !status.is_subscribed {
            tracing::info!("reading the stream \"{}\" from {}", status.stream, status.broker);
        }
        (status.is_subscribed, status.error) = (true, None);
    }

    /// Each new reason is logged once.
    pub fn fail(&self, error: &Error) {
        let (mut status, reason) = (self.0.lock(), Some(error.to_string()));
        if status.error != reason {
            tracing::warn!("the stream \"{}\" waits for its source: {error}", status.stream);
        }
        (status.is_subscribed, status.error) = (false, reason);
    }
}
