//! From the stored results of a condition to the messages of its alert.
//!
//! An alert stores its episodes as they were a while ago, and what it has said. The episodes of the present are
//! derived from those and the results since, and derived again when one of those results is revised.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bifrons_log::{StreamView, TIME};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::registered::Registered;
use super::results::{BASELINE_REVISION, Layout};
use super::stored::times;
use crate::alerts::{Alert, Episode, Episodes, Message, Reader, Rule, Teller};
use crate::error::Result;

/// An episode that lies this far behind the newest event, and this many holds, is history.
const NEWS_MS: i64 = 3_600_000;
const NEWS_HOLDS: i64 = 12;

/// The times of a condition and its streams at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    /// The results up to this time are stored, but for revisions.
    pub closed_ms: i64,
    pub newest_ms: i64,
    /// The first instant that has an event which came live, and not by a load.
    pub live_ms: i64,
}

/// All that is stored of an alert, and what it has derived from that.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Vigil {
    pub alert: Alert,
    pub query: String,
    pub teller: Teller,
    /// The watermark when the alert was made. What had closed by then is not told.
    made_ms: i64,
    /// How far it has got.
    pub closed_ms: i64,
    /// The stream of results and the rule from which `settled` stems.
    basis: Option<(u64, Rule)>,
    /// The episodes at a time before which revisions are ignored.
    settled: Episodes,
    /// The episodes at the latest closed instant, and the position up to which they have the results.
    #[serde(skip)]
    closed: Option<(Episodes, u64)>,
    /// The same with the rows of the instants that are still open.
    #[serde(skip)]
    pub open: BTreeMap<String, Episode>,
}

impl Vigil {
    pub fn new(alert: Alert, query: String, made_ms: i64) -> Self {
        let (teller, basis, closed, open) = Default::default();
        let settled = Episodes::new(i64::MIN, BTreeMap::new());
        Self { alert, query, teller, made_ms, closed_ms: i64::MIN, basis, settled, closed, open }
    }

    /// Whether it has derived all that it can from `results`, unless time has moved on.
    pub fn has_read(&self, results: &StreamView) -> bool {
        self.is_based_on(results)
            && self.closed.as_ref().is_some_and(|(_, seen)| *seen == results.next_position())
    }

    fn is_based_on(&self, results: &StreamView) -> bool {
        self.basis.as_ref().is_some_and(|(id, rule)| *id == results.id() && *rule == self.alert.rule)
    }

    /// Takes in the `results` of `query`, and returns what there is to say.
    pub fn derive(&mut self, query: &Registered, results: &StreamView, now: Moment) -> Result<Vec<Message>> {
        let layout = Layout::of(results.spec().clone());
        let Some(reader) = reader(&self.alert.rule, query, &layout)? else { return Ok(Vec::new()) };
        if !self.is_based_on(results) {
            self.rebase(results, &reader);
        }
        // A query that has begun afresh has yet to get to where the alert is.
        if now.closed_ms < self.settled.through_ms && !self.settled.open.is_empty() {
            return Ok(Vec::new());
        }
        let replay = Replay { results, layout: &layout, reader: &reader };
        let mut closed = match self.closed.take() {
            Some((closed, seen))
                if closed.through_ms <= now.closed_ms && !is_revised(results, seen, closed.through_ms)? =>
            {
                closed
            }
            _ => self.settled.clone(),
        };
        let ended = replay.close(&mut closed, now.closed_ms)?;
        let mut open = closed.clone();
        // Where an instant is still open, the absence of a row means nothing.
        replay.observe(closed.through_ms.saturating_add(1)..=i64::MAX, &mut open, None)?;
        let history_ms = now.newest_ms.saturating_sub(NEWS_MS.max(reader.hold_ms.saturating_mul(NEWS_HOLDS)));
        let news_ms = now.live_ms.max(self.made_ms.saturating_add(1)).max(history_ms);
        let messages = self.teller.tell(ended, &open, reader.hold_ms, news_ms);

        replay.close(
            &mut self.settled,
            now.closed_ms.min(now.newest_ms).saturating_sub(reader.lookback_ms()),
        )?;
        self.teller.forget(self.settled.through_ms.saturating_sub(reader.hold_ms));
        (self.closed_ms, self.open) = (closed.through_ms.min(now.closed_ms), open.open);
        self.closed = Some((closed, results.next_position()));
        Ok(messages)
    }

    /// Begins on other results, or with another rule. What is firing has until its hold to show that it still is.
    fn rebase(&mut self, results: &StreamView, reader: &Reader) {
        let kept = |(key, episode): (&String, &Episode)| {
            (key.clone(), Episode { last_ms: self.closed_ms.max(episode.last_ms), ..*episode })
        };
        self.settled = match self.basis {
            Some(_) if !self.teller.firing.is_empty() => {
                Episodes::new(self.closed_ms, self.teller.firing.iter().map(kept).collect())
            }
            _ => {
                self.made_ms = self.made_ms.max(self.closed_ms);
                Episodes::new(self.made_ms.saturating_sub(reader.lookback_ms()), BTreeMap::new())
            }
        };
        (self.basis, self.closed) = (Some((results.id(), self.alert.rule.clone())), None);
    }
}

/// What `rule` makes of the results of `query`, once that has columns.
pub(super) fn reader(rule: &Rule, query: &Registered, layout: &Layout) -> Result<Option<Reader>> {
    let (shape, language) = {
        let registration = query.registration.lock();
        (registration.shape, registration.definition.language)
    };
    let has_columns = !layout.schema().fields().is_empty();
    has_columns.then(|| Reader::new(rule, layout.schema(), &layout.outline(), shape, language)).transpose()
}

/// Whether a result from `position` on is for a time up to `through_ms`.
fn is_revised(results: &StreamView, position: u64, through_ms: i64) -> Result<bool> {
    let is_old =
        |rows: arrow::array::RecordBatch| times(&rows[TIME]).iter().any(|&time_ms| time_ms <= through_ms);
    Ok(results.rows_from(position).process_results(|mut batches| batches.any(is_old))?)
}

struct Replay<'a> {
    results: &'a StreamView,
    layout: &'a Layout,
    reader: &'a Reader,
}

impl Replay<'_> {
    /// Takes `episodes` up to `through_ms`, and returns those that have fired and ended on the way.
    fn close(&self, episodes: &mut Episodes, through_ms: i64) -> Result<Vec<(String, Episode)>> {
        let mut ended = Vec::new();
        if through_ms > episodes.through_ms {
            self.observe(episodes.through_ms + 1..=through_ms, episodes, Some(&mut ended))?;
            episodes.advance(through_ms, self.reader, &mut ended);
        }
        Ok(ended)
    }

    /// Shows `episodes` the rows of `instants`. Without a place for those that have `ended`, none does.
    fn observe(
        &self,
        instants: RangeInclusive<i64>,
        episodes: &mut Episodes,
        mut ended: Option<&mut Vec<(String, Episode)>>,
    ) -> Result<()> {
        for latest in self.results.latest_revisions(instants).filter_ok(|it| it.revision != BASELINE_REVISION)
        {
            let latest = latest?;
            if let Some(ended) = &mut ended {
                episodes.advance(latest.time_ms.saturating_sub(1), self.reader, ended);
            }
            for (key, score) in self.reader.read(&self.layout.rows(&latest.rows, latest.revision)?)? {
                episodes.observe(key, latest.time_ms, score, self.reader);
            }
        }
        Ok(())
    }
}
