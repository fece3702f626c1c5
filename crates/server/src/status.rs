//! Janus's `/health` and `/ops/status`.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use bifrons::live::{Health, Live, QueryState};
use serde_json::{Value, json};

use crate::Shared;

const PROBE_NOTE: &str = "health";
/// A short write still fits into the last block of a file on a full disk.
const PROBE_BYTES: usize = 256 << 10;
const PROBE_TIME: Duration = Duration::from_millis(500);

/// The status code, and the words for the server and for its store.
pub fn verdict(storage_error: Option<&str>) -> (StatusCode, &'static str, &'static str, &'static str) {
    match storage_error {
        None => (StatusCode::OK, "ok", "Bifrons is running", "ok"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "degraded", "The store needs attention", "error"),
    }
}

/// Only a write shows that a failed disk works again, and a load balancer sends none to a server that it takes
/// for unhealthy. So this writes a note, and removes it again.
async fn examine(live: &Live) -> Health {
    if live.health().storage_error.is_some() {
        let writer = live.clone();
        let probe = tokio::spawn(async move {
            writer.save_note(PROBE_NOTE, Some(vec![0; PROBE_BYTES])).await?;
            writer.save_note(PROBE_NOTE, None).await
        });
        drop(tokio::time::timeout(PROBE_TIME, probe).await);
    }
    live.health()
}

pub async fn health(State(app): Shared) -> (StatusCode, Json<Value>) {
    let error = examine(&app.live).await.storage_error;
    let (code, status, message, storage) = verdict(error.as_deref());
    let body =
        json!({"status": status, "message": message, "storage_status": storage, "storage_error": error});
    (code, Json(body))
}

pub async fn operations(State(app): Shared) -> (StatusCode, Json<Value>) {
    let (health, queries, connectors) =
        (examine(&app.live).await, app.live.queries(), app.connectors.status());
    let (code, status, message, storage) = verdict(health.storage_error.as_deref());
    let count = |test: fn(&QueryState) -> bool| queries.iter().filter(|query| test(&query.state)).count();
    let body = json!({
        "status": status,
        "message": message,
        "storage": {
            "status": storage,
            "background_flush_error": health.storage_error,
            "is_backlogged": health.is_backlogged,
        },
        "replay": app.replayer.status(),
        "queries": {
            "total_registered_queries": queries.len(),
            "active_runtime_queries": count(QueryState::is_running),
            "registered_queries": count(|state| *state == QueryState::Registered),
            "warming_baseline_queries": count(|state| *state == QueryState::Warming),
            "running_queries": count(|state| *state == QueryState::Running),
            "stopped_queries": count(|state| *state == QueryState::Stopped),
            "failed_queries": count(|state| matches!(state, QueryState::Failed(_))),
            "completed_queries": count(|state| *state == QueryState::Completed),
        },
        "sources": connectors.sources,
        "sinks": connectors.sinks,
    });
    (code, Json(body))
}
