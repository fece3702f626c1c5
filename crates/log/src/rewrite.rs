//! Flushing, compaction and retention: each replaces some of a stream's rows by new segments.
//!
//! A rewrite is planned and written from a snapshot, with no lock that a commit needs. It can then be applied
//! to any later state, because commits only add rows behind it or drop the stream altogether.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use foldhash::HashSet;

use crate::columns;
use crate::error::{Error, Result};
use crate::layout::{RUN_BYTES_MAX, Run};
use crate::ordered::Windows;
use crate::part::Part;
use crate::segment::{Segment, SegmentStore, unite};
use crate::snapshot::Snapshot;
use crate::spec::TIME;
use crate::stream::{Segments, StreamView};

/// Background compaction waits until it can merge this many segments.
pub(crate) const MERGE_SEGMENTS_MIN: usize = 4;
/// Segments with fewer rows count as equal in size.
pub(crate) const MERGE_ROWS_FLOOR: usize = 4096;

pub(crate) struct Rewrite<'a> {
    store: &'a Arc<SegmentStore>,
    stream: &'a StreamView,
    segment_rows: usize,
    /// The addresses of the segments that go, which `stream` keeps alive.
    removed: HashSet<*const Segment>,
    added: Vec<Arc<Segment>>,
    takes_tail: bool,
    horizon_ms: Option<i64>,
    settled_position: u64,
}

impl<'a> Rewrite<'a> {
    pub fn new(store: &'a Arc<SegmentStore>, stream: &'a StreamView, segment_rows: usize) -> Self {
        let (removed, added) = (HashSet::default(), Vec::new());
        let segment_rows = stream.shape.segment_rows(segment_rows);
        Self {
            store,
            stream,
            segment_rows,
            removed,
            added,
            takes_tail: false,
            horizon_ms: None,
            settled_position: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && !self.takes_tail && self.horizon_ms.is_none()
    }

    /// Moves the hot tail to segments, unless [`Self::expire`] has done so.
    pub fn flush(&mut self) -> Result<()> {
        if !self.takes_tail && !self.stream.tail.is_empty() {
            self.write(&self.stream.tail, None)?;
            self.takes_tail = true;
        }
        Ok(())
    }

    /// Deletes the events before `horizon_ms`. Only segments that straddle it are read.
    ///
    /// Many segments of metrics straddle any one time, so each waits until half of its time has expired.
    pub fn expire(&mut self, horizon_ms: i64) -> Result<()> {
        self.horizon_ms = Some(horizon_ms);
        for segment in &self.stream.segments.list {
            let (least, greatest) = segment.summary.time_span;
            let cohort = self.stream.shape.has_series().then_some(segment.summary.position_span);
            if cohort.map_or(least, |_| least.midpoint(greatest)) < horizon_ms {
                if greatest >= horizon_ms {
                    self.write(segment.parts()?, cohort)?;
                }
                self.removed.insert(Arc::as_ptr(segment));
            }
        }
        if self.stream.tail.iter().any(|part| part.time_span().0 < horizon_ms) {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Replaces neighbouring segments by one.
    pub fn merge(&mut self, segments: &[Arc<Segment>]) -> Result<()> {
        self.write(&parts_of(segments)?, None)?;
        self.removed.extend(segments.iter().map(Arc::as_ptr));
        Ok(())
    }

    /// Replaces neighbouring segments of metrics by a cohort, and settles the positions before `in_use`.
    pub fn merge_series(
        &mut self,
        segments: &[Arc<Segment>],
        in_use: Option<u64>,
        is_closed: impl Fn() -> bool,
    ) -> Result<()> {
        let cohort = segments.iter().map(|segment| segment.summary.position_span).reduce(unite);
        self.settled_position = cohort.map_or(0, |(_, last)| last + 1).min(in_use.unwrap_or(u64::MAX));
        for rows in Windows::by_series(self.stream, parts_of(segments)?, self.segment_rows) {
            if is_closed() {
                return Err(Error::Closed);
            }
            let Some(mut run) = Run::of(rows?).take() else { continue };
            (run.cohort, run.settled_position) = (cohort, self.settled_position.checked_sub(1));
            self.added.push(Segment::write(self.store, self.stream.name(), &self.stream.shape, run)?);
        }
        self.removed.extend(segments.iter().map(Arc::as_ptr));
        Ok(())
    }

    /// Whether `state` still has all the segments that are to go.
    pub fn fits(&self, state: &Snapshot) -> bool {
        let segments = state.stream(self.stream.name()).into_iter().flat_map(|stream| &stream.segments.list);
        segments.filter(|each| self.removed.contains(&Arc::as_ptr(each))).count() == self.removed.len()
    }

    /// Adds segments with the rows of `parts` that have not expired. A failure adds none.
    fn write(&mut self, parts: &[Part], cohort: Option<(u64, u64)>) -> Result<()> {
        let horizon_ms = self.horizon_ms.unwrap_or(i64::MIN);
        let write = |mut run: Run| {
            run.cohort = cohort;
            Segment::write(self.store, self.stream.name(), &self.stream.shape, run)
        };
        let (mut run, mut written) = (Run::default(), Vec::new());
        for part in parts.iter().filter(|part| part.time_span().1 >= horizon_ms) {
            let mut batch = part.read_all()?;
            if part.time_span().0 < horizon_ms {
                let is_kept = columns::integers(&batch, TIME)?.iter().map(|&time| time >= horizon_ms);
                batch = filter_record_batch(&batch, &BooleanArray::new(is_kept.collect(), None))?;
            }
            written.extend(run.push(batch, self.segment_rows).map(write).transpose()?);
        }
        written.extend(run.take().map(write).transpose()?);
        self.added.append(&mut written);
        Ok(())
    }

    pub fn apply(&self, state: &mut Snapshot) -> Result<()> {
        let Some(stream) = state.stream_mut(self.stream.name()).filter(|each| each.id() == self.stream.id())
        else {
            return Ok(());
        };
        if self.takes_tail {
            stream.cut_tail(self.stream.next_position)?;
        }
        let kept = stream.segments.list.iter().filter(|each| !self.removed.contains(&Arc::as_ptr(each)));
        stream.segments = Segments::new(kept.chain(&self.added).cloned());
        stream.horizon_ms = stream.horizon_ms.max(self.horizon_ms);
        stream.settled_position = stream.settled_position.max(self.settled_position);
        Ok(())
    }
}

fn parts_of(segments: &[Arc<Segment>]) -> Result<Vec<Part>> {
    Ok(segments.iter().map(|segment| segment.parts()).collect::<Result<Vec<_>>>()?.concat())
}

/// The groups of neighbouring segments that are worth merging, newest first.
///
/// Unless `is_eager`, a segment joins only newer ones that together have half its rows or more, so that a row
/// is rewritten a logarithmic number of times.
pub(crate) fn plan_merges(
    segments: &[Arc<Segment>],
    rows_max: usize,
    is_eager: bool,
    unreadable: &HashSet<u64>,
) -> Vec<Range<usize>> {
    let (mut groups, mut end) = (Vec::new(), segments.len());
    while end > 0 {
        let (mut start, mut rows, mut bytes) = (end, 0, 0);
        for summary in segments[..end].iter().rev().map(|segment| &segment.summary) {
            let fits = rows + summary.rows <= rows_max && bytes + summary.memory_bytes <= RUN_BYTES_MAX;
            let is_similar = is_eager || rows == 0 || summary.rows <= (2 * rows).max(MERGE_ROWS_FLOOR);
            if !fits || !is_similar || unreadable.contains(&summary.file) {
                break;
            }
            (start, rows, bytes) = (start - 1, rows + summary.rows, bytes + summary.memory_bytes);
        }
        if end - start >= if is_eager { 2 } else { MERGE_SEGMENTS_MIN } {
            groups.push(start..end);
            end = start;
        } else {
            end -= 1;
        }
    }
    groups
}
