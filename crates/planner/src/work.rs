//! The cost model: how long each way of computing an aggregate takes, and how much it holds.

use serde::Serialize;

use crate::costs::{Bill, Costs};
use crate::layout::{Layout, gcd};
use crate::sketch::Sketch;
use crate::workload::{Aggregate, Arrival, Deployment, Kind, Query, Recurrence, Scan, Size};

pub(crate) const NS_PER_MS: f64 = 1e6;
/// With more groups than this, most rows miss the processor's cache.
const GROUPS_IN_CACHE: f64 = 100_000.0;
/// The bytes of a value that a state keeps as it is.
const VALUE_BYTES: f64 = 8.0;

/// A sketch of quantiles keeps up to this many values as they are.
const SKETCH_VALUES_MIN: f64 = 256.0;

/// When the instants of a query are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Steps {
    /// Each time that they are asked for.
    Computed,
    /// The first time. A later run takes the finished ones as they are.
    Reused,
    /// At ingestion time, as soon as they are finished.
    Ahead,
}

/// How often a query runs, and how many instants it then computes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) runs_per_s: f64,
    pub(crate) steps: f64,
    /// How far a window moves from one instant to the next, if that is known.
    pub(crate) slide_ms: Option<i64>,
    /// The memory of the finished steps, if they are reused.
    pub(crate) reused_bytes: Option<f64>,
}

impl Pace {
    pub(crate) fn of(query: &Query, deployment: &Deployment, costs: &Costs) -> Self {
        /// A row of a result.
        const ROW_BYTES: f64 = 48.0;
        let (runs_per_s, interval_ms) = match query.recurrence {
            Recurrence::Once(runs) => (f64::from(runs) / costs.horizon_s, None),
            Recurrence::Rate(per_s) => (per_s, None),
            Recurrence::Every { interval_ms, .. } | Recurrence::Live(interval_ms) => {
                (1e3 / interval_ms as f64, Some(interval_ms))
            }
        };
        let Some(range) = query.range else {
            return Self { runs_per_s, steps: 1.0, slide_ms: interval_ms, reused_bytes: None };
        };
        let bytes = range.steps * ROW_BYTES * query.aggregates.last().map_or(1.0, Aggregate::output_rows);
        let is_wanted = match query.goals.plan {
            Some(_) => query.goals.words().any(|word| word == "steps"),
            None => query.recurrence != Recurrence::Once(1) && range.new_steps < range.steps,
        };
        let is_reused =
            is_wanted && deployment.query_time_retention && bytes <= deployment.memory_budget_bytes / 4.0;
        let steps = if is_reused { range.new_steps } else { range.steps }.max(1.0);
        Self { runs_per_s, steps, slide_ms: Some(range.step_ms), reused_bytes: is_reused.then_some(bytes) }
    }

    /// The event time that one run reads.
    pub(crate) fn read_ms(self, scan: &Scan) -> i64 {
        scan.range_ms.saturating_add(((self.steps - 1.0) * self.slide_ms.unwrap_or(0) as f64) as i64)
    }

    /// The widest panes on whose edges a window always begins and ends, if there are any.
    pub(crate) fn grain_ms(self, scan: &Scan) -> Option<i64> {
        scan.origin_ms.and(self.slide_ms).map(|slide_ms| gcd(scan.range_ms, slide_ms))
    }
}

impl Scan {
    pub(crate) fn events(&self, length_ms: i64) -> f64 {
        self.events_per_s * length_ms as f64 / 1e3
    }

    /// The events that its summary has of so long a time.
    pub(crate) fn summarised(&self, length_ms: i64) -> f64 {
        self.breadth * self.events(length_ms)
    }

    pub(crate) fn row_ns(&self, costs: &Costs) -> f64 {
        costs.scan_row_ns + self.row_bytes * costs.scan_byte_ns
    }
}

impl Aggregate {
    /// The rows that it has at one instant.
    pub(crate) fn output_rows(&self) -> f64 {
        self.groups * if let Kind::Top { count, .. } = self.kind { count as f64 } else { 1.0 }
    }
}

/// An aggregate of a query, exact or as one sketch.
#[derive(Clone, Copy)]
pub(crate) struct Work<'a> {
    pub(crate) costs: &'a Costs,
    pub(crate) pace: Pace,
    pub(crate) aggregate: &'a Aggregate,
    pub(crate) sketch: Option<Sketch>,
}

impl Work<'_> {
    /// Adding a row to one of `groups` states.
    pub(crate) fn row_ns(self, groups: f64) -> f64 {
        let (costs, measures) = (self.costs, self.aggregate.measures as f64);
        let others_ns = (measures - 1.0).max(0.0) * costs.measure_row_ns;
        let key_ns = costs.key_row_ns + if groups > GROUPS_IN_CACHE { costs.crowded_row_ns } else { 0.0 };
        let own_ns = match (self.sketch, self.aggregate.kind) {
            (Some(Sketch::Kll { .. }), _) => costs.kll_row_ns,
            (Some(Sketch::Dd { .. }), _) => costs.ddsketch_row_ns,
            (Some(Sketch::Hll { .. }), _) => costs.hll_row_ns,
            (Some(Sketch::Counters { depth, .. }), _) => (f64::from(depth) + 1.0) * costs.counter_ns,
            (None, Kind::Top { count, .. }) => (count.max(2) as f64).log2().ceil() * costs.compare_ns,
            (None, Kind::DistinctCount { .. }) => costs.distinct_row_ns,
            (None, Kind::Accumulator | Kind::Quantile) => costs.measure_row_ns,
        };
        key_ns + own_ns + others_ns
    }

    /// The bytes that a state of this many rows has beyond its accumulators.
    fn growth_bytes(self, rows: f64) -> f64 {
        match (self.sketch, self.aggregate.kind) {
            (Some(sketch @ Sketch::Counters { .. }), _) => sketch.bytes(),
            (Some(sketch), _) => sketch.bytes().min(VALUE_BYTES * rows),
            (None, Kind::Quantile | Kind::DistinctCount { .. }) => VALUE_BYTES * rows,
            (None, _) => 0.0,
        }
    }

    /// The time to handle the states of a pane of `rows` at `state_ns` each, and their bytes.
    pub(crate) fn pane(self, size: Size, rows: f64, state_ns: f64) -> (f64, f64) {
        // A model with fixed sizes has a state for each group, even in a pane without a row of it.
        let states = if self.costs.accumulator_bytes.is_some() { size.groups } else { size.groups.min(rows) };
        let growth_bytes = self.growth_bytes(rows / states.max(1.0));
        let fixed = if self.sketch.is_some() { self.costs.sketch_bytes } else { None };
        let group_bytes = self.costs.accumulator_bytes.unwrap_or(size.group_bytes);
        (
            states * (state_ns + growth_bytes * self.costs.state_byte_ns),
            states * fixed.unwrap_or(group_bytes + growth_bytes),
        )
    }

    /// The size of the aggregate's own panes.
    pub(crate) fn size(self) -> Size {
        let group_bytes = self.aggregate.shape.as_ref().map_or(48.0, |(_, size)| size.group_bytes);
        Size { groups: self.aggregate.groups, group_bytes, is_translated: false }
    }

    /// From states to the results of a run, when a window holds `window_rows` and the run `rows`.
    pub(crate) fn finish_ns(self, window_rows: f64, rows: f64) -> f64 {
        let results = self.aggregate.output_rows().min(window_rows.max(1.0));
        let is_few =
            self.costs.sketch_bytes.is_none() && window_rows <= SKETCH_VALUES_MIN * self.aggregate.groups;
        let is_sorted = self.aggregate.kind == Kind::Quantile && (self.sketch.is_none() || is_few);
        let sort_ns = if is_sorted { rows * self.costs.sort_row_ns } else { 0.0 };
        self.pace.steps * (results * self.costs.finish_state_ns + self.pane(self.size(), window_rows, 0.0).0)
            + sort_ns
    }

    /// The panes of a window, which are cut at its real edges, and how long one is.
    pub(crate) fn window_panes(self, scan: &Scan) -> (f64, i64) {
        let slide_ms = self.pace.slide_ms.unwrap_or(scan.range_ms).clamp(1, scan.range_ms.max(1));
        let cuts = if scan.range_ms % slide_ms == 0 { 1 } else { 2 };
        ((scan.range_ms / slide_ms * cuts + cuts - 1) as f64, slide_ms / cuts)
    }

    /// Combining the panes of a run. Two stacks take two more merges for each further instant.
    pub(crate) fn merge_ns(self, scan: &Scan) -> f64 {
        let (panes, width_ms) = self.window_panes(scan);
        let pane_ns = |length_ms| self.pane(self.size(), scan.events(length_ms), self.costs.merge_state_ns).0;
        panes * pane_ns(width_ms)
            + (self.pace.steps - 1.0) * (pane_ns(width_ms) + 2.0 * pane_ns(scan.range_ms))
    }

    /// Taking an event from the log into a pane that is kept.
    pub(crate) fn keep_ns(self, scan: &Scan, groups: f64) -> f64 {
        scan.row_ns(self.costs) + self.costs.keep_row_ns + self.row_ns(groups)
    }

    /// Answering one run from a summary, without keeping that up. Also gives the bytes that the run reads.
    pub(crate) fn read(self, scan: &Scan, layout: Layout, size: Size, stored_ms: i64) -> (f64, f64) {
        let (costs, pace) = (self.costs, self.pace);
        let (stretches, stretch_ms) = if pace.steps > 1.0 {
            let (panes, width_ms) = self.window_panes(scan);
            (
                panes
                    + (pace.steps - 1.0) * (pace.slide_ms.unwrap_or(1) / width_ms.max(1)).clamp(1, 2) as f64,
                width_ms,
            )
        } else {
            (1.0, scan.range_ms)
        };
        let is_aligned = pace.grain_ms(scan).zip(scan.origin_ms).is_some_and(|(grain_ms, origin_ms)| {
            grain_ms % layout.width_ms == 0 && origin_ms.rem_euclid(layout.width_ms) == layout.origin_ms
        });
        let edges_ms = if is_aligned { 0 } else { layout.width_ms.min(stretch_ms) };
        let edges_ns = scan.events(edges_ms) * (scan.row_ns(costs) + self.row_ns(self.aggregate.groups));
        let translated =
            if size.is_translated { size.groups.min(scan.summarised(pace.read_ms(scan))) } else { 0.0 };
        let (mut ns, mut bytes) = (stretches * edges_ns + translated * costs.translate_key_ns, 0.0);
        if !is_aligned {
            ns += (stretches + 1.0) * costs.edge_ns;
        }
        for (width_ms, count) in layout.tiling(stretch_ms - edges_ms, stored_ms) {
            let (pane_ns, pane_bytes) = self.pane(size, scan.summarised(width_ms), costs.read_state_ns);
            ns += stretches * count * (costs.pane_ns + pane_ns);
            bytes += stretches * count * pane_bytes;
        }
        if pace.steps > 1.0 {
            ns += self.merge_ns(scan);
        }
        (ns + self.finish_ns(scan.events(scan.range_ms), scan.events(pace.read_ms(scan))), bytes)
    }

    /// What a summary of `stored_ms` costs: the time to take in an event, with its share of storing the panes,
    /// and the space. In memory are the panes that a run reads, and the one being built.
    pub(crate) fn keep(self, scan: &Scan, layout: Layout, size: Size, stored_ms: i64) -> (f64, Bill) {
        /// Writing a pane takes as long as finding this many.
        const WRITE: f64 = 10.0;
        let (mut event_ns, mut bill) = (self.keep_ns(scan, size.groups), Bill::default());
        for width_ms in layout.widths_ms(stored_ms) {
            let is_translated = size.is_translated && width_ms == layout.width_ms;
            let (events, translate_ns) =
                (scan.summarised(width_ms), if is_translated { self.costs.translate_key_ns } else { 0.0 });
            let (pane_ns, pane_bytes) = self.pane(size, events, self.costs.write_state_ns + translate_ns);
            event_ns += (WRITE * self.costs.pane_ns + pane_ns) / events.max(1.0);
            bill.disk_bytes += pane_bytes * stored_ms as f64 / width_ms as f64;
        }
        let building_bytes = self.pane(size, scan.summarised(layout.width_ms), 0.0).1;
        bill.memory_bytes = self.read(scan, layout, size, stored_ms).1 + building_bytes;
        (event_ns, bill)
    }
}

/// Whether a summary for this query has to read events that are in the log already.
pub(crate) fn needs_backfill(query: &Query, scan: &Scan) -> bool {
    scan.arrival != Arrival::Ingesting || matches!(query.recurrence, Recurrence::Once(_))
}
