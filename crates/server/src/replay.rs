//! Janus's control of a replay.

use axum::Json;
use axum::extract::State;
use bifrons_connect::{ReplayRequest, ReplayStatus};
use serde_json::{Value, json};

use crate::Shared;
use crate::error::{Refusal, Result};

pub async fn start(State(app): Shared, Json(request): Json<ReplayRequest>) -> Result<Json<Value>> {
    app.replayer.start(request).await.map_err(refusal)?;
    Ok(Json(json!({"message": "Replay started"})))
}

pub async fn stop(State(app): Shared) -> Result<Json<Value>> {
    app.replayer.stop().await.map_err(refusal)?;
    Ok(Json(json!({"message": "Replay stopped"})))
}

pub async fn status(State(app): Shared) -> Json<ReplayStatus> {
    Json(app.replayer.status())
}

fn refusal(error: bifrons_connect::Error) -> Refusal {
    Refusal::bad_request(error.to_string())
}
