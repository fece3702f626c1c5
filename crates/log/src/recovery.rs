//! Opening a store: the newest manifest, then the write-ahead log behind it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::bucket::Retirement;
use crate::commit::{Commit, Operation};
use crate::envelope::Cursor;
use crate::error::{Error, Result};
use crate::files::{Area, Files};
use crate::ledger::Ledger;
use crate::manifest::{self, Decoded};
use crate::segment::{SegmentFile, SegmentStore};
use crate::snapshot::Snapshot;
use crate::wal::{self, Wal};

/// The number of a store's first manifest, and of the first file of its write-ahead log.
pub(crate) const FIRST: u64 = 1;

/// What a writer starts from.
pub(crate) struct Recovered {
    pub store: Arc<SegmentStore>,
    pub state: Snapshot,
    /// `None` for a scratch log.
    pub wal: Option<Wal>,
    pub ledger: Ledger,
    /// The bytes of the write-ahead log that the manifest does not cover.
    pub unflushed_bytes: usize,
}

/// Locks the store, creating it if need be, cuts a torn tail, and removes the files that nothing names.
pub(crate) fn open_for_writing(root: &Path) -> Result<Recovered> {
    let (files, lock) = Files::for_writing(root)?;
    let store = SegmentStore::new(files, 0);
    let files = &store.files;
    let generation = match files.list(Area::Manifests)?.last() {
        Some(&generation) => generation,
        None => create(files)?,
    };
    let replayed = Opened::new(&store, generation)?.replay(&store)?;
    // A killed writer may have published this manifest without syncing its name, and files are about to go.
    files.sync_names(Area::Manifests)?;
    let (ledger, numbers) =
        (Ledger::durable(lock, generation, replayed.first_wal, None), files.list(Area::Segments)?);
    replayed.resume(store, ledger, numbers, &[])
}

/// Reads the store without changing it, and pins its manifest for as long as any of its segments is in use.
pub(crate) fn open_for_reading(root: &Path) -> Result<Snapshot> {
    loop {
        let store = SegmentStore::new(Files::for_reading(root)?, 0);
        let newest = || Ok::<_, Error>(store.files.list(Area::Manifests)?.last().copied());
        let Some(generation) = newest()? else { continue };
        let opened = store.files.pin(generation).and_then(|()| Opened::new(&store, generation));
        // A writer removes nothing of its newest manifest. If this still is that, the pin came in time.
        if newest()? == Some(generation) {
            return Ok(opened?.replay(&store)?.state);
        }
    }
}

/// Writes the first files of a store, and returns the number of its manifest.
fn create(files: &Files) -> Result<u64> {
    let mut has_data = !files.list(Area::Segments)?.is_empty();
    for number in files.list(Area::Wal)? {
        has_data |= number != FIRST || !files.get(Area::Wal, number)?.1.is_empty();
    }
    if has_data {
        return Err(Error::damaged(&files.folder(Area::Manifests), "it holds no manifest"));
    }
    files.appender(FIRST)?;
    files.stage_manifest(&manifest::encode(&Snapshot::default(), FIRST, None)?)?;
    files.publish_manifest(FIRST)?;
    Ok(FIRST)
}

/// A manifest's state, and the files of the write-ahead log behind it, read at once before they can vanish.
pub(crate) struct Opened {
    state: Snapshot,
    first_wal: u64,
    wals: Vec<(PathBuf, Bytes)>,
}

pub(crate) struct Replayed {
    state: Snapshot,
    /// Every segment that the manifest or the write-ahead log names, also if a later commit dropped it.
    files: Vec<Arc<SegmentFile>>,
    first_wal: u64,
    last_wal: u64,
    last_wal_bytes: u64,
    wal_bytes: usize,
}

impl Opened {
    fn new(store: &Arc<SegmentStore>, generation: u64) -> Result<Self> {
        let (path, bytes) = store.files.get(Area::Manifests, generation)?;
        let Decoded { state, first_wal, .. } = manifest::decode(&bytes, &path, store)?;
        Self::after(store, state, first_wal)
    }

    pub fn after(store: &SegmentStore, state: Snapshot, first_wal: u64) -> Result<Self> {
        let last_wal = store.files.list(Area::Wal)?.last().map_or(first_wal, |&last| last.max(first_wal));
        let wals = (first_wal..=last_wal).map(|number| store.files.get(Area::Wal, number));
        Ok(Self { state, first_wal, wals: wals.collect::<Result<_>>()? })
    }

    pub fn replay(self, store: &Arc<SegmentStore>) -> Result<Replayed> {
        let Self { mut state, first_wal, wals } = self;
        let mut files: Vec<_> = state.segment_files().cloned().collect();
        let last_wal = first_wal + wals.len() as u64 - 1;
        let (mut last_wal_bytes, mut wal_bytes) = (0, 0);
        for (number, (path, bytes)) in (first_wal..).zip(wals) {
            last_wal_bytes = wal::replay(&bytes, &path, number == last_wal, |payload| {
                let mut cursor = Cursor(payload);
                while !cursor.0.is_empty() {
                    let commit = Commit::decode(&mut cursor, store)?;
                    if let [Operation::Load(load)] = &commit.operations[..] {
                        files.extend(load.segments.iter().filter_map(|segment| segment.file()).cloned());
                    }
                    state.check(&commit)?;
                    state.apply(&commit)?;
                }
                Ok(())
            })?;
            wal_bytes += last_wal_bytes as usize;
        }
        Ok(Replayed { state, files, first_wal, last_wal, last_wal_bytes, wal_bytes })
    }
}

impl Replayed {
    /// Goes on as the writer. `numbers` are the segments that exist, and `retired` those known to have been dropped.
    pub fn resume(
        self,
        store: Arc<SegmentStore>,
        mut ledger: Ledger,
        numbers: Vec<u64>,
        retired: &[Retirement],
    ) -> Result<Recovered> {
        let wal = Wal::resume(&store.files, self.last_wal, self.last_wal_bytes)?;
        numbers.iter().for_each(|&number| store.reserve_number(number));
        ledger.adopt(&self.files);
        ledger.retire_strays(numbers, retired);
        ledger.sweep(&store.files)?;
        Ok(Recovered { store, state: self.state, wal: Some(wal), ledger, unflushed_bytes: self.wal_bytes })
    }
}
