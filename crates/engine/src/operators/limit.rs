//! The first rows of each group at each instant.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, Scalar, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt, lt, not_distinct};
use arrow::compute::{SortColumn, SortOptions, filter_record_batch, lexsort_to_indices, take_record_batch};
use futures::TryStreamExt;

use crate::Result;
use crate::columns::{BATCH_ROWS, SINCE, Spans, UNTIL, concatenate, gather, pick, positions, values};
use crate::exec::{Blocking, Held, Run};
use crate::groups::Groups;
use crate::keys::KeyTable;
use crate::node::{Limit, Order};
use crate::ordered::in_order;
use crate::panes::Sweep;
use crate::ranks::Ranks;

pub(crate) struct LimitOperator {
    pub(crate) limit: Limit,
    /// Whether the input is the same at every instant.
    pub(crate) constant: bool,
}

impl Blocking for LimitOperator {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        let Limit { groups, order, skip, keep } = &self.limit;
        let held = if self.constant && groups.is_empty() {
            self.best(run).await?
        } else {
            let limit = self.limit.clone();
            run.collect_thinned(0, Some(Arc::new(move |rows| contenders(rows, &limit)))).await?
        };
        let rows = sorted(&contenders(&held.rows, &self.limit)?, order, None)?;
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
        let mut bar = None;
        while let Some(mut batch) = batches.try_next().await? {
            if let Some(bar) = &bar {
                batch = ahead_of(bar, batch, &self.limit.order)?;
            }
            rows += batch.num_rows();
            // Flat, a few rows do not hold on to their part's dictionaries.
            pending.push(concatenate(&run.schema, &[batch])?);
            if self.limit.order.is_empty() && rows >= wanted {
                break;
            }
            if rows / 2 > wanted.max(BATCH_ROWS / 8) {
                let best = cut(&pending)?.rows.clone();
                bar = wanted.checked_sub(1).map(|last| best.slice(last, 1));
                (pending, rows) = (vec![best], wanted);
            }
        }
        cut(&pending)
    }
}

/// The rows that can be among the first. Those of one group and span come and go together, so only their own first
/// ones can.
fn contenders(rows: &RecordBatch, Limit { groups, order, skip, keep }: &Limit) -> Result<RecordBatch> {
    let wanted = skip.saturating_add(*keep);
    if order.is_empty() || wanted >= rows.num_rows() / 2 {
        return Ok(rows.clone());
    }
    let keys = positions(rows.schema_ref(), &[groups, &[SINCE, UNTIL].map(String::from)[..]].concat())?;
    let ranks = Ranks::new(order.iter().map(|key| (Arc::clone(&rows[&*key.column]), options(key))))?;
    let first = Groups::first_by(&pick(rows, &keys), rows.num_rows(), wanted, |row| ranks.of(row))?;
    Ok(take_record_batch(rows, &UInt32Array::from(first.into_rows()))?)
}

/// The rows that may come before the one row of `bar`.
fn ahead_of(bar: &RecordBatch, rows: RecordBatch, order: &[Order]) -> Result<RecordBatch> {
    let mut kept = BooleanBuffer::new_unset(rows.num_rows());
    for key in order.iter().rev() {
        let (own, bar) = (&rows[&*key.column], Scalar::new(&bar[&*key.column]));
        if own.data_type().is_nested() {
            return Ok(rows);
        }
        let (ahead, nulls) = if key.descending { gt(own, &bar)? } else { lt(own, &bar)? }.into_parts();
        // The sort decides about nulls.
        let ahead = nulls.iter().fold(ahead, |ahead, nulls| &ahead | &!nulls.inner());
        let is_any_kept = kept.count_set_bits() > 0;
        kept = if is_any_kept { &ahead | &(not_distinct(own, &bar)?.values() & &kept) } else { ahead };
    }
    Ok(filter_record_batch(&rows, &kept.into())?)
}

/// The first `limit` rows in `order`.
pub(crate) fn sorted(rows: &RecordBatch, order: &[Order], limit: Option<usize>) -> Result<RecordBatch> {
    let limit = limit.map_or(rows.num_rows(), |limit| limit.min(rows.num_rows()));
    if order.is_empty() {
        return Ok(rows.slice(0, limit));
    }
    let column = |key: &Order| {
        let values = Arc::clone(rows.column(rows.schema().index_of(&key.column)?));
        Ok(SortColumn { values, options: Some(options(key)) })
    };
    let columns = order.iter().map(column).collect::<Result<Vec<_>>>()?;
    Ok(take_record_batch(rows, &lexsort_to_indices(&columns, Some(limit))?)?)
}

fn options(key: &Order) -> SortOptions {
    SortOptions { descending: key.descending, nulls_first: !key.descending }
}
