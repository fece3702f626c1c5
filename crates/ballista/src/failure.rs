//! Carries the message of a task's error to the client. Ballista wraps it in the debug form of several others, so it
//! travels in characters that none of those changes.

use datafusion::common::DataFusionError;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const MARK: &str = "bifrons-failure:";

/// The error with which a task fails.
pub(crate) fn wrap(error: bifrons::Error) -> DataFusionError {
    let message = match error {
        // This is the query's own, and the same wherever it runs.
        bifrons::Error::Evaluation(message) => message,
        other => format!("an executor has failed: {other}"),
    };
    DataFusionError::Execution(format!("{MARK}{};", utf8_percent_encode(&message, NON_ALPHANUMERIC)))
}

/// Why a job has failed, from what the scheduler says.
pub(crate) fn explain(said: &str) -> String {
    match said.split_once(MARK).and_then(|(_, rest)| rest.split_once(';')) {
        Some((message, _)) => percent_decode_str(message).decode_utf8_lossy().into_owned(),
        None => format!("the job has failed: {said}"),
    }
}
