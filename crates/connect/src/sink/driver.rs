//! Sends the results of one query to one [`Outlet`](super::Outlet). It knows no protocol.
//!
//! The log is the queue: while the destination is down, the sink holds one batch and its cursor stays put, which
//! keeps the later results from retention. The cursor follows what has been acknowledged, and no message waits for it.
//!
//! A result leaves only once the store's bucket has it. Otherwise a takeover would give its `seq`, and so its keys, to
//! another result, which the target would drop as a repeat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons::live::{Live, QueryResult, Reject, Subscription};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::changes::registration;
use super::handover::Marker;
use super::{Differ, Heading, Sink};
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::{Error, Result, internal};
use crate::status::SinkStatus;

/// The least time between two saves of a cursor, each of which takes a sync that events would have to wait for.
const SAVE_PAUSE: Duration = Duration::from_millis(100);

/// How long an outlet that is pipelined may take further results before it must have all acknowledged.
const BATCH_TIME_MAX: Duration = Duration::from_secs(1);

/// Starts a sink, whose query need not be registered yet, and gives its status.
pub(crate) fn start(context: &Context, sink: Sink) -> Arc<Mutex<SinkStatus>> {
    let status = Arc::new(Mutex::new(sink.status.clone()));
    let driver = Driver {
        context: context.clone(),
        sink,
        status: Arc::clone(&status),
        backoff: Backoff::default(),
        is_stuck: false,
        sendable_seq: 0,
    };
    context.spawn(driver.run());
    status
}

/// Returns once the bucket has the results that a query has so far, and gives the `seq` of the last.
async fn publish(live: &Live, query: &str) -> Result<u64> {
    let (last_seq, store) = (live.query(query)?.last_seq, live.store().clone());
    tokio::task::spawn_blocking(move || store.publish()).await.map_err(internal)??;
    Ok(last_seq)
}

struct Driver {
    context: Context,
    sink: Sink,
    status: Arc<Mutex<SinkStatus>>,
    backoff: Backoff,
    /// Whether the next result could not be made into messages, which a working connection does not mend.
    is_stuck: bool,
    /// The last result that may leave. A later one must first be in the bucket.
    sendable_seq: u64,
}

impl Driver {
    async fn run(mut self) {
        let mut queries = self.context.live.watch_queries();
        while !self.context.closing.is_cancelled() {
            queries.mark_unchanged();
            match self.follow().await {
                Ok(()) | Err(Error::Engine(bifrons::Error::NotFound(_))) => {
                    let waiting =
                        format!("waiting for the query \"{}\" to be registered", self.sink.status.query);
                    self.status.lock().error = Some(waiting);
                    self.context.closing.run_until_cancelled(queries.changed()).await;
                }
                Err(error) => self.fail(&error).await,
            }
        }
        self.sink.outlet.close().await;
    }

    /// Follows one registration of the query, until it is removed or the connectors close.
    async fn follow(&mut self) -> Result<()> {
        let (live, status) = (self.context.live.clone(), Arc::clone(&self.status));
        let (id, cursor) = (self.sink.status.query.clone(), self.sink.cursor.clone());
        let partition = self.context.assignment.as_ref().map(|assignment| assignment.partition);
        let (query, closing) = (live.query(&id)?, self.context.closing.clone());
        let (registered_at_ms, registration) = (query.registered_at_ms, registration(&query, partition));
        let seq = live.cursor(&id, &cursor)?.unwrap_or(0);
        let save = async |seq| -> Result<()> {
            // A query that was registered anew meanwhile counts its results from 1 again.
            if live.query(&id)?.registered_at_ms == registered_at_ms {
                live.save_cursor(&id, &cursor, Some(seq)).await?;
                status.lock().seq = seq;
            }
            Ok(())
        };
        save(seq).await?;
        self.sendable_seq = if live.store().writes_to_bucket() { 0 } else { u64::MAX };
        let marker = partition.and_then(|_| Marker::of(&live, &self.sink));
        if let Some(marker) = &marker {
            let resume = marker.resume(&mut *self.sink.outlet, registration, seq);
            let Some(()) = closing.run_until_cancelled(resume).await.transpose()? else { return Ok(()) };
        }
        let mark = OptionFuture::from(marker.as_ref().map(Marker::keep_up));
        let ((deliver, mut delivered), ended) = (watch::channel(seq), CancellationToken::new());
        let send = async {
            let _ending = ended.drop_guard_ref();
            self.send(live.subscribe(&id, seq)?, registration, deliver).await
        };
        let keep = async {
            while delivered.changed().await.is_ok() {
                let seq = *delivered.borrow_and_update();
                // The next save makes up for one that fails, and a restart before that only repeats messages.
                if let Err(error) = save(seq).await {
                    tracing::debug!("cannot save the cursor {cursor}: {error}");
                }
                ended.run_until_cancelled(tokio::time::sleep(SAVE_PAUSE)).await;
            }
        };
        tokio::join!(send, keep, ended.run_until_cancelled(mark)).0
    }

    async fn send(
        &mut self,
        mut results: Subscription,
        registration: u64,
        delivered: watch::Sender<u64>,
    ) -> Result<()> {
        let (mut differ, mut reminder) = (None, Instant::now());
        while self.flush().await {
            let period = self.sink.outlet.reminder_period();
            let first = tokio::select! {
                biased;
                () = self.context.closing.cancelled() => break,
                result = results.next() => result,
                () = tokio::time::sleep_until(reminder.into()), if period.is_some() => {
                    reminder = Instant::now() + period.unwrap_or_default();
                    self.sink.outlet.remind(&self.context.live, &self.sink.status.query);
                    continue;
                }
                error = self.sink.outlet.idle() => {
                    self.fail(&error).await;
                    continue;
                }
            };
            let Some(first) = first.transpose()? else { break };
            if !self.make_sendable(first.seq).await {
                break;
            }
            // The key of a query is known only once it has compiled, which a result proves.
            let differ = match &mut differ {
                Some(differ) => differ,
                none => {
                    let query = self.context.live.query(&self.sink.status.query)?;
                    self.sink.outlet.check(&query).inspect_err(|_| self.is_stuck = true)?;
                    none.insert(Differ::of_query(&query, registration, self.sink.revisions.clone()))
                }
            };
            let (mut rows, mut seq) = (0, *delivered.borrow());
            // What precedes a result that cannot be sent is still delivered, or each try would repeat it.
            let gathered = self.gather(differ, first, &mut results, (&mut rows, &mut seq)).await;
            self.is_stuck = gathered.is_err();
            if !self.flush().await {
                break;
            }
            self.status.lock().messages += rows as u64;
            delivered.send_replace(seq);
            gathered?;
        }
        Ok(())
    }

    /// Gives the outlet `first` and the results that follow it closely, and notes how far it has come.
    async fn gather(
        &mut self,
        differ: &Differ,
        first: QueryResult,
        results: &mut Subscription,
        (rows, seq): (&mut usize, &mut u64),
    ) -> Result<()> {
        let (outlet, began, mut next) = (&mut self.sink.outlet, Instant::now(), Some(first));
        while let Some(result) = next {
            // A baseline's rows are not those of the query.
            if !result.is_baseline {
                let earlier = differ.earlier(&result, results).await?;
                for changes in differ.changes(Heading::of(&result), &result.rows, &earlier)? {
                    outlet.take(&changes)?;
                    *rows += changes.len();
                }
            }
            *seq = result.seq;
            if *rows >= outlet.batch_rows() || began.elapsed() > BATCH_TIME_MAX || *seq >= self.sendable_seq {
                break;
            }
            next = results.next_stored().await.transpose()?;
            if next.is_none() && outlet.is_pipelined() {
                tokio::select! {
                    biased;
                    // The caller's flush meets an error again, and reports it.
                    _ = outlet.flush() => {}
                    result = results.next() => next = result.transpose()?,
                }
            }
        }
        Ok(())
    }

    /// Waits until the result `seq` may leave, however long that takes. Gives up only when the connectors close.
    async fn make_sendable(&mut self, seq: u64) -> bool {
        while seq > self.sendable_seq && !self.context.closing.is_cancelled() {
            match publish(&self.context.live, &self.sink.status.query).await {
                Ok(last_seq) => self.sendable_seq = last_seq.max(seq),
                Err(error) => self.fail(&error).await,
            }
        }
        seq <= self.sendable_seq
    }

    /// Delivers what is queued, however long that takes. Gives up only when the connectors close.
    async fn flush(&mut self) -> bool {
        while let Err(error) = self.sink.outlet.flush().await {
            match self.sink.outlet.take_refused() {
                Some(bytes) => self.reject(&Reject { reason: error.to_string(), bytes }).await,
                None => self.fail(&error).await,
            }
            if self.context.closing.is_cancelled() {
                return false;
            }
        }
        let mut status = self.status.lock();
        if self.is_stuck {
            return true;
        }
        if !status.is_connected {
            tracing::info!("the sink \"{}\" sends the results of \"{}\"", status.name, status.query);
        }
        (status.is_connected, status.error) = (true, None);
        true
    }

    /// Stores a message that will never be taken, however long that takes. Gives up only when the connectors close.
    async fn reject(&mut self, reject: &Reject) {
        let SinkStatus { name, query, .. } = self.sink.status.clone();
        tracing::warn!("a message of the sink \"{name}\" goes to the rejects: {}", reject.reason);
        while let Err(error) = self.context.live.reject(&query, &self.sink.cursor, reject).await {
            self.fail(&error.into()).await;
            if self.context.closing.is_cancelled() {
                break;
            }
        }
    }

    async fn fail(&mut self, error: &Error) {
        {
            let (mut status, text) = (self.status.lock(), Some(error.to_string()));
            if status.error != text {
                tracing::warn!(
                    "the results of \"{}\" wait for the sink \"{}\": {error}",
                    status.query,
                    status.name
                );
            }
            (status.is_connected, status.error) = (false, text);
        }
        self.context.closing.run_until_cancelled(self.backoff.wait()).await;
    }
}
