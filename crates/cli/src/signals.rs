//! Requests to stop.

use miette::{IntoDiagnostic, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT and SIGTERM, which no longer end the process by themselves.
pub struct Interruptions(Signal, Signal);

impl Interruptions {
    /// This needs a Tokio runtime.
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).into_diagnostic();
        Ok(Self(catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
