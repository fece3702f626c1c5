//! How long to wait before trying again.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(2);
/// A failure after this much calm begins a new outage. Success alone does not, or two clients that take a session
/// from each other would do so at full speed.
const CALM: Duration = Duration::from_secs(30);

/// Delays that double during an outage, with jitter so that clients do not return all at once.
#[derive(Default)]
pub(crate) struct Backoff {
    latest: Option<(Instant, Duration)>,
}

impl Backoff {
    /// Notes a failure, and waits.
    pub fn wait(&mut self) -> tokio::time::Sleep {
        let outage = self.latest.filter(|(failed, _)| failed.elapsed() < CALM);
        let delay = outage.map_or(FIRST, |(_, delay)| (delay * 2).min(LONGEST));
        self.latest = Some((Instant::now(), delay));
        tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0))
    }
}
