//! The leaves of a plan that read no stream.

use std::sync::Arc;

use arrow::array::{RecordBatch, TimestampMillisecondArray};

use crate::Result;
use crate::columns::SpanColumns;
use crate::exec::{Blocking, Held, Run};
use crate::instants::Span;

/// Rows that are written out in the query.
pub(crate) struct Table(pub(crate) RecordBatch);

impl Blocking for Table {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let spans = SpanColumns::repeat(Span::ALWAYS, self.0.num_rows());
        run.hold(spans.with_values(&run.schema, self.0.columns().to_vec())?)
    }
}

/// Each instant as a row that holds until the next.
pub(crate) struct Clock;

impl Blocking for Clock {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let instants = &run.scope.instants;
        let times = TimestampMillisecondArray::from_iter_values(instants.iter()).with_timezone("UTC");
        let spans: SpanColumns =
            times.values().iter().map(|&time| Span::new(time, instants.next_point(time))).collect();
        run.hold(spans.with_values(&run.schema, vec![Arc::new(times)])?)
    }
}
