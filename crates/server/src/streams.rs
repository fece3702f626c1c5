//! Listing, contents, settings, flushing and deletion of streams.

use axum::Json;
use axum::extract::State;
use bifrons::input::{ReadError, TableOptions};
use bifrons::live::{StreamSettings, StreamStatus};
use bifrons::output::Shape;
use bifrons::{StreamKind, time};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Refusal, Result, blocking};
use crate::extract::{JsonBody, Name};
use crate::frames::{self, Style};
use crate::table_words::{Around, TableWords};
use crate::values::Milliseconds;
use crate::{Shared, columns};

/// How many events a stream's contents show.
const NEWEST_EVENTS: usize = 20;

/// The settings of a stream as a user writes them. What is absent has its default.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SettingsRequest {
    /// How far the watermark stays behind the newest event.
    #[serde(alias = "delay_ms")]
    pub delay: Option<Milliseconds>,
    /// The silence after which a source no longer holds the watermark.
    #[serde(alias = "idle_ms")]
    pub idle: Option<Milliseconds>,
    /// How long events are kept.
    #[serde(alias = "retention_ms")]
    pub retention: Option<Milliseconds>,
    /// The columns that, with the time, identify an event, so that a repeat is ignored.
    pub event_key: Vec<String>,
    /// The format of input that does not say which it has.
    pub format: Option<String>,
    /// How to read a table, as a reply has it.
    pub table: TableOptions,
    #[serde(flatten)]
    words: TableWords<Self>,
}

impl Around for SettingsRequest {
    const FIELDS: &str = "delay, idle, retention, event_key, format";
}

impl SettingsRequest {
    pub(crate) fn settings(&self) -> Result<StreamSettings, ReadError> {
        let usual = StreamSettings::default();
        Ok(StreamSettings {
            delay_ms: self.delay.map_or(usual.delay_ms, |ms| ms.0),
            idle_ms: self.idle.map_or(usual.idle_ms, |ms| ms.0),
            retention_ms: self.retention.map(|ms| ms.0),
            event_key: self.event_key.clone(),
            format: self.format.as_deref().map(str::parse).transpose()?,
            table: self.words.over(self.table.clone())?,
        })
    }
}

fn describe(stream: &StreamStatus) -> Value {
    let (first, last) = stream.time_span_ms.unzip();
    let is_rdf = stream.kind.is_none_or(|kind| kind == StreamKind::Rdf);
    json!({
        "name": stream.name,
        "kind": stream.kind,
        "columns": columns::describe(&stream.columns, if is_rdf { Shape::Solutions } else { Shape::Rows }),
        "time_column": stream.time_column,
        "events": stream.events,
        "segment_bytes": stream.segment_bytes,
        "first_time": first.map(time::format),
        "last_time": last.map(time::format),
        "watermark": stream.watermark_ms.map(time::format),
        "active_sources": stream.active_sources,
        "late_events": stream.late_events,
        "future_events": stream.future_events,
        "settings": stream.settings,
    })
}

pub async fn list(State(app): Shared) -> Json<Value> {
    let streams: Vec<_> = app.live.streams().iter().map(describe).collect();
    Json(json!({"streams": streams, "total": streams.len()}))
}

pub async fn show(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    Ok(Json(describe(&app.live.stream(&name)?)))
}

pub async fn contents(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    let store = app.live.store().clone();
    let read = move || Ok((store.newest(&name, NEWEST_EVENTS)?, store.vocabulary(&name)?));
    let (((newest, shape), names), mut text) = (blocking(read).await?, Vec::new());
    frames::rows(&newest, Style::new(shape, None), &mut text)?;
    let newest: Value = serde_json::from_slice(&text).map_err(Refusal::internal)?;
    let names = names.into_iter().map(|(name, count)| json!({"name": name, "count": count}));
    Ok(Json(json!({"newest": newest, "names": Value::from_iter(names)})))
}

pub async fn settings(State(app): Shared, Name(name): Name) -> Result<Json<StreamSettings>> {
    Ok(Json(app.live.stream(&name)?.settings))
}

pub async fn configure(
    State(app): Shared,
    Name(name): Name,
    JsonBody(request): JsonBody<SettingsRequest>,
) -> Result<Json<StreamSettings>> {
    let settings = request.settings()?;
    app.live.configure(&name, settings.clone()).await?;
    Ok(Json(settings))
}

pub async fn flush(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    app.live.flush(&name).await?;
    Ok(Json(json!({"message": format!("Stream '{name}' flushed")})))
}

pub async fn remove(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    app.live.delete_stream(&name).await?;
    Ok(Json(json!({"message": format!("Stream '{name}' deleted")})))
}
