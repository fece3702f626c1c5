//! Sinks. The [driver] follows a query's results, [`changes`] turns each into deleted and added rows, and an
//! [`Outlet`] makes messages of those. This module chooses the outlet for a declaration.

mod alertmanager;
mod changes;
pub(crate) mod driver;
mod file;
mod handover;
mod kafka;
mod mqtt;
mod sidekiq;
mod template;
mod webhook;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use bifrons::live::{Live, QueryStatus};
use bifrons::output::OutputFormat;

pub(crate) use self::changes::{Changes, Differ, Heading, column};
use self::file::Appender;
use crate::destination::Destination;
use crate::error::{Result, invalid};
use crate::kafka::Tail;
use crate::mqtt::Brokers;
use crate::options::{Options, scheme};
use crate::status::SinkStatus;

/// A destination that makes messages of rows.
pub(crate) trait Outlet: Destination {
    /// Refuses a query whose columns do not suit it.
    fn check(&self, _query: &QueryStatus) -> Result<()> {
        Ok(())
    }

    /// Queues the messages for the next flush.
    fn take(&mut self, changes: &Changes) -> Result<()>;

    /// Leaves out the messages of these names, for each of the topics of its [`Sink::tail`].
    fn omit(&mut self, _delivered: Vec<HashSet<Vec<u8>>>) {}

    /// A flush waits for no further result once it has this many rows. A crash repeats about as many.
    fn batch_rows(&self) -> usize {
        16_384
    }

    /// Whether a flush may be dropped to take more rows, and then goes on with what it had sent.
    fn is_pipelined(&self) -> bool {
        false
    }

    /// How often its target needs to be reminded, if it forgets what it was sent.
    fn reminder_period(&self) -> Option<Duration> {
        None
    }

    /// Queues what its target should still know of `query`. All stored results have been delivered.
    fn remind(&mut self, _live: &Live, _query: &str) {}
}

/// What a sink makes of a result that revises an earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Revisions {
    /// It deletes the rows that are gone, and adds the new ones.
    Retract,
    /// The same, but a row that a new one overwrites is not deleted. That takes the same id and these columns.
    Upsert(Vec<String>),
    /// It adds only the rows of groups that the instant has never had.
    Ignore,
}

/// A sink that has been checked, and has contacted nothing yet.
pub(crate) struct Sink {
    /// The name of its cursor, among those of its query.
    pub cursor: String,
    pub status: SinkStatus,
    pub revisions: Revisions,
    pub outlet: Box<dyn Outlet>,
    /// What it writes, if that is a file.
    pub file: Option<(PathBuf, OutputFormat)>,
    /// Where its messages can be read back, if they can.
    pub tail: Option<Tail>,
}

impl Sink {
    /// `place` is the status's broker and topic.
    fn new(outlet: impl Outlet + 'static, revisions: Revisions, (broker, topic): (String, String)) -> Self {
        let status = SinkStatus { broker, topic, ..SinkStatus::default() };
        Self { cursor: String::new(), status, revisions, outlet: Box::new(outlet), file: None, tail: None }
    }

    pub fn declare(name: &str, mut options: Options, brokers: &Brokers) -> Result<Self> {
        let (query, target) = (options.required("query")?, options.required("target")?);
        let wants_revisions = options.flag("revisions")?;
        let mut sink = match scheme(&target).as_deref() {
            Some("kafka" | "kafkas") => kafka::declare(&target, &mut options)?,
            Some("mqtt" | "mqtts") => mqtt::declare(&target, &mut options, brokers)?,
            Some("alertmanager" | "alertmanagers") => alertmanager::declare(&target, &mut options)?,
            Some("http" | "https") => webhook::declare(&target, &mut options)?,
            Some("redis" | "rediss") if wants_revisions == Some(true) => {
                return Err(invalid!("a job cannot be taken back, so it gets no revisions"));
            }
            Some("redis" | "rediss") => sidekiq::declare(name, &target, &mut options)?,
            None | Some("file") => Appender::declare(&target, &mut options)?,
            Some(_) => {
                return Err(invalid!(
                    "a target is a path, or begins with kafka://, mqtt://, http://, redis:// or alertmanager://, \
                     with an s for TLS"
                ));
            }
        };
        options.finish()?;
        sink.revisions = match (wants_revisions, sink.revisions) {
            (Some(false), _) => Revisions::Ignore,
            (Some(true), Revisions::Ignore) => Revisions::Retract,
            (_, usual) => usual,
        };
        (sink.cursor, sink.status.name, sink.status.query) = (format!("sink/{name}"), name.to_owned(), query);
        Ok(sink)
    }

    /// Refuses what only a backtest can write, and a query that is known not to suit.
    pub fn check_live(&self, live: &Live) -> Result<()> {
        if let Some((_, format)) = self.file.as_ref().filter(|(_, format)| !file::FORMATS.contains(format)) {
            return Err(invalid!("live results are appended to a file as jsonl or csv, and not as {format}"));
        }
        // A query has no columns until it has compiled.
        let query = live.query(&self.status.query).ok().filter(|query| !query.schema.fields().is_empty());
        query.map_or(Ok(()), |query| self.outlet.check(&query))
    }
}
