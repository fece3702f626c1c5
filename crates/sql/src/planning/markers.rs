//! Replaces marker functions by nodes, before the optimiser can move them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bifrons_engine::{Result, Statistic, column};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, Filter, Join, JoinType, LogicalPlan, cast};

use super::node::{Clause, ClauseNode};
use super::{constant, length};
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

/// Has the input of a node compute the `usual` and `unusual` that the node calls.
fn seasons(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut calls = Vec::new();
    let names = NamePreserver::new(&plan);
    let plan = plan
        .map_expressions(|whole| {
            let name = names.save(&whole);
            let own = whole.transform_up(|value| match &value {
                Expr::ScalarFunction(call) if let Some(statistic) = Statistic::named(call.name()) => {
                    let name = value.schema_name().to_string();
                    calls.push((name.clone(), statistic, call.args.clone()));
                    Ok(Transformed::yes(column(&name)))
                }
                _ => Ok(Transformed::no(value)),
            })?;
            Ok(own.update_data(|value| name.restore(value)))
        })?
        .data;
    if calls.is_empty() {
        return Ok(plan);
    } else if !matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Filter(_)) {
        return plan_err!(
            "usual and unusual belong in SELECT or HAVING; give one a name there to use it elsewhere"
        );
    }
    let add = |input| {
        calls
            .iter()
            .try_fold(input, |input, (name, statistic, arguments)| season(input, name, *statistic, arguments))
    };
    plan.map_children(|input| add(input).map(Transformed::yes))?.data.recompute_schema()
}

/// Adds a statistic beneath the filters of `plan`, since earlier periods count whether they passed those or not.
fn season(plan: LogicalPlan, name: &str, statistic: Statistic, arguments: &[Expr]) -> Result<LogicalPlan> {
    if plan.schema().has_column_with_unqualified_name(name) {
        return Ok(plan);
    } else if let LogicalPlan::Filter(_) = plan {
        return Ok(plan
            .map_children(|input| season(input, name, statistic, arguments).map(Transformed::yes))?
            .data);
    }
    let parse = || {
        let [value, period, periods, zone @ ..] = arguments else { return None };
        let ScalarValue::Int64(Some(periods)) = constant(periods)? else { return None };
        let zone = match zone {
            [] => None,
            [zone] => Some(constant(zone)?.try_as_str()??.to_owned()),
            _ => return None,
        };
        Some((cast(value.clone(), DataType::Float64), length(period)?.ms()?, periods.try_into().ok()?, zone))
    };
    let (value, period_ms, periods, zone) = parse().ok_or_else(|| {
        plan_datafusion_err!(
            "write usual(aggregate, INTERVAL '7' DAY, 8), with the period, their number and perhaps a zone"
        )
    })?;
    let clause = |statistics| Clause::Seasonal { period_ms, periods, zone: zone.clone(), statistics };
    let (mut statistics, mut added, mut inputs) = (Vec::new(), Vec::new(), vec![plan.clone()]);
    // The statistics of one season share their work.
    if let Some(node @ ClauseNode { clause: Clause::Seasonal { statistics: known, .. }, .. }) =
        ClauseNode::of(&plan)
        && node.clause == clause(known.clone())
        && node.expressions[0] == value
    {
        (statistics, added, inputs) = (known.clone(), node.added.clone(), node.inputs.clone());
    }
    statistics.push(statistic);
    added.push(Arc::new(Field::new(name, DataType::Float64, true)));
    Ok(ClauseNode::new(clause(statistics), inputs, vec![value], added)?.into_plan())
}
