//! Which files the store still needs, and the removal of the rest.
//!
//! A segment is retired by the first manifest that no longer names it. Its file goes once no snapshot of this
//! process holds it, and no reader has pinned an earlier manifest. In a bucket, it also waits for the grace period.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};

use crate::bucket::{Retirement, Tenure, now_ms};
use crate::error::Result;
use crate::files::{Area, Files, Lock};
use crate::manifest;
use crate::segment::{SegmentFile, SegmentStore};
use crate::snapshot::Snapshot;

/// The default is that of a scratch log, which has no manifests.
#[derive(Default)]
pub(crate) struct Ledger {
    lock: Option<Lock>,
    /// Only a store in a bucket has one.
    pub tenure: Option<Tenure>,
    /// The number of the newest manifest that may exist.
    generation: u64,
    /// The number of the newest manifest that is known to be durable.
    published: u64,
    first_wal: u64,
    /// The segments that the newest manifest, or the write-ahead log behind it, may name.
    named: BTreeMap<u64, Weak<SegmentFile>>,
    retired: Vec<(Retirement, Weak<SegmentFile>)>,
    /// Segments that compaction could not read, and leaves alone.
    pub unreadable: HashSet<u64>,
}

impl Ledger {
    pub fn durable(lock: Lock, generation: u64, first_wal: u64, tenure: Option<Tenure>) -> Self {
        let mut own = Self {
            lock: Some(lock),
            tenure,
            generation,
            published: generation,
            first_wal,
            ..Self::default()
        };
        own.adopt(&own.pages());
        own
    }

    fn pages(&self) -> Vec<Arc<SegmentFile>> {
        self.tenure.iter().flat_map(|tenure| tenure.pages.files()).cloned().collect()
    }

    /// Takes charge of files that a manifest or commit is about to name. A scratch log's go when dropped.
    pub fn adopt<'a>(&mut self, files: impl IntoIterator<Item = &'a Arc<SegmentFile>>) {
        if self.lock.is_none() {
            return;
        }
        for file in files {
            file.keep();
            self.named.insert(file.number, Arc::downgrade(file));
        }
    }

    /// Retires those of `numbers` that nothing names: the files of killed loads, and those left for readers.
    pub fn retire_strays(&mut self, numbers: Vec<u64>, known: &[Retirement]) {
        let known: HashMap<_, _> = known.iter().map(|each| (each.number, *each)).collect();
        let (generation, at_ms) = (self.generation, now_ms());
        for number in numbers.into_iter().filter(|number| !self.named.contains_key(number)) {
            let retirement = known.get(&number).copied().unwrap_or(Retirement { number, generation, at_ms });
            self.retired.push((retirement, Weak::new()));
        }
    }

    /// Makes `state` the newest manifest, to be followed by the write-ahead log from `first_wal` on.
    pub fn publish(&mut self, store: &Arc<SegmentStore>, state: &Snapshot, first_wal: u64) -> Result<()> {
        if self.lock.is_none() {
            return Ok(());
        }
        let files = &store.files;
        if let Some(tenure) = &mut self.tenure {
            tenure.pages.renew(store, state)?;
        } else {
            files.sync_names(Area::Segments)?;
            files.stage_manifest(&manifest::encode(state, first_wal, None)?)?;
        }
        // Even after a failure the manifest may be there, so its number is spent and its segments are kept.
        let pages = self.pages();
        self.adopt(state.segment_files().chain(&pages));
        self.generation += 1;
        self.send(state, first_wal, true).unwrap_or_else(|| files.publish_manifest(self.generation))?;
        (self.published, self.first_wal) = (self.generation, first_wal);
        let live: HashSet<u64> = state.segment_files().chain(&pages).map(|file| file.number).collect();
        self.retire(self.generation, |number, _| !live.contains(&number));
        Ok(())
    }

    /// Replaces the manifest in the bucket, if the store is in one.
    fn send(&mut self, state: &Snapshot, first_wal: u64, is_open: bool) -> Option<Result<()>> {
        let tenure = self.tenure.as_mut()?;
        let custody =
            tenure.custody(self.generation, is_open, self.retired.iter().map(|each| each.0).collect());
        Some(
            manifest::encode(state, first_wal, Some((custody, &tenure.pages)))
                .and_then(|bytes| tenure.publish(bytes.into())),
        )
    }

    fn retire(&mut self, generation: u64, is_dropped: impl Fn(u64, &Weak<SegmentFile>) -> bool) {
        let (dropped, at_ms) =
            (self.named.extract_if(.., |&number, file| is_dropped(number, file)), now_ms());
        self.retired.extend(dropped.map(|(number, file)| (Retirement { number, generation, at_ms }, file)));
    }

    /// Retires the files of deleted streams and failed loads ahead of the next manifest, for which a full disk
    /// may have no room without them. The write-ahead log must hold no remains of a failed commit.
    ///
    /// A bucket's manifest must stay whole without the write-ahead log, so there they wait.
    pub fn retire_dropped(&mut self) {
        if self.generation == self.published && self.tenure.is_none() {
            self.retire(self.generation + 1, |_, file| file.strong_count() == 0);
        }
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty() || self.tenure.as_ref().is_some_and(Tenure::has_abandoned)
    }

    /// Removes the files that nobody can need any more.
    pub fn sweep(&mut self, files: &Files) -> Result<()> {
        if self.lock.is_none() {
            return Ok(());
        }
        for number in files.list(Area::Wal)?.into_iter().filter(|&number| number < self.first_wal) {
            files.discard(Area::Wal, number);
        }
        if let Some(tenure) = &mut self.tenure {
            let unused = self.retired.iter().filter(|(_, file)| file.strong_count() == 0);
            let removed = HashSet::from_iter(tenure.sweep(unused.map(|each| each.0)));
            self.retired.retain(|(each, _)| !removed.contains(&each.number));
            return Ok(());
        }
        let (mut oldest_pinned, mut unpinned) = (u64::MAX, Vec::new());
        for number in files.list(Area::Manifests)? {
            if files.is_pinned(number)? {
                oldest_pinned = oldest_pinned.min(number);
            } else if number < self.published {
                unpinned.push(number);
            }
        }
        let free = self
            .retired
            .extract_if(.., |(each, file)| each.generation <= oldest_pinned && file.strong_count() == 0);
        free.for_each(|(each, _)| files.discard(Area::Segments, each.number));
        // While retired files remain, so does an older manifest, for `release` to pin on their behalf.
        let spared = usize::from(self.has_retired());
        unpinned.into_iter().skip(spared).for_each(|number| files.discard(Area::Manifests, number));
        Ok(())
    }

    /// Lets any writer have the bucket, if the store is in one. The newest manifest must have all of `state`.
    pub fn resign(&mut self, state: &Snapshot) -> Result<()> {
        self.generation += 1;
        self.send(state, self.first_wal, false).unwrap_or(Ok(()))
    }

    /// Gives up the writer's lock. Snapshots that outlive it are protected as a reader's are.
    pub fn release(&mut self, files: &Files) -> Result<()> {
        let Some(_lock) = self.lock.take() else { return Ok(()) };
        if let Some(tenure) = self.tenure.take() {
            let used = self.retired.iter().filter(|(_, file)| file.strong_count() > 0);
            tenure.end(used.map(|(each, _)| each.generation - 1).min().unwrap_or(self.published));
            return Ok(());
        }
        files.list(Area::Manifests)?.first().map_or(Ok(()), |&oldest| files.pin(oldest))
    }
}
