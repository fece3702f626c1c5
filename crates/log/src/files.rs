//! All access to the file system.
//!
//! Segments and manifests are numbered files that are written once, then listed, read by range and removed. Only
//! the write-ahead log is appended to, and it is all that a store in a [bucket](crate::bucket) has here.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use tempfile::TempDir;

use crate::error::{Error, Result};

/// The writer's lock. It is created first, and so also marks a folder as ours.
const LOCK_NAME: &str = "bifrons.lock";
const STAGED_NAME: &str = "staged";

/// A folder of numbered files.
#[derive(Clone, Copy)]
pub(crate) enum Area {
    Manifests,
    Wal,
    Segments,
}

impl Area {
    fn folder_and_suffix(self) -> (&'static str, &'static str) {
        match self {
            Self::Manifests => ("manifests", ".manifest"),
            Self::Wal => ("wal", ".wal"),
            Self::Segments => ("segments", ".parquet"),
        }
    }

    pub fn folder(self) -> &'static str {
        self.folder_and_suffix().0
    }

    /// The path of a file within its store.
    pub fn name(self, number: u64) -> String {
        let (folder, suffix) = self.folder_and_suffix();
        format!("{folder}/{number:012}{suffix}")
    }

    /// The number of a file in this folder, if it is one of ours.
    pub fn number(self, file_name: &str) -> Option<u64> {
        file_name.strip_suffix(self.folder_and_suffix().1)?.parse().ok()
    }
}

trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, cause))
    }
}

pub(crate) struct Files {
    root: Root,
    /// A shared lock on a manifest, which tells any writer that its segments are still being read.
    pin: OnceLock<Lock>,
}

enum Root {
    Durable(PathBuf),
    /// Created on the first write, never synced, and removed on drop.
    Scratch(OnceLock<TempDir>),
}

/// A lock on a file, released when dropped or when the process ends.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is starting up shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl Files {
    pub fn scratch() -> Self {
        Self { root: Root::Scratch(OnceLock::new()), pin: OnceLock::new() }
    }

    /// The files of the store at `root`, which must exist.
    pub fn for_reading(root: &Path) -> Result<Self> {
        let files = Self::durable(root)?;
        if files.list(Area::Manifests)?.is_empty() { Err(Error::Missing(root.to_owned())) } else { Ok(files) }
    }

    /// Locks the store at `root`, first making its folders if `root` is new or empty.
    pub fn for_writing(root: &Path) -> Result<(Self, Lock)> {
        let files = Self::durable(root)?;
        let lock_path = root.join(LOCK_NAME);
        let is_foreign = names(root)?.iter().any(|name| name != "lost+found") && !lock_path.exists();
        if is_foreign && files.list(Area::Manifests)?.is_empty() {
            return Err(Error::NotAStore(root.to_owned()));
        }
        create_folder(files.root())?;
        let file = File::options().create(true).append(true).open(&lock_path).context("open", &lock_path)?;
        let lock = try_lock(file, &lock_path)?.ok_or_else(|| Error::Locked(root.to_owned()))?;
        for area in [Area::Manifests, Area::Wal, Area::Segments] {
            create_folder(&files.folder(area))?;
        }
        Ok((files, lock))
    }

    fn durable(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root).context("find", root)?;
        Ok(Self { root: Root::Durable(root), pin: OnceLock::new() })
    }

    fn root(&self) -> &Path {
        match &self.root {
            Root::Durable(root) => root,
            Root::Scratch(folder) => folder.get().map_or(Path::new(""), TempDir::path),
        }
    }

    /// Where another process finds the store, unless it is a scratch log.
    pub fn location(&self) -> Option<PathBuf> {
        matches!(self.root, Root::Durable(_)).then(|| self.root().to_owned())
    }

    pub fn folder(&self, area: Area) -> PathBuf {
        self.root().join(area.folder())
    }

    pub fn path(&self, area: Area, number: u64) -> PathBuf {
        self.root().join(area.name(number))
    }

    /// The numbers of the files in `area`, in rising order. Files with other names are left alone.
    pub fn list(&self, area: Area) -> Result<Vec<u64>> {
        let mut numbers: Vec<u64> =
            names(&self.folder(area))?.iter().filter_map(|name| area.number(name)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Writes a whole file and syncs it. Its name is durable after [`Self::sync_names`].
    pub fn put(&self, area: Area, number: u64, bytes: &[u8]) -> Result<()> {
        let Root::Scratch(folder) = &self.root else { return write_synced(&self.path(area, number), bytes) };
        if folder.get().is_none() {
            let created =
                TempDir::with_prefix("bifrons-").context("create a folder in", &std::env::temp_dir())?;
            folder.get_or_init(|| created);
        }
        let path = self.path(area, number);
        fs::create_dir_all(self.folder(area)).and_then(|()| fs::write(&path, bytes)).context("write", &path)
    }

    pub fn sync_names(&self, area: Area) -> Result<()> {
        match self.root {
            Root::Durable(_) => sync_folder(&self.folder(area)),
            Root::Scratch(_) => Ok(()),
        }
    }

    /// Writes the next manifest where no reader looks. A failure changes nothing.
    pub fn stage_manifest(&self, bytes: &[u8]) -> Result<()> {
        let path = self.folder(Area::Manifests).join(STAGED_NAME);
        write_synced(&path, bytes).inspect_err(|_| drop(fs::remove_file(&path)))
    }

    /// Gives the staged manifest its number, atomically. After a failure it may or may not be in force.
    pub fn publish_manifest(&self, number: u64) -> Result<()> {
        let path = self.path(Area::Manifests, number);
        fs::rename(self.folder(Area::Manifests).join(STAGED_NAME), &path).context("write", &path)?;
        self.sync_names(Area::Manifests)
    }

    /// The text of a small file beside the folders; none if it does not exist.
    pub fn get_note(&self, name: &str) -> Result<String> {
        let path = self.root().join(name);
        match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => read.context("read", &path),
        }
    }

    /// Replaces that text, atomically and durably.
    pub fn put_note(&self, name: &str, text: &str) -> Result<()> {
        let (staged, path) = (self.root().join(STAGED_NAME), self.root().join(name));
        write_synced(&staged, text.as_bytes())?;
        fs::rename(staged, &path).context("write", &path)?;
        sync_folder(self.root())
    }

    /// Gives the whole write-ahead log, atomically, to a store that has none.
    pub fn move_wal_to(&self, other: &Self) -> Result<()> {
        let folder = self.folder(Area::Wal);
        fs::rename(&folder, other.folder(Area::Wal)).context("move", &folder)?;
        sync_folder(other.root())?;
        create_folder(&folder)
    }

    /// Removes a file that nothing needs. If that fails, the next open tries again.
    pub fn discard(&self, area: Area, number: u64) {
        if matches!(&self.root, Root::Scratch(folder) if folder.get().is_none()) {
            return;
        }
        let path = self.path(area, number);
        if let Err(cause) = fs::remove_file(&path)
            && cause.kind() != ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {cause}", path.display());
        }
    }

    /// The path and the content of a whole file.
    pub fn get(&self, area: Area, number: u64) -> Result<(PathBuf, Bytes)> {
        let Reader { mut file, path } = self.reader(area, number)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).context("read", &path)?;
        Ok((path, bytes.into()))
    }

    pub fn reader(&self, area: Area, number: u64) -> Result<Reader> {
        let path = self.path(area, number);
        match File::open(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::damaged(&path, "it is missing")),
            opened => Ok(Reader { file: opened.context("open", &path)?, path }),
        }
    }

    /// Opens a file of the write-ahead log, creating it if need be.
    pub fn appender(&self, number: u64) -> Result<Appender> {
        let path = self.path(Area::Wal, number);
        let file =
            File::options().create(true).write(true).truncate(false).open(&path).context("open", &path)?;
        self.sync_names(Area::Wal)?;
        Ok(Appender { file, path })
    }

    /// Keeps writers from removing the segments of manifest `number`, and of later ones, until this is dropped.
    pub fn pin(&self, number: u64) -> Result<()> {
        let Reader { file, path } = self.reader(Area::Manifests, number)?;
        file.lock_shared().context("lock", &path)?;
        self.pin.get_or_init(|| Lock(file));
        Ok(())
    }

    pub fn is_pinned(&self, number: u64) -> Result<bool> {
        let Reader { file, path } = self.reader(Area::Manifests, number)?;
        Ok(try_lock(file, &path)?.is_none())
    }
}

/// An open file, which stays readable if it is removed.
pub(crate) struct Reader {
    file: File,
    path: PathBuf,
}

impl Reader {
    pub fn read_range(&self, offset: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        match self.file.read_exact_at(&mut bytes, offset) {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                Err(Error::damaged(&self.path, "it has been cut short"))
            }
            read => read.context("read", &self.path).map(|()| bytes.into()),
        }
    }
}

/// A file of the write-ahead log, open for writing.
pub(crate) struct Appender {
    file: File,
    path: PathBuf,
}

impl Appender {
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, offset).context("write", &self.path)
    }

    pub fn truncate(&self, length: u64) -> Result<()> {
        self.file.set_len(length).context("truncate", &self.path)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().context("sync", &self.path)
    }
}

fn try_lock(file: File, path: &Path) -> Result<Option<Lock>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(Error::io("lock", path, cause)),
    }
}

/// The names in a folder; none if it does not exist.
fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(name).collect()).context("list", folder),
    }
}

/// Creates a folder and its missing parents, durably.
fn create_folder(folder: &Path) -> Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder).context("create", folder)?;
    sync_folder(parent)
}

fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).context("sync", folder)
}

fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = File::create(path).context("create", path)?;
    file.write_all(bytes).context("write", path)?;
    file.sync_data().context("sync", path)
}
