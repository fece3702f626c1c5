//! The layout of segments as pruning sees it, and reading in order.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array,
};
use bifrons_log::{Commit, Kind, LoadOptions, Log, Options, Part, PartFilter, StreamSpec};

use crate::support::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trials![
        a_large_cluster_has_its_own_parts_and_small_ones_share,
        shuffled_input_still_prunes_and_keeps_its_positions,
        a_scratch_log_spills_and_cleans_up,
        the_latest_revision_replaces_an_instant_even_with_nothing,
    ]
}

fn parts(log: &Log, filter: &PartFilter<'_>) -> Vec<Part> {
    log.snapshot().stream("s").unwrap().parts(filter)
}

fn a_large_cluster_has_its_own_parts_and_small_ones_share() {
    let mut all = events(0..150_000);
    for event in &mut all {
        let number = event.time % 1000;
        event.predicate = if number < 5 { format!("rare/{number}") } else { "speed".into() };
    }
    let store = folder();
    let log = Log::open(&store).unwrap();
    load(&log, "s", &all, LoadOptions::default());
    let everything = parts(&log, &PartFilter::default());
    let layout: Vec<_> = everything.iter().map(|part| (part.cluster(), part.rows())).collect();
    assert_eq!(layout, [(None, 750), (Some("speed"), 74_625), (Some("speed"), 74_625)]);
    let ids = |filter| parts(&log, &filter).iter().map(Part::id).collect::<Vec<_>>();
    let speed = PartFilter { cluster: Some("speed"), ..PartFilter::default() };
    assert_eq!(ids(PartFilter { cluster: Some("rare/3"), ..speed.clone() }), [everything[0].id()]);
    assert_eq!(ids(PartFilter { time: 0..=10, ..speed.clone() }), [everything[1].id()]);
    assert_eq!(ids(PartFilter { from_position: 100_000, ..speed }), [everything[2].id()]);
    assert_eq!(everything[0].read("predicate").unwrap().as_any_dictionary().values().len(), 5);
}

fn shuffled_input_still_prunes_and_keeps_its_positions() {
    let mut all = events(0..200_000);
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    let log = Log::scratch();
    load(&log, "s", &all, LoadOptions::default());
    let narrow = parts(&log, &PartFilter { time: 100_000..=100_100, ..PartFilter::default() });
    assert!(narrow.iter().all(Part::is_sorted_by_time));
    assert!(narrow.iter().map(Part::rows).sum::<usize>() < all.len() / 5);
    let expected: Vec<_> = (0..).zip(all).skip(5).collect();
    assert!(rows_from(log.snapshot().stream("s").unwrap(), 5) == expected);
}

fn a_scratch_log_spills_and_cleans_up() {
    let log = Log::scratch_with(SMALL);
    load(&log, "s", &events(0..100), LoadOptions::default());
    assert!(log.snapshot().stream("s").unwrap().segment_paths().is_empty());
    load(&log, "s", &events(100..1000), LoadOptions::default());
    let snapshot = log.snapshot();
    drop(log);
    let stream = snapshot.stream("s").unwrap();
    let spill_folder = stream.segment_paths()[0].ancestors().nth(2).unwrap().to_owned();
    assert_eq!(rows_from(stream, 0), (0..).zip(events(0..1000)).collect::<Vec<_>>());
    drop(snapshot);
    assert!(!spill_folder.exists());
}

fn publish(log: &Log, seq: u64, time_ms: i64, revision: u64, cells: &[&str]) {
    let rows = cells.len().max(1);
    let values: StringArray = (0..rows).map(|row| cells.get(row).copied()).collect();
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("time", Arc::new(TimestampMillisecondArray::from(vec![time_ms; rows])) as ArrayRef, false),
        ("revision", Arc::new(UInt64Array::from(vec![revision; rows])), false),
        ("seq", Arc::new(UInt64Array::from(vec![seq; rows])), false),
        ("empty", Arc::new(BooleanArray::from(vec![cells.is_empty(); rows])), false),
        ("cell", Arc::new(values), true),
    ])
    .unwrap();
    let spec = StreamSpec { kind: Kind::Results, schema: batch.schema(), cluster_by: None };
    log.append(Commit::new().append("s", spec, batch)).wait().unwrap();
}

fn the_latest_revision_replaces_an_instant_even_with_nothing() {
    let log = Log::scratch_with(Options { scratch_bytes: 0, ..Options::default() });
    publish(&log, 0, 10, 0, &["a", "b"]);
    publish(&log, 1, 20, 0, &["c"]);
    publish(&log, 2, 30, 0, &["d"]);
    // So many rows that the instants are read in more than one window.
    publish(&log, 3, 25, 0, &vec!["x"; 140_000]);
    log.flush().unwrap();
    publish(&log, 4, 20, 1, &[]);
    publish(&log, 5, 25, 1, &["y"]);
    publish(&log, 6, 10, 1, &["f", "e"]);
    publish(&log, 7, 40, 0, &["g"]);
    for _ in 0..2 {
        let snapshot = log.snapshot();
        let latest = snapshot.stream("s").unwrap().latest_revisions(10..=39).map(|revision| {
            let revision = revision.unwrap();
            let cells: String = revision.rows["cell"].as_string::<i32>().iter().map(Option::unwrap).collect();
            format!("{} r{} #{} [{cells}]", revision.time_ms, revision.revision, revision.seq)
        });
        assert_eq!(
            latest.collect::<Vec<_>>(),
            ["10 r1 #6 [fe]", "20 r1 #4 []", "25 r1 #5 [y]", "30 r0 #2 [d]"]
        );
        log.flush().and_then(|()| log.compact()).unwrap();
    }
}
