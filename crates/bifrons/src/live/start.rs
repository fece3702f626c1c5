//! Where a query begins.

use bifrons_engine::{Emission, Plan, Span};

use super::due::Input;
use super::late;
use super::progress::{Progress, Totals};
use super::shared::Shared;
use crate::error::Result;

/// Where a query starts. It then goes on live, with no gap or repeat. An instant that an earlier run has
/// published gets a revision if its rows differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// Where it stopped or failed, and the first time at the live end.
    #[default]
    Resume,
    /// With the windows that are still open. On an empty stream, that is the beginning.
    LiveEnd,
    /// At the first instant that holds an event, as a backtest does.
    Beginning,
    /// At this time, in milliseconds since the Unix epoch, as a backtest from it does.
    At(i64),
}

impl Shared {
    /// The progress of a query that starts afresh. It has no `plan` while one of the streams that it `names` has
    /// no columns.
    pub(super) fn position<'a>(
        &self,
        plan: Option<&Plan>,
        names: impl Iterator<Item = &'a str>,
        start: Start,
        totals: Totals,
    ) -> Result<Progress> {
        let mut progress = Progress::new(i64::MIN, totals);
        if let Some(plan) = plan.filter(|plan| plan.emission() != Emission::Arrival) {
            self.find_first_instant(plan, start, &mut progress)?;
            return Ok(progress);
        }
        match start {
            Start::Beginning => {}
            Start::At(time_ms) => (progress.start_ms, progress.first_ms) = (time_ms, Some(time_ms)),
            Start::Resume | Start::LiveEnd => {
                let streams = self.store.streams();
                names.filter_map(|name| streams.get(name)).for_each(|stream| progress.mark(stream));
            }
        }
        Ok(progress)
    }

    fn find_first_instant(&self, plan: &Plan, start: Start, progress: &mut Progress) -> Result<()> {
        let (inputs, mut drivers) = (Input::all(plan), Vec::new());
        for (input, window) in inputs.iter().filter(|it| it.drives).filter_map(|it| Some((it, it.sliding()?)))
        {
            let reading = self.feed(&input.stream).lock(self.log(), self.clock.now())?.reading;
            drivers.push((input, window, reading));
        }
        let streams = self.store.streams();
        let from = |time_ms| plan.schedule().instants(Span::new(time_ms, i64::MAX));
        match start {
            Start::At(time_ms) => {
                progress.start_ms = from(time_ms).first().unwrap_or(time_ms);
                progress.first_ms = Some(progress.start_ms);
            }
            Start::Beginning => {
                progress.first_ms = plan.schedule().extent(&streams)?.map(|extent| extent.since)
            }
            Start::Resume | Start::LiveEnd => {
                if let Some(closed_ms) = drivers.iter().filter_map(|(.., reading)| reading.reached_ms).min() {
                    progress.start_ms = from(closed_ms.saturating_add(1)).first().unwrap_or(i64::MAX);
                }
                for (input, window, reading) in drivers {
                    // The windows over the end of loaded history, or of a stream that fell silent, are not live.
                    let open_ms = match reading.watermark_ms {
                        Some(_) if input.is_history() => i64::MIN,
                        Some(watermark_ms) if reading.was_live => watermark_ms.saturating_add(1),
                        Some(_) => continue,
                        None => i64::MIN,
                    };
                    let open = from(open_ms.max(progress.start_ms));
                    let first_ms = late::first_holding(&streams, &input.stream, window, &open)?;
                    progress.first_ms = first_ms.into_iter().chain(progress.first_ms).min();
                }
            }
        }
        inputs.iter().filter_map(|input| streams.get(&input.stream)).for_each(|it| progress.mark(it));
        Ok(())
    }
}
