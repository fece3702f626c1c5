//! One writer and many readers of one folder. Locks belong to an open, so two opens act as two processes do.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use bifrons_log::{Error, LoadOptions, Log};

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        a_second_writer_is_refused_until_the_first_closes,
        a_folder_with_other_files_is_left_alone,
        a_reader_creates_and_writes_nothing,
        files_stay_while_a_reader_needs_them_and_then_go,
        a_snapshot_outlives_its_writer_and_the_next_compaction,
        readers_open_while_the_writer_compacts,
    ]
}

fn a_second_writer_is_refused_until_the_first_closes() {
    let parent = folder();
    let store = parent.path().join("new/store");
    let first = Log::open(&store).unwrap();
    let unawaited = first.append(commit("s", &events(0..2)));
    assert!(matches!(Log::open(&store), Err(Error::Locked(path)) if path == store));
    first.close().unwrap();
    unawaited.wait().unwrap();
    assert!(matches!(first.append(commit("s", &[])).wait(), Err(Error::Closed)));
    assert!(matches!(first.flush(), Err(Error::Closed)));
    assert_eq!(stored(&Log::open(&store).unwrap(), "s"), events(0..2));
}

fn a_folder_with_other_files_is_left_alone() {
    let home = folder();
    fs::create_dir(home.path().join("segments")).unwrap();
    fs::write(home.path().join("segments/1.parquet"), "mine").unwrap();
    assert!(matches!(Log::open(&home), Err(Error::NotAStore(_))));
    assert_eq!((files(&home, "").len(), files(&home, "segments").len()), (1, 1));
}

fn a_reader_creates_and_writes_nothing() {
    let parent = folder();
    let store = parent.path().join("store");
    let error = Log::open_read_only(&store).unwrap_err();
    assert_eq!(error.to_string(), format!("there is no store at {}", store.display()));
    assert!(!store.exists());
    drop(Log::open(&store).unwrap());
    let reader = Log::open_read_only(&store).unwrap();
    assert!(matches!(reader.append(commit("s", &[])).wait(), Err(Error::ReadOnly)));
    assert!(matches!(reader.loader("s", spec()).commit(LoadOptions::default()), Err(Error::ReadOnly)));
}

fn three_segments(log: &Log) {
    for start in [0, 10, 20] {
        load(log, "s", &events(start..start + 10), LoadOptions::default());
    }
}

fn files_stay_while_a_reader_needs_them_and_then_go() {
    let store = folder();
    let log = Log::open(&store).unwrap();
    three_segments(&log);
    let reader = Log::open_read_only(&store).unwrap();
    log.compact().unwrap();
    assert_eq!(log.snapshot().stream("s").unwrap().segment_paths().len(), 1);
    drop(log);
    let _next_writer = Log::open(&store).unwrap();
    assert_eq!(files(&store, "segments").len(), 4);
    assert_eq!(stored(&reader, "s"), events(0..30));
    drop(reader);
    eventually("the merged segments are removed", || files(&store, "segments").len() == 1);
}

fn a_snapshot_outlives_its_writer_and_the_next_compaction() {
    let store = folder();
    let log = Log::open(&store).unwrap();
    three_segments(&log);
    let snapshot = log.snapshot();
    log.compact().unwrap();
    drop(log);
    Log::open(&store).unwrap().expire([("s", i64::MAX)]).unwrap();
    assert_eq!(rows_from(snapshot.stream("s").unwrap(), 0).len(), 30);
    drop(snapshot);
    drop(Log::open(&store).unwrap());
    assert_eq!(files(&store, "segments").len(), 0);
}

fn readers_open_while_the_writer_compacts() {
    let store = folder();
    let log = Log::open_with(&store, SMALL).unwrap();
    append(&log, "s", &[]);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let written = events(0..300).chunks(5).try_for_each(|chunk| {
                log.append(commit("s", chunk)).wait().and_then(|_| log.flush()).and_then(|()| log.compact())
            });
            is_done.store(true, Ordering::Relaxed);
            written.unwrap();
        });
        while !is_done.load(Ordering::Relaxed) {
            let acknowledged = log.snapshot().stream("s").unwrap().events() as usize;
            let seen = stored(&Log::open_read_only(&store).unwrap(), "s");
            assert!(seen.len() >= acknowledged);
            assert_eq!(seen, events(0..seen.len() as i64));
        }
    });
}
