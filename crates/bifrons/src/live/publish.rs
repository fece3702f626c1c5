//! From evaluated rows to stored results: whole instants, numbered, and committed with the query's progress.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use bifrons_engine::{Emission, Instants, Streams};
use bifrons_log::{Commit, Pending, Revision, StreamSpec, StreamView};
use itertools::{Either, EitherOrBoth, Itertools};

use super::compare::{Likeness, same_rows};
use super::planned::Planned;
use super::progress::Progress;
use super::registered::Registered;
use super::results::{Entry, Layout};
use super::rows::{COMMIT_BYTES, Rows};
use super::runner::Run;
use super::shared::Shared;
use super::stored;
use crate::error::{Error, Result};
use crate::records::{self, PROGRESS};

/// Progress without results is stored this rarely. A restart merely repeats that work.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// Up to this many instants are looked up one by one, which does not read the revisions that were replaced.
const FEW_INSTANTS: usize = 16;

/// A query's progress, with the results that lead up to it and are not yet committed.
pub(super) struct Publisher {
    shared: Arc<Shared>,
    query: Arc<Registered>,
    run: Arc<Run>,
    /// The log's count of failed syncs when the progress was read.
    pub rollbacks: u64,
    pub progress: Progress,
    /// Whether the latest instant had rows, once one has been evaluated.
    pub had_rows: Option<bool>,
    layout: Layout,
    likeness: Likeness,
    /// Whether instants that are still open may have results.
    is_early: bool,
    saved: Progress,
    saved_at: Instant,
    draft: Vec<RecordBatch>,
    draft_bytes: usize,
}

impl Publisher {
    pub fn restore(shared: &Arc<Shared>, query: &Arc<Registered>, run: &Arc<Run>) -> Result<Self> {
        let rollbacks = shared.log().health().rollbacks;
        let progress: Progress = records::get(&shared.log().snapshot_unsynced(), PROGRESS, &query.id)?
            .ok_or_else(|| Error::Internal(format!("the query {:?} has no stored progress", query.id)))?;
        Ok(Self {
            shared: Arc::clone(shared),
            query: Arc::clone(query),
            run: Arc::clone(run),
            rollbacks,
            had_rows: None,
            layout: Layout::unknown(),
            likeness: Likeness::default(),
            is_early: false,
            saved: progress.clone(),
            progress,
            saved_at: Instant::now(),
            draft: Vec::new(),
            draft_bytes: 0,
        })
    }

    /// Takes the rows of this plan from now on. If its columns are new, the next commit says so.
    pub fn adopt(&mut self, planned: &Planned, streams: &Streams) {
        (self.layout, self.likeness) = (planned.layout.clone(), planned.likeness);
        self.is_early = planned.plan().emission() == Emission::Early;
        if streams.get(&self.query.results).is_some_and(|stream| *stream.spec() != self.layout.spec) {
            self.draft.push(RecordBatch::new_empty(Arc::clone(&self.layout.spec.schema)));
        }
    }

    /// Numbers results and adds them to the next commit.
    pub fn add(&mut self, rows: &RecordBatch, entries: &[Entry]) -> Result<()> {
        self.add_with(rows, entries, None)
    }

    /// The same for rows that may have `instants` of their own.
    pub fn add_with(
        &mut self,
        rows: &RecordBatch,
        entries: &[Entry],
        instants: Option<Vec<i64>>,
    ) -> Result<()> {
        if !entries.is_empty() {
            let totals = &mut self.progress.totals;
            let stored = self.layout.store(rows, entries, instants, totals.last_seq)?;
            totals.last_seq += entries.len() as u64;
            totals.revisions += entries.iter().filter(|entry| entry.revision > 0).count() as u64;
            self.draft_bytes += stored.get_array_memory_size();
            self.draft.push(stored);
        }
        Ok(())
    }

    /// Adds all `rows` of `instants`, which have closed.
    pub fn add_instants(&mut self, instants: &Instants, rows: Rows, streams: &Streams) -> Result<()> {
        let (known_ms, last_ms) = (self.progress.totals.last_instant_ms, instants.last());
        let last_with_rows_ms = self.add_changes(instants, rows, streams)?;
        self.progress.totals.last_instant_ms = known_ms.max(last_ms);
        if last_ms.is_some() && last_ms >= known_ms {
            self.had_rows = Some(last_with_rows_ms == last_ms);
        }
        Ok(())
    }

    /// Adds the `rows` that `instants` have so far. One that has a result gets a revision if its rows have changed.
    /// Returns the last instant with rows.
    pub fn add_changes(&mut self, instants: &Instants, rows: Rows, streams: &Streams) -> Result<Option<i64>> {
        let ((places, all), known_ms) = (rows.take_by_instant()?, self.progress.totals.last_instant_ms);
        let last_ms = places.last().map(|(instant_ms, _)| *instant_ms);
        let may_be_stored = self.is_early || Some(instants.span().since) <= known_ms;
        let stream = streams.get(&self.query.results).filter(|_| may_be_stored);
        let stored_layout = stream.map(|stream| Layout::of(stream.spec().clone()));
        let mut entries = Vec::new();
        stream.into_iter().flat_map(|stream| latest_revisions(stream, instants)).process_results(
            |stored| {
                for pair in
                    stored.merge_join_by(places, |stored, (instant_ms, _)| stored.time_ms.cmp(instant_ms))
                {
                    let (stored, rows) = match pair {
                        EitherOrBoth::Right((instant_ms, rows)) => {
                            let revision = i64::from(Some(instant_ms) <= known_ms);
                            entries.push(Entry { instant_ms, revision, rows });
                            continue;
                        }
                        EitherOrBoth::Both(stored, (_, rows)) => (stored, rows),
                        EitherOrBoth::Left(stored) => (stored, 0..0),
                    };
                    let before =
                        stored_layout.as_ref().unwrap_or(&self.layout).rows(&stored.rows, stored.revision)?;
                    if !same_rows(&before, &all.slice(rows.start, rows.len()), self.likeness)? {
                        entries.push(Entry {
                            instant_ms: stored.time_ms,
                            revision: stored.revision + 1,
                            rows,
                        });
                    }
                }
                Ok::<_, Error>(())
            },
        )??;
        self.add(&all, &entries)?;
        Ok(last_ms)
    }

    /// Commits and waits for the sync if enough has gathered. The progress must cover all that was added.
    pub async fn commit_if_large(&mut self) -> Result<()> {
        if self.draft_bytes >= COMMIT_BYTES
            && let Some(pending) = self.commit(true).await?
        {
            self.confirm(pending).await?;
            self.show();
        }
        Ok(())
    }

    /// Commits the results with the progress. Progress alone waits for its interval, unless it `is_urgent`.
    pub async fn commit(&mut self, is_urgent: bool) -> Result<Option<Pending>> {
        // The store keeps only those earlier graphs that a stored progress names.
        let has_same_graphs = self.progress.seams.graph_ids() == self.saved.seams.graph_ids();
        let may_wait = !is_urgent && has_same_graphs && self.saved_at.elapsed() < SAVE_INTERVAL;
        if self.draft.is_empty() && (may_wait || self.progress == self.saved) {
            return Ok(None);
        }
        let Registered { id, results, .. } = &*self.query;
        let commit = Commit::new()
            .built_on(self.rollbacks)
            .put(records::key(PROGRESS, id), records::encode(&self.progress));
        let spec = |rows: &RecordBatch| StreamSpec { schema: rows.schema(), ..self.layout.spec.clone() };
        let commit =
            self.draft.drain(..).fold(commit, |commit, rows| commit.append(results, spec(&rows), rows));
        self.draft_bytes = 0;
        self.shared.log().ready().await;
        let pending = self.run.unless_halted(|| self.shared.log().append(commit));
        Ok(Some(pending.ok_or(bifrons_log::Error::Closed)?))
    }

    /// Waits for the sync of the latest commit.
    pub async fn confirm(&mut self, pending: Pending) -> Result<()> {
        pending.await?;
        let results = self.progress.totals.last_seq - self.saved.totals.last_seq;
        self.shared.counters.results.fetch_add(results, Relaxed);
        (self.saved, self.saved_at) = (self.progress.clone(), Instant::now());
        Ok(())
    }

    /// Updates the status, and wakes the readers if there are new results. All must be confirmed.
    pub fn show(&self) {
        let totals = self.progress.totals;
        self.run.unless_halted(|| {
            self.query.view.send_if_modified(|view| {
                std::mem::replace(&mut view.totals, totals).last_seq != totals.last_seq
            })
        });
    }
}

/// The latest revision of each of `instants` that has a result, in order.
fn latest_revisions<'a>(
    stream: &'a StreamView,
    instants: &Instants,
) -> impl Iterator<Item = Result<Revision>> + use<'a> {
    if instants.iter().nth(FEW_INSTANTS).is_none() {
        return Either::Left(
            instants.iter().map(|instant_ms| stored::latest(stream, instant_ms)).flatten_ok(),
        );
    }
    let all = stream.latest_revisions(instants.span().since..=instants.span().last());
    Either::Right(all.filter_ok(|stored| stored.revision >= 0).map(|stored| Ok(stored?)))
}
