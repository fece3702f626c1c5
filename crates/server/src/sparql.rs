//! The query operation of the [SPARQL 1.1 Protocol](https://www.w3.org/TR/sparql11-protocol/#query-operation).

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use bifrons::output::{OutputFormat, Shape};
use bifrons::{Bounds, Language, QueryOptions, Store};
use itertools::Itertools;
use url::form_urlencoded;

use crate::error::{Refusal, Result};
use crate::extract::{body_text, content_type};
use crate::{Shared, evaluate, graphs, negotiate};

pub async fn query(State(app): Shared, request: Request) -> Result<Response> {
    let headers = request.headers().clone();
    let parameters = parameters(request).await?;
    let values =
        |wanted| parameters.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str());
    if values("update").next().is_some() {
        return Err(no_update());
    }
    let Ok(text) = values("query").map(str::to_owned).exactly_one() else {
        return Err(Refusal::bad_request("send exactly one query, in the parameter query or as the body"));
    };
    // Forms send the fields that were left empty too.
    let iris = |name| values(name).filter(|iri| !iri.is_empty()).map(graphs::iri).collect::<Result<Vec<_>>>();
    let (default, named) = (iris("default-graph-uri")?, iris("named-graph-uri")?);
    let start = move |store: &Store| {
        if default.is_empty() && named.is_empty() {
            return store.run_in(Language::Sparql, &text, &QueryOptions::default(), Bounds::default());
        }
        let query = store.prepare_with_dataset(&text, default, named)?;
        query.run(Bounds::default()).map(|rows| (query, rows))
    };
    evaluate::answer(&app, start, |shape| negotiate::choose(&headers, offered(shape))).await
}

/// Those of the URL, and those of a form. A query that is the body counts as the parameter `query`.
async fn parameters(request: Request) -> Result<Vec<(String, String)>> {
    let mut parameters = decode(request.uri().query().unwrap_or_default())?;
    if request.method() == Method::POST {
        match content_type(request.headers()).as_str() {
            "application/x-www-form-urlencoded" => parameters.extend(decode(&body_text(request).await?)?),
            "application/sparql-query" => parameters.push(("query".into(), body_text(request).await?)),
            "application/sparql-update" => return Err(no_update()),
            _ => {
                let message = "send application/sparql-query or application/x-www-form-urlencoded";
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        }
    }
    Ok(parameters)
}

fn decode(form: &str) -> Result<Vec<(String, String)>> {
    // The parser would replace what is not UTF-8, and so change the query.
    if percent_encoding::percent_decode_str(form).decode_utf8().is_err() {
        return Err(Refusal::bad_request("the parameters are not UTF-8"));
    }
    Ok(form_urlencoded::parse(form.as_bytes()).into_owned().collect())
}

fn no_update() -> Refusal {
    Refusal::bad_request("SPARQL Update is not supported: use POST /api/streams/{name} or PUT /api/graphs")
}

fn offered(shape: Shape) -> &'static [OutputFormat] {
    use OutputFormat::*;
    match shape {
        Shape::Solutions | Shape::Boolean => {
            &[SparqlJson, SparqlXml, SparqlCsv, SparqlTsv, JsonLines, Parquet]
        }
        Shape::Triples => &[Turtle, NTriples, RdfXml, JsonLd, EventLines],
        Shape::Rows => &[JsonLines, OutputFormat::Csv, Parquet],
    }
}
