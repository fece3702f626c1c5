//! Nodes that DataFusion runs as they are.

use std::rc::Rc;

use arrow::datatypes::{DataType, FieldRef};
use bifrons_engine::{Relation, Result, SINCE, UNTIL, column};
use datafusion::common::not_impl_err;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Unnest, cast};
use itertools::Itertools;

use super::Lowering;
use super::lowered::{Lowered, Value};

/// A column that is no dictionary.
pub(super) fn plain(field: &FieldRef) -> Expr {
    match field.data_type() {
        DataType::Dictionary(_, text) => cast(column(field.name()), (**text).clone()),
        _ => column(field.name()),
    }
}

impl Lowering {
    /// Any node, over all of history.
    pub(super) fn generic(self: &Rc<Self>, plan: &LogicalPlan) -> Result<Lowered> {
        if let LogicalPlan::RecursiveQuery(_) = plan {
            return not_impl_err!("WITH RECURSIVE");
        }
        let mut inputs: Vec<_> = plan.inputs().into_iter().map(|input| self.plan(input)).try_collect()?;
        inputs.iter_mut().try_for_each(|input| input.whole("NOT IN has a subquery that may hold a null"))?;
        self.through(inputs, plan)
    }

    /// Runs `plan` over `inputs` in place of its own. Spans pass through it if the first input has a clock.
    pub(super) fn through(self: &Rc<Self>, inputs: Vec<Lowered>, plan: &LogicalPlan) -> Result<Lowered> {
        let clock = inputs.first().and_then(|input| input.clock);
        let ends = || clock.into_iter().flat_map(|_| [SINCE, UNTIL].map(column));
        let as_planned = |(rows, input): (LogicalPlan, &Lowered)| {
            let own = |(value, (table, field)): (&Value, (Option<&_>, &FieldRef))| {
                let stored = input.field(value.name.as_deref().unwrap_or_default())?;
                Ok(plain(&stored).alias_qualified(table.cloned(), field.name()))
            };
            let columns =
                input.values.iter().zip(input.schema.iter()).map(own).collect::<Result<Vec<_>>>()?;
            LogicalPlanBuilder::from(rows).project(columns.into_iter().chain(ends()))?.build()
        };
        let names = plan.schema().fields().iter().map(|field| self.name(field.name())).collect_vec();
        let relation =
            Relation::through(inputs.iter().map(|input| input.relation.clone()).collect(), |rows| {
                let rows = rows.into_iter().zip(&inputs).map(as_planned).collect::<Result<Vec<_>>>()?;
                let own = match plan {
                    LogicalPlan::Unnest(_) => plan.with_new_exprs(Vec::new(), rows)?,
                    _ if rows.is_empty() => plan.clone(),
                    _ => plan.with_new_exprs(plan.expressions(), rows)?,
                };
                let columns = own
                    .schema()
                    .columns()
                    .into_iter()
                    .zip(&names)
                    .map(|(own, name)| Expr::Column(own).alias(name));
                LogicalPlanBuilder::from(own.clone()).project(columns.chain(ends()).collect_vec())?.build()
            })?;
        Ok(Lowered {
            lowering: Rc::clone(self),
            relation,
            schema: plan.schema().clone(),
            values: names.into_iter().map(|name| Value::stored(name, None)).collect(),
            clock,
            key: None,
            order: Vec::new(),
            rows: inputs.iter().map(|input| input.rows).sum(),
        })
    }
}

impl Lowered {
    pub(super) fn unnest(mut self, unnest: &Unnest) -> Result<Self> {
        self.store_times(|_| true)?;
        let times = unnest.dependency_indices.iter().map(|&index| self.values[index].time).collect_vec();
        let mut rows = Rc::clone(&self.lowering).through(vec![self], &LogicalPlan::Unnest(unnest.clone()))?;
        rows.values.iter_mut().zip(times).for_each(|(value, time)| value.time = time);
        Ok(rows)
    }
}
