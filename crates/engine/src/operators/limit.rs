//! The first rows of each group at each instant.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_record_batch};
use futures::TryStreamExt;

use crate::Result;
use crate::columns::{BATCH_ROWS, Spans, concatenate, gather, pick, positions, values};
use crate::exec::{Blocking, Held, Run};
use crate::keys::KeyTable;
use crate::node::{Limit, Order};
use crate::ordered::in_order;
use crate::panes::Sweep;

pub(crate) struct LimitOperator {
    pub(crate) limit: Limit,
    /// Whether the input is the same at every instant.
    pub(crate) constant: bool,
}

impl Blocking for LimitOperator {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let Limit { groups, order, skip, keep } = &self.limit;
        let held =
            if self.constant && groups.is_empty() { self.best(run).await? } else { run.collect(0).await? };
        let rows = sorted(&held.rows, order, None)?;
        let mut keys = KeyTable::default();
        let owners = keys.intern(&pick(&rows, &positions(rows.schema_ref(), groups)?), rows.num_rows())?;
        let spans: Vec<_> = Spans::of(&rows).iter().collect();
        let (sweep, stretches) = Sweep::new(&owners, keys.len(), &spans, run.scope.span());

        let (mut present, mut chosen, mut stretch_of, mut stretch) =
            (BTreeSet::new(), Vec::new(), Vec::new(), 0);
        sweep.walk(|entered, left| {
            for row in left {
                present.remove(row);
            }
            present.extend(entered.iter().copied());
            chosen.extend(present.iter().skip(*skip).take(*keep).copied());
            stretch_of.resize(chosen.len(), stretch);
            stretch += 1;
        });
        let mut columns = gather(values(rows.columns()), &UInt32Array::from(chosen))?;
        columns.extend(gather(&stretches.spans.into_columns(), &UInt32Array::from(stretch_of))?);
        run.hold(RecordBatch::try_new(Arc::clone(&run.schema), columns)?)
    }
}

impl LimitOperator {
    /// The rows of a constant input that can still be among the first. Without an order it stops reading early.
    async fn best(&self, run: &Run) -> Result<Arc<Held>> {
        let wanted = self.limit.skip.saturating_add(self.limit.keep);
        let cut = |batches: &[RecordBatch]| {
            run.hold(sorted(&concatenate(&run.schema, batches)?, &self.limit.order, Some(wanted))?)
        };
        let (mut batches, mut pending, mut rows) = (in_order(run.inputs(0)?), Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            pending.push(batch);
            if self.limit.order.is_empty() && rows >= wanted {
                break;
            }
            if rows / 2 > wanted.max(BATCH_ROWS) {
                (pending, rows) = (vec![cut(&pending)?.rows.clone()], wanted);
            }
        }
        cut(&pending)
    }
}

/// The first `limit` rows in `order`.
pub(crate) fn sorted(rows: &RecordBatch, order: &[Order], limit: Option<usize>) -> Result<RecordBatch> {
    let limit = limit.map_or(rows.num_rows(), |limit| limit.min(rows.num_rows()));
    if order.is_empty() {
        return Ok(rows.slice(0, limit));
    }
    let column = |key: &Order| {
        let options = SortOptions { descending: key.descending, nulls_first: !key.descending };
        Ok(SortColumn {
            values: Arc::clone(rows.column(rows.schema().index_of(&key.column)?)),
            options: Some(options),
        })
    };
    let columns = order.iter().map(column).collect::<Result<Vec<_>>>()?;
    Ok(take_record_batch(rows, &lexsort_to_indices(&columns, Some(limit))?)?)
}
