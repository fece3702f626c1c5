//! Parts of a request, refused in the API's own form when they are malformed.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::{AsHeaderName, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Refusal, Result};

/// The parameters of the URL.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query =
            Query::try_from_uri(&parts.uri).map_err(|error| Refusal::bad_request(error.body_text()))?;
        Ok(Self(query.0))
    }
}

/// The name or id in the path.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| Refusal::bad_request(error.body_text()))?.0))
    }
}

/// A body of JSON. Janus's routes take `axum::Json` itself, whose refusals are plain text.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let json = Json::from_request(request, state).await;
        Ok(Self(json.map_err(|error| Refusal::new(error.status(), error.body_text()))?.0))
    }
}

/// A body of UTF-8 text.
pub async fn body_text(request: Request) -> Result<String> {
    let text = String::from_request(request, &()).await;
    text.map_err(|error| Refusal::new(error.status(), error.body_text()))
}

pub fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// A media type in lower case, without its parameters.
pub fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The [`essence`] of the body's type, which is empty if it has none.
pub fn content_type(headers: &HeaderMap) -> String {
    essence(header_text(headers, CONTENT_TYPE).unwrap_or_default())
}

/// The one query of a request, from the fields that name the languages.
#[derive(Deserialize)]
pub struct QueryText {
    pub janusql: Option<String>,
    pub sparql: Option<String>,
    pub sql: Option<String>,
    pub promql: Option<String>,
}

impl QueryText {
    pub fn take(self) -> Result<String> {
        let unsupported = |language| {
            Refusal::bad_request(format!(
                "{language} is not supported: send Janus-QL, RSP-QL or SPARQL in the field janusql"
            ))
        };
        match (self.janusql, self.sparql, self.sql, self.promql) {
            (Some(text), None, None, None) | (None, Some(text), None, None) => {
                refuse_password(&text).map(|()| text)
            }
            (None, None, Some(_), None) => Err(unsupported("SQL")),
            (None, None, None, Some(_)) => Err(unsupported("PromQL")),
            (None, None, None, None) => {
                Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, "missing field `janusql`"))
            }
            _ => Err(Refusal::bad_request("send one query, in one language")),
        }
    }
}

/// A query is stored and shown to every client, so a broker's password has no place in it.
fn refuse_password(query: &str) -> Result<()> {
    let query = query.to_ascii_lowercase();
    let addresses = ["<mqtt://", "<mqtts://"].into_iter().flat_map(|start| query.split(start).skip(1));
    if addresses.flat_map(|address| address.split(['/', '>']).next()).any(|authority| authority.contains('@'))
    {
        let message = "a broker's user and password belong in --mqtt or bifrons.toml, and not in a query";
        return Err(Refusal::bad_request(message));
    }
    Ok(())
}
