//! What can go wrong, by who must act.

use arrow::error::ArrowError;
use bifrons_diagnostic::QueryError;
use bifrons_engine::CompileError;

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. None of these leaves a store half changed.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[non_exhaustive]
pub enum Error {
    /// The query's author must change it. This points at the place.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Query(#[from] QueryError),
    /// The query cannot be computed on this data, as for a division by zero. Its author must guard against that.
    #[error("{0}")]
    Evaluation(String),
    /// The input cannot be read, or has a bad record.
    #[error(transparent)]
    Input(#[from] bifrons_formats::input::ReadError),
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Invalid(String),
    /// The caller named a stream or a query that does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The caller asked for something that the present state forbids, such as starting a running query.
    #[error("{0}")]
    Conflict(String),
    /// The store needs its operator: it is locked, full or damaged.
    #[error(transparent)]
    Store(#[from] bifrons_log::Error),
    /// A [cluster](crate::cluster) cannot be reached, or could not carry out a job.
    #[error("{0}")]
    Cluster(String),
    /// The query needs more memory than its limit.
    #[error(
        "the query needs more memory than the limit allows; narrow it, or raise the limit with --memory-limit"
    )]
    Memory,
    /// A fault in Bifrons, which no query or data should cause.
    #[error("internal error, please report it: {0}")]
    Internal(String),
}

impl From<bifrons_engine::Error> for Error {
    fn from(error: bifrons_engine::Error) -> Self {
        match error.find_root() {
            bifrons_engine::Error::ResourcesExhausted(_) => Self::Memory,
            bifrons_engine::Error::External(cause)
                if let Some(cause) = cause.downcast_ref::<bifrons_log::Error>() =>
            {
                Self::Store(cause.clone())
            }
            bifrons_engine::Error::Execution(cause) | bifrons_engine::Error::NotImplemented(cause) => {
                Self::Evaluation(cause.clone())
            }
            bifrons_engine::Error::ArrowError(cause, _) if let Some(cause) = fault_of_query(cause) => {
                Self::Evaluation(cause.to_owned())
            }
            _ => Self::Internal(error.to_string()),
        }
    }
}

/// What went wrong, if a kernel has failed on the values that a query gave it.
fn fault_of_query(error: &ArrowError) -> Option<&str> {
    use ArrowError::{ArithmeticOverflow, CastError, ComputeError, DivideByZero, ParseError};
    match error {
        DivideByZero => Some("division by zero; `x / nullif(y, 0)` gives null instead"),
        ArithmeticOverflow(cause) | CastError(cause) | ComputeError(cause) | ParseError(cause) => Some(cause),
        _ => None,
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(panic: tokio::task::JoinError) -> Self {
        Self::Internal(panic.to_string())
    }
}

impl From<CompileError> for Error {
    fn from(error: CompileError) -> Self {
        match error {
            CompileError::Query(error) => Self::Query(*error),
            CompileError::Engine(error) => error.into(),
        }
    }
}
