//! The summaries of one store.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_planner::{Size, Summary};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_128;

use super::stored::Stored;
use crate::Result;
use crate::columns::bytes_of;
use crate::part::cache;

/// Decoded panes, by their file and their offset in it.
pub(super) type PaneCache = Cache<(u64, u64), RecordBatch, PaneBytes>;

#[derive(Clone)]
pub(super) struct PaneBytes;

impl Weighter<(u64, u64), RecordBatch> for PaneBytes {
    fn weight(&self, _: &(u64, u64), pane: &RecordBatch) -> u64 {
        const COLUMN_BYTES: usize = 320;
        (bytes_of(pane) + COLUMN_BYTES * (1 + pane.num_columns())) as u64
    }
}

/// Summaries, each in a file of its own, with one cache in front of them all.
pub struct Shelf {
    /// Where new summaries go, unless they are to last no longer than the process.
    folder: Option<PathBuf>,
    cache: Arc<PaneCache>,
    all: Mutex<HashMap<Summary, Arc<Stored>>>,
}

impl Shelf {
    /// Takes up the summaries in `folder`. Its writer removes what cannot be read, and only it changes anything there.
    pub fn open(folder: Option<PathBuf>, is_writer: bool, memory_bytes: u64) -> Self {
        let (cache, mut all) = (Arc::new(cache(memory_bytes, PaneBytes)), HashMap::new());
        for entry in folder.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten() {
            let path = entry.path();
            let is_named = path.extension().is_some_and(|extension| extension == "summary");
            match is_named.then(|| Stored::open(&path, is_writer, Arc::clone(&cache))).flatten() {
                Some(stored) => drop(all.insert(stored.summary().clone(), Arc::new(stored))),
                None if is_writer => drop(std::fs::remove_file(path)),
                None => {}
            }
        }
        Self { folder: folder.filter(|_| is_writer), cache, all: Mutex::new(all) }
    }

    /// All summaries.
    pub fn all(&self) -> Vec<Arc<Stored>> {
        self.all.lock().values().cloned().collect()
    }

    /// A summary, which is begun if it is not there.
    pub fn get(&self, summary: &Summary, size: Size) -> Result<Arc<Stored>> {
        let mut all = self.all.lock();
        if let Some(stored) = all.get(summary) {
            return Ok(Arc::clone(stored));
        }
        let name = format!("{:032x}.summary", xxh3_128(format!("{summary:?}").as_bytes()));
        let path = self.folder.as_ref().map(|folder| folder.join(name));
        let stored = Arc::new(Stored::create(summary.clone(), size, path, Arc::clone(&self.cache))?);
        all.insert(summary.clone(), Arc::clone(&stored));
        Ok(stored)
    }

    /// Removes a summary and its file. A query that is reading it goes on.
    pub fn remove(&self, summary: &Summary) {
        if let Some(path) = self.all.lock().remove(summary).as_deref().and_then(Stored::path) {
            // A file that stays is taken up again at the next start, and removed then.
            drop(std::fs::remove_file(path));
        }
    }

    /// Lets go of all summaries, and leaves their files.
    pub fn close(&self) {
        self.all.lock().clear();
    }
}
