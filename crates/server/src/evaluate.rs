//! Queries that belong to one request: one-shot queries, backtests, followed queries and explanations.

use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use bifrons::follow::Following;
use bifrons::live::Start;
use bifrons::output::{OutputFormat, Shape};
use bifrons::{Bounds, Query, Store};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;

use crate::download::{self, Download};
use crate::error::{Refusal, Result, blocking};
use crate::extract::{JsonBody, Parameters, QueryText, body_text, content_type};
use crate::values::{Flag, Time};
use crate::{App, Shared, negotiate};

/// A query and its options, which may be in the JSON body or in the URL.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    #[serde(alias = "sparql", alias = "query")]
    janusql: Option<String>,
    sql: Option<String>,
    promql: Option<String>,
    base_iri: Option<String>,
    from: Option<Time>,
    to: Option<Time>,
    format: Option<String>,
    follow: Option<Flag>,
}

pub struct Evaluation {
    text: String,
    base_iri: Option<String>,
    bounds: Bounds,
    format: Option<OutputFormat>,
    follows: bool,
}

impl<S: Send + Sync> FromRequest<S> for Evaluation {
    type Rejection = Refusal;

    async fn from_request(mut request: Request, state: &S) -> Result<Self> {
        let Parameters::<Fields>(url) = axum::RequestExt::extract_parts(&mut request).await?;
        let body = match content_type(request.headers()).as_str() {
            "application/json" => JsonBody::from_request(request, state).await?.0,
            "application/sparql-query" | "text/plain" => {
                Fields { janusql: Some(body_text(request).await?), ..Fields::default() }
            }
            other => {
                let message = format!(
                    "the Content-Type is \"{other}\": send the query itself as application/sparql-query, or \
                     {{\"janusql\": …}} as application/json"
                );
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        };
        let format = body.format.or(url.format).map(|name| name.parse::<OutputFormat>()).transpose();
        let (from, to) = (body.from.or(url.from), body.to.or(url.to));
        Ok(Self {
            text: QueryText { janusql: body.janusql, sparql: None, sql: body.sql, promql: body.promql }
                .take()?,
            base_iri: body.base_iri.or(url.base_iri),
            bounds: Bounds { from: from.map(|time| time.0), to: to.map(|time| time.0) },
            format: format.map_err(|error| Refusal::bad_request(error.to_string()))?,
            follows: body.follow.or(url.follow).unwrap_or_default().0,
        })
    }
}

impl Evaluation {
    fn prepare(&self, store: &Store) -> bifrons::Result<Query> {
        store.prepare(&self.text, self.base_iri.as_deref())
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
    let Evaluation { bounds, format, .. } = evaluation;
    answer(
        &app,
        move |store| evaluation.prepare(store),
        bounds,
        |shape| choose_format(format, &headers, shape),
    )
    .await
}

/// Prepares a query, runs it, and streams its rows.
pub async fn answer(
    app: &App,
    prepare: impl FnOnce(&Store) -> bifrons::Result<Query> + Send + 'static,
    bounds: Bounds,
    format: impl FnOnce(Shape) -> Result<OutputFormat>,
) -> Result<Response> {
    let (turn, store) = (app.limits.start_download()?, app.live.store().clone());
    let query = blocking(move || prepare(&store)).await?;
    let (schema, shape) = (query.schema().clone(), query.shape());
    let format = format(shape)?;
    let rows = blocking(move || query.run(bounds)).await?.err_into().boxed();
    Download { rows, schema, shape, format, is_live: false, turn }.reply().await
}

async fn follow(app: &App, headers: &HeaderMap, evaluation: Evaluation) -> Result<Response> {
    if evaluation.bounds.to.is_some() {
        return Err(Refusal::bad_request("a followed query has no last instant: leave out to, or follow"));
    }
    let turn = app.limits.start_download()?;
    let options = bifrons::QueryOptions { base_iri: evaluation.base_iri.clone(), ..Default::default() };
    let definition = bifrons::live::Definition { options, ..bifrons::live::Definition::new(&evaluation.text) };
    let following = Following::register(&app.live, definition).await?;
    let (schema, shape) = (following.schema().clone(), following.shape());
    let format = choose_format(evaluation.format, headers, shape)?;
    Following::check_format(format)?;
    app.connectors.check(following.inputs())?;
    following.start(evaluation.bounds.from.map_or(Start::LiveEnd, Start::At)).await?;
    app.connectors.refresh().await;
    let rows = download::until_shutdown(app, following.into_stream());
    Download { rows: rows.boxed(), schema, shape, format, is_live: true, turn }.reply().await
}

pub async fn explain(State(app): Shared, evaluation: Evaluation) -> Result<String> {
    let _turn = app.limits.start_download()?;
    blocking(move || evaluation.prepare(app.live.store())?.explain(evaluation.bounds)).await
}
