//! Pieces of segments on the local disk, a file each. Any number of stores and processes share one folder.
//!
//! Its file `usage` holds their total size, and is locked while a piece is added. Those that were used longest
//! ago make room. Nothing is synced or trusted: the reader verifies what it gets, and then asks the bucket.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

const EXTENSION: &str = "piece";
/// How exactly a piece's latest use is recorded.
const USE_RESOLUTION: Duration = Duration::from_secs(10);
/// No file takes less room.
const FILE_BYTES_MIN: u64 = 4096;

pub(super) struct Cache {
    folder: PathBuf,
    bytes_max: u64,
    /// Whether the latest piece could not be added.
    is_failing: AtomicBool,
}

impl Cache {
    pub fn new(folder: PathBuf, bytes_max: u64) -> Self {
        Self { folder, bytes_max, is_failing: false.into() }
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.{EXTENSION}"))
    }

    pub fn has(&self, key: u128) -> bool {
        self.path(key).exists()
    }

    pub fn get(&self, key: u128, range: Range<usize>) -> Option<Bytes> {
        let file = File::open(self.path(key)).ok()?;
        let mut bytes = vec![0; range.len()];
        file.read_exact_at(&mut bytes, range.start as u64).ok()?;
        if file.metadata().ok()?.modified().ok()?.elapsed().is_ok_and(|age| age > USE_RESOLUTION) {
            drop(file.set_modified(SystemTime::now()));
        }
        Some(bytes.into())
    }

    pub fn remove(&self, key: u128) {
        drop(fs::remove_file(self.path(key)));
    }

    /// A failure only makes reading slower.
    pub fn put(&self, key: u128, bytes: &[u8]) {
        let failure = self.add(key, bytes).err();
        if let (false, Some(cause)) = (self.is_failing.swap(failure.is_some(), Relaxed), failure) {
            tracing::warn!("cannot add to the cache in {}: {cause}", self.folder.display());
        }
    }

    fn add(&self, key: u128, bytes: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let usage = self.folder.join("usage");
        let usage = File::options().create(true).read(true).write(true).truncate(false).open(usage)?;
        usage.lock()?;
        let added = self.make_room(&usage, (bytes.len() as u64).max(FILE_BYTES_MIN)).and_then(|has_room| {
            let staged = self.folder.join("staged");
            if has_room {
                fs::write(&staged, bytes)?;
                fs::rename(staged, self.path(key))?;
            }
            Ok(())
        });
        usage.unlock().and(added)
    }

    /// Counts `bytes` as used, unless they cannot fit. The count may be too high, until pieces next have to go.
    fn make_room(&self, usage: &File, bytes: u64) -> io::Result<bool> {
        let mut count = [0; 8];
        let mut used = match usage.read_exact_at(&mut count, 0) {
            Ok(()) => u64::from_le_bytes(count),
            Err(_) => self.trim(self.bytes_max)?,
        };
        // The write-ahead log may be on the same disk.
        let disk = rustix::fs::fstatvfs(usage)?;
        let limit = self.bytes_max.min(used.midpoint(disk.f_bavail.saturating_mul(disk.f_frsize)));
        if bytes > limit {
            return Ok(false);
        }
        if used > limit - bytes {
            used = self.trim((limit - bytes) / 8 * 7)?;
        }
        usage.write_all_at(&(used + bytes).to_le_bytes(), 0).map(|()| true)
    }

    /// Removes pieces until at most `bytes_max` are left, and says how many are.
    fn trim(&self, bytes_max: u64) -> io::Result<u64> {
        let describe = |entry: fs::DirEntry| {
            let path = Some(entry.path()).filter(|path| path.extension() == Some(EXTENSION.as_ref()))?;
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len().max(FILE_BYTES_MIN), path))
        };
        let mut pieces: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        pieces.sort_unstable();
        let mut used = pieces.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in pieces {
            if used > bytes_max && fs::remove_file(path).is_ok() {
                used -= bytes;
            }
        }
        Ok(used)
    }
}
