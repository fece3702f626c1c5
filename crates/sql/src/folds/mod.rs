//! The aggregates whose states merge, so that they can be kept in panes. DataFusion computes any other.
//!
//! All pass over nulls, and all but the counts are null without a value. NaN is larger than any number.

mod best;

use std::cmp::Ordering;
use std::fmt::{self, Debug};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use bifrons_engine::{AggregateFunction, Compensated, Error, Fold, Moments, Sweep, codes};

use crate::language::unreadable;

/// An aggregate. Its argument is a `Float64`, unless its name says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    IntegerSum,
    IntegerAvg,
    IntegerMin,
    IntegerMax,
    TextMin,
    TextMax,
    Spread {
        is_root: bool,
        is_sample: bool,
    },
    /// Between the two nearest values.
    Quantile(f64),
    /// The value in the row whose second argument, an integer or a float, is the largest or the smallest.
    Best {
        value: Kind,
        is_largest: bool,
    },
}

/// The types that values are brought to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Integer,
    Float,
    Text,
}

impl Kind {
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Text => DataType::Utf8,
        }
    }
}

impl Function {
    const NAMED: [(&str, Self); 22] = [
        ("count", Self::Count),
        ("count distinct", Self::CountDistinct),
        ("sum", Self::Sum),
        ("avg", Self::Avg),
        ("min", Self::Min),
        ("max", Self::Max),
        ("integer sum", Self::IntegerSum),
        ("integer avg", Self::IntegerAvg),
        ("integer min", Self::IntegerMin),
        ("integer max", Self::IntegerMax),
        ("text min", Self::TextMin),
        ("text max", Self::TextMax),
        ("var", Self::Spread { is_root: false, is_sample: true }),
        ("var_pop", Self::Spread { is_root: false, is_sample: false }),
        ("stddev", Self::Spread { is_root: true, is_sample: true }),
        ("stddev_pop", Self::Spread { is_root: true, is_sample: false }),
        ("min_by", Self::Best { value: Kind::Float, is_largest: false }),
        ("max_by", Self::Best { value: Kind::Float, is_largest: true }),
        ("integer min_by", Self::Best { value: Kind::Integer, is_largest: false }),
        ("integer max_by", Self::Best { value: Kind::Integer, is_largest: true }),
        ("text min_by", Self::Best { value: Kind::Text, is_largest: false }),
        ("text max_by", Self::Best { value: Kind::Text, is_largest: true }),
    ];

    pub(crate) fn is_count(self) -> bool {
        matches!(self, Self::Count | Self::CountDistinct)
    }

    /// The type of its argument, unless any will do.
    pub(crate) fn argument(self) -> Option<DataType> {
        match self {
            Self::Count | Self::CountDistinct => None,
            Self::IntegerSum | Self::IntegerAvg | Self::IntegerMin | Self::IntegerMax => {
                Some(DataType::Int64)
            }
            Self::TextMin | Self::TextMax => Some(DataType::Utf8),
            Self::Best { value, .. } => Some(value.data_type()),
            _ => Some(DataType::Float64),
        }
    }

    /// A sum of integers is wider than they are, so that the cast after it can report an overflow.
    pub(crate) fn result(self) -> DataType {
        match self {
            Self::IntegerSum => DataType::Decimal128(38, 0),
            Self::IntegerAvg => DataType::Float64,
            _ => self.argument().unwrap_or(DataType::Int64),
        }
    }

    pub(crate) fn fold(self) -> Arc<dyn AggregateFunction> {
        match self {
            Self::Count => Arc::new(Count),
            Self::CountDistinct => Arc::new(CountDistinct),
            Self::Sum | Self::Avg => Arc::new(Sum { is_mean: self == Self::Avg }),
            Self::IntegerSum | Self::IntegerAvg => Arc::new(IntegerSum { is_mean: self == Self::IntegerAvg }),
            Self::Min | Self::Max | Self::IntegerMin | Self::IntegerMax => Arc::new(Extreme {
                flip: if matches!(self, Self::Min | Self::IntegerMin) { -1 } else { 0 },
                is_float: matches!(self, Self::Min | Self::Max),
            }),
            Self::TextMin => Arc::new(TextExtreme(Ordering::Less)),
            Self::TextMax => Arc::new(TextExtreme(Ordering::Greater)),
            Self::Spread { is_root, is_sample } => Arc::new(Spread { is_root, is_sample }),
            Self::Quantile(fraction) => Arc::new(Quantile(fraction)),
            Self::Best { value, is_largest } => best::fold(value, is_largest),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quantile(fraction) => write!(out, "quantile {fraction}"),
            _ => Self::NAMED
                .iter()
                .filter(|(_, own)| own == self)
                .try_for_each(|(name, _)| out.write_str(name)),
        }
    }
}

impl FromStr for Function {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = Self::NAMED.into_iter().find(|(name, _)| *name == text).map(|(_, function)| function);
        let quantile = || text.strip_prefix("quantile ")?.parse().ok().map(Self::Quantile);
        named.or_else(quantile).ok_or_else(|| unreadable(text))
    }
}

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

#[derive(Debug)]
struct Count;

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
struct CountDistinct;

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
struct Sum {
    is_mean: bool,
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
struct IntegerSum {
    is_mean: bool,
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
struct Extreme {
    flip: i64,
    is_float: bool,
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
struct TextExtreme(Ordering);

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
struct Spread {
    is_root: bool,
    is_sample: bool,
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
struct Quantile(f64);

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
