//! Evaluates a stretch of instants and publishes them, as new results or as revisions.

use std::time::Instant;

use bifrons_engine::{Instants, Progress as Step, Span, Streams};

use super::planned::Planned;
use super::publish::Publisher;
use super::registered::Registered;
use super::rows::{RESULT_BYTES_MAX, Rows, too_large};
use super::{late, seam};
use crate::error::Result;
use crate::query::Prepared;

/// A stretch of more steps than this without an event is skipped. Otherwise one stray timestamp would have a
/// query with a row for each empty window publish billions of them.
const EMPTY_STEPS_MAX: i64 = 1 << 20;
/// Where there is room for such a gap, it is looked for after this many steps.
const STEPS_BETWEEN_LOOKS: i64 = 4096;

pub(super) struct Stretch<'a> {
    pub registered: &'a Registered,
    pub query: &'a Prepared,
    pub planned: &'a mut Planned,
    pub publisher: &'a mut Publisher,
    pub streams: &'a Streams,
    pub deadline: Instant,
}

impl Stretch<'_> {
    /// Works through `instants`, which are either all new or all stale, or those that are done by the deadline.
    pub async fn run(mut self, instants: Instants) -> Result<()> {
        let mut rest = instants.span();
        let is_new = rest.since >= self.publisher.progress.until_ms;
        if is_new {
            self.planned.note_evaluation(self.streams);
            self.registered.seams.lock().approach(self.planned.plan(), &instants, self.streams)?;
        }
        while let Some(first_ms) = instants.within(rest).first() {
            let (until_ms, gap) = self.look_ahead(&instants.within(Span::new(first_ms, rest.until)))?;
            let seam = self.registered.seams.lock().within(Span::new(first_ms, until_ms));
            let reached_ms = match seam {
                Some((seam_ms, before)) if seam_ms == first_ms => {
                    let rows = seam::rows(self.query, seam_ms, &before, self.streams, self.planned.no_rows())
                        .await?;
                    let instant = instants.within(Span::through(seam_ms, seam_ms));
                    publish(self.publisher, self.streams, &instant, rows, is_new).await?;
                    seam_ms + 1
                }
                later => {
                    let until_ms = later.map_or(until_ms, |(seam_ms, _)| seam_ms);
                    self.evaluate(instants.within(Span::new(first_ms, until_ms)), is_new).await?
                }
            };
            if let Some(last_ms) = instants.before(reached_ms).filter(|_| is_new) {
                let plan = self.planned.plan();
                self.registered.seams.lock().leave(self.query, plan, last_ms, self.streams);
            }
            rest.since = reached_ms;
            if let Some(gap) = gap {
                self.publisher.progress.skip(gap);
                rest.since = gap.until;
            }
            if Instant::now() >= self.deadline {
                break;
            }
        }
        let done_ms = instants.within(rest).first().map_or(rest.until, |_| rest.since);
        self.publisher.progress.reach(done_ms, is_new);
        Ok(())
    }

    /// Up to where `instants` can be evaluated, and the gap to skip that begins there, if one does.
    fn look_ahead(&self, instants: &Instants) -> Result<(i64, Option<Span>)> {
        let Span { since, until } = instants.span();
        let after =
            |time_ms: i64, steps: i64| time_ms.saturating_add(instants.step_ms().saturating_mul(steps));
        if self.planned.plan().is_sparse() || until <= after(since, EMPTY_STEPS_MAX) {
            return Ok((until, None));
        }
        let mut held_ms = until;
        for input in self.planned.inputs.iter().filter(|input| input.drives) {
            if let Some(window) = input.sliding() {
                let own_ms = late::first_holding(self.streams, &input.stream, window, instants)?;
                held_ms = held_ms.min(own_ms.unwrap_or(until));
            }
        }
        Ok(if held_ms > after(since, EMPTY_STEPS_MAX) {
            // The first empty instant is where DSTREAM reports what has left.
            (since + 1, Some(Span::new(since + 1, held_ms)))
        } else {
            (after(held_ms, STEPS_BETWEEN_LOOKS).min(until), None)
        })
    }

    /// Returns the time up to which it got.
    async fn evaluate(&mut self, instants: Instants, is_new: bool) -> Result<i64> {
        let (mut rows, mut rest) = (self.planned.no_rows(), instants.span());
        let first_ms = self.publisher.progress.first_ms.unwrap_or(rest.since);
        let mut evaluation =
            self.planned.evaluator.evaluate(instants.clone(), first_ms, self.streams.clone());
        while !rest.is_empty() {
            let step = evaluation.next().await?.unwrap_or(Step::Until(rest.until));
            let ends_turn = matches!(step, Step::Until(_)) && Instant::now() >= self.deadline;
            let (whole, until_ms) = match step {
                Step::Until(until_ms) => (rows.split_off(), until_ms),
                Step::Rows(batch) => match rows.push(&batch).map(|()| rows.split_whole())? {
                    Some(split) => split,
                    None if rows.bytes > RESULT_BYTES_MAX => return Err(too_large()),
                    None => continue,
                },
            };
            let done = instants.within(Span::new(rest.since, until_ms));
            publish(self.publisher, self.streams, &done, whole, is_new).await?;
            rest.since = until_ms;
            if ends_turn {
                break;
            }
        }
        Ok(rest.since)
    }
}

async fn publish(
    publisher: &mut Publisher,
    streams: &Streams,
    instants: &Instants,
    rows: Rows,
    is_new: bool,
) -> Result<()> {
    publisher.add_instants(instants, rows, streams)?;
    publisher.progress.reach(instants.span().until, is_new);
    publisher.commit_if_large().await
}
