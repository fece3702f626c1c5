//! Deletes old events and results where a user has asked for that, but none that are still to be read.
//!
//! Only stored progress counts, since that is where a query goes on after a crash.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use bifrons_engine::{Emission, Events, Plan, Reach, Span, Streams, Window};
use bifrons_log::{PartFilter, SEQ, Snapshot, TIME};

use super::progress::Progress;
use super::registered::Registered;
use super::shared::Shared;
use super::subscription::seek;
use crate::error::Result;
use crate::front::Compiled;
use crate::records::{self, PROGRESS, SETTINGS};
use crate::runtime::offload;
use crate::streams::StreamSettings;

const INTERVAL_MS: i64 = 60_000;

/// The least position of `stream` at which a registered query will go on, whether it runs or not.
pub(crate) fn position_in_use(snapshot: &Snapshot, stream: &bifrons_log::StreamView) -> Option<u64> {
    let Ok(all) = records::all::<Progress>(snapshot, PROGRESS) else { return Some(0) };
    let readers = all.iter().filter(|(_, progress)| progress.marks.contains_key(stream.name()));
    readers.map(|(_, progress)| progress.seen(stream)).min()
}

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
            let no_query_starts = shared.starting.blocking_write();
            let snapshot = shared.log().snapshot();
            let mut horizons_ms = shared.horizons_ms(&snapshot)?;
            horizons_ms.retain(|name, horizon_ms| {
                let times = snapshot.stream(name).and_then(|stream| stream.time_span());
                times.is_some_and(|(earliest_ms, _)| earliest_ms < *horizon_ms)
            });
            if !horizons_ms.is_empty() {
                shared.log().expire(horizons_ms)?;
            }
            drop(no_query_starts);
            shared.store.sweep_series(shared.clock.now_ms())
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
            if newest.keys().filter_map(|name| snapshot.stream(name)).any(|stream| registration.reads(stream))
            {
                let streams = self.store.streams_over(snapshot.clone());
                let Ok(Compiled { plan, .. }) = registration.query(&self.store)?.compile(&streams) else {
                    // What it will read is not known yet.
                    registration.streams().for_each(|name| _ = horizons_ms.remove(name));
                    continue;
                };
                let unseen_ms =
                    progress.as_ref().and_then(|progress| first_unseen(&plan, progress, &streams));
                for reach in plan.reaches() {
                    if let Some((horizon_ms, newest_ms)) =
                        horizons_ms.get_mut(&reach.stream).zip(newest.get(&reach.stream))
                    {
                        *horizon_ms =
                            read_from(reach, unseen_ms.unwrap_or(next_ms).min(*newest_ms)).min(*horizon_ms);
                    }
                }
            }
            let has_instants = progress.as_ref().is_some_and(|progress| progress.until_ms > i64::MIN);
            let last_ms = progress.and_then(|progress| progress.totals.last_instant_ms);
            if let Some((retention_ms, last_ms)) = registration.definition.retention_ms.zip(last_ms) {
                // A query that waits for no watermark has no instants to go on from.
                let next_ms = if has_instants { next_ms } else { i64::MAX };
                let horizon_ms = last_ms.saturating_sub_unsigned(retention_ms).min(next_ms);
                horizons_ms.insert(query.results.clone(), horizon_ms.min(unread_from(&query, snapshot)?));
            }
        }
        Ok(horizons_ms)
    }
}

/// For a query that waits for no watermark, the earliest time among the events that it has yet to take in.
fn first_unseen(plan: &Plan, progress: &Progress, streams: &Streams) -> Option<i64> {
    let moving = plan.reaches().iter().filter(|reach| !reach.window.is_fixed());
    let unseen = moving.filter_map(|reach| streams.get(&reach.stream)).flat_map(|stream| {
        streams.parts(
            stream.name(),
            None,
            Events { times: Span::ALWAYS, from_position: progress.seen(stream) },
        )
    });
    (plan.emission() == Emission::Arrival)
        .then(|| unseen.map(|part| part.time_span().0).fold(i64::MAX, i64::min))
}

/// The earliest event time that is read from `instant_ms` on. A window may have closed a step before that.
fn read_from(reach: &Reach, instant_ms: i64) -> i64 {
    match reach.window {
        _ if reach.recalls => i64::MIN,
        Window::Sliding(window) => window.content(instant_ms.saturating_sub(window.grid.step_ms())).since,
        Window::Fixed(times) => times.since,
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
