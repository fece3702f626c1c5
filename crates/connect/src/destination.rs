//! What sinks and replays need of a protocol.

use bytes::Bytes;

use crate::error::{Error, Result};

/// Somewhere to send messages.
pub(crate) trait Destination: Send {
    /// Queues messages for the next flush.
    fn push(&mut self, messages: Vec<Bytes>);

    /// Connects if need be, and returns once all that is queued has been acknowledged. After an error, the rest is
    /// still queued.
    fn flush(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Keeps the connection alive between flushes, and returns only if it breaks. It is cancel-safe.
    fn idle(&mut self) -> impl Future<Output = Error> + Send {
        std::future::pending()
    }

    /// Takes leave.
    fn close(&mut self) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }
}
