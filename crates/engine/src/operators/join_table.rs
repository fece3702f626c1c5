//! The side of a join that is held in memory: its rows by key, and within a key by time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::Result;
use crate::columns::{Spans, pick};
use crate::exec::{Held, Run};
use crate::groups::{Groups, pairs};
use crate::instants::Span;
use crate::keys::{KeyIndex, KeyTable};

pub(crate) struct JoinTable {
    held: Arc<Held>,
    pub(crate) keys: KeyIndex,
    groups: Groups,
    /// One for each of the grouped rows.
    entries: Vec<Entry>,
    _memory: MemoryReservation,
}

#[derive(Clone, Copy)]
struct Entry {
    span: Span,
    /// The latest end among the key's rows up to this one. It only grows, so it can be searched.
    latest_until: i64,
}

/// Where a search ended, which is near where the next one will if rows come in time order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finger(usize);

impl JoinTable {
    pub(crate) async fn build(run: Run, input: usize, on: &[usize]) -> Result<Arc<Self>> {
        let held = run.collect(input).await?;
        let (rows, spans) = (held.rows.num_rows(), Spans::of(&held.rows));
        let mut keys = KeyTable::default();
        keys.reserve(rows);
        let numbers = keys.intern(&pick(&held.rows, on), rows)?;
        let memory = run.memory();
        memory.try_grow(keys.bytes() + rows * (size_of::<Entry>() + size_of::<u32>()))?;
        let groups = Groups::new(pairs(&numbers), keys.len(), |row| spans.get(row as usize).since);
        let mut entries = Vec::with_capacity(rows);
        for key in 0..keys.len() as u32 {
            let mut latest_until = i64::MIN;
            entries.extend(groups.of(key).iter().map(|&row| {
                let span = spans.get(row as usize);
                latest_until = latest_until.max(span.until);
                Entry { span, latest_until }
            }));
        }
        Ok(Arc::new(Self { held, keys: keys.finish(), groups, entries, _memory: memory }))
    }

    pub(crate) fn rows(&self) -> &RecordBatch {
        &self.held.rows
    }

    /// Calls `found` with each row of `key` that overlaps `span`, and the overlap, in order of their starts, until it
    /// returns false.
    #[inline]
    pub(crate) fn overlapping(
        &self,
        key: u32,
        span: Span,
        finger: &mut Finger,
        mut found: impl FnMut(u32, Span) -> bool,
    ) {
        let range = self.groups.range(key);
        if range.len() == 1 {
            let overlap = self.entries[range.start].span.intersect(span);
            if !overlap.is_empty() {
                found(self.groups.rows()[range.start], overlap);
            }
            return;
        }
        let ended = |index: usize| self.entries[index].latest_until <= span.since;
        let is_first = |index: &usize| {
            range.contains(index) && !ended(*index) && (*index == range.start || ended(index - 1))
        };
        finger.0 = [range.start, finger.0 + 1, finger.0].into_iter().find(is_first).unwrap_or_else(|| {
            range.start
                + self.entries[range.clone()].partition_point(|entry| entry.latest_until <= span.since)
        });
        let candidates =
            self.entries[finger.0..range.end].iter().zip(&self.groups.rows()[finger.0..range.end]);
        for (entry, &row) in candidates.take_while(|(entry, _)| entry.span.since < span.until) {
            let overlap = entry.span.intersect(span);
            if !overlap.is_empty() && !found(row, overlap) {
                break;
            }
        }
    }
}
