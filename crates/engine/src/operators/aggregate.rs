//! The window operator: grouped aggregates over time, by way of [`Panes`].

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use crate::Result;
use crate::columns::{Spans, pick, positions};
use crate::exec::{Batches, Blocking, Held, Run};
use crate::instants::Span;
use crate::language::Language;
use crate::node::Call;
use crate::panes::{AggregateFunction, Panes};
use crate::summaries::function;

/// Reads the events of its instants each time. Any other way is the planner's, and in `summaries`.
pub(crate) struct Aggregate(pub(crate) Arc<Recipe>);

impl Blocking for Aggregate {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let mut filled = self.0.fill(run, run.scope.span()).await?;
        run.hold(filled.panes.finish(&run.scope.instants, &run.schema)?)
    }
}

/// How rows become panes.
pub(crate) struct Recipe {
    pub(crate) key_fields: Vec<FieldRef>,
    pub(crate) keys: Vec<usize>,
    pub(crate) functions: Vec<Arc<dyn AggregateFunction>>,
    pub(crate) arguments: Vec<Vec<usize>>,
}

/// Panes, counted against the memory limit.
pub(crate) struct Filled {
    pub(crate) panes: Panes,
    memory: MemoryReservation,
}

impl Filled {
    /// Merges in `other`.
    pub(crate) fn absorb(&mut self, other: Self) -> Result<()> {
        self.panes.absorb(other.panes, i64::MIN)?;
        drop(other.memory);
        self.account()
    }

    pub(crate) fn account(&self) -> Result<()> {
        self.memory.try_resize(self.panes.bytes())
    }
}

impl Recipe {
    pub(crate) fn new(
        language: &dyn Language,
        input: &Schema,
        keys: &[String],
        calls: &[Call],
    ) -> Result<Self> {
        let keys = positions(input, keys)?;
        Ok(Self {
            key_fields: keys.iter().map(|&key| Arc::clone(&input.fields()[key])).collect(),
            keys,
            functions: calls.iter().map(|call| function(language, &call.function)).collect::<Result<_>>()?,
            arguments: calls.iter().map(|call| positions(input, &call.arguments)).collect::<Result<_>>()?,
        })
    }

    /// The panes of the input, with spans cut to `within`. Each partition fills its own, and they are merged.
    pub(crate) async fn fill(self: &Arc<Self>, run: &Run, within: Span) -> Result<Filled> {
        let fill = |batches| {
            let (recipe, mut filled) = (Arc::clone(self), self.empty(run.memory()));
            async move { recipe.add(&mut filled, batches, within).await.map(|()| filled) }
        };
        let mut partitions = run.consume(0, fill).await?.into_iter();
        let mut whole = partitions.next().unwrap_or_else(|| self.empty(run.memory()));
        partitions.try_for_each(|other| whole.absorb(other))?;
        Ok(whole)
    }

    pub(crate) async fn add(&self, filled: &mut Filled, mut batches: Batches, within: Span) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            let arguments: Vec<_> = self.arguments.iter().map(|positions| pick(&batch, positions)).collect();
            let (keys, spans) = (pick(&batch, &self.keys), Spans::of(&batch));
            match spans.common() {
                Some(span) => {
                    filled.panes.add_within(span.intersect(within), &keys, batch.num_rows(), &arguments)?
                }
                None => {
                    filled.panes.add(&keys, spans.iter().map(|span| span.intersect(within)), &arguments)?
                }
            }
            filled.account()?;
        }
        Ok(())
    }

    pub(crate) fn empty(&self, memory: MemoryReservation) -> Filled {
        Filled { panes: Panes::new(&self.key_fields, &self.functions), memory }
    }
}
