//! Sends the results of one query to one [`Destination`]. It knows no protocol.
//!
//! The log is the queue: while the destination is down, the sink holds one batch and its cursor stays put, which
//! keeps the later results from retention. The cursor is saved after the batch is acknowledged.

mod changes;

use std::sync::Arc;

use bifrons::live::{QueryResult, Subscription};
use parking_lot::Mutex;

use self::changes::Changes;
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::destination::Destination;
use crate::error::{Error, Result};
use crate::status::SinkStatus;

/// A batch takes no further result once it has this many messages.
const BATCH_MESSAGES: usize = 4096;

/// Starts a sink for `status.query`, which need not be registered yet, and gives its status.
pub(crate) fn start(
    context: &Context,
    cursor: String,
    status: SinkStatus,
    destination: impl Destination + 'static,
) -> Arc<Mutex<SinkStatus>> {
    let (query, status) = (status.query.clone(), Arc::new(Mutex::new(status)));
    let backoff = Backoff::default();
    let sink =
        Sink { context: context.clone(), query, cursor, destination, status: Arc::clone(&status), backoff };
    context.spawn(sink.run());
    status
}

struct Sink<D> {
    context: Context,
    query: String,
    cursor: String,
    destination: D,
    status: Arc<Mutex<SinkStatus>>,
    backoff: Backoff,
}

impl<D: Destination> Sink<D> {
    async fn run(mut self) {
        let mut queries = self.context.live.watch_queries();
        while !self.context.closing.is_cancelled() {
            queries.mark_unchanged();
            match self.follow().await {
                Ok(()) | Err(Error::Engine(bifrons::Error::NotFound(_))) => {
                    let waiting = format!("waiting for the query \"{}\" to be registered", self.query);
                    self.status.lock().error = Some(waiting);
                    self.context.closing.run_until_cancelled(queries.changed()).await;
                }
                Err(error) => self.fail(&error).await,
            }
        }
        self.destination.close().await;
    }

    /// Follows one registration of the query, until it is removed or the connectors close.
    async fn follow(&mut self) -> Result<()> {
        let live = self.context.live.clone();
        let registered_at_ms = live.query(&self.query)?.registered_at_ms;
        let changes = Changes::new(&self.query, registered_at_ms);
        let seq = live.cursor(&self.query, &self.cursor)?.unwrap_or(0);
        self.save(seq).await?;
        let mut results = live.subscribe(&self.query, seq)?;
        while self.flush().await {
            let first = tokio::select! {
                biased;
                () = self.context.closing.cancelled() => break,
                result = results.next() => result,
                error = self.destination.idle() => {
                    self.fail(&error).await;
                    continue;
                }
            };
            let Some(first) = first.transpose()? else { break };
            let (messages, seq) = gather(&changes, first, &mut results).await?;
            let count = messages.len() as u64;
            self.destination.push(messages);
            // A query that was registered anew meanwhile counts its results from 1 again.
            if !self.flush().await || live.query(&self.query)?.registered_at_ms != registered_at_ms {
                break;
            }
            self.status.lock().messages += count;
            self.save(seq).await?;
        }
        Ok(())
    }

    async fn save(&mut self, seq: u64) -> Result<()> {
        self.context.live.save_cursor(&self.query, &self.cursor, Some(seq)).await?;
        self.status.lock().seq = seq;
        Ok(())
    }

    /// Delivers what is queued, however long that takes. Gives up only when the connectors close.
    async fn flush(&mut self) -> bool {
        while let Err(error) = self.destination.flush().await {
            self.fail(&error).await;
            if self.context.closing.is_cancelled() {
                return false;
            }
        }
        let mut status = self.status.lock();
        if !status.is_connected {
            tracing::info!("sending the results of \"{}\" to {}", self.query, status.topic);
        }
        (status.is_connected, status.error) = (true, None);
        true
    }

    async fn fail(&mut self, error: &Error) {
        {
            let (mut status, text) = (self.status.lock(), Some(error.to_string()));
            if status.error != text {
                tracing::warn!(
                    "the results of \"{}\" wait to be sent to {}: {error}",
                    self.query,
                    status.topic
                );
            }
            (status.is_connected, status.error) = (false, text);
        }
        self.context.closing.run_until_cancelled(self.backoff.wait()).await;
    }
}

/// The messages of `first` and of the results that are stored after it, and the last `seq` among those.
async fn gather(
    changes: &Changes,
    first: QueryResult,
    results: &mut Subscription,
) -> Result<(Vec<bytes::Bytes>, u64)> {
    let (mut messages, mut result) = (Vec::new(), first);
    loop {
        let replaced = if result.revision > 0 { results.replaced(&result).await? } else { None };
        changes.write(&result, replaced.as_ref(), &mut messages)?;
        let next = if messages.len() < BATCH_MESSAGES { results.next_stored().await } else { None };
        match next {
            Some(next) => result = next?,
            None => return Ok((messages, result.seq)),
        }
    }
}
