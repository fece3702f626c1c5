//! What it takes to reuse finished instants: knowing a plan again, and knowing which of its instants have changed.

use std::fmt::Write;

use datafusion::common::hash_utils::{HLL_RANDOM_STATE, create_hashes};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::custom::Custom;
use crate::instants::{Grid, Span};
use crate::language::Language;
use crate::node::{Node, Scan, Step};
use crate::part::{PartReader, RECENT};
use crate::plan::Plan;
use crate::reach::{Mark, Reach};
use crate::scope::{Events, Streams};
use crate::window::{Sliding, Window};

impl Plan {
    /// Equal for plans that have the same rows at any instant that they share, even if their steps differ. A plan
    /// whose rows depend on chance, or on where a run begins, has none.
    pub fn identity(&self) -> Option<u128> {
        let spans_instants =
            |plan: &LogicalPlan| Ok(Node::of(plan).is_some_and(|node| !is_per_instant(&node.step)));
        match self.schedule().grids[..] {
            [grid] if !self.logical.exists(spans_instants).ok()? => {
                identity(&self.logical, Some(grid), &*self.language)
            }
            ref grids => Some(
                identity(&self.logical, None, &*self.language)? ^ xxh3_128(format!("{grids:?}").as_bytes()),
            ),
        }
    }
}

/// Whether the rows of a step at an instant follow from those of its inputs at that instant alone.
fn is_per_instant(step: &Step) -> bool {
    matches!(
        step,
        Step::Scan(_)
            | Step::Table(_)
            | Step::Clock
            | Step::Tick
            | Step::Gather
            | Step::Expand(_)
            | Step::Keep
    ) || matches!(
        step,
        Step::Distinct | Step::Aggregate { .. } | Step::Planned(_) | Step::Join { .. } | Step::Limit(_)
    ) || matches!(step, Step::Custom(Custom { reaches: None, .. }))
}

/// A hash of all that a plan says, but for `grid`, on which the content of a window at its close does not depend.
pub(super) fn identity(plan: &LogicalPlan, grid: Option<Grid>, language: &dyn Language) -> Option<u128> {
    let mut text = String::new();
    let visited = plan.apply(|plan| {
        let (step, expressions) = (Node::of(plan).map(|node| &node.step), plan.expressions());
        if matches!(step, Some(Step::Changes(_))) || expressions.iter().any(Expr::is_volatile) {
            return Ok(TreeNodeRecursion::Stop);
        }
        match step {
            Some(Step::Scan(scan @ Scan { window: Window::Sliding(window), .. }))
                if Some(window.grid) == grid =>
            {
                let window = Window::Sliding(Sliding { grid: Grid::new(1, 0), ..*window });
                write!(text, "{:?} at each instant", Scan { window, ..scan.clone() })?;
            }
            // A description may be no more than a number, by which the language finds the rows.
            Some(Step::Table(description)) => {
                let rows = language.table(description)?;
                let mut hashes = vec![0; rows.num_rows()];
                write!(
                    text,
                    "{description} {:?}",
                    create_hashes(rows.columns(), &HLL_RANDOM_STATE, &mut hashes)?
                )?;
            }
            Some(step) => write!(text, "{step:?} {:?}", expressions.first().map(ToString::to_string))?,
            None => write!(text, "{}", plan.display())?,
        }
        for field in plan.schema().fields() {
            write!(text, " {:?} {}", field.name(), field.data_type())?;
        }
        writeln!(text, " {}", plan.inputs().len())?;
        Ok(TreeNodeRecursion::Continue)
    });
    (visited.ok()? == TreeNodeRecursion::Continue).then(|| xxh3_128(text.as_bytes()))
}

/// How far the streams of a plan had got when some of its instants were evaluated.
#[derive(Clone, Debug)]
pub struct Vintage(Vec<(Reach, Mark)>);

impl Vintage {
    /// The streams of `plan` as they are in `streams`.
    pub fn of(plan: &Plan, streams: &Streams) -> Self {
        Self(plan.reaches().iter().map(|reach| (reach.clone(), Mark::of(streams, &reach.stream))).collect())
    }

    /// Those of `instants` whose rows are the same over `streams`: up to the first that a new event has changed,
    /// and from the first that has lost none to retention.
    pub fn unchanged(&self, mut instants: Span, streams: &Streams) -> Result<Span> {
        for (reach, mark) in &self.0 {
            if !Mark::of(streams, &reach.stream).extends(*mark) {
                return Ok(Span::NEVER);
            }
            let holds = |time| match reach.window {
                Window::Sliding(window) => window.holds(time),
                Window::Fixed(_) => Span::ALWAYS,
            };
            let mut times = reach.window.reads(instants);
            times.since = if reach.recalls { i64::MIN } else { times.since };
            let horizon_ms = streams.get(&reach.stream).and_then(|stream| stream.horizon_ms());
            if let Some(horizon_ms) = horizon_ms.filter(|&horizon_ms| times.since < horizon_ms) {
                let intact = if reach.recalls { i64::MAX } else { holds(horizon_ms.saturating_sub(1)).until };
                instants.since = instants.since.max(intact);
            }
            let (events, mut earliest) = (Events { times, from_position: mark.position }, None);
            visit_new_times(streams, &reach.stream, reach.cluster.as_deref(), events, |time| {
                earliest = Some(earliest.map_or(time, |earliest: i64| earliest.min(time)));
            })?;
            instants.until = earliest.map_or(instants.until, |time| instants.until.min(holds(time).since));
        }
        Ok(instants)
    }
}

/// Visits the time of each of `events`, in any order.
pub(super) fn visit_new_times(
    streams: &Streams,
    stream: &str,
    cluster: Option<&str>,
    events: Events,
    mut visit: impl FnMut(i64),
) -> Result<()> {
    for part in streams.parts(stream, cluster, events) {
        let part = PartReader::new(part, Some(&RECENT));
        let rows = part.select(events)?;
        if !rows.is_empty() {
            rows.values_of(&part.times()?).iter().copied().for_each(&mut visit);
        }
    }
    Ok(())
}
