//! Checkpoints: how rows leave the write-ahead log, and how segments are replaced.
//!
//! A checkpoint starts a new file of the write-ahead log, rewrites the state as of that moment, publishes the
//! result as a manifest, and only then shows it. Commits go on meanwhile. A failure or a crash at any step
//! leaves the previous manifest and its write-ahead log in force.
//!
//! Only a checkpoint takes commits to a bucket, so there one is also due at an interval.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::columns;
use crate::error::{Error, Result};
use crate::layout::PART_ROWS_MAX;
use crate::ledger::Ledger;
use crate::rewrite::{Rewrite, plan_merges};
use crate::segment::Segment;
use crate::snapshot::Snapshot;
use crate::stream::StreamView;
use crate::writer::Writer;

/// How long the background waits before it retries a failed checkpoint, or looks for files to remove.
const PAUSE: Duration = Duration::from_millis(500);

/// What a checkpoint does beyond the usual.
#[derive(Default)]
pub(crate) struct Request {
    /// Flush small tails too.
    pub flushes_all: bool,
    /// Merge whatever fits in one segment.
    pub compacts_all: bool,
    /// For each stream, the time before which its events go.
    pub horizons_ms: BTreeMap<String, i64>,
}

impl Writer {
    /// The background thread that flushes and compacts.
    pub(crate) fn run_checkpoints(&self) {
        thread::scope(|scope| {
            let (mut merger, mut has_changed) = (None, true);
            while let Some(is_due) = self.pause() {
                let mut ledger = self.ledger.lock();
                if is_due {
                    // If this thread died, appends would wait for it for ever.
                    let flush = AssertUnwindSafe(|| self.checkpoint(&mut ledger, &Request::default(), None));
                    let result =
                        catch_unwind(flush).unwrap_or_else(|_| Err(Error::internal("a flush panicked")));
                    self.report_flush(result.err());
                } else if ledger.has_retired() {
                    self.sweep(&mut ledger);
                }
                self.confirm_tenure(&mut ledger);
                has_changed |= is_due;
                let is_idle = merger.as_ref().is_none_or(ScopedJoinHandle::is_finished);
                if is_idle && std::mem::take(&mut has_changed) && self.is_merge_due(&ledger.unreadable) {
                    merger = Some(scope.spawn(|| match self.merge_series(false) {
                        Ok(()) | Err(Error::Closed) => {}
                        Err(error) => tracing::warn!("cannot compact metrics: {error}"),
                    }));
                }
            }
        });
    }

    /// Waits briefly for a checkpoint to be due, and says whether one is. `None` means that the log is closed.
    fn pause(&self) -> Option<bool> {
        let mut queue = self.queue.lock();
        if !queue.is_closed && (!self.is_checkpoint_due(&queue) || queue.flush_error.is_some()) {
            let until_due = queue.publish_at.and_then(|time| time.checked_duration_since(Instant::now()));
            self.checkpoint_due.wait_for(&mut queue, until_due.map_or(PAUSE, |time| time.min(PAUSE)));
        }
        (!queue.is_closed).then(|| self.is_checkpoint_due(&queue))
    }

    /// Has an idle writer find out that it is fenced off, before it acknowledges more. A busy one does as it publishes.
    fn confirm_tenure(&self, ledger: &mut Ledger) {
        let is_idle = self.queue.lock().unflushed_bytes == 0 && self.check_fence().is_ok();
        if let Some(tenure) = ledger.tenure.as_mut().filter(|_| is_idle)
            && let Err(error) = tenure.confirm(self.options.bucket.publish_interval)
        {
            self.note_fence(&error);
        }
    }

    fn report_flush(&self, error: Option<Error>) {
        let mut queue = self.queue.lock();
        if let (Some(error), None) = (&error, &queue.flush_error) {
            tracing::error!("cannot flush the log, and will keep trying: {error}");
        }
        queue.wants_checkpoint |= error.is_some();
        queue.flush_error = error;
        self.announce_room();
    }

    fn sweep(&self, ledger: &mut Ledger) {
        if let Err(error) = ledger.sweep(&self.store.files) {
            tracing::warn!("cannot remove old files: {error}");
        }
    }

    /// `merged` is a rewrite that is written already.
    pub(crate) fn checkpoint(
        &self,
        ledger: &mut Ledger,
        request: &Request,
        merged: Option<Rewrite<'_>>,
    ) -> Result<()> {
        self.check_fence()?;
        let (before, first_wal, covered_bytes) = {
            let mut wal = self.wal.lock();
            let mut queue = self.queue.lock();
            queue.wants_checkpoint = false;
            queue.publish_at =
                queue.publish_at.map(|_| Instant::now() + self.options.bucket.publish_interval);
            drop(queue);
            self.sync_queue(&mut wal);
            let first_wal = wal.as_mut().map_or(Ok(0), |wal| wal.rotate(&self.store.files))?;
            let queue = self.queue.lock();
            (self.synced.borrow().clone(), first_wal, queue.unflushed_bytes - queue.unsynced_bytes)
        };
        ledger.retire_dropped();
        if ledger.has_retired() {
            self.sweep(ledger);
        }
        let mut rewrites = self.rewrite(&before, request, &mut ledger.unreadable)?;
        rewrites.extend(merged);
        let rewritten = |mut state: Snapshot| {
            rewrites.iter().try_for_each(|rewrite| rewrite.apply(&mut state)).map(|()| state)
        };
        ledger
            .publish(&self.store, &rewritten(before.clone())?, first_wal)
            .inspect_err(|error| self.note_fence(error))?;
        {
            // No sync is under way while this is held, so there are only these two states to change.
            let _wal = self.wal.lock();
            let mut queue = self.queue.lock();
            let synced = rewritten(self.synced.borrow().clone())?;
            queue.head =
                if queue.waiters.is_empty() { synced.clone() } else { rewritten(queue.head.clone())? };
            self.synced.send_replace(synced);
            queue.unflushed_bytes -= covered_bytes;
            queue.flush_error = None;
            self.announce_room();
        }
        drop(rewrites);
        drop(before);
        self.sweep(ledger);
        Ok(())
    }

    fn rewrite<'a>(
        &'a self,
        state: &'a Snapshot,
        request: &Request,
        unreadable: &mut HashSet<u64>,
    ) -> Result<Vec<Rewrite<'a>>> {
        let carried = if request.flushes_all { HashSet::default() } else { self.small_tails(state)? };
        // Background compaction does about one segment's work at a time, so that the next flush is not late.
        let mut merge_rows_left = if request.compacts_all { usize::MAX } else { self.options.segment_rows };
        let mut rewrites = Vec::new();
        for stream in state.streams() {
            let mut rewrite = Rewrite::new(&self.store, stream, self.options.segment_rows);
            match request.horizons_ms.get(stream.name()) {
                Some(&horizon_ms) => rewrite.expire(horizon_ms)?,
                None if stream.shape.has_series() => {}
                None => self.compact(stream, &mut rewrite, request, &mut merge_rows_left, unreadable)?,
            }
            if !carried.contains(&stream.id()) {
                rewrite.flush()?;
            }
            rewrites.extend(Some(rewrite).filter(|rewrite| !rewrite.is_empty()));
        }
        Ok(rewrites)
    }

    fn compact(
        &self,
        stream: &StreamView,
        rewrite: &mut Rewrite<'_>,
        request: &Request,
        rows_left: &mut usize,
        unreadable: &mut HashSet<u64>,
    ) -> Result<()> {
        let segments = &stream.segments.list;
        for group in plan_merges(segments, self.options.segment_rows, request.compacts_all, unreadable) {
            if *rows_left == 0 {
                self.queue.lock().wants_checkpoint = true;
                break;
            }
            let group = &segments[group];
            // However few its rows, a merge pays for a sync.
            let rows = group.iter().map(|segment| segment.summary.rows).sum::<usize>();
            *rows_left = rows_left.saturating_sub(rows.max(self.options.segment_rows / 32));
            match rewrite.merge(group) {
                Ok(()) => {}
                Err(error) if request.compacts_all => return Err(error),
                // Compaction is optional, and must not keep a flush or a deletion from happening.
                Err(error) => {
                    tracing::warn!("cannot compact stream {:?}: {error}", stream.name());
                    self.note_damage(&error, group, unreadable);
                }
            }
        }
        Ok(())
    }

    /// Keeps compaction away from the segment of `group` that `error` blames, if any.
    pub(crate) fn note_damage(&self, error: &Error, group: &[Arc<Segment>], unreadable: &mut HashSet<u64>) {
        if let Error::Damaged { path, .. } = error {
            let files = group.iter().filter_map(|segment| segment.file());
            unreadable.extend(files.filter(|file| file.path() == *path).map(|file| file.number));
            self.queue.lock().damage = Some(error.clone());
        }
    }

    /// The streams whose tails go into the manifest rather than into segments. Otherwise one busy stream would
    /// make each of a thousand quiet ones write and sync a tiny file at every checkpoint.
    fn small_tails(&self, state: &Snapshot) -> Result<HashSet<u64>> {
        let mut sizes = Vec::new();
        for stream in state.streams() {
            if stream.tail.iter().map(|part| part.rows()).sum::<usize>() < PART_ROWS_MAX / 2 {
                let bytes = stream.tail.iter().map(|part| Ok(columns::memory_bytes(&part.read_all()?)));
                sizes.push((bytes.sum::<Result<usize>>()?, stream.id()));
            }
        }
        sizes.sort_unstable();
        // A bucket's manifest is written far more often.
        let (mut total_bytes, share) = (0, if self.is_in_bucket { 32 } else { 4 });
        let fitting = sizes.into_iter().take_while(|(bytes, _)| {
            total_bytes += bytes;
            total_bytes <= self.options.flush_bytes / share
        });
        Ok(fitting.map(|(_, id)| id).collect())
    }
}
