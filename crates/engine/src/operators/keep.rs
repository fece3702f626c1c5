//! Computes what does not depend on the instant once, and again only when that part of the log changes.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::Result;
use crate::exec::{Blocking, Held, Run};
use crate::instants::Span;
use crate::reach::{Reach, Stamp};

/// Something made from a constant input.
pub(crate) struct Kept<T> {
    reaches: Vec<Reach>,
    value: Mutex<Option<(Stamp, Arc<T>)>>,
}

impl<T> Kept<T> {
    pub(crate) fn new(reaches: Vec<Reach>) -> Self {
        Self { reaches, value: Mutex::new(None) }
    }

    /// The kept value if it is still right, and otherwise what `make` computes for all time.
    pub(crate) async fn get<F>(&self, run: &Run, make: impl FnOnce(Run) -> F) -> Result<Arc<T>>
    where
        F: Future<Output = Result<Arc<T>>>,
    {
        let streams = &run.scope.streams;
        let mut kept = self.value.lock().await;
        if let Some((stamp, value)) = &mut *kept
            && stamp.renew(streams)
        {
            return Ok(Arc::clone(value));
        }
        *kept = None;
        let value = make(run.scoped(run.scope.within(Span::ALWAYS))).await?;
        *kept = Some((Stamp::new(&self.reaches, streams), Arc::clone(&value)));
        Ok(value)
    }
}

impl Blocking for Kept<Held> {
    async fn compute(&self, run: &Run) -> Result<Arc<Held>> {
        self.get(run, |run| async move { run.collect(0).await }).await
    }
}
