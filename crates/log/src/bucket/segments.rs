//! Segments in a bucket, read through the cache.
//!
//! A request takes as long as megabytes do, so a segment is fetched in *pieces*: its footer, and blocks of the rest.
//! The footers that a query needs are fetched together, and a block that is missed brings the next few with it.
//! What a writer uploads is cached at once, so compaction and live queries seldom ask the bucket.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_128;

use super::BucketOptions;
use super::cache::Cache;
use super::client::{Client, RUNTIME, wait};
use super::lease::Lease;
use crate::error::{Error, Result};
use crate::files::Area;
use crate::segment::Extent;

const BLOCK_BYTES_MAX: u64 = 4 << 20;
const BLOCKS_AHEAD: usize = 8;
/// A small cache has smaller blocks, so that those which are read ahead do not push out those in use.
const CACHE_BLOCKS_MIN: u64 = 64;
const BLOCK_BYTES_MIN: u64 = 4096;
const REQUESTS_MAX: usize = 32;
/// For how long after a failed request others fail with it, so that a query waits for an outage only once.
const FAILURE_HOLDS: Duration = Duration::from_secs(1);

type Fetch = Shared<BoxFuture<'static, Result<Bytes>>>;

pub(crate) struct BucketSegments {
    pub(super) client: Client,
    pub(super) grace: Duration,
    cache: Option<Cache>,
    block_bytes: u64,
    fetching: Mutex<HashMap<Piece, Fetch>>,
    requests: Semaphore,
    failure: Mutex<Option<(Instant, Error)>>,
    /// The footers of the segments that queries have asked for, from which the blocks to read ahead are taken.
    expected: Mutex<BTreeMap<u64, Extent>>,
    /// Segments that nothing has ever named, for the next sweep to remove.
    pub(super) abandoned: Mutex<Vec<u64>>,
    lease: OnceLock<Lease>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Piece {
    number: u64,
    /// That of the footer, which tells this segment from one of an earlier store at the same place.
    checksum: u32,
    range: Range<u64>,
}

impl Piece {
    fn new(number: u64, footer: Extent, range: Range<u64>) -> Self {
        Self { number, checksum: footer.checksum, range }
    }
}

impl BucketSegments {
    /// This sends nothing.
    pub fn at(location: &Path, options: &BucketOptions) -> Result<Arc<Self>> {
        let folder = options.cache_folder().filter(|_| options.cache_bytes > 0);
        Ok(Arc::new(Self {
            client: Client::new(location, &options.settings)?,
            grace: options.grace,
            cache: folder.map(|folder| Cache::new(folder, options.cache_bytes)),
            block_bytes: (options.cache_bytes / CACHE_BLOCKS_MIN).clamp(BLOCK_BYTES_MIN, BLOCK_BYTES_MAX),
            fetching: Mutex::default(),
            requests: Semaphore::new(REQUESTS_MAX),
            failure: Mutex::default(),
            expected: Mutex::default(),
            abandoned: Mutex::default(),
            lease: OnceLock::new(),
        }))
    }

    pub fn location(&self) -> PathBuf {
        self.client.location.to_path_buf()
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.client.path(&Area::Segments.name(number))
    }

    /// Keeps writers from removing the segments of manifest `generation`, and of later ones, while this lives.
    pub(super) fn pin(&self, generation: u64) {
        self.lease.get_or_init(|| Lease::new(self.client.clone(), generation, self.grace));
    }

    /// The numbers of all segments.
    pub(super) fn list(&self) -> Result<Vec<u64>> {
        let objects = self.client.run(|client| async move { client.list(Area::Segments.folder()).await })?;
        Ok(objects.iter().filter_map(|object| Area::Segments.number(object.location.filename()?)).collect())
    }

    pub fn put(&self, number: u64, footer: Extent, bytes: Bytes) -> Result<()> {
        let sent = bytes.clone();
        self.client.run(|client| async move { client.put(&Area::Segments.name(number), sent).await })?;
        if let Some(cache) = &self.cache {
            for piece in self.pieces(number, footer, 0..footer.range().end) {
                cache.put(self.key(&piece), &bytes[piece.range.start as usize..piece.range.end as usize]);
            }
        }
        Ok(())
    }

    /// Notes that this process has no more use for a segment. This sends nothing.
    pub fn forget(&self, number: u64, is_kept: bool) {
        self.expected.lock().remove(&number);
        if !is_kept {
            self.abandoned.lock().push(number);
        }
    }

    /// Notes that a segment may be read, and starts to fetch its footer.
    pub fn expect(self: &Arc<Self>, number: u64, footer: Extent) {
        if self.expected.lock().insert(number, footer).is_none() {
            self.prefetch(Piece::new(number, footer, footer.range()));
        }
    }

    /// Some bytes of a segment, not yet verified.
    pub fn read(self: &Arc<Self>, number: u64, footer: Extent, range: Range<u64>) -> Result<Bytes> {
        let Some(cache) = &self.cache else { return wait(self.fetch(Piece::new(number, footer, range))) };
        let mut slices = Vec::new();
        for piece in self.pieces(number, footer, range.clone()) {
            let wanted = range.start.max(piece.range.start)..range.end.min(piece.range.end);
            let within =
                (wanted.start - piece.range.start) as usize..(wanted.end - piece.range.start) as usize;
            slices.push(match cache.get(self.key(&piece), within.clone()) {
                Some(bytes) => bytes,
                None if cache.is_failing() => wait(self.fetch(Piece { range: wanted, ..piece }))?,
                None => {
                    let fetch = self.fetch(piece.clone());
                    if piece.range != footer.range() {
                        self.read_ahead(&piece, footer);
                    }
                    wait(fetch)?.slice(within)
                }
            });
        }
        Ok(if slices.len() == 1 { slices.swap_remove(0) } else { slices.concat().into() })
    }

    /// The same from the bucket itself.
    pub fn read_uncached(&self, number: u64, range: Range<u64>) -> Result<Bytes> {
        self.client.run(|client| async move { client.get_range(&Area::Segments.name(number), range).await })
    }

    /// Takes bytes that have failed their checksum out of the cache.
    pub fn evict(&self, number: u64, footer: Extent, range: Range<u64>) {
        if let Some(cache) = &self.cache {
            self.pieces(number, footer, range).for_each(|piece| cache.remove(self.key(&piece)));
        }
    }

    /// The pieces that have any of `range`.
    fn pieces(&self, number: u64, footer: Extent, range: Range<u64>) -> impl Iterator<Item = Piece> + use<> {
        let size = self.block_bytes;
        let starts = (range.start / size * size..footer.offset.min(range.end)).step_by(size as usize);
        let blocks = starts.map(move |start| start..footer.offset.min(start + size));
        let pieces = blocks.chain([footer.range()]);
        let touched = pieces.filter(move |piece| piece.start < range.end && range.start < piece.end);
        touched.map(move |range| Piece::new(number, footer, range))
    }

    fn key(&self, Piece { number, checksum, range }: &Piece) -> u128 {
        xxh3_128(format!("{number} {checksum} {range:?} {}", self.client.address).as_bytes())
    }

    fn read_ahead(self: &Arc<Self>, missed: &Piece, footer: Extent) {
        let expected = self.expected.lock();
        let later = expected.range(missed.number + 1..);
        let later = later.flat_map(|(&number, &footer)| self.pieces(number, footer, 0..footer.offset));
        let rest = self.pieces(missed.number, footer, missed.range.end..footer.offset);
        let ahead: Vec<_> = rest.chain(later).take(BLOCKS_AHEAD).collect();
        drop(expected);
        ahead.into_iter().for_each(|piece| self.prefetch(piece));
    }

    fn prefetch(self: &Arc<Self>, piece: Piece) {
        if self.cache.as_ref().is_some_and(|cache| !cache.is_failing() && !cache.has(self.key(&piece))) {
            drop(self.fetch(piece));
        }
    }

    /// Starts to bring a piece into the cache, unless it is on its way.
    fn fetch(self: &Arc<Self>, piece: Piece) -> Fetch {
        let start = |piece: &Piece| {
            let (own, piece) = (self.clone(), piece.clone());
            let task = RUNTIME.spawn(async move {
                let fetched = own.download(&piece).await;
                let keep = move || {
                    if let (Some(cache), Ok(bytes)) = (&own.cache, &fetched) {
                        cache.put(own.key(&piece), bytes);
                    }
                    own.fetching.lock().remove(&piece);
                    fetched
                };
                tokio::task::spawn_blocking(keep).await
            });
            task.map(|joined| joined.flatten().map_err(Error::internal)?).boxed().shared()
        };
        self.fetching.lock().entry(piece).or_insert_with_key(start).clone()
    }

    async fn download(&self, piece: &Piece) -> Result<Bytes> {
        let _turn = self.requests.acquire().await;
        if let Some((_, error)) = self.failure.lock().as_ref().filter(|(at, _)| at.elapsed() < FAILURE_HOLDS)
        {
            return Err(error.clone());
        }
        let fetched = self.client.get_range(&Area::Segments.name(piece.number), piece.range.clone()).await;
        if let Err(error @ Error::Bucket { .. }) = &fetched {
            *self.failure.lock() = Some((Instant::now(), error.clone()));
        }
        fetched
    }
}
