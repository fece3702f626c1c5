//! Operators that look at earlier instants, by running their input further back and moving its spans.

use std::sync::Arc;

use futures::StreamExt;

use super::{flat_map, generate};
use crate::Result;
use crate::columns::{BATCH_ROWS, Chosen, Spans, values};
use crate::exec::{Batches, Operator, Run};
use crate::instants::{Grid, Instants, Span};
use crate::node::Change;

/// Keeps a row for the one instant at which it enters, or the one at which it has left. Its input has merged
/// the spans of equal rows.
pub(crate) struct Changes(pub(crate) Change);

impl Operator for Changes {
    /// The execution of the input.
    type Shared = Run;

    async fn prepare(&self, run: &Run) -> Result<Arc<Run>> {
        let span = run.scope.span();
        Ok(Arc::new(
            run.scoped(run.scope.within(Span::new(run.scope.previous.unwrap_or(span.since), span.until))),
        ))
    }

    fn stream(self: Arc<Self>, earlier: Arc<Run>, run: Run, partition: usize) -> Result<Batches> {
        let batches = earlier.input(0, partition)?.map(move |batch| {
            let (batch, instants, mut chosen) = (batch?, &earlier.scope.instants, Chosen::default());
            for (row, span) in (0..).zip(Spans::of(&batch).iter()) {
                let Some(entered) = instants.at_or_after(span.since).filter(|&time| time < span.until) else {
                    continue;
                };
                let changed =
                    if self.0 == Change::Entered { Some(entered) } else { instants.at_or_after(span.until) };
                if let Some(time) = changed.filter(|&time| run.scope.span().contains(time)) {
                    chosen.push(row, Span::through(time, time));
                }
            }
            chosen.taken_from(&run.schema, values(batch.columns()))
        });
        Ok(batches.boxed())
    }
}

/// Makes an event of each row at each point of a grid, which then holds for a duration and one step.
pub(crate) struct Trail {
    pub(crate) grid: Grid,
    pub(crate) duration_ms: i64,
}

impl Operator for Trail {
    /// The execution of the input.
    type Shared = Run;

    async fn prepare(&self, run: &Run) -> Result<Arc<Run>> {
        let span = run.scope.span();
        let since = self.grid.floor(span.since).saturating_sub(self.duration_ms);
        Ok(Arc::new(run.scoped(run.scope.within(Span::new(since, span.until)))))
    }

    fn stream(self: Arc<Self>, earlier: Arc<Run>, run: Run, partition: usize) -> Result<Batches> {
        let points = Instants::new([self.grid], earlier.scope.span());
        let length_ms = self.duration_ms.saturating_add(self.grid.step_ms());
        Ok(flat_map(earlier.input(0, partition)?, move |batch| {
            let spans: Vec<_> =
                Spans::of(&batch).iter().map(|span| points.within(span.intersect(points.span()))).collect();
            let mut events =
                (0..).zip(spans).flat_map(|(row, points)| points.iter().map(move |time| (row, time)));
            let schema = Arc::clone(&run.schema);
            Ok(generate(move || {
                let mut chosen = Chosen::default();
                for (row, time) in events.by_ref().take(BATCH_ROWS) {
                    chosen.push(row, Span::new(time, time.saturating_add(length_ms)));
                }
                (chosen.len() > 0).then(|| chosen.taken_from(&schema, values(batch.columns()))).transpose()
            }))
        }))
    }
}
