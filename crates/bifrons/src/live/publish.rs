//! From evaluated rows to stored results: whole instants, numbered, and committed with the query's progress.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use bifrons_engine::{Instants, Streams};
use bifrons_log::{Commit, Pending};
use itertools::{EitherOrBoth, Itertools};

use super::compare::same_rows;
use super::progress::Progress;
use super::records::{self, PROGRESS};
use super::registered::Registered;
use super::results::{BASELINE_REVISION, Entry, is_variable, runs};
use super::runner::Run;
use super::shared::Shared;
use crate::error::{Error, Result};

/// The most that the rows of one instant may take. They are one commit, and one message to a reader.
pub(super) const RESULT_BYTES_MAX: usize = 256 << 20;
/// A long evaluation commits whenever it has this much.
pub(super) const COMMIT_BYTES: usize = 4 << 20;
/// What the columns beside the variables take for each row.
const ROW_BYTES: usize = 32;
/// Progress without results is stored this rarely. A restart merely repeats that work.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn too_large() -> Error {
    let limit = RESULT_BYTES_MAX >> 20;
    Error::Invalid(format!(
        "the rows of one instant exceed {limit} MiB; narrow the query, or run it as a backtest"
    ))
}

/// Each instant that has rows, with their place in a batch.
pub(super) type Places = Vec<(i64, Range<usize>)>;

/// Rows of a plan, in the order of their instants.
pub(super) struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    pub bytes: usize,
}

impl Rows {
    pub fn new(schema: &SchemaRef) -> Self {
        Self { schema: Arc::clone(schema), batches: Vec::new(), bytes: 0 }
    }

    /// The rows of one instant, from the columns of its variables.
    pub fn at(schema: &SchemaRef, instant_ms: i64, variables: &RecordBatch) -> Result<Self> {
        let instants = TimestampMillisecondArray::from_value(instant_ms, variables.num_rows());
        let instants: ArrayRef = Arc::new(instants.with_data_type(schema.field(0).data_type().clone()));
        let mut rows = Self::new(schema);
        rows.push(RecordBatch::try_new(Arc::clone(schema), [&[instants], variables.columns()].concat())?);
        Ok(rows)
    }

    pub fn push(&mut self, batch: RecordBatch) {
        for column in batch.columns().iter().filter_map(|column| column.as_string_opt::<i32>()) {
            let offsets = column.value_offsets();
            self.bytes += (offsets[batch.num_rows()] - offsets[0]) as usize + size_of_val(offsets);
        }
        self.bytes += ROW_BYTES * batch.num_rows();
        self.batches.push(batch);
    }

    /// Pushes `batch`. If that makes enough for a commit, this also splits off the instants that are whole, and
    /// gives the time before which they lie.
    pub fn push_and_split(&mut self, batch: RecordBatch) -> Option<(Self, i64)> {
        let times = instants(&batch);
        let last_ms = *times.last()?;
        let first_ms = self.batches.first().map_or(times[0], |first| instants(first)[0]);
        if self.bytes < COMMIT_BYTES || first_ms == last_ms {
            self.push(batch);
            return None;
        }
        let mut whole = Self::new(&self.schema);
        let all = std::mem::replace(self, Self::new(&whole.schema));
        for batch in all.batches.into_iter().chain([batch]) {
            let cut = instants(&batch).partition_point(|&time| time < last_ms);
            for (side, rows) in [(&mut whole, 0..cut), (&mut *self, cut..batch.num_rows())] {
                if !rows.is_empty() {
                    side.push(batch.slice(rows.start, rows.len()));
                }
            }
        }
        Some((whole, last_ms))
    }

    /// The instants, unless the plan has none, and the columns of the variables.
    pub fn take(self) -> Result<(Places, RecordBatch)> {
        let all = concat_batches(&self.schema, &self.batches)?;
        let variables = self.schema.fields().iter().positions(|field| is_variable(field)).collect_vec();
        Ok((runs(instants(&all)).collect(), all.project(&variables)?))
    }
}

fn instants(batch: &RecordBatch) -> &[i64] {
    let times =
        batch.columns().first().and_then(|first| first.as_primitive_opt::<TimestampMillisecondType>());
    times.map_or(&[], |times| times.values())
}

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
            saved: progress.clone(),
            progress,
            saved_at: Instant::now(),
            draft: Vec::new(),
            draft_bytes: 0,
        })
    }

    /// Numbers results and adds them to the next commit.
    pub fn add(&mut self, variables: &RecordBatch, entries: &[Entry]) -> Result<()> {
        if !entries.is_empty() {
            let totals = &mut self.progress.totals;
            let stored = self.query.layout.store(variables, entries, totals.last_seq)?;
            totals.last_seq += entries.len() as u64;
            totals.revisions += entries.iter().filter(|entry| entry.revision > 0).count() as u64;
            self.draft_bytes += stored.get_array_memory_size();
            self.draft.push(stored);
        }
        Ok(())
    }

    /// Adds all `rows` of `instants`. Those that were evaluated before give a revision where they have changed.
    pub fn add_instants(
        &mut self,
        instants: &Instants,
        rows: Rows,
        streams: &Streams,
        is_ordered: bool,
    ) -> Result<()> {
        let ((places, variables), span) = (rows.take()?, instants.span());
        let has_rows = places.last().is_some_and(|(instant_ms, _)| Some(*instant_ms) == instants.last());
        let known_ms = self.progress.totals.last_instant_ms;
        let stored =
            streams.get(&self.query.results).zip(known_ms).filter(|(_, known_ms)| span.since <= *known_ms);
        let stored =
            stored.into_iter().flat_map(|(stream, _)| stream.latest_revisions(span.since..=span.last()));
        let mut entries = Vec::new();
        stored.process_results(|stored| {
            let stored = stored.filter(|stored| stored.revision != BASELINE_REVISION);
            for pair in stored.merge_join_by(places, |stored, (instant_ms, _)| stored.time_ms.cmp(instant_ms))
            {
                let (stored, rows) = match pair {
                    EitherOrBoth::Right((instant_ms, rows)) => {
                        entries.push(Entry {
                            instant_ms,
                            revision: i64::from(Some(instant_ms) <= known_ms),
                            rows,
                        });
                        continue;
                    }
                    EitherOrBoth::Both(stored, (_, rows)) => (stored, rows),
                    EitherOrBoth::Left(stored) => (stored, 0..0),
                };
                let before = self.query.layout.variables(&stored.rows, stored.revision)?;
                if !same_rows(&before, &variables.slice(rows.start, rows.len()), is_ordered) {
                    entries.push(Entry { instant_ms: stored.time_ms, revision: stored.revision + 1, rows });
                }
            }
            Ok::<_, Error>(())
        })??;
        self.progress.totals.last_instant_ms = known_ms.max(instants.last());
        if instants.last().is_some() && instants.last() >= known_ms {
            self.had_rows = Some(has_rows);
        }
        self.add(&variables, &entries)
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
        let may_wait = !is_urgent && self.saved_at.elapsed() < SAVE_INTERVAL;
        if self.draft.is_empty() && (may_wait || self.progress == self.saved) {
            return Ok(None);
        }
        let Registered { id, results, layout, .. } = &*self.query;
        let commit = Commit::new()
            .built_on(self.rollbacks)
            .put(records::key(PROGRESS, id), records::encode(&self.progress));
        let commit = self
            .draft
            .drain(..)
            .fold(commit, |commit, rows| commit.append(results, layout.spec.clone(), rows));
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
