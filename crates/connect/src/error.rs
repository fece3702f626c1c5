//! What can go wrong, by who must act. Every message is safe to show.

use bifrons::input::ReadError;

/// The result of anything that this crate does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum Error {
    /// The configuration or the request must change.
    #[error("{0}")]
    Invalid(String),
    /// A broker or server is down or turns us away. Trying again may help.
    #[error("{0}")]
    Unreachable(String),
    /// The store failed, or refused the input.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Engine(#[from] bifrons::Error),
}

impl Error {
    /// Says which part of the configuration, such as `the sink "out"`, a mistake is in.
    pub(crate) fn within(self, kind: &str, name: &str) -> Self {
        match self {
            Self::Engine(bifrons::Error::Store(_)) => self,
            _ => Self::Invalid(format!("the {kind} \"{name}\": {self}")),
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        Self::Engine(error.into())
    }
}

/// For what no input should cause.
pub(crate) fn internal(error: impl std::fmt::Display) -> Error {
    bifrons::Error::Internal(error.to_string()).into()
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::error::Error::Invalid(format!($($message)*)) };
}
pub(crate) use invalid;
