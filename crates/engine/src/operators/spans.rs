//! Operators that give each row another span as it passes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::TimestampMillisecondType;
use futures::StreamExt;

use super::{flat_map, generate};
use crate::Result;
use crate::arrivals::{Age, Arrivals};
use crate::columns::{BATCH_ROWS, Chosen, Spans, values};
use crate::exec::{Batches, Operator, Run};
use crate::instants::{Instants, Span};
use crate::scope::Scope;
use crate::timing::Rewindow;

/// An operator that is defined by where its input runs, and by the span that it gives a row.
pub(crate) trait Respan: Send + Sync + 'static {
    /// The scopes of the input, which runs once for each.
    fn scopes(&self, scope: &Scope) -> Vec<Scope>;

    /// The new span of each row. One that is empty drops the row.
    fn spans<'a>(&'a self, scope: &'a Scope, batch: &'a RecordBatch) -> impl Iterator<Item = Span> + 'a;
}

pub(crate) struct Respanned<R>(pub(crate) R);

impl<R: Respan> Operator for Respanned<R> {
    /// The executions of the input.
    type Shared = Vec<Run>;

    async fn prepare(&self, run: &Run) -> Result<Arc<Vec<Run>>> {
        let scopes = self.0.scopes(&run.scope).into_iter().filter(|scope| scope.instants.first().is_some());
        let execution = |(index, scope)| if index == 0 { Ok(run.scoped(scope)) } else { run.again(scope) };
        Ok(Arc::new(scopes.enumerate().map(execution).collect::<Result<_>>()?))
    }

    fn stream(self: Arc<Self>, inputs: Arc<Vec<Run>>, run: Run, partition: usize) -> Result<Batches> {
        let inputs = inputs.iter().map(|input| input.input(0, partition)).collect::<Result<Vec<_>>>()?;
        let batches = futures::stream::iter(inputs).flatten().map(move |batch| {
            let batch = batch?;
            let mut chosen = Chosen::with_capacity(batch.num_rows());
            for (row, span) in (0..).zip(self.0.spans(&run.scope, &batch)) {
                if !span.intersect(run.scope.span()).is_empty() {
                    chosen.push(row, span);
                }
            }
            let (columns, spans) = chosen.out_of(values(batch.columns()))?;
            spans.with_values(&run.schema, columns)
        });
        Ok(batches.boxed())
    }
}

pub(crate) struct Shift {
    pub(crate) later_ms: i64,
}

impl Respan for Shift {
    fn scopes(&self, scope: &Scope) -> Vec<Scope> {
        let closed_through = scope.closed_through.map(|time| time.saturating_sub(self.later_ms));
        vec![Scope { closed_through, ..scope.at(scope.instants.shifted(-self.later_ms)) }]
    }

    fn spans<'a>(&'a self, _: &'a Scope, batch: &'a RecordBatch) -> impl Iterator<Item = Span> + 'a {
        Spans::of(batch).iter().map(|span| span.shifted(self.later_ms))
    }
}

pub(crate) struct RewindowOperator {
    pub(crate) rewindow: Rewindow,
    pub(crate) time: usize,
}

impl Respan for RewindowOperator {
    fn scopes(&self, scope: &Scope) -> Vec<Scope> {
        let needed =
            |instants| self.rewindow.instants(crate::Window::Sliding(self.rewindow.window).reads(instants));
        let closed_through = scope.closed_through.map(|time| needed(Span::through(time, time)).span().last());
        vec![Scope { closed_through, ..scope.at(needed(scope.span())) }]
    }

    fn spans<'a>(&'a self, _: &'a Scope, batch: &'a RecordBatch) -> impl Iterator<Item = Span> + 'a {
        let times = batch.column(self.time).as_primitive::<TimestampMillisecondType>();
        // Neighbours mostly share a pane, which saves the divisions.
        let (window, mut pane, mut holds) = (self.rewindow.window, Span::NEVER, Span::NEVER);
        times.iter().map(move |time| {
            let Some(time) = time else { return Span::NEVER };
            if !pane.contains(time) {
                holds = window.holds(time);
                pane = window.pane(holds);
            }
            holds
        })
    }
}

pub(crate) struct Meet;

impl Respan for Meet {
    fn scopes(&self, scope: &Scope) -> Vec<Scope> {
        let Some(arrivals) = scope.arrivals.as_ref().filter(|arrivals| arrivals.age == Age::New) else {
            return vec![scope.clone()];
        };
        let with = |sides| Scope {
            arrivals: Some(Arrivals { sides: Some(sides), ..arrivals.clone() }),
            ..scope.clone()
        };
        vec![with([Age::Old, Age::New]), with([Age::New, Age::Any])]
    }

    fn spans<'a>(&'a self, _: &'a Scope, batch: &'a RecordBatch) -> impl Iterator<Item = Span> + 'a {
        Spans::of(batch).iter().map(|span| Span::through(span.since, span.since))
    }
}

pub(crate) struct Early {
    pub(crate) is_complete: usize,
}

impl Respan for Early {
    fn scopes(&self, scope: &Scope) -> Vec<Scope> {
        vec![scope.clone()]
    }

    fn spans<'a>(&'a self, scope: &'a Scope, batch: &'a RecordBatch) -> impl Iterator<Item = Span> + 'a {
        let open = scope.closed_through.map_or(i64::MAX, |time| scope.instants.next_point(time));
        let rows = Spans::of(batch).iter().zip(batch.column(self.is_complete).as_boolean());
        rows.map(
            move |(span, is_complete)| {
                if is_complete == Some(true) { span } else { Span::new(span.since, span.until.min(open)) }
            },
        )
    }
}

/// Repeats each row for its instants.
pub(crate) struct Tick;

impl Operator for Tick {
    type Shared = ();

    async fn prepare(&self, _: &Run) -> Result<Arc<()>> {
        Ok(Arc::new(()))
    }

    fn stream(self: Arc<Self>, _: Arc<()>, run: Run, partition: usize) -> Result<Batches> {
        Ok(flat_map(run.input(0, partition)?, move |batch| {
            let (run, mut row, mut from) = (run.clone(), 0, i64::MIN);
            Ok(generate(move || {
                let (spans, mut chosen) = (Spans::of(&batch), Chosen::with_capacity(batch.num_rows()));
                let mut points = Points::new(&run.scope.instants);
                while row < batch.num_rows() && chosen.len() < 2 * BATCH_ROWS {
                    let span = spans.get(row);
                    let point =
                        points.at_or_after(span.since.max(from)).filter(|point| point.since < span.until);
                    point.inspect(|&point| chosen.push(row as u32, point));
                    (row, from) = match point {
                        Some(point) if point.until < span.until => (row, point.until),
                        _ => (row + 1, i64::MIN),
                    };
                }
                if chosen.len() == 0 {
                    return Ok(None);
                }
                let (mut columns, spans) = chosen.out_of(values(batch.columns()))?;
                let instants = TimestampMillisecondArray::from(spans.starts().to_vec()).with_timezone("UTC");
                columns.push(Arc::new(instants) as ArrayRef);
                spans.with_values(&run.schema, columns).map(Some)
            }))
        }))
    }
}

/// Finds instants with the time until the next, and saves the divisions where rows come in order.
struct Points<'a> {
    instants: &'a Instants,
    latest: Span,
}

impl<'a> Points<'a> {
    fn new(instants: &'a Instants) -> Self {
        Self { instants, latest: Span::NEVER }
    }

    #[inline]
    fn at_or_after(&mut self, time: i64) -> Option<Span> {
        if self.latest.is_empty() || time != self.latest.since {
            let is_next = !self.latest.is_empty() && time == self.latest.until;
            let since = if is_next { Some(time) } else { self.instants.at_or_after(time) };
            let since = since.filter(|&since| self.instants.span().contains(since))?;
            self.latest = Span::new(since, self.instants.next_point(since));
        }
        Some(self.latest)
    }
}
