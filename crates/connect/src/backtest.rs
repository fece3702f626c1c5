//! A pipeline's sources and sinks for a run that has an end. Every call here blocks.

use std::path::PathBuf;

use bifrons::arrow::array::RecordBatch;
use bifrons::live::{Clock, Live, Origin};
use bifrons::output::OutputFormat;
use bifrons::{Query, Store};
use futures::future::try_join_all;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::connectors::Context;
use crate::error::{Error, Result, internal, invalid};
use crate::mqtt::Brokers;
use crate::sink::{Differ, Heading, Sink};
use crate::source::Until;

/// Stores what the sources of `config` have to give: a Kafka topic up to its present end, and a TCP connection until it
/// closes.
pub fn read_sources(store: &Store, config: &Config) -> Result<()> {
    let mut brokers = Brokers::default();
    let sources = config.declare_sources(&mut brokers)?;
    if let Some(stream) = brokers.streams().next() {
        return Err(invalid!(
            "the stream \"{stream}\" comes from MQTT, which has no end: follow it, or give it a file with --input"
        ));
    }
    if sources.is_empty() {
        return Ok(());
    }
    runtime()?.block_on(async {
        let context = Context::new(Live::start(store.clone(), Clock::system())?);
        let tasks = sources.into_iter().map(|source| tokio::spawn(source.run(context.clone(), Until::End)));
        try_join_all(tasks.map(async |task| task.await.map_err(internal)?)).await.map(drop)
    })
}

/// Where a sink puts the rows of a backtest.
pub enum Outlet {
    /// A file, which the caller writes as it would any result.
    File {
        /// Where it is.
        path: PathBuf,
        /// What it holds.
        format: OutputFormat,
    },
    /// A broker, a webhook or a queue.
    Remote(Export),
}

impl Outlet {
    /// Checks the sink `name` of `config`. Nothing is contacted yet.
    pub fn of(config: &Config, name: &str) -> Result<Self> {
        let sink = config.declare_sink(name, &Brokers::named(&config.mqtt))?;
        Ok(match sink.file {
            Some((path, format)) => Self::File { path, format },
            None => Self::Remote(Export(sink.into())),
        })
    }
}

/// A sink that takes one backtest.
pub struct Export(Box<Sink>);

impl Export {
    /// Sends the `rows` of `query`, and counts them. Nothing revises them, so they have no ids, and each run has keys of
    /// its own.
    pub fn send(
        self,
        query: &Query,
        rows: impl Iterator<Item = bifrons::Result<RecordBatch>>,
    ) -> Result<u64> {
        let Sink { status, revisions, mut outlet, .. } = *self.0;
        let (registration, shape) = (fastrand::u64(..), query.shape());
        let differ = Differ {
            query: status.query.clone(),
            registration,
            shape,
            shows_instant: false,
            key: None,
            revisions,
        };
        let (runtime, never, mut sent) = (runtime()?, CancellationToken::new(), 0);
        let send = || {
            runtime.block_on(outlet.flush())?;
            for (seq, batch) in (1..).zip(rows) {
                let (heading, batch) =
                    (Heading { seq, revision: 0, window_end: None, origin: Origin::Historical }, batch?);
                differ.changes(heading, &batch, &[])?.iter().try_for_each(|changes| outlet.take(changes))?;
                runtime.block_on(outlet.flush_patiently(sent > 0, &never))?;
                sent += batch.num_rows() as u64;
            }
            runtime.block_on(outlet.close());
            Ok(sent)
        };
        send().map_err(|error| match error {
            Error::Engine(_) => error,
            _ => error.within("sink", &status.name),
        })
    }
}

fn runtime() -> Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().build().map_err(internal)
}
