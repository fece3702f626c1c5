//! The aggregates behind both the range functions and the aggregation operators.
//!
//! A plan names each by plain words and numbers, such as `quantile 0.99`. The first argument is the value, and
//! the second, for those that need it, the sample's time. A null result means that there is no sample.

mod counter;
mod ends;
mod quantile;
mod statistics;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Float64Type, TimestampMillisecondType};
use bifrons_engine::AggregateFunction;
use serde::{Deserialize, Serialize};

use self::counter::{Extrapolated, Jumps};
use self::ends::Ends;
pub(crate) use self::quantile::of_sorted;
use self::quantile::{Quantile, Sorted};
use self::statistics::{Count, Extreme, Line, Mean, Spread, Sum};

/// The aggregate of this description.
pub(crate) fn named(description: &str) -> Option<Arc<dyn AggregateFunction>> {
    let extrapolated = |is_counter, is_per_second, range_ms: &str, side, time| {
        let (range_ms, end) = (range_ms.parse().ok()?, End::parse(side, time)?);
        let divisor = if is_per_second { seconds_between(0, range_ms) } else { 1.0 };
        Some(Extrapolated { is_counter, divisor, range_ms, end })
    };
    Some(match *description.split(' ').collect::<Vec<_>>() {
        ["count"] => Arc::new(Count),
        ["sum"] => Arc::new(Sum),
        ["avg"] => Arc::new(Mean),
        ["min"] => Arc::new(Extreme::<false>),
        ["max"] => Arc::new(Extreme::<true>),
        ["stdvar"] => Arc::new(Spread { is_root: false }),
        ["stddev"] => Arc::new(Spread { is_root: true }),
        ["deriv"] => Arc::new(Line { level_at: None }),
        ["trend", side, time] => Arc::new(Line { level_at: Some(End::parse(side, time)?) }),
        ["quantile", fraction] => Arc::new(Quantile(fraction.parse().ok()?)),
        ["sorted"] => Arc::new(Sorted),
        ["first"] => Arc::new(Ends::First),
        ["last"] => Arc::new(Ends::Last),
        ["timestamp"] => Arc::new(Ends::LastTime),
        ["irate"] => Arc::new(Ends::LastRate),
        ["idelta"] => Arc::new(Ends::LastChange),
        ["changes"] => Arc::new(Jumps::Changes),
        ["resets"] => Arc::new(Jumps::Resets),
        ["rate", range_ms, side, time] => Arc::new(extrapolated(true, true, range_ms, side, time)?),
        ["increase", range_ms, side, time] => Arc::new(extrapolated(true, false, range_ms, side, time)?),
        ["delta", range_ms, side, time] => Arc::new(extrapolated(false, false, range_ms, side, time)?),
        _ => return None,
    })
}

/// Where a range ends, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    /// This long before each instant.
    Offset(i64),
    At(i64),
}

impl End {
    fn parse(side: &str, time: &str) -> Option<Self> {
        match side {
            "offset" => time.parse().ok().map(Self::Offset),
            "at" => time.parse().ok().map(Self::At),
            _ => None,
        }
    }

    fn moves(self) -> bool {
        matches!(self, Self::Offset(_))
    }

    /// The end for the stretch of this index, given the instants of all, which are known only if it moves.
    #[inline]
    fn of(self, instants: &[i64], stretch: usize) -> i64 {
        match self {
            Self::Offset(offset_ms) => instants[stretch].saturating_sub(offset_ms),
            Self::At(time) => time,
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offset(offset_ms) => write!(out, "offset {offset_ms}"),
            Self::At(time) => write!(out, "at {time}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Sample {
    time: i64,
    value: f64,
}

/// The arguments of a function of values and times.
#[derive(Clone, Copy)]
struct Samples<'a> {
    values: &'a [f64],
    times: &'a [i64],
}

impl<'a> Samples<'a> {
    fn of(arguments: &'a [ArrayRef]) -> Self {
        Self {
            values: values(arguments),
            times: arguments[1].as_primitive::<TimestampMillisecondType>().values(),
        }
    }

    #[inline]
    fn get(self, row: usize) -> Sample {
        Sample { time: self.times[row], value: self.values[row] }
    }
}

fn values(arguments: &[ArrayRef]) -> &[f64] {
    arguments[0].as_primitive::<Float64Type>().values()
}

/// Adds each value to the state of its pane.
#[inline]
fn add_each<S>(states: &mut [S], panes: &[u32], arguments: &[ArrayRef], add: impl Fn(&mut S, f64)) {
    panes.iter().zip(values(arguments)).for_each(|(&pane, &value)| add(&mut states[pane as usize], value));
}

#[inline]
fn seconds_between(earlier: i64, later: i64) -> f64 {
    later.saturating_sub(earlier) as f64 / 1e3
}

fn column(values: Vec<f64>) -> ArrayRef {
    Arc::new(Float64Array::from(values))
}

/// The column of results, of which the stale marker stands for none.
fn column_with_gaps(values: Vec<f64>) -> ArrayRef {
    let present = BooleanBuffer::collect_bool(values.len(), |row| !bifrons_metrics::is_stale(values[row]));
    Arc::new(Float64Array::new(values.into(), Some(NullBuffer::new(present))))
}
