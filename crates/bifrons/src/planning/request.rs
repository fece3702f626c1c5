//! A query that is about to be evaluated, as the planner sees it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons_engine::summaries::{Outline, Target};
use bifrons_engine::{Instants, Options, Plan, Span, Streams};
use bifrons_planner::{Bound, Goals, Query, Report};
use xxhash_rust::xxh3::xxh3_128;

use super::demand::{self, Chosen, Demand};
use super::facts::{self, Facts};
use super::{Planning, Recompile};
use crate::error::Result;
use crate::runtime::RUNTIME;

/// Rates and sizes are observed again after this long.
pub(super) const FACTS_LAST: Duration = Duration::from_secs(600);

/// A query that is about to be evaluated.
pub(crate) struct Request<'a> {
    pub plan: Plan,
    pub streams: &'a Streams,
    pub goals: &'a Goals,
    pub options: Options,
    pub recompile: Recompile,
}

/// A request at some instants, in the planner's terms.
pub(super) struct Described<'a> {
    pub request: &'a Request<'a>,
    pub outline: Outline,
    pub instants: &'a Instants,
    pub key: u128,
    /// If it is [widened](Self::widened): the run as it was asked for, and the labels whose values do not matter.
    narrow: Option<(&'a Described<'a>, String)>,
}

impl<'a> Described<'a> {
    pub fn new(request: &'a Request<'a>, instants: &'a Instants) -> Result<Self> {
        let outline = request.plan.outline(request.streams)?;
        let key = demand::key(&outline, request.goals, facts::range(instants).map(|range| range.step_ms));
        Ok(Self { request, outline, instants, key, narrow: None })
    }

    /// The run as one of all that differ only in the values of its labels, if that is another demand than its own.
    pub fn widened(&'a self) -> Result<Option<Self>> {
        let Request { plan, streams, goals, .. } = self.request;
        let Some((plan, labels)) = plan.widened().filter(|_| goals.plan.is_none()) else { return Ok(None) };
        let outline = plan.outline(streams)?;
        let key = demand::key(&outline, goals, facts::range(self.instants).map(|range| range.step_ms));
        Ok((key != self.key).then(|| Self {
            key: key ^ xxh3_128(labels.as_bytes()),
            outline,
            narrow: Some((self, labels)),
            ..*self
        }))
    }

    pub fn query(&self, facts: &[Facts]) -> Query {
        let query = facts::query(&self.outline, facts, self.request.goals, &|read| {
            let (stored, events_per_s) = facts::stored(self.request.streams, &read.scan.stream);
            facts::scan(read, stored, self.instants.last().unwrap_or(stored.last()), events_per_s)
        });
        let name = match &self.narrow {
            Some((_, labels)) => format!("{}, for any {labels}", query.name),
            None => query.name,
        };
        Query { name, range: facts::range(self.instants), ..query }
    }

    /// The event times that each scan reads.
    pub fn asked(&self) -> Vec<Span> {
        facts::reads(&self.outline)
            .map(|read| times(&read.scan, self.instants.span(), self.request.streams))
            .collect()
    }

    pub fn observe(&self) -> Vec<Facts> {
        let Request { streams, options, .. } = self.request;
        let _runtime = RUNTIME.enter();
        let times = |target: &Target| Some(times(&target.reads.first()?.scan, self.instants.span(), streams));
        if let Some((narrow, _)) = &self.narrow {
            // A sample of all values would cost as much as their summary saves.
            let widen = |(facts, target): (Facts, &Target)| Facts {
                breadth: times(target).and_then(|times| target.breadth(streams, times).ok()),
                ..facts
            };
            return narrow.observe().into_iter().zip(&self.outline.targets).map(widen).collect();
        }
        let observe = |target| times(target).map(|times| facts::observe(target, times, streams, options));
        self.outline.targets.iter().map(|target| observe(target).unwrap_or_default()).collect()
    }

    pub fn demand(&self, query: Query) -> Demand {
        let Request { streams, options, recompile, .. } = self.request;
        let mut demand = Demand::new(query, streams, Arc::clone(recompile), options.clone(), Instant::now());
        if self.narrow.is_some() {
            let recompile = Arc::clone(recompile);
            let widened = |plan: Plan| plan.widened().map_or(plan, |(widened, _)| widened);
            demand.recompile = Arc::new(move |streams| recompile(streams).map(widened));
            // The steps of one value are of no use to another.
            demand.new_steps = facts::range(self.instants).map_or(1.0, |range| range.steps);
        }
        demand
    }

    pub fn bounds(&self, chosen: &Chosen) -> Vec<Bound> {
        let sketched = self.outline.targets.iter().zip(&chosen.decisions);
        sketched
            .filter_map(|(target, decision)| {
                Some(decision.choice.sketch?.bound(&target.name, self.request.goals))
            })
            .collect()
    }
}

/// The event times that a scan reads at some instants.
pub(super) fn times(scan: &bifrons_engine::Scan, instants: Span, streams: &Streams) -> Span {
    scan.window.reads(instants).intersect(facts::stored(streams, &scan.stream).0)
}

impl Planning {
    /// How a run at `instants` would be answered, and why. This needs a deep stack.
    pub fn explain(&self, request: &Request<'_>, instants: &Instants) -> Result<Report> {
        let run = Described::new(request, instants)?;
        let wide =
            run.widened()?.map(|wide| wide.key).filter(|&wide| self.workload.lock().is_summarised(wide));
        let report = self.report(request.streams, |key, _| key == wide.unwrap_or(run.key));
        if !report.queries.is_empty() {
            return Ok(report);
        }
        let mut report =
            bifrons_planner::plan(&self.workload_of(request, instants)?, &self.options.costs).report([0]);
        report.queries[0].measured_ms =
            self.workload.lock().demands.get(&run.key).and_then(|demand| demand.measured_ms);
        Ok(report)
    }

    /// A run as a workload by itself. This needs a deep stack.
    pub fn workload_of(
        &self,
        request: &Request<'_>,
        instants: &Instants,
    ) -> Result<bifrons_planner::Workload> {
        let run = Described::new(request, instants)?;
        Ok(self.describe(vec![run.query(&run.observe())], false))
    }

    /// Notes how long a run of a demand took, and how many steps it computed.
    pub(super) fn measured(&self, demand: u128, took: Duration, new_steps: f64) {
        if let Some(demand) = self.workload.lock().demands.get_mut(&demand) {
            let took_ms = took.as_secs_f64() * 1e3;
            demand.measured_ms = Some(demand.measured_ms.map_or(took_ms, |before| before.midpoint(took_ms)));
            // No steps were kept for the runs that it was learnt from, so those say nothing about the next.
            if demand.was_learnt_before() {
                demand.new_steps = demand.new_steps.midpoint(new_steps);
            }
        }
    }
}
