//! The solution modifiers: `ORDER BY`, the projection, `DISTINCT`, `OFFSET` and `LIMIT`, each per instant.

use bifrons_engine::{Limit, Order, Relation};
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern, OrderExpression};

use super::context::Context;
use super::solutions::{Solutions, names};
use super::{Lowering, Result};
use crate::analysis::{Variables, in_scope};
use crate::function::Helper;

/// The variables to sort by, and whether each descends.
pub(super) type Ordering = Vec<(Variable, bool)>;

/// The modifiers of one `SELECT`, which the algebra nests in this order.
struct Modifiers<'a> {
    slice: Option<(usize, usize)>,
    distinct: bool,
    projected: Variables,
    order: Vec<(&'a Expression, bool)>,
    inner: &'a GraphPattern,
}

impl<'a> Modifiers<'a> {
    fn of(mut pattern: &'a GraphPattern) -> Self {
        let mut all = Self {
            slice: None,
            distinct: false,
            projected: in_scope(pattern),
            order: Vec::new(),
            inner: pattern,
        };
        if let GraphPattern::Slice { inner, start, length } = pattern {
            (all.slice, pattern) = (Some((*start, length.unwrap_or(usize::MAX))), inner);
        }
        if let GraphPattern::Distinct { inner } | GraphPattern::Reduced { inner } = pattern {
            (all.distinct, pattern) = (true, inner);
        }
        if let GraphPattern::Project { inner, .. } = pattern {
            pattern = inner;
        }
        if let GraphPattern::OrderBy { inner, expression } = pattern {
            let key = |key: &'a OrderExpression| match key {
                OrderExpression::Asc(key) => (key, false),
                OrderExpression::Desc(key) => (key, true),
            };
            (all.order, pattern) = (expression.iter().map(key).collect(), inner);
        }
        Self { inner: pattern, ..all }
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn subquery(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
    ) -> Result<Solutions> {
        let visible = context.with_carried(&self.names.with_times(&in_scope(pattern)));
        self.select(pattern, context, needed, false)?.0.keep(&visible)
    }

    /// The solutions of a pattern with modifiers. If they are to be `sorted`, they come with their ordering,
    /// whose variables they have too.
    pub(super) fn select(
        &mut self,
        pattern: &'a GraphPattern,
        context: &Context<'a>,
        needed: &Variables,
        sorted: bool,
    ) -> Result<(Solutions, Ordering)> {
        let Modifiers { slice, distinct, projected, mut order, inner } = Modifiers::of(pattern);
        if !sorted && slice.is_none() {
            order.clear();
        }
        let mut context = context.clone();
        context.substituted.retain(|(variable, ..)| projected.contains(variable));
        let shown = if distinct || slice.is_some() {
            projected.clone()
        } else {
            needed & &self.names.with_times(&projected)
        };
        let mut below = shown.clone();
        for (key, _) in &order {
            below.extend(self.needs(key, inner, &context)?);
        }
        let mut solutions = self.lower(inner, &context, &below)?;
        let mut ordering = Ordering::new();
        for (key, descending) in order {
            let (resolved, variable);
            (solutions, resolved) = self.resolve(solutions, key, &context)?;
            (solutions, variable) = self.as_column(solutions, &resolved)?;
            ordering.push((variable, descending));
        }
        let row = &context.with_carried(&shown) & &solutions.variables();
        solutions = solutions
            .keep(&row.iter().chain(ordering.iter().map(|(variable, _)| variable)).cloned().collect())?;
        if distinct {
            // Of equal rows that sort differently, the first stays.
            let is_plain = ordering.iter().all(|(variable, _)| row.contains(variable));
            solutions = if is_plain {
                solutions.distinct()?
            } else {
                self.limit(solutions, &row, &ordering, (0, 1))?
            };
        }
        if let Some(slice) = slice {
            // In a continuous query the choice among ties must not depend on the order in which events arrived.
            let mut total = ordering.clone();
            total.extend(
                row.iter()
                    .filter(|_| !self.query.windows.is_empty())
                    .map(|variable| (variable.clone(), false)),
            );
            solutions = self.limit(solutions, &context.carried(), &total, slice)?;
            solutions.rows = solutions.rows.min(slice.1 as f64);
        }
        Ok((solutions, ordering))
    }

    fn limit(
        &self,
        solutions: Solutions,
        groups: &Variables,
        ordering: &Ordering,
        (skip, keep): (usize, usize),
    ) -> Result<Solutions> {
        let (relation, order) = self.with_order(&solutions, ordering)?;
        let limited = relation.limit(Limit { groups: names(groups), order, skip, keep })?;
        let columns = solutions.identity();
        solutions.map(|_| limited.project(columns))
    }

    /// The relation with a column of sortable bytes for each key of `ordering`.
    pub(super) fn with_order(
        &self,
        solutions: &Solutions,
        ordering: &Ordering,
    ) -> Result<(Relation, Vec<Order>)> {
        let (mut columns, mut order) = (solutions.identity(), Vec::new());
        for (variable, descending) in ordering {
            let column = format!("order {} ({variable})", order.len() + 1);
            columns.push((column.clone(), self.help(Helper::OrderKey, vec![solutions.value(variable)])));
            order.push(Order { column, descending: *descending });
        }
        Ok((solutions.relation.clone().project(columns)?, order))
    }
}
