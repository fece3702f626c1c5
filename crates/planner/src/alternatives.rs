//! The ways of computing one aggregate, each priced or rejected with a reason.

use crate::costs::{Bill, Costs};
use crate::render::bytes;
use crate::sketch::Sketch;
use crate::units::{Phase, Place, Units, is_stored_exactly, refusal};
use crate::work::{NS_PER_MS, Pace, Work};
use crate::workload::{Aggregate, Deployment, Kind, Query, Recurrence, Scan};

/// The share of a live query's instants that are taken to be revised.
const LATE_SHARE: f64 = 0.1;

/// Where an aggregate's states come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// Each run reads the whole window into one state for each group.
    #[default]
    Whole,
    /// Each run reads its events into panes, and merges those.
    Rebuilt,
    /// A live query holds its panes in memory, and reads only new events.
    Held,
    /// From a summary, which the runs extend.
    Kept,
    /// From a summary, which is extended at ingestion time.
    Maintained,
}

/// How one aggregate is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// Where its states come from.
    pub method: Method,
    /// What they are, unless they are exact.
    pub sketch: Option<Sketch>,
    /// Whether the sketch of a top-k reads the events, in place of the sums that it ranks.
    pub is_direct: bool,
    /// The summary that it reads, or the scan that it shares. [`Solution::kept`](crate::Solution::kept) knows which.
    pub unit: Option<usize>,
}

impl Choice {
    /// The words of its name.
    pub(crate) fn words(self) -> impl Iterator<Item = &'static str> {
        let method = match self.method {
            Method::Whole => "whole",
            Method::Rebuilt => "rebuilt",
            Method::Held => "held",
            Method::Kept => "kept",
            Method::Maintained => "maintained",
        };
        let shared = (self.reads_events() && self.unit.is_some()).then_some("shared");
        let sketch = self.sketch.map_or("exact", Sketch::name);
        [Some(sketch), self.is_direct.then_some("direct"), Some(method), shared].into_iter().flatten()
    }

    fn reads_events(self) -> bool {
        matches!(self.method, Method::Whole | Method::Rebuilt)
    }
}

/// A [`Choice`] with its price.
#[derive(Clone, Debug)]
pub(crate) struct Alternative {
    pub(crate) choice: Choice,
    /// Without its unit, and without the aggregates that it reads.
    pub(crate) bill: Bill,
    /// What it adds to a run, with all of a shared scan.
    pub(crate) latency_ms: f64,
    pub(crate) rejected: Option<String>,
}

/// Lists the alternatives of the aggregates of one query.
pub(crate) struct Lister<'a> {
    pub(crate) query: &'a Query,
    pub(crate) number: usize,
    pub(crate) pace: Pace,
    pub(crate) units: &'a Units,
    pub(crate) deployment: &'a Deployment,
    pub(crate) costs: &'a Costs,
}

impl Lister<'_> {
    /// The alternatives of an aggregate. The first is exact, needs nothing kept, and is only rejected by name.
    pub(crate) fn list(&self, index: usize) -> Vec<Alternative> {
        let aggregate = &self.query.aggregates[index];
        let sketches = Sketch::sized(aggregate.kind, &self.query.goals);
        let sketches = sketches.into_iter().map(|(sketch, refusal)| (Some(sketch), refusal));
        let mut all = Vec::new();
        for (sketch, refusal) in std::iter::once((None, None)).chain(sketches) {
            if let Some(reason) = refusal {
                all.push(rejected(Choice { sketch, ..Choice::default() }, reason));
                continue;
            }
            let work = Work { costs: self.costs, pace: self.pace, aggregate, sketch };
            self.reading(work, index, &mut all);
            if let (Some(_), Kind::Top { ranks_sums: true, .. }, &[sums]) =
                (sketch, aggregate.kind, &aggregate.inputs[..])
            {
                let first = all.len();
                self.reading(work, sums, &mut all);
                all[first..].iter_mut().for_each(|alternative| alternative.choice.is_direct = true);
            }
            if let [scan] = &aggregate.scans[..] {
                all.extend(self.held(work, scan));
                self.summaries(work, scan, (self.number, index), &mut all);
            }
        }
        all.iter_mut().for_each(|alternative| self.check_room(alternative));
        self.obey(&mut all);
        all
    }

    /// The alternatives that read anew what the aggregate at `reader` reads.
    fn reading(&self, work: Work<'_>, reader: usize, all: &mut Vec<Alternative>) {
        let (Aggregate { inputs, scans, .. }, pace) = (&self.query.aggregates[reader], self.pace);
        let input_rows: f64 = inputs.iter().map(|&input| self.query.aggregates[input].output_rows()).sum();
        let events = |scan: &Scan| scan.events(pace.read_ms(scan));
        let rows = scans.iter().map(events).sum::<f64>() + pace.steps * input_rows;
        let window_rows = scans.iter().map(|scan| scan.events(scan.range_ms)).sum::<f64>() + input_rows;
        let build_ns = rows * work.row_ns(work.aggregate.groups) + work.finish_ns(window_rows, rows);
        let scan_ns: f64 = scans.iter().map(|scan| events(scan) * scan.row_ns(self.costs)).sum();
        // A late event has a live query read its window again, unless that holds its panes.
        let repeats =
            if matches!(self.query.recurrence, Recurrence::Live(_)) { 1.0 + LATE_SHARE } else { 1.0 };
        let (build_ns, scan_ns) = (repeats * build_ns, repeats * scan_ns);
        let raw_bytes = scans.iter().map(events).sum::<f64>() * self.deployment.raw_bytes_per_event;

        // Over several instants, windows that overlap are always cut into panes.
        let sliding =
            scans.first().filter(|scan| pace.slide_ms.is_some_and(|slide_ms| slide_ms < scan.range_ms));
        let whole = (sliding.is_none() || pace.steps == 1.0).then_some((Method::Whole, 0.0));
        for (method, merge_ns) in
            whole.into_iter().chain(sliding.map(|scan| (Method::Rebuilt, work.merge_ns(scan))))
        {
            let choice = Choice { method, sketch: work.sketch, ..Choice::default() };
            all.push(self.priced(choice, build_ns + merge_ns + scan_ns, raw_bytes));
            for &(unit, events) in self.units.scans.get(&(self.number, reader)).into_iter().flatten() {
                let mut shared = self.priced(Choice { unit: Some(unit), ..choice }, build_ns + merge_ns, 0.0);
                shared.latency_ms += self.units.all[unit].bill.ms_per_s / pace.runs_per_s;
                if events > self.costs.shared_scan_events_max {
                    shared.rejected =
                        Some("the scan is too long to stay decoded, so each reader repeats it".into());
                }
                all.push(shared);
            }
        }
    }

    fn held(&self, work: Work<'_>, scan: &Scan) -> Option<Alternative> {
        let Recurrence::Live(interval_ms) = self.query.recurrence else { return None };
        let choice = Choice { method: Method::Held, sketch: work.sketch, ..Choice::default() };
        if !work.aggregate.is_incremental
            || work.sketch.is_none() && work.aggregate.kind == (Kind::DistinctCount { is_held: false })
        {
            return Some(rejected(choice, "a new event can change its earlier rows".into()));
        }
        let (window_rows, (panes, width_ms)) = (scan.events(scan.range_ms), work.window_panes(scan));
        let row_ns = scan.row_ns(self.costs) + work.row_ns(work.aggregate.groups);
        let new_ms = scan.events(interval_ms.min(scan.range_ms)) * row_ns / NS_PER_MS;
        let memory_bytes = (panes + 1.0) * work.pane(work.size(), scan.events(width_ms), 0.0).1;
        let mut held =
            self.priced(choice, work.merge_ns(scan) + work.finish_ns(window_rows, window_rows), memory_bytes);
        // Events are added as they arrive, so a result does not wait for that.
        held.bill.ms_per_s += self.pace.runs_per_s * new_ms;
        Some(held)
    }

    /// The alternatives that read a summary with the sketch of `work`, at any size.
    fn summaries(&self, work: Work<'_>, scan: &Scan, place: Place, all: &mut Vec<Alternative>) {
        for (phase, method) in [(Phase::Ingestion, Method::Maintained), (Phase::Query, Method::Kept)] {
            let first = all.len();
            for &unit in self.units.summaries.get(&place).into_iter().flatten() {
                let Some(kept) = self.units.all[unit].kept.as_ref().filter(|kept| kept.phase == phase) else {
                    continue;
                };
                let (sketch, layout) = (kept.summary.sketch, kept.summary.layout);
                if sketch.map(Sketch::name) != work.sketch.map(Sketch::name) {
                    continue;
                }
                let mut run_ns = Work { sketch, ..work }.read(scan, layout, kept.size, kept.retention_ms).0;
                // A live query is ahead of the summary, and reads its newest events by itself.
                if let Recurrence::Live(interval_ms) = self.query.recurrence {
                    run_ns += scan.events(interval_ms.max(1000)) * work.keep_ns(scan, work.aggregate.groups);
                }
                let waiting =
                    if phase == Phase::Query { scan.arriving_per_s / self.pace.runs_per_s } else { 0.0 };
                let choice = Choice { method, sketch, unit: Some(unit), is_direct: false };
                let mut alternative =
                    self.priced(choice, run_ns, waiting * self.deployment.raw_bytes_per_event);
                alternative.latency_ms +=
                    scan.breadth * waiting.min(scan.events(kept.retention_ms)) * kept.event_ns / NS_PER_MS;
                all.push(alternative);
            }
            if all.len() == first {
                let choice = Choice { method, sketch: work.sketch, ..Choice::default() };
                all.push(rejected(choice, self.no_summary(work, scan, phase).into()));
            }
        }
    }

    fn no_summary(&self, work: Work<'_>, scan: &Scan, phase: Phase) -> &'static str {
        if !work.aggregate.inputs.is_empty() {
            "it reads other aggregates, whose windows slide"
        } else if work.sketch.is_none() && !is_stored_exactly(work.aggregate) {
            "its exact state cannot be stored"
        } else if work.aggregate.shape.is_none() {
            "its panes cannot be stored"
        } else {
            refusal(self.query, scan, phase).unwrap_or("the deployment does not allow it")
        }
    }

    fn priced(&self, choice: Choice, run_ns: f64, memory_bytes: f64) -> Alternative {
        let latency_ms = run_ns / NS_PER_MS;
        let bill = Bill { memory_bytes, ..Bill::work(self.pace.runs_per_s * latency_ms) };
        Alternative { choice, bill, latency_ms, rejected: None }
    }

    fn check_room(&self, alternative: &mut Alternative) {
        let unit = alternative.choice.unit.map(|unit| self.units.all[unit].bill);
        let bill: Bill = unit.into_iter().chain([alternative.bill]).sum();
        let Deployment { memory_budget_bytes, disk_budget_bytes, .. } = *self.deployment;
        let needs = [
            (bill.memory_bytes, memory_budget_bytes, "memory"),
            (bill.disk_bytes, disk_budget_bytes, "disk"),
        ];
        if let Some((needed, budget, room)) = needs.into_iter().find(|(needed, budget, _)| needed > budget)
            && !alternative.choice.reads_events()
        {
            alternative.rejected =
                Some(format!("it needs {} of {room}, over the budget of {}", bytes(needed), bytes(budget)));
        }
    }

    /// Rejects what lacks a word of the plan that the query asks for, unless everything does.
    fn obey(&self, all: &mut [Alternative]) {
        for word in self.query.goals.words() {
            let has = |alternative: &Alternative| {
                alternative.choice.words().any(|own| own == word)
                    || word == "events" && alternative.choice.reads_events()
            };
            if all.iter().any(|alternative| alternative.rejected.is_none() && has(alternative)) {
                for alternative in all.iter_mut().filter(|alternative| !has(alternative)) {
                    alternative.rejected.get_or_insert_with(|| format!("the query asks for {word}"));
                }
            }
        }
    }
}

fn rejected(choice: Choice, reason: String) -> Alternative {
    Alternative { choice, bill: Bill::default(), latency_ms: 0.0, rejected: Some(reason) }
}
