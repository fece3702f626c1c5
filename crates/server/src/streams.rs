//! Listing, settings, flushing and deletion of streams.

use axum::Json;
use axum::extract::State;
use bifrons::live::{StreamSettings, StreamStatus};
use bifrons::time;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shared;
use crate::error::Result;
use crate::extract::{JsonBody, Name};
use crate::values::Milliseconds;

/// The settings of a stream as a user writes them. What is absent has its default.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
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
}

impl SettingsRequest {
    pub(crate) fn settings(&self) -> StreamSettings {
        let usual = StreamSettings::default();
        StreamSettings {
            delay_ms: self.delay.map_or(usual.delay_ms, |ms| ms.0),
            idle_ms: self.idle.map_or(usual.idle_ms, |ms| ms.0),
            retention_ms: self.retention.map(|ms| ms.0),
            event_key: self.event_key.clone(),
            ..usual
        }
    }
}

fn describe(stream: &StreamStatus) -> Value {
    let (first, last) = stream.time_span_ms.unzip();
    json!({
        "name": stream.name,
        "events": stream.events,
        "segment_bytes": stream.segment_bytes,
        "first_time": first.map(time::format),
        "last_time": last.map(time::format),
        "watermark": stream.watermark_ms.map(time::format),
        "active_sources": stream.active_sources,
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

pub async fn settings(State(app): Shared, Name(name): Name) -> Result<Json<StreamSettings>> {
    Ok(Json(app.live.stream(&name)?.settings))
}

pub async fn configure(
    State(app): Shared,
    Name(name): Name,
    JsonBody(request): JsonBody<SettingsRequest>,
) -> Result<Json<StreamSettings>> {
    app.live.configure(&name, request.settings()).await?;
    Ok(Json(request.settings()))
}

pub async fn flush(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    app.live.flush(&name).await?;
    Ok(Json(json!({"message": format!("Stream '{name}' flushed")})))
}

pub async fn remove(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    app.live.delete_stream(&name).await?;
    Ok(Json(json!({"message": format!("Stream '{name}' deleted")})))
}
