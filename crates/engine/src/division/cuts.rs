//! Finds the nodes of a plan whose input is better divided than its instants are.
//!
//! Such a node reads a *source* through steps that treat each row by itself. The source is a scan, which is divided
//! by event time, or all of history at the instants of another plan, which is divided by those.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use super::Piece;
use super::ranges::{Divider, TASKS};
use crate::Result;
use crate::columns::{SINCE, UNTIL, values};
use crate::custom::Custom;
use crate::instants::{Instants, Span};
use crate::language::Language;
use crate::node::{Call, Limit, Node, Scan, Step};
use crate::plan::extent;
use crate::reach::{Reach, is_constant};
use crate::relation::{Relation, column, node};
use crate::summaries::{Meaning, Planned, is_sketch};
use crate::window::{Sliding, Window};

/// A sliding window is not cut if a piece would have more panes than these for each key.
const PANES_MAX: u64 = 64;

/// A node whose input the first stage reads. Pieces name it by its index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum Cut {
    /// An aggregate over `window`, which is needed at the instants `within`.
    Panes { index: usize, keys: Vec<String>, calls: Vec<Call>, window: Window, within: Span },
    /// The rows of a constant input as they are.
    Rows { index: usize },
}

impl Cut {
    pub(super) fn index(&self) -> usize {
        let (Self::Panes { index, .. } | Self::Rows { index }) = self;
        *index
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panes { keys, calls, .. } => {
                write!(out, "{}, in pieces", Step::Aggregate { keys: keys.clone(), calls: calls.clone() })
            }
            Self::Rows { .. } => write!(out, "Rows, in pieces"),
        }
    }
}

pub(super) struct Cutter<'a> {
    pub(super) language: &'a dyn Language,
    pub(super) divider: Divider<'a>,
    pub(super) instants: Span,
    pub(super) pieces: Vec<Piece>,
}

/// How a source is divided.
struct Divided {
    window: Window,
    within: Span,
    pieces: Vec<Span>,
}

impl Cutter<'_> {
    /// Makes the topmost cuts in `plan`, which is below the steps `above`.
    pub(super) fn visit(&mut self, plan: LogicalPlan, above: &mut Vec<Step>) -> Result<LogicalPlan> {
        let own = Node::of(&plan);
        if let Some(cut) = own.map(|own| self.cut(&plan, own, above)).transpose()?.flatten() {
            return Ok(Arc::unwrap_or_clone(cut.0));
        }
        let depth = above.len();
        above.extend(own.map(|own| own.step.clone()));
        let plan = plan.map_children(|input| self.visit(input, above).map(Transformed::yes))?.data;
        above.truncate(depth);
        Ok(plan)
    }

    fn cut(&mut self, plan: &LogicalPlan, own: &Node, above: &[Step]) -> Result<Option<Relation>> {
        let relation = |plan: &LogicalPlan| Relation(Arc::new(plan.clone()));
        let fields = values(own.schema.fields());
        let is_plain = self.language.dialect().has_plain_values();
        let counts_distinct =
            |call: &Call| self.language.dialect().meaning(&call.function) == Meaning::Distinct;
        match &own.step {
            step if let Some((keys, calls @ [_, ..])) = aggregate(step)
                && is_plain
                && calls.iter().all(counts_distinct) =>
            {
                self.distinct_counts(own, keys, calls, above)
            }
            step if let Some((keys, calls)) = aggregate(step) => self.panes(own, keys, calls, above),
            // The repeats that a distinct count is rid of. Those of a pattern are few, so its rows are its events.
            Step::Distinct if !fields.is_empty() && above.last().and_then(aggregate).is_some() => {
                let keys: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
                self.panes(own, &keys, &[], above)
            }
            Step::Limit(limit @ Limit { groups, skip, keep, .. })
                if is_plain && is_constant(plan) && groups.is_empty() && *keep < usize::MAX =>
            {
                let candidates = Limit { skip: 0, keep: skip.saturating_add(*keep), ..limit.clone() };
                let rows = self.rows(&own.inputs[0], relation(&own.inputs[0]).limit(candidates)?)?;
                rows.map(|rows| rows.limit(limit.clone())).transpose()
            }
            Step::Whole { .. } if is_plain && plan.exists(|plan| Ok(is_aggregate(plan)))? => {
                self.rows(plan, relation(plan))
            }
            _ => Ok(None),
        }
    }

    fn panes(
        &mut self,
        own: &Node,
        keys: &[String],
        calls: &[Call],
        above: &[Step],
    ) -> Result<Option<Relation>> {
        let dialect = self.language.dialect();
        let keeps_rows = |Call { function, .. }: &Call| {
            !is_sketch(function)
                && matches!(
                    dialect.meaning(function),
                    Meaning::Distinct | Meaning::Quantile(..) | Meaning::Opaque
                )
        };
        let divided = if calls.iter().any(keeps_rows) { None } else { self.divide(&own.inputs[0], above)? };
        let Some(Divided { window, within, pieces }) = divided else { return Ok(None) };
        let cut = Cut::Panes {
            index: self.add(pieces),
            keys: keys.to_vec(),
            calls: calls.to_vec(),
            window,
            within,
        };
        let input = Relation(Arc::new(self.exportable(own.inputs[0].clone())?));
        node(Step::Cut(cut), [input], None, Arc::clone(own.schema.inner())).map(Some)
    }

    /// Counts of distinct values have no state that can be sent, so the pieces send the values, each once.
    fn distinct_counts(
        &mut self,
        own: &Node,
        keys: &[String],
        calls: &[Call],
        above: &[Step],
    ) -> Result<Option<Relation>> {
        let names: BTreeSet<_> =
            keys.iter().chain(calls.iter().flat_map(|call| &call.arguments)).cloned().collect();
        let columns = names.iter().map(|name| (name.clone(), column(name)));
        let rows = Relation(Arc::new(own.inputs[0].clone())).project(columns)?.distinct()?;
        let Some(distinct) = Node::of(&rows.0) else { return Ok(None) };
        let step = Step::Aggregate { keys: keys.to_vec(), calls: calls.to_vec() };
        let rows = self.panes(distinct, &Vec::from_iter(names), &[], above)?;
        rows.map(|rows| node(step, [rows], None, Arc::clone(own.schema.inner()))).transpose()
    }

    /// The `rows` that each piece of the constant `input` gives, together.
    fn rows(&mut self, input: &LogicalPlan, rows: Relation) -> Result<Option<Relation>> {
        let Some(Divided { pieces, .. }) = self.divide(input, &[])? else { return Ok(None) };
        let schema = Arc::clone(rows.0.schema().inner());
        node(Step::Cut(Cut::Rows { index: self.add(pieces) }), [rows], None, schema).map(Some)
    }

    /// Adds the pieces of a new cut, and gives its index.
    fn add(&mut self, pieces: Vec<Span>) -> usize {
        let cut = self.pieces.len();
        self.pieces.extend(pieces.into_iter().map(|times| Piece { cut, times }));
        cut
    }

    /// Divides the source of `input`, if it has one and that pays.
    fn divide(&self, input: &LogicalPlan, above: &[Step]) -> Result<Option<Divided>> {
        let Some((source, joined)) = source(input) else { return Ok(None) };
        let constant =
            |pieces| Some(Divided { window: Window::Fixed(Span::ALWAYS), within: Span::ALWAYS, pieces });
        let divided = match &source.step {
            Step::Scan(scan) => {
                let times = self.language.dialect().open(scan, values(source.schema.fields()), false)?.times;
                match scan.window {
                    Window::Fixed(own) => {
                        constant(self.divider.pieces(&scan.stream, own.intersect(times), &joined))
                    }
                    Window::Sliding(window) => self.sliding(scan, window, times, &joined, above),
                }
            }
            &Step::Whole { grid, bounds } => {
                let span = extent(&Reach::drivers(&source.inputs[0]), self.divider.streams)?;
                let instants = Instants::on(grid, span.unwrap_or(Span::NEVER).intersect(bounds));
                constant(self.divider.ranges(&[Reach::all(&source.inputs[0]), joined].concat(), &instants, 0))
            }
            _ => None,
        };
        Ok(divided.filter(|divided| divided.pieces.len() > 1))
    }

    /// Divides the events of a sliding window, if its instants make far fewer tasks.
    fn sliding(
        &self,
        scan: &Scan,
        window: Sliding,
        times: Span,
        joined: &[Reach],
        above: &[Step],
    ) -> Option<Divided> {
        // These run their inputs at instants of their own choice.
        let chooses =
            |step: &Step| matches!(step, Step::Seasonal(_) | Step::Custom(Custom { reaches: Some(_), .. }));
        let own = Reach { stream: scan.stream.clone(), cluster: None, window: scan.window, recalls: false };
        let outer = above.iter().rev().fold(own.clone(), |reach, step| reach.above(Some(step)));
        if outer.recalls || above.iter().any(chooses) {
            return None;
        }
        let read = outer.window.reads(self.instants);
        let stored = extent(&[(scan.stream.clone(), window)], self.divider.streams).ok()??;
        // The instants at which the window holds nothing but what is read.
        let within = Span::new(
            read.since.saturating_add(window.offset_ms),
            window.grid.after(read.until.saturating_sub(window.range_ms).saturating_add(window.offset_ms)),
        );
        let instants = Instants::on(window.grid, within.intersect(stored));
        let ranges = self.divider.ranges(&[&[own], joined].concat(), &instants, 0).len();
        let pieces = self.divider.pieces(&scan.stream, read.intersect(times), joined);
        let steps =
            instants.span().until.abs_diff(instants.span().since) / window.grid.step_ms().cast_unsigned();
        let pays = ranges < TASKS && pieces.len() >= 2 * ranges && steps <= PANES_MAX * pieces.len() as u64;
        pays.then_some(Divided { window: scan.window, within, pieces })
    }

    /// The same rows, from scans whose values the language can export.
    fn exportable(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let dialect = self.language.dialect();
        let open = |plan: LogicalPlan| match Node::of(&plan) {
            Some(Node { step: Step::Scan(scan), schema, .. }) if !dialect.has_plain_values() => {
                let opened = dialect.open(scan, values(schema.fields()), false)?;
                Ok(Transformed::yes(Relation::scan(opened.scan, opened.fields)?.stretches()))
            }
            _ => Ok(Transformed::no(plan)),
        };
        Ok(plan.transform_up(open)?.data)
    }
}

fn aggregate(step: &Step) -> Option<(&[String], &[Call])> {
    match step {
        Step::Aggregate { keys, calls } | Step::Planned(Planned::Aggregate { keys, calls, .. }) => {
            Some((keys, calls))
        }
        _ => None,
    }
}

fn is_aggregate(plan: &LogicalPlan) -> bool {
    Node::of(plan).is_some_and(|node| aggregate(&node.step).is_some())
}

/// The first node below the steps that treat each row by itself, and the constant data that those join it with.
fn source(mut plan: &LogicalPlan) -> Option<(&Node, Vec<Reach>)> {
    let mut joined = Vec::new();
    loop {
        match (plan, Node::of(plan)) {
            (LogicalPlan::Filter(_), _) => {}
            (LogicalPlan::Projection(projection), _)
                if projection.expr.ends_with(&[SINCE, UNTIL].map(column)) => {}
            (_, Some(Node { step: Step::Join { .. }, inputs, .. })) if is_constant(&inputs[1]) => {
                joined.extend(Reach::all(&inputs[1]));
            }
            (_, own) => return Some((own?, joined)),
        }
        plan = plan.inputs()[0];
    }
}

/// What a plan reads outside its cuts.
pub(super) fn uncut_reaches(plan: &LogicalPlan) -> Result<Vec<Reach>> {
    let prune = |plan: LogicalPlan| match Node::of(&plan) {
        Some(Node { step: step @ Step::Cut(_), schema, .. }) => {
            Ok(Transformed::yes(node(step.clone(), [], None, Arc::clone(schema.inner()))?.stretches()))
        }
        _ => Ok(Transformed::no(plan)),
    };
    Ok(Reach::all(&plan.clone().transform_down(prune)?.data))
}
