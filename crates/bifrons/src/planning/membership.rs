//! A live query as a member of the workload. It gets a new plan by joining again, between two of its passes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bifrons_engine::{Emission, Instants, Plan, Span};
use bifrons_planner::{Arrival, Query, Recurrence};
use xxhash_rust::xxh3::xxh3_128;

use super::demand::{Chosen, Demand};
use super::request::{Described, FACTS_LAST, Request};
use super::{Planning, facts};
use crate::error::Result;

/// A live query observes its streams again if it takes this many times as long as was estimated. The pause before
/// that doubles each time, since the estimate may simply be low.
const SURPRISE: f64 = 4.0;
const SURPRISE_PAUSE: Duration = Duration::from_secs(2);
/// A query that emits early is evaluated whenever events arrive, which is taken to be this often.
const EARLY_INTERVAL_MS: i64 = 100;

impl Planning {
    /// Adds the live query `name` to the workload, for as long as the membership lasts, and gives its plan. This
    /// needs a deep stack.
    pub fn join(self: &Arc<Self>, name: &str, request: Request<'_>) -> Result<(Plan, Membership)> {
        let (plan, streams) = (&request.plan, request.streams);
        let newest_ms =
            plan.reaches().iter().map(|reach| facts::stored(streams, &reach.stream).0.last()).max();
        let step_ms = plan.schedule().instants(Span::ALWAYS).step_ms();
        let instants =
            Instants::at(plan.schedule().instants(Span::ALWAYS).next_point(newest_ms.unwrap_or(0)));
        let run = Described::new(&request, &instants)?;
        let interval_ms =
            if plan.emission() == Emission::Early { EARLY_INTERVAL_MS.min(step_ms) } else { step_ms };
        let facts = run.observe();
        let mut query = Query {
            name: name.to_owned(),
            recurrence: Recurrence::Live(interval_ms),
            is_predictable: true,
            ..run.query(&facts)
        };
        for scan in facts::scans(&mut query) {
            (scan.arrival, scan.arriving_per_s) = (Arrival::Mixed, scan.events_per_s);
        }
        // A fixed window is read once, and kept for as long as its events stay the same.
        for (aggregate, target) in query.aggregates.iter_mut().zip(&run.outline.targets) {
            if target.reads.iter().all(|read| read.scan.window.is_fixed()) {
                aggregate.scans.clear();
            }
        }
        let (key, is_stale) = (xxh3_128(name.as_bytes()), Arc::new(AtomicBool::new(false)));
        let mut demand = run.demand(query.clone());
        (demand.live, demand.facts) = (Some(Arc::downgrade(&is_stale)), facts);
        let is_flagged = |earlier: &Demand| {
            earlier.live.as_ref().and_then(Weak::upgrade).is_some_and(|flag| flag.load(Relaxed))
        };
        let earlier = self.workload.lock().demands.remove(&key);
        demand.surprises = earlier.map_or(0, |earlier| earlier.surprises + u32::from(is_flagged(&earlier)));
        let pause = SURPRISE_PAUSE.saturating_mul(2_u32.saturating_pow(demand.surprises));
        self.workload.lock().demands.insert(key, demand);
        self.replan(streams);
        self.keep_up();
        let chosen = self.workload.lock().chosen(key).cloned();
        let chosen = chosen.unwrap_or_else(|| self.alone(query));
        self.workload.lock().demands.entry(key).and_modify(|demand| demand.chosen = Some(chosen.clone()));
        let plan = request.plan.clone().decided(&run.outline, &chosen.decisions)?;
        Ok((
            plan,
            Membership {
                planning: Arc::clone(self),
                demand: key,
                chosen,
                is_stale,
                began: Instant::now(),
                pause,
            },
        ))
    }
}

/// A live query's place in the workload.
pub(crate) struct Membership {
    planning: Arc<Planning>,
    demand: u128,
    chosen: Chosen,
    is_stale: Arc<AtomicBool>,
    began: Instant,
    pause: Duration,
}

impl Membership {
    /// Whether the query should join anew: the plan has changed, or its facts are old.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed) || self.began.elapsed() > FACTS_LAST
    }

    /// Whether both have the same plan.
    pub fn is_like(&self, other: &Self) -> bool {
        self.chosen.is_like(&other.chosen)
    }

    /// Notes how long it took to evaluate `instants`.
    pub fn measured(&self, instants: &Instants, took: Duration) {
        let took = took.div_f64(facts::range(instants).map_or(1.0, |range| range.steps));
        self.planning.measured(self.demand, took, 1.0);
        // The stream may no longer be what it was when it was observed.
        if took.as_secs_f64() * 1e3 > SURPRISE * self.chosen.latency_ms.max(1.0)
            && self.began.elapsed() > self.pause
        {
            self.is_stale.store(true, Relaxed);
        }
    }
}
