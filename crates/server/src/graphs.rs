//! Static graphs. A request names one as the SPARQL Graph Store Protocol does: `?graph=IRI` or `?default`.

use std::io::Read;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use bifrons::input::{InputFormat, ReadOptions};
use bifrons::oxrdf::NamedNode;
use bifrons::{LoadOptions, Loaded, Source};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Refusal, Result, blocking};
use crate::extract::{Parameters, content_type};
use crate::upload::{self, Upload};
use crate::values::Flag;
use crate::{App, Shared};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    graph: Option<String>,
    default: Flag,
    format: Option<String>,
    base_iri: Option<String>,
}

impl Target {
    fn name(&self) -> Result<Option<NamedNode>> {
        if self.default.0 && self.graph.is_some() {
            return Err(Refusal::bad_request("give either graph or default, not both"));
        }
        self.graph.as_deref().map(iri).transpose()
    }
}

pub fn iri(text: &str) -> Result<NamedNode> {
    NamedNode::new(text)
        .map_err(|error| Refusal::bad_request(format!("{text} is not an absolute IRI: {error}")))
}

pub async fn list(State(app): Shared) -> Result<Json<Value>> {
    let graphs = blocking(move || app.live.store().graphs()).await?;
    let graphs: Vec<_> = (graphs.into_iter())
        .map(|(name, triples)| json!({"graph": name.map(NamedNode::into_string), "triples": triples}))
        .collect();
    Ok(Json(json!({"graphs": graphs, "total": graphs.len()})))
}

pub async fn replace(
    State(app): Shared,
    Parameters(target): Parameters<Target>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>> {
    // A static graph has no timestamps, and is read strictly.
    let format = match upload::format(&headers, target.format.as_deref().map(str::parse).transpose()?, None)?
    {
        InputFormat::EventLines if content_type(&headers) == "application/n-triples" => InputFormat::NTriples,
        InputFormat::EventLines => InputFormat::NQuads,
        format => format,
    };
    let (name, bytes_max) = (target.name()?, Some(app.limits.document_bytes_max()));
    let options = ReadOptions { base_iri: target.base_iri, bytes_max, ..ReadOptions::default() };
    let loaded = store(&app, name, Upload::new(body).into_reader(), format, options).await?;
    Ok(Json(json!({"triples": loaded.events})))
}

pub async fn remove(State(app): Shared, Parameters(target): Parameters<Target>) -> Result<Json<Value>> {
    let name = target.name()?;
    if name.is_none() && !target.default.0 {
        return Err(Refusal::bad_request("name the graph to delete, with ?graph=IRI or ?default"));
    }
    let live = app.live.clone();
    if let Some(name) = &name
        && !blocking(move || live.store().graphs())
            .await?
            .iter()
            .any(|(known, _)| known.as_ref() == Some(name))
    {
        return Err(Refusal::new(StatusCode::NOT_FOUND, format!("there is no graph {name}")));
    }
    store(&app, name, std::io::empty(), InputFormat::NTriples, ReadOptions::default()).await?;
    Ok(Json(json!({"message": "Graph deleted"})))
}

async fn store(
    app: &App,
    name: Option<NamedNode>,
    reader: impl Read + Send + 'static,
    format: InputFormat,
    read: ReadOptions,
) -> Result<Loaded> {
    let (turn, store) = (app.limits.loads.take(1).await, app.live.store().clone());
    blocking(move || {
        let (_turn, source) = (turn, Source::reader(upload::NAME, reader, format));
        store.load_graphs(vec![(name, source)], &LoadOptions { read, ..LoadOptions::default() })
    })
    .await
}
