//! The operators behind the methods of [`Relation`](crate::Relation).

pub(crate) mod aggregate;
pub(crate) mod closure;
pub(crate) mod distinct;
pub(crate) mod expand;
pub(crate) mod history;
pub(crate) mod join;
mod join_table;
pub(crate) mod keep;
pub(crate) mod leaves;
pub(crate) mod limit;
pub(crate) mod linger;
pub(crate) mod retime;
pub(crate) mod rolling;
pub(crate) mod scan;
pub(crate) mod seasonal;
pub(crate) mod spans;
pub(crate) mod standing;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::columns::BATCH_ROWS;
use crate::exec::Batches;

/// The batches that `next` gives, until it has none.
fn generate(mut next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'static) -> Batches {
    futures::stream::iter(std::iter::from_fn(move || next().transpose())).boxed()
}

/// Replaces each batch by any number of batches.
fn flat_map(
    batches: Batches,
    mut map: impl FnMut(RecordBatch) -> Result<Batches> + Send + 'static,
) -> Batches {
    batches.map(move |batch| map(batch?)).try_flatten().boxed()
}

/// Gathers small batches into full ones, so that what follows a selective operator is not called for a few rows.
fn refill(batches: Batches) -> Batches {
    let next = |mut batches: Fuse<Batches>| async move {
        let (mut pending, mut rows) = (Vec::new(), 0);
        while rows < BATCH_ROWS / 2
            && let Some(batch) = batches.try_next().await?
        {
            rows += batch.num_rows();
            pending.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        }
        let Some(first) = pending.first() else { return Ok(None) };
        Ok(Some((concat_batches(first.schema_ref(), &pending)?, batches)))
    };
    futures::stream::try_unfold(batches.fuse(), next).boxed()
}
