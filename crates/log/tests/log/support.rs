//! A small kind of event, and helpers for the files of a store.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, TimestampMillisecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use bifrons_log::{BucketOptions, Commit, Kind, LoadOptions, Loaded, Log, Options, StreamSpec, StreamView};
use tempfile::TempDir;

/// A trial for each of the named functions, which fail by panicking.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(libtest_mimic::Trial::test(concat!(module_path!(), "::", stringify!($test)), || {
            $test();
            Ok(())
        })),*]
    };
}
pub(crate) use trials;

/// Sizes at which a few events cause flushes and several segments.
pub const SMALL: Options = Options {
    flush_bytes: 16 << 10,
    segment_rows: 100,
    scratch_bytes: 8 << 10,
    position_in_use: |_, _| None,
    bucket: BucketOptions::DEFAULT,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: i64,
    pub subject: String,
    pub predicate: String,
    pub digits: Option<i64>,
}

/// The events with these numbers, which are also their times.
pub fn events(numbers: Range<i64>) -> Vec<Event> {
    let event = |number: i64| Event {
        time: number,
        subject: format!("sensor/{}", number % 7),
        predicate: ["speed", "count"][number.rem_euclid(2) as usize].into(),
        digits: (number % 5 != 0).then_some(number * 37 % 101),
    };
    numbers.map(event).collect()
}

pub fn batch(events: &[Event]) -> RecordBatch {
    let strings = |field: fn(&Event) -> &str| -> ArrayRef {
        Arc::new(events.iter().map(field).collect::<DictionaryArray<Int32Type>>())
    };
    let times = TimestampMillisecondArray::from_iter_values(events.iter().map(|event| event.time));
    RecordBatch::try_from_iter_with_nullable([
        ("time", Arc::new(times.with_timezone("UTC")) as ArrayRef, false),
        ("subject", strings(|event| &event.subject), false),
        ("predicate", strings(|event| &event.predicate), false),
        ("digits", Arc::new(events.iter().map(|event| event.digits).collect::<Int64Array>()), true),
    ])
    .unwrap()
}

pub fn spec() -> StreamSpec {
    StreamSpec { kind: Kind::Quads, schema: batch(&[]).schema(), cluster_by: Some("predicate".into()) }
}

pub fn commit(stream: &str, events: &[Event]) -> Commit {
    Commit::new().append(stream, spec(), batch(events))
}

pub fn append(log: &Log, stream: &str, events: &[Event]) {
    log.append(commit(stream, events)).wait().unwrap();
}

pub fn load(log: &Log, stream: &str, events: &[Event], options: LoadOptions) -> Loaded {
    let mut loader = log.loader(stream, spec());
    events.chunks(10_000).for_each(|chunk| loader.push(batch(chunk)).unwrap());
    loader.commit(options).unwrap()
}

/// The positions and events in a batch of stored rows.
pub fn decode(rows: &RecordBatch) -> Vec<(u64, Event)> {
    let integers = |name| cast(&rows[name], &DataType::Int64).unwrap().as_primitive::<Int64Type>().clone();
    let strings = |name| cast(&rows[name], &DataType::Utf8).unwrap().as_string::<i32>().clone();
    let (times, digits, positions) = (integers("time"), integers("digits"), integers("position"));
    let (subjects, predicates) = (strings("subject"), strings("predicate"));
    let event = |row| Event {
        time: times.value(row),
        subject: subjects.value(row).into(),
        predicate: predicates.value(row).into(),
        digits: digits.is_valid(row).then(|| digits.value(row)),
    };
    (0..rows.num_rows()).map(|row| (positions.value(row) as u64, event(row))).collect()
}

pub fn rows_from(stream: &StreamView, position: u64) -> Vec<(u64, Event)> {
    stream.rows_from(position).flat_map(|rows| decode(&rows.unwrap())).collect()
}

/// All events of a stream, in order of position.
pub fn stored(log: &Log, stream: &str) -> Vec<Event> {
    rows_from(log.snapshot().stream(stream).unwrap(), 0).into_iter().map(|(_, event)| event).collect()
}

pub fn folder() -> TempDir {
    TempDir::new().unwrap()
}

/// The files in one folder of a store, in order of name.
pub fn files(store: impl AsRef<Path>, area: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(store.as_ref().join(area)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Copies a store. For one that is open and idle, the copy is what a crash would leave.
pub fn copy_store(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    for area in ["manifests", "segments", "wal"] {
        let target = to.as_ref().join(area);
        fs::create_dir_all(&target).unwrap();
        for path in files(&from, area) {
            fs::copy(&path, target.join(path.file_name().unwrap())).unwrap();
        }
    }
}

pub fn copy_of(store: impl AsRef<Path>) -> TempDir {
    let copy = folder();
    copy_store(store, &copy);
    copy
}

/// Waits for background work. The limit only keeps a failure from hanging.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
