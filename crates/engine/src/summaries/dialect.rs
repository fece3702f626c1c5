//! What the planner must know of a language in order to sketch and store its aggregates.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::instants::Span;
use crate::node::Scan;

/// What an aggregate function computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// The number of rows, or of those whose first argument is not null.
    Count,
    /// The number of distinct values of its first argument.
    Distinct,
    /// The sum of its first argument.
    Sum,
    /// A quantile of its first argument, interpolated. Its state is the same for every fraction.
    Quantile(f64, NotANumber),
    /// Anything else whose state has a fixed size.
    Accumulator,
    /// Anything else.
    Opaque,
}

/// What a NaN does to a quantile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NotANumber {
    /// It sorts before all numbers.
    First,
    /// It sorts after them.
    Last,
    /// It makes the result NaN.
    Spoils,
}

/// The rows of each group with the largest weights.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Ranking {
    /// How many.
    pub count: usize,
    /// The columns that form the groups.
    pub groups: Vec<String>,
    /// The column of weights.
    pub weight: String,
}

/// A scan in the form that serves the most queries.
pub struct Opened {
    /// A scan of the same events or more, whose values can be [exported](Dialect::export).
    pub scan: Scan,
    /// Its columns: the original's, and then any that `predicates` need.
    pub fields: Vec<FieldRef>,
    /// What each of them holds, in words that are the same in every query.
    pub contents: Vec<String>,
    /// Which events it reads, likewise.
    pub selection: String,
    /// What the original's events satisfy besides. Each is about one column.
    pub predicates: Vec<Expr>,
    /// The only event times that the original reads, whatever its window.
    pub times: Span,
}

impl Opened {
    /// A scan as it is, whose columns hold what their names say.
    pub fn unchanged(scan: Scan, fields: &[FieldRef]) -> Self {
        Self {
            fields: fields.to_vec(),
            contents: fields.iter().map(|field| field.name().clone()).collect(),
            selection: scan.source.clone(),
            predicates: Vec::new(),
            times: Span::ALWAYS,
            scan,
        }
    }
}

/// The defaults suit a language whose values are plain Arrow, and of whose functions nothing is known.
pub trait Dialect: Debug + Send + Sync {
    /// What the function of a [`Call`](crate::Call) computes.
    fn meaning(&self, _function: &str) -> Meaning {
        Meaning::Opaque
    }

    /// Whether the scalar function of this name keeps the order of its one argument.
    fn keeps_order(&self, _function: &str) -> bool {
        false
    }

    /// What a [`Custom`](crate::Custom) step picks from its first input, if it is a top-k, and how a row's group is
    /// computed. `parameter` describes its second input, if that is a table. No two rows of the first are alike.
    fn ranking(&self, _description: &str, _parameter: Option<&str>) -> Option<(Ranking, Expr)> {
        None
    }

    /// Opens a scan. It may only be widened, with `predicates` to make up for that, if `may_widen` says so.
    fn open(&self, scan: &Scan, fields: &[FieldRef], _may_widen: bool) -> Result<Opened> {
        Ok(Opened::unchanged(scan.clone(), fields))
    }

    /// A column as floats. A null is passed over.
    fn floats(&self, column: &ArrayRef) -> Result<Float64Array> {
        Ok(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
    }

    /// Floats as a result of this type. Counts are whole.
    fn results(&self, floats: Float64Array, _are_counts: bool, data_type: &DataType) -> Result<ArrayRef> {
        Ok(cast(&floats, data_type)?)
    }

    /// Whether a value is the same in every process, as a number or a text is and an id may not be.
    fn has_plain_values(&self) -> bool {
        true
    }

    /// A flat column in a form that any process can [`import`](Self::import), unless it has none.
    fn export(&self, column: &ArrayRef) -> Option<ArrayRef> {
        Some(Arc::clone(column))
    }

    /// The values that were exported.
    fn import(&self, column: &ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::clone(column))
    }
}

#[derive(Debug)]
pub(crate) struct Plain;

impl Dialect for Plain {}
