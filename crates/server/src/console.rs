//! The web console: the files of the folder `console`, and plotly.js, from within the binary.
//!
//! They are the same on every server and hold no data, so they need no token. The console is a client of the
//! API like any other.

use std::sync::LazyLock;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::error::{Refusal, Result};
use crate::extract::Name;

/// Only the server's own scripts run, and they reach no other host. Plotly.js writes its styles inline.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; \
                      style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! embed {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../console/", $name)))),+]
    };
}

const FILES: &[(&str, &str)] = embed![
    "alerts-page.js",
    "api.js",
    "backtest.js",
    "chart.js",
    "code.js",
    "console.css",
    "dom.js",
    "editor-page.js",
    "episodes.js",
    "examples.js",
    "format.js",
    "icon.svg",
    "load.js",
    "main.js",
    "picker.js",
    "plan.js",
    "queries-page.js",
    "query-page.js",
    "series.js",
    "spell.js",
    "stream-page.js",
    "streams-page.js",
    "values.js",
    "widgets.js",
];

/// The crate gives it only as the first of some `<script>` elements.
static PLOTLY: LazyLock<String> = LazyLock::new(|| {
    let elements = plotly::Plot::offline_js_sources();
    let script = elements.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    script.unwrap_or_default().0.to_owned()
});

/// Whether a path is one of the console's.
pub fn owns(path: &str) -> bool {
    path == "/" || path.starts_with("/console/")
}

pub async fn page() -> Response {
    let headers = [(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-cache")];
    (headers, axum::response::Html(include_str!("../console/index.html"))).into_response()
}

pub async fn file(Name(name): Name) -> Result<Response> {
    let (text, caching) = match FILES.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => (*text, "no-cache"),
        None if name == "plotly.js" => (PLOTLY.as_str(), "max-age=86400"),
        None => return Err(Refusal::new(StatusCode::NOT_FOUND, "the console has no such file")),
    };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, caching)], text).into_response())
}
