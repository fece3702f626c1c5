//! Makes nodes of the calls of `usual` and its kin.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bifrons_engine::{Result, Statistic, column};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, cast};

use super::node::{Clause, ClauseNode, Shape};
use super::{constant, length};

/// Has the input of a node compute the `usual` and `unusual` that the node calls.
pub(super) fn seasons(plan: LogicalPlan) -> Result<LogicalPlan> {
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
            [] => zone_of_windows(&plan),
            [zone] => Some(constant(zone)?.try_as_str()??.to_owned()),
            _ => return None,
        };
        Some((cast(value.clone(), DataType::Float64), length(period)?.ms()?, periods.try_into().ok()?, zone))
    };
    let (value, period_ms, periods, zone) = parse().ok_or_else(|| {
        let function = name.split('(').next().unwrap_or_default();
        plan_datafusion_err!(
            "write {function}(aggregate, INTERVAL '7' DAY, 8), with the period, their number and perhaps a zone"
        )
    })?;
    if hides_history(&plan) {
        return plan_err!(
            "a lower bound on the time in WHERE hides the earlier periods too; write HAVING window_end > …, \
             or to leave that history out on purpose, filter in a subquery"
        );
    }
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

/// The zone whose clocks the outermost windows follow.
fn zone_of_windows(plan: &LogicalPlan) -> Option<String> {
    let mut zone = None;
    let find = |node: &LogicalPlan| match ClauseNode::of(node).map(|node| &node.clause) {
        Some(Clause::Windows(Shape::Hop(hop))) => {
            zone.clone_from(&hop.zone);
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply(find).ok().and(zone)
}

/// Whether the `WHERE` of these groups has a constant lower bound on a time.
fn hides_history(groups: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(aggregate) = groups else {
        return ClauseNode::of(groups).is_some_and(|node| hides_history(&node.inputs[0]));
    };
    let LogicalPlan::Filter(filter) = &*aggregate.input else { return false };
    split_conjunction(&filter.predicate).into_iter().any(|condition| {
        let (later, earlier) = match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => (left, right),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => (right, left),
            Expr::Between(Between { expr, negated: false, low, .. }) => (expr, low),
            _ => return false,
        };
        let is_time =
            matches!(later.get_type(filter.input.schema()), Ok(DataType::Timestamp(..) | DataType::Date32));
        is_time && !earlier.any_column_refs()
    })
}
