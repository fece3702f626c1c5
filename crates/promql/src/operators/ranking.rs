//! `topk`, `bottomk`, `sort` and `sort_desc`.

use std::cmp::Ordering;

use bifrons_engine::{Error, Result};

use super::{Parameter, emptied};
use crate::language::Shared;
use crate::syntax::Grouping;
use crate::vector::{Track, each_instant, groups};

/// In either direction NaN comes last.
#[inline]
fn compare(one: f64, other: f64, is_descending: bool) -> Ordering {
    let order = if is_descending { other.partial_cmp(&one) } else { one.partial_cmp(&other) };
    order.unwrap_or_else(|| one.is_nan().cmp(&other.is_nan()))
}

/// Orders tracks by their first values.
pub(super) fn sort(tracks: &mut [Track], is_descending: bool) {
    tracks.sort_by(|one, other| compare(one.values[0], other.values[0], is_descending));
}

/// The first `count` points of each group at each instant. Of equal values, those with the lower labels win, so
/// the choice does not depend on the order in which the series arrived.
pub(super) fn top(
    shared: &Shared,
    tracks: &[Track],
    grouping: &Grouping,
    count: &Parameter,
    is_descending: bool,
) -> Result<Vec<Track>> {
    if count.values().any(f64::is_nan) {
        return Err(Error::Execution("Parameter value is NaN".to_owned()));
    }
    let mut registry = shared.registry.lock();
    let groups = groups(tracks.iter().map(|track| grouping.key(&mut registry, track.id)).enumerate());
    let labels = |member: usize| registry.labels(tracks[member].id);
    let rank = |one: &(usize, f64), other: &(usize, f64)| {
        compare(one.1, other.1, is_descending).then_with(|| labels(one.0).cmp(labels(other.0)))
    };
    let (mut chosen, mut result) = (emptied(tracks), Vec::new());
    for (_, members) in groups {
        each_instant(tracks, &members, |time, present| {
            let count = present.len().min(count.at(time) as usize);
            if count < present.len() {
                present.select_nth_unstable_by(count, rank);
            }
            present[..count].iter().for_each(|&(member, value)| chosen[member].push(time, value));
            Ok(())
        })?;
        let first = |&member: &usize| Some((member, *chosen[member].values.first()?));
        let mut firsts: Vec<_> = members.iter().filter_map(first).collect();
        firsts.sort_by(rank);
        result.extend(firsts.into_iter().map(|(member, _)| std::mem::take(&mut chosen[member])));
    }
    Ok(result)
}
