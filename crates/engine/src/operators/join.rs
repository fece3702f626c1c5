//! A hash join over time: two rows match while both hold.
//!
//! So the events of a window are joined once, and not again for each instant. The left side streams past a
//! [`JoinTable`] of the right side.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_plan::PhysicalExpr;
use futures::StreamExt;

use super::join_table::{Finger, JoinTable};
use super::keep::Kept;
use super::{flat_map, generate, refill};
use crate::Result;
use crate::columns::{BATCH_ROWS, SpanColumns, Spans, flatten, pick};
use crate::exec::{Batches, Operator, Run};
use crate::instants::Span;
use crate::keys::{ABSENT, DictionaryNumbers};
use crate::node::JoinKind;

/// Where a column of a pair of rows comes from.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Left(usize),
    Right(usize),
    /// Whether there is a right row.
    Flag,
}

impl Side {
    pub(crate) fn of(name: &str, left: &Schema, right: &Schema) -> Self {
        let right = || right.index_of(name).map_or(Self::Flag, Self::Right);
        left.index_of(name).map_or_else(|_| right(), Self::Left)
    }
}

/// A predicate over some columns of a pair.
pub(crate) struct Condition {
    pub(crate) predicate: Arc<dyn PhysicalExpr>,
    pub(crate) schema: SchemaRef,
    pub(crate) columns: Vec<Side>,
}

pub(crate) struct Join {
    pub(crate) kind: JoinKind,
    pub(crate) left_keys: Vec<usize>,
    pub(crate) right_keys: Vec<usize>,
    pub(crate) condition: Option<Condition>,
    pub(crate) output: Vec<Side>,
    /// Present if the right side is constant.
    pub(crate) kept: Option<Kept<JoinTable>>,
}

impl Operator for Join {
    type Shared = JoinTable;

    async fn prepare(&self, run: &Run) -> Result<Arc<JoinTable>> {
        let build = |run| JoinTable::build(run, 1, &self.right_keys);
        match &self.kept {
            Some(kept) => kept.get(run, build).await,
            None => build(side(run, 1)).await,
        }
    }

    fn stream(self: Arc<Self>, table: Arc<JoinTable>, run: Run, partition: usize) -> Result<Batches> {
        if self.kind == JoinKind::Inner && table.rows().num_rows() == 0 {
            return Ok(futures::stream::empty().boxed());
        }
        let mut seen = DictionaryNumbers::default();
        Ok(refill(flat_map(side(&run, 0).input(0, partition)?, move |left| {
            let keys = table.keys.find(&pick(&left, &self.left_keys), left.num_rows(), &mut seen)?;
            let (join, table, schema) = (Arc::clone(&self), Arc::clone(&table), Arc::clone(&run.schema));
            let mut probe = Probe { join, table, schema, left, keys, next_row: 0 };
            Ok(generate(move || probe.next_batch()))
        })))
    }
}

fn side(run: &Run, input: usize) -> Run {
    run.scope.side(input).map_or_else(|| run.clone(), |scope| run.scoped(scope))
}

/// Rows of the two sides, and when they hold together. The right row is [`ABSENT`] where nothing matches.
struct Pairs {
    left: Vec<u32>,
    right: Vec<u32>,
    spans: Vec<Span>,
}

impl Pairs {
    fn with_capacity(rows: usize) -> Self {
        Self {
            left: Vec::with_capacity(rows),
            right: Vec::with_capacity(rows),
            spans: Vec::with_capacity(rows),
        }
    }

    #[inline]
    fn push(&mut self, left: u32, right: u32, span: Span) {
        self.left.push(left);
        self.right.push(right);
        self.spans.push(span);
    }

    fn iter(&self) -> impl Iterator<Item = (u32, u32, Span)> {
        self.left.iter().zip(&self.right).zip(&self.spans).map(|((&left, &right), &span)| (left, right, span))
    }
}

/// One left batch on its way through the join.
struct Probe {
    join: Arc<Join>,
    table: Arc<JoinTable>,
    schema: SchemaRef,
    left: RecordBatch,
    keys: Vec<u32>,
    next_row: usize,
}

impl Probe {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.next_row == self.keys.len() {
            return Ok(None);
        }
        let (first_row, spans) = (self.next_row, Spans::of(&self.left));
        let (mut pairs, mut finger) = (Pairs::with_capacity(self.keys.len() - first_row), Finger::default());
        let is_plain_mark = self.join.kind == JoinKind::Mark && self.join.condition.is_none();
        while self.next_row < self.keys.len() && pairs.left.len() < 2 * BATCH_ROWS {
            self.next_row += self.keys[self.next_row..].iter().take_while(|&&key| key == ABSENT).count();
            if let Some(&key) = self.keys.get(self.next_row) {
                let (row, own) = (self.next_row as u32, spans.get(self.next_row));
                self.table.overlapping(key, own, &mut finger, |right, span| {
                    pairs.push(row, right, span);
                    // Later matches begin no sooner, so they could add nothing to a mark.
                    !(is_plain_mark && span.until == own.until)
                });
                self.next_row += 1;
            }
        }
        if let Some(condition) = &self.join.condition {
            pairs = self.satisfying(condition, &pairs)?;
        }
        if self.join.kind != JoinKind::Inner {
            pairs = self.with_unmatched(first_row..self.next_row, &pairs);
        }
        let columns = self.columns(&self.join.output, &pairs)?;
        pairs.spans.into_iter().collect::<SpanColumns>().with_values(&self.schema, columns).map(Some)
    }

    fn satisfying(&self, condition: &Condition, pairs: &Pairs) -> Result<Pairs> {
        let options = RecordBatchOptions::new().with_row_count(Some(pairs.left.len()));
        let columns = self.columns(&condition.columns, pairs)?;
        let batch = RecordBatch::try_new_with_options(Arc::clone(&condition.schema), columns, &options)?;
        let verdicts = condition.predicate.evaluate(&batch)?.into_array(batch.num_rows())?;
        let verdicts = verdicts.as_boolean();
        let mut kept = Pairs::with_capacity(verdicts.true_count());
        for pair in verdicts.values().set_indices().filter(|&pair| verdicts.is_valid(pair)) {
            kept.push(pairs.left[pair], pairs.right[pair], pairs.spans[pair]);
        }
        Ok(kept)
    }

    /// Adds the stretches in which a left row has no match. For a mark, matches that overlap count once.
    fn with_unmatched(&self, rows: Range<usize>, matches: &Pairs) -> Pairs {
        let (mut pairs, mut matches) = (Pairs::with_capacity(rows.len()), matches.iter().peekable());
        let spans = Spans::of(&self.left);
        for row in rows {
            let (left, mut unmatched) = (row as u32, spans.get(row));
            while let Some((_, right, span)) = matches.next_if(|pair| pair.0 == left) {
                if span.since > unmatched.since {
                    pairs.push(left, ABSENT, Span::new(unmatched.since, span.since));
                }
                let matched = if self.join.kind == JoinKind::Mark { span.intersect(unmatched) } else { span };
                if !matched.is_empty() {
                    pairs.push(left, right, matched);
                }
                unmatched.since = unmatched.since.max(span.until);
            }
            if !unmatched.is_empty() {
                pairs.push(left, ABSENT, unmatched);
            }
        }
        pairs
    }

    fn columns(&self, sides: &[Side], pairs: &Pairs) -> Result<Vec<ArrayRef>> {
        let matched = BooleanBuffer::collect_bool(pairs.right.len(), |pair| pairs.right[pair] != ABSENT);
        let nulls = Some(NullBuffer::new(matched.clone())).filter(|nulls| nulls.null_count() > 0);
        let (left, right) =
            (UInt32Array::from(pairs.left.clone()), UInt32Array::new(pairs.right.clone().into(), nulls));
        let is_each_once = pairs.left.iter().copied().eq(0..self.left.num_rows() as u32);
        let column = |side: &Side| match *side {
            Side::Left(column) if is_each_once => flatten(self.left.column(column)),
            Side::Left(column) => flatten(&take(self.left.column(column), &left, None)?),
            Side::Right(column) => Ok(take(self.table.rows().column(column), &right, None)?),
            Side::Flag => Ok(Arc::new(BooleanArray::new(matched.clone(), None)) as ArrayRef),
        };
        sides.iter().map(column).collect()
    }
}
