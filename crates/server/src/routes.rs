//! Every route, and the layers that a request passes on its way to one.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_request, map_response_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post, put};

use crate::error::Refusal;
use crate::guard::{self, Guard};
use crate::{App, Shared, alerts, console, evaluate, graphs, ingest, limits, metrics, queries};
use crate::{plans, replay, results, sparql, status, streams, upload};

const OPENAPI: &str = include_str!("openapi.json");

fn routes() -> Vec<(&'static str, MethodRouter<Arc<App>>)> {
    [
        ("/", get(console::page)),
        ("/console/{name}", get(console::file)),
        ("/api/queries", get(queries::list).post(queries::register)),
        ("/api/queries/{id}", get(queries::show).delete(queries::remove)),
        ("/api/queries/{id}/start", post(queries::start)),
        ("/api/queries/{id}/stop", post(queries::stop)),
        ("/api/queries/{id}/results", get(results::read)),
        ("/api/queries/{id}/plan", get(plans::of_query)),
        ("/api/alerts", get(alerts::list)),
        ("/api/alerts/{name}", get(alerts::show).put(alerts::put).delete(alerts::remove)),
        ("/api/streams", get(streams::list)),
        ("/api/streams/{name}", get(streams::show).post(ingest::append).delete(streams::remove)),
        ("/api/streams/{name}/load", post(ingest::load)),
        ("/api/streams/{name}/contents", get(streams::contents)),
        ("/api/streams/{name}/flush", post(streams::flush)),
        ("/api/streams/{name}/settings", get(streams::settings).put(streams::configure)),
        ("/api/tables/{name}", put(ingest::replace_table)),
        ("/api/graphs", get(graphs::list).put(graphs::replace).delete(graphs::remove)),
        ("/api/query", post(evaluate::run)),
        ("/api/check", post(evaluate::check)),
        ("/api/explain", post(plans::explain)),
        ("/api/plan", get(plans::of_all)),
        ("/sparql", get(sparql::query).post(sparql::query)),
        ("/api/replay/start", post(replay::start)),
        ("/api/replay/stop", post(replay::stop)),
        ("/api/replay/status", get(replay::status)),
        ("/health", get(status::health)),
        ("/ops/status", get(status::operations)),
        ("/metrics", get(metrics::show)),
        ("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI))),
    ]
    .into_iter()
    .chain(crate::prometheus::routes())
    .collect()
}

/// A request meets the last layer first.
pub fn router(app: &Arc<App>, guard: Guard) -> Router {
    let routes =
        (routes().into_iter().fold(Router::new(), |router, (path, methods)| router.route(path, methods)))
            .fallback(no_route)
            .method_not_allowed_fallback(no_method)
            .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES_MAX));
    guarded(routes, guard)
        .layer(map_request(upload::watch))
        .layer(map_response_with_state(app.clone(), finish))
        .with_state(app.clone())
}

pub fn guarded<S: Clone + Send + Sync + 'static>(routes: Router<S>, guard: Guard) -> Router<S> {
    let guard = Arc::new(guard);
    routes
        .layer(from_fn_with_state(guard.clone(), guard::check_token))
        .layer(guard.cors())
        .layer(from_fn_with_state(guard, guard::check_place))
}

async fn no_route() -> Refusal {
    let message = "there is no such route: /openapi.json lists them, and a / within a name is written %2F";
    Refusal::new(StatusCode::NOT_FOUND, message)
}

async fn no_method(method: Method) -> Refusal {
    let message = format!("this route does not take {method}: the Allow header lists what it takes");
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message)
}

/// Replies hold users' text, which no browser may run.
async fn finish(State(app): Shared, mut response: Response) -> Response {
    app.replies.count(response.status());
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static("default-src 'none'"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command line's tests compare the methods and the replies.
    #[test]
    fn the_description_has_every_path_and_this_version() {
        let description: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
        let described: Vec<_> = description["paths"].as_object().unwrap().keys().collect();
        assert_eq!(described, routes().iter().map(|(path, _)| path).collect::<Vec<_>>());
        assert_eq!(description["info"]["version"], env!("CARGO_PKG_VERSION"));
    }
}
