//! Parts of a request, refused in the API's own form when they are malformed.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::HeaderMap;
use axum::http::header::{AsHeaderName, CONTENT_TYPE};
use axum::http::request::Parts;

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
