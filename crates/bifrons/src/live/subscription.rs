//! Reading results. There is no queue to overflow: a subscription is a position in the log.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use bifrons_log::{Log, POSITION, PartFilter, Revision, SEQ, StreamView};
use futures::Stream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lanes::Lanes;
use super::registered::{Registered, View};
use super::results::{Layout, QueryResult, integers, runs};
use super::shared::Shared;
use super::stored;
use crate::error::{Error, Result};
use crate::records;
use crate::runtime::RUNTIME;

/// A reader that is further behind than this reads on another thread, since it may have to wait for the disk.
const NEAR_ROWS_MAX: u64 = 4096;

/// The results of one query in order of `seq`, each whole and once, however slowly they are read.
pub struct Subscription {
    log: Log,
    errands: Arc<Lanes>,
    closing: CancellationToken,
    query: Arc<Registered>,
    view: watch::Receiver<View>,
    after: u64,
    /// Where the results after those that are `ready` begin, once that has been looked up.
    position: Option<u64>,
    ready: VecDeque<QueryResult>,
    ends_when_stopped: bool,
}

impl Subscription {
    pub(super) fn new(shared: &Shared, query: Arc<Registered>, after: u64) -> Self {
        Self {
            log: shared.log().clone(),
            errands: Arc::clone(&shared.errands),
            closing: shared.closing.clone(),
            view: query.view.subscribe(),
            query,
            after,
            position: None,
            ready: VecDeque::new(),
            ends_when_stopped: false,
        }
    }

    /// Has [`Self::next`] also end once the query is not running and all its results are read.
    #[must_use]
    pub fn until_stopped(self) -> Self {
        Self { ends_when_stopped: true, ..self }
    }

    /// Waits for the next result. `None` means that the query was removed, or that live operation has ended.
    ///
    /// Dropping the future loses no result.
    pub async fn next(&mut self) -> Option<Result<QueryResult>> {
        loop {
            let is_running = self.view.borrow_and_update().state.is_running();
            if let Some(result) = self.next_stored().await {
                return Some(result);
            }
            if self.has_ended() || self.ends_when_stopped && !is_running {
                return None;
            }
            self.closing.run_until_cancelled(self.view.changed()).await?.ok()?;
        }
    }

    /// The next result if it is stored already.
    pub async fn next_stored(&mut self) -> Option<Result<QueryResult>> {
        while !self.has_ended() {
            if let Some(result) = self.ready.pop_front() {
                return Some(Ok(result));
            }
            let stream = self.query.results_in(&self.log.snapshot())?;
            let behind = self.position.map_or(u64::MAX, |position| stream.next_position() - position);
            let (query, position, after) = (Arc::clone(&self.query), self.position, self.after);
            let read =
                move || read(&query, &stream, position.map_or_else(|| seek(&stream, after), Ok)?, after);
            let outcome = match behind {
                0 => break,
                1..=NEAR_ROWS_MAX => read(),
                _ => self.elsewhere(read).await,
            };
            match outcome {
                Ok((results, position)) => (self.ready, self.position) = (results, Some(position)),
                Err(error) => return Some(Err(error)),
            }
        }
        None
    }

    /// The rows that a revision replaces, or `None` if its instant had no result before.
    pub async fn replaced(&self, result: &QueryResult) -> Result<Option<RecordBatch>> {
        Ok(self.before(result, result.revision.saturating_sub(1)).await?.pop())
    }

    /// The rows of all earlier results for the instant of `result`, the oldest first.
    pub async fn earlier(&self, result: &QueryResult) -> Result<Vec<RecordBatch>> {
        self.before(result, 0).await
    }

    async fn before(&self, result: &QueryResult, first_revision: u64) -> Result<Vec<RecordBatch>> {
        let stream = self.query.results_in(&self.log.snapshot());
        let Some(stream) = stream.filter(|_| result.revision > 0) else { return Ok(Vec::new()) };
        let (instant_ms, wanted) =
            (result.window_end, first_revision.cast_signed()..=result.revision.cast_signed() - 1);
        self.elsewhere(move || {
            let layout = Layout::of(stream.spec().clone());
            let rows = |Revision { rows, revision, .. }| layout.rows(&rows, revision);
            stored::revisions(&stream, instant_ms, wanted)?.into_iter().map(rows).collect()
        })
        .await
    }

    /// What [`Self::next`] gives, up to and including the first error.
    pub fn into_stream(self) -> impl Stream<Item = Result<QueryResult>> + Send + Unpin {
        Box::pin(futures::stream::unfold(Some(self), async |subscription| {
            let mut subscription = subscription?;
            let result = subscription.next().await?;
            let rest = result.is_ok().then_some(subscription);
            Some((result, rest))
        }))
    }

    async fn elsewhere<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let errands = Arc::clone(&self.errands);
        RUNTIME.spawn(async move { errands.run(false, read).await }).await?
    }

    fn has_ended(&self) -> bool {
        self.closing.is_cancelled() || self.view.borrow().is_removed
    }
}

/// A position that no result after `seq` precedes, and not many others follow.
pub(super) fn seek(stream: &StreamView, seq: u64) -> Result<u64> {
    let mut parts = stream.parts(&PartFilter::default());
    parts.sort_by_key(bifrons_log::Part::position_span);
    // `seq` never falls as the position rises, so the parts are also in order of their least `seq`.
    let (mut position, mut rest) = (0, &parts[..]);
    while let Some(middle) = rest.get(rest.len() / 2) {
        let least = arrow::compute::min(middle.read(SEQ)?.as_primitive::<Int64Type>());
        if least.is_some_and(|least| least.cast_unsigned() <= seq) {
            (position, rest) = (middle.position_span().0, &rest[rest.len() / 2 + 1..]);
        } else {
            rest = &rest[..rest.len() / 2];
        }
    }
    Ok(position)
}

/// Some whole results from `position` on, less those up to `after`, and the position that follows them.
fn read(
    query: &Registered,
    stream: &StreamView,
    position: u64,
    after: u64,
) -> Result<(VecDeque<QueryResult>, u64)> {
    let (mut results, mut open) = (VecDeque::new(), Vec::<RecordBatch>::new());
    let layout = Layout::of(stream.spec().clone());
    let mut close = |open: &mut Vec<RecordBatch>| {
        if let Some(first) = open.first().filter(|first| integers(first, SEQ)[0].cast_unsigned() > after) {
            let rows =
                if open.len() == 1 { first.clone() } else { concat_batches(first.schema_ref(), &*open)? };
            results.push_back(layout.result(rows, query.origin)?);
        }
        open.clear();
        Ok::<_, Error>(())
    };
    for batch in stream.rows_from(position) {
        let (batch, mut resume_at) = (batch?, None);
        let positions = integers(&batch, POSITION);
        for (seq, rows) in runs(integers(&batch, SEQ)) {
            if open.first().is_some_and(|first| integers(first, SEQ)[0] != seq) {
                close(&mut open)?;
                resume_at = Some(positions[rows.start].cast_unsigned());
            }
            open.push(batch.slice(rows.start, rows.len()));
        }
        // The last result may go on in the next batch.
        let is_last = positions.last().is_some_and(|last| last.cast_unsigned() + 1 == stream.next_position());
        if let Some(position) = resume_at.filter(|_| !is_last) {
            return Ok((results, position));
        }
    }
    close(&mut open)?;
    Ok((results, stream.next_position()))
}

impl Shared {
    pub(super) fn cursor(&self, id: &str, name: &str) -> Result<Option<u64>> {
        self.query(id)?;
        records::get(&self.log().snapshot(), &records::cursors(id), name)
    }

    pub(super) async fn save_cursor(&self, id: &str, name: &str, seq: Option<u64>) -> Result<()> {
        let key = records::key(&records::cursors(id), name);
        let commit = records::set(key, seq.as_ref().map(records::encode));
        self.log().ready().await;
        let pending = {
            let _not_removed_meanwhile = self.names.lock(id).await;
            self.query(id)?;
            self.log().append(commit)
        };
        Ok(pending.await.map(drop)?)
    }
}
