//! Queries that belong to one request: one-shot queries, backtests, followed queries and checks.

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, IntoResponseParts, Response};
use bifrons::follow::Following;
use bifrons::live::{Definition, Start};
use bifrons::output::{OutputFormat, Shape};
use bifrons::{Bounds, Query, Rows, Store};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::alerts::RuleRequest;
use crate::definition::QueryRequest;
use crate::download::{self, Download};
use crate::error::{Refusal, Result, blocking};
use crate::extract::{JsonBody, Parameters, body_text, content_type};
use crate::values::{Flag, Time};
use crate::{App, Shared, columns, negotiate};

/// The header that says how far an approximate aggregate may be off.
pub const ERROR_BOUND: &str = "bifrons-error-bound";
/// The header that tells of a likely mistake in the query.
pub const WARNING: &str = "bifrons-warning";

/// A query and its options, which may be in the JSON body or in the URL.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    #[serde(flatten)]
    query: QueryRequest,
    episodes: Flag,
    #[serde(flatten)]
    rule: RuleRequest,
    from: Option<Time>,
    to: Option<Time>,
    format: Option<String>,
    follow: Option<Flag>,
}

pub struct Evaluation {
    definition: Definition,
    pub bounds: Bounds,
    pub format: Option<String>,
    follows: bool,
}

impl<S: Send + Sync> FromRequest<S> for Evaluation {
    type Rejection = Refusal;

    async fn from_request(mut request: Request, state: &S) -> Result<Self> {
        // The URL is read by itself first, so that a mistake there is refused as on any other route.
        axum::RequestExt::extract_parts::<Parameters<Fields>>(&mut request).await?;
        let Parameters::<Map<_, _>>(mut all) = axum::RequestExt::extract_parts(&mut request).await?;
        match content_type(request.headers()).as_str() {
            "application/json" => {
                let JsonBody::<Map<_, _>>(body) = JsonBody::from_request(request, state).await?;
                all.extend(body.into_iter().filter(|(_, value)| !value.is_null()));
            }
            "application/sql" => all.extend([("sql".into(), body_text(request).await?.into())]),
            "application/sparql-query" | "text/plain" => {
                all.extend([("janusql".into(), body_text(request).await?.into())]);
            }
            other => {
                let message = format!(
                    "the Content-Type is \"{other}\": send the query itself as application/sql or \
                     application/sparql-query, or send application/json with the field janusql, sql or promql"
                );
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        }
        let Fields { query, episodes, rule, from, to, format, follow } =
            serde_json::from_value(all.into())
                .map_err(|error| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
        let mut definition = query.definition()?;
        definition.options.episodes = rule.rule().or(episodes.0.then(Default::default));
        Ok(Self {
            definition,
            bounds: Bounds { from: from.map(|time| time.0), to: to.map(|time| time.0) },
            format,
            follows: follow.unwrap_or_default().0,
        })
    }
}

impl Evaluation {
    pub fn prepare(&self, store: &Store) -> bifrons::Result<Query> {
        let Definition { language, text, options, .. } = &self.definition;
        store.prepare_in(*language, text, options)
    }

    fn format(&self) -> Result<Option<OutputFormat>> {
        let format = self.format.as_deref().map(str::parse::<OutputFormat>).transpose();
        format.map_err(|error| Refusal::bad_request(error.to_string()))
    }
}

fn choose_format(named: Option<OutputFormat>, headers: &HeaderMap, shape: Shape) -> Result<OutputFormat> {
    if let Some(format) = named {
        return Ok(format.check(shape).map(|()| format)?);
    }
    let all = [OutputFormat::JsonLines].into_iter().chain(OutputFormat::ALL);
    negotiate::choose(headers, &all.filter(|format| format.check(shape).is_ok()).collect::<Vec<_>>())
}

pub async fn run(State(app): Shared, headers: HeaderMap, evaluation: Evaluation) -> Result<Response> {
    if evaluation.follows {
        return follow(&app, &headers, evaluation).await;
    }
    let (format, Evaluation { definition, bounds, .. }) = (evaluation.format()?, evaluation);
    let start =
        move |store: &Store| store.run_in(definition.language, &definition.text, &definition.options, bounds);
    answer(&app, start, |shape| choose_format(format, &headers, shape)).await
}

/// Starts a query, and streams its rows.
pub async fn answer(
    app: &App,
    start: impl FnOnce(&Store) -> bifrons::Result<(Query, Rows)> + Send + 'static,
    format: impl FnOnce(Shape) -> Result<OutputFormat>,
) -> Result<Response> {
    let (turn, store) = (app.limits.start_download()?, app.live.store().clone());
    let started =
        blocking(move || start(&store).map(|(query, rows)| (query.schema().clone(), query.shape(), rows)));
    let (schema, shape, rows) = started.await?;
    let format = format(shape)?;
    let (errors, warnings) = (rows.bounds().iter().map(ToString::to_string).collect(), rows.warnings());
    let (rows, timeout) = (rows.err_into().boxed(), Some(app.limits.query_timeout));
    let reply = Download { rows, schema, shape, format, timeout, turn }.reply().await?;
    Ok((remarks(ERROR_BOUND, errors), remarks(WARNING, warnings()), reply).into_response())
}

/// A header for each text.
fn remarks(name: &'static str, texts: Vec<String>) -> impl IntoResponseParts {
    AppendHeaders(texts.into_iter().map(move |text| (name, utf8_percent_encode(&text, CONTROLS).to_string())))
}

async fn follow(app: &App, headers: &HeaderMap, evaluation: Evaluation) -> Result<Response> {
    if evaluation.bounds.to.is_some() {
        return Err(Refusal::bad_request("a followed query has no last instant: leave out to, or follow"));
    }
    let (turn, named) = (app.limits.start_download()?, evaluation.format()?);
    let following = Following::register(&app.live, evaluation.definition).await?;
    let (schema, shape) = (following.schema().clone(), following.shape());
    let format = choose_format(named, headers, shape)?;
    Following::check_format(format)?;
    app.connectors.check(following.inputs())?;
    let is_unknown = |stream: &&String| !app.live.stream(stream).is_ok_and(|status| status.kind.is_some());
    let unknown = following.inputs().iter().map(|input| &input.stream).unique().filter(is_unknown);
    let warnings =
        unknown.map(|stream| format!("Waiting for the stream {stream:?}, which has had no event")).collect();
    following.start(evaluation.bounds.from.map_or(Start::LiveEnd, Start::At)).await?;
    app.connectors.refresh().await;
    let rows = download::until_shutdown(app, following.into_stream());
    let reply = Download { rows: rows.boxed(), schema, shape, format, timeout: None, turn }.reply().await?;
    Ok((remarks(WARNING, warnings), reply).into_response())
}

/// What a query would give, without running it.
pub async fn check(State(app): Shared, evaluation: Evaluation) -> Result<Json<Value>> {
    let _turn = app.limits.start_download()?;
    let query = blocking(move || evaluation.prepare(app.live.store())).await?;
    Ok(Json(json!({
        "columns": columns::describe(query.schema(), query.shape()),
        "key": query.key().unwrap_or_default(),
        "step_ms": query.step_ms(),
        "streams": query.streams(),
        "refusal": query.refusal(),
    })))
}
