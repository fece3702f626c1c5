//! Compaction of metric streams, which gathers the samples of each series into long runs.
//!
//! A flush holds a few samples of every series, and samples compress and read well only in runs. So segments
//! are merged well beyond the size of one: a merge writes a *cohort* of segments, each with a range of series.
//! That may take minutes, so it has a thread of its own, and a checkpoint only publishes the result.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use crate::checkpoint::Request;
use crate::error::{Error, Result};
use crate::rewrite::{MERGE_ROWS_FLOOR, MERGE_SEGMENTS_MIN, Rewrite};
use crate::segment::Segment;
use crate::spec::Kind;
use crate::writer::Writer;

/// A cohort is left alone once its runs have this mean length, or it has this many rows.
const FINAL_RUN_ROWS: usize = 512;
const FINAL_ROWS: usize = 1 << 28;

impl Writer {
    /// Merges until nothing is worth it. If `is_eager`, any two cohorts are.
    pub(crate) fn merge_series(&self, is_eager: bool) -> Result<()> {
        let _alone = self.merging.lock();
        while self.merge_once(is_eager)? {}
        Ok(())
    }

    pub(crate) fn is_merge_due(&self, unreadable: &HashSet<u64>) -> bool {
        let state = self.synced.borrow().clone();
        let mut metrics = state.streams().filter(|stream| stream.spec().kind == Kind::Metrics);
        metrics
            .any(|stream| plan(&stream.segments.list, self.options.segment_rows, false, unreadable).is_some())
    }

    fn merge_once(&self, is_eager: bool) -> Result<bool> {
        let unreadable = self.ledger.lock().unreadable.clone();
        let state = self.synced.borrow().clone();
        let mut has_merged = false;
        for stream in state.streams().filter(|stream| stream.spec().kind == Kind::Metrics) {
            let segments = &stream.segments.list;
            let Some(group) = plan(segments, self.options.segment_rows, is_eager, &unreadable) else {
                continue;
            };
            let (group, is_closed) = (&segments[group], || self.queue.lock().is_closed);
            let mut rewrite = Rewrite::new(&self.store, stream, self.options.segment_rows);
            let merged =
                rewrite.merge_series(group, (self.options.position_in_use)(&state, stream), is_closed);
            let mut ledger = self.ledger.lock();
            merged.inspect_err(|error| self.note_damage(error, group, &mut ledger.unreadable))?;
            if is_closed() {
                return Err(Error::Closed);
            }
            // Retention may have replaced an input meanwhile.
            let present = self.synced.borrow().clone();
            if rewrite.fits(&present) {
                self.checkpoint(&mut ledger, &Request::default(), Some(rewrite))?;
                has_merged = true;
            }
        }
        Ok(has_merged)
    }
}

struct Cohort {
    segments: Range<usize>,
    rows: usize,
    is_final: bool,
}

fn cohorts(segments: &[Arc<Segment>], segment_rows: usize, unreadable: &HashSet<u64>) -> Vec<Cohort> {
    // A load of one series after another is in order already.
    let belong_together = |earlier: &Arc<Segment>, later: &Arc<Segment>| {
        let (earlier, later) = (&earlier.summary, &later.summary);
        let follows = earlier.series.zip(later.series).is_some_and(|(a, b)| a.span.1 <= b.span.0);
        earlier.position_span == later.position_span || follows && earlier.rows >= segment_rows
    };
    let mut end = 0;
    let cohort = |members: &[Arc<Segment>]| {
        let summaries = members.iter().map(|segment| &segment.summary);
        let rows: usize = summaries.clone().map(|summary| summary.rows).sum();
        let runs: usize = summaries.clone().filter_map(|summary| Some(summary.series?.runs)).sum();
        let is_grown = rows >= segment_rows && rows >= FINAL_ROWS.min(runs * FINAL_RUN_ROWS);
        let is_final = is_grown || summaries.clone().any(|summary| unreadable.contains(&summary.file));
        end += members.len();
        Cohort { segments: end - members.len()..end, rows, is_final }
    };
    segments.chunk_by(belong_together).map(cohort).collect()
}

/// The oldest stretch of cohorts that is worth merging: none of them is over a third of the whole, so that a
/// sample is rewritten a logarithmic number of times.
fn plan(
    segments: &[Arc<Segment>],
    segment_rows: usize,
    is_eager: bool,
    unreadable: &HashSet<u64>,
) -> Option<Range<usize>> {
    const COHORTS_MAX: usize = 32;
    let is_worth = |group: &&[Cohort]| {
        let sizes = group.iter().map(|cohort| cohort.rows.max(MERGE_ROWS_FLOOR));
        is_eager || group.len() >= MERGE_SEGMENTS_MIN && 3 * sizes.clone().max().unwrap_or(0) <= sizes.sum()
    };
    let cohorts = cohorts(segments, segment_rows, unreadable);
    let tails =
        cohorts.split(|cohort| cohort.is_final).flat_map(|open| (0..open.len()).map(|start| &open[start..]));
    let mut groups =
        tails.flat_map(|tail| (2..=tail.len().min(COHORTS_MAX)).rev().map(|count| &tail[..count]));
    let group = groups.find(is_worth)?;
    Some(group.first()?.segments.start..group.last()?.segments.end)
}
