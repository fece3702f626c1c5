//! The front end for PromQL, as Prometheus 3 defines it for float samples: from text to an engine [`Plan`].
//!
//! An instant vector is a relation of `series`, a number that stands for its labels, and `value`. A scalar is one
//! whose only series has no labels. A selector is a scan, and range functions and aggregations are aggregates of
//! the engine's. Labels are looked at once for each series, and never for a sample or a step.
//!
//! Plans are made and run recursively, so the deepest queries need the large stacks of the library's threads.

mod answer;
mod dialect;
mod folds;
mod formulas;
mod kernel;
mod language;
mod lower;
mod operators;
mod registry;
mod relabel;
mod source;
mod syntax;
mod vector;

use std::sync::Arc;

use bifrons_diagnostic::QueryError;
use bifrons_engine::{CompileError, Plan};
use bifrons_metrics::Matcher;

pub use crate::answer::{Answer, Series, Value};
pub use crate::language::Promql;
pub use crate::syntax::Type;
use crate::syntax::{Expression, Form};

/// The column of a continuous query's rows that names the series, as in `up{job="api"}`.
pub const LABELS: &str = "labels";
/// The column that has its value.
pub const VALUE: &str = "value";

/// An expression whose syntax and types are sound.
#[derive(Clone, Debug)]
pub struct Query {
    text: String,
    expression: Expression,
}

impl Query {
    /// What it gives at an instant.
    pub fn gives(&self) -> Type {
        self.expression.gives
    }

    /// The matchers of each of its selectors.
    pub fn selectors(&self) -> Vec<&[Matcher]> {
        let selectors = self.expression.parts().filter_map(|part| match &part.form {
            Form::Selector { matchers, .. } => Some(&matchers[..]),
            _ => None,
        });
        selectors.collect()
    }
}

/// Reads an expression.
pub fn parse(text: &str) -> Result<Query, QueryError> {
    Ok(Query { expression: syntax::expression(text)?, text: text.to_owned() })
}

/// Reads a selector alone, such as `up{job="api"}`.
pub fn selector(text: &str) -> Result<Vec<Matcher>, QueryError> {
    syntax::matchers(text)
}

/// Reads a duration alone, such as `1h30m` or a number of seconds, as milliseconds.
pub fn duration(text: &str) -> Option<i64> {
    syntax::duration_ms(text).ok()
}

/// When a query is evaluated, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Once, for an [answer](Compiled::answer) of any type.
    Instant(i64),
    /// From a start to an end, for an answer that is a [matrix](Value::Matrix).
    Range {
        /// The first instant.
        start_ms: i64,
        /// No instant is later.
        end_ms: i64,
        /// From one instant to the next.
        step_ms: i64,
    },
    /// At each multiple of a step, as a [plan](Compiled::plan) with the rows `window_end`, [`LABELS`] and [`VALUE`].
    Every {
        /// From one instant to the next.
        step_ms: i64,
    },
}

/// What a query does not say itself.
#[derive(Clone, Debug)]
pub struct Options {
    /// The metric streams that its selectors read.
    pub streams: Vec<String>,
    /// When it is evaluated.
    pub timing: Timing,
    /// How old a sample may be for an instant selector to see it.
    pub lookback_ms: i64,
}

impl Options {
    /// With Prometheus's lookback of five minutes.
    pub fn new(streams: Vec<String>, timing: Timing) -> Self {
        Self { streams, timing, lookback_ms: 300_000 }
    }
}

/// A query that is ready to be evaluated over any snapshot.
#[derive(Clone, Debug)]
pub struct Compiled {
    plan: Plan,
    language: Arc<Promql>,
    timing: Timing,
    gives: Type,
    /// The value of a query that is a string.
    string: Option<String>,
    /// Remarks that apply only if the answer has any series.
    hints: Vec<String>,
}

impl Compiled {
    /// The plan. Its rows are meant for users only under [`Timing::Every`].
    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

/// Makes the plan of `query`.
pub fn compile(query: &Query, options: &Options) -> Result<Compiled, CompileError> {
    lower::query(query, options)
}

/// The operators of a plan from [`compile`], in words.
pub fn describe(plan: &Plan) -> String {
    plan.describe(&|scan| format!("{} in {}", scan.source, scan.stream))
}
