//! Projections, filters, orders, limits and unions.

use std::rc::Rc;

use bifrons_engine::{Limit, Order, Relation, Result, SINCE, Span, UNTIL, column};
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::functions::core::expr_fn::{greatest, least};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    self as logical, Expr, FetchType, Filter, LogicalPlan, Projection, SkipType, Sort, SortExpr, Union,
    Window, lit,
};
use itertools::Itertools;

use super::Lowering;
use super::lowered::{Clock, Lowered, Pace, Value, keep};
use super::over::first_rows;
use super::retime::each_event;
use super::time::{Tie, Time, instants_of};

impl Lowering {
    pub(super) fn filter(self: &Rc<Self>, filter: &Filter) -> Result<Lowered> {
        let conditions = split_conjunction(&filter.predicate);
        let numbered =
            |window: &Window| self.plan(&window.input)?.over(window, first_rows(window, &conditions));
        let input = match &*filter.input {
            LogicalPlan::Window(window) => numbered(window)?,
            // The optimiser drops the columns that only the window function needs.
            LogicalPlan::Projection(Projection { input, expr, .. })
                if let LogicalPlan::Window(window) = &**input
                    && expr.iter().all(|value| value.try_as_col().is_some()) =>
            {
                numbered(window)?
            }
            other => self.plan(other)?,
        };
        let wanted = filter.input.schema().columns().into_iter().map(Expr::Column).collect_vec();
        let input = Lowered { schema: filter.input.schema().clone(), ..input.project(&wanted)? };
        input.filter(conditions.into_iter().cloned().collect())
    }

    pub(super) fn union(self: &Rc<Self>, union: &Union) -> Result<Lowered> {
        let inputs: Vec<_> = union.inputs.iter().map(|input| self.plan(input)).try_collect()?;
        Lowered::union(inputs, &union.schema)
    }
}

impl Lowered {
    pub(super) fn project(mut self, expressions: &[Expr]) -> Result<Self> {
        let times: Vec<_> = expressions.iter().map(|value| self.time(value)).collect();
        let is_free = |(value, time): (&Expr, &Option<Time>)| {
            let is_stored = |own| self.value(own).is_none_or(|value| value.name.is_some());
            time.and_then(Time::offset_ms).is_some() && !value.column_refs().into_iter().any(is_stored)
        };
        let free: Vec<_> = expressions.iter().zip(&times).map(is_free).collect();
        let computed = expressions.iter().zip(&free).filter(|(_, is_free)| !**is_free);
        let mut names = self.columns(&computed.map(|(value, _)| value.clone()).collect_vec())?.into_iter();
        let value =
            |(time, is_free): (_, bool)| Value { name: (!is_free).then(|| names.next()).flatten(), time };
        self.values = times.into_iter().zip(free).map(value).collect();
        self.prune().map(|()| self)
    }

    pub(super) fn filter(mut self, mut conditions: Vec<Expr>) -> Result<Self> {
        // Bounds on the instant cut spans, so that no row has to be repeated for its instants.
        if let Some(Clock { grid, is_single: false, .. }) = self.clock {
            let bound = |condition: &Expr| instants_of(condition, &|own| self.value(own)?.time);
            if let Some(bounds) = conditions.iter().filter_map(bound).reduce(Span::intersect) {
                conditions.retain(|condition| bound(condition).is_none());
                let [since, until] =
                    [bounds.since, bounds.until].map(|end| lit(grid.after(end.saturating_sub(1))));
                let (since, until) =
                    (greatest(vec![column(SINCE), since]), least(vec![column(UNTIL), until]));
                self.apply(|relation| {
                    relation.respan(since, until)?.filter(column(SINCE).lt(column(UNTIL)))
                })?;
            }
        }
        if let Some(condition) = conjunction(conditions) {
            self.store_times_in([&condition])?;
            let condition = self.translate(&condition)?;
            self.apply(|relation| relation.filter(condition))?;
            self.rows /= 2.0;
        }
        Ok(self)
    }

    pub(super) fn sort(mut self, sort: &Sort) -> Result<Self> {
        let is_by_instant = |key: &SortExpr| {
            let time = self.time(&key.expr).zip(self.clock).filter(|_| key.asc);
            // Sessions that end later need not begin later.
            time.is_some_and(|(time, clock)| {
                time.follows(clock.grid) && (time.tie != Tie::Loose || sort.expr.len() == 1)
            })
        };
        if !sort.expr.first().is_some_and(is_by_instant) {
            self.whole("ORDER BY does not begin with window_end or the time")?;
        }
        self.slow_down(Pace::Prompt);
        let keys = sort
            .expr
            .iter()
            .filter(|key| self.time(&key.expr).and_then(Time::offset_ms).is_none())
            .collect_vec();
        let names = self.columns(&keys.iter().map(|key| key.expr.clone()).collect_vec())?;
        let (mut columns, mut order) =
            (keep(self.relation.fields().iter().map(|field| field.name())), Vec::new());
        for (key, name) in keys.into_iter().zip(names) {
            // The engine takes a null to be less than any value.
            let nulls = (key.nulls_first != key.asc).then(|| (column(&name).is_null(), key.nulls_first));
            for (value, descending) in nulls.into_iter().chain([(column(&name), !key.asc)]) {
                let own = columns.push_mut((self.lowering.name(&name), value));
                order.push(Order { column: own.0.clone(), descending });
            }
        }
        self.apply(|relation| relation.project(columns))?;
        self.order = order;
        sort.fetch.into_iter().try_fold(self, |sorted, keep| sorted.first(0, keep, sort.expr.first()))
    }

    pub(super) fn limit(self, limit: &logical::Limit) -> Result<Self> {
        match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(keep)) => {
                self.first(skip, keep.unwrap_or(usize::MAX), None)
            }
            _ => not_impl_err!("a LIMIT or OFFSET that is no plain number"),
        }
    }

    /// The first rows of all instants together, which come in the order of those.
    fn first(mut self, skip: usize, keep: usize, sorted_by: Option<&SortExpr>) -> Result<Self> {
        if self.clock.is_some() && (sorted_by.is_some() || !self.order.is_empty() || skip > 0) {
            let instant = self.instant()?;
            let own = self.lowering.name("instant");
            let columns = self::keep(self.relation.fields().iter().map(|field| field.name()));
            self.apply(|relation| {
                relation.project(columns.into_iter().chain([(own.clone(), column(&instant))]))
            })?;
            self.order.insert(0, Order { column: own, descending: false });
        }
        self.whole("LIMIT counts the rows of all windows together (for the first rows of each, filter on row_number() OVER (PARTITION BY window_end …))")?;
        let limit = Limit { groups: Vec::new(), order: self.order.clone(), skip, keep };
        self.apply(|relation| relation.limit(limit))?;
        Ok(Self { rows: self.rows.min(keep as f64), ..self })
    }

    pub(super) fn union(mut inputs: Vec<Self>, schema: &datafusion::common::DFSchemaRef) -> Result<Self> {
        let grids = inputs.iter().map(|input| input.clock.map(|clock| clock.grid)).collect_vec();
        for input in &mut inputs {
            if grids.contains(&None) {
                input.whole("a UNION has a branch without a time")?;
            } else if !grids.iter().all_equal() {
                input.hold(each_event())?;
            }
        }
        let count = schema.fields().len();
        let time = |index: usize| {
            inputs.iter().map(|input| input.values[index].time).reduce(|a, b| Some(a?.or(b?)))?
        };
        let value = |index: usize| {
            let is_free = inputs.iter().all(|input| input.values[index].name.is_none())
                && time(index).and_then(Time::offset_ms).is_some();
            Value {
                name: (!is_free).then(|| inputs[0].lowering.name(schema.field(index).name())),
                time: time(index),
            }
        };
        let (values, mut relations) = ((0..count).map(value).collect_vec(), Vec::new());
        for input in &mut inputs {
            input.store_times(|index| values[index].name.is_some())?;
            let pairs = values
                .iter()
                .zip(&input.values)
                .filter_map(|(all, own)| Some((all.name.clone()?, column(own.name.as_ref()?))));
            relations.push(input.relation.clone().project(pairs)?);
        }
        let both = |a: Clock, b: Clock| Clock {
            is_single: a.is_single && b.is_single,
            pace: a.pace.max(b.pace),
            ..a
        };
        let (clock, rows) = (
            inputs.iter().filter_map(|input| input.clock).reduce(both),
            inputs.iter().map(|input| input.rows).sum(),
        );
        let first = inputs.first().ok_or_else(|| internal_datafusion_err!("a union of nothing"))?;
        Ok(Self { clock, rows, schema: schema.clone(), ..first.with(Relation::union(relations)?, values) })
    }
}
