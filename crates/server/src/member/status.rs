//! All that a member answers: its health, its partitions and its metrics.

use std::sync::Arc;

use axum::extract::State as Shared;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use bifrons::live::QueryState;
use serde_json::{Value, json};

use super::Group;
use super::partition::State;
use crate::error::Refusal;
use crate::guard::Guard;
use crate::metrics::{Page, Shown, labels};
use crate::routes::guarded;

pub(super) fn router(group: &Arc<Group>, guard: Guard) -> Router {
    let routes = Router::new()
        .route("/health", get(health))
        .route("/ops/partitions", get(partitions))
        .route("/metrics", get(metrics))
        .fallback(no_route);
    guarded(routes, guard).with_state(Arc::clone(group))
}

async fn no_route() -> Refusal {
    let message = "a member of a group has only some of the events, and answers only /health, /ops/partitions and \
                   /metrics: ask a server that reads the group's results";
    Refusal::new(StatusCode::NOT_FOUND, message)
}

fn states(group: &Group) -> Vec<(i32, State)> {
    group.held.lock().values().map(|partition| (partition.number, partition.state())).collect()
}

/// What keeps a partition from giving results, and will not pass with an outage of Kafka.
fn trouble(state: &State) -> Option<String> {
    match state {
        State::Opening => None,
        State::Waiting(reason) => Some(reason.clone()),
        State::Running(live, connectors) => {
            let failure = live.queries().into_iter().find_map(|query| match query.state {
                QueryState::Failed(reason) => Some(format!("the view \"{}\" has failed: {reason}", query.id)),
                _ => None,
            });
            live.health().storage_error.or(connectors.obstacle().map(str::to_owned)).or(failure)
        }
    }
}

async fn health(Shared(group): Shared<Arc<Group>>) -> (StatusCode, Json<Value>) {
    let troubled = |(number, state): &(i32, State)| Some(format!("partition {number}: {}", trouble(state)?));
    let error = states(&group).iter().find_map(troubled);
    let (code, status, message, storage) = crate::status::verdict(error.as_deref());
    (
        code,
        Json(
            json!({"status": status, "message": message, "storage_status": storage, "storage_error": error}),
        ),
    )
}

async fn partitions(Shared(group): Shared<Arc<Group>>) -> Json<Value> {
    let describe = |(number, state): &(i32, State)| {
        let (word, status) = match state {
            State::Opening | State::Waiting(_) => ("opening", Default::default()),
            State::Running(_, connectors) => ("running", connectors.status()),
        };
        json!({
            "partition": number,
            "state": word,
            "error": trouble(state),
            "sources": status.sources,
            "sinks": status.sinks,
        })
    };
    let partitions: Vec<_> = states(&group).iter().map(describe).collect();
    Json(json!({"group": group.name, "error": group.membership.error(), "partitions": partitions}))
}

async fn metrics(Shared(group): Shared<Arc<Group>>) -> impl IntoResponse {
    let (mut page, states) = (Page::default(), states(&group));
    let is_joined = group.membership.error().is_none();
    page.family(
        "bifrons_group_joined",
        "Whether the member is in its group.",
        [(String::new(), is_joined.into())],
    );
    let is_well = |state: &State| matches!(state, State::Running(..)) && trouble(state).is_none();
    let held = states.iter().map(|(number, state)| (labels(Some(*number), &[]), is_well(state).into()));
    page.family("bifrons_partition_running", "Whether a partition that it holds is running.", held);
    let shown = states.iter().filter_map(|(number, state)| match state {
        State::Running(live, connectors) => Some(Shown { partition: Some(*number), live, connectors }),
        _ => None,
    });
    page.stores(&shown.collect::<Vec<_>>());
    page.finish()
}
