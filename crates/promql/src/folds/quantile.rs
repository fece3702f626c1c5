//! Exact quantiles. Values are held as integers in the same order, with NaN below all others.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeListArray};
use arrow::datatypes::Float64Type;
use bifrons_engine::{Fold, Frames, Sweep};

use super::{add_each, column, values};

/// Mirrors the negative floats, whose bits count the other way. It is its own inverse.
fn mirror(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

fn key_of(value: f64) -> i64 {
    if value.is_nan() { i64::MIN } else { mirror(value.to_bits().cast_signed()) }
}

fn value_of(key: i64) -> f64 {
    f64::from_bits(mirror(key).cast_unsigned())
}

/// The quantile of `count` values. `pair` gives those of two ranks, which are equal or neighbours.
#[inline]
fn interpolate(fraction: f64, count: usize, pair: impl FnOnce(usize, usize) -> [f64; 2]) -> f64 {
    if count == 0 || !(0.0..=1.0).contains(&fraction) {
        return if count == 0 { f64::NAN } else { fraction * f64::INFINITY };
    }
    let rank = fraction * f64::from(count as u32 - 1);
    let below = rank as u32;
    let ([low, high], weight) =
        (pair(below as usize, (count - 1).min(below as usize + 1)), rank - f64::from(below));
    low * (1.0 - weight) + high * weight
}

/// The quantile of what [`Sorted`] gives.
pub(crate) fn of_sorted(fraction: f64, values: &[f64]) -> f64 {
    interpolate(fraction, values.len(), |low, high| [values[low], values[high]])
}

/// All values in order, for a quantile whose fraction changes with the instant.
#[derive(Debug)]
pub(super) struct Sorted;

impl Fold for Sorted {
    type State = Vec<i64>;
    const BYTES_PER_ROW: usize = 2 * size_of::<i64>();

    fn add(&self, states: &mut [Vec<i64>], panes: &[u32], arguments: &[ArrayRef]) {
        add_each(states, panes, arguments, |keys, value| keys.push(key_of(value)));
    }

    fn merge(&self, state: &mut Vec<i64>, other: &Vec<i64>) {
        state.extend(other);
    }

    fn finish(&self, states: &[Vec<i64>], sweep: &Sweep) -> ArrayRef {
        let lists = sweep.sorted(states, Ord::cmp, <[i64]>::to_vec);
        let lists = lists.into_iter().map(|keys| Some(keys.into_iter().map(|key| Some(value_of(key)))));
        Arc::new(LargeListArray::from_iter_primitive::<Float64Type, _, _>(lists))
    }
}

/// The quantile at this fraction.
#[derive(Debug)]
pub(super) struct Quantile(pub(super) f64);

impl Fold for Quantile {
    type State = Vec<i64>;
    const BYTES_PER_ROW: usize = Sorted::BYTES_PER_ROW;

    fn add(&self, states: &mut [Vec<i64>], panes: &[u32], arguments: &[ArrayRef]) {
        Sorted.add(states, panes, arguments);
    }

    fn merge(&self, state: &mut Vec<i64>, other: &Vec<i64>) {
        Sorted.merge(state, other);
    }

    fn finish(&self, states: &[Vec<i64>], sweep: &Sweep) -> ArrayRef {
        let quantile =
            |keys: &[i64]| interpolate(self.0, keys.len(), |low, high| [keys[low], keys[high]].map(value_of));
        column(sweep.around(self.0, states, Ord::cmp, quantile))
    }

    /// Where frames overlap little, selecting from each is cheaper than keeping a window sorted.
    fn of_frames(&self, frames: &Frames, arguments: &[ArrayRef]) -> ArrayRef {
        const OVERLAP_MAX: usize = 8;
        if frames.rows().map(|rows| rows.len()).sum::<usize>() > OVERLAP_MAX * arguments[0].len() {
            return frames.fold(self, arguments);
        }
        let keys: Vec<_> = values(arguments).iter().copied().map(key_of).collect();
        let mut scratch = Vec::new();
        let quantile = |keys: &[i64]| {
            interpolate(self.0, keys.len(), |low, high| select(keys, [low, high], &mut scratch).map(value_of))
        };
        column(frames.rows().map(|rows| &keys[rows]).map(quantile).collect())
    }
}

/// The keys of two ranks, which are equal or neighbours.
#[inline]
fn select(keys: &[i64], ranks: [usize; 2], scratch: &mut Vec<i64>) -> [i64; 2] {
    /// A high quantile of a short range is among this many, which one pass without a branch finds.
    const TOP: usize = 3;
    if keys.len() - ranks[0] <= TOP {
        let mut largest = [i64::MIN; TOP];
        for &key in keys {
            largest.iter_mut().fold(key, |key, held| key.min(std::mem::replace(held, key.max(*held))));
        }
        return ranks.map(|rank| largest[keys.len() - 1 - rank]);
    }
    keys.clone_into(scratch);
    let (_, &mut low, above) = scratch.select_nth_unstable(ranks[0]);
    [low, above.iter().copied().min().unwrap_or(low)]
}
