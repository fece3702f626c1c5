//! A whole query: what it computes and when.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::division::Supplied;
use crate::instants::{Grid, Instants, Span};
use crate::language::Language;
use crate::node::{Node, Step};
use crate::part::{PartReader, RECENT};
use crate::reach::{Reach, is_constant};
use crate::relation::Relation;
use crate::scope::{Events, Streams};
use crate::summaries::Reader;
use crate::summaries::{Planned, Supply};
use crate::window::Sliding;

/// When a query is evaluated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// The query runs at every point of any of these. With none, it runs once.
    pub grids: Vec<Grid>,
    /// The windows, with their streams, whose events decide the first and the last instant.
    pub drivers: Vec<(String, Sliding)>,
}

impl Schedule {
    /// The instants within `span`.
    pub fn instants(&self, span: Span) -> Instants {
        Instants::new(self.grids.clone(), span)
    }

    /// From the first to the last instant at which a driving window holds an event, if one ever does.
    pub fn extent(&self, streams: &Streams) -> Result<Option<Span>> {
        extent(&self.drivers, streams)
    }
}

pub(crate) fn extent(drivers: &[(String, Sliding)], streams: &Streams) -> Result<Option<Span>> {
    let mut extent: Option<Span> = None;
    for (stream, window) in drivers {
        if let Some((first, last)) = held_times(streams, stream, *window)? {
            let own = Span::new(window.holds(first).since, window.holds(last).until);
            extent = Some(extent.map_or(own, |other| own.hull(other)));
        }
    }
    Ok(extent)
}

/// When a live query gives its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Emission {
    /// It has no instants, and one answer.
    Once,
    /// When the watermark reaches their instant.
    Watermark,
    /// The same, and [complete ones before](crate::Evaluator::evaluate_open).
    Early,
    /// Each once, [when its last input is stored](crate::Evaluator::evaluate_arrivals).
    Arrival,
}

/// The times of the earliest and latest event that a window ever holds.
fn held_times(streams: &Streams, stream: &str, window: Sliding) -> Result<Option<(i64, i64)>> {
    let held = |time: &i64| !window.holds(*time).is_empty();
    let all = streams.get(stream).and_then(|stream| stream.time_span());
    if all.is_none_or(|(first, last)| held(&first) && held(&last)) {
        return Ok(all);
    }
    // An end lies in a gap between windows. Only the parts that reach beyond the best so far are read.
    let mut parts = streams.parts(stream, None, Events::within(Span::ALWAYS));
    let mut extreme = |sign: i64| {
        let bound = |part: &bifrons_log::Part| {
            let (first, last) = part.time_span();
            first.saturating_mul(sign).min(last.saturating_mul(sign))
        };
        parts.sort_by_key(bound);
        let mut best = None;
        for part in &parts {
            if best.is_some_and(|best| best <= bound(part)) {
                break;
            }
            let times = PartReader::new(part.clone(), Some(&RECENT)).times()?;
            best = times
                .iter()
                .filter(|time| held(time))
                .map(|time| time.saturating_mul(sign))
                .chain(best)
                .min();
        }
        Result::<_>::Ok(best.map(|best| best * sign))
    };
    Ok(extreme(1)?.zip(extreme(-1)?))
}

/// A query, ready to be evaluated at any instants over any snapshot.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) logical: LogicalPlan,
    pub(crate) language: Arc<dyn Language>,
    schedule: Schedule,
    reaches: Vec<Reach>,
    emission: Emission,
    is_sparse: bool,
    /// Whether an operator holds a row for each instant, even where there is no event.
    pub(crate) counts_instants: bool,
    /// The summaries that its aggregates read.
    pub(crate) readers: Vec<Arc<Reader>>,
    /// The pieces that its cuts read.
    pub(crate) supplied: Vec<Supplied>,
}

impl Plan {
    /// The plan whose rows are those of `logical`, which begins with [`Relation::expand`].
    pub fn new(logical: LogicalPlan, schedule: Schedule, language: Arc<dyn Language>) -> Result<Self> {
        let logical =
            if schedule.grids.is_empty() { logical } else { logical.transform_up(keep_constants)?.data };
        let counts = |plan: &LogicalPlan| {
            Ok(Node::of(plan).is_some_and(|node| matches!(node.step, Step::Clock | Step::Trail { .. })))
        };
        Ok(Self {
            reaches: Reach::all(&logical),
            emission: if schedule.grids.is_empty() { Emission::Once } else { Emission::Watermark },
            is_sparse: false,
            counts_instants: logical.exists(counts)?,
            readers: Vec::new(),
            supplied: Vec::new(),
            logical,
            language,
            schedule,
        })
    }

    /// The same plan, which has rows only while a driving window holds an event, and gives them by `emission`.
    #[must_use]
    pub fn sparse(self, emission: Emission) -> Self {
        Self { emission, is_sparse: true, ..self }
    }

    /// The same plan, whose summaries would serve all values of some labels, and the names of those. See
    /// [`Language::widened`].
    pub fn widened(&self) -> Option<(Self, String)> {
        self.language.widened().map(|(language, labels)| (Self { language, ..self.clone() }, labels))
    }

    /// When a live query gives its rows.
    pub fn emission(&self) -> Emission {
        self.emission
    }

    /// Whether there are rows only while a driving window holds an event, so that gaps cost nothing.
    pub fn is_sparse(&self) -> bool {
        self.is_sparse
    }

    /// Whether an aggregate keeps its panes from one live evaluation to the next.
    pub fn holds_panes(&self) -> bool {
        let holds =
            |node: &Node| matches!(node.step, Step::Planned(Planned::Aggregate { supply: Supply::Held, .. }));
        self.logical.exists(|plan| Ok(Node::of(plan).is_some_and(holds))).unwrap_or(false)
    }

    /// The schema of the results.
    pub fn schema(&self) -> &SchemaRef {
        self.logical.schema().inner()
    }

    /// The language, which its evaluations share.
    pub fn language(&self) -> &Arc<dyn Language> {
        &self.language
    }

    /// When the query is evaluated.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The events that the query depends on.
    pub fn reaches(&self) -> &[Reach] {
        &self.reaches
    }
}

/// Keeps the constant inputs of a node that is not constant. A join keeps its right side by itself, as a table.
fn keep_constants(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let step = |plan: &LogicalPlan| Node::of(plan).map(|node| node.step.clone());
    if is_constant(&plan) {
        return Ok(Transformed::no(plan));
    }
    let (is_join, mut index) = (matches!(step(&plan), Some(Step::Join { .. })), 0);
    plan.map_children(|input| {
        index += 1;
        if !is_constant(&input)
            || is_join && index == 2
            || matches!(step(&input), Some(Step::Keep | Step::Table(_)))
        {
            return Ok(Transformed::no(input));
        }
        Ok(Transformed::yes(Arc::unwrap_or_clone(Relation(Arc::new(input)).keep()?.0)))
    })
}
