//! The aggregates whose states merge, so that they can be kept in panes. DataFusion computes any other.
//!
//! All pass over nulls, and all but the counts are null without a value. NaN is larger than any number.

mod best;
mod function;
mod pairs;
mod single;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Float64Type;

pub(crate) use self::function::{Function, Kind};

/// Calls `add` with the state and the number of each row that is not null.
#[inline(always)]
fn each_row<S>(
    states: &mut [S],
    panes: &[u32],
    column: Option<&ArrayRef>,
    mut add: impl FnMut(&mut S, usize),
) {
    match column.and_then(|column| column.logical_nulls()).filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => nulls.valid_indices().for_each(|row| add(&mut states[panes[row] as usize], row)),
        None => panes.iter().enumerate().for_each(|(row, &pane)| add(&mut states[pane as usize], row)),
    }
}

/// The same with its value.
#[inline(always)]
fn each_value<T: ArrowPrimitiveType, S>(
    states: &mut [S],
    panes: &[u32],
    arguments: &[ArrayRef],
    mut add: impl FnMut(&mut S, T::Native),
) {
    let values = &arguments[0].as_primitive::<T>().values()[..panes.len()];
    each_row(states, panes, arguments.first(), |state, row| add(state, values[row]));
}

fn array<T: ArrowPrimitiveType>(results: &[Option<T::Native>]) -> PrimitiveArray<T> {
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(results.len(), |row| results[row].is_some()));
    let values = results.iter().map(|result| result.unwrap_or_default()).collect();
    PrimitiveArray::new(values, Some(nulls).filter(|nulls| nulls.null_count() > 0))
}

fn floats(results: &[Option<f64>]) -> ArrayRef {
    Arc::new(array::<Float64Type>(results))
}

/// A float as an integer with the same order.
#[inline(always)]
fn rank_of(value: f64) -> i64 {
    mirrored(canonical(value).to_bits().cast_signed())
}

#[inline(always)]
fn float_of(rank: i64) -> f64 {
    f64::from_bits(mirrored(rank).cast_unsigned())
}

/// The bits of negative floats count the other way.
#[inline(always)]
fn mirrored(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

/// The one NaN that sorts last.
#[inline(always)]
fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN.abs() } else { value }
}
