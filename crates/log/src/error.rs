//! What can go wrong, divided by who must act.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

/// The result of an operation on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the log. It is `Clone`, because one failed sync fails every commit of its group.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller must change the request. Nothing of it was stored.
    #[error("{0}")]
    Invalid(String),
    /// The caller wrote to a store that is open for reading only.
    #[error("the store is open for reading only")]
    ReadOnly,
    /// The caller wrote to a store after closing it.
    #[error("the store is closed")]
    Closed,
    /// The caller must try again: a failed sync took back what the commit was derived from.
    #[error("a write failed just before this one; try again")]
    RolledBack,
    /// The user must name a folder that holds a store.
    #[error("there is no store at {}", .0.display())]
    Missing(PathBuf),
    /// The user must name another folder.
    #[error("{} holds other files and is not a store; choose a new or empty folder", .0.display())]
    NotAStore(PathBuf),
    /// The user must stop the other writer, or go through it.
    #[error("another writer has the store at {} open; stop it, or send the request to it", .0.display())]
    Locked(PathBuf),
    /// The user must upgrade.
    #[error(
        "{} has format version {found}, and this Bifrons reads up to version {supported}; upgrade Bifrons",
        path.display()
    )]
    NewerFormat {
        /// The manifest.
        path: PathBuf,
        /// The version that it states.
        found: u32,
        /// The newest version that this build reads.
        supported: u32,
    },
    /// The operator must free space. Writes then succeed again, with no restart.
    #[error("no space is left to write {}; writes are refused until some is freed", .0.display())]
    Full(PathBuf),
    /// The operator must look at the disk or at the permissions.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },
    /// The operator must restore a file.
    #[error("{} is damaged: {reason}; restore it from a backup", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A developer must fix Bifrons.
    #[error("internal error in the log: {0}")]
    Internal(String),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::Full(path.to_owned()),
            _ => Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) },
        }
    }

    pub(crate) fn damaged(path: &Path, reason: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.into() }
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::Internal(cause.to_string())
    }

    /// Blames the file at `path` for a failure to make sense of its bytes.
    pub(crate) fn in_file(self, path: &Path) -> Self {
        match self {
            Self::Internal(reason) | Self::Invalid(reason) => Self::damaged(path, reason),
            other => other,
        }
    }
}

impl From<ArrowError> for Error {
    fn from(cause: ArrowError) -> Self {
        Self::internal(cause)
    }
}

impl From<ParquetError> for Error {
    fn from(cause: ParquetError) -> Self {
        Self::internal(cause)
    }
}
