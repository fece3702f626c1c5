//! What several aggregates can use and only pay for once: scans and summaries.
//!
//! All panes of a summary are one unit, and so are placed together. A unit that is needed both at ingestion time
//! and at query time is two units, one in each phase: a summary that is maintained reads its events by itself,
//! whatever scan the queries share.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::costs::{Bill, Costs};
use crate::layout::{LADDER_MS, Layout};
use crate::sketch::Sketch;
use crate::work::{NS_PER_MS, Pace, Work, needs_backfill};
use crate::workload::{Aggregate, Kind, Query, Recurrence, Scan, Shape, Size, Workload};

/// An aggregate considers its own summaries, and this many of those that most others of its rows want.
const POPULAR_MAX: usize = 8;

/// However seldom a query repeats, its backfill is spread over this many runs.
const RUNS_MIN: f64 = 24.0;

/// Panes on disk that outlive a query.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Summary {
    /// What a pane holds.
    pub shape: Shape,
    /// What stands in for the states that grow, unless they are exact.
    pub sketch: Option<Sketch>,
    /// Where the panes begin and end.
    pub layout: Layout,
}

/// When something is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// As events arrive.
    Ingestion,
    /// When a query needs it.
    Query,
}

/// A summary in a plan.
#[derive(Clone, Debug)]
pub struct Kept {
    /// The summary.
    pub summary: Summary,
    /// The size of its panes.
    pub size: Size,
    /// When they are built.
    pub phase: Phase,
    /// For how long they are kept.
    pub retention_ms: i64,
    /// The query and the aggregate of it that builds them. A summary that is merely there has none.
    pub builder: Option<(usize, usize)>,
    /// The time to take in one event.
    pub(crate) event_ns: f64,
}

pub(crate) struct Unit {
    pub(crate) bill: Bill,
    /// The summary, unless this is a scan.
    pub(crate) kept: Option<Kept>,
}

/// An aggregate, by its query and its place there.
pub(crate) type Place = (usize, usize);

/// The units of a workload, and which aggregates may use them.
#[derive(Default)]
pub(crate) struct Units {
    pub(crate) all: Vec<Unit>,
    /// The scans that an aggregate can share, each with the events that it reads.
    pub(crate) scans: HashMap<Place, Vec<(usize, f64)>>,
    /// The summaries that it may read.
    pub(crate) summaries: HashMap<Place, Vec<usize>>,
}

/// An aggregate that reads one scan and nothing else.
#[derive(Clone, Copy)]
struct Leaf<'a> {
    place: Place,
    query: &'a Query,
    scan: &'a Scan,
    work: Work<'a>,
}

impl Units {
    pub(crate) fn of(workload: &Workload, paces: &[Pace], costs: &Costs) -> Self {
        let mut leaves = Vec::new();
        for (number, query) in workload.queries.iter().enumerate() {
            for (index, aggregate) in query.aggregates.iter().enumerate() {
                if let ([scan], []) = (&aggregate.scans[..], &aggregate.inputs[..]) {
                    let work = Work { costs, pace: paces[number], aggregate, sketch: None };
                    leaves.push(Leaf { place: (number, index), query, scan, work });
                }
            }
        }
        let mut units = Self::default();
        // Queries meet in a scan when they run at the same moments.
        let company = |leaf: &Leaf<'_>| {
            let is_alone = matches!(leaf.query.recurrence, Recurrence::Rate(_));
            let moments = (leaf.work.pace.runs_per_s.to_bits(), is_alone.then_some(leaf.place.0));
            (leaf.scan.stream.clone(), leaf.scan.selection.clone(), moments)
        };
        for leaves in grouped(leaves.iter().copied(), company).iter().filter(|leaves| leaves.len() > 1) {
            units.add_scans(leaves, workload, costs);
        }
        let shaped = leaves.iter().copied().filter(|leaf| leaf.work.aggregate.shape.is_some());
        for leaves in grouped(shaped, |leaf| (leaf.shape().stream.clone(), leaf.shape().rows.clone())) {
            units.add_summaries(&leaves, workload);
        }
        units
    }

    /// One scan over all of the windows, and one for each window that several have.
    fn add_scans(&mut self, leaves: &[Leaf<'_>], workload: &Workload, costs: &Costs) {
        let extent = |leaf: &Leaf<'_>| (leaf.scan.offset_ms, leaf.reach_ms());
        let hull = leaves.iter().map(extent).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        let alike = grouped(leaves.iter().copied(), extent);
        let alike = alike.iter().filter(|alike| (2..leaves.len()).contains(&alike.len()));
        let extents = hull.map(|hull| (hull, leaves)).into_iter();
        for ((near_ms, far_ms), leaves) in extents.chain(alike.map(|alike| (extent(&alike[0]), &alike[..]))) {
            let most =
                |of: &dyn Fn(&Scan) -> f64| leaves.iter().map(|leaf| of(leaf.scan)).fold(0.0, f64::max);
            let events = most(&|scan| scan.events(far_ms - near_ms));
            let bill = Bill {
                memory_bytes: events * workload.deployment.raw_bytes_per_event,
                ..Bill::work(
                    leaves[0].work.pace.runs_per_s * events * most(&|scan| scan.row_ns(costs)) / NS_PER_MS,
                )
            };
            for leaf in leaves {
                self.scans.entry(leaf.place).or_default().push((self.all.len(), events));
            }
            self.all.push(Unit { bill, kept: None });
        }
    }

    /// The summaries that each of `leaves` would like, and those that exist, for whoever can read them.
    fn add_summaries(&mut self, leaves: &[Leaf<'_>], workload: &Workload) {
        let deployment = &workload.deployment;
        let phases =
            [(Phase::Ingestion, deployment.ingestion_time), (Phase::Query, deployment.query_time_retention)];
        let phases: Vec<_> = phases.into_iter().filter(|phase| phase.1).map(|phase| phase.0).collect();
        let existing = workload.existing.iter().map(|(summary, _)| summary);
        let wishes = leaves.iter().filter(|leaf| !phases.is_empty() && !leaf.is_passing()).flat_map(|leaf| {
            let built =
                existing.clone().filter(|summary| summary.shape == *leaf.shape() && leaf.reads(summary));
            built.cloned().chain(leaf.wishes()).unique().map(|summary| (summary, *leaf))
        });
        let mut wishes = grouped(wishes, |(summary, _)| summary.clone());
        wishes.sort_by_key(|wishers| std::cmp::Reverse(wishers.len()));
        for (rank, wishers) in wishes.iter().enumerate() {
            let summary = &wishers[0].0;
            let is_built = existing.clone().contains(summary);
            let wishers: Vec<_> = wishers.iter().map(|(_, leaf)| *leaf).collect();
            let readers = if rank < POPULAR_MAX { leaves } else { &wishers };
            for &phase in &phases {
                let can =
                    |leaf: &&Leaf<'_>| leaf.reads(summary) && refusal(leaf.query, leaf.scan, phase).is_none();
                let readers: Vec<_> = readers.iter().filter(can).collect();
                // The longest reader sets the retention, unless the others are better off without it.
                let ends = wishers.iter().filter(can).map(Leaf::stored_ms).minmax().into_option();
                let longest = readers.iter().map(|leaf| leaf.stored_ms()).max();
                let Some(((least_ms, most_ms), longest_ms)) = ends.zip(longest) else { continue };
                for retention_ms in [least_ms, most_ms, longest_ms].into_iter().dedup() {
                    let fits = |leaf: &&Leaf<'_>| leaf.stored_ms() <= retention_ms;
                    let builder = wishers.iter().filter(can).filter(fits).max_by_key(|leaf| leaf.stored_ms());
                    let unit = builder.map(|builder| builder.unit(summary, phase, retention_ms, is_built));
                    self.offer(unit, readers.iter().copied().filter(fits));
                }
            }
        }
        // Without a builder a summary falls behind, so that it only serves a query that will not come back.
        for (summary, size) in &workload.existing {
            let readers: Vec<_> =
                leaves.iter().filter(|leaf| leaf.is_passing() && leaf.reads(summary)).collect();
            let (summary, phase) = (summary.clone(), Phase::Query);
            let unit = readers.iter().map(|leaf| leaf.stored_ms()).max().map(|retention_ms| Unit {
                bill: Bill::default(),
                kept: Some(Kept { summary, size: *size, phase, retention_ms, builder: None, event_ns: 0.0 }),
            });
            self.offer(unit, readers.into_iter());
        }
    }

    fn offer<'a>(&mut self, unit: Option<Unit>, readers: impl Iterator<Item = &'a Leaf<'a>>) {
        let Some(unit) = unit else { return };
        readers.for_each(|leaf| self.summaries.entry(leaf.place).or_default().push(self.all.len()));
        self.all.push(unit);
    }
}

/// Why panes of `scan` cannot be built in this phase for `query`, if they cannot.
pub(crate) fn refusal(query: &Query, scan: &Scan, phase: Phase) -> Option<&'static str> {
    match (phase, query.recurrence) {
        (Phase::Query, Recurrence::Live(_)) => Some("a live query holds the panes that it builds"),
        (Phase::Query, Recurrence::Once(_)) if !query.is_predictable => {
            Some("the query is not known to run again")
        }
        (Phase::Query, _) => None,
        (Phase::Ingestion, _) if !scan.arrival.goes_on() => Some("no events are known to arrive"),
        (Phase::Ingestion, Recurrence::Once(_)) => Some("the query does not repeat"),
        (Phase::Ingestion, _) => (!query.is_predictable).then_some("the query is not known ahead"),
    }
}

/// Whether exact panes of an aggregate can be stored.
pub(crate) fn is_stored_exactly(aggregate: &Aggregate) -> bool {
    matches!(aggregate.kind, Kind::Accumulator | Kind::Quantile)
}

impl Leaf<'_> {
    fn shaped(&self) -> &(Shape, Size) {
        self.work.aggregate.shape.as_ref().expect("only aggregates with a shape are offered summaries")
    }

    fn shape(&self) -> &Shape {
        &self.shaped().0
    }

    fn is_passing(&self) -> bool {
        matches!(self.query.recurrence, Recurrence::Once(_)) && !self.query.is_predictable
    }

    /// How far back from the newest event a run reads.
    fn reach_ms(&self) -> i64 {
        self.scan.offset_ms.saturating_add(self.work.pace.read_ms(self.scan))
    }

    /// The length of the summary that serves all runs.
    fn stored_ms(&self) -> i64 {
        let run_ms =
            if self.scan.arrival.goes_on() { self.reach_ms() } else { self.work.pace.read_ms(self.scan) };
        run_ms.max(self.scan.extent_ms)
    }

    fn reads(&self, summary: &Summary) -> bool {
        let aggregate = self.work.aggregate;
        let admits = |sketch: Sketch| {
            aggregate.kind != Kind::Accumulator && sketch.refusal(aggregate.kind, &self.query.goals).is_none()
        };
        summary.shape.covers(self.shape()) && summary.sketch.map_or(is_stored_exactly(aggregate), admits)
    }

    /// The summaries that suit this aggregate best: an exact one, and one for each sketch that it allows.
    fn wishes(&self) -> Vec<Summary> {
        let aggregate = self.work.aggregate;
        let sketches = Sketch::sized(aggregate.kind, &self.query.goals).into_iter();
        let sketches = sketches.filter(|(_, refusal)| refusal.is_none()).map(|(sketch, _)| Some(sketch));
        is_stored_exactly(aggregate)
            .then_some(None)
            .into_iter()
            .chain(sketches)
            .map(|sketch| self.wish(sketch))
            .collect()
    }

    fn wish(&self, sketch: Option<Sketch>) -> Summary {
        /// The share of its cost without a summary that a learnt query gives for panes that suit finer steps too.
        const FOR_FINER_STEPS: f64 = 0.02;
        /// The share of its least cost that it gives for shorter edges, so that it needs no new backfill if it speeds up.
        const FOR_MORE_RUNS: f64 = 0.03;
        let (work, scan) = (Work { sketch, ..self.work }, self.scan);
        let has_levels = sketch.is_some() || work.aggregate.kind == Kind::Accumulator;
        let summary = |width_ms: i64| {
            let origin_ms = scan.origin_ms.map_or(0, |origin_ms| origin_ms.rem_euclid(width_ms));
            Summary {
                shape: self.shape().clone(),
                sketch,
                layout: Layout { width_ms, origin_ms, has_levels },
            }
        };
        let is_learnt = matches!(self.query.recurrence, Recurrence::Rate(_));
        let grain_ms = work.pace.grain_ms(scan).filter(|&grain_ms| grain_ms >= LADDER_MS[0]);
        let fits = |width_ms: &i64| match grain_ms {
            Some(grain_ms) => is_learnt && grain_ms % width_ms == 0,
            None => *width_ms <= scan.range_ms.max(LADDER_MS[0]),
        };
        let cost = |summary: &Summary| {
            let (stored_ms, per_s) = (self.stored_ms(), work.pace.runs_per_s);
            let read_ns = work.read(scan, summary.layout, self.shaped().1, stored_ms).0;
            self.unit(summary, Phase::Query, stored_ms, false).bill.cost(work.costs)
                + per_s * read_ns / NS_PER_MS
        };
        let widths = LADDER_MS.into_iter().filter(fits).chain(grain_ms).map(summary);
        let mut priced: Vec<_> = widths.map(|summary| (cost(&summary), summary)).collect();
        let raw_ns = scan.events(work.pace.read_ms(scan)) * scan.row_ns(work.costs);
        let least = priced.iter().map(|priced| priced.0).fold(f64::INFINITY, f64::min);
        let slack = match grain_ms {
            _ if !is_learnt => 0.0,
            Some(_) => FOR_FINER_STEPS * work.pace.runs_per_s * raw_ns / NS_PER_MS,
            None => FOR_MORE_RUNS * least,
        };
        priced.swap_remove(priced.iter().position(|priced| priced.0 <= least + slack).unwrap_or(0)).1
    }

    /// The unit of a summary that this aggregate builds.
    fn unit(&self, summary: &Summary, phase: Phase, retention_ms: i64, is_built: bool) -> Unit {
        let (work, scan, size) = (Work { sketch: summary.sketch, ..self.work }, self.scan, self.shaped().1);
        let (event_ns, mut bill) = work.keep(scan, summary.layout, size, retention_ms);
        let repeats = !matches!(self.query.recurrence, Recurrence::Once(_));
        let upkeep_per_s = if repeats { scan.arriving_per_s } else { 0.0 };
        let backfill =
            if !is_built && needs_backfill(self.query, scan) { scan.events(retention_ms) } else { 0.0 };
        let horizon_s = work.costs.horizon_s.max(if repeats { RUNS_MIN / work.pace.runs_per_s } else { 0.0 });
        bill.ms_per_s = scan.breadth * (upkeep_per_s + backfill / horizon_s) * event_ns / NS_PER_MS;
        let builder = Some(self.place);
        Unit {
            bill,
            kept: Some(Kept { summary: summary.clone(), size, phase, retention_ms, builder, event_ns }),
        }
    }
}

/// Items with equal keys, in the order in which the first of each comes.
pub(crate) fn grouped<T, K: Eq + std::hash::Hash>(
    items: impl Iterator<Item = T>,
    mut key: impl FnMut(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut numbers, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let number = *numbers.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(number + 1), Vec::new);
        groups[number].push(item);
    }
    groups
}
