//! However a write-ahead log is cut, overwritten or shuffled, its store has its first commits, or is called damaged.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use bifrons_log::{Commit, Error, Log};
use tempfile::TempDir;

const COMMITS: usize = 4;

/// A store whose writer stays open, so that its commits are in the write-ahead log only.
struct Store {
    folder: TempDir,
    _writer: Log,
    path: PathBuf,
    sound: Vec<u8>,
}

static STORE: LazyLock<Store> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let writer = Log::open(&folder).unwrap();
    for number in 0..COMMITS {
        writer.append(Commit::new().put(number.to_string(), "value")).wait().unwrap();
    }
    let path = fs::read_dir(folder.path().join("wal")).unwrap().next().unwrap().unwrap().path();
    Store { sound: fs::read(&path).unwrap(), folder, _writer: writer, path }
});

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, u16, Vec<u8>)>| {
    let mut bytes = STORE.sound.clone();
    for (kind, at, other) in edits {
        let at = usize::from(at) % (bytes.len() + 1);
        let end = bytes.len().min(at + other.len());
        match kind % 4 {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..end, other)),
            2 => drop(bytes.drain(at..end)),
            _ => bytes.extend_from_within(at..end),
        }
    }
    fs::write(&STORE.path, bytes).unwrap();
    match Log::open_read_only(&STORE.folder) {
        Ok(log) => {
            let snapshot = log.snapshot();
            let is_own = |(number, (key, value)): (usize, (&str, &[u8]))| {
                key == number.to_string() && value == b"value"
            };
            assert!(snapshot.records("").enumerate().all(is_own));
        }
        Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
    }
});
