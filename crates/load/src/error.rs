//! Errors, divided by who must act. No message holds a password.

use std::{io, path::PathBuf};

use rdkafka::error::KafkaError;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run could not start or finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The user must change an argument.
    #[error("{0}")]
    Usage(String),
    /// The user must correct an input file.
    #[error("{}: {reason}", path.display())]
    File {
        /// The file at fault.
        path: PathBuf,
        /// What is wrong, and on which line.
        reason: String,
    },
    /// The user must choose another queue, or give up the jobs in this one.
    #[error(
        "{0}. Choose another --queue or --db, or pass --allow-foreign-jobs to delete and consume such jobs"
    )]
    ForeignJobs(String),
    /// The operator must free a port or allow its use.
    #[error("cannot {} {address}: {cause}", stage.action())]
    Socket {
        /// The call that failed.
        stage: SocketStage,
        /// Where the generator meant to listen.
        address: std::net::SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// The operator must see to the disk or the network.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done, such as `write report.json`.
        action: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The operator must see to the Redis server.
    #[error("Redis: {0}")]
    Redis(String),
    /// The operator must see to the Kafka cluster, or to the settings of its client.
    #[error("Kafka: {0}")]
    Kafka(String),
    /// The user stopped the run.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// For `map_err`: names the action that an I/O error stopped.
    pub fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.into(), cause }
    }
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        // A pipeline reports each of its commands, usually with the same cause.
        let replies = error.clone().into_server_errors();
        Self::Redis(match replies.as_deref() {
            Some([(_, reply), ..]) => format!("{} {}", reply.code(), reply.details().unwrap_or_default()),
            _ => error.to_string(),
        })
    }
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        Self::Kafka(match error {
            // The whole error would show the value, which may be a password.
            KafkaError::ClientConfig(_, _, name, _) => {
                format!("the setting {name} is unknown, or its value is wrong")
            }
            other => other.to_string(),
        })
    }
}

/// The steps from nothing to a connected client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketStage {
    /// Creating the socket.
    Create,
    /// Binding its address.
    Bind,
    /// Starting to listen.
    Listen,
    /// Accepting the client.
    Accept,
}

impl SocketStage {
    fn action(self) -> &'static str {
        match self {
            Self::Create => "create a socket for",
            Self::Bind => "bind",
            Self::Listen => "listen on",
            Self::Accept => "accept a client on",
        }
    }
}
