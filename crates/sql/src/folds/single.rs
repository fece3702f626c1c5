//! The aggregates of one argument.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use bifrons_engine::{Compensated, Fold, Moments, Sweep, codes};

use super::{Function, array, canonical, each_row, each_value, float_of, floats, rank_of};

#[derive(Debug)]
pub(super) struct Count;

impl Fold for Count {
    type State = i64;

    fn add(&self, states: &mut [i64], panes: &[u32], arguments: &[ArrayRef]) {
        each_row(states, panes, arguments.first(), |count, _| *count += 1);
    }

    #[inline]
    fn merge(&self, state: &mut i64, other: &i64) {
        *state += other;
    }

    fn finish(&self, states: &[i64], sweep: &Sweep) -> ArrayRef {
        Arc::new(Int64Array::from(sweep.fold(self, states, |&count| count)))
    }
}

#[derive(Debug)]
pub(super) struct CountDistinct;

impl Fold for CountDistinct {
    /// The [`codes`] of the values, of which some may repeat.
    type State = Vec<i128>;
    const BYTES_PER_ROW: usize = 4;

    fn add(&self, states: &mut [Vec<i128>], panes: &[u32], arguments: &[ArrayRef]) {
        let codes = codes(&arguments[0]).expect("values that can be counted can be keys");
        each_row(states, panes, arguments.first(), |known, row| {
            // Repeats go before the list grows, so it stays within a small multiple of the distinct values.
            if known.len() == known.capacity() && known.len() >= 16 {
                known.sort();
                known.dedup();
                known.reserve(known.len());
            }
            if known.last() != Some(&codes[row]) {
                known.push(codes[row]);
            }
        });
    }

    fn merge(&self, state: &mut Vec<i128>, other: &Vec<i128>) {
        state.extend_from_slice(other);
    }

    fn finish(&self, states: &[Vec<i128>], sweep: &Sweep) -> ArrayRef {
        let distinct = |sorted: &[i128]| sorted.chunk_by(i128::eq).count() as i64;
        Arc::new(Int64Array::from(sweep.sorted(states, i128::cmp, distinct)))
    }
}

#[derive(Debug)]
pub(super) struct Sum {
    pub(super) is_mean: bool,
}

impl Fold for Sum {
    type State = (Compensated, i64);

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        each_value::<Float64Type, _>(states, panes, arguments, |(sum, count), value| {
            sum.add(value);
            *count += 1;
        });
    }

    #[inline]
    fn merge(&self, (sum, count): &mut Self::State, other: &Self::State) {
        sum.merge(other.0);
        *count += other.1;
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        let divisor = |count: i64| if self.is_mean { count as f64 } else { 1.0 };
        floats(&sweep.fold(self, states, |&(sum, count)| (count > 0).then(|| sum.value() / divisor(count))))
    }
}

#[derive(Debug)]
pub(super) struct IntegerSum {
    pub(super) is_mean: bool,
}

impl Fold for IntegerSum {
    type State = (i128, i64);

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        each_value::<Int64Type, _>(states, panes, arguments, |state, value| {
            self.merge(state, &(value.into(), 1))
        });
    }

    #[inline]
    fn merge(&self, (sum, count): &mut Self::State, other: &Self::State) {
        (*sum, *count) = (*sum + other.0, *count + other.1);
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        if self.is_mean {
            // A wide integer takes far longer to become a float.
            let float =
                |sum: i128| i64::try_from(sum).map_or_else(|_| wide_float(sum), |narrow| narrow as f64);
            return floats(
                &sweep.fold(self, states, |&(sum, count)| (count > 0).then(|| float(sum) / count as f64)),
            );
        }
        let sums = sweep.fold(self, states, |&(sum, count)| (count > 0).then_some(sum));
        Arc::new(array::<Decimal128Type>(&sums).with_data_type(Function::IntegerSum.result()))
    }
}

#[cold]
#[inline(never)]
fn wide_float(value: i128) -> f64 {
    value as f64
}

/// The largest of some integers, whose bits are all flipped to find the smallest.
#[derive(Debug)]
pub(super) struct Extreme {
    pub(super) flip: i64,
    pub(super) is_float: bool,
}

impl Fold for Extreme {
    type State = Option<i64>;

    fn add(&self, states: &mut [Option<i64>], panes: &[u32], arguments: &[ArrayRef]) {
        let add = |state: &mut Option<i64>, rank: i64| self.merge(state, &Some(rank ^ self.flip));
        if self.is_float {
            each_value::<Float64Type, _>(states, panes, arguments, |state, value| add(state, rank_of(value)));
        } else {
            each_value::<Int64Type, _>(states, panes, arguments, add);
        }
    }

    #[inline]
    fn merge(&self, state: &mut Option<i64>, other: &Option<i64>) {
        *state = (*state).max(*other);
    }

    fn finish(&self, states: &[Option<i64>], sweep: &Sweep) -> ArrayRef {
        let ranks = array::<Int64Type>(&sweep.fold(self, states, |state| state.map(|rank| rank ^ self.flip)));
        match self.is_float {
            true => Arc::new(ranks.unary::<_, Float64Type>(float_of)),
            false => Arc::new(ranks),
        }
    }
}

/// The text that compares so with all others.
#[derive(Debug)]
pub(super) struct TextExtreme(pub(super) Ordering);

impl TextExtreme {
    fn beats(&self, text: &str, state: &Option<Arc<str>>) -> bool {
        state.as_deref().is_none_or(|best| text.cmp(best) == self.0)
    }
}

impl Fold for TextExtreme {
    type State = Option<Arc<str>>;

    fn add(&self, states: &mut [Self::State], panes: &[u32], arguments: &[ArrayRef]) {
        let texts = arguments[0].as_string::<i32>();
        each_row(states, panes, arguments.first(), |state, row| {
            if self.beats(texts.value(row), state) {
                *state = Some(texts.value(row).into());
            }
        });
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        if other.as_deref().is_some_and(|text| self.beats(text, state)) {
            state.clone_from(other);
        }
    }

    fn finish(&self, states: &[Self::State], sweep: &Sweep) -> ArrayRef {
        Arc::new(sweep.fold(self, states, Clone::clone).into_iter().collect::<StringArray>())
    }
}

#[derive(Debug)]
pub(super) struct Spread {
    pub(super) is_root: bool,
    pub(super) is_sample: bool,
}

impl Fold for Spread {
    type State = Moments;

    fn add(&self, states: &mut [Moments], panes: &[u32], arguments: &[ArrayRef]) {
        each_value::<Float64Type, _>(states, panes, arguments, |state, value| {
            self.merge(state, &Moments::of(value))
        });
    }

    #[inline]
    fn merge(&self, state: &mut Moments, other: &Moments) {
        state.merge(other);
    }

    fn finish(&self, states: &[Moments], sweep: &Sweep) -> ArrayRef {
        floats(&sweep.fold(self, states, |moments| {
            let freedom = moments.count - f64::from(self.is_sample);
            let variance = (freedom > 0.0).then(|| moments.squares / freedom)?;
            Some(if self.is_root { variance.sqrt() } else { variance })
        }))
    }
}

#[derive(Debug)]
pub(super) struct Quantile(pub(super) f64);

impl Fold for Quantile {
    type State = Vec<f64>;
    const BYTES_PER_ROW: usize = size_of::<f64>();

    fn add(&self, states: &mut [Vec<f64>], panes: &[u32], arguments: &[ArrayRef]) {
        each_value::<Float64Type, _>(states, panes, arguments, |values, value| values.push(canonical(value)));
    }

    fn merge(&self, state: &mut Vec<f64>, other: &Vec<f64>) {
        state.extend_from_slice(other);
    }

    fn finish(&self, states: &[Vec<f64>], sweep: &Sweep) -> ArrayRef {
        floats(&sweep.around(self.0, states, f64::total_cmp, |sorted| {
            let rank = self.0 * sorted.len().checked_sub(1)? as f64;
            let (lower, upper) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            Some(if lower == upper { lower } else { lower + rank.fract() * (upper - lower) })
        }))
    }
}
