//! Replaces marker functions by nodes, before the optimiser can move them.

use std::sync::Arc;

use bifrons_engine::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, Filter, Join, JoinType, LogicalPlan};

use super::length;
use super::node::{Clause, ClauseNode};
use super::seasons::seasons;
use crate::calendar::Length;
use crate::syntax::{ASOF, EMIT_EMPTY, EMIT_WHEN};

pub(super) fn replace(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |plan| {
        let plan = match plan {
            LogicalPlan::Join(join) => asof(join)?,
            LogicalPlan::Filter(filter) => emit(filter)?,
            other => other,
        };
        Ok(Transformed::yes(seasons(plan)?))
    };
    Ok(plan.transform_up_with_subqueries(replace)?.data)
}

/// Takes a call of `marker` out of `conditions`, and gives its arguments.
fn take(conditions: &mut Vec<Expr>, marker: &str) -> Option<Vec<Expr>> {
    let is_marker = |value: &mut Expr| matches!(value, Expr::ScalarFunction(call) if call.name() == marker);
    match conditions.extract_if(.., is_marker).next()? {
        Expr::ScalarFunction(call) => Some(call.args),
        _ => None,
    }
}

fn asof(join: Join) -> Result<LogicalPlan> {
    let mut conditions = join.filter.clone().map(split_conjunction_owned).unwrap_or_default();
    if take(&mut conditions, ASOF).is_none() {
        return Ok(LogicalPlan::Join(join));
    }
    let clause = Clause::Asof { is_left: join.join_type == JoinType::Left };
    let inputs = [join.left, join.right].map(Arc::unwrap_or_clone).into();
    Ok(ClauseNode::new(clause, inputs, conditions, Vec::new())?.into_plan())
}

fn emit(filter: Filter) -> Result<LogicalPlan> {
    let mut conditions = split_conjunction_owned(filter.predicate.clone());
    let (empty, when) = (take(&mut conditions, EMIT_EMPTY), take(&mut conditions, EMIT_WHEN));
    if empty.is_none() && when.is_none() {
        return Ok(LogicalPlan::Filter(filter));
    }
    let LogicalPlan::Aggregate(aggregate) = &*filter.input else {
        return plan_err!("EMIT needs a GROUP BY with a window");
    };
    let mut plan = LogicalPlan::Aggregate(aggregate.clone());
    if let Some(arguments) = empty {
        let duration_ms =
            arguments.first().and_then(length).and_then(Length::ms).filter(|&duration_ms| duration_ms > 0);
        let duration_ms = duration_ms.ok_or_else(|| {
            plan_datafusion_err!("write EMIT EMPTY FOR INTERVAL '1' HOUR, or another interval")
        })?;
        plan = ClauseNode::new(Clause::EmitEmpty { duration_ms }, vec![plan], counts(aggregate), Vec::new())?
            .into_plan();
    }
    if let Some(condition) = when {
        plan = ClauseNode::new(Clause::EmitWhen, vec![plan], condition, Vec::new())?.into_plan();
    }
    conjunction(conditions)
        .into_iter()
        .try_fold(plan, |plan, rest| Ok(LogicalPlan::Filter(Filter::try_new(rest, Arc::new(plan))?)))
}

/// The columns of an aggregate that count.
fn counts(aggregate: &Aggregate) -> Vec<Expr> {
    let is_count = |call: &Expr| matches!(call.clone().unalias(), Expr::AggregateFunction(call) if call.func.name() == "count");
    let calls = aggregate.aggr_expr.iter().rev().zip(aggregate.schema.columns().into_iter().rev());
    calls.filter(|(call, _)| is_count(call)).map(|(_, column)| Expr::Column(column)).collect()
}
