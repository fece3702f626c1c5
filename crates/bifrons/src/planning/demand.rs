//! All runs of one shape: the same aggregates over the same kind of window, whatever the bounds and the labels.

use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bifrons_engine::summaries::{Decision, Outline, Stored};
use bifrons_engine::{Options, Span, Streams, Window};
use bifrons_planner::{Arrival, Goals, Method, Query, Recurrence, Steps};
use itertools::Itertools;
use xxhash_rust::xxh3::Xxh3;

use super::Recompile;
use super::facts::{self, Facts, length_ms};

/// A query is learnt when it has run this often.
const REPEATS: u32 = 3;
/// A burst of runs is taken to have lasted at least this long.
const BURST: Duration = Duration::from_secs(10);
/// Runs and events from before this long ago count half.
const HALF_LIFE: Duration = Duration::from_secs(600);
/// A query that has yet to be learnt is remembered for this long, so that an hourly one can be.
const PATIENCE: Duration = Duration::from_secs(2 * 3600);

/// Identifies a demand.
pub(super) fn key(outline: &Outline, goals: &Goals, step_ms: Option<i64>) -> u128 {
    let mut hasher = Xxh3::new();
    (format!("{goals:?}"), step_ms).hash(&mut hasher);
    for target in &outline.targets {
        (&target.name, &target.shape, &target.inputs, format!("{:?}", target.kind)).hash(&mut hasher);
        target
            .reads
            .iter()
            .filter(|_| target.shape.is_none())
            .for_each(|read| read.scan.source.hash(&mut hasher));
    }
    for read in facts::reads(outline) {
        read.scan.stream.hash(&mut hasher);
        if let Window::Sliding(window) = read.scan.window {
            (window.range_ms, window.offset_ms).hash(&mut hasher);
        }
    }
    hasher.digest128()
}

/// How a demand is answered.
#[derive(Clone)]
pub(super) struct Chosen {
    pub decisions: Vec<Decision>,
    /// For each, how long the panes of its summary are kept, if old ones are dropped.
    pub retentions_ms: Vec<Option<i64>>,
    pub steps: Steps,
    pub latency_ms: f64,
}

impl Chosen {
    pub fn reads_a_summary(&self) -> bool {
        self.decisions.iter().any(|decision| decision.stored.is_some())
    }

    /// Whether a run would do the same under both.
    pub fn is_like(&self, other: &Self) -> bool {
        let essence = |Decision { choice, stored }: &Decision| {
            (choice.method, choice.sketch, choice.is_direct, stored.as_ref().map(Arc::as_ptr))
        };
        self.steps == other.steps
            && self.decisions.iter().map(essence).eq(other.decisions.iter().map(essence))
    }
}

pub(super) struct Demand {
    /// The latest run, with what is known of those before.
    query: Query,
    /// For each scan, the event times that any run has asked for.
    pub asked: Vec<Span>,
    pub facts: Vec<Facts>,
    /// When the facts were found, unless they are guesses.
    pub observed: Option<Instant>,
    pub recompile: Recompile,
    pub options: Options,
    /// A live query's flag, which asks it to plan again. It lasts as long as the query runs.
    pub live: Option<Weak<AtomicBool>>,
    /// How often it has been asked to.
    pub surprises: u32,
    pub chosen: Option<Chosen>,
    /// How long recent runs took, and how many steps they computed.
    pub measured_ms: Option<f64>,
    pub new_steps: f64,
    pub runs: u32,
    /// The runs since `since`, and the events that its streams had then.
    recent: f64,
    position: f64,
    since: Instant,
    pub latest: Instant,
}

impl Demand {
    pub fn new(
        mut query: Query,
        streams: &Streams,
        recompile: Recompile,
        options: Options,
        now: Instant,
    ) -> Self {
        Self {
            position: position(&mut query, streams),
            asked: Vec::new(),
            facts: Vec::new(),
            query,
            observed: None,
            recompile,
            options,
            live: None,
            surprises: 0,
            chosen: None,
            measured_ms: None,
            new_steps: 1.0,
            runs: 0,
            recent: 0.0,
            since: now,
            latest: now,
        }
    }

    pub fn name(&self) -> &str {
        &self.query.name
    }

    /// Whether both have several steps, and the same aggregates.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, other) = (&self.query, &other.query);
        own.range.is_some() == other.range.is_some()
            && own.aggregates.iter().map(|it| &it.name).eq(other.aggregates.iter().map(|it| &it.name))
    }

    /// Whether it belongs to the workload after so many `more` runs. One that names its plan does at once.
    pub fn is_learnt(&self, more: u32) -> bool {
        self.live.is_some() || self.runs.saturating_add(more) >= repeats(&self.query.goals)
    }

    /// Whether it had been learnt before its latest run.
    pub fn was_learnt_before(&self) -> bool {
        self.runs > repeats(&self.query.goals)
    }

    /// Takes in a run that reads the event times `asked`.
    pub fn note(&mut self, mut query: Query, asked: Vec<Span>, streams: &Streams, now: Instant) {
        let step_ms = query.range.map_or(1, |range| range.step_ms);
        for (scan, before) in facts::scans(&mut query).zip(facts::scans(&mut self.query)) {
            let reach_ms = scan
                .offset_ms
                .saturating_add(scan.range_ms)
                .max(before.offset_ms.saturating_add(before.range_ms));
            scan.range_ms = scan.range_ms.midpoint(before.range_ms);
            scan.offset_ms = reach_ms - scan.range_ms;
            let phase = |origin_ms: Option<i64>| origin_ms.map(|origin_ms| origin_ms.rem_euclid(step_ms));
            scan.origin_ms = scan.origin_ms.filter(|_| phase(scan.origin_ms) == phase(before.origin_ms));
        }
        let hull = |one: Span, other: Span| match (one.is_empty(), other.is_empty()) {
            (false, false) => one.hull(other),
            (is_empty, _) => {
                if is_empty {
                    other
                } else {
                    one
                }
            }
        };
        self.asked =
            asked.into_iter().zip_longest(self.asked.clone()).map(|times| times.reduce(hull)).collect();
        let age = now - self.since;
        if age > 2 * HALF_LIFE && self.recent > f64::from(2 * REPEATS) {
            (self.since, self.recent) = (self.since + age / 2, self.recent / 2.0);
            self.position = self.position.midpoint(position(&mut query, streams));
        }
        (self.query, self.latest) = (query, now);
        (self.runs, self.recent) = (self.runs.saturating_add(1), self.recent + 1.0);
    }

    /// The event times that any run has asked of a target.
    pub fn asked_of(&self, target: usize) -> Span {
        let earlier =
            self.query.aggregates.iter().take(target).map(|aggregate| aggregate.scans.len()).sum::<usize>();
        self.asked.get(earlier).copied().unwrap_or(Span::NEVER)
    }

    /// Whether `next` has a summary that is still being built to replace one in use. Runs should not wait for that.
    pub fn is_ahead_of(&self, next: &Chosen, shelved: &[Arc<Stored>]) -> bool {
        let pairs = self.chosen.iter().flat_map(|chosen| chosen.decisions.iter().zip(&next.decisions));
        pairs.enumerate().any(|(target, (now, next))| {
            let served_ms = |stored: &Stored| length_ms(stored.covered().intersect(self.asked_of(target)));
            let both =
                now.stored.as_ref().zip(next.stored.as_ref()).filter(|_| next.choice.method == Method::Kept);
            both.is_some_and(|(now, next)| {
                served_ms(now) - served_ms(next) > 2 * next.summary().layout.width_ms
                    && shelved.iter().any(|own| Arc::ptr_eq(own, now))
            })
        })
    }

    /// Plans without a summary for a target, until its facts are next observed.
    pub fn give_up(&mut self, target: usize) {
        self.facts.get_mut(target).into_iter().for_each(|facts| facts.is_unstorable = true);
        self.query.aggregates.get_mut(target).into_iter().for_each(|aggregate| aggregate.shape = None);
    }

    pub fn is_forgotten(&self, now: Instant, forget_after: Duration) -> bool {
        let pause = (self.latest - self.since).div_f64((self.recent - 1.0).max(1.0));
        match &self.live {
            Some(live) => live.strong_count() == 0,
            None if self.is_learnt(0) => now - self.latest > forget_after.max(4 * pause),
            None => now - self.latest > PATIENCE,
        }
    }

    /// The demand as a query of the workload.
    pub fn query(&self, streams: &Streams, now: Instant) -> Query {
        let mut query = self.query.clone();
        if self.live.is_some() {
            return query;
        }
        let age_s = (now - self.since).max(BURST).as_secs_f64();
        let arriving_per_s = (position(&mut query, streams) - self.position).max(0.0) / age_s;
        (query.recurrence, query.is_predictable) = (Recurrence::Rate(self.recent / age_s), true);
        if let Some(range) = &mut query.range {
            // Reuse is tried however seldom it has worked, since only trying can show that it does again.
            range.new_steps = self.new_steps.min(range.steps - 1.0);
        }
        let steps_ms = query.range.map_or(0.0, |range| (range.steps - 1.0) * range.step_ms as f64);
        for (scan, &asked) in facts::scans(&mut query).zip(&self.asked) {
            if arriving_per_s > 0.0 {
                let share = scan.events_per_s / facts::stored(streams, &scan.stream).1;
                (scan.arrival, scan.arriving_per_s) = (Arrival::Mixed, arriving_per_s * share.min(1.0));
            } else {
                scan.extent_ms = facts::length_ms(asked);
                let moved_s = (scan.extent_ms as f64 - scan.range_ms as f64 - steps_ms).max(0.0) / 1e3;
                scan.arriving_per_s = scan.events_per_s * moved_s / age_s;
            }
        }
        query
    }
}

/// How many runs it takes to learn a query.
pub(super) fn repeats(goals: &Goals) -> u32 {
    if goals.plan.is_some() { 1 } else { REPEATS }
}

/// The events that the streams of a query have had.
fn position(query: &mut Query, streams: &Streams) -> f64 {
    let names = facts::scans(query).map(|scan| &scan.stream).unique();
    names.filter_map(|name| Some(streams.get(name)?.next_position() as f64)).sum()
}
