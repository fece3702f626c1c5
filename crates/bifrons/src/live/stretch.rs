//! Evaluates a stretch of instants and publishes them, as new results or as revisions.

use std::time::Instant;

use bifrons_engine::{Instants, Progress as Step, Span, Streams};

use super::planned::Planned;
use super::publish::Publisher;
use super::rows::{RESULT_BYTES_MAX, Rows, too_large};
use super::{gaps, seam};
use crate::error::Result;
use crate::query::Prepared;

pub(super) struct Stretch<'a> {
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
        if let Some(gap) = self.planned.overlong_gap(&instants, self.streams).await? {
            return Err(gaps::refusal(gap));
        }
        if is_new {
            self.planned.note_evaluation(self.streams);
            if self.query.front.change().is_some() {
                seam::approach(&mut self.publisher.progress, self.planned.plan(), &instants, self.streams)?;
            }
        }
        while let Some(first_ms) = instants.within(rest).first() {
            let seam =
                self.publisher.progress.seams.seam.as_ref().filter(|seam| rest.contains(seam.instant_ms));
            rest.since = match seam {
                Some(seam) if seam.instant_ms == first_ms => {
                    let rows = seam.rows(self.query, self.streams, self.planned.no_rows()).await?;
                    let instant = instants.within(Span::through(first_ms, first_ms));
                    publish(self.publisher, self.streams, &instant, rows, is_new).await?;
                    first_ms + 1
                }
                later => {
                    let until_ms = later.map_or(rest.until, |seam| seam.instant_ms);
                    self.evaluate(instants.within(Span::new(first_ms, until_ms)), is_new).await?
                }
            };
            if Instant::now() >= self.deadline {
                break;
            }
        }
        let done_ms = instants.within(rest).first().map_or(rest.until, |_| rest.since);
        self.publisher.progress.reach(done_ms, is_new);
        Ok(())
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
