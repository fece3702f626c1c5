//! When the series that have no sample left are forgotten.
//!
//! A search may read a column of every sample, so it needs a cause: the streams are others, the series have
//! doubled, or a day has passed under retention.

use std::sync::Arc;

use bifrons_log::{Commit, Kind, Snapshot};
use bifrons_metrics::{SERIES_STREAM, Sweep, Writer};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::records::{self, SWEPT};
use crate::store::Store;

const DAY_MS: i64 = 86_400_000;

/// The store as of a search.
#[derive(Default, Serialize, Deserialize)]
struct Swept {
    time_ms: i64,
    series: u64,
    /// The id of each stream of metrics, and whether retention has deleted from it.
    streams: Vec<(u64, bool)>,
}

impl Store {
    /// A writer of samples, and a token. No series is forgotten until that is dropped.
    pub(crate) fn writer(&self, stream: &str) -> (Writer, Arc<()>) {
        let token = Arc::clone(&self.activity.admitting.lock());
        (Writer::new(&self.log, stream), token)
    }

    /// Forgets the series without samples, if it is time to look for them.
    pub(crate) fn sweep_series(&self, now_ms: i64) -> Result<()> {
        let snapshot = self.log.snapshot();
        let metrics = snapshot.streams().filter(|stream| stream.spec().kind == Kind::Metrics);
        let streams: Vec<_> = metrics.map(|stream| (stream.id(), stream.horizon_ms().is_some())).collect();
        let latest: Swept = records::get(&snapshot, SWEPT, "")?.unwrap_or_default();
        let has_aged = now_ms - latest.time_ms >= DAY_MS && streams.iter().any(|&(_, expires)| expires);
        let is_due = streams != latest.streams || series(&snapshot) > 2 * latest.series || has_aged;
        if !is_due || Arc::strong_count(&self.activity.admitting.lock()) > 1 {
            return Ok(());
        }
        if let Some(sweep) = Sweep::prepare(&self.log)? {
            let alone = self.activity.admitting.lock();
            if Arc::strong_count(&alone) > 1 {
                return Ok(());
            }
            sweep.commit()?;
        }
        let swept = Swept { time_ms: now_ms, series: series(&self.log.snapshot()), streams };
        self.log.append(Commit::new().put(SWEPT, records::encode(&swept))).wait()?;
        Ok(())
    }
}

fn series(snapshot: &Snapshot) -> u64 {
    snapshot.stream(SERIES_STREAM).map_or(0, |stream| stream.events())
}
