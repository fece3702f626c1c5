//! Streams as an operator sees them: listing, settings, flush and deletion.

use std::sync::Arc;

use arrow::datatypes::Schema;
use bifrons_formats::input;
use bifrons_log::{Commit, Snapshot, StreamView};
use futures::future::OptionFuture;
use itertools::Itertools;

use super::feed::{Tally, newest_through, present_ms};
use super::registered;
use super::shared::Shared;
use super::status::StreamStatus;
use crate::error::{Error, Result};
use crate::records::{self, SETTINGS, WATERMARK};
use crate::repeats;
use crate::streams::{StreamKind, StreamSettings, columns, is_listed, not_found};

fn find<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Arc<StreamView>> {
    snapshot.stream(name).filter(|stream| is_listed(stream)).ok_or_else(|| not_found(name))
}

impl Shared {
    pub(super) fn stream_statuses(&self) -> Vec<StreamStatus> {
        let snapshot = self.log().snapshot();
        let streams = snapshot.streams().filter(|stream| is_listed(stream));
        streams.map(|stream| self.describe(stream)).collect()
    }

    pub(super) fn stream_status(&self, name: &str) -> Result<StreamStatus> {
        Ok(self.describe(find(&self.log().snapshot(), name)?))
    }

    /// A stream whose segments are damaged is still listed, without a watermark.
    fn describe(&self, stream: &StreamView) -> StreamStatus {
        let feed = self.feed(stream.name());
        let (reading, Tally { future_events, late_events, .. }, settings) = feed
            .lock(self.log(), self.clock.now())
            .map(|current| (current.reading, current.state.tally.clone(), current.state.settings.clone()))
            .unwrap_or_default();
        let kind = StreamKind::of(stream);
        StreamStatus {
            name: stream.name().to_owned(),
            kind,
            time_column: (stream.spec().schema.field_with_name(bifrons_log::TIME).ok())
                .filter(|field| kind.is_some() && !input::is_hidden(field))
                .map(|field| input::column_name(field).to_owned()),
            columns: match kind {
                Some(StreamKind::Metrics) => bifrons_metrics::Table::of(&self.log().snapshot())
                    .map_or_else(|_| Arc::new(Schema::empty()), |table| table.schema()),
                Some(_) => columns(stream),
                None => Arc::new(Schema::empty()),
            },
            events: stream.events(),
            segment_bytes: stream.segment_bytes(),
            time_span_ms: stream.time_span(),
            watermark_ms: reading.reached_ms,
            active_sources: reading.active_sources,
            future_events,
            late_events,
            settings,
        }
    }

    pub(super) async fn configure(self: Arc<Self>, name: String, settings: StreamSettings) -> Result<()> {
        self.log().ready().await;
        let pending = {
            let feed = self.feed(&name);
            let mut current = feed.lock(self.log(), self.clock.now())?;
            let existing = current.snapshot.stream(&name);
            if let Some(stream) =
                existing.filter(|it| it.next_position() > 0 && settings.table.columns.is_empty())
            {
                repeats::key_fields(&settings.event_key, stream.spec())?;
            }
            let pending = self.log().append(settings.store(&name, existing, current.commit())?);
            pending.accepted()?;
            current.state.settings = settings;
            current.state.wake_all();
            pending
        };
        self.store.activity.announce_columns();
        Ok(pending.await.map(drop)?)
    }

    pub(super) async fn flush(&self, name: &str) -> Result<()> {
        let stream = Arc::clone(find(&self.log().snapshot_unsynced(), name)?);
        self.log().ready().await;
        let readers = self.all_queries().into_iter().filter(|query| query.reads(&stream)).collect_vec();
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
            self.log().append(current.commit_with(&current.state.tally, Commit::new()))
        };
        registered::settle(&readers).await;
        pending.await?;
        self.log().health().write_error.map_or(Ok(()), |error| Err(error.into()))
    }

    pub(super) async fn delete_stream(self: Arc<Self>, name: String) -> Result<()> {
        let _no_query_starts = self.starting.write().await;
        let stream = Arc::clone(find(&self.log().snapshot(), &name)?);
        if let Some(query) =
            self.all_queries().iter().find(|query| query.is_running() && query.reads(&stream))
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
            let (snapshot, files) = (self.log().snapshot_unsynced(), records::files(&name));
            let commit = snapshot.records(&files).fold(commit, |commit, (key, _)| commit.remove(key));
            feed.reset(|| self.log().append(commit))
        };
        self.forget_feed(&name);
        Ok(pending.await.map(drop)?)
    }

    pub(super) async fn delete_if_unused(self: Arc<Self>, name: String) -> Result<()> {
        let _no_query_starts = self.starting.write().await;
        let queries = self.all_queries();
        let is_unused = |snapshot: &Snapshot| {
            find(snapshot, &name)
                .is_ok_and(|it| StreamKind::of(it).is_none() && !queries.iter().any(|query| query.reads(it)))
                && snapshot.record(&records::key(SETTINGS, &name)).is_none()
        };
        if !is_unused(&self.log().snapshot()) {
            return Ok(());
        }
        let pending = self.feed(&name).reset(|| {
            // No load begins or ends while this is borrowed.
            let loads = self.store.activity.loads.borrow();
            let is_empty =
                self.log().snapshot_unsynced().stream(&name).is_some_and(|it| StreamKind::of(it).is_none());
            let commit = Commit::new().delete_stream(&name).remove(records::key(WATERMARK, &name));
            (is_empty && !loads.contains_key(&name)).then(|| self.log().append(commit))
        });
        self.forget_feed(&name);
        OptionFuture::from(pending).await.transpose()?;
        Ok(())
    }
}
