//! Reads the events of a window from the log and gives each the span in which the window holds it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use bifrons_log::Part;
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::columns::{BATCH_ROWS, SpanColumns};
use crate::exec::{Batches, Operator, Run};
use crate::instants::Span;
use crate::node::Scan;
use crate::part::{LASTING, PartReader, RECENT, Selection, Source};
use crate::scope::Events;
use crate::window::{Sliding, Window};

/// A scan of more rows than these would push everything else out of its cache, and gain nothing.
const LASTING_ROWS_MAX: usize = 4_000_000;
const RECENT_ROWS_MAX: usize = 1_000_000;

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
        let arrivals = run.scope.arrivals.as_ref().filter(|_| !self.scan.window.is_fixed());
        let positions = arrivals.map_or(0..u64::MAX, |arrivals| arrivals.of(&self.scan.stream));
        let times = self.scan.window.reads(run.scope.span());
        let events = run.scope.only.unwrap_or(Events { times, from_position: positions.start });
        let mut parts = run.scope.streams.parts(&self.scan.stream, self.scan.cluster.as_deref(), events);
        parts.retain(|part| part.position_span().0 < positions.end);
        let (cache, rows_max) = if self.scan.window.is_fixed() {
            (&LASTING, LASTING_ROWS_MAX)
        } else {
            (&RECENT, RECENT_ROWS_MAX)
        };
        // The next run's edges are elsewhere, and fresh memory for a cache costs more than decoding.
        let is_edge = self.scan.window.is_fixed() && run.scope.only.is_some();
        let cache = (!is_edge && parts.iter().map(Part::rows).sum::<usize>() <= rows_max).then_some(cache);
        let share = parts[run.share(parts.len(), partition)].to_vec();
        let snapshot = run.scope.streams.snapshot_of(&self.scan.stream).cloned();
        let reader = move |part| PartReader::new(part, cache).within(snapshot.clone());
        let read = move |part| self.read(reader(part), events, positions.end, &run.schema);
        Ok(futures::stream::iter(share).map(read).try_flatten().boxed())
    }
}

impl ScanOperator {
    fn read(&self, part: PartReader, events: Events, end: u64, schema: &SchemaRef) -> Result<Batches> {
        let mut rows = part.select(events)?;
        part.keep_before(end, &mut rows)?;
        if let Window::Sliding(window) = self.scan.window
            && window.range_ms < window.grid.step_ms()
        {
            let times = part.times()?;
            rows.retain(|row| !window.holds(times[row]).is_empty());
        }
        if !rows.is_empty() {
            self.source.select(&part, &mut rows)?;
        }
        let (count, (first, last)) = (rows.len(), part.part().time_span());
        let spans = match self.scan.window {
            Window::Sliding(window) if window.holds(first) != window.holds(last) => SpanSource::Times(window),
            Window::Sliding(window) => SpanSource::same(window.holds(first), count),
            Window::Fixed(_) => SpanSource::same(Span::ALWAYS, count),
        };
        let (schema, source) = (Arc::clone(schema), Arc::clone(&self.source));
        let batch = move |start: usize| {
            let rows = rows.slice(start, BATCH_ROWS);
            let mut columns = source.read(&part, &rows)?;
            columns.extend(spans.of(&part, &rows)?);
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        };
        Ok(futures::stream::iter((0..count).step_by(BATCH_ROWS).map(batch)).boxed())
    }
}

/// Where the spans of a part's rows come from.
enum SpanSource {
    /// The part lies in one pane, so its times are not even read, and all batches share these columns.
    Same([ArrayRef; 2]),
    Times(Sliding),
}

impl SpanSource {
    fn same(span: Span, rows: usize) -> Self {
        Self::Same(SpanColumns::repeat(span, rows.min(BATCH_ROWS)).into_columns())
    }

    fn of(&self, part: &PartReader, rows: &Selection) -> Result<[ArrayRef; 2]> {
        let window = match self {
            Self::Same(columns) => return Ok(columns.each_ref().map(|column| column.slice(0, rows.len()))),
            Self::Times(window) => window,
        };
        let times = rows.values_of(&part.times()?);
        if window.grid.step_ms() == 1 {
            return Ok(times.iter().map(|&time| window.holds(time)).collect::<SpanColumns>().into_columns());
        }
        // Neighbours mostly share a pane, which saves the divisions.
        let mut rest = &times[..];
        let mut spans = SpanColumns::with_capacity(rest.len());
        while let Some(&time) = rest.first() {
            let holds = window.holds(time);
            let pane = window.pane(holds);
            let run = 1 + rest[1..].iter().take_while(|&&time| pane.contains(time)).count();
            spans.push_repeated(holds, run);
            rest = &rest[run..];
        }
        Ok(spans.into_columns())
    }
}
