//! Histograms, series and the search.

use std::time::Duration;

use bifrons_load::clock::{MILLISECOND_NS, SECOND_NS};
use bifrons_load::search::{self, Verdict};
use bifrons_load::{Latencies, Series, Summary, Window};

#[test]
fn no_sample_is_dropped() {
    let (mut small, mut large) = (Latencies::default(), Latencies::default());
    assert_eq!(small.summary(), Summary::default());
    for latency_ns in [0, -5, i64::MIN] {
        small.record(latency_ns, 1);
    }
    large.record(i64::MAX, 2);
    small.merge(&large);
    let summary = small.summary();
    assert_eq!((summary.total_count, summary.negative_count, summary.p50), (5, 2, 1));
    assert!((summary.max as f64 / (i64::MAX / 1000) as f64 - 1.0).abs() < 0.001);
}

#[test]
fn samples_belong_to_the_second_of_their_timestamp() {
    let window = Window::starting_at(0).after(Duration::from_secs(1)).lasting(Duration::from_secs(4));
    let series = Series::with_statistics(window, vec!["mean".parse().unwrap()]);
    let (mut fast, mut slow) = (series.recorder(), series.recorder());
    for (time_ms, latency_us) in [(999, 900), (1000, 10), (2500, 20), (4999, 30), (5000, 900)] {
        fast.record(time_ms * MILLISECOND_NS, latency_us * 1000, 1);
    }
    drop(fast);
    slow.record(SECOND_NS, 30_000, 1);
    slow.record_errors(3 * SECOND_NS, 2);
    drop(slow);
    let found = series.finish(9 * SECOND_NS);
    let seconds: Vec<_> = found
        .seconds
        .iter()
        .map(|second| (second.summary.total_count, second.statistics_us[0], second.errors))
        .collect();
    assert_eq!(seconds, [(2, 20, 0), (1, 20, 0), (0, 0, 2), (1, 30, 0)]);
    assert_eq!((found.latencies.summary().max, found.errors, found.rate()), (30, 2, 1.0));
}

fn is_level(latency_ms: impl IntoIterator<Item = i64>) -> bool {
    let series = Series::new(Window::starting_at(0));
    let mut recorder = series.recorder();
    for (latency_ms, second) in latency_ms.into_iter().zip(0..) {
        recorder.record(second * SECOND_NS, latency_ms * MILLISECOND_NS, 1);
    }
    drop(recorder);
    search::is_level(&series.finish(20 * SECOND_NS))
}

#[test]
fn only_a_lasting_rise_is_overload() {
    assert!(is_level([3000; 10]));
    assert!(is_level([1, 1, 1, 1, 1, 1, 1, 1, 900, 1]));
    assert!(!is_level((0..10).map(|second| second * 20)));
    assert!(!is_level([1]) && !is_level([]));
}

#[test]
fn the_search_brackets_the_limit_from_either_side() {
    let search = |start, limit, beyond| {
        search::highest_rate::<()>(start, |rate| Ok(if rate <= limit { Verdict::Sustained } else { beyond }))
            .unwrap()
    };
    for start in [10.0, 77_000.0, 1e9] {
        let outcome = search(start, 77_777.0, Verdict::Overloaded);
        assert!((77_777.0 / 1.05..=77_777.0).contains(&outcome.sustainable_rate.unwrap()), "{outcome:?}");
    }
    assert_eq!(search(100.0, 500.0, Verdict::GeneratorLimited).limit, Some(Verdict::GeneratorLimited));
    assert_eq!(search(100.0, 0.0, Verdict::Overloaded).sustainable_rate, None);
}
