//! Random writes, loads, retries, merges and restarts, against a map of what should be there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use bifrons_log::{LoadOptions, Log, Options, POSITION, PartFilter};
use bifrons_metrics::{Labels, Matcher, Operator, STALE, Selection, Writer, spec};
use fastrand::Rng;

use crate::labels;

type Model = BTreeMap<Labels, BTreeMap<i64, u64>>;

fn open(folder: &Path) -> Log {
    Log::open_with(folder, Options { flush_bytes: 64 << 10, segment_rows: 300, ..Options::default() })
        .unwrap()
}

/// Mostly new samples, and some that are old or repeated. The first value of a time stays.
fn add(writer: &mut Writer, model: &mut Model, rng: &mut Rng, now_ms: i64) {
    for _ in 0..rng.usize(..200) {
        let series = labels(["a", "b", "c"][rng.usize(..3)], &[("n", &rng.u8(..20).to_string())]);
        let time_ms =
            now_ms - if rng.u8(..10) == 0 { rng.i64(..=now_ms).rem_euclid(now_ms) } else { rng.i64(0..10) };
        let value = if rng.u8(..20) == 0 { STALE } else { rng.f64() };
        model.entry(series.clone()).or_default().entry(time_ms).or_insert(value.to_bits());
        writer.add(series, [(time_ms, value)]);
    }
}

fn check(log: &Log, model: &Model, matchers: &[Matcher], times_ms: RangeInclusive<i64>) {
    let selection = Selection::new(&[log.snapshot()], &["m".into()], matchers).unwrap();
    let mut found = BTreeMap::new();
    let visit = |series, times_ms: &[i64], values: &[f64]| {
        let samples = times_ms.iter().copied().zip(values.iter().map(|value| value.to_bits()));
        found.insert(selection.labels(series), samples.collect::<Vec<_>>());
    };
    selection.reader(times_ms.clone()).read(0..selection.len(), visit).unwrap();
    let selected = model.iter().filter(|(series, _)| matchers.iter().all(|matcher| matcher.admits(series)));
    let within =
        |samples: &BTreeMap<i64, u64>| samples.range(times_ms.clone()).map(|(&a, &b)| (a, b)).collect();
    let mut expected: BTreeMap<_, Vec<_>> =
        selected.map(|(series, samples)| (series, within(samples))).collect();
    expected.retain(|_, samples| !samples.is_empty());
    assert_eq!(found, expected);
    let mut present: Vec<_> = selection.present(times_ms).unwrap().collect();
    present.sort();
    assert!(present.iter().eq(expected.keys()));
}

#[test]
fn every_sample_is_stored_and_read_once() {
    for seed in 0..3 {
        println!("seed {seed}");
        let (folder, mut rng, mut model) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed), Model::new());
        let mut log = open(folder.path());
        let mut writer = Writer::new(&log, "m");
        for now_ms in (10..1_000).step_by(10) {
            match rng.u8(..20) {
                0 => log.compact().unwrap(),
                1..4 => log.flush().unwrap(),
                4 => {
                    log.close().unwrap();
                    log = open(folder.path());
                    writer = Writer::new(&log, "m");
                }
                5 | 6 => {
                    let (mut own, mut loader) = (Writer::new(&log, "m"), log.loader("m", spec()));
                    for _ in 0..3 {
                        add(&mut own, &mut model, &mut rng, now_ms);
                        let rows = own.admit(Some(&mut loader)).unwrap().rows;
                        loader.push(rows).unwrap();
                    }
                    loader.commit(LoadOptions::default()).unwrap();
                }
                _ => {}
            }
            add(&mut writer, &mut model, &mut rng, now_ms);
            writer.commit().unwrap();
            let samples = model.values().map(BTreeMap::len).sum::<usize>();
            assert_eq!(log.snapshot().stream("m").unwrap().events(), samples as u64);
            let (pattern, from_ms) = (format!("{}.*", rng.u8(..10)), rng.i64(0..now_ms));
            let operator = [Operator::Matches, Operator::NotMatches][rng.usize(..2)];
            check(
                &log,
                &model,
                &[Matcher::new("n", operator, &pattern).unwrap()],
                from_ms..=from_ms + rng.i64(0..200),
            );
        }
        check(&log, &model, &[], i64::MIN..=i64::MAX);
    }
}

#[test]
fn a_short_period_of_long_series_reads_few_parts() {
    let (log, mut model) = (Log::scratch(), Model::new());
    let mut writer = Writer::new(&log, "m");
    for number in 0..4 {
        let series = labels("a", &[("n", &number.to_string())]);
        model.insert(series.clone(), (0..20_000).map(|time_ms| (time_ms, 0)).collect());
        writer.add(series, (0..20_000).map(|time_ms| (time_ms, 0.0)));
    }
    writer.commit().and_then(|_| log.flush()).unwrap();
    let parts =
        log.snapshot().stream("m").unwrap().parts(&PartFilter { time: 10..=20, ..PartFilter::default() });
    assert_eq!(parts.iter().map(|part| part.rows()).sum::<usize>(), 20_000);
    check(&log, &model, &[], 4_000..=16_000);
}

#[test]
fn merges_keep_the_positions_that_a_reader_needs() {
    let log = Log::scratch_with(Options { position_in_use: |_, _| Some(5), ..Options::default() });
    let mut writer = Writer::new(&log, "m");
    for time_ms in 0..8 {
        writer.add(labels("a", &[]), [(time_ms, 0.0)]);
        writer.commit().and_then(|_| log.flush()).unwrap();
    }
    log.compact().unwrap();
    let stream = log.snapshot().stream("m").unwrap().clone();
    let [part] = &stream.parts(&PartFilter::default())[..] else { panic!("there is not one part") };
    assert_eq!(part.read(POSITION).unwrap().to_data().buffer::<i64>(0), [4, 4, 4, 4, 4, 5, 6, 7]);
    assert_eq!(stream.settled_position(), 5);
}
