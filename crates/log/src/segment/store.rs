//! The segment files of a store: their numbers, their lifetimes, and a bounded cache of those that are open.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use quick_cache::sync::Cache;

use super::decode::decode;
use super::footer::{Extent, Footer};
use crate::error::{Error, Result};
use crate::files::{Area, Files, Reader};
use crate::part::Statistics;

const OPEN_FILES_MAX: usize = 64;

pub(crate) struct SegmentStore {
    pub files: Files,
    next_number: AtomicU64,
    open: Cache<u64, Arc<OpenFile>>,
    /// How much more may stay in memory instead of being written. Only a scratch log has any.
    memory_bytes_left: AtomicUsize,
}

struct OpenFile {
    reader: Reader,
    footer: Footer,
}

impl SegmentStore {
    pub fn new(files: Files, memory_bytes: usize) -> Arc<Self> {
        let (next_number, open) = (AtomicU64::new(1), Cache::new(OPEN_FILES_MAX));
        Arc::new(Self { files, next_number, open, memory_bytes_left: memory_bytes.into() })
    }

    /// Keeps new files from taking `number`, or any below it.
    pub fn reserve_number(&self, number: u64) {
        self.next_number.fetch_max(number.saturating_add(1), Ordering::Relaxed);
    }

    /// A file that a manifest or the write-ahead log names.
    pub(super) fn existing(self: &Arc<Self>, number: u64, footer: Extent) -> Arc<SegmentFile> {
        self.reserve_number(number);
        Arc::new(SegmentFile { store: self.clone(), number, footer, is_kept: true.into() })
    }

    /// Writes and syncs a file. It is removed when dropped, unless [`SegmentFile::keep`] is called.
    pub(super) fn create(self: &Arc<Self>, bytes: &[u8], footer: Extent) -> Result<Arc<SegmentFile>> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let file = SegmentFile { store: self.clone(), number, footer, is_kept: false.into() };
        self.files.put(Area::Segments, number, bytes)?;
        Ok(Arc::new(file))
    }

    pub(super) fn reserve_memory(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let left = &self.memory_bytes_left;
        left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Some(Reservation { store: self.clone(), bytes })
    }
}

/// A share of a scratch log's memory, given back when dropped.
pub(super) struct Reservation {
    store: Arc<SegmentStore>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.store.memory_bytes_left.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

/// One Parquet file. It is not removed while this value lives.
pub(crate) struct SegmentFile {
    store: Arc<SegmentStore>,
    pub number: u64,
    pub footer: Extent,
    is_kept: AtomicBool,
}

impl SegmentFile {
    /// Hands the file over to the store, before anything on disk names it.
    pub fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }

    pub fn path(&self) -> PathBuf {
        self.store.files.path(Area::Segments, self.number)
    }

    /// The columns as they were written, and the statistics of each row group.
    pub(super) fn describe(&self) -> Result<(SchemaRef, Vec<Statistics>)> {
        let footer = &self.open()?.footer;
        let statistics = footer.row_groups.iter().map(|group| group.statistics.clone());
        Ok((footer.parquet.schema().clone(), statistics.collect()))
    }

    pub fn read(&self, group: usize, column: usize) -> Result<ArrayRef> {
        let open = self.open()?;
        let chunk = open.footer.row_groups.get(group).and_then(|group| group.chunks.get(column));
        let chunk = chunk.ok_or_else(|| Error::damaged(&self.path(), "a column is missing"))?;
        let bytes = self.verified(&open.reader, chunk.extent)?;
        decode(&open.footer.parquet, group, column, chunk, bytes).map_err(|error| error.in_file(&self.path()))
    }

    fn open(&self) -> Result<Arc<OpenFile>> {
        self.store.open.get_or_insert_with(&self.number, || {
            let reader = self.store.files.reader(Area::Segments, self.number)?;
            let footer = Footer::parse(&self.verified(&reader, self.footer)?);
            Ok(Arc::new(OpenFile { reader, footer: footer.map_err(|error| error.in_file(&self.path()))? }))
        })
    }

    fn verified(&self, reader: &Reader, extent: Extent) -> Result<Bytes> {
        let bytes = reader.read_range(extent.offset, extent.bytes).and_then(|bytes| {
            if crc32fast::hash(&bytes) == extent.checksum {
                return Ok(bytes);
            }
            let reason = format!("the {} bytes from {} on fail their checksum", extent.bytes, extent.offset);
            Err(Error::damaged(&self.path(), reason))
        });
        // The next read opens the file again, and so finds one that has been restored.
        bytes.inspect_err(|_| drop(self.store.open.remove(&self.number)))
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        self.store.open.remove(&self.number);
        if !*self.is_kept.get_mut() {
            self.store.files.discard(Area::Segments, self.number);
        }
    }
}
