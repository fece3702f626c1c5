//! The records that are kept in the log beside its streams. Each is JSON, `{"version": 1, "value": …}`.

use bifrons_log::{Commit, Snapshot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const VERSION: u32 = 1;

/// A stream's settings.
pub(crate) const SETTINGS: &str = "settings/";
/// A stream's watermark.
pub(crate) const WATERMARK: &str = "watermark/";
/// A query's registration.
pub(crate) const QUERY: &str = "query/";
/// The text of a registered SQL query, which others may read as a view.
pub(crate) const VIEW: &str = "view/";
/// How far a query has got.
pub(crate) const PROGRESS: &str = "progress/";
/// An alert, with its state.
pub(crate) const ALERT: &str = "alert/";
/// The latest search for series without samples.
pub(crate) const SWEPT: &str = "swept";
/// What a connector has noted.
pub(crate) const NOTE: &str = "note/";

/// A query's cursors. No id holds a line break.
pub(crate) fn cursors(id: &str) -> String {
    format!("cursor/{id}\n")
}

/// How much a stream has of each file that it has loaded. No name holds a line break.
pub(crate) fn files(stream: &str) -> String {
    format!("file/{stream}\n")
}

pub(crate) fn key(kind: &str, name: &str) -> String {
    [kind, name].concat()
}

/// The commit that sets or removes one record.
pub(crate) fn set(key: String, value: Option<Vec<u8>>) -> Commit {
    match value {
        Some(value) => Commit::new().put(key, value),
        None => Commit::new().remove(key),
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: VERSION, value }).expect("records are plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    let unreadable = |error| Error::Internal(format!("the record {key:?} cannot be read: {error}"));
    let Versioned::<&serde_json::value::RawValue> { version, value } =
        serde_json::from_slice(bytes).map_err(unreadable)?;
    if version > VERSION {
        return Err(Error::Invalid(format!(
            "the record {key:?} has version {version}, and this Bifrons reads up to {VERSION}; upgrade Bifrons"
        )));
    }
    serde_json::from_str(value.get()).map_err(unreadable)
}

pub(crate) fn get<T: DeserializeOwned>(snapshot: &Snapshot, kind: &str, name: &str) -> Result<Option<T>> {
    let key = key(kind, name);
    snapshot.record(&key).map(|bytes| decode(&key, bytes)).transpose()
}

/// All records of a kind, each with its name.
pub(crate) fn all<T: DeserializeOwned>(snapshot: &Snapshot, kind: &str) -> Result<Vec<(String, T)>> {
    snapshot
        .records(kind)
        .map(|(key, bytes)| Ok((key[kind.len()..].to_owned(), decode(key, bytes)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_is_refused_whatever_it_holds() {
        assert_eq!(decode::<u64>("key", &encode(&7)).unwrap(), 7);
        let error = decode::<u64>("key", br#"{"version": 2, "value": {}}"#).unwrap_err();
        assert!(error.to_string().contains("upgrade Bifrons"));
    }
}
