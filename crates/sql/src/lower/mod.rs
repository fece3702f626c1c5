//! From DataFusion's logical plan to the engine's relations, node by node.

mod aggregate;
mod asof;
mod call;
mod clauses;
mod generic;
mod join;
mod lowered;
mod output;
mod over;
mod retime;
mod rows;
mod scan;
pub(crate) mod time;
mod windows;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use arrow::array::RecordBatch;
use bifrons_engine::{INSTANT, Result, SINCE, Span, UNTIL};
use datafusion::logical_expr::LogicalPlan;

use self::lowered::Lowered;
use crate::Compiled;
use crate::planning::{Clause, ClauseNode, Logical, unique};

/// What the nodes of one query share.
struct Lowering {
    /// The times to which all of history is limited.
    bounds: Span,
    names: RefCell<HashSet<String>>,
    tables: RefCell<Vec<RecordBatch>>,
    /// The first reason why the query cannot run live.
    refusal: RefCell<Option<String>>,
    calendar_step_ms: Cell<Option<i64>>,
}

impl Lowering {
    /// A name that no other column of the plan has.
    fn name(&self, hint: &str) -> String {
        let hint = if hint.contains(['(', ' ', '.']) { "value" } else { hint };
        unique(hint, &mut self.names.borrow_mut())
    }

    fn refuse(&self, reason: String) {
        self.refusal.borrow_mut().get_or_insert(reason);
    }

    fn plan(self: &Rc<Self>, plan: &LogicalPlan) -> Result<Lowered> {
        let lowered = match (plan, ClauseNode::of(plan)) {
            (LogicalPlan::TableScan(scan), _) => self.scan(scan)?,
            (LogicalPlan::SubqueryAlias(alias), _) => self.plan(&alias.input)?,
            (LogicalPlan::Subquery(subquery), _) => self.plan(&subquery.subquery)?,
            (LogicalPlan::Projection(projection), _) => {
                self.plan(&projection.input)?.project(&projection.expr)?
            }
            (LogicalPlan::Filter(filter), _) => self.filter(filter)?,
            (LogicalPlan::Aggregate(aggregate), _) => self.plan(&aggregate.input)?.aggregate(aggregate)?,
            (LogicalPlan::Join(join), _) if !join.null_aware => self.join(join)?,
            (LogicalPlan::Window(window), _) => self.plan(&window.input)?.over(window, None)?,
            (LogicalPlan::Sort(sort), _) => self.plan(&sort.input)?.sort(sort)?,
            (LogicalPlan::Limit(limit), _) => self.plan(&limit.input)?.limit(limit)?,
            (LogicalPlan::Union(union), _) => self.union(union)?,
            (LogicalPlan::Unnest(unnest), _) => self.plan(&unnest.input)?.unnest(unnest)?,
            (_, Some(node)) => self.clause(node)?,
            _ => self.generic(plan)?,
        };
        Ok(Lowered { schema: plan.schema().clone(), ..lowered })
    }

    fn clause(self: &Rc<Self>, node: &ClauseNode) -> Result<Lowered> {
        let (input, expressions) = (self.plan(&node.inputs[0])?, &node.expressions[..]);
        match &node.clause {
            Clause::Windows(shape) => input.windows(shape, &expressions[0], &expressions[1..]),
            Clause::Asof { is_left } => input.asof(self.plan(&node.inputs[1])?, expressions, *is_left),
            Clause::EmitWhen => input.emit_when(&expressions[0]),
            Clause::EmitEmpty { duration_ms } => input.emit_empty(expressions, *duration_ms),
            Clause::Seasonal { period_ms, periods, zone, statistics } => {
                input.seasonal(&expressions[0], (*period_ms, *periods), zone.clone(), statistics)
            }
        }
    }
}

pub(crate) fn query(logical: &Logical, bounds: Span) -> Result<Compiled> {
    let names = RefCell::new([INSTANT, SINCE, UNTIL].map(str::to_owned).into());
    let lowering = Rc::new(Lowering {
        bounds,
        names,
        tables: RefCell::default(),
        refusal: RefCell::default(),
        calendar_step_ms: Cell::default(),
    });
    if logical.reads_clock {
        lowering.refuse(
            "now() would stay at the time when the query starts; use a row's time or window_end".into(),
        );
    }
    lowering.plan(&logical.plan)?.output()
}
