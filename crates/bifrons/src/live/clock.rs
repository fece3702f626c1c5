//! Time as an input.

use std::time::{Duration, Instant};

use tokio::sync::watch;

/// The time by which sources go idle, watermarks run on and timestamps lie in the future. Clones share it.
#[derive(Clone, Debug)]
pub struct Clock(Kind);

#[derive(Clone, Debug)]
enum Kind {
    System(Instant),
    Manual(watch::Sender<i64>),
}

/// One reading of a clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    /// Since the Unix epoch. It may jump.
    pub wall_ms: i64,
    /// Since any moment. It never jumps, so it measures silence.
    pub steady_ms: i64,
}

impl Clock {
    /// The machine's clock.
    pub fn system() -> Self {
        Self(Kind::System(Instant::now()))
    }

    /// A clock that stands at `now_ms` until it is [advanced](Self::advance).
    pub fn manual(now_ms: i64) -> Self {
        Self(Kind::Manual(watch::Sender::new(now_ms)))
    }

    /// Moves a manual clock on. The machine's clock ignores this.
    pub fn advance(&self, duration_ms: u64) {
        if let Kind::Manual(time) = &self.0 {
            time.send_modify(|time| *time = time.saturating_add_unsigned(duration_ms));
        }
    }

    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.now().wall_ms
    }

    pub(super) fn now(&self) -> Now {
        match &self.0 {
            Kind::System(origin) => {
                Now { wall_ms: crate::query::now_ms(), steady_ms: origin.elapsed().as_millis() as i64 }
            }
            Kind::Manual(time) => {
                let time = *time.borrow();
                Now { wall_ms: time, steady_ms: time }
            }
        }
    }

    /// Returns when [`Now::steady_ms`] has reached `steady_ms`.
    pub(super) async fn sleep_until(&self, steady_ms: i64) {
        match &self.0 {
            Kind::System(origin) => {
                let since_origin = Duration::from_millis(steady_ms.max(0).cast_unsigned());
                tokio::time::sleep(since_origin.saturating_sub(origin.elapsed())).await;
            }
            Kind::Manual(time) => drop(time.subscribe().wait_for(|&time| time >= steady_ms).await),
        }
    }
}
