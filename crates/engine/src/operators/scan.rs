//! Reads the events of a window from the log and gives each the span in which the window holds it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use bifrons_log::Part;
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::columns::{BATCH_ROWS, SpanColumns};
use crate::exec::{Batches, Operator, Run};
use crate::instants::Span;
use crate::node::Scan;
use crate::part::{PartReader, Source};
use crate::scope::Events;
use crate::window::{Sliding, Window};

/// A scan of more rows than this would push everything else out of the column cache, and gain nothing.
const CACHED_ROWS_MAX: usize = 4_000_000;

pub(crate) struct ScanOperator {
    pub(crate) scan: Scan,
    pub(crate) source: Arc<dyn Source>,
}

impl Operator for ScanOperator {
    type Shared = ();

    async fn prepare(&self, _: &Run) -> Result<Arc<()>> {
        Ok(Arc::new(()))
    }

    fn stream(self: Arc<Self>, _: Arc<()>, run: Run, partition: usize) -> Result<Batches> {
        let events = run.scope.only.unwrap_or(Events::within(self.scan.window.reads(run.scope.span())));
        let parts = run.scope.streams.parts(&self.scan.stream, self.scan.cluster.as_deref(), events);
        let caching = parts.iter().map(Part::rows).sum::<usize>() <= CACHED_ROWS_MAX;
        let share = parts[run.share(parts.len(), partition)].to_vec();
        let read = move |part| self.read(&PartReader::new(&part, caching), events, &run.schema);
        Ok(futures::stream::iter(share).map(read).try_flatten().boxed())
    }
}

impl ScanOperator {
    fn read(&self, part: &PartReader<'_>, events: Events, schema: &SchemaRef) -> Result<Batches> {
        let mut rows = part.select(events)?;
        if let Window::Sliding(window) = self.scan.window
            && window.range_ms < window.grid.step_ms()
        {
            let times = part.times()?;
            rows.retain(|row| !window.holds(times[row]).is_empty());
        }
        let values = if rows.is_empty() { Vec::new() } else { self.source.read(part, &mut rows)? };
        let count = rows.len();
        if count == 0 {
            return Ok(futures::stream::empty().boxed());
        }
        let (first, last) = part.part().time_span();
        let spans = match self.scan.window {
            Window::Sliding(window) if window.holds(first) != window.holds(last) => {
                let times = rows.of(&TimestampMillisecondArray::new(part.times()?, None))?;
                SpanSource::Times(window, times.as_primitive::<TimestampMillisecondType>().clone())
            }
            Window::Sliding(window) => SpanSource::same(window.holds(first), count),
            Window::Fixed(_) => SpanSource::same(Span::ALWAYS, count),
        };
        let schema = Arc::clone(schema);
        let batch = move |start: usize| {
            let rows = BATCH_ROWS.min(count - start);
            let columns =
                values.iter().map(|column| column.slice(start, rows)).chain(spans.slice(start, rows));
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect())?)
        };
        Ok(futures::stream::iter((0..count).step_by(BATCH_ROWS).map(batch)).boxed())
    }
}

/// Where the spans of a part's rows come from.
enum SpanSource {
    /// The part lies in one pane, so its times are not even read, and all batches share these columns.
    Same([ArrayRef; 2]),
    Times(Sliding, TimestampMillisecondArray),
}

impl SpanSource {
    fn same(span: Span, rows: usize) -> Self {
        Self::Same(SpanColumns::repeat(span, rows.min(BATCH_ROWS)).into_columns())
    }

    fn slice(&self, start: usize, rows: usize) -> [ArrayRef; 2] {
        match self {
            Self::Same(columns) => columns.each_ref().map(|column| column.slice(0, rows)),
            Self::Times(window, times) => {
                // Neighbours mostly share a pane, which saves the divisions.
                let (mut pane, mut holds) = (Span::NEVER, Span::NEVER);
                let span = |&time: &i64| {
                    if !pane.contains(time) {
                        holds = window.holds(time);
                        pane = window.pane(holds);
                    }
                    holds
                };
                times.values()[start..start + rows].iter().map(span).collect::<SpanColumns>().into_columns()
            }
        }
    }
}
