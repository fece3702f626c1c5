//! Evaluates the next instant before it is due, and drops the rows. What the evaluator keeps of that is work for
//! which the result need not wait: the tables of fixed windows, and the panes of the events so far.

use std::time::Instant;

use bifrons_engine::{Span, Streams};

use super::planned::Planned;

/// Fewer new events than this are folded into their panes in a millisecond or two, when their window closes.
const EVENTS_MIN: u64 = 1 << 16;
/// What evaluating ahead may cost for each new event. A query with many groups therefore does it seldom.
const EVENT_NS: u64 = 100;

#[derive(Default)]
pub(super) struct Ahead {
    /// How many events the streams had at the latest evaluation, if there has been one.
    evaluated: Option<u64>,
    /// How many new events the latest evaluation ahead would have been worth.
    cost_events: u64,
}

impl Planned {
    /// After how many new events it is worth evaluating ahead, if it ever is.
    pub fn events_ahead(&self) -> Option<u64> {
        self.plan().holds_panes().then_some(self.ahead.cost_events.max(EVENTS_MIN))
    }

    /// Notes that instants have been evaluated over `streams`.
    pub fn note_evaluation(&mut self, streams: &Streams) {
        self.ahead =
            Ahead { evaluated: Some(self.events_in(streams)), cost_events: self.ahead.cost_events / 2 };
    }

    /// Evaluates the first instant from `next_ms` on, if that is worth it.
    pub async fn work_ahead(&mut self, next_ms: i64, streams: &Streams) {
        let events = self.events_in(streams);
        let is_worth_it = match self.ahead.evaluated {
            None => self.inputs.iter().any(|input| input.window.is_fixed()),
            Some(evaluated) => self.events_ahead().is_some_and(|enough| events >= evaluated + enough),
        };
        self.ahead.evaluated.get_or_insert(events);
        let instants = self.plan().schedule().instants(Span::new(next_ms, i64::MAX));
        if let Some(first_ms) = instants.first().filter(|_| is_worth_it && next_ms > i64::MIN) {
            let (began, next) = (Instant::now(), instants.within(Span::through(first_ms, first_ms)));
            let mut evaluation = self.evaluator.evaluate(next, next_ms, streams.clone());
            // The rows are not final, so neither is a fault in them, such as a divisor that is still zero.
            while evaluation.next().await.is_ok_and(|step| step.is_some()) {}
            let cost_events = began.elapsed().as_nanos() as u64 / EVENT_NS;
            self.ahead = Ahead { evaluated: Some(events), cost_events };
        }
    }
}
