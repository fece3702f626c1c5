//! Files that are cut or altered give exactly the acknowledged data, or an error that names them.

use std::fs;
use std::path::{Path, PathBuf};

use bifrons_log::{Commit, Error, LoadOptions, Log, PartFilter, StreamSpec};
use tempfile::TempDir;

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        a_log_cut_at_any_byte_keeps_the_whole_commits,
        a_flipped_byte_in_the_log_never_loses_a_commit_in_silence,
        a_missing_or_cut_earlier_log_is_damage,
        a_flipped_byte_in_a_segment_is_never_read_as_data,
        a_lost_segment_is_named_and_blocks_no_writes,
        a_damaged_or_lost_manifest_is_refused_and_nothing_is_swept,
        a_newer_format_is_refused,
    ]
}

const SEAL_BYTES: usize = 20;

/// A crashed store of three commits, its write-ahead log, and the offset at which each commit ends.
fn crashed() -> (TempDir, PathBuf, Vec<usize>) {
    let original = folder();
    let log = Log::open(&original).unwrap();
    let mut ends = Vec::new();
    for number in 0..3 {
        let times = batch(&events(number..number + 1)).project(&[0]).unwrap();
        let spec = StreamSpec { schema: times.schema(), cluster_by: None, ..spec() };
        log.append(Commit::new().append("s", spec, times).put(number.to_string(), "x")).wait().unwrap();
        ends.push(fs::read(&files(&original, "wal")[0]).unwrap().len() - SEAL_BYTES);
    }
    let store = copy_of(&original);
    let wal = files(&store, "wal").remove(0);
    (store, wal, ends)
}

/// The number of commits of [`crashed`] that are there, each with both its halves.
fn commits(log: &Log) -> usize {
    let snapshot = log.snapshot();
    let events = snapshot.stream("s").map_or(0, |stream| stream.events() as usize);
    assert_eq!(snapshot.records("").count(), events);
    events
}

#[track_caller]
fn assert_damaged<T: std::fmt::Debug>(result: Result<T, Error>, path: &Path) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Damaged { .. }), "{error}");
    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
}

fn flipped(bytes: &[u8], offset: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= 1 << (offset % 8);
    bytes
}

fn a_log_cut_at_any_byte_keeps_the_whole_commits() {
    let (store, wal, ends) = crashed();
    let bytes = fs::read(&wal).unwrap();
    for length in 0..=bytes.len() {
        fs::write(&wal, &bytes[..length]).unwrap();
        let whole = ends.iter().filter(|&&end| end <= length).count();
        assert_eq!(commits(&Log::open_read_only(&store).unwrap()), whole, "cut at {length}");
        if length % 151 == 0 || ends.iter().any(|end| end.abs_diff(length) <= 1) {
            // A writer cuts the torn tail, here padded as a power cut may leave it, and carries on behind it.
            fs::write(&wal, [&bytes[..length], &[0xee; 5000]].concat()).unwrap();
            let copy = copy_of(&store);
            let log = Log::open(&copy).unwrap();
            append(&log, "next", &events(0..2));
            let again = Log::open_read_only(&copy).unwrap();
            assert_eq!((commits(&again), stored(&again, "next")), (whole, events(0..2)), "cut at {length}");
        }
    }
}

fn a_flipped_byte_in_the_log_never_loses_a_commit_in_silence() {
    let (store, wal, ends) = crashed();
    let bytes = fs::read(&wal).unwrap();
    for offset in 0..bytes.len() {
        fs::write(&wal, flipped(&bytes, offset)).unwrap();
        let opened = Log::open_read_only(&store);
        if ends.iter().any(|&end| (end..end + SEAL_BYTES).contains(&offset)) {
            assert_eq!(commits(&opened.unwrap()), 3, "flip at {offset}");
        } else {
            assert_damaged(opened, &wal);
        }
    }
    fs::write(&wal, flipped(&bytes, 100)).unwrap();
    assert_damaged(Log::open(&store), &wal);
    assert_eq!(fs::read(&wal).unwrap(), flipped(&bytes, 100), "a damaged log is left as it is");
}

fn a_missing_or_cut_earlier_log_is_damage() {
    let (store, wal, ends) = crashed();
    fs::write(wal.with_file_name("000000000002.wal"), "").unwrap();
    assert_eq!(commits(&Log::open_read_only(&store).unwrap()), 3);
    fs::write(&wal, &fs::read(&wal).unwrap()[..ends[2] - 1]).unwrap();
    assert_damaged(Log::open(&store), &wal);
    fs::remove_file(&wal).unwrap();
    assert_damaged(Log::open(&store), &wal);
}

fn a_flipped_byte_in_a_segment_is_never_read_as_data() {
    const MAGIC_BYTES: usize = 4;
    let store = folder();
    load(&Log::open(&store).unwrap(), "s", &events(0..20), LoadOptions::default());
    let segment = files(&store, "segments").remove(0);
    let bytes = fs::read(&segment).unwrap();
    for offset in MAGIC_BYTES..bytes.len() {
        fs::write(&segment, flipped(&bytes, offset)).unwrap();
        let snapshot = Log::open_read_only(&store).unwrap().snapshot();
        let parts = snapshot.stream("s").unwrap().parts(&PartFilter::default());
        assert_damaged(parts[0].read_all(), &segment);
        if offset % 16 == 0 {
            assert_damaged(Err::<(), _>(snapshot.verify().unwrap().damaged.remove(0).error), &segment);
        }
    }
}

fn a_lost_segment_is_named_and_blocks_no_writes() {
    let store = folder();
    load(&Log::open(&store).unwrap(), "s", &events(0..20), LoadOptions::default());
    let segment = files(&store, "segments").remove(0);
    let bytes = fs::read(&segment).unwrap();
    let log = Log::open(&store).unwrap();
    let read = || log.snapshot().stream("s").unwrap().rows_from(0).collect::<Result<Vec<_>, _>>();
    fs::write(&segment, &bytes[..bytes.len() / 2]).unwrap();
    assert_damaged(read(), &segment);
    fs::remove_file(&segment).unwrap();
    assert_damaged(read(), &segment);

    for number in 20..26 {
        append(&log, "s", &events(number..number + 1));
        log.flush().unwrap();
    }
    assert_damaged(log.health().damage.map_or(Ok(()), Err), &segment);
    fs::write(&segment, bytes).unwrap();
    assert_eq!(stored(&log, "s"), events(0..26));
}

fn a_damaged_or_lost_manifest_is_refused_and_nothing_is_swept() {
    let store = folder();
    append(&Log::open(&store).unwrap(), "s", &events(0..3));
    let manifest = files(&store, "manifests").pop().unwrap();
    let bytes = fs::read(&manifest).unwrap();
    for offset in 0..bytes.len() {
        fs::write(&manifest, flipped(&bytes, offset)).unwrap();
        let error = Log::open_read_only(&store).unwrap_err();
        assert!(matches!(error, Error::Damaged { .. } | Error::NewerFormat { .. }), "{error}");
    }
    assert_damaged(Log::open(&store), &manifest);
    fs::remove_file(&manifest).unwrap();
    assert_damaged(Log::open(&store), manifest.parent().unwrap());
    assert_eq!(files(&store, "segments").len(), 1);
}

fn a_newer_format_is_refused() {
    let store = folder();
    drop(Log::open(&store).unwrap());
    fs::write(files(&store, "manifests").pop().unwrap(), "bifrons manifest 2\nanything").unwrap();
    for error in [Log::open(&store).unwrap_err(), Log::open_read_only(&store).unwrap_err()] {
        assert!(matches!(error, Error::NewerFormat { found: 2, supported: 1, .. }), "{error}");
    }
}
