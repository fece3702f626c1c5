//! The streaming clauses as nodes of a logical plan, which tell the optimiser what it may move past them.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use bifrons_engine::{Result, Statistic};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::calendar::Hop;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Shape {
    Hop(Hop),
    Session { gap_ms: i64 },
}

/// What a node does, and with which expressions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Clause {
    /// Adds `window_start` and `window_end`. It has the time, and then the keys of a session.
    Windows(Shape),
    /// It has the condition.
    Asof { is_left: bool },
    /// It has the condition.
    EmitWhen,
    /// It has the counts among the aggregates.
    EmitEmpty { duration_ms: i64 },
    /// Adds the statistics. It has the aggregate.
    Seasonal { period_ms: i64, periods: usize, zone: Option<String>, statistics: Vec<Statistic> },
}

/// Its columns are those of its inputs, and then the added ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClauseNode {
    pub(crate) clause: Clause,
    pub(crate) inputs: Vec<LogicalPlan>,
    pub(crate) expressions: Vec<Expr>,
    pub(super) added: Vec<FieldRef>,
    schema: DFSchemaRef,
}

impl ClauseNode {
    pub(super) fn new(
        clause: Clause,
        inputs: Vec<LogicalPlan>,
        expressions: Vec<Expr>,
        added: Vec<FieldRef>,
    ) -> Result<Self> {
        let may_be_null = |input: usize| match clause {
            Clause::Asof { is_left } => is_left && input == 1,
            _ => matches!(clause, Clause::EmitEmpty { .. }),
        };
        let mut fields = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let own = |field: &FieldRef| {
                Arc::new(Field::clone(field).with_nullable(field.is_nullable() || may_be_null(index)))
            };
            fields.extend(input.schema().iter().map(|(table, field)| (table.cloned(), own(field))));
        }
        fields.extend(added.iter().map(|field| (None, Arc::clone(field))));
        let schema = Arc::new(DFSchema::new_with_metadata(fields, HashMap::new())?);
        Ok(Self {
            clause,
            inputs,
            expressions: expressions.into_iter().map(Expr::unalias).collect(),
            added,
            schema,
        })
    }

    pub(crate) fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    pub(super) fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }
}

impl PartialOrd for ClauseNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.clause, &self.inputs, &self.expressions)
            .partial_cmp(&(&other.clause, &other.inputs, &other.expressions))
            .filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for ClauseNode {
    fn name(&self) -> &str {
        "Clause"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.expressions.clone()
    }

    /// A hop treats each row by itself, so a filter on the row's own columns can come first.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let is_hop = matches!(self.clause, Clause::Windows(Shape::Hop(_)));
        let fields = if is_hop { &self.added[..] } else { self.schema.fields() };
        fields.iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}", self.clause)
    }

    fn with_exprs_and_inputs(&self, expressions: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(self.clause.clone(), inputs, expressions, self.added.clone())
    }

    /// The clauses over an aggregate need all of its keys.
    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let (needs_all, mut first) = (!matches!(self.clause, Clause::Windows(_) | Clause::Asof { .. }), 0);
        let needed = |input: &LogicalPlan| {
            let count = input.schema().fields().len();
            first += count;
            (0..count).filter(|index| needs_all || wanted.contains(&(first - count + index))).collect()
        };
        Some(self.inputs.iter().map(needed).collect())
    }
}
