//! `GROUP BY`. With a key that names the instant, it is the engine's window operator.

use std::sync::Arc;

use arrow::datatypes::Field;
use bifrons_engine::{Call, Relation, Result, SINCE, UNTIL, column};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use itertools::Itertools;

use super::call::Native;
use super::lowered::{Lowered, Pace, Value};
use super::time::Time;
use crate::folds::Function;

/// Why groups without a window cannot run live.
const NO_WINDOW: &str = "an aggregate or DISTINCT has no window_end among its keys";

impl Lowered {
    pub(super) fn aggregate(mut self, aggregate: &Aggregate) -> Result<Self> {
        if let [Expr::GroupingSet(_)] = aggregate.group_expr[..] {
            self.whole("GROUPING SETS, ROLLUP and CUBE group the rows of all windows together")?;
            return self.lowering.clone().through(vec![self], &LogicalPlan::Aggregate(aggregate.clone()));
        }
        let times = match self.align(&aggregate.group_expr)? {
            Some(times) => times,
            None => self.whole(NO_WINDOW).map(|()| vec![None; aggregate.group_expr.len()])?,
        };
        // An exact time is the same throughout an instant, and so divides nothing.
        let is_free = |time: &Option<Time>| time.and_then(Time::offset_ms).is_some();
        let keys = aggregate.group_expr.iter().zip(&times).filter(|(_, time)| !is_free(time));
        let names = self.columns(&keys.map(|(key, _)| key.clone()).collect_vec())?;
        let (keys, mut names) = (names.iter().unique().cloned().collect_vec(), names.into_iter());
        let key =
            |time: Option<Time>| Value { name: (!is_free(&time)).then(|| names.next()).flatten(), time };
        let mut values = times.into_iter().map(key).collect_vec();

        let calls = aggregate.aggr_expr.iter().map(|call| call.clone().unalias_nested().data).collect_vec();
        let mut results = Vec::new();
        for (call, field) in calls.iter().zip(&aggregate.schema.fields()[values.len()..]) {
            let name = self.lowering.name(function_name(call).unwrap_or(field.name()));
            values.push(Value::stored(results.push_mut(name).clone(), self.time_of_call(call)));
        }
        let native = |call: &Expr| match call {
            Expr::AggregateFunction(call) => Native::of(call.func.name(), &call.params, &self.schema),
            _ => None,
        };
        let relation = match calls.iter().map(native).collect::<Option<Vec<_>>>() {
            Some(natives) => self.in_panes(&keys, &natives, &results)?,
            None => self.for_each_instant(&keys, &calls, &results)?,
        };
        let mut grouped = Self { key: Some(keys), rows: self.rows / 10.0, ..self.with(relation, values) };
        grouped.slow_down(if self.clock.is_some_and(|clock| clock.pace <= Pace::Early) {
            Pace::Grouped
        } else {
            Pace::Watermark
        });
        grouped.conform(&aggregate.schema, aggregate.group_expr.len()).map(|()| grouped)
    }

    /// An aggregate that picks one of its times is no further from the instant than they are.
    fn time_of_call(&self, call: &Expr) -> Option<Time> {
        let Expr::AggregateFunction(call) = call else { return None };
        let picks = ["min", "max", "first_value", "last_value"].contains(&call.func.name());
        self.time(call.params.args.first().filter(|_| picks)?).map(Time::loosened)
    }

    fn in_panes(&mut self, keys: &[String], natives: &[Native], results: &[String]) -> Result<Relation> {
        let field = |name: &str, function: Function| Arc::new(Field::new(name, function.result(), true));
        let mut calls = Vec::new();
        for (native, name) in natives.iter().zip(results) {
            calls.push((native.bind(self)?, field(name, native.function)));
        }
        if self.clock.is_none() || !keys.is_empty() {
            return self.relation.clone().aggregate(keys.to_vec(), calls);
        }
        // Without keys the engine has a row for an empty window too, and SQL has none.
        let count = Call { function: Function::Count.to_string(), arguments: Vec::new() };
        let known = calls.iter().find(|(call, _)| *call == count).map(|(_, field)| field.name().clone());
        let rows = known.unwrap_or_else(|| {
            calls.push_mut((count, field(&self.lowering.name("rows"), Function::Count))).1.name().clone()
        });
        self.relation.clone().aggregate(Vec::new(), calls)?.filter(column(&rows).gt(lit(0_i64)))
    }

    /// DataFusion's aggregate, over a copy of each row for each of its instants.
    fn for_each_instant(&mut self, keys: &[String], calls: &[Expr], results: &[String]) -> Result<Relation> {
        self.store_times_in(calls)?;
        self.make_single()?;
        let calls: Vec<_> = calls
            .iter()
            .zip(results)
            .map(|(call, name)| Result::<_>::Ok(self.translate(call)?.alias(name)))
            .try_collect()?;
        let plain = |name: &String| super::generic::plain(&self.field(name)?).alias_if_changed(name.clone());
        let mut groups = keys.iter().map(plain).collect::<Result<Vec<_>>>()?;
        groups.extend(self.clock.iter().flat_map(|_| [SINCE, UNTIL].map(column)));
        Relation::through(vec![self.relation.clone()], |mut inputs| {
            LogicalPlanBuilder::from(inputs.remove(0)).aggregate(groups, calls)?.build()
        })
    }
}

fn function_name(call: &Expr) -> Option<&str> {
    match call {
        Expr::AggregateFunction(call) => Some(call.func.name()),
        _ => None,
    }
}
