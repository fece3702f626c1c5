//! Streams as an operator sees them: listing, settings, flush and deletion.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_formats::quads;
use bifrons_log::{Commit, Kind, Snapshot, StreamView};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::feed::{newest_through, present_ms};
use super::records::{self, SETTINGS, WATERMARK};
use super::registered;
use super::rejects::REJECTS_STREAM;
use super::shared::Shared;
use super::status::StreamStatus;
use crate::error::{Error, Result};
use crate::load::{check_name, spec};

/// How a stream treats time and repeats. These are stored with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamSettings {
    /// How far the watermark stays behind the events, so that disorder within it causes no revision.
    pub delay_ms: u64,
    /// After this much silence, a source without a backlog no longer holds the watermark. The default is 5 s.
    pub idle_ms: u64,
    /// Events that are this much older than the newest are deleted, unless a registered query still reads them.
    pub retention_ms: Option<u64>,
    /// If this is not empty, an appended event is ignored when the stream has one with the same time and the
    /// same terms in these columns.
    pub event_key: Vec<KeyColumn>,
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self { delay_ms: 0, idle_ms: 5_000, retention_ms: None, event_key: Vec::new() }
    }
}

/// A part of an event key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyColumn {
    /// The subject.
    Subject,
    /// The predicate.
    Predicate,
    /// The object.
    Object,
    /// The graph name.
    Graph,
}

impl KeyColumn {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Subject => quads::SUBJECT,
            Self::Predicate => quads::PREDICATE,
            Self::Object => quads::OBJECT,
            Self::Graph => quads::GRAPH,
        }
    }
}

/// Adds the creation of a stream of events to `commit`. One that exists stays as it is.
pub(super) fn create(commit: Commit, name: &str) -> Result<Commit> {
    if name != REJECTS_STREAM {
        check_name(name)?;
    }
    Ok(commit.append(name, spec(Kind::Quads), RecordBatch::new_empty(quads::schema())))
}

fn find<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Arc<StreamView>> {
    let stream = snapshot.stream(name).filter(|stream| stream.spec().kind == Kind::Quads);
    stream.ok_or_else(|| Error::NotFound(format!("there is no stream \"{name}\"")))
}

impl Shared {
    pub(super) fn stream_statuses(&self) -> Vec<StreamStatus> {
        let snapshot = self.log().snapshot();
        let streams = snapshot.streams().filter(|stream| stream.spec().kind == Kind::Quads);
        streams.map(|stream| self.describe(stream)).collect()
    }

    pub(super) fn stream_status(&self, name: &str) -> Result<StreamStatus> {
        Ok(self.describe(find(&self.log().snapshot(), name)?))
    }

    /// A stream whose segments are damaged is still listed, without a watermark.
    fn describe(&self, stream: &StreamView) -> StreamStatus {
        let feed = self.feed(stream.name());
        let (reading, future_events, settings) = feed
            .lock(self.log(), self.clock.now())
            .map(|current| {
                (current.reading, current.state.tally.future_events, current.state.settings.clone())
            })
            .unwrap_or_default();
        StreamStatus {
            name: stream.name().to_owned(),
            events: stream.events(),
            segment_bytes: stream.segment_bytes(),
            time_span_ms: stream.time_span(),
            watermark_ms: reading.reached_ms,
            active_sources: reading.active_sources,
            future_events,
            settings,
        }
    }

    pub(super) async fn configure(self: Arc<Self>, name: String, settings: StreamSettings) -> Result<()> {
        self.log().ready().await;
        let pending = {
            let feed = self.feed(&name);
            let mut current = feed.lock(self.log(), self.clock.now())?;
            let commit = create(current.commit(), &name)?;
            let pending =
                self.log().append(commit.put(records::key(SETTINGS, &name), records::encode(&settings)));
            pending.accepted()?;
            current.state.settings = settings;
            current.state.wake_all();
            pending
        };
        Ok(pending.await.map(drop)?)
    }

    pub(super) async fn flush(&self, name: &str) -> Result<()> {
        find(&self.log().snapshot_unsynced(), name)?;
        self.log().ready().await;
        let readers = self.all_queries().into_iter().filter(|query| query.reads(name)).collect_vec();
        let pending = {
            let feed = self.feed(name);
            let mut current = feed.lock(self.log(), self.clock.now())?;
            current.state.tally.watermark.flush();
            // One stray timestamp must not close the windows of all events to come.
            let stream = find(&current.snapshot, name)?;
            let present_ms = newest_through(stream, present_ms(self.clock.now()))?;
            if let Some(newest_ms) = present_ms.or(stream.time_span().map(|(_, newest_ms)| newest_ms)) {
                readers.iter().filter_map(|query| query.run()).for_each(|run| run.flush(name, newest_ms));
            }
            current.state.wake_all();
            self.log().append(current.commit_with(&current.state.tally))
        };
        registered::settle(&readers).await;
        pending.await?;
        self.log().health().write_error.map_or(Ok(()), |error| Err(error.into()))
    }

    pub(super) async fn delete_stream(self: Arc<Self>, name: String) -> Result<()> {
        let _no_query_starts = self.starting.write().await;
        find(&self.log().snapshot(), &name)?;
        if let Some(query) = self.all_queries().iter().find(|query| query.is_running() && query.reads(&name))
        {
            let id = &query.id;
            return Err(Error::Conflict(format!(
                "the query \"{id}\" reads the stream \"{name}\"; stop it first"
            )));
        }
        let pending = {
            let feed = self.feed(&name);
            let commit = Commit::new().delete_stream(&name);
            let commit = commit.remove(records::key(SETTINGS, &name)).remove(records::key(WATERMARK, &name));
            feed.reset(|| self.log().append(commit))
        };
        self.forget_feed(&name);
        Ok(pending.await.map(drop)?)
    }
}
