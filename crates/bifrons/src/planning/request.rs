//! A query that is about to be evaluated, as the planner sees it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons_engine::summaries::{Outline, Target};
use bifrons_engine::{Instants, Options, Plan, Span, Streams};
use bifrons_planner::{Bound, Goals, Query, Report};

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
}

impl<'a> Described<'a> {
    pub fn new(request: &'a Request<'a>, instants: &'a Instants) -> Result<Self> {
        let outline = request.plan.outline(request.streams)?;
        let key = demand::key(&outline, request.goals, facts::range(instants).map(|range| range.step_ms));
        Ok(Self { request, outline, instants, key })
    }

    pub fn query(&self, facts: &[Facts]) -> Query {
        let query = facts::query(&self.outline, facts, self.request.goals, &|read| {
            let (stored, events_per_s) = facts::stored(self.request.streams, &read.scan.stream);
            facts::scan(read, stored, self.instants.last().unwrap_or(stored.last()), events_per_s)
        });
        Query { range: facts::range(self.instants), ..query }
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
        let observe = |target: &Target| match target.reads.first() {
            Some(read) => {
                facts::observe(target, times(&read.scan, self.instants.span(), streams), streams, options)
            }
            None => Facts::default(),
        };
        self.outline.targets.iter().map(observe).collect()
    }

    pub fn demand(&self, query: Query) -> Demand {
        let Request { streams, options, recompile, .. } = self.request;
        Demand::new(query, streams, Arc::clone(recompile), options.clone(), Instant::now())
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
        let report = self.report(request.streams, |key, _| key == run.key);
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
            demand.new_steps = demand.new_steps.midpoint(new_steps);
        }
    }
}
