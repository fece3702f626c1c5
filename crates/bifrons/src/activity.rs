//! What goes on in a store that its log does not show yet: loads under way, and live operation.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Activity {
    /// How many loads are under way, for each stream that has any.
    pub(crate) loads: watch::Sender<BTreeMap<String, usize>>,
    /// Held from the last look for repeated samples until the others are in the log, and while series are forgotten.
    /// Whoever has samples on their way for longer keeps a clone of what is inside, and then none are forgotten.
    pub(crate) admitting: Mutex<Arc<()>>,
    live: Mutex<Option<CancellationToken>>,
}

impl Activity {
    /// Counts a load until the result is dropped.
    pub(crate) fn loading<'a>(&'a self, stream: &'a str) -> Loading<'a> {
        self.loads.send_modify(|loads| *loads.entry(stream.to_owned()).or_default() += 1);
        Loading { activity: self, stream }
    }

    /// Wakes every query, as a load does, since a stream is new or has other columns.
    pub(crate) fn announce_columns(&self) {
        self.loads.send_modify(|_| {});
    }

    /// Claims the store for live operation, until the token is cancelled.
    pub(crate) fn go_live(&self) -> Result<CancellationToken> {
        let mut live = self.live.lock();
        if live.as_ref().is_some_and(|token| !token.is_cancelled()) {
            return Err(Error::Conflict("the store is already in live operation; clone that handle".into()));
        }
        Ok(live.insert(CancellationToken::new()).clone())
    }
}

pub(crate) struct Loading<'a> {
    activity: &'a Activity,
    stream: &'a str,
}

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        self.activity.loads.send_modify(|loads| {
            loads.retain(|stream, count| {
                *count -= usize::from(stream == self.stream);
                *count > 0
            });
        });
    }
}
