//! Range functions over random series, against a slow evaluator that takes each range by itself.
//!
//! A selector's ranges are frames of rows, and a subquery's are panes, so both are tried.

use anyhow::{Result, ensure};
use bifrons_engine::Span;
use fastrand::Rng;

use crate::script::labels;
use crate::store::{Points, Store, agree};

pub const TESTS: &[crate::Test] = &[("generated ranges", generated_ranges)];

type Sample = (i64, f64);
/// A function of the samples of a range, which are not none, and of the range.
type Slow = fn(&[Sample], Span) -> Option<f64>;

/// Each call lacks only its range vector and the closing parenthesis.
const FUNCTIONS: [(&str, Slow); 14] = [
    ("sum_over_time(", |samples, _| Some(values(samples).sum())),
    ("avg_over_time(", |samples, _| Some(mean(values(samples)))),
    ("max_over_time(", |samples, _| values(samples).reduce(f64::max)),
    ("count_over_time(", |samples, _| Some(samples.len() as f64)),
    ("first_over_time(", |samples, _| values(samples).next()),
    ("stdvar_over_time(", |samples, _| {
        Some(mean(values(samples).map(|x| (x - mean(values(samples))).powi(2))))
    }),
    ("quantile_over_time(0.4, ", |samples, _| Some(quantile(0.4, samples))),
    ("quantile_over_time(0.95, ", |samples, _| Some(quantile(0.95, samples))),
    ("quantile_over_time(0.7 + 0 * time(), ", |samples, _| Some(quantile(0.7, samples))),
    ("changes(", |samples, _| Some(samples.windows(2).filter(|pair| pair[0].1 != pair[1].1).count() as f64)),
    ("resets(", |samples, _| Some(samples.windows(2).filter(|pair| pair[0].1 > pair[1].1).count() as f64)),
    ("idelta(", |samples, _| samples.last_chunk().map(|[before, last]| last.1 - before.1)),
    ("increase(", increase),
    ("100 + deriv(", |samples, _| slope(samples).map(|slope| 100.0 + slope)),
];

fn values(samples: &[Sample]) -> impl ExactSizeIterator<Item = f64> {
    samples.iter().map(|sample| sample.1)
}

fn mean(numbers: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = numbers.len() as f64;
    numbers.sum::<f64>() / count
}

fn quantile(fraction: f64, samples: &[Sample]) -> f64 {
    let mut sorted: Vec<_> = values(samples).collect();
    sorted.sort_by(f64::total_cmp);
    let rank = fraction * (sorted.len() - 1) as f64;
    sorted[rank as usize] + rank.fract() * (sorted[rank.ceil() as usize] - sorted[rank as usize])
}

fn slope(samples: &[Sample]) -> Option<f64> {
    let middle = mean(samples.iter().map(|sample| sample.0 as f64));
    let moment =
        |of: fn(f64, f64) -> f64| mean(samples.iter().map(|&(time, value)| of(time as f64 - middle, value)));
    (samples.len() > 1).then(|| 1e3 * moment(|time, value| time * value) / moment(|time, _| time * time))
}

fn increase(samples: &[Sample], range: Span) -> Option<f64> {
    let [first, .., last] = samples else { return None };
    let rise: f64 =
        samples.windows(2).map(|pair| pair[1].1 - if pair[1].1 < pair[0].1 { 0.0 } else { pair[0].1 }).sum();
    let seconds = |ms: i64| ms as f64 / 1e3;
    let (sampled, gaps) = (seconds(last.0 - first.0), [first.0 - (range.since - 1), range.last() - last.0]);
    let interval = sampled / (samples.len() - 1) as f64;
    let [before, after] =
        gaps.map(seconds).map(|gap| if gap < 1.1 * interval { gap } else { interval / 2.0 });
    Some(rise * (sampled + before.min(sampled * first.1 / rise) + after) / sampled)
}

/// A counter with resets and gaps, sampled at whole seconds.
fn series(random: &mut Rng) -> Vec<Sample> {
    let (interval_s, mut time_s, mut value) = (random.i64(1..12), random.i64(0..300), 0.0);
    let mut next = || {
        time_s += if random.u8(..20) == 0 { random.i64(1..150) } else { interval_s };
        value = if random.u8(..10) == 0 { 0.0 } else { value } + f64::from(random.u8(..5));
        (1_000 * time_s, value)
    };
    std::iter::repeat_with(&mut next).take_while(|sample| sample.0 < 600_000).collect()
}

fn generated_ranges() -> Result<()> {
    for seed in 0..12 {
        let (mut random, store) = (Rng::with_seed(seed), Store::new());
        let all: Vec<_> = (0..5).map(|index| (format!("{{i=\"{index}\"}}"), series(&mut random))).collect();
        for (name, samples) in &all {
            store.add([(labels(&format!("m{name}"))?, samples.clone())])?;
        }
        for (call, slow) in FUNCTIONS {
            let (range_s, step_ms, offset_s) =
                (random.i64(1..200), 1_000 * random.i64(2..40), random.i64(-50..50));
            let point = |samples: &[Sample], time: i64| {
                let range = Span::through(time - 1_000 * (offset_s + range_s) + 1, time - 1_000 * offset_s);
                let held: Vec<_> =
                    samples.iter().copied().filter(|sample| range.contains(sample.0)).collect();
                Some((time, slow(Some(&held).filter(|held| !held.is_empty())?, range)?))
            };
            let points = |samples| {
                (0..=700_000).step_by(step_ms as usize).filter_map(|time| point(samples, time)).collect()
            };
            let mut expected: Points =
                all.iter().map(|(name, samples)| (name.clone(), points(samples))).collect();
            expected.retain(|_, points| !points.is_empty());
            for range in [format!("m[{range_s}s]"), format!("last_over_time(m[1s])[{range_s}s:1s]")] {
                let text = format!("1 * ({call}{range} offset {offset_s}s))");
                let rows =
                    store.rows(&mut store.continuous(&text, step_ms, false)?, Span::through(0, 700_000))?;
                for found in [store.over(&text, 0, 700_000, step_ms)?, rows] {
                    ensure!(
                        agree(&found, &expected, 1e-9),
                        "seed {seed}, {text}: {found:?}, not {expected:?}"
                    );
                }
            }
        }
    }
    Ok(())
}
