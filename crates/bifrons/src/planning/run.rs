//! One run of a query: what it teaches the planner, its plan, and the finished steps that it takes and leaves.

use std::sync::Arc;
use std::time::Instant;

use bifrons_engine::summaries::{Target, Vintage};
use bifrons_engine::{Grid, Instants, Options, Plan, Span, Streams};
use bifrons_planner::{Bound, Goals, Query, Steps};
use xxhash_rust::xxh3::xxh3_128;

use super::demand::{self, Chosen};
use super::finished::{self, Stage, Timeline};
use super::request::{Described, FACTS_LAST, Request, times};
use super::upkeep::Extension;
use super::{Planning, facts};
use crate::error::Result;
use crate::runtime::blocking;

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
    reuse: Option<Reuse>,
    /// The steps that were found, and those of their instants that are still right.
    found: Option<(Arc<finished::Steps>, Span)>,
    new_steps: f64,
    began: Instant,
}

/// Where a run looks for finished steps.
#[derive(Clone, Copy)]
struct Reuse {
    identity: u128,
    grid: Grid,
    /// Whether it leaves its own there.
    is_kept: bool,
}

impl Planning {
    /// Learns from a run at `instants`, and plans it. This needs a deep stack.
    pub fn admit(self: &Arc<Self>, request: Request<'_>, instants: &Instants) -> Result<Admitted> {
        let (began, own) = (Instant::now(), Described::new(&request, instants)?);
        let wide = own.widened()?;
        let (described, chosen) = self.choose(&own, wide.as_ref());
        let bounds = chosen.iter().flat_map(|chosen| described.bounds(chosen)).collect::<Vec<_>>();
        let is_kept = chosen.as_ref().is_some_and(|chosen| chosen.steps != Steps::Computed)
            || request.goals.plan.is_none() && self.workload.lock().is_like_a_panel(described.key);
        let reuse = match request.plan.schedule().grids[..] {
            // The answer at a single instant may have another form than a step of a range has.
            _ if facts::range(instants).is_none() => None,
            [grid] if is_kept || request.goals.plan.is_none() && !self.finished.lock().is_empty() => {
                let sketches = xxh3_128(format!("{bounds:?}").as_bytes());
                request.plan.identity().map(|identity| Reuse { identity: identity ^ sketches, grid, is_kept })
            }
            _ => None,
        };
        let (outline, key) = (&described.outline, described.key);
        let (mut plan, streams, options) = (request.plan.clone(), request.streams, request.options.clone());
        let mut extensions = Vec::new();
        if let Some(Chosen { decisions, retentions_ms, .. }) = chosen {
            plan = plan.decided(outline, &decisions)?;
            for (index, (target, decision)) in outline.targets.iter().zip(decisions).enumerate() {
                let own =
                    decision.stored.filter(|stored| target.shape.as_ref() == Some(&stored.summary().shape));
                let (demand, retention_ms) = (key, retentions_ms[index]);
                extensions.extend(own.map(|stored| {
                    (target.clone(), Extension { stored, demand, index, times: Span::NEVER, retention_ms })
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

    /// The demand that a run belongs to, and how it is answered, unless that is plainly from its events.
    ///
    /// A run also counts towards the `wide` demand of all values of its labels, until its own is learnt. Once the wide
    /// one has a summary, it takes the runs of every value.
    fn choose<'a>(
        self: &Arc<Self>,
        own: &'a Described<'a>,
        wide: Option<&'a Described<'a>>,
    ) -> (&'a Described<'a>, Option<Chosen>) {
        if own.outline.targets.is_empty() || own.instants.first().is_none() {
            return (own, None);
        }
        if let Some(wide) = wide.filter(|_| self.home.is_some()) {
            let workload = self.workload.lock();
            let is_own = workload.demands.get(&own.key).is_some_and(|demand| demand.is_learnt(1));
            let counts = !is_own || workload.is_summarised(wide.key);
            drop(workload);
            if counts && let Some(chosen) = self.learn(wide).1.filter(Chosen::reads_a_summary) {
                return (wide, Some(chosen));
            }
        }
        let (query, chosen) = self.learn(own);
        let has_summaries = self.shelf().is_some_and(|shelf| !shelf.all().is_empty());
        if has_summaries {
            // Those of an earlier process must be forgotten too, even if no query ever repeats.
            self.keep_up();
        }
        let has_goals = *own.request.goals != Goals::default();
        (own, chosen.or_else(|| (has_goals || has_summaries).then(|| self.alone(query))))
    }

    /// Notes a run. Gives it as a query by itself, and how its demand is answered if that has been learnt.
    fn learn(self: &Arc<Self>, run: &Described<'_>) -> (Query, Option<Chosen>) {
        let Request { streams, goals, .. } = run.request;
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
            facts = blocking(|| run.observe());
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
                blocking(|| self.replan(streams));
                self.keep_up();
            }
        }
        (query, self.workload.lock().chosen(run.key).cloned())
    }
}

impl Admitted {
    /// The instants of the run in order, with the results of those that are finished. The summaries that the others
    /// read are brought up to date, unless that takes much longer than the run would without them.
    pub async fn stages<T: Timeline>(&mut self) -> Result<Vec<Stage<T>>> {
        let (span, mut stages) = (self.instants.span(), vec![Stage::Unknown(self.instants.clone())]);
        let found = self.reuse.and_then(|Reuse { identity, grid, .. }| {
            self.planning.finished.lock().find(identity, grid, span)
        });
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
        Ok(stages)
    }

    /// How large the results may be to be kept, if they are to be.
    pub fn kept_bytes_max(&self) -> Option<usize> {
        self.reuse.filter(|reuse| reuse.is_kept).map(|_| self.planning.finished.lock().run_bytes_max())
    }

    /// Ends the run, and keeps its `results` for the next.
    pub fn finish<T: Timeline>(self, results: Option<T>) -> Result<()> {
        self.planning.measured(self.demand, self.began.elapsed(), self.new_steps);
        let (Some(Reuse { identity, grid, .. }), Some(mut results)) = (self.reuse, results) else {
            return Ok(());
        };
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
