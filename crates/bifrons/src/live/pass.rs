//! One pass of a query: look at the streams, revise what is stale, evaluate what is due, and say what to wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons_engine::{Evaluator, Instants, Options, Span, Streams};
use bifrons_log::Pending;
use bifrons_sparql::describe;

use super::due::{self, Cause, Input, Limit, States, StreamState};
use super::feed::{Feed, Interest};
use super::publish::Publisher;
use super::registered::Registered;
use super::runner::Run;
use super::shared::Shared;
use super::status::Silence;
use super::stretch::Stretch;
use super::wait::Wait;
use super::{historical, late};
use crate::error::Result;
use crate::graphs::STATIC_STREAM;
use crate::query::Query;

/// Revising and catching up take turns of about this length, so that neither starves the other.
const TURN: Duration = Duration::from_millis(200);
/// Late events gather for this long after a revision, so that a trickle of them does not publish one each.
const REVISION_PAUSE: Duration = Duration::from_millis(100);
/// Joins are ordered anew when the streams have grown by this factor. If nothing changes, the caches stay.
const REPLAN_GROWTH: u64 = 16;

/// What a pass leaves to do.
#[derive(Default)]
pub(super) struct Outcome {
    pub pending: Option<Pending>,
    pub silence: Option<Silence>,
    /// Whether all that was due is done.
    pub is_settled: bool,
    pub is_complete: bool,
    /// When the clock alone may make more due.
    pub wake_at_ms: Option<i64>,
    /// When there is more to do in any case.
    pub resume_at: Option<Instant>,
}

/// All that a running query keeps between passes. It is a cache of the log.
pub(super) struct Worker {
    shared: Arc<Shared>,
    run: Arc<Run>,
    query: Query,
    registered: Arc<Registered>,
    feeds: Vec<(String, Arc<Feed>)>,
    planned: Option<Planned>,
    pub publisher: Publisher,
    revise_at: Instant,
}

pub(super) struct Planned {
    pub evaluator: Evaluator,
    pub inputs: Vec<Input>,
    /// The events in the streams, and the version of the static graphs, for which the plan was made.
    events: u64,
    graphs: Option<u64>,
    pub is_warm: bool,
}

impl Worker {
    pub fn restore(shared: &Arc<Shared>, registered: &Arc<Registered>, run: &Arc<Run>) -> Result<Self> {
        let registration = registered.registration.lock().clone();
        Ok(Self {
            shared: Arc::clone(shared),
            run: Arc::clone(run),
            query: registration.prepare(&shared.store)?,
            registered: Arc::clone(registered),
            feeds: registration.streams().map(|stream| (stream.to_owned(), shared.feed(stream))).collect(),
            planned: None,
            publisher: Publisher::restore(shared, registered, run)?,
            revise_at: Instant::now(),
        })
    }

    /// Somebody waits for an urgent pass, so it revises and stores its progress at once.
    pub async fn pass(&mut self, is_urgent: bool) -> Result<Outcome> {
        let _shared_sync = self.run.take_hold();
        let now = self.shared.clock.now();
        let states = self.look()?;
        let streams = self.shared.store.streams_over(self.shared.log().snapshot_unsynced());
        let mut planned = self.plan(&streams)?;
        let mut outcome = match due::limit(&planned.inputs.clone(), &states) {
            Some(limit) => {
                self.follow(&mut planned, &streams, &states, limit, is_urgent, now.steady_ms).await?
            }
            None => self.answer_once(&planned, &streams, &states).await?,
        };
        outcome.pending = self.publisher.commit(is_urgent).await?;
        self.planned = Some(planned);
        Ok(outcome)
    }

    /// The watermarks. A snapshot that is taken afterwards has all events behind them.
    fn look(&mut self) -> Result<States> {
        let (flushed_ms, mut states) = (&mut self.publisher.progress.flushed_ms, States::new());
        flushed_ms.extend(self.run.flushes());
        for (name, feed) in &self.feeds {
            let is_loading = self.shared.store.activity.loads.borrow().contains_key(name);
            let mut current = feed.lock(self.shared.log(), self.shared.clock.now())?;
            current.look(&self.run);
            let flushed_ms = flushed_ms.get(name).copied();
            states.insert(name.clone(), StreamState { reading: current.reading, is_loading, flushed_ms });
        }
        Ok(states)
    }

    fn plan(&mut self, streams: &Streams) -> Result<Planned> {
        let events = self.feeds.iter().filter_map(|(name, _)| Some(streams.get(name)?.next_position())).sum();
        let graphs = streams.get(STATIC_STREAM).map(|graphs| graphs.id());
        let earlier = match self.planned.take().filter(|planned| planned.graphs == graphs) {
            Some(planned) if events / REPLAN_GROWTH <= planned.events => return Ok(planned),
            earlier => earlier,
        };
        let plan = self.query.plan(streams)?;
        if let Some(earlier) = earlier.filter(|earlier| describe(earlier.evaluator.plan()) == describe(&plan))
        {
            return Ok(Planned { events, ..earlier });
        }
        let options = Options { live: true, ..self.shared.store.evaluation_options() };
        Ok(Planned {
            inputs: Input::all(&plan),
            evaluator: Evaluator::new(plan, options),
            events,
            graphs,
            is_warm: false,
        })
    }

    async fn answer_once(
        &mut self,
        planned: &Planned,
        streams: &Streams,
        states: &States,
    ) -> Result<Outcome> {
        let settled = Outcome { is_settled: true, ..Outcome::default() };
        if !self.publisher.progress.has_historical {
            if let Some(input) = due::unready(&planned.inputs, states) {
                let watermark_ms = Some(input.window.reads(Span::ALWAYS).until);
                self.watch(|name| Interest {
                    events_before_ms: i64::MIN,
                    watermark_ms: watermark_ms.filter(|_| name == input.stream && !states[name].is_loading),
                })?;
                return Ok(Outcome {
                    silence: Some(Silence::History { stream: input.stream.clone() }),
                    ..settled
                });
            }
            historical::publish_answer(&self.query, streams, self.shared.clock.now_ms(), &mut self.publisher)
                .await?;
            self.publisher.progress.has_historical = true;
        }
        Ok(Outcome { is_complete: true, ..settled })
    }

    async fn follow(
        &mut self,
        planned: &mut Planned,
        streams: &Streams,
        states: &States,
        limit: Limit<'_>,
        is_urgent: bool,
        now_ms: i64,
    ) -> Result<Outcome> {
        let intact_ms = late::intact_from(&planned.inputs, streams, &self.registered.results);
        late::notice(&mut self.publisher.progress, &planned.inputs, streams, intact_ms)?;
        let (schedule, progress) = (planned.evaluator.plan().schedule(), &self.publisher.progress);
        // Instants after the last that holds an event wait for the next one.
        let held = progress.first_ms.and(schedule.extent(streams)?);
        let open =
            schedule.instants(held.map_or(Span::NEVER, |held| Span::new(progress.next_ms(), held.until)));
        let due = open.within(open.span().intersect(Span::through(i64::MIN, limit.through_ms)));

        if !progress.has_historical {
            let is_ready = !historical::has_sliding_baseline(&self.query)
                && due::unready(&planned.inputs, states).is_none();
            if let Some(instant_ms) = due.first().or(is_ready.then(|| self.shared.clock.now_ms())) {
                historical::publish_baseline(&self.query, streams, instant_ms, &mut self.publisher).await?;
                self.publisher.progress.has_historical = true;
            }
        }
        if is_urgent || Instant::now() >= self.revise_at {
            self.revise(planned, streams, intact_ms).await?;
        }
        if due.first().is_some() {
            self.evaluate(planned, due.clone(), streams, Instant::now() + TURN).await?;
        } else if !planned.is_warm && limit.cause != Cause::Load {
            self.warm(planned, streams).await?;
        }

        let progress = &self.publisher.progress;
        let next_ms = open.at_or_after(progress.next_ms());
        let is_behind = next_ms.is_some_and(|next_ms| next_ms <= limit.through_ms);
        let is_stale = !progress.stale.is_empty();
        let wait = Wait { inputs: &planned.inputs, states, progress, limit, next_ms };
        self.watch(|stream| wait.interest(stream))?;
        Ok(Outcome {
            silence: (!is_behind).then(|| wait.silence(self.publisher.had_rows)),
            is_settled: !is_behind && !is_stale,
            wake_at_ms: wait.wake_at_ms(now_ms),
            resume_at: if is_behind { Some(Instant::now()) } else { is_stale.then_some(self.revise_at) },
            ..Outcome::default()
        })
    }

    fn watch(&self, interest: impl Fn(&str) -> Interest) -> Result<()> {
        for (name, feed) in &self.feeds {
            feed.lock(self.shared.log(), self.shared.clock.now())?.watch(&self.run, interest(name));
        }
        Ok(())
    }

    async fn revise(&mut self, planned: &mut Planned, streams: &Streams, intact_ms: i64) -> Result<()> {
        let (progress, deadline) = (&mut self.publisher.progress, Instant::now() + TURN);
        progress.revised(intact_ms.max(progress.first_ms.unwrap_or(i64::MAX)));
        while let Some(&(since, until)) = self.publisher.progress.stale.first() {
            if Instant::now() >= deadline {
                self.revise_at = deadline;
                break;
            }
            let instants = planned.evaluator.plan().schedule().instants(Span::new(since, until));
            self.evaluate(planned, instants, streams, deadline).await?;
            self.revise_at = Instant::now() + REVISION_PAUSE;
        }
        Ok(())
    }

    async fn evaluate(
        &mut self,
        planned: &mut Planned,
        instants: Instants,
        streams: &Streams,
        deadline: Instant,
    ) -> Result<()> {
        let Self { registered, query, publisher, .. } = self;
        Stretch { registered, query, planned, publisher, streams, deadline }.run(instants).await
    }

    /// Evaluates the next instant for nothing, so that its result need not wait for the fixed windows to be read.
    async fn warm(&self, planned: &mut Planned, streams: &Streams) -> Result<()> {
        planned.is_warm = true;
        let next_ms = self.publisher.progress.next_ms();
        if next_ms > i64::MIN && planned.inputs.iter().any(|input| input.window.is_fixed()) {
            let instants = planned.evaluator.plan().schedule().instants(Span::new(next_ms, i64::MAX));
            let next = instants.first().map_or(Span::NEVER, |first_ms| Span::through(first_ms, first_ms));
            let mut evaluation = planned.evaluator.evaluate(instants.within(next), next_ms, streams.clone());
            while evaluation.next().await?.is_some() {}
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.feeds.iter().for_each(|(_, feed)| feed.leave(&self.run));
    }
}
