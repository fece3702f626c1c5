//! The window operator for rows that are clustered by key and sorted by time.
//!
//! There, what a window holds of a key at an instant is a *frame* of consecutive rows, and a pane is the rows
//! between two neighbouring ends of frames. So both are found by walking, with no table and no sort.

use std::ops::Range;

use arrow::array::ArrayRef;

use super::{Fold, Sweep};
use crate::columns::{BATCH_ROWS, SpanColumns};
use crate::instants::Span;
use crate::runs::RunBatch;
use crate::window::{Sliding, Window};

/// The rows that make up each result. No frame is empty, and neither end of a frame precedes that of the one
/// before.
#[derive(Default)]
pub struct Frames {
    rows: Vec<Range<u32>>,
    /// The run of each frame.
    pub(crate) runs: Vec<u32>,
    since: Vec<i64>,
    until: Vec<i64>,
}

impl Frames {
    /// Frames that belong to no instant, as those of a window function do.
    pub fn of_rows(rows: Vec<Range<u32>>) -> Self {
        Self { since: vec![0; rows.len()], rows, ..Self::default() }
    }

    /// The frames of `window` during `within`. Equal ones in succession are one, unless `each_instant` is set.
    pub(crate) fn new(batch: &RunBatch, window: Window, within: Span, each_instant: bool) -> Self {
        let capacity = batch.times.len().min(BATCH_ROWS + BATCH_ROWS / 4);
        let mut frames = Self {
            rows: Vec::with_capacity(capacity),
            runs: Vec::with_capacity(capacity),
            since: Vec::with_capacity(capacity),
            until: Vec::with_capacity(capacity),
        };
        // The rows of the last run, and where its frames begin.
        let (mut previous, mut first_frame) = (0..0, 0);
        for (run, rows) in (0..).zip(batch.runs()).filter(|(_, rows)| !rows.is_empty()) {
            let (first, times, count) = (rows.start as u32, &batch.times[rows.clone()], frames.rows.len());
            match window {
                Window::Fixed(_) => frames.push(first..rows.end as u32, Span::ALWAYS),
                // Series that are scraped together have the same times.
                _ if *times == batch.times[previous.clone()] => {
                    frames.repeat(first_frame, first - previous.start as u32)
                }
                Window::Sliding(window) => frames.slide(window, times, first, within, each_instant),
            }
            frames.runs.resize(frames.rows.len(), run);
            (previous, first_frame) = (rows, count);
        }
        frames
    }

    /// Adds the frames of a run, which has these `times` from the row `first` on.
    fn slide(&mut self, window: Sliding, times: &[i64], first: u32, within: Span, each_instant: bool) {
        let (mut start, mut end, step_ms) = (Edge::default(), Edge::default(), window.grid.step_ms());
        let mut close = window.grid.floor(within.since);
        while close < within.until {
            let since = close.saturating_sub(window.offset_ms);
            let held = start.seek(times, since)..end.seek(times, since.saturating_add(window.range_ms));
            let span = Span::new(close, close.saturating_add(step_ms));
            close = span.until;
            if held.is_empty() {
                let Some(&next) = times.get(held.end) else { break };
                close = close.max(window.holds(next).since);
                continue;
            }
            let rows = first + held.start as u32..first + held.end as u32;
            match self.until.last_mut() {
                Some(until) if !each_instant && self.rows.last() == Some(&rows) => *until = span.until,
                _ => self.push(rows, span),
            }
        }
    }

    /// Adds the frames from `first` on once more, `later` rows later.
    fn repeat(&mut self, first: usize, later: u32) {
        let count = self.rows.len();
        self.rows.extend_from_within(first..);
        self.rows[count..].iter_mut().for_each(|rows| *rows = rows.start + later..rows.end + later);
        self.since.extend_from_within(first..);
        self.until.extend_from_within(first..);
    }

    #[inline]
    fn push(&mut self, rows: Range<u32>, span: Span) {
        self.rows.push(rows);
        self.since.push(span.since);
        self.until.push(span.until);
    }

    /// The rows of each frame.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        self.rows.iter().map(|rows| rows.start as usize..rows.end as usize)
    }

    /// The first instant of each frame.
    pub fn instants(&self) -> &[i64] {
        &self.since
    }

    /// The aggregate of each frame, by way of its panes.
    pub fn fold<F: Fold + ?Sized>(&self, fold: &F, arguments: &[ArrayRef]) -> ArrayRef {
        let count = arguments.first().map_or(self.rows.last().map_or(0, |rows| rows.end), |a| a.len() as u32);
        // Pane 0 takes the rows that are in no frame.
        let (mut panes, mut covers) =
            (Vec::with_capacity(count as usize), Vec::with_capacity(self.rows.len()));
        let (mut entered, mut left, mut row) = (0, 0, 0);
        while row < count {
            entered += self.rows[entered..].iter().take_while(|rows| rows.start <= row).count();
            left += self.rows[left..].iter().take_while(|rows| rows.end <= row).count();
            let next_entry = self.rows.get(entered).map_or(count, |rows| rows.start);
            row = self.rows.get(left).map_or(next_entry, |rows| rows.end.min(next_entry));
            covers.extend((left < entered).then_some(left as u32..entered as u32));
            panes.resize(row as usize, if left < entered { covers.len() as u32 } else { 0 });
        }
        let mut states = vec![F::State::default(); covers.len() + 1];
        fold.add(&mut states, &panes, arguments);
        fold.finish(&states, &Sweep::in_order((1..states.len() as u32).collect(), covers, self.since.clone()))
    }

    pub(crate) fn into_spans(self) -> SpanColumns {
        SpanColumns::from_ends(self.since, self.until)
    }
}

/// One end of a window on its way through a run. Events mostly come at a steady pace, so it first tries to
/// move as far as it did the last time.
#[derive(Default)]
struct Edge {
    row: usize,
    stride: usize,
}

impl Edge {
    /// The first row at or after `time`, which never falls from one call to the next.
    #[inline]
    fn seek(&mut self, times: &[i64], time: i64) -> usize {
        let mut row = times.len().min(self.row + self.stride);
        while row > self.row && times[row - 1] >= time {
            row -= 1;
        }
        while times.get(row).is_some_and(|&other| other < time) {
            row += 1;
        }
        *self = Self { row, stride: row - self.row };
        row
    }
}
