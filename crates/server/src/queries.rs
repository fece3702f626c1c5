//! Registered queries, on Janus's routes. Its fields come first in each reply, and Bifrons's own follow.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use bifrons::live::{Definition, QueryState, QueryStatus, Start};
use bifrons::time;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::definition::{QueryRequest, field_of};
use crate::error::{Refusal, Result};
use crate::extract::{Name, Parameters};
use crate::values::{Flag, Milliseconds, StartAt};
use crate::{Shared, columns};

/// Janus stores this and shows it, and it has no other effect.
const BASELINE_MODE: &str = "baseline_mode";

#[derive(Deserialize)]
pub struct Registration {
    query_id: String,
    #[serde(flatten)]
    query: QueryRequest,
    baseline_mode: Option<String>,
    #[serde(alias = "retention_ms")]
    retention: Option<Milliseconds>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Starting {
    from: Option<StartAt>,
}

fn janus<E: Into<Refusal>>(usual: &'static str) -> impl Fn(E) -> Refusal {
    move |error| error.into().for_janus(usual)
}

pub async fn register(State(app): Shared, Json(request): Json<Registration>) -> Result<Json<Value>> {
    let mode = match request.baseline_mode.map(|mode| mode.to_ascii_lowercase()).as_deref() {
        None | Some("aggregate") => "Aggregate",
        Some("last") => "Last",
        Some(_) => return Err(Refusal::bad_request("baseline_mode is either aggregate or last")),
    };
    let id = request.query_id;
    if matches!(id.as_str(), "." | "..") {
        return Err(Refusal::bad_request("no URL can name that id").for_janus("Registry"));
    }
    let definition = Definition {
        retention_ms: request.retention.map(|ms| ms.0),
        labels: [(BASELINE_MODE.to_owned(), mode.to_owned())].into(),
        ..request.query.definition()?
    };
    let status = app.live.register(&id, definition).await.map_err(janus("Registry"))?;
    Ok(Json(json!({
        "query_id": id,
        "query_text": status.definition.text,
        "registered_at": status.registered_at_ms.div_euclid(1000),
        "message": "Query registered",
    })))
}

/// Janus reads no parameters here, so its clients may send any.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    statuses: Flag,
}

pub async fn list(State(app): Shared, Parameters(listing): Parameters<Listing>) -> Json<Value> {
    let queries = app.live.queries();
    let ids: Vec<_> = queries.iter().map(|query| &query.id).collect();
    let mut body = json!({"queries": ids, "total": ids.len()});
    if listing.statuses.0 {
        body["statuses"] = queries.iter().map(describe).collect();
    }
    Json(body)
}

pub async fn show(State(app): Shared, Name(id): Name) -> Result<Json<Value>> {
    Ok(Json(describe(&app.live.query(&id)?)))
}

fn describe(query: &QueryStatus) -> Value {
    let inputs: Vec<_> = (query.inputs.iter())
        .map(|input| json!({"iri": input.iri, "stream": input.stream, "is_live": input.is_live}))
        .collect();
    json!({
        "query_id": query.id,
        "query_text": query.definition.text,
        "baseline_mode": query.definition.labels.get(BASELINE_MODE).map_or("Aggregate", String::as_str),
        "registered_at": query.registered_at_ms.div_euclid(1000),
        "execution_count": query.starts,
        "is_running": query.state.is_running(),
        "status": status(query),
        "is_for_alert": query.definition.labels.contains_key(bifrons::alerts::LABEL),
        "language": field_of(query.definition.language),
        "silence": query.silence.as_ref().map(ToString::to_string),
        "inputs": inputs,
        "variables": query.schema.fields().iter().map(|field| field.name()).collect::<Vec<_>>(),
        "columns": columns::describe(&query.schema, query.shape),
        "key": query.key.as_deref().unwrap_or_default(),
        "step_ms": query.step_ms,
        "lag_ms": query.lag_ms,
        "last_seq": query.last_seq,
        "last_window_end": query.last_instant_ms.map(time::format),
        "revisions": query.revisions,
        "unrevised_events": query.unrevised_events,
        "retention_ms": query.definition.retention_ms,
    })
}

fn status(query: &QueryStatus) -> String {
    match &query.state {
        QueryState::Registered => "Registered".into(),
        QueryState::Warming => "WarmingBaseline".into(),
        QueryState::Running => "Running".into(),
        QueryState::Completed => "Completed".into(),
        QueryState::Stopped => "Stopped".into(),
        QueryState::Failed(reason) => format!("Failed({reason})"),
    }
}

pub async fn start(
    State(app): Shared,
    Name(id): Name,
    Parameters(Starting { mut from }): Parameters<Starting>,
    body: Bytes,
) -> Result<Json<Value>> {
    /// Janus reads no body, so its clients may send any.
    #[derive(Deserialize)]
    struct Body {
        from: Option<StartAt>,
    }
    if body.trim_ascii_start().starts_with(b"{") {
        let body =
            Json::<Body>::from_bytes(&body).map_err(|error| Refusal::bad_request(error.body_text()))?;
        from = from.or(body.from);
    }
    let query = app.live.query(&id).map_err(janus("Registry"))?;
    app.connectors.check(&query.inputs).map_err(janus("Live Processing"))?;
    app.live.start_query(&id, from.map_or(Start::Resume, |from| from.0)).await.map_err(janus("Execution"))?;
    app.connectors.refresh().await;
    Ok(Json(json!({"message": format!("Query '{id}' started")})))
}

pub async fn stop(State(app): Shared, Name(id): Name) -> Result<Json<Value>> {
    app.live.stop_query(&id).await.map_err(janus("Execution"))?;
    app.connectors.refresh().await;
    Ok(Json(json!({"message": format!("Query '{id}' stopped")})))
}

pub async fn remove(State(app): Shared, Name(id): Name) -> Result<Json<Value>> {
    app.live.query(&id)?;
    app.live.remove_query(&id).await.map_err(janus("Registry"))?;
    Ok(Json(json!({"message": format!("Query '{id}' deleted")})))
}
