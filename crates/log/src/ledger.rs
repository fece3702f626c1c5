//! Which files the store still needs, and the removal of the rest.
//!
//! A segment is retired by the first manifest that no longer names it. Its file goes once no snapshot of this
//! process holds it, and no reader has pinned an earlier manifest.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use foldhash::HashSet;

use crate::error::Result;
use crate::files::{Area, Files, Lock};
use crate::manifest;
use crate::segment::{SegmentFile, SegmentStore};
use crate::snapshot::Snapshot;

/// The default is that of a scratch log, which has no manifests.
#[derive(Default)]
pub(crate) struct Ledger {
    lock: Option<Lock>,
    /// The number of the newest manifest that may exist.
    generation: u64,
    /// The number of the newest manifest that is known to be durable.
    published: u64,
    first_wal: u64,
    /// The segments that the newest manifest, or the write-ahead log behind it, may name.
    named: BTreeMap<u64, Weak<SegmentFile>>,
    retired: Vec<Retired>,
    /// Segments that compaction could not read, and leaves alone.
    pub unreadable: HashSet<u64>,
}

struct Retired {
    generation: u64,
    number: u64,
    file: Weak<SegmentFile>,
}

impl Ledger {
    pub fn durable(lock: Lock, generation: u64, first_wal: u64) -> Self {
        Self { lock: Some(lock), generation, published: generation, first_wal, ..Self::default() }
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

    /// Retires the files that nothing names: those of killed loads, and those left for readers.
    pub fn retire_strays(&mut self, store: &SegmentStore) -> Result<()> {
        for number in store.files.list(Area::Segments)? {
            store.reserve_number(number);
            if !self.named.contains_key(&number) {
                self.retired.push(Retired { generation: self.generation, number, file: Weak::new() });
            }
        }
        Ok(())
    }

    /// Makes `state` the newest manifest, to be followed by the write-ahead log from `first_wal` on.
    pub fn publish(&mut self, files: &Files, state: &Snapshot, first_wal: u64) -> Result<()> {
        if self.lock.is_none() {
            return Ok(());
        }
        files.sync_names(Area::Segments)?;
        files.stage_manifest(&manifest::encode(state, first_wal)?)?;
        self.adopt(state.segment_files());
        let generation = self.generation + 1;
        // Even after a failure the manifest may be there, so its number is spent and its segments are kept.
        self.generation = generation;
        files.publish_manifest(generation)?;
        (self.published, self.first_wal) = (generation, first_wal);
        let live: HashSet<u64> = state.segment_files().map(|file| file.number).collect();
        let dropped = self.named.extract_if(.., |number, _| !live.contains(number));
        self.retired.extend(dropped.map(|(number, file)| Retired { generation, number, file }));
        Ok(())
    }

    /// Retires the files of deleted streams and failed loads ahead of the next manifest, for which a full disk
    /// may have no room without them. The write-ahead log must hold no remains of a failed commit.
    pub fn retire_dropped(&mut self) {
        if self.generation == self.published {
            let generation = self.generation + 1;
            let dropped = self.named.extract_if(.., |_, file| file.strong_count() == 0);
            self.retired.extend(dropped.map(|(number, file)| Retired { generation, number, file }));
        }
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Removes the files that nobody can need any more.
    pub fn sweep(&mut self, files: &Files) -> Result<()> {
        if self.lock.is_none() {
            return Ok(());
        }
        for number in files.list(Area::Wal)?.into_iter().filter(|&number| number < self.first_wal) {
            files.discard(Area::Wal, number);
        }
        let (mut oldest_pinned, mut unpinned) = (u64::MAX, Vec::new());
        for number in files.list(Area::Manifests)? {
            if files.is_pinned(number)? {
                oldest_pinned = oldest_pinned.min(number);
            } else if number < self.published {
                unpinned.push(number);
            }
        }
        let is_free = |each: &mut Retired| each.generation <= oldest_pinned && each.file.strong_count() == 0;
        self.retired.extract_if(.., is_free).for_each(|each| files.discard(Area::Segments, each.number));
        // While retired files remain, so does an older manifest, for `release` to pin on their behalf.
        let spared = usize::from(self.has_retired());
        unpinned.into_iter().skip(spared).for_each(|number| files.discard(Area::Manifests, number));
        Ok(())
    }

    /// Gives up the writer's lock. Snapshots that outlive it are protected as a reader's are.
    pub fn release(&mut self, files: &Files) -> Result<()> {
        let Some(_lock) = self.lock.take() else { return Ok(()) };
        files.list(Area::Manifests)?.first().map_or(Ok(()), |&oldest| files.pin(oldest))
    }
}
