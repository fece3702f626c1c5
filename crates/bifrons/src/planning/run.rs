//! One run of a query, or one plan of a live query, from the planner's side.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bifrons_engine::summaries::{Outline, Target, Vintage};
use bifrons_engine::{Emission, Grid, Instants, Options, Plan, Span, Streams};
use bifrons_planner::{Arrival, Bound, Goals, Query, Recurrence, Report, Steps};
use xxhash_rust::xxh3::xxh3_128;

use super::demand::{self, Chosen, Demand};
use super::facts::{self, Facts};
use super::finished::{self, Stage, Timeline};
use super::upkeep::Extension;
use super::{Planning, Recompile};
use crate::error::Result;
use crate::runtime::RUNTIME;

/// Rates and sizes are observed again after this long.
const FACTS_LAST: Duration = Duration::from_secs(600);
/// A live query observes them again if it takes this many times as long as was estimated, but not without a pause.
const SURPRISE: f64 = 4.0;
const SURPRISE_PAUSE: Duration = Duration::from_secs(2);
/// A query that emits early is evaluated whenever events arrive, which is taken to be this often.
const EARLY_INTERVAL_MS: i64 = 100;

/// A query that is about to be evaluated.
pub(crate) struct Request<'a> {
    pub plan: Plan,
    pub streams: &'a Streams,
    pub goals: &'a Goals,
    pub options: Options,
    pub recompile: Recompile,
}

/// A request at some instants, in the planner's terms.
struct Described<'a> {
    request: &'a Request<'a>,
    outline: Outline,
    instants: &'a Instants,
    key: u128,
}

impl<'a> Described<'a> {
    fn new(request: &'a Request<'a>, instants: &'a Instants) -> Result<Self> {
        let outline = request.plan.outline(request.streams)?;
        let key = demand::key(&outline, request.goals, facts::range(instants).map(|range| range.step_ms));
        Ok(Self { request, outline, instants, key })
    }

    fn query(&self, facts: &[Facts]) -> Query {
        let query = facts::query(&self.outline, facts, self.request.goals, &|read| {
            let (stored, events_per_s) = facts::stored(self.request.streams, &read.scan.stream);
            facts::scan(read, stored, self.instants.last().unwrap_or(stored.last()), events_per_s)
        });
        Query { range: facts::range(self.instants), ..query }
    }

    /// The event times that each scan reads.
    fn asked(&self) -> Vec<Span> {
        facts::reads(&self.outline)
            .map(|read| times(&read.scan, self.instants.span(), self.request.streams))
            .collect()
    }

    fn observe(&self) -> Vec<Facts> {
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

    fn demand(&self, query: Query) -> Demand {
        let Request { streams, options, recompile, .. } = self.request;
        Demand::new(query, streams, Arc::clone(recompile), options.clone(), Instant::now())
    }

    fn bounds(&self, chosen: &Chosen) -> Vec<Bound> {
        let sketched = self.outline.targets.iter().zip(&chosen.decisions);
        sketched
            .filter_map(|(target, decision)| {
                Some(decision.choice.sketch?.bound(&target.name, self.request.goals))
            })
            .collect()
    }
}

fn times(scan: &bifrons_engine::Scan, instants: Span, streams: &Streams) -> Span {
    scan.window.reads(instants).intersect(facts::stored(streams, &scan.stream).0)
}

/// A run with its plan.
pub(crate) struct Admitted {
    /// The plan to evaluate.
    pub plan: Plan,
    /// The error of each aggregate that is not exact.
    pub bounds: Vec<Bound>,
    pub instants: Instants,
    pub streams: Streams,
    pub options: Options,
    planning: Arc<Planning>,
    demand: u128,
    /// The summaries that the run may extend.
    extensions: Vec<(Target, Extension)>,
    /// The identity and the grid under which finished steps are found, and whether the run's own are kept.
    reuse: Option<(u128, Grid, bool)>,
    /// The steps that were found, and those of their instants that are still right.
    found: Option<(Arc<finished::Steps>, Span)>,
    new_steps: f64,
    began: Instant,
}

impl Planning {
    /// Learns from a run at `instants`, and plans it. This needs a deep stack.
    pub fn admit(self: &Arc<Self>, request: Request<'_>, instants: &Instants) -> Result<Admitted> {
        let (began, described) = (Instant::now(), Described::new(&request, instants)?);
        let chosen = self.choose(&described);
        let bounds = chosen.iter().flat_map(|chosen| described.bounds(chosen)).collect::<Vec<_>>();
        let is_kept = chosen.as_ref().is_some_and(|chosen| chosen.steps != Steps::Computed)
            || request.goals.plan.is_none() && self.workload.lock().is_like_a_panel(described.key);
        let reuse = match request.plan.schedule().grids[..] {
            [grid] if is_kept || request.goals.plan.is_none() && !self.finished.lock().is_empty() => {
                let sketches = xxh3_128(format!("{bounds:?}").as_bytes());
                request.plan.identity().map(|identity| (identity ^ sketches, grid, is_kept))
            }
            _ => None,
        };
        let Described { outline, key, .. } = described;
        let Request { mut plan, streams, options, .. } = request;
        let mut extensions = Vec::new();
        if let Some(Chosen { decisions, retentions_ms, .. }) = chosen {
            plan = plan.decided(&outline, &decisions)?;
            for (index, (target, decision)) in outline.targets.into_iter().zip(decisions).enumerate() {
                let own =
                    decision.stored.filter(|stored| target.shape.as_ref() == Some(&stored.summary().shape));
                let (demand, retention_ms) = (key, retentions_ms[index]);
                extensions.extend(own.map(|stored| {
                    (target, Extension { stored, demand, index, times: Span::NEVER, retention_ms })
                }));
            }
        }
        let (planning, instants, streams) = (Arc::clone(self), instants.clone(), streams.clone());
        Ok(Admitted {
            plan,
            bounds,
            planning,
            demand: key,
            instants,
            streams,
            options,
            extensions,
            reuse,
            found: None,
            new_steps: 0.0,
            began,
        })
    }

    /// How a run is answered, unless that is plainly from its events.
    fn choose(self: &Arc<Self>, run: &Described<'_>) -> Option<Chosen> {
        let Request { streams, goals, .. } = run.request;
        if run.outline.targets.is_empty() || run.instants.first().is_none() {
            return None;
        }
        let known = self
            .workload
            .lock()
            .demands
            .get(&run.key)
            .map(|demand| (demand.is_learnt(1), demand.observed, demand.facts.clone()));
        let (is_learnt, observed, mut facts) =
            known.unwrap_or((demand::repeats(goals) == 1, None, Vec::new()));
        let (is_learnt, has_goals) = (is_learnt && self.home.is_some(), **goals != Goals::default());
        let observes = (is_learnt || has_goals) && observed.is_none_or(|time| time.elapsed() > FACTS_LAST);
        if observes {
            facts = run.observe();
        }
        let query = run.query(&facts);
        if self.home.is_some() {
            let (mut workload, now) = (self.workload.lock(), Instant::now());
            workload.make_room();
            let demand = workload.demands.entry(run.key).or_insert_with(|| run.demand(query.clone()));
            demand.note(query.clone(), run.asked(), streams, now);
            if observes {
                (demand.facts, demand.observed) = (facts, Some(now));
            }
            let is_news = is_learnt && (demand.chosen.is_none() || demand.runs.is_power_of_two());
            drop(workload);
            if is_news {
                self.replan(streams);
                self.keep_up();
            }
        }
        let chosen = self.workload.lock().demands.get(&run.key).and_then(|demand| demand.chosen.clone());
        let has_summaries = || self.shelf().is_some_and(|shelf| !shelf.all().is_empty());
        chosen.or_else(|| (has_goals || has_summaries()).then(|| self.alone(query)))
    }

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
        self.workload.lock().demands.insert(key, demand);
        self.replan(streams);
        self.keep_up();
        let chosen = self.workload.lock().demands.get(&key).and_then(|demand| demand.chosen.clone());
        let chosen = chosen.unwrap_or_else(|| self.alone(query));
        self.workload.lock().demands.entry(key).and_modify(|demand| demand.chosen = Some(chosen.clone()));
        let plan = request.plan.clone().decided(&run.outline, &chosen.decisions)?;
        Ok((
            plan,
            Membership { planning: Arc::clone(self), demand: key, chosen, is_stale, began: Instant::now() },
        ))
    }

    fn measured(&self, demand: u128, took: Duration, new_steps: f64) {
        if let Some(demand) = self.workload.lock().demands.get_mut(&demand) {
            let took_ms = took.as_secs_f64() * 1e3;
            demand.measured_ms = Some(demand.measured_ms.map_or(took_ms, |before| before.midpoint(took_ms)));
            demand.new_steps = demand.new_steps.midpoint(new_steps);
        }
    }
}

impl Admitted {
    /// The instants of the run in order, with the results of those that are finished. The summaries that the others
    /// read are brought up to date, unless that takes much longer than the run would without them.
    pub async fn stages<T: Timeline>(&mut self) -> Result<Vec<Stage<T>>> {
        let (span, mut stages) = (self.instants.span(), vec![Stage::Unknown(self.instants.clone())]);
        let found = self
            .reuse
            .and_then(|(identity, grid, _)| self.planning.finished.lock().find(identity, grid, span));
        if let Some(steps) = found
            && let Some(results) = steps.results.downcast_ref::<T>()
        {
            let unchanged = steps.unchanged(&self.streams)?;
            let known = self.instants.within(unchanged.intersect(span));
            if known.first().is_some() {
                let unknown = |since, until| Stage::Unknown(self.instants.within(Span::new(since, until)));
                let (before, after) =
                    (unknown(span.since, known.span().since), unknown(known.span().until, span.until));
                stages = vec![before, Stage::Known(results.within(&known)?), after];
                stages
                    .retain(|stage| !matches!(stage, Stage::Unknown(instants) if instants.first().is_none()));
            }
            self.found = Some((Arc::clone(&steps), unchanged));
        }
        let unknown = stages.iter().filter_map(|stage| {
            if let Stage::Unknown(instants) = stage { Some(instants.clone()) } else { None }
        });
        for instants in unknown.collect::<Vec<_>>() {
            self.new_steps += facts::range(&instants).map_or(1.0, |range| range.steps);
            for (target, extension) in &mut self.extensions {
                let (wanted, covered) = (
                    times(&target.reads[0].scan, instants.span(), &self.streams),
                    extension.stored.covered(),
                );
                let gap_ms = facts::length_ms(Span::new(wanted.until, covered.since))
                    .max(facts::length_ms(Span::new(covered.until, wanted.since)));
                if covered.is_empty() || gap_ms <= facts::length_ms(wanted) {
                    extension.times = wanted;
                    extension
                        .carry_out(target, &self.streams, &self.options, &Arc::downgrade(&self.planning))
                        .await;
                }
            }
        }
        // The run that first finds no steps says nothing about how many the next will.
        self.new_steps = if self.found.is_some() { self.new_steps } else { 1.0 };
        Ok(stages)
    }

    /// How large the results may be to be kept, if they are to be.
    pub fn kept_bytes_max(&self) -> Option<usize> {
        self.reuse.filter(|reuse| reuse.2).map(|_| self.planning.finished.lock().run_bytes_max())
    }

    /// Ends the run, and keeps its `results` for the next.
    pub fn finish<T: Timeline>(self, results: Option<T>) -> Result<()> {
        self.planning.measured(self.demand, self.began.elapsed(), self.new_steps);
        let (Some((identity, grid, _)), Some(mut results)) = (self.reuse, results) else { return Ok(()) };
        let (mut span, mut longest_ms) = (self.instants.span(), facts::length_ms(self.instants.span()));
        // After zooming in, the steps around stay for zooming out again.
        if let Some((steps, unchanged)) = self.found.as_ref().filter(|(steps, _)| steps.grid == grid)
            && let Some(earlier) = steps.results.downcast_ref::<T>()
            && !unchanged.intersect(span).is_empty()
        {
            longest_ms = longest_ms.max(steps.longest_ms);
            let since = unchanged.since.max(span.until.saturating_sub(longest_ms)).min(span.since);
            let until = unchanged.until.min(span.since.saturating_add(longest_ms)).max(span.until);
            let mut all = earlier.within(&self.instants.within(Span::new(since, span.since)))?;
            all.append(results)?;
            all.append(earlier.within(&self.instants.within(Span::new(span.until, until)))?)?;
            (results, span) = (all, Span::new(since, until));
        }
        let (bytes, vintage) = (results.bytes(), Vintage::of(&self.plan, &self.streams));
        if self.kept_bytes_max().is_some_and(|bytes_max| bytes <= bytes_max) {
            let steps =
                finished::Steps { grid, span, longest_ms, vintage, results: Box::new(results), bytes };
            self.planning.finished.lock().insert(identity, steps);
        }
        Ok(())
    }
}

/// A live query's place in the workload.
pub(crate) struct Membership {
    planning: Arc<Planning>,
    demand: u128,
    chosen: Chosen,
    is_stale: Arc<AtomicBool>,
    began: Instant,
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
            && self.began.elapsed() > SURPRISE_PAUSE
        {
            self.is_stale.store(true, Relaxed);
        }
    }
}
