//! Why a server does not start, and why a request fails.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bifrons::input::ReadError;
use bifrons::output::WriteError;
use bifrons::{Error, QueryError, StoreError};
use serde_json::{Value, json};

use crate::definition::Unclear;

/// Why a server does not start. Its operator must act.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[non_exhaustive]
pub enum StartError {
    /// The flags or the configuration are wrong or unsafe.
    #[error("{0}")]
    Config(String),
    /// The address cannot be had.
    #[error("cannot listen on {address}: {cause}")]
    #[diagnostic(help("choose another with --host and --port"))]
    Listen {
        /// As it was given.
        address: String,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The store cannot be opened or changed.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Engine(#[from] Error),
    /// A source or sink is wrongly declared.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Connect(#[from] bifrons_connect::Error),
}

impl StartError {
    /// The message, with the place of a mistake in a query.
    pub(crate) fn in_full(&self) -> String {
        match self {
            Self::Engine(Error::Query(error)) => with_place(error),
            other => other.to_string(),
        }
    }
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

/// A reply of `{"error": message}`, with any further facts beside it.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    message: String,
    /// How Janus begins the text of such an error, if it has a way.
    prefix: Option<&'static str>,
    facts: Vec<(&'static str, Value)>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), prefix: None, facts: Vec::new() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn internal(cause: impl ToString) -> Self {
        Error::Internal(cause.to_string()).into()
    }

    pub fn closing() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down")
    }

    /// On Janus's routes every error of the engine is a 400 whose text begins with its kind, which is `usual`
    /// unless it concerns the query's text, its id or the store.
    pub fn for_janus(self, usual: &'static str) -> Self {
        self.log();
        let message = format!("{} Error: {}", self.prefix.unwrap_or(usual), self.message);
        Self { status: StatusCode::BAD_REQUEST, message, ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn body(self) -> Value {
        self.log();
        std::iter::once(("error", self.message.into())).chain(self.facts).collect()
    }

    fn log(&self) {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("A request failed: {}", self.message);
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::INSUFFICIENT_STORAGE => {
                Some([(header::RETRY_AFTER, "1")])
            }
            _ => None,
        };
        (self.status, advice, Json(self.body())).into_response()
    }
}

fn with_place(error: &QueryError) -> String {
    let (line, column) = error.line_and_column();
    let help = error.suggestion().map(|help| format!("; {help}")).unwrap_or_default();
    format!("line {line}, column {column}: {error}{help}")
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, prefix) = match error {
            Error::Query(error) => return error.into(),
            Error::Input(error) => return error.into(),
            Error::Invalid(_) | Error::Store(StoreError::Invalid(_)) => (StatusCode::BAD_REQUEST, None),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, Some("Registry")),
            Error::Conflict(_) => (StatusCode::CONFLICT, None),
            Error::Memory | Error::Evaluation(_) => (StatusCode::UNPROCESSABLE_ENTITY, None),
            Error::Store(StoreError::Full(_)) => (StatusCode::INSUFFICIENT_STORAGE, Some("Storage")),
            Error::Store(StoreError::Bucket { .. } | StoreError::Fenced(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, Some("Storage"))
            }
            Error::Store(StoreError::Closed) => return Self::closing(),
            Error::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, Some("Storage")),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        Self { prefix, ..Self::new(status, error.to_string()) }
    }
}

impl From<Unclear> for Refusal {
    fn from(error: Unclear) -> Self {
        let is_incomplete = matches!(error, Unclear::NoText);
        let status = if is_incomplete { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::BAD_REQUEST };
        Self::new(status, error.to_string())
    }
}

impl From<QueryError> for Refusal {
    fn from(error: QueryError) -> Self {
        let ((line, column), span) = (error.line_and_column(), error.span());
        let facts = vec![
            ("line", line.into()),
            ("column", column.into()),
            ("span", json!([span.start, span.end])),
            ("cause", error.to_string().into()),
            ("help", error.suggestion().into()),
        ];
        Self { prefix: Some("Parse"), facts, ..Self::bad_request(with_place(&error)) }
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        let (status, line) = match &error {
            ReadError::Bad(bad) => (StatusCode::BAD_REQUEST, bad.line),
            ReadError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            ReadError::Unreadable { error, .. } if error.kind() == std::io::ErrorKind::TimedOut => {
                (StatusCode::REQUEST_TIMEOUT, None)
            }
            _ => (StatusCode::BAD_REQUEST, None),
        };
        let message = error.to_string();
        // The readers' messages name the command line's flags.
        let help = [("--time", "over HTTP, that is ?time"), ("--skip-bad", "over HTTP, that is ?skip_bad")]
            .into_iter()
            .find_map(|(flag, help)| message.contains(flag).then(|| ("help", help.into())));
        let facts = line.map(|line| ("line", line.into())).into_iter().chain(help).collect();
        Self { facts, ..Self::new(status, message) }
    }
}

impl From<WriteError> for Refusal {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Format(message) => Self::new(StatusCode::NOT_ACCEPTABLE, message),
            WriteError::Io(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
            WriteError::Malformed(_) => Self::internal(error),
        }
    }
}

impl From<bifrons_connect::Error> for Refusal {
    fn from(error: bifrons_connect::Error) -> Self {
        match error {
            bifrons_connect::Error::Engine(error) => error.into(),
            bifrons_connect::Error::Unreachable(message) => Self::new(StatusCode::BAD_GATEWAY, message),
            other => Self::bad_request(other.to_string()),
        }
    }
}

/// Runs work that blocks, or takes long, off the threads that serve connections.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> bifrons::Result<T> + Send + 'static,
) -> Result<T> {
    Ok(bifrons::offload(work).await?)
}
