//! The operators behind the methods of [`Relation`](crate::Relation).

pub(crate) mod aggregate;
pub(crate) mod closure;
pub(crate) mod distinct;
pub(crate) mod expand;
pub(crate) mod join;
mod join_table;
pub(crate) mod keep;
pub(crate) mod leaves;
pub(crate) mod limit;
pub(crate) mod retime;
pub(crate) mod scan;
pub(crate) mod standing;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};

use crate::Result;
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
