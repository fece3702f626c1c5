//! The envelope of a reply: `status`, then `data` with any notes, or else the error.

use std::num::NonZero;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::error::Refusal;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A refusal in Prometheus's form.
pub struct Failure {
    pub status: StatusCode,
    kind: &'static str,
    message: String,
}

impl Failure {
    pub fn bad_data(message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, kind: "bad_data", message: message.into() }
    }

    pub fn parameter(name: &str, cause: impl std::fmt::Display) -> Self {
        Self::bad_data(format!("invalid parameter \"{name}\": {cause}"))
    }

    /// Blames the parameter `name` for a mistake in PromQL.
    pub fn in_parameter(name: &str, error: bifrons::Error) -> Self {
        let bifrons::Error::Query(error) = error else { return error.into() };
        let ((line, column), help) = (error.line_and_column(), error.suggestion());
        let help = help.map(|help| format!("; {help}")).unwrap_or_default();
        Self::parameter(name, format!("{line}:{column}: parse error: {error}{help}"))
    }

    pub fn timeout() -> Self {
        let message = "query timed out in expression evaluation".into();
        Self { status: StatusCode::SERVICE_UNAVAILABLE, kind: "timeout", message }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = refusal.status();
        let kind = match status {
            StatusCode::UNPROCESSABLE_ENTITY => "execution",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ if status.is_client_error() => "bad_data",
            _ => "internal",
        };
        Self { status, kind, message: refusal.body()["error"].as_str().unwrap_or_default().to_owned() }
    }
}

impl From<bifrons::Error> for Failure {
    fn from(error: bifrons::Error) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"status": "error", "errorType": self.kind, "error": self.message})))
            .into_response()
    }
}

/// What a reply says beside its data.
#[derive(Default)]
pub struct Notes {
    pub warnings: Vec<String>,
    pub infos: Vec<String>,
}

impl Notes {
    /// Cuts `items` to `limit`, and says so if that drops any.
    pub fn limit<T>(&mut self, items: &mut Vec<T>, limit: usize) {
        if items.len() > limit {
            items.truncate(limit);
            self.warnings.push("results truncated due to limit".into());
        }
    }

    fn closing(&self, mut text: String) -> String {
        for (name, notes) in [("warnings", &self.warnings), ("infos", &self.infos)] {
            if !notes.is_empty() {
                text += &format!(",\"{name}\":{}", json!(notes));
            }
        }
        text + "}"
    }

    /// The reply whose `data` is this JSON.
    pub fn with(self, data: impl std::fmt::Display) -> Response {
        reply(self.closing(format!("{OPENING}{data}")).into())
    }

    /// The reply whose `data` is an array of `items`, between `before` and `after`.
    ///
    /// Each item has about so many `values`. A long array is written on all cores, and sent meanwhile.
    pub fn with_array<T: Send + Sync + 'static>(
        self,
        (before, after): (&str, &str),
        items: Vec<T>,
        values: usize,
        write: impl Fn(&T, &mut Vec<u8>) + Copy + Send + Sync + 'static,
    ) -> Response {
        const CHUNK_VALUES: usize = 16 << 10;
        const VALUE_BYTES: usize = 40;
        let (count, chunk_items, items) =
            (items.len(), CHUNK_VALUES.div_ceil(values.max(1)), Arc::new(items));
        let ends = Arc::new((format!("{OPENING}{before}["), self.closing(format!("]{after}"))));
        let chunk = move |start: usize| {
            let end = count.min(start + chunk_items);
            let mut text = Vec::with_capacity((end - start + 1) * values * VALUE_BYTES);
            text.extend_from_slice(if start == 0 { ends.0.as_bytes() } else { b"" });
            for index in start..end {
                text.extend_from_slice(if index == 0 { b"" } else { b"," });
                write(&items[index], &mut text);
            }
            text.extend_from_slice(if end == count { ends.1.as_bytes() } else { b"" });
            Bytes::from(text)
        };
        if count <= chunk_items {
            return reply(chunk(0).into());
        }
        let spawn = move |start| {
            let chunk = chunk.clone();
            tokio::task::spawn_blocking(move || chunk(start))
        };
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        reply(Body::from_stream(stream::iter((0..count).step_by(chunk_items)).map(spawn).buffered(cores + 1)))
    }
}

const OPENING: &str = r#"{"status":"success","data":"#;

pub fn reply(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
