//! Shares the cores among queries, so that a slow one holds up no other.
//!
//! Work runs on a thread of its own, which the operating system can preempt, and takes one of a few lanes, so
//! that a thousand queries do not take a thousand threads. Work that overstays gives up its lane and goes on.
//! Queries that were slow last time queue apart.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::error::Result;
use crate::runtime::offload;

/// Work that takes longer than this is slow.
pub(super) const QUICK: Duration = Duration::from_millis(20);
/// How long slow work keeps its lane.
const SLOW: Duration = Duration::from_secs(1);

pub(super) struct Lanes {
    quick: Semaphore,
    slow: Semaphore,
    cores: usize,
    /// Has a further reference for each work that has given up its lane.
    overstaying: Arc<()>,
}

impl Lanes {
    pub fn new(cores: usize) -> Self {
        Self { quick: Semaphore::new(cores), slow: Semaphore::new(cores), cores, overstaying: Arc::default() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        is_slow: bool,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (lanes, patience) = if is_slow { (&self.slow, SLOW) } else { (&self.quick, QUICK) };
        let lane = lanes.acquire().await;
        let mut task = offload(work);
        // When everything is slow, more threads only make it slower.
        let crowd = (1 + (Arc::strong_count(&self.overstaying) - 1) / self.cores) as u32;
        if let Ok(outcome) = tokio::time::timeout(patience.saturating_mul(crowd * crowd), &mut task).await {
            return outcome;
        }
        let _counted = Arc::clone(&self.overstaying);
        drop(lane);
        task.await
    }
}
