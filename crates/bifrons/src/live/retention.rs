//! Deletes old events and results where a user has asked for that, but none that are still to be read.
//!
//! Only stored progress counts, since that is where a query goes on after a crash.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use bifrons_janusql::Extent;
use bifrons_log::{PartFilter, SEQ, Snapshot, TIME};

use super::progress::Progress;
use super::records::{self, PROGRESS, SETTINGS};
use super::registered::Registered;
use super::shared::Shared;
use super::streams::StreamSettings;
use super::subscription::seek;
use crate::error::Result;
use crate::runtime::offload;

const INTERVAL_MS: i64 = 60_000;

impl Shared {
    /// Applies retention once a minute.
    pub(super) async fn retain(shared: Weak<Self>) {
        while let Some(clock) = shared.upgrade().map(|shared| shared.clock.clone()) {
            clock.sleep_until(clock.now().steady_ms.saturating_add(INTERVAL_MS)).await;
            if let Some(shared) = shared.upgrade()
                && let Err(error) = shared.apply_retention().await
            {
                tracing::warn!("retention is tried again in a minute: {error}");
            }
        }
    }

    pub(super) async fn apply_retention(self: &Arc<Self>) -> Result<()> {
        let shared = Arc::clone(self);
        let apply = move || {
            let _no_query_starts = shared.starting.blocking_write();
            let snapshot = shared.log().snapshot();
            let mut horizons_ms = shared.horizons_ms(&snapshot)?;
            horizons_ms.retain(|name, horizon_ms| {
                let times = snapshot.stream(name).and_then(|stream| stream.time_span());
                times.is_some_and(|(earliest_ms, _)| earliest_ms < *horizon_ms)
            });
            if !horizons_ms.is_empty() {
                shared.log().expire(horizons_ms)?;
            }
            Ok(())
        };
        offload(apply).await
    }

    /// For each stream with a retention, the time before which nothing is needed.
    fn horizons_ms(&self, snapshot: &Snapshot) -> Result<BTreeMap<String, i64>> {
        let (mut horizons_ms, mut newest) = (BTreeMap::new(), BTreeMap::new());
        for (name, settings) in records::all::<StreamSettings>(snapshot, SETTINGS)? {
            let reached_ms = self.feed(&name).lock(self.log(), self.clock.now())?.reading.newest_ms;
            if let Some((retention_ms, newest_ms)) = settings.retention_ms.zip(reached_ms) {
                horizons_ms.insert(name.clone(), newest_ms.saturating_sub_unsigned(retention_ms));
                newest.insert(name, newest_ms);
            }
        }
        for query in self.all_queries() {
            let registration = query.registration.lock().clone();
            let progress: Option<Progress> = records::get(snapshot, PROGRESS, &query.id)?;
            let next_ms = progress.as_ref().map_or(i64::MAX, |progress| {
                progress.stale.first().map_or(progress.next_ms(), |(since, _)| *since)
            });
            if registration.streams().any(|stream| newest.contains_key(stream)) {
                let windows = registration.parse()?.windows;
                for (window, bound) in windows.iter().zip(&registration.windows) {
                    if let Some((horizon_ms, newest_ms)) =
                        horizons_ms.get_mut(&bound.stream).zip(newest.get(&bound.stream))
                    {
                        *horizon_ms = read_from(window.extent, next_ms.min(*newest_ms)).min(*horizon_ms);
                    }
                }
            }
            let last_ms = progress.and_then(|progress| progress.totals.last_instant_ms);
            if let Some((retention_ms, last_ms)) = registration.definition.retention_ms.zip(last_ms) {
                let horizon_ms = last_ms.saturating_sub_unsigned(retention_ms).min(next_ms);
                horizons_ms.insert(query.results.clone(), horizon_ms.min(unread_from(&query, snapshot)?));
            }
        }
        Ok(horizons_ms)
    }
}

/// The earliest event time that a window reads from `instant_ms` on. The window may have closed a step before
/// that, and ISTREAM looks one more step back.
fn read_from(extent: Extent, instant_ms: i64) -> i64 {
    match extent {
        Extent::Live { range_ms: offset_ms, step_ms, .. } | Extent::Offset { offset_ms, step_ms, .. } => {
            instant_ms.saturating_sub(offset_ms + 2 * step_ms)
        }
        Extent::Fixed { start_ms, .. } => start_ms,
    }
}

/// The earliest instant among the results that some cursor has yet to reach.
fn unread_from(query: &Registered, snapshot: &Snapshot) -> Result<i64> {
    let slowest =
        records::all::<u64>(snapshot, &records::cursors(&query.id))?.into_iter().map(|(_, seq)| seq).min();
    let Some((seq, stream)) = slowest.zip(query.results_in(snapshot)) else { return Ok(i64::MAX) };
    let mut earliest_ms = i64::MAX;
    for part in stream.parts(&PartFilter { from_position: seek(&stream, seq)?, ..PartFilter::default() }) {
        let (seqs, times) = (part.read(SEQ)?, part.read(TIME)?);
        let rows = seqs
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .zip(times.as_primitive::<TimestampMillisecondType>().values());
        let unread = rows.filter(|(own, _)| own.cast_unsigned() > seq);
        earliest_ms = unread.map(|(_, time_ms)| *time_ms).fold(earliest_ms, i64::min);
    }
    Ok(earliest_ms)
}
