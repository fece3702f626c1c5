//! The table functions `TUMBLE`, `HOP` and `SESSION`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bifrons_engine::{Result, time_zone};
use bifrons_formats::time;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArguments, Spanned, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::error::at;
use super::node::{Clause, ClauseNode, Shape};
use super::{constant, length};
use crate::calendar::{DAY_MS, Hop, Length};
use crate::syntax::{SESSION_KEYS, argument, window_call};

/// Longer windows would leave the range of times.
const LENGTH_MS_MAX: i64 = 10_000 * 366 * DAY_MS;
const ADDED: [&str; 3] = ["window_start", "window_end", "window_time"];

#[derive(Debug)]
pub(super) struct WindowPlanner;

impl RelationPlanner for WindowPlanner {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (Some((kind, arguments)), TableFactor::Table { name, alias, .. }) = (window_call(&table), &table)
        else {
            return Ok(RelationPlanning::Original(Box::new(table)));
        };
        let call = Call { kind, span: name.span() };
        let arguments: Vec<_> =
            arguments.iter().map(argument).collect::<Option<_>>().ok_or_else(|| call.misused())?;
        let (keys, arguments): (Vec<_>, Vec<_>) =
            arguments.into_iter().partition(|value| inside(value, SESSION_KEYS).is_some());
        let [rows, time, rest @ ..] = &arguments[..] else { return Err(call.misused()) };
        let input = context.plan(source(rows).ok_or_else(|| call.misused())?)?;
        let mut plan = |value: &ast::Expr| context.sql_to_expr(value.clone(), input.schema());

        let descriptor = inside(time, "descriptor");
        let mut expressions =
            vec![timestamp(plan(descriptor.iter().flatten().next().unwrap_or(time))?, &input, time.span())?];
        for key in keys.iter().filter_map(|keys| inside(keys, SESSION_KEYS)).flatten() {
            expressions.push(plan(key)?);
        }
        let shape = call.shape(&rest.iter().map(|value| plan(value)).collect::<Result<Vec<_>>>()?)?;
        let plan = windows(input, shape, expressions, descriptor.is_some())?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

/// The arguments of a call of `function`.
pub(super) fn inside<'a>(value: &'a ast::Expr, function: &str) -> Option<Vec<&'a ast::Expr>> {
    let ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. }) = value else {
        return None;
    };
    let is_it = matches!(&name.0[..], [only] if only.as_ident().is_some_and(|own| own.value.eq_ignore_ascii_case(function)));
    is_it.then(|| list.args.iter().map(argument).collect())?
}

/// The table that the first argument names, or its subquery.
fn source(rows: &ast::Expr) -> Option<TableFactor> {
    match rows {
        ast::Expr::Identifier(name) => Some(TableFactor::Table {
            name: vec![name.clone()].into(),
            alias: None,
            args: None,
            with_hints: Vec::new(),
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        }),
        ast::Expr::Subquery(query) => {
            Some(TableFactor::Derived { lateral: false, subquery: query.clone(), alias: None, sample: None })
        }
        ast::Expr::Nested(inner) => source(inner),
        _ => None,
    }
}

fn timestamp(value: Expr, input: &LogicalPlan, span: Span) -> Result<Expr> {
    match value.get_type(input.schema())? {
        own if own == time::data_type() => Ok(value),
        DataType::Timestamp(..) | DataType::Date32 => Ok(cast(value, time::data_type())),
        other => Err(at(
            span,
            format!("a window needs a timestamp, and this is {other}; use the stream's time column"),
        )),
    }
}

/// The node, whose columns take the place of any that an inner window has left under their names.
fn windows(
    input: LogicalPlan,
    shape: Shape,
    mut expressions: Vec<Expr>,
    has_time: bool,
) -> Result<LogicalPlan> {
    use datafusion::common::tree_node::{Transformed, TreeNode};
    let aside = |column: &Column| ADDED.contains(&column.name()).then(|| format!("inner_{}", column.name()));
    let mut input = LogicalPlanBuilder::from(input);
    if input.schema().columns().iter().any(|column| aside(column).is_some()) {
        // What an even earlier window has left goes.
        let is_kept = |column: &Column| !column.name().starts_with("inner_window_");
        let rename = |column: Column| aside(&column).into_iter().fold(Expr::Column(column), Expr::alias);
        let columns: Vec<_> = input.schema().columns().into_iter().filter(is_kept).map(rename).collect();
        input = input.project(columns)?;
        let follow = |value: Expr| match value.try_as_col().and_then(aside) {
            Some(name) => Ok(Transformed::yes(bifrons_engine::column(&name))),
            None => Ok(Transformed::no(value)),
        };
        expressions =
            expressions.into_iter().map(|value| Ok(value.transform(follow)?.data)).collect::<Result<_>>()?;
    }
    let added = ADDED[..2].iter().map(|name| Arc::new(Field::new(*name, time::data_type(), false))).collect();
    let plan = ClauseNode::new(Clause::Windows(shape), vec![input.build()?], expressions, added)?.into_plan();
    if !has_time {
        return Ok(plan);
    }
    let last = bifrons_engine::column(ADDED[1]) - lit(ScalarValue::new_interval_mdn(0, 0, 1_000_000));
    let columns = plan.schema().columns().into_iter().map(Expr::Column).chain([last.alias(ADDED[2])]);
    LogicalPlanBuilder::from(plan).project(columns.collect::<Vec<_>>())?.build()
}

struct Call {
    kind: &'static str,
    span: Span,
}

impl Call {
    fn misused(&self) -> bifrons_engine::Error {
        let usage = match self.kind {
            "tumble" => "TUMBLE(table, time, size [, origin] [, 'zone'])",
            "hop" => "HOP(table, time, step, size [, origin] [, 'zone'])",
            _ => "SESSION(table [PARTITION BY key], time, gap)",
        };
        at(self.span, format!("write {usage}, with intervals such as INTERVAL '5' MINUTE"))
    }

    fn length(&self, value: &Expr) -> Result<Length> {
        let length = length(value).ok_or_else(|| self.misused())?;
        match length.longest_ms() {
            ..=0 => Err(at(self.span, "the size, step and gap of a window must be more than zero")),
            1..=LENGTH_MS_MAX => Ok(length),
            _ => Err(at(self.span, "a window cannot be longer than 10,000 years")),
        }
    }

    fn shape(&self, arguments: &[Expr]) -> Result<Shape> {
        let (step, size, rest) = match (self.kind, arguments) {
            ("session", [gap]) => {
                return Ok(Shape::Session { gap_ms: self.length(gap)?.ms().ok_or_else(|| self.misused())? });
            }
            ("tumble", [size, rest @ ..]) => (size, size, rest),
            ("hop", [step, size, rest @ ..]) => (step, size, rest),
            _ => return Err(self.misused()),
        };
        let mut hop = Hop { step: self.length(step)?, size: self.length(size)?, origin_ms: 0, zone: None };
        if hop.step.longest_ms() > hop.size.longest_ms() {
            return Err(at(
                self.span,
                "these windows would skip rows; the step comes first, and then the size",
            ));
        }
        for value in rest {
            match constant(value).ok_or_else(|| self.misused())? {
                ScalarValue::Utf8(Some(name)) => {
                    hop.zone =
                        Some(time_zone(&name).map_err(|fault| at(self.span, fault))?.name().to_owned());
                }
                ScalarValue::TimestampMillisecond(Some(origin_ms), _) => hop.origin_ms = origin_ms,
                ScalarValue::Date32(Some(days)) => hop.origin_ms = i64::from(days) * DAY_MS,
                offset => {
                    hop.origin_ms = Length::of(&offset).and_then(Length::ms).ok_or_else(|| self.misused())?
                }
            }
        }
        Ok(Shape::Hop(Hop { zone: hop.zone.filter(|zone| zone != "UTC"), ..hop }))
    }
}
