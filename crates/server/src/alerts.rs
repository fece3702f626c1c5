//! Alerts: a query whose rows mean trouble, and a rule for when that is worth a message.

use axum::Json;
use axum::extract::State;
use bifrons::alerts::{Alert, AlertStatus, Condition, OpenEpisode, Rule};
use bifrons::{Error, time};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Shared;
use crate::definition::QueryRequest;
use crate::error::Result;
use crate::extract::{JsonBody, Name};
use crate::values::Milliseconds;

/// A rule as a user writes it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RuleRequest {
    #[serde(rename = "for", alias = "for_ms")]
    after: Option<Milliseconds>,
    #[serde(alias = "hold_ms")]
    hold: Option<Milliseconds>,
    key: Option<Names>,
    score: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a list of names, or names with commas between")]
enum Names {
    List(Vec<String>),
    Text(String),
}

impl RuleRequest {
    /// The rule, unless nothing was said of one.
    pub fn rule(self) -> Option<Rule> {
        let is_given =
            self.after.is_some() || self.hold.is_some() || self.key.is_some() || self.score.is_some();
        let key = self.key.map(|names| match names {
            Names::List(names) => names,
            Names::Text(text) => text.split_terminator(',').map(|name| name.trim().to_owned()).collect(),
        });
        let (for_ms, hold_ms) = (self.after.map_or(0, |ms| ms.0), self.hold.map(|ms| ms.0));
        is_given.then_some(Rule { for_ms, hold_ms, key, score: self.score })
    }
}

/// An alert as a request or the configuration states it: a query or the id of one, and a rule.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertRequest {
    query_id: Option<String>,
    #[serde(flatten)]
    query: QueryRequest,
    #[serde(flatten)]
    rule: RuleRequest,
}

impl AlertRequest {
    pub(crate) fn alert(self) -> bifrons::Result<Alert> {
        let condition = match (self.query_id, self.query.has_text()) {
            (Some(id), false) => Condition::Query(id),
            (None, true) => {
                Condition::Own(self.query.definition().map_err(|error| Error::Invalid(error.to_string()))?)
            }
            _ => return Err(Error::Invalid("give an alert one of sql, promql, janusql and query_id".into())),
        };
        Ok(Alert { condition, rule: self.rule.rule().unwrap_or_default() })
    }
}

fn describe(status: &AlertStatus) -> Value {
    let episode = |episode: &OpenEpisode| {
        let labels: Map<_, _> =
            episode.labels.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        json!({
            "labels": labels,
            "state": if episode.is_firing { "firing" } else { "pending" },
            "start": time::format(episode.start_ms),
            "last": time::format(episode.last_ms),
            "value": episode.value,
            "peak": episode.peak,
        })
    };
    let Rule { for_ms, hold_ms, key, score } = &status.alert.rule;
    json!({
        "name": status.name,
        "query_id": status.query,
        "for_ms": for_ms,
        "hold_ms": hold_ms,
        "key": key,
        "score": score,
        "error": status.error,
        "episodes": Value::from_iter(status.episodes.iter().map(episode)),
    })
}

pub async fn list(State(app): Shared) -> Json<Value> {
    let alerts: Vec<_> = app.live.alerts().iter().map(describe).collect();
    Json(json!({"alerts": alerts, "total": alerts.len()}))
}

pub async fn show(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    Ok(Json(describe(&app.live.alert(&name)?)))
}

pub async fn put(
    State(app): Shared,
    Name(name): Name,
    JsonBody(request): JsonBody<AlertRequest>,
) -> Result<Json<Value>> {
    let earlier = app.live.alert(&name).ok();
    let status = app.live.put_alert(&name, request.alert()?).await?;
    // What a query reads is known only once it is registered.
    if let Err(refusal) = app.connectors.check(&app.live.query(&status.query)?.inputs) {
        match earlier {
            Some(earlier) => drop(app.live.put_alert(&name, earlier.alert).await?),
            None => app.live.remove_alert(&name).await?,
        }
        return Err(refusal.into());
    }
    app.connectors.refresh().await;
    Ok(Json(describe(&status)))
}

pub async fn remove(State(app): Shared, Name(name): Name) -> Result<Json<Value>> {
    app.live.remove_alert(&name).await?;
    Ok(Json(json!({"message": format!("Alert '{name}' deleted")})))
}
