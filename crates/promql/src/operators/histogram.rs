//! Functions of classic histograms: series that differ only in `le`, each counting the observations up to it.

use bifrons_engine::Result;
use bifrons_metrics::NAME;

use super::Parameter;
use crate::language::{INFO, Shared, WARNING};
use crate::registry::{NAMELESS, SeriesId};
use crate::vector::{Track, each_instant, groups};

const BOUND: &str = "le";

#[derive(Clone, Copy)]
struct Bucket {
    bound: f64,
    count: f64,
}

pub(super) fn quantile(
    shared: &Shared,
    tracks: &[Track],
    fraction: &Parameter,
    [fraction_position, position]: &[String; 2],
) -> Result<Vec<Track>> {
    fraction.values().for_each(|fraction| shared.check_quantile(fraction, fraction_position));
    let mut mended = None;
    let results = each_histogram(shared, tracks, position, |series, time, buckets| {
        let fraction = fraction.at(time);
        if !(0.0..=1.0).contains(&fraction) {
            return fraction * f64::INFINITY;
        }
        if !make_monotonic(buckets) {
            mended = Some(series);
        }
        bound_at(fraction, buckets).unwrap_or(f64::NAN)
    });
    if let Some(series) = mended {
        let message = "input to histogram_quantile needed to be fixed for monotonicity of its buckets";
        shared.note(INFO, &format!("{message}{}", for_metric(shared, series)), position);
    }
    results
}

/// The share of the observations that lie between two `limits`.
pub(super) fn fraction(
    shared: &Shared,
    tracks: &[Track],
    limits: &[Parameter],
    position: &str,
) -> Result<Vec<Track>> {
    each_histogram(shared, tracks, position, |_, time, buckets| {
        let (low, high) = (limits[0].at(time), limits[1].at(time));
        match total(buckets).filter(|_| !low.is_nan() && !high.is_nan()) {
            Some(total) if low < high => {
                let rank = |limit| rank_at(limit, buckets).map_or(total, |rank| rank.min(total));
                (rank(high) - rank(low)) / total
            }
            Some(_) => 0.0,
            None => f64::NAN,
        }
    })
}

/// Maps the buckets of each histogram at each instant, which have rising bounds, to a value.
fn each_histogram(
    shared: &Shared,
    tracks: &[Track],
    position: &str,
    mut map: impl FnMut(SeriesId, i64, &mut [Bucket]) -> f64,
) -> Result<Vec<Track>> {
    let bound = |track: &Track| {
        let text = shared.registry.lock().labels(track.id).get(BOUND).unwrap_or_default().to_owned();
        let bound = text.parse::<f64>().ok();
        if bound.is_none() {
            let message = format!("bucket label {BOUND:?} is missing or has a malformed value of {text:?}");
            shared.note(WARNING, &format!("{message}{}", for_metric(shared, track.id)), position);
        }
        bound
    };
    let bounds: Vec<_> = tracks.iter().map(bound).collect();
    let histogram =
        |member: usize| shared.registry.lock().narrowed(tracks[member].id, |label| label.name() != BOUND);
    let members = (0..tracks.len()).filter(|&member| bounds[member].is_some());
    let (bound, mut buckets) = (|member: usize| bounds[member].unwrap_or_default(), Vec::<Bucket>::new());
    let result = |(series, mut members): (SeriesId, Vec<usize>)| {
        let mut result = Track::new(series | NAMELESS);
        members.sort_by(|&one, &other| bound(one).total_cmp(&bound(other)));
        each_instant(tracks, &members, |time, present| {
            buckets.clear();
            for &mut (member, count) in present {
                match buckets.last_mut() {
                    // Such as `1` and `1.0`.
                    Some(last) if last.bound == bound(member) => last.count += count,
                    _ => buckets.push(Bucket { bound: bound(member), count }),
                }
            }
            result.push(time, map(series, time, &mut buckets));
            Ok(())
        })?;
        Ok(result)
    };
    groups(members.map(|member| (member, histogram(member)))).into_iter().map(result).collect()
}

fn for_metric(shared: &Shared, series: SeriesId) -> String {
    shared
        .registry
        .lock()
        .labels(series)
        .get(NAME)
        .map(|name| format!(" for metric name {name:?}"))
        .unwrap_or_default()
}

/// The number of observations, if the histogram is whole and has any.
fn total(buckets: &[Bucket]) -> Option<f64> {
    buckets.last().filter(|last| last.bound == f64::INFINITY && last.count != 0.0).map(|last| last.count)
}

/// Levels the counts that fall, or that differ only by rounding. Says whether none fell by more than that.
fn make_monotonic(buckets: &mut [Bucket]) -> bool {
    const TOLERANCE: f64 = 1e-12;
    let mut was_monotonic = true;
    for index in 1..buckets.len() {
        let (before, count) = (buckets[index - 1].count, buckets[index].count);
        let is_level = (count - before).abs() < TOLERANCE * (count.abs() + before.abs()).min(f64::MAX);
        if is_level || count < before {
            buckets[index].count = before;
            was_monotonic &= is_level;
        }
    }
    was_monotonic
}

/// Where a bucket begins, and the count up to there. The first begins at zero, unless it ends by then.
fn before(buckets: &[Bucket], index: usize) -> Bucket {
    let bound = if buckets[0].bound > 0.0 { 0.0 } else { f64::NEG_INFINITY };
    index.checked_sub(1).map_or(Bucket { bound, count: 0.0 }, |index| buckets[index])
}

/// The value below which a fraction of the observations lie, if they are spread evenly in each finite bucket.
fn bound_at(fraction: f64, buckets: &[Bucket]) -> Option<f64> {
    let (rank, finite) = (fraction * total(buckets)?, &buckets[..buckets.len() - 1]);
    let index =
        finite.partition_point(|bucket| bucket.count < rank || bucket.count.is_nan() || rank.is_nan());
    let Some(end) = finite.get(index) else {
        return finite.last().map(|last| last.bound);
    };
    let start = before(buckets, index);
    let share = (rank - start.count) / (end.count - start.count);
    Some(if start.bound.is_finite() { start.bound + (end.bound - start.bound) * share } else { end.bound })
}

/// The inverse: how many observations lie below a value, unless all do.
fn rank_at(value: f64, buckets: &[Bucket]) -> Option<f64> {
    let index = buckets.iter().position(|bucket| bucket.bound > value)?;
    let (start, end) = (before(buckets, index), buckets[index]);
    Some(if value <= start.bound {
        start.count
    } else if start.bound.is_finite() {
        start.count + (end.count - start.count) * (value - start.bound) / (end.bound - start.bound)
    } else {
        end.count
    })
}
