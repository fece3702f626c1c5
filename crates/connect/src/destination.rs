//! What sinks and replays need of a protocol.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::error::{Error, Result};

/// How long a destination may be down in the middle of a job that has an end.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Somewhere to send messages. It is given them as a sink's [`Outlet`](crate::sink::Outlet) or as a replay's
/// [`Audience`](crate::replay::Audience).
#[async_trait]
pub(crate) trait Destination: Send {
    /// Connects if need be, and returns once all that is queued has been acknowledged. After an error, the rest is
    /// still queued.
    async fn flush(&mut self) -> Result<()>;

    /// After a flush has failed: takes out of the queue and gives the message that was refused for what it is, if one was.
    fn take_refused(&mut self) -> Option<Vec<u8>> {
        None
    }

    /// Keeps the connection alive between flushes, and returns only if it breaks. It is cancel-safe.
    async fn idle(&mut self) -> Error {
        std::future::pending().await
    }

    /// Takes leave.
    async fn close(&mut self) {}

    /// Flushes through a short outage, for a user who is waiting. Tells whether it was done before `stop`.
    ///
    /// What has never worked is likely a mistake, and is better reported at once.
    async fn flush_patiently(&mut self, has_worked: bool, stop: &CancellationToken) -> Result<bool> {
        let (began, mut backoff) = (Instant::now(), Backoff::default());
        loop {
            match self.flush().await {
                Err(Error::Unreachable(_)) if stop.is_cancelled() => return Ok(false),
                Err(Error::Unreachable(_)) if has_worked && began.elapsed() < PATIENCE => {
                    stop.run_until_cancelled(backoff.wait()).await;
                }
                outcome => return outcome.map(|()| true),
            }
        }
    }
}
