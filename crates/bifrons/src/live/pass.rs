//! One pass of a query: look at the streams, revise what is stale, evaluate what is due, and say what to wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons_engine::{Emission, Instants, Span, Streams};
use bifrons_log::Pending;

use super::due::{self, Cause, Limit, States, StreamState};
use super::feed::{Feed, Interest};
use super::planned::Planned;
use super::progress::Progress;
use super::publish::Publisher;
use super::registered::Registered;
use super::rows::RESULT_BYTES_MAX;
use super::runner::Run;
use super::shared::Shared;
use super::status::Silence;
use super::stretch::Stretch;
use super::wait::Wait;
use super::{arrival, historical, late};
use crate::error::{Error, Result};
use crate::query::Prepared;

/// Revising and catching up take turns of about this length, so that neither starves the other.
const TURN: Duration = Duration::from_millis(200);
/// Late events gather for this long after a revision, so that a trickle of them does not publish one each.
const REVISION_PAUSE: Duration = Duration::from_millis(100);
/// Early rows are evaluated and stored whole each time. If that takes longer than this, events gather for twice as
/// long as it took.
const EARLY_QUICK: Duration = Duration::from_millis(2);

/// What a pass leaves to do.
#[derive(Default)]
pub(super) struct Outcome {
    pub pending: Option<Pending>,
    pub silence: Option<Silence>,
    /// Whether all that was due is done.
    pub is_settled: bool,
    pub is_complete: bool,
    /// How far what is due reaches beyond what is done.
    pub lag_ms: u64,
    /// When the clock alone may make more due.
    pub wake_at_ms: Option<i64>,
    /// When there is more to do in any case.
    pub resume_at: Option<Instant>,
}

impl Outcome {
    /// Nothing is due, for this reason.
    fn silent(silence: Silence) -> Self {
        Self { silence: Some(silence), is_settled: true, ..Self::default() }
    }
}

/// All that a running query keeps between passes. It is a cache of the log.
pub(super) struct Worker {
    shared: Arc<Shared>,
    run: Arc<Run>,
    query: Prepared,
    registered: Arc<Registered>,
    feeds: Vec<(String, Arc<Feed>)>,
    planned: Option<Planned>,
    pub publisher: Publisher,
    revise_at: Instant,
    early_at: Instant,
}

impl Worker {
    pub fn restore(shared: &Arc<Shared>, registered: &Arc<Registered>, run: &Arc<Run>) -> Result<Self> {
        let registration = registered.registration.lock().clone();
        Ok(Self {
            shared: Arc::clone(shared),
            run: Arc::clone(run),
            query: registration.query(&shared.store)?,
            registered: Arc::clone(registered),
            feeds: Vec::new(),
            planned: None,
            publisher: Publisher::restore(shared, registered, run)?,
            revise_at: Instant::now(),
            early_at: Instant::now(),
        })
    }

    /// Somebody waits for an urgent pass, so it revises and stores its progress at once.
    pub async fn pass(&mut self, is_urgent: bool) -> Result<Outcome> {
        let _shared_sync = self.run.take_hold();
        let now = self.shared.clock.now();
        let (mut planned, states, streams) = loop {
            let states = self.look()?;
            let streams = self.shared.store.streams_over(self.shared.log().snapshot_unsynced());
            if let Some(planned) = self.planned.take_if(|planned| planned.fits(&self.query, &streams)) {
                break (planned, states, streams);
            }
            match self.plan(&streams) {
                // Every query is woken when a stream's columns change.
                Err(Error::Query(error)) => return Ok(Outcome::silent(Silence::Columns(error.to_string()))),
                outcome => outcome?,
            }
        };
        let inputs = planned.inputs.clone();
        let mut outcome = match (planned.plan().emission(), due::limit(&inputs, &states)) {
            (Emission::Once, _) => self.answer_once(&planned, &streams, &states).await?,
            (Emission::Arrival, _) => self.pass_on(&mut planned, &streams).await?,
            (_, Some(limit)) => {
                self.follow(&mut planned, &streams, &states, limit, is_urgent, now.steady_ms).await?
            }
            (_, None) => Outcome::silent(Silence::NoEvents),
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

    /// Makes the plan for `streams`, and follows those that it reads.
    fn plan(&mut self, streams: &Streams) -> Result<()> {
        let earlier = self.planned.take();
        let planned = Planned::new(&self.query, streams)?
            .joined(&self.registered.id, &self.query, streams)?
            .or_same(earlier, &self.query);
        self.feeds.iter().for_each(|(_, feed)| feed.leave(&self.run));
        self.feeds = planned.streams().map(|stream| (stream.to_owned(), self.shared.feed(stream))).collect();
        self.publisher.adopt(&planned, streams);
        self.planned = Some(planned);
        Ok(())
    }

    async fn pass_on(&mut self, planned: &mut Planned, streams: &Streams) -> Result<Outcome> {
        if !arrival::publish(planned, streams, &mut self.publisher, Instant::now() + TURN).await? {
            return Ok(Outcome { resume_at: Some(Instant::now()), ..Outcome::default() });
        }
        self.watch(|_| Interest::EVENTS)?;
        Ok(Outcome::silent(if self.publisher.had_rows == Some(false) {
            Silence::NoMatches
        } else {
            Silence::NoEvents
        }))
    }

    async fn answer_once(
        &mut self,
        planned: &Planned,
        streams: &Streams,
        states: &States,
    ) -> Result<Outcome> {
        if !self.publisher.progress.has_historical {
            if let Some(input) = due::unready(&planned.inputs, states) {
                let watermark_ms = Some(input.window.reads(Span::ALWAYS).until);
                self.watch(|name| Interest {
                    events_before_ms: i64::MIN,
                    events: None,
                    watermark_ms: watermark_ms.filter(|_| name == input.stream && !states[name].is_loading),
                })?;
                return Ok(Outcome::silent(Silence::History { stream: input.stream.clone() }));
            }
            historical::publish_answer(&self.query, streams, self.shared.clock.now_ms(), &mut self.publisher)
                .await?;
            self.publisher.progress.has_historical = true;
        }
        Ok(Outcome { is_complete: true, is_settled: true, ..Outcome::default() })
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
        self.notice(planned, streams, intact_ms).await?;
        let (schedule, progress) = (planned.plan().schedule(), &self.publisher.progress);
        // Instants after the last that holds an event wait for the next one.
        let held = progress.first_ms.and(schedule.extent(streams)?);
        let open =
            schedule.instants(held.map_or(Span::NEVER, |held| Span::new(progress.next_ms(), held.until)));
        let due = open.within(open.span().intersect(Span::through(i64::MIN, limit.through_ms)));

        if !progress.has_historical {
            self.publish_baseline(due.first(), due::unready(&planned.inputs, states).is_none(), streams)
                .await?;
        }
        if is_urgent || Instant::now() >= self.revise_at {
            self.revise(planned, streams, intact_ms).await?;
        }
        if due.first().is_some() {
            self.evaluate(planned, due.clone(), streams, Instant::now() + TURN).await?;
        } else if limit.cause != Cause::Load {
            planned.work_ahead(self.publisher.progress.next_ms(), streams).await;
        }

        let next_ms = open.at_or_after(self.publisher.progress.next_ms());
        let is_behind = next_ms.is_some_and(|next_ms| next_ms <= limit.through_ms);
        // While a source catches up, the others may be any number of instants ahead.
        let is_abreast = !is_behind && states.values().all(|it| !it.reading.has_backlog && !it.is_loading);
        let (is_early, began) = (planned.plan().emission() == Emission::Early && is_abreast, Instant::now());
        let early_at = Some(self.early_at).filter(|&time| is_early && !is_urgent && began < time);
        if is_early && early_at.is_none() {
            self.publish_early(planned, &open, streams).await?;
            let took = began.elapsed();
            self.early_at = if took > EARLY_QUICK { began + 3 * took } else { began };
        }
        let progress = &self.publisher.progress;
        let revise_at = (!progress.stale.is_empty()).then_some(self.revise_at);
        let resume_at = if is_behind { Some(began) } else { revise_at.into_iter().chain(early_at).min() };
        let wait = Wait { inputs: &planned.inputs, states, progress, limit, next_ms, plan: planned.plan() };
        let events = planned.events_ahead();
        self.watch(|stream| Interest { events, ..wait.interest(stream) })?;
        Ok(Outcome {
            silence: (!is_behind).then(|| wait.silence(self.publisher.had_rows)),
            lag_ms: next_ms
                .filter(|_| is_behind)
                .map_or(0, |next_ms| next_ms.abs_diff(limit.through_ms.min(open.span().last()))),
            is_settled: resume_at.is_none(),
            wake_at_ms: wait.wake_at_ms(now_ms),
            resume_at,
            ..Outcome::default()
        })
    }

    /// Takes in the new events. A late one does not take the first instant back across a gap that is too long: the
    /// query then starts where the gap ends.
    async fn notice(&mut self, planned: &mut Planned, streams: &Streams, intact_ms: i64) -> Result<()> {
        let progress = &mut self.publisher.progress;
        let before = progress.clone();
        late::notice(progress, &planned.inputs, streams, intact_ms)?;
        let added =
            progress.first_ms.zip(before.first_ms).map_or(Span::NEVER, |(new, old)| Span::new(new, old));
        if let Some(gap) = planned.overlong_gap(&planned.plan().schedule().instants(added), streams).await? {
            *progress = Progress { start_ms: gap.until, ..before };
            late::notice(progress, &planned.inputs, streams, intact_ms)?;
        }
        Ok(())
    }

    /// Publishes the rows of a baseline, if there is one: before the first instant, or as soon as its window
    /// `is_ready` if they do not depend on that.
    async fn publish_baseline(
        &mut self,
        first_ms: Option<i64>,
        is_ready: bool,
        streams: &Streams,
    ) -> Result<()> {
        if let Some(baseline) = self.query.front.baseline() {
            let now_ms = (is_ready && baseline.instants.is_none()).then(|| self.shared.clock.now_ms());
            let Some(instant_ms) = first_ms.or(now_ms) else { return Ok(()) };
            historical::publish_baseline(&self.query, baseline, streams, instant_ms, &mut self.publisher)
                .await?;
        }
        self.publisher.progress.has_historical = true;
        Ok(())
    }

    /// Publishes the rows that are complete among those of `instants` that have not closed.
    async fn publish_early(
        &mut self,
        planned: &mut Planned,
        instants: &Instants,
        streams: &Streams,
    ) -> Result<()> {
        let progress = &self.publisher.progress;
        let closed_ms =
            progress.next_ms().saturating_sub(1).max(progress.totals.last_instant_ms.unwrap_or(i64::MIN));
        let open = instants.within(Span::new(closed_ms.saturating_add(1), instants.span().until));
        if open.first().is_some() {
            let no_rows = planned.no_rows();
            let evaluation = planned.evaluator.evaluate_open(open.clone(), closed_ms, streams.clone());
            // Too many rows can wait for the watermark.
            if let Some(rows) = no_rows.gather(evaluation, RESULT_BYTES_MAX).await? {
                self.publisher.add_changes(&open, rows, streams)?;
            }
        }
        Ok(())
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
            let instants = planned.plan().schedule().instants(Span::new(since, until));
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
        let Self { query, publisher, .. } = self;
        let began = Instant::now();
        Stretch { query, planned, publisher, streams, deadline }.run(instants.clone()).await?;
        planned.membership.iter().for_each(|membership| membership.measured(&instants, began.elapsed()));
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.feeds.iter().for_each(|(_, feed)| feed.leave(&self.run));
    }
}
