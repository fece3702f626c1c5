//! Random sequences of operations, compared after each step with plain vectors and maps.

use std::collections::{BTreeMap, BTreeSet};

use bifrons_log::{Commit, LoadOptions, Log, Part, PartFilter, Snapshot, StreamView};
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::support::*;

const STREAMS: [&str; 3] = ["traffic", "https://example.org/../a b#c", ""];
const PREDICATES: [&str; 4] = ["a", "b", "é", ""];
const STEPS: usize = 80;

pub fn trials() -> Vec<Trial> {
    let trial = |seed| {
        Trial::test(format!("{}::seed_{seed}", module_path!()), move || {
            run(seed);
            Ok(())
        })
    };
    (0..8).map(trial).collect()
}

#[derive(Clone, Default)]
struct Stream {
    rows: Vec<(u64, Event)>,
    next_position: u64,
    receipts: BTreeSet<String>,
    horizon_ms: Option<i64>,
}

#[derive(Clone, Default)]
struct Model {
    streams: BTreeMap<&'static str, Stream>,
    records: BTreeMap<String, Vec<u8>>,
}

impl Model {
    fn add(&mut self, name: &'static str, events: Vec<Event>) -> std::ops::Range<u64> {
        let stream = self.streams.entry(name).or_default();
        let positions = stream.next_position..stream.next_position + events.len() as u64;
        stream.next_position = positions.end;
        stream.rows.extend(positions.clone().zip(events));
        positions
    }

    /// Remembers a receipt, and tells whether it was known.
    fn is_repeat(&mut self, name: &'static str, receipt: Option<&String>) -> bool {
        receipt.is_some_and(|receipt| !self.streams.entry(name).or_default().receipts.insert(receipt.clone()))
    }
}

fn run(seed: u64) {
    let (store, is_scratch) = (folder(), seed % 4 == 3);
    let open = || if is_scratch { Log::scratch_with(SMALL) } else { Log::open_with(&store, SMALL).unwrap() };
    let (mut log, mut model, mut rng) = (open(), Model::default(), Rng::with_seed(seed));
    let mut earlier = Vec::new();
    for _ in 0..STEPS {
        let name = STREAMS[rng.usize(..STREAMS.len())];
        match rng.usize(..16) {
            0..=5 => append_some(&log, &mut model, &mut rng, name),
            6..=8 => load_some(&log, &mut model, &mut rng, name),
            9 => log.flush().unwrap(),
            10 => log.compact().unwrap(),
            11 => {
                let horizon_ms = rng.i64(-60..60);
                log.expire([(name, horizon_ms)]).unwrap();
                if let Some(stream) = model.streams.get_mut(name) {
                    stream.rows.retain(|(_, event)| event.time >= horizon_ms);
                    stream.horizon_ms = stream.horizon_ms.max(Some(horizon_ms));
                }
            }
            12 if rng.bool() => {
                log.append(Commit::new().delete_stream(name)).wait().unwrap();
                model.streams.remove(name);
            }
            13 if !is_scratch => {
                let ids = |log: &Log| log.snapshot().streams().map(|each| each.id()).collect::<Vec<_>>();
                let before = ids(&log);
                drop(log);
                log = open();
                assert_eq!(ids(&log), before);
            }
            // A reader replays the write-ahead log just as a writer does after a crash.
            14 if !is_scratch => {
                earlier.push((Log::open_read_only(&store).unwrap().snapshot(), model.clone()))
            }
            _ => earlier.push((log.snapshot(), model.clone())),
        }
        compare(&log.snapshot(), &model, &mut rng);
        if earlier.len() > 2 {
            let (snapshot, model) = earlier.remove(0);
            compare(&snapshot, &model, &mut rng);
        }
    }
    drop((log, earlier));
    if !is_scratch {
        let log = open();
        let named: BTreeSet<_> = log.snapshot().streams().flat_map(|each| each.segment_paths()).collect();
        assert_eq!(BTreeSet::from_iter(files(&store, "segments")), named, "no file is left behind");
        assert_eq!((files(&store, "manifests").len(), files(&store, "wal").len()), (1, 1));
    }
}

fn random_events(rng: &mut Rng, count_max: usize) -> Vec<Event> {
    let (center, kinds) = (rng.i64(-50..50), rng.usize(1..=PREDICATES.len()));
    let count = rng.usize(..=count_max);
    let event = |_| Event {
        time: center + rng.i64(-10..10),
        subject: rng.u8(..20).to_string(),
        predicate: PREDICATES[rng.usize(..kinds)].into(),
        digits: rng.bool().then(|| rng.i64(-5..5)),
    };
    (0..count).map(event).collect()
}

fn random_receipt(rng: &mut Rng) -> Option<String> {
    (rng.u8(..3) == 0).then(|| rng.u8(..3).to_string())
}

/// Several commits that are in flight together, each over two streams and a record.
fn append_some(log: &Log, model: &mut Model, rng: &mut Rng, name: &'static str) {
    let mut in_flight = Vec::new();
    for _ in 0..rng.usize(1..8) {
        let (first, second) = (random_events(rng, 12), random_events(rng, 2));
        let (key, value) = (format!("query/{}", rng.u8(..4)), rng.bool().then(|| vec![b'\n', rng.u8(..)]));
        let mut change = commit(name, &first).append(STREAMS[0], spec(), batch(&second));
        change = match &value {
            Some(value) => change.put(&key, value.clone()),
            None => change.remove(&key),
        };
        let receipt = random_receipt(rng);
        if let Some(receipt) = &receipt {
            change = change.receipt(name, receipt);
        }
        let mut positions = Vec::new();
        if !model.is_repeat(name, receipt.as_ref()) {
            positions = vec![model.add(name, first), model.add(STREAMS[0], second)];
            model.records.remove(&key);
            model.records.extend(value.map(|value| (key, value)));
        }
        in_flight.push((log.append(change), positions));
    }
    compare(&log.snapshot_unsynced(), model, rng);
    for (pending, positions) in in_flight {
        let appended = pending.wait().unwrap();
        assert_eq!((appended.repeated, appended.positions), (positions.is_empty(), positions));
    }
}

/// A load that may be overtaken by commits, abandoned, repeated, or a replacement.
fn load_some(log: &Log, model: &mut Model, rng: &mut Rng, name: &'static str) {
    let events = random_events(rng, 250);
    let mut loader = log.loader(name, spec());
    events.chunks(40).for_each(|chunk| loader.push(batch(chunk)).unwrap());
    match rng.u8(..5) {
        0 => return,
        1 => append_some(log, model, rng, name),
        _ => {}
    }
    let options = LoadOptions { receipts: Vec::from_iter(random_receipt(rng)), replace: rng.u8(..6) == 0 };
    if options.replace {
        model.streams.remove(name);
    }
    let repeated = model.is_repeat(name, options.receipts.first());
    let added = if repeated { 0 } else { model.add(name, events).count() as u64 };
    let loaded = loader.commit(options).unwrap();
    assert_eq!((loaded.repeated, loaded.events), (repeated, added));
}

fn compare(snapshot: &Snapshot, model: &Model, rng: &mut Rng) {
    assert!(snapshot.streams().map(|stream| stream.name()).eq(model.streams.keys().copied()));
    let records = model.records.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
    assert!(snapshot.records("query/").eq(records));
    for (view, stream) in snapshot.streams().zip(model.streams.values()) {
        let times = stream.rows.iter().map(|(_, event)| event.time);
        assert_eq!(view.time_span(), times.clone().min().zip(times.max()));
        assert_eq!(view.events(), stream.rows.len() as u64);
        assert_eq!((view.next_position(), view.horizon_ms()), (stream.next_position, stream.horizon_ms));
        assert_eq!(rows_from(view, 0), stream.rows);
        compare_pruning(view, stream, rng);
    }
}

fn compare_pruning(view: &StreamView, stream: &Stream, rng: &mut Rng) {
    let start = rng.i64(-70..60);
    let filter = PartFilter {
        time: start..=start + rng.i64(0..60),
        from_position: rng.u64(..=stream.next_position),
        cluster: PREDICATES.get(rng.usize(..6)).copied(),
    };
    let is_wanted = |(position, event): &(u64, Event)| {
        *position >= filter.from_position
            && filter.time.contains(&event.time)
            && filter.cluster.is_none_or(|cluster| cluster == event.predicate)
    };
    let mut found: Vec<_> = view.parts(&filter).iter().flat_map(read_checked).filter(is_wanted).collect();
    found.sort_by_key(|(position, _)| *position);
    assert_eq!(found, stream.rows.iter().filter(|row| is_wanted(row)).cloned().collect::<Vec<_>>());
}

/// The rows of a part, after checking all that it claims about them.
fn read_checked(part: &Part) -> Vec<(u64, Event)> {
    fn only<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
        let mut distinct: BTreeSet<T> = values.collect();
        distinct.pop_first().filter(|_| distinct.is_empty())
    }
    let rows = decode(&part.read_all().unwrap());
    let (positions, events) = (rows.iter().map(|row| row.0), rows.iter().map(|row| &row.1));
    let times = events.clone().map(|event| event.time);
    assert_eq!(part.rows(), rows.len());
    assert_eq!(Some(part.time_span()), times.clone().min().zip(times.clone().max()));
    assert_eq!(Some(part.position_span()), positions.clone().min().zip(positions.clone().max()));
    assert_eq!(part.is_sorted_by_time(), times.is_sorted());
    assert_eq!(part.cluster(), only(events.clone().map(|event| event.predicate.as_str())));
    assert_eq!(part.null_count("digits"), events.clone().filter(|event| event.digits.is_none()).count());
    assert_eq!(part.constant_integer("digits"), only(events.map(|event| event.digits)).flatten());
    assert_eq!(part.constant_integer("position"), only(positions.map(u64::cast_signed)));
    rows
}
