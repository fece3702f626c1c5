//! The aggregates of SPARQL and Janus-QL, as states that merge.
//!
//! No result depends on the order in which rows arrive, so a live query and its backtest agree. `COUNT` and
//! `SAMPLE` pass over unbound values. For the others an unbound or unfit value makes the result unbound.

mod choice;
mod moments;
mod sorted;
mod sum;

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use bifrons_engine::{AggregateFunction, Fold, Result, Sweep};
use bifrons_term::{Lexicon, Term, column};
use oxrdf::Literal;
use serde::{Deserialize, Serialize};

use crate::language::{json, unreadable};

/// The description of an aggregate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Aggregate {
    /// Of the rows, or of the bound values of its argument.
    Count,
    Sum,
    Avg,
    Min,
    Max,
    Sample,
    /// With this separator.
    GroupConcat(String),
    Variance,
    Stddev,
    Quantile(f64),
    /// Of its first argument over its second, the event time.
    Slope,
    /// Its first argument where its second, the event time, is latest.
    Last,
    /// That latest time.
    LastTime,
}

impl Aggregate {
    pub(crate) fn parse(description: &str) -> Result<Self> {
        let quoted = if description.starts_with('{') { description.to_owned() } else { json(&description) };
        serde_json::from_str(&quoted).map_err(unreadable)
    }

    /// Whether a repeated value changes the result.
    pub(crate) fn counts_repeats(&self) -> bool {
        !matches!(self, Self::Min | Self::Max | Self::Sample | Self::Last | Self::LastTime)
    }

    pub(crate) fn needs_time(&self) -> bool {
        matches!(self, Self::Slope | Self::Last | Self::LastTime)
    }

    /// The result for no rows.
    pub(crate) fn of_nothing(&self) -> Option<Literal> {
        match self {
            Self::Count | Self::Sum | Self::Avg => Some(0.into()),
            Self::GroupConcat(_) => Some("".into()),
            _ => None,
        }
    }

    pub(crate) fn function(self, lexicon: Arc<Lexicon>) -> Arc<dyn AggregateFunction> {
        match self {
            Self::Count => Arc::new(Count),
            Self::Sum | Self::Avg => Arc::new(sum::Sum { mean: self == Self::Avg, lexicon }),
            Self::Min | Self::Max | Self::Sample => Arc::new(choice::Extreme {
                largest: self == Self::Max,
                strict: self != Self::Sample,
                lexicon,
            }),
            Self::Last | Self::LastTime => Arc::new(choice::Last { time: self == Self::LastTime, lexicon }),
            Self::GroupConcat(separator) => Arc::new(sorted::Concat { separator, lexicon }),
            Self::Quantile(fraction) => Arc::new(sorted::Quantile { fraction, lexicon }),
            Self::Variance | Self::Stddev => {
                Arc::new(moments::Spread { root: self == Self::Stddev, lexicon })
            }
            Self::Slope => Arc::new(moments::Slope { lexicon }),
        }
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(json(self).trim_matches('"'))
    }
}

/// A term as a float. What is no number becomes NaN.
#[inline]
pub(crate) fn float(id: i128, lexicon: &Lexicon) -> f64 {
    lexicon.number(Term(id)).map_or(f64::NAN, |number| number.to_f64())
}

/// A statistic as a term. NaN means that it is undefined.
pub(crate) fn statistic(value: f64) -> i128 {
    if value.is_nan() { Term::UNBOUND.0 } else { Term::double(value).0 }
}

#[derive(Debug)]
struct Count;

impl Fold for Count {
    type State = i64;

    fn add(&self, states: &mut [i64], panes: &[u32], arguments: &[ArrayRef]) {
        match arguments.first().and_then(|values| values.logical_nulls()) {
            Some(bound) => bound.valid_indices().for_each(|row| states[panes[row] as usize] += 1),
            None => panes.iter().for_each(|&pane| states[pane as usize] += 1),
        }
    }

    #[inline]
    fn merge(&self, state: &mut i64, other: &i64) {
        *state += other;
    }

    fn finish(&self, states: &[i64], sweep: &Sweep) -> ArrayRef {
        column::from_terms(sweep.fold(self, states, |&count| Term::integer(count).0))
    }
}
