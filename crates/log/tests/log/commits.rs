//! What a commit promises: atomicity, refusals, and a hot tail that stays small.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date64Array, RecordBatch, new_null_array};
use bifrons_log::{Commit, Error, Kind, LoadOptions, Log, Options, PartFilter, RECORD_BYTES_MAX, StreamSpec};

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        a_commit_with_one_bad_half_stores_nothing,
        shapes_that_cannot_be_stored_are_refused,
        a_load_that_failed_cannot_be_committed,
        a_stream_deleted_and_made_again_is_a_new_one,
        a_load_is_a_repeat_if_any_receipt_is_known,
        records_are_listed_by_prefix,
        tiny_batches_share_parts,
        a_slice_does_not_keep_a_large_dictionary,
        the_background_flushes_compacts_and_holds_appends_back,
        quiet_streams_get_no_files_while_a_busy_one_is_flushed,
        tasks_await_commits_and_snapshots,
    ]
}

#[track_caller]
fn assert_refused(log: &Log, commit: Commit, reason: &str) {
    let error = log.append(commit).wait().unwrap_err();
    assert!(matches!(&error, Error::Invalid(message) if message.contains(reason)), "{error}");
}

fn with_column(name: &str, column: ArrayRef) -> RecordBatch {
    let rows = batch(&events(0..column.len() as i64));
    let others = rows.schema_ref().fields().iter().filter(|field| field.name() != name);
    let others = others.map(|field| (field.name().as_str(), rows[field.name().as_str()].clone()));
    let mut columns: Vec<_> = others.collect();
    columns.insert(0, (name, column));
    RecordBatch::try_from_iter(columns).unwrap()
}

fn a_commit_with_one_bad_half_stores_nothing() {
    let log = Log::scratch();
    append(&log, "old", &events(0..1));
    let good = || commit("new", &events(0..3)).put("key", "value");
    let graph = StreamSpec { kind: Kind::Graph, ..spec() };
    assert_refused(&log, good().append("old", graph.clone(), batch(&[])), "RDF events, not static graphs");
    assert_refused(&log, good().append("new", graph, batch(&[])), "RDF events, not static graphs");
    let narrow = batch(&events(0..1)).project(&[0, 1]).unwrap();
    assert_refused(&log, good().append("old", spec(), narrow), "has the columns");
    let timeless = with_column("time", new_null_array(spec().schema.field(0).data_type(), 1));
    assert_refused(&log, good().append("old", spec(), timeless), "a null in its column \"time\"");
    assert_refused(&log, good().receipt("absent", "r"), "does not exist");
    assert_refused(&log, good().put("large", vec![0; RECORD_BYTES_MAX]), "exceeds the limit of 16 MiB");
    let snapshot = log.snapshot_unsynced();
    assert_eq!((snapshot.streams().len(), snapshot.record("key")), (1, None));
}

fn shapes_that_cannot_be_stored_are_refused() {
    let log = Log::scratch();
    let digits = batch(&events(0..1))["digits"].clone();
    for (rows, reason) in [
        (with_column("time", digits.clone()), "timestamps in milliseconds"),
        (with_column("position", digits.clone()), "the log adds one"),
        (with_column("predicate", digits), "must be a dictionary of strings"),
        (with_column("day", Arc::new(Date64Array::from(vec![0]))), "cannot store its column \"day\""),
        (batch(&[]).project(&[0, 2, 2]).unwrap(), "two columns named \"predicate\""),
    ] {
        let spec = StreamSpec { schema: rows.schema(), ..spec() };
        assert_refused(&log, Commit::new().append("s", spec, rows), reason);
    }
}

fn a_load_that_failed_cannot_be_committed() {
    let store = folder();
    let log = Log::open_with(&store, SMALL).unwrap();
    let mut loader = log.loader("s", spec());
    loader.push(batch(&events(0..500))).unwrap();
    loader.push(batch(&events(0..1)).project(&[0]).unwrap()).unwrap_err();
    loader.push(batch(&events(500..501))).unwrap_err();
    loader.commit(LoadOptions::default()).unwrap_err();
    assert!(log.snapshot().stream("s").is_none());
    assert_eq!(files(&store, "segments").len(), 0);
}

fn a_stream_deleted_and_made_again_is_a_new_one() {
    let log = Log::scratch();
    let id = || log.snapshot().stream("s").unwrap().id();
    log.append(commit("s", &events(0..3)).receipt("s", "r")).wait().unwrap();
    let first = id();
    assert!(log.snapshot().stream("s").unwrap().has_receipt("r"));
    log.append(Commit::new().delete_stream("s").append("s", spec(), batch(&events(7..8)))).wait().unwrap();
    let second = id();
    assert!(!log.snapshot().stream("s").unwrap().has_receipt("r"));
    assert_eq!(stored(&log, "s"), events(7..8));
    load(&log, "s", &[], LoadOptions { replace: true, receipts: Vec::new() });
    assert!(first != second && second != id() && first != id());
}

fn a_load_is_a_repeat_if_any_receipt_is_known() {
    let log = Log::scratch();
    let is_repeat = |receipts: [&str; 2]| {
        let options = LoadOptions { receipts: receipts.map(String::from).into(), replace: false };
        load(&log, "s", &events(0..1), options).repeated
    };
    assert_eq!([["a", "b"], ["c", "b"], ["c", "d"]].map(is_repeat), [false, true, false]);
    assert_eq!(stored(&log, "s").len(), 2);
}

fn records_are_listed_by_prefix() {
    let log = Log::scratch();
    let all = ["a", "b", "b/1", "b/2", "c"].into_iter().fold(Commit::new(), |all, key| all.put(key, key));
    log.append(all.remove("b/2")).wait().unwrap();
    let snapshot = log.snapshot();
    assert_eq!(snapshot.records("b").collect::<Vec<_>>(), [("b", &b"b"[..]), ("b/1", b"b/1")]);
}

fn tiny_batches_share_parts() {
    let store = folder();
    let log = Log::open(&store).unwrap();
    let all = events(0..3000);
    let pending: Vec<_> = all.chunks(1).map(|one| log.append(commit("s", one))).collect();
    for (position, pending) in (0..).zip(pending) {
        assert_eq!(pending.wait().unwrap().positions[0], position..position + 1);
    }
    assert!(log.snapshot().stream("s").unwrap().parts(&PartFilter::default()).len() < 20);
    assert_eq!(stored(&Log::open_read_only(&store).unwrap(), "s"), all);
}

fn a_slice_does_not_keep_a_large_dictionary() {
    let log = Log::scratch();
    let all: Vec<_> =
        events(0..1000).into_iter().map(|e| Event { subject: e.time.to_string(), ..e }).collect();
    log.append(Commit::new().append("s", spec(), batch(&all).slice(500, 2))).wait().unwrap();
    let parts = log.snapshot().stream("s").unwrap().parts(&PartFilter::default());
    assert_eq!(parts[0].read("subject").unwrap().as_any_dictionary().values().len(), 2);
    assert_eq!(stored(&log, "s"), all[500..502]);
}

fn the_background_flushes_compacts_and_holds_appends_back() {
    let store = folder();
    let options = Options { flush_bytes: 8 << 10, ..Options::default() };
    let log = Log::open_with(&store, options.clone()).unwrap();
    let all = events(0..20_000);
    for chunk in all.chunks(200) {
        log.append(commit("s", chunk)).accepted().unwrap();
        assert!(log.health().unflushed_bytes < 5 * options.flush_bytes);
    }
    eventually("the tail is flushed", || log.health().unflushed_bytes < options.flush_bytes);
    log.append(Commit::new()).wait().unwrap();
    assert!((1..10).contains(&log.snapshot().stream("s").unwrap().segment_paths().len()));
    assert_eq!(stored(&log, "s"), all);
}

fn quiet_streams_get_no_files_while_a_busy_one_is_flushed() {
    let store = folder();
    let log = Log::open_with(&store, Options { flush_bytes: 128 << 10, ..Options::default() }).unwrap();
    (0..10).for_each(|number| append(&log, &number.to_string(), &events(0..2)));
    append(&log, "busy", &events(0..6000));
    eventually("the busy stream is flushed", || log.health().unflushed_bytes == 0);
    assert_eq!(files(&store, "segments").len(), 1);
    assert_eq!(stored(&Log::open_read_only(&store).unwrap(), "7"), events(0..2));
    log.close().unwrap();
    assert_eq!(files(&store, "segments").len(), 11);
}

fn tasks_await_commits_and_snapshots() {
    let store = folder();
    let log = Log::open(&store).unwrap();
    let mut synced = log.watch();
    let task = async move {
        log.ready().await;
        let pending = log.append(commit("s", &events(0..2)));
        assert_eq!(log.snapshot_unsynced().stream("s").unwrap().events(), 2);
        synced.changed().await.unwrap();
        assert_eq!(synced.borrow().stream("s").unwrap().events(), 2);
        assert_eq!(pending.await.unwrap().positions[0], 0..2);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap();
}
