//! The summaries of one store.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bifrons_log::WeakLog;
use bifrons_planner::{Size, Summary};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::xxh3_128;

use super::frames::{Frames, PASSING};
use super::logged::Logged;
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

/// Where summaries are kept.
#[derive(Clone, Debug)]
pub enum Site {
    /// They last no longer than the process.
    Nowhere,
    /// In a file each. For a [`Shelf`] this is their folder, and for one summary its file.
    Path(PathBuf),
    /// In hidden streams of a log.
    Log(WeakLog),
}

/// Summaries, with one cache in front of them all.
pub struct Shelf {
    /// Where new summaries go.
    site: Site,
    cache: Arc<PaneCache>,
    all: Mutex<HashMap<Summary, Arc<Stored>>>,
}

impl Shelf {
    /// Takes up the summaries at `site`. Its writer removes what cannot be read, and only it changes anything there.
    pub fn open(site: Site, is_writer: bool, memory_bytes: u64) -> Self {
        let (cache, mut found) = (Arc::new(cache(memory_bytes, PaneBytes)), Vec::new());
        match &site {
            Site::Nowhere => {}
            Site::Path(folder) => {
                for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
                    let is_named = path.extension().is_some_and(|extension| extension == "summary");
                    match is_named.then(|| Stored::open(&path, is_writer, Arc::clone(&cache))).flatten() {
                        Some(stored) => found.push(stored),
                        None if is_writer => drop(std::fs::remove_file(path)),
                        None => {}
                    }
                }
            }
            Site::Log(log) => {
                for (frames, records) in log.upgrade().iter().flat_map(Logged::all) {
                    let (frames, site) = (Arc::new(frames), is_writer.then(|| site.clone()));
                    let restore =
                        |records: Vec<_>| Stored::restore(frames.clone(), &records, site, Arc::clone(&cache));
                    match records.map(restore) {
                        Ok(Some(stored)) => found.push(stored),
                        Err(error) if error.kind() == PASSING => {}
                        _ if is_writer => frames.discard(),
                        _ => {}
                    }
                }
            }
        }
        // A crash while a summary was moved to new streams leaves it twice, the second time unfinished.
        found.sort_by_key(Stored::panes);
        let mut all = HashMap::new();
        for stored in found {
            all.insert(stored.summary().clone(), Arc::new(stored)).inspect(|lesser| lesser.discard());
        }
        Self { site: if is_writer { site } else { Site::Nowhere }, cache, all: Mutex::new(all) }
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
        let site = match &self.site {
            Site::Path(folder) => Site::Path(folder.join(name)),
            other => other.clone(),
        };
        let stored = Arc::new(Stored::create(summary.clone(), size, site, Arc::clone(&self.cache))?);
        all.insert(summary.clone(), Arc::clone(&stored));
        Ok(stored)
    }

    /// Removes a summary for good. A query that is reading it goes on.
    pub fn remove(&self, summary: &Summary) {
        let removed = self.all.lock().remove(summary);
        removed.inspect(|stored| stored.discard());
    }

    /// Lets go of all summaries, and leaves their files.
    pub fn close(&self) {
        self.all.lock().clear();
    }
}
