//! How far a query has got. This is stored with its results, and is all that a restart needs beside the log.

use std::collections::BTreeMap;

use bifrons_engine::Span;
use bifrons_log::StreamView;
use serde::{Deserialize, Serialize};

use super::seam::Seams;

/// More stretches than this are joined across their smallest gaps, since each takes an evaluation.
const STALE_SPANS_MAX: usize = 16;

/// Times are instants, unless they are said to be event times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The query's start: no instant before it is ever evaluated.
    pub start_ms: i64,
    /// The first instant, once a driving window holds an event. An earlier event moves it back.
    pub first_ms: Option<i64>,
    /// All instants from the first up to this have been evaluated.
    pub until_ms: i64,
    /// Evaluated instants that late events may have changed, in order and apart.
    pub stale: Vec<(i64, i64)>,
    /// For each stream, its id and the position up to which its events have been examined.
    pub marks: BTreeMap<String, (u64, u64)>,
    /// For each stream that was flushed, its newest event time then.
    pub flushed_ms: BTreeMap<String, i64>,
    /// Whether the result that a run gives only once has been published.
    pub has_historical: bool,
    pub seams: Seams,
    pub totals: Totals,
}

/// What outlasts a new start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Totals {
    pub last_seq: u64,
    /// The latest instant that was ever evaluated. A result up to it is a revision.
    pub last_instant_ms: Option<i64>,
    pub revisions: u64,
    pub unrevised_events: u64,
}

impl Progress {
    pub fn new(start_ms: i64, totals: Totals) -> Self {
        Self {
            start_ms,
            first_ms: None,
            until_ms: i64::MIN,
            stale: Vec::new(),
            marks: BTreeMap::new(),
            flushed_ms: BTreeMap::new(),
            has_historical: false,
            seams: Seams::default(),
            totals,
        }
    }

    /// Where evaluation goes on, as far as that is known.
    pub fn next_ms(&self) -> i64 {
        self.until_ms.max(self.first_ms.unwrap_or(self.start_ms))
    }

    /// The position up to which the events of `stream` have been examined. One that has taken the place of a
    /// deleted stream is all new.
    pub fn seen(&self, stream: &StreamView) -> u64 {
        self.marks
            .get(stream.name())
            .filter(|(id, _)| *id == stream.id())
            .map_or(0, |(_, position)| *position)
    }

    /// Notes that all events of `stream` have been examined.
    pub fn mark(&mut self, stream: &StreamView) {
        let earlier = self.marks.insert(stream.name().to_owned(), (stream.id(), stream.next_position()));
        if earlier.is_some_and(|(id, _)| id != stream.id()) {
            self.flushed_ms.remove(stream.name());
        }
    }

    /// Marks instants to be evaluated again.
    pub fn add_stale(&mut self, spans: impl IntoIterator<Item = Span>) {
        let evaluated = spans.into_iter().map(|span| span.intersect(Span::new(self.start_ms, self.until_ms)));
        self.stale.extend(evaluated.filter(|span| !span.is_empty()).map(|span| (span.since, span.until)));
        self.stale.sort_unstable();
        self.join_stale(0);
        if self.stale.len() > STALE_SPANS_MAX {
            let mut gaps_ms: Vec<_> =
                self.stale.windows(2).map(|pair| pair[1].0.abs_diff(pair[0].1)).collect();
            self.join_stale(*gaps_ms.select_nth_unstable(self.stale.len() - STALE_SPANS_MAX - 1).1);
        }
    }

    fn join_stale(&mut self, gap_ms_max: u64) {
        self.stale.dedup_by(|later, earlier| {
            let joins = later.0 <= earlier.1.saturating_add_unsigned(gap_ms_max);
            if joins {
                earlier.1 = earlier.1.max(later.1);
            }
            joins
        });
    }

    /// Notes that the new instants, or else the stale ones, are done up to `until_ms`.
    pub fn reach(&mut self, until_ms: i64, is_new: bool) {
        if is_new { self.until_ms = until_ms } else { self.revised(until_ms) }
    }

    /// Notes that no instant before `until_ms` is stale any more.
    pub fn revised(&mut self, until_ms: i64) {
        self.stale.retain_mut(|(since, until)| {
            *since = until_ms.max(*since);
            since < until
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_spans_stay_few_and_cover_all_that_was_added() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut progress = Progress { until_ms: 9_000, ..Progress::new(100, Totals::default()) };
        let added: Vec<_> = (0..200).map(|_| random.i64(0..10_000)).collect();
        added
            .chunks(7)
            .for_each(|times| progress.add_stale(times.iter().map(|&time| Span::through(time, time))));
        assert!((2..=STALE_SPANS_MAX).contains(&progress.stale.len()));
        progress.revised(5_000);
        for time in added {
            let is_stale = progress.stale.iter().any(|&(since, until)| (since..until).contains(&time));
            assert_eq!(is_stale, (5_000..9_000).contains(&time), "{time}");
        }
    }
}
