//! The part of the algebra that moves rows in time. Its inputs change only at the points of one grid.
//!
//! A relation is *single* if each of its rows holds at one instant, and that is an instant of its scope.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::columns::{SINCE, UNTIL, schema_of, values};
use crate::instants::{Grid, Instants, Span};
use crate::node::{Node, Scan, Step};
use crate::reach::is_constant;
use crate::relation::{Relation, column, instant_field, node};
use crate::seasons::Season;
use crate::window::Sliding;

/// A window over the rows of a single relation, by one of their columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Rewindow {
    /// The instants of the input.
    pub grid: Grid,
    /// The column of timestamps in milliseconds. A row without one is in no window.
    pub time: String,
    /// How far that time lies after the row's instant, at least and at most.
    pub lead_ms: (i64, i64),
    /// Which times hold when.
    pub window: Sliding,
}

impl Rewindow {
    /// The instants of the input whose rows may have these times.
    pub fn instants(&self, times: Span) -> Instants {
        let (least_ms, most_ms) = self.lead_ms;
        Instants::on(
            self.grid,
            Span::new(times.since.saturating_sub(most_ms), times.until.saturating_sub(least_ms)),
        )
    }

    /// The window that holds whatever `inner` holds at those instants.
    pub fn around(&self, inner: Sliding) -> Sliding {
        let close = self.window.grid.floor(0);
        let content = self.window.content(close);
        let (mut first, mut last) =
            (content.since.saturating_sub(self.lead_ms.1), content.last().saturating_sub(self.lead_ms.0));
        // Where the grids keep in step, no window reaches between two instants of the input.
        if self.window.grid.step_ms() % self.grid.step_ms() == 0 {
            first = self.grid.after(first.saturating_sub(1));
            last = self.grid.floor(last).max(first);
        }
        Sliding {
            grid: self.window.grid,
            offset_ms: close.saturating_sub(first).saturating_add(inner.offset_ms),
            range_ms: last.saturating_sub(first).saturating_add(inner.range_ms),
        }
    }
}

/// Which earlier rows of a key are [recalled](Relation::recall).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Depth {
    /// Its latest so many, and any that share an instant with those.
    Rows(usize),
    /// Those since it was last silent for this many milliseconds.
    Gap(i64),
}

impl Relation {
    /// The same rows, `later_ms` later.
    pub fn shift(self, later_ms: i64) -> Result<Self> {
        if later_ms == 0 { Ok(self) } else { self.alike(Step::Shift { later_ms }) }
    }

    /// A single relation: each row once for each of its instants, which is in the new column `name`.
    pub fn tick(self, name: &str) -> Result<Self> {
        let schema = schema_of(self.fields().iter().cloned().chain([instant_field(name)]));
        node(Step::Tick, [self], None, schema)
    }

    /// The rows of a single relation as the events of a window.
    pub fn rewindow(self, rewindow: Rewindow) -> Result<Self> {
        self.alike(Step::Rewindow(rewindow))
    }

    /// The same relation with each scan changed, if each of its rows stems from one event of one scan.
    pub fn rescan(&self, change: &dyn Fn(&Scan) -> Option<Scan>) -> Option<Self> {
        rescan(&self.0, change).map(|plan| Self(Arc::new(plan)))
    }

    /// The rows of an inner join, each at the one millisecond at which it begins to hold.
    pub fn meet(self) -> Result<Self> {
        self.alike(Step::Meet)
    }

    /// At an instant that is [still open](crate::Evaluator::evaluate_open), only the rows whose column
    /// `is_complete` is true. At any other, all.
    pub fn early(self, is_complete: &str) -> Result<Self> {
        self.alike(Step::Early { is_complete: is_complete.to_owned() })
    }

    /// A constant relation: the rows that a single one has at all points of `grid` within `bounds`.
    pub fn whole(self, grid: Grid, bounds: Span) -> Result<Self> {
        self.alike(Step::Whole { grid, bounds })
    }

    /// The rows of a single relation, after some that each value of `keys` had before the scope, however long
    /// ago. This is not single, and is meant for an operator that looks back along a key.
    pub fn recall(self, keys: Vec<String>, depth: Depth) -> Result<Self> {
        self.unary(Step::Recall { keys, depth })
    }

    /// Adds to the rows of an aggregate: a value of `keys` that has lost its row has one with nulls in the other
    /// columns, for `duration_ms`. The query's instants go on that much longer, even if no event comes.
    pub fn linger(self, keys: Vec<String>, duration_ms: i64) -> Result<Self> {
        self.unary(Step::Linger { keys, duration_ms })
    }

    /// A single relation with more columns, which compare each row of an aggregate with earlier periods.
    pub fn seasonal(self, season: Season) -> Result<Self> {
        let statistics =
            season.outputs.iter().map(|(name, _)| Arc::new(Field::new(name, DataType::Float64, true)));
        let schema = schema_of(values(self.flat_schema().fields()).iter().cloned().chain(statistics));
        node(Step::Seasonal(season), [self], None, schema)
    }

    /// The same rows with other spans, given by integer expressions that are never null.
    pub fn respan(self, since: Expr, until: Expr) -> Result<Self> {
        let columns = self.fields().iter().map(|field| column(field.name()));
        let expressions = columns.chain([since.alias(SINCE), until.alias(UNTIL)]).collect();
        Ok(Self(Arc::new(LogicalPlan::Projection(Projection::try_new(expressions, self.0)?))))
    }

    /// Puts DataFusion's own operators over `inputs`, in which the ends of a span are the columns [`SINCE`] and
    /// [`UNTIL`]. Each input is one partition. Rows that come out without those columns hold always.
    pub fn through(
        inputs: Vec<Self>,
        operators: impl FnOnce(Vec<LogicalPlan>) -> Result<LogicalPlan>,
    ) -> Result<Self> {
        let gather = |input: Self| Ok(Arc::unwrap_or_clone(input.alike(Step::Gather)?.0));
        let plan = operators(inputs.into_iter().map(gather).collect::<Result<_>>()?)?;
        let (ends, mut columns): (Vec<_>, Vec<_>) =
            plan.schema().columns().into_iter().partition(|column| [SINCE, UNTIL].contains(&column.name()));
        let always = ends.is_empty().then(|| [lit(i64::MIN).alias(SINCE), lit(i64::MAX).alias(UNTIL)]);
        columns.extend(ends);
        let expressions = columns.into_iter().map(Expr::Column).chain(always.into_iter().flatten()).collect();
        Ok(Self(Arc::new(LogicalPlan::Projection(Projection::try_new(expressions, Arc::new(plan))?))))
    }

    /// A step that leaves the columns as they are, dictionaries too.
    fn alike(self, step: Step) -> Result<Self> {
        let schema = schema_of(self.fields().iter().cloned());
        node(step, [self], None, schema)
    }
}

fn rescan(plan: &LogicalPlan, change: &dyn Fn(&Scan) -> Option<Scan>) -> Option<LogicalPlan> {
    let with =
        |node: Node| LogicalPlan::Extension(datafusion::logical_expr::Extension { node: Arc::new(node) });
    let input = |input: &Arc<LogicalPlan>| rescan(input, change).map(Arc::new);
    let mut changed = plan.clone();
    match (&mut changed, Node::of(plan)) {
        // Spans that are computed would not follow the scan.
        (LogicalPlan::Projection(projection), _) if projection.expr.last() == Some(&column(UNTIL)) => {
            projection.input = input(&projection.input)?;
        }
        (LogicalPlan::Filter(filter), _) => filter.input = input(&filter.input)?,
        (LogicalPlan::Union(union), _) => {
            union.inputs = union.inputs.iter().map(input).collect::<Option<_>>()?
        }
        (_, Some(node @ Node { step: Step::Scan(scan), .. })) => {
            changed = with(Node { step: Step::Scan(change(scan)?), ..node.clone() });
        }
        (_, Some(node @ Node { step: Step::Join { .. }, inputs, .. })) if is_constant(&inputs[1]) => {
            changed =
                with(Node { inputs: vec![rescan(&inputs[0], change)?, inputs[1].clone()], ..node.clone() });
        }
        _ => return None,
    }
    Some(changed)
}
