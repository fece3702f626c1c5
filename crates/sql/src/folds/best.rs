//! `max_by` and `min_by`: the value in the row with the best rank. Of rows with equal ranks the larger value wins, so
//! that the result does not depend on their order.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{Float64Type, Int64Type};
use bifrons_engine::{AggregateFunction, Fold, Sweep};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Kind, array, float_of, rank_of};

pub(super) fn fold(kind: Kind, is_largest: bool) -> Arc<dyn AggregateFunction> {
    let flip = if is_largest { 0 } else { -1 };
    match kind {
        Kind::Text => Arc::new(Best::<Arc<str>> { flip, kind, value: PhantomData }),
        Kind::Integer | Kind::Float => Arc::new(Best::<i64> { flip, kind, value: PhantomData }),
    }
}

/// Its arguments are the value and the rank.
#[derive(Debug)]
struct Best<V> {
    flip: i64,
    kind: Kind,
    value: PhantomData<V>,
}

/// A value as a state holds it.
trait Value: Clone + Ord + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    fn reader(column: &ArrayRef) -> impl Fn(usize) -> Self;
    fn column(values: Vec<Option<Self>>, kind: Kind) -> ArrayRef;
}

impl Value for i64 {
    fn reader(column: &ArrayRef) -> impl Fn(usize) -> Self {
        let ranks = ranks(column);
        move |row| ranks[row]
    }

    fn column(values: Vec<Option<Self>>, kind: Kind) -> ArrayRef {
        let ranks = array::<Int64Type>(&values);
        if kind == Kind::Float { Arc::new(ranks.unary::<_, Float64Type>(float_of)) } else { Arc::new(ranks) }
    }
}

impl Value for Arc<str> {
    fn reader(column: &ArrayRef) -> impl Fn(usize) -> Self {
        let texts = column.as_string::<i32>();
        |row| texts.value(row).into()
    }

    fn column(values: Vec<Option<Self>>, _: Kind) -> ArrayRef {
        Arc::new(values.into_iter().collect::<StringArray>())
    }
}

/// Integers or floats, as integers in the same order.
fn ranks(numbers: &ArrayRef) -> ScalarBuffer<i64> {
    match numbers.as_primitive_opt::<Float64Type>() {
        Some(floats) => floats.values().iter().copied().map(rank_of).collect(),
        None => numbers.as_primitive::<Int64Type>().values().clone(),
    }
}

impl<V: Value> Fold for Best<V> {
    type State = Option<(i64, V)>;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        let (value, ranks) = (V::reader(&arguments[0]), ranks(&arguments[1]));
        let nulls = NullBuffer::union(arguments[0].nulls(), arguments[1].nulls());
        let add = |row: usize| {
            let (state, rank) = (&mut states[panes[row] as usize], ranks[row] ^ self.flip);
            if state.as_ref().is_none_or(|(best, _)| rank >= *best) {
                *state = state.take().max(Some((rank, value(row))));
            }
        };
        // The rank is mostly the time. Where the best rows come first, the others are never copied.
        let rows = (0..panes.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        if self.flip == 0 { rows.rev().for_each(add) } else { rows.for_each(add) }
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        if other > state {
            state.clone_from(other);
        }
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        V::column(sweep.fold(self, states, |best| Some(best.clone()?.1)), self.kind)
    }
}
