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
    /// The user must stop the other writer, or take over from it.
    #[error(
        "{holder} writes the store at {}, or ended without closing it; stop it or start it again, or use \
         --take-over, which leaves out what it has not yet sent to the bucket",
        location.display()
    )]
    Held {
        /// The store.
        location: PathBuf,
        /// The other writer's process and machine.
        holder: String,
    },
    /// The caller must stop: nothing that it writes will reach the bucket any more.
    #[error("another writer has taken over the store at {}, so this one can write no more", .0.display())]
    Fenced(PathBuf),
    /// The user must decide that the history in the bucket is the one to go on with.
    #[error(
        "{} holds commits that do not follow what is now at {}, which another writer has changed; \
         --take-over sets them aside, as a store that can be queried",
        wal.display(), location.display()
    )]
    Diverged {
        /// The store.
        location: PathBuf,
        /// The folder of the local write-ahead log.
        wal: PathBuf,
    },
    /// The operator must choose another object store.
    #[error(
        "the server of {} ignores If-Match or If-None-Match, so two writers could destroy each other's data; \
         use one that has conditional writes",
        .0.display()
    )]
    Unconditional(PathBuf),
    /// The operator must look at the object store, the network or the credentials. No restart is needed.
    #[error("cannot {action} {}: {cause}", path.display())]
    Bucket {
        /// What was tried, as a verb.
        action: &'static str,
        /// The object's URL.
        path: PathBuf,
        /// What the server or the network said.
        cause: String,
    },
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
