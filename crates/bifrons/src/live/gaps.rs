//! Gaps between events that are too long to publish.
//!
//! Every instant of a gap is evaluated, which costs next to nothing unless the query has rows for empty windows. For
//! one that has, a stray timestamp of 1970 would make billions of results, so the length of a gap has a limit.

use bifrons_engine::{Instants, Span, Streams};
use bifrons_formats::time;

use super::late;
use super::planned::Planned;
use crate::error::{Error, Result};

const STEPS_MAX: i64 = 10_000_000;
/// After an event, the search for a gap goes on this many steps later.
const STEPS_BETWEEN_LOOKS: i64 = STEPS_MAX / 16;

impl Planned {
    /// The last gap among `instants` that is over the limit and has rows.
    pub async fn overlong_gap(&mut self, instants: &Instants, streams: &Streams) -> Result<Option<Span>> {
        let (mut rest, mut found) = (instants.span(), None);
        let after = |time_ms: i64, steps| time_ms.saturating_add(instants.step_ms().saturating_mul(steps));
        while !self.plan().is_sparse() && rest.until > after(rest.since, STEPS_MAX) {
            let gap = Span::new(rest.since, self.first_held_ms(&instants.within(rest), streams)?);
            if gap.until > after(gap.since, STEPS_MAX) {
                let middle_ms = gap.since.midpoint(gap.until);
                let (middle, no_rows) = (Span::new(middle_ms, after(middle_ms, 1)), self.no_rows());
                let evaluation = self.evaluator.evaluate(instants.within(middle), i64::MIN, streams.clone());
                if no_rows.gather(evaluation, 0).await?.is_none() {
                    found = Some(gap);
                }
            }
            rest.since = after(gap.until, STEPS_BETWEEN_LOOKS);
        }
        Ok(found)
    }

    /// The first of `instants` at which a driving window holds an event, or else their end.
    fn first_held_ms(&self, instants: &Instants, streams: &Streams) -> Result<i64> {
        let mut drivers =
            self.inputs.iter().filter(|it| it.drives).filter_map(|it| Some((it, it.sliding()?)));
        drivers.try_fold(instants.span().until, |first_ms, (input, window)| {
            let own_ms = late::first_holding(streams, &input.stream, window, instants)?;
            Ok(own_ms.map_or(first_ms, |own_ms| own_ms.min(first_ms)))
        })
    }
}

pub(super) fn refusal(gap: Span) -> Error {
    let until = time::format(gap.until);
    Error::Invalid(format!(
        "the query has rows for empty windows, and over {STEPS_MAX} of those precede {until}; start it from then"
    ))
}
