//! Forgetting the series that have no sample left.
//!
//! The stream of series is replaced by one without them. The others keep their keys, so no sample is rewritten, and
//! earlier snapshots keep their own index. The search and the copy take long, and go on beside writers. Only the last
//! step, which adds what those have stored meanwhile, must be alone.

use std::sync::Arc;

use bifrons_log::{Kind, LoadOptions, Loader, Log, PartFilter, Result, Snapshot, StreamView};
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use crate::index::{self, Index, SERIES_STREAM, generation};
use crate::labels::Labels;
use crate::runs::Runs;
use crate::walk;

const BATCH_SERIES: usize = 1 << 14;

/// A search that has found series to forget.
pub struct Sweep {
    log: Log,
    searched: Snapshot,
    index: Index,
    unused: HashMap<i64, Labels>,
    loader: Loader,
}

impl Sweep {
    /// Looks for series without a sample, and copies the others if there are any.
    pub fn prepare(log: &Log) -> Result<Option<Self>> {
        let (rollbacks, searched) = (log.health().rollbacks, log.snapshot_unsynced());
        let index = Index::of(&searched)?;
        let (all, streams) = (index.select(&[]), metrics(&searched).cloned().collect_vec());
        let keys = all.iter().map(|(key, _)| *key).collect_vec();
        let mut is_present = walk::present(&streams, &keys, &(i64::MIN..=i64::MAX))?.into_iter();
        let (mut used, mut unused): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|_| is_present.next() == Some(true));
        // A label is a column that queries may name, so one series stays for each.
        let mut missing: HashSet<_> = index.names().into_iter().collect();
        let mut has_missing =
            |labels: &Labels| labels.iter().filter(|label| missing.remove(label.name())).count() > 0;
        used.iter().for_each(|(_, labels)| _ = has_missing(labels));
        let witnesses = unused.extract_if(.., |(_, labels)| has_missing(labels)).collect_vec();
        used.extend(witnesses);
        if unused.is_empty() {
            return Ok(None);
        }
        let mut loader = log.loader(SERIES_STREAM, index::rows(&[])?.0);
        loader.build_on(rollbacks);
        push(&mut loader, &used)?;
        loader.staged()?;
        Ok(Some(Self { log: log.clone(), searched, index, unused: unused.into_iter().collect(), loader }))
    }

    /// Forgets those that still have none.
    ///
    /// Meanwhile, no [`Writer`](crate::Writer) may hold samples: none that were added and are not yet in the log.
    pub fn commit(mut self) -> Result<()> {
        let now = self.log.snapshot_unsynced();
        let index = Index::of(&now)?;
        if generation(&now) != generation(&self.searched) {
            return Ok(());
        }
        let mut kept = index.since(&self.index);
        for stream in metrics(&now) {
            let before = self.searched.stream(stream.name()).filter(|before| before.id() == stream.id());
            let from_position = before.map_or(0, |before| before.next_position());
            for part in stream.parts(&PartFilter { from_position, ..PartFilter::default() }) {
                kept.extend(
                    Runs::keys_of(&part)?.keys.iter().filter_map(|key| self.unused.remove_entry(key)),
                );
            }
        }
        push(&mut self.loader, &kept)?;
        self.loader.commit(LoadOptions { replace: true, ..LoadOptions::default() }).map(drop)
    }
}

fn metrics(snapshot: &Snapshot) -> impl Iterator<Item = &Arc<StreamView>> {
    snapshot.streams().filter(|stream| stream.spec().kind == Kind::Metrics)
}

fn push(loader: &mut Loader, series: &[(i64, Labels)]) -> Result<()> {
    series.chunks(BATCH_SERIES).try_for_each(|chunk| {
        loader.push(index::rows(&chunk.iter().map(|(key, labels)| (*key, labels)).collect_vec())?.1)
    })
}
