//! The demands of a store, and the plan for those that repeat.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bifrons_engine::Streams;
use bifrons_engine::summaries::{Decision, Shelf};
use bifrons_planner::{Arrival, Deployment, Method, Query, Report, Solution, Steps, Summary};
use itertools::Itertools;

use super::Planning;
use super::demand::{Chosen, Demand};
use super::upkeep::Job;

/// The most demands that are remembered. Beyond that, those that have not been learnt go first.
const DEMANDS_MAX: usize = 4096;
/// The workload is planned this often, even if nothing new has been learnt.
pub(super) const REPLAN_INTERVAL: Duration = Duration::from_secs(5);
/// Planning takes at most one part in so many of the time, once it takes noticeably long or has many demands.
const REPLAN_SHARE: u32 = 20;
const REPLAN_QUICK: Duration = Duration::from_millis(5);
const REPLAN_FEW: usize = 64;

#[derive(Default)]
pub(super) struct Workload {
    pub demands: BTreeMap<u128, Demand>,
    /// The upkeep of each summary in the plan.
    pub jobs: Vec<Job>,
    /// When each summary was last part of any plan.
    used: HashMap<Summary, Instant>,
    pub planned: Option<Instant>,
    /// No planning of the whole begins before this.
    resting_until: Option<Instant>,
}

impl Workload {
    /// Whether a demand that has yet to be learnt computes the same as one whose steps are reused, though from other
    /// series or at another step. It is then likely to be the same panel, and to be refreshed too.
    pub fn is_like_a_panel(&self, key: u128) -> bool {
        let is_panel =
            |demand: &&Demand| demand.chosen.as_ref().is_some_and(|chosen| chosen.steps == Steps::Reused);
        let own = self.demands.get(&key).filter(|own| own.chosen.is_none());
        own.is_some_and(|own| self.demands.values().filter(is_panel).any(|panel| panel.is_like(own)))
    }

    /// How a demand is answered, once it has been learnt.
    pub fn chosen(&self, key: u128) -> Option<&Chosen> {
        self.demands.get(&key)?.chosen.as_ref()
    }

    /// Whether a demand has been learnt, and is answered from a summary.
    pub fn is_summarised(&self, key: u128) -> bool {
        self.chosen(key).is_some_and(Chosen::reads_a_summary)
    }

    pub fn make_room(&mut self) {
        if self.demands.len() >= DEMANDS_MAX {
            let learnt = self.demands.iter().filter(|(_, demand)| demand.live.is_none());
            let oldest = learnt
                .sorted_by_key(|(_, demand)| (demand.is_learnt(0), demand.latest))
                .take(DEMANDS_MAX / 8);
            oldest.map(|(&key, _)| key).collect_vec().iter().for_each(|key| drop(self.demands.remove(key)));
        }
    }
}

impl Planning {
    /// The planner's workload of some queries, with the summaries that are there.
    pub(super) fn describe(&self, queries: Vec<Query>, is_whole: bool) -> bifrons_planner::Workload {
        let deployment = Deployment {
            ingestion_time: self.shelf().is_some() && is_whole,
            query_time_retention: self.shelf().is_some(),
            memory_budget_bytes: self.options.memory_budget_bytes as f64,
            disk_budget_bytes: self.options.disk_budget_bytes as f64,
            ..Deployment::default()
        };
        let stored = self.shelf().map(Shelf::all).unwrap_or_default();
        let built = stored.iter().filter(|stored| !stored.covered().is_empty());
        let existing = built
            .map(|stored| (stored.summary().clone(), stored.size()))
            .sorted_by(|one, other| one.0.cmp(&other.0));
        bifrons_planner::Workload { queries, deployment, existing: existing.collect() }
    }

    /// The demands that have been learnt, by their keys.
    fn learnt(&self, streams: &Streams) -> (Vec<u128>, bifrons_planner::Workload) {
        let (mut workload, now) = (self.workload.lock(), Instant::now());
        workload.demands.retain(|_, demand| !demand.is_forgotten(now, self.options.forget_after));
        let learnt = workload.demands.iter().filter(|(_, demand)| demand.is_learnt(0));
        let (keys, queries) = learnt.map(|(&key, demand)| (key, demand.query(streams, now))).unzip();
        drop(workload);
        (keys, self.describe(queries, true))
    }

    /// Plans the whole workload, unless that has just taken long or is under way.
    pub(super) fn replan(&self, streams: &Streams) {
        let began = Instant::now();
        match &mut self.workload.lock().resting_until {
            Some(time) if began < *time => return,
            time => *time = Some(began + REPLAN_INTERVAL),
        }
        let (keys, described) = self.learnt(streams);
        let solution = bifrons_planner::plan(&described, &self.options.costs);
        let chosen: Vec<_> = (0..keys.len()).map(|query| self.chosen(&described, &solution, query)).collect();
        let units = (0..keys.len())
            .flat_map(|query| solution.choices(query))
            .filter_map(|choice| choice.unit)
            .unique();
        let kept =
            units.filter_map(|unit| solution.kept(unit)).filter_map(|kept| Some((kept, kept.builder?)));
        let mut jobs: Vec<_> = kept
            .filter_map(|(kept, (query, target))| Job::new(self.shelf()?, kept, keys[query], target))
            .collect();

        let shelved = self.shelf().map(Shelf::all).unwrap_or_default();
        let mut workload = self.workload.lock();
        for (key, chosen) in keys.iter().zip(chosen) {
            let Some(demand) =
                workload.demands.get_mut(key).filter(|demand| !demand.is_ahead_of(&chosen, &shelved))
            else {
                continue;
            };
            if demand.chosen.as_ref().is_some_and(|before| !before.is_like(&chosen)) {
                demand.measured_ms = None;
                demand
                    .live
                    .iter()
                    .filter_map(std::sync::Weak::upgrade)
                    .for_each(|is_stale| is_stale.store(true, Relaxed));
            }
            demand.chosen = Some(chosen);
        }
        jobs.iter_mut().for_each(|job| job.resume(&workload.jobs));
        workload.jobs = jobs;
        self.drop_unused(&mut workload);
        let took = began.elapsed();
        workload.planned = Some(began);
        workload.resting_until =
            (took > REPLAN_QUICK || keys.len() > REPLAN_FEW).then(|| began + REPLAN_SHARE * took);
    }

    /// Removes the summaries that no plan has had for a while, and at once those that take the room of others.
    fn drop_unused(&self, workload: &mut Workload) {
        let (Some(shelf), now) = (self.shelf(), Instant::now()) else { return };
        let all = shelf.all();
        let mut bytes: u64 = all.iter().map(|stored| stored.disk_bytes()).sum();
        for stored in all {
            let used = *workload.used.entry(stored.summary().clone()).or_insert(now);
            let is_planned = workload.jobs.iter().any(|job| Arc::ptr_eq(&job.stored, &stored));
            if !is_planned
                && (now - used > self.options.forget_after || bytes > self.options.disk_budget_bytes)
            {
                shelf.remove(stored.summary());
                workload.used.remove(stored.summary());
                bytes = bytes.saturating_sub(stored.disk_bytes());
            }
        }
    }

    /// Plans a query by itself.
    pub(super) fn alone(&self, query: Query) -> Chosen {
        let described = self.describe(vec![query], false);
        self.chosen(&described, &bifrons_planner::plan(&described, &self.options.costs), 0)
    }

    fn chosen(
        &self,
        described: &bifrons_planner::Workload,
        solution: &Solution<'_>,
        number: usize,
    ) -> Chosen {
        let (query, mut chosen) = (&described.queries[number], (Vec::new(), Vec::new()));
        for (aggregate, mut choice) in query.aggregates.iter().zip(solution.choices(number)) {
            let kept = choice.unit.and_then(|unit| solution.kept(unit));
            let stored = kept.zip(self.shelf()).map(|(kept, shelf)| shelf.get(&kept.summary, kept.size));
            let stored = stored.and_then(|stored| {
                stored.inspect_err(|error| tracing::warn!("no summary can be kept: {error}")).ok()
            });
            self.workload.lock().used.extend(kept.map(|kept| (kept.summary.clone(), Instant::now())));
            // Over several instants the engine cuts panes by itself, and only as far as they differ.
            if choice.method == Method::Rebuilt && query.range.is_some() {
                choice.method = Method::Whole;
            }
            let goes_on = aggregate.scans.iter().any(|scan| scan.arrival == Arrival::Mixed);
            chosen.0.push(Decision { choice, stored });
            chosen.1.push(kept.filter(|_| goes_on).map(|kept| kept.retention_ms));
        }
        Chosen {
            decisions: chosen.0,
            retentions_ms: chosen.1,
            steps: solution.steps(number),
            latency_ms: solution.latency_ms(number),
        }
    }

    /// The plan of the demands that have been learnt and are `wanted`.
    pub(super) fn report(&self, streams: &Streams, wanted: impl Fn(u128, &Demand) -> bool) -> Report {
        let (keys, described) = self.learnt(streams);
        let measured = |(number, key)| {
            Some((
                number,
                self.workload.lock().demands.get(key).filter(|demand| wanted(*key, demand))?.measured_ms,
            ))
        };
        let (numbers, measured): (Vec<_>, Vec<_>) = keys.iter().enumerate().filter_map(measured).unzip();
        let mut report = bifrons_planner::plan(&described, &self.options.costs).report(numbers);
        report
            .queries
            .iter_mut()
            .zip(measured)
            .for_each(|(query, measured_ms)| query.measured_ms = measured_ms);
        report
    }

    /// The plan of all that has been learnt.
    pub fn report_all(&self, streams: &Streams) -> Report {
        self.report(streams, |_, _| true)
    }

    /// The plan of the live query of this name, which has no queries unless that is running.
    pub fn report_live(&self, name: &str, streams: &Streams) -> Report {
        self.report(streams, |_, demand| demand.live.is_some() && demand.name() == name)
    }
}
