//! Makes a set of a bag: the spans of equal rows merge into stretches of presence.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;

use crate::Result;
use crate::columns::{SpanColumns, Spans, gather, values};
use crate::exec::{Batches, Blocking, Held, Run};
use crate::instants::Span;
use crate::keys::Keys;

pub(crate) struct Distinct;

impl Blocking for Distinct {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let within = run.scope.span();
        let fill = |mut batches: Batches| {
            let (mut presence, memory) = (Presence::new(&run.schema), run.memory());
            async move {
                while let Some(batch) = batches.try_next().await? {
                    presence.add(&batch, within)?;
                    memory.try_resize(presence.bytes())?;
                }
                Ok((presence, memory))
            }
        };
        let mut partitions = run.consume(0, fill).await?.into_iter();
        let (mut whole, memory) =
            partitions.next().unwrap_or_else(|| (Presence::new(&run.schema), run.memory()));
        for (other, _) in partitions {
            whole.add(&other.finish(&run.schema)?, within)?;
            memory.try_resize(whole.bytes())?;
        }
        run.hold(whole.finish(&run.schema)?)
    }
}

struct Presence {
    rows: Keys,
    /// For each distinct row, the stretch that it was last seen in.
    open: Vec<Span>,
    /// Its other stretches.
    closed: Vec<(u32, Span)>,
    /// Whether some row came before an earlier copy of itself, so that its stretches may overlap.
    disordered: bool,
}

impl Presence {
    fn new(schema: &SchemaRef) -> Self {
        Self {
            rows: Keys::new(values(schema.fields())),
            open: Vec::new(),
            closed: Vec::new(),
            disordered: false,
        }
    }

    fn add(&mut self, batch: &RecordBatch, within: Span) -> Result<()> {
        self.rows.reserve(2 * batch.num_rows());
        let numbers = self.rows.intern(values(batch.columns()), batch.num_rows())?;
        self.open.resize(self.rows.len(), Span::NEVER);
        for (&number, span) in numbers.iter().zip(Spans::of(batch).iter()) {
            let (span, open) = (span.intersect(within), &mut self.open[number as usize]);
            if span.is_empty() {
                continue;
            }
            self.disordered |= span.since < open.since;
            if open.is_empty() {
                *open = span;
            } else if span.since <= open.until && open.since <= span.until {
                *open = open.hull(span);
            } else {
                self.closed.push((number, std::mem::replace(open, span)));
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(&self.open[..]) + size_of_val(&self.closed[..])
    }

    fn finish(mut self, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = self.rows.columns()?;
        if self.closed.is_empty() && self.open.iter().all(|span| !span.is_empty()) {
            return self.open.into_iter().collect::<SpanColumns>().with_values(schema, columns);
        }
        let mut stretches = self.closed;
        stretches.extend((0..).zip(self.open).filter(|(_, span)| !span.is_empty()));
        if self.disordered {
            stretches.sort_unstable();
            stretches.dedup_by(|(number, span), (earlier_number, earlier)| {
                let touching = number == earlier_number && span.since <= earlier.until;
                if touching {
                    earlier.until = earlier.until.max(span.until);
                }
                touching
            });
        }
        let columns = gather(&columns, &stretches.iter().map(|stretch| stretch.0).collect())?;
        stretches.iter().map(|stretch| stretch.1).collect::<SpanColumns>().with_values(schema, columns)
    }
}
