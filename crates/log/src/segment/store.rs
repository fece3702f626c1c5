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
use crate::bucket::BucketSegments;
use crate::error::{Error, Result};
use crate::files::{Area, Files, Reader};
use crate::part::Statistics;

const OPEN_FILES_MAX: usize = 64;

pub(crate) struct SegmentStore {
    pub files: Files,
    /// Where the segments are, unless they are among the files.
    bucket: Option<Arc<BucketSegments>>,
    next_number: AtomicU64,
    open: Cache<u64, Arc<OpenFile>>,
    /// How much more may stay in memory instead of being written. Only a scratch log has any.
    memory_bytes_left: AtomicUsize,
}

struct OpenFile {
    source: Source,
    footer: Footer,
}

enum Source {
    File(Reader),
    Bucket(Arc<BucketSegments>),
}

impl SegmentStore {
    pub fn new(files: Files, memory_bytes: usize) -> Arc<Self> {
        Self::with(files, None, memory_bytes)
    }

    pub fn in_bucket(files: Files, bucket: Arc<BucketSegments>) -> Arc<Self> {
        Self::with(files, Some(bucket), 0)
    }

    fn with(files: Files, bucket: Option<Arc<BucketSegments>>, memory_bytes: usize) -> Arc<Self> {
        let (next_number, open) = (AtomicU64::new(1), Cache::new(OPEN_FILES_MAX));
        Arc::new(Self { files, bucket, next_number, open, memory_bytes_left: memory_bytes.into() })
    }

    /// Keeps new files from taking `number`, or any below it.
    pub fn reserve_number(&self, number: u64) {
        self.next_number.fetch_max(number.saturating_add(1), Ordering::Relaxed);
    }

    /// A file that a manifest or the write-ahead log names.
    pub fn existing(self: &Arc<Self>, number: u64, footer: Extent) -> Arc<SegmentFile> {
        self.reserve_number(number);
        Arc::new(SegmentFile { store: self.clone(), number, footer, is_kept: true.into() })
    }

    /// Writes and syncs a file. It is removed when dropped, unless [`SegmentFile::keep`] is called.
    pub fn create(self: &Arc<Self>, bytes: Bytes, footer: Extent) -> Result<Arc<SegmentFile>> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let file = SegmentFile { store: self.clone(), number, footer, is_kept: false.into() };
        match &self.bucket {
            Some(bucket) => bucket.put(number, footer, bytes)?,
            None => self.files.put(Area::Segments, number, &bytes)?,
        }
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

/// One Parquet file, or a [page](crate::pages), all of which is its footer. It is not removed while this value lives.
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
        match &self.store.bucket {
            Some(bucket) => bucket.path(self.number),
            None => self.store.files.path(Area::Segments, self.number),
        }
    }

    pub fn expect(&self) {
        if let Some(bucket) = &self.store.bucket {
            bucket.expect(self.number, self.footer);
        }
    }

    /// Where another process finds its store, if it can.
    pub fn location(&self) -> Option<PathBuf> {
        self.store.bucket.as_ref().map_or_else(|| self.store.files.location(), |it| Some(it.location()))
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
        let bytes = self.verified(&open.source, chunk.extent)?;
        decode(&open.footer.parquet, group, column, chunk, bytes).map_err(|error| error.in_file(&self.path()))
    }

    /// Reads the whole file, not from a cache, and compares it with all of its checksums.
    pub fn verify(&self) -> Result<()> {
        const MAGIC: &[u8] = b"PAR1";
        let length = self.footer.range().end;
        let bytes = match self.source()? {
            Source::File(reader) => reader.read_range(0, length as usize)?,
            Source::Bucket(bucket) => bucket.read_uncached(self.number, 0..length)?,
        };
        let check =
            |extent: Extent| self.check(bytes.slice(extent.offset as usize..).slice(..extent.bytes), extent);
        let footer = self.parse(&check(self.footer)?)?;
        footer
            .row_groups
            .iter()
            .flat_map(|group| &group.chunks)
            .try_for_each(|it| check(it.extent).map(drop))?;
        if bytes.starts_with(MAGIC) { Ok(()) } else { Err(Error::damaged(&self.path(), "it is not Parquet")) }
    }

    pub fn footer_bytes(&self) -> Result<Bytes> {
        self.verified(&self.source()?, self.footer)
    }

    fn open(&self) -> Result<Arc<OpenFile>> {
        self.store.open.get_or_insert_with(&self.number, || {
            let source = self.source()?;
            Ok(Arc::new(OpenFile { footer: self.parse(&self.verified(&source, self.footer)?)?, source }))
        })
    }

    fn source(&self) -> Result<Source> {
        match &self.store.bucket {
            Some(bucket) => Ok(Source::Bucket(bucket.clone())),
            None => self.store.files.reader(Area::Segments, self.number).map(Source::File),
        }
    }

    fn parse(&self, footer: &[u8]) -> Result<Footer> {
        Footer::parse(footer).map_err(|error| error.in_file(&self.path()))
    }

    fn verified(&self, source: &Source, extent: Extent) -> Result<Bytes> {
        let bytes = match source {
            Source::File(reader) => {
                reader.read_range(extent.offset, extent.bytes).and_then(|it| self.check(it, extent))
            }
            Source::Bucket(bucket) => {
                self.check(bucket.read(self.number, self.footer, extent.range())?, extent).or_else(|_| {
                    // The damage may be the cache's alone.
                    bucket.evict(self.number, self.footer, extent.range());
                    self.check(bucket.read_uncached(self.number, extent.range())?, extent)
                })
            }
        };
        // The next read opens the file again, and so finds one that has been restored.
        bytes.inspect_err(|_| drop(self.store.open.remove(&self.number)))
    }

    fn check(&self, bytes: Bytes, extent: Extent) -> Result<Bytes> {
        if crc32fast::hash(&bytes) == extent.checksum {
            return Ok(bytes);
        }
        let reason = format!("the {} bytes from {} on fail their checksum", extent.bytes, extent.offset);
        Err(Error::damaged(&self.path(), reason))
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        self.store.open.remove(&self.number);
        match (&self.store.bucket, *self.is_kept.get_mut()) {
            (Some(bucket), is_kept) => bucket.forget(self.number, is_kept),
            (None, false) => self.store.files.discard(Area::Segments, self.number),
            (None, true) => {}
        }
    }
}
