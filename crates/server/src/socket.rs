//! Janus's WebSocket.
//!
//! A client gets the historical results of the current run, whenever it connects, and then the live results
//! from that moment on. With `after`, it gets all that follow that `seq`. It is never too slow: frames are read
//! from the store as it takes them.

use std::sync::Arc;

use axum::extract::ws::{CloseFrame, Message, Utf8Bytes, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use bifrons::live::{Origin, QueryResult, QueryState, QueryStatus, Subscription};
use futures::SinkExt;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use crate::error::{Refusal, Result};
use crate::frames::Style;
use crate::limits::{KEEP_ALIVE, SHUTDOWN_GRACE, SOCKET_MESSAGE_BYTES_MAX};
use crate::results::Wanted;
use crate::{App, frames};

pub fn open(
    app: Arc<App>,
    upgrade: WebSocketUpgrade,
    query: &QueryStatus,
    wanted: Wanted,
) -> Result<Response> {
    let id = query.id.clone();
    if wanted.after.is_none() && matches!(query.state, QueryState::Registered | QueryState::Stopped) {
        return Err(Refusal::bad_request(format!(
            "the query '{id}' is not started: POST /api/queries/{{id}}/start, or add ?after=0 for stored results"
        )));
    }
    let seq = wanted.after.unwrap_or(query.start_seq);
    let live_after = wanted.after.unwrap_or(query.last_seq);
    let style = Style::new(query.shape, wanted.terms);
    // The later groups of an early instant come as revisions, and no client may miss those unawares.
    let has_revisions = wanted.revisions.map_or(query.is_early, |flag| flag.0);
    let (subscription, token) = (app.live.subscribe(&id, seq)?, app.clients.token());
    let upgrade = (upgrade.read_buffer_size(1024))
        .max_message_size(SOCKET_MESSAGE_BYTES_MAX)
        .max_frame_size(SOCKET_MESSAGE_BYTES_MAX);
    Ok(upgrade.on_upgrade(async move |socket| {
        Session { app, socket, id, style, has_revisions, subscription, seq, live_after }.run().await;
        drop(token);
    }))
}

struct Session {
    app: Arc<App>,
    socket: WebSocket,
    id: String,
    style: Style,
    has_revisions: bool,
    subscription: Subscription,
    /// The latest result that was dealt with.
    seq: u64,
    /// The live results up to this one were before the client's time.
    live_after: u64,
}

/// Why a session ends.
enum End {
    Gone,
    Done(&'static str),
    Closing,
    Failed(Refusal),
}

impl From<axum::Error> for End {
    fn from(_: axum::Error) -> Self {
        Self::Gone
    }
}

impl From<bifrons::Error> for End {
    fn from(error: bifrons::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Session {
    async fn run(mut self) {
        let closing = self.app.closing.clone();
        let end = closing.run_until_cancelled(self.serve()).await.map_or(End::Closing, |Err(end)| end);
        drop(timeout(SHUTDOWN_GRACE / 5, self.close(end)).await);
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, End> {
        let mut changes = self.app.live.watch_queries();
        changes.mark_changed();
        let mut pings = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                next = self.subscription.next() => {
                    self.send(next.ok_or(End::Done("the query was deleted"))??).await?;
                }
                Ok(()) = changes.changed() => self.check_state().await?,
                // Reading is what answers pings.
                message = self.socket.recv() => if let Message::Close(_) = message.ok_or(End::Gone)?? {
                    return Err(End::Gone);
                },
                _ = pings.tick() => self.socket.send(Message::Ping(Default::default())).await?,
            }
        }
    }

    /// Ends the session, after the last result, if the query was stopped or has failed. A completed query keeps
    /// its socket, since a client that reconnects whenever it closes would read the same result for ever.
    async fn check_state(&mut self) -> Result<(), End> {
        let end = match self.app.live.query(&self.id).map(|query| query.state) {
            Ok(QueryState::Stopped) => End::Done("the query is stopped"),
            Ok(QueryState::Failed(reason)) => End::Failed(Refusal::bad_request(reason)),
            _ => return Ok(()),
        };
        while let Some(result) = self.subscription.next_stored().await {
            self.send(result?).await?;
        }
        Err(end)
    }

    async fn send(&mut self, result: QueryResult) -> Result<(), End> {
        let is_past = result.seq <= self.live_after;
        if is_past && result.origin != Origin::Historical {
            self.seq = self.live_after;
            self.subscription = self.app.live.subscribe(&self.id, self.seq)?;
            return Ok(());
        }
        let expired = result.seq.saturating_sub(self.seq.max(self.live_after) + 1);
        if expired > 0 {
            self.tell("lagged", "dropped_messages", expired.into()).await?;
        }
        self.seq = result.seq;
        if result.revision == 0 || self.has_revisions {
            for frame in
                frames::frames(&self.id, &result, self.style, self.has_revisions).map_err(End::Failed)?
            {
                let text =
                    Utf8Bytes::try_from(frame).map_err(|error| End::Failed(Refusal::internal(error)))?;
                self.socket.feed(Message::Text(text)).await?;
            }
        }
        Ok(self.socket.flush().await?)
    }

    async fn tell(&mut self, kind: &str, key: &str, value: Value) -> Result<(), axum::Error> {
        self.socket
            .send(Message::text(json!({"query_id": self.id, "type": kind, key: value}).to_string()))
            .await
    }

    async fn close(&mut self, end: End) -> Result<(), axum::Error> {
        let (code, reason) = match end {
            End::Gone => return SinkExt::close(&mut self.socket).await,
            End::Done(reason) => (close_code::NORMAL, reason),
            End::Closing => (close_code::AWAY, "the server is shutting down"),
            End::Failed(refusal) => {
                self.tell("error", "error", refusal.body()["error"].take()).await?;
                (close_code::ERROR, "the query has failed")
            }
        };
        self.socket.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await?;
        // Leaving before the client's answer could reset the connection, and lose what it has not yet read.
        while self.socket.recv().await.transpose()?.is_some() {}
        Ok(())
    }
}
