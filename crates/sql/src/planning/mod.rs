//! From a query to DataFusion's optimised logical plan.

mod context;
mod error;
mod inlining;
mod markers;
mod names;
mod node;
mod reads;
mod rewrite;
mod seasons;
mod sizes;
mod table;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use bifrons_diagnostic::QueryError;
use bifrons_engine::{CompileError, Result};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast;

use self::context::Context;
pub(crate) use self::context::LIBRARY;
pub(crate) use self::error::{explain, message};
use self::names::Spellings;
pub(crate) use self::names::unique;
pub(crate) use self::node::{Clause, ClauseNode, Shape};
pub(crate) use self::reads::reads;
pub(crate) use self::table::{Origin, Provided};
use crate::calendar::Length;
use crate::syntax::TABLES_MAX;
use crate::{Catalog, Select, Table};

/// The views that one query can expand, counting each once for every query or view that names it.
const VIEWS_MAX: usize = 100;

/// The optimiser's rules that would hide from the lowering what a key or an aggregate is.
const RULES_LEFT_OUT: [&str; 2] =
    ["common_sub_expression_eliminate", "single_distinct_aggregation_to_group_by"];

/// An optimised plan.
pub(crate) struct Logical {
    pub(crate) plan: LogicalPlan,
    /// Whether the query reads the clock, which the plan has as a constant.
    pub(crate) reads_clock: bool,
}

pub(crate) fn plan(select: &Select, catalog: &dyn Catalog) -> Result<Logical, CompileError> {
    let plan = Planner { catalog, within: Vec::new(), views: 0 }.select(select)?;
    optimise(plan).map_err(|error| explain(select, &error).into())
}

fn optimise(plan: LogicalPlan) -> Result<Logical> {
    inlining::check(&plan)?;
    let mut reads_clock = false;
    let is_clock = |value: &Expr| {
        Ok(
            matches!(value, Expr::ScalarFunction(call) if ["now", "current_date", "current_time"].contains(&call.name())),
        )
    };
    plan.apply_with_subqueries(|node| {
        reads_clock |= node.expressions().iter().any(|value| value.exists(is_clock).unwrap_or(false));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let plan = LIBRARY.analyzer().execute_and_check(plan, LIBRARY.config_options(), |_, _| {})?;
    let mut rules = Optimizer::new().rules;
    rules.retain(|rule| !RULES_LEFT_OUT.contains(&rule.name()));
    // The last rules read nested fields as early as they can. Where they trip over equal names, they are passed over.
    let last = rules.split_off(rules.iter().position(|rule| rule.name().contains("leaf")).unwrap_or(0));
    rules.extend(last.last().cloned());
    let context = || OptimizerContext::new_with_config_options(Arc::clone(LIBRARY.config_options()));
    let plan = Optimizer::with_rules(rules).optimize(plan, &context(), |_, _| {})?;
    let plan =
        Optimizer::with_rules(last).optimize(plan, &context().with_skip_failing_rules(true), |_, _| {})?;
    sizes::check_constants(&plan)?;
    Ok(Logical { plan, reads_clock })
}

struct Planner<'a> {
    catalog: &'a dyn Catalog,
    /// The views that are being expanded, outermost first.
    within: Vec<String>,
    views: usize,
}

impl Planner<'_> {
    /// The plan of one query, whose columns have the names by which users know them.
    fn select(&mut self, select: &Select) -> Result<LogicalPlan, CompileError> {
        let mut tables = Vec::new();
        for (name, span) in select.tables() {
            let at_name = |error: QueryError| {
                let help = error.suggestion().map(str::to_owned);
                QueryError::at(&select.script.whole, span.clone(), error.to_string(), help)
            };
            let origin = match self.catalog.table(name).map_err(at_name)? {
                Table::Stream(stream) => Origin::stream(&stream, self.catalog.streams())?,
                Table::Rows(rows) => Origin::Rows(rows),
                Table::View(view) => Origin::View(self.view(name, &view, at_name)?),
            };
            tables.push((name.as_str(), origin));
        }
        let spellings = Spellings::new(select, &tables);
        let mut query = select.query(spellings.fold_tokens(&select.tokens))?;
        let plan = || {
            let provide = |(name, origin): (&str, Origin)| {
                Ok((
                    spellings.fold(name),
                    Arc::new(Provided::new(origin, &spellings)?) as Arc<dyn TableSource>,
                ))
            };
            let tables = tables.into_iter().map(provide).collect::<Result<HashMap<_, _>>>()?;
            let spellings = spellings.with_aliases(&mut query, select);
            rewrite::query(&mut query)?;
            let context = Context::new(tables);
            let plan = context.planner().sql_statement_to_plan(ast::Statement::Query(query))?;
            spellings.restore(markers::replace(plan)?)
        };
        let plan = plan().map_err(|error| explain(select, &error))?;
        if self.views > 0 && leaves(&plan)? > TABLES_MAX {
            let message = format!("the query and its views read tables more than {TABLES_MAX} times");
            return Err(select.error(message).into());
        }
        Ok(plan)
    }

    fn view(
        &mut self,
        name: &str,
        view: &Select,
        at_name: impl Fn(QueryError) -> QueryError,
    ) -> Result<LogicalPlan, CompileError> {
        let refuse = |message: String| Err(at_name(QueryError::new(&(0..0), message)).into());
        self.views += 1;
        if self.within.iter().any(|outer| outer == name) {
            return refuse(format!("the view {name} reads itself"));
        } else if self.views > VIEWS_MAX {
            return refuse(format!("the query reads views more than {VIEWS_MAX} times"));
        }
        self.within.push(name.to_owned());
        let plan = self.select(view);
        self.within.pop();
        plan
    }
}

/// How many times a plan reads a table. A view that is read twice counts twice.
fn leaves(plan: &LogicalPlan) -> Result<usize> {
    let mut count = 0;
    plan.apply_with_subqueries(|node| {
        count += usize::from(node.inputs().is_empty());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(count)
}

/// The plan with its columns under other names.
pub(crate) fn renamed(plan: LogicalPlan, names: impl IntoIterator<Item = String>) -> Result<LogicalPlan> {
    let columns = plan.schema().columns().into_iter().zip(names);
    let columns: Vec<_> = columns.map(|(column, name)| Expr::Column(column).alias(name)).collect();
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

/// The Arrow type of a declared column.
pub(crate) fn data_type(data_type: ast::DataType) -> Result<DataType> {
    let column = ast::ColumnDef { name: "column".into(), data_type, options: Vec::new() };
    Ok(Context::new(HashMap::new()).planner().build_schema(vec![column])?.field(0).data_type().clone())
}

/// The length of an interval that is written out, unless it has months.
pub(crate) fn interval_ms(interval: ast::Expr) -> Option<i64> {
    let context = Context::new(HashMap::new());
    let interval = context.planner().sql_to_expr(interval, &DFSchema::empty(), &mut PlannerContext::new());
    length(&interval.ok()?)?.ms()
}

/// The value of an expression without columns.
pub(crate) fn constant(value: &Expr) -> Option<ScalarValue> {
    if let Expr::Literal(value, _) = value {
        return Some(value.clone());
    }
    let physical = LIBRARY.create_physical_expr(value.clone(), &DFSchema::empty()).ok()?;
    let nothing = arrow::array::RecordBatch::from(arrow::array::StructArray::new_empty_fields(1, None));
    ScalarValue::try_from_array(&physical.evaluate(&nothing).ok()?.into_array(1).ok()?, 0).ok()
}

/// The length of a constant interval, which may be given as text.
pub(crate) fn length(value: &Expr) -> Option<Length> {
    match constant(value)? {
        text @ ScalarValue::Utf8(_) => {
            Length::of(&text.cast_to(&DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano)).ok()?)
        }
        other => Length::of(&other),
    }
}
