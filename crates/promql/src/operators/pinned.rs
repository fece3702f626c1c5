//! A subquery with `@`: the points of some fixed instants, which then hold at all others.

use std::sync::Arc;

use bifrons_engine::{Batches, CustomOperator, Grid, Instants, Invocation, Result, Span, SpanColumns};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pinned {
    pub(crate) grid: Grid,
    pub(crate) times: Span,
}

impl CustomOperator for Pinned {
    fn run(self: Arc<Self>, call: Invocation) -> Result<Batches> {
        let batches = call.input(0, Instants::new([self.grid], self.times))?.map(move |batch| {
            let (schema, mut columns, rows) = batch?.into_parts();
            columns.truncate(columns.len() - 2);
            SpanColumns::repeat(Span::ALWAYS, rows).with_values(&schema, columns)
        });
        Ok(batches.boxed())
    }
}
