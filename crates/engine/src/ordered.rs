//! Runs several streams of batches at once and reads them one after another.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::exec::{Batches, Operator, Run, step_aside};
use crate::{Error, Result};

/// How many batches a stream may be ahead of its reader. When that many wait, it pauses.
const BATCHES_AHEAD: usize = 32;

/// Starts `batches` on another task, which ends when the returned stream is dropped.
pub(crate) fn run_ahead(mut batches: Batches) -> Batches {
    let (sender, receiver) = mpsc::channel::<Result<RecordBatch>>(BATCHES_AHEAD);
    let task = SpawnedTask::spawn(async move {
        while let Some(batch) = batches.next().await {
            if sender.send(batch).await.is_err() {
                break;
            }
            step_aside().await;
        }
    });
    let next = |state: Option<(mpsc::Receiver<_>, SpawnedTask<()>)>| async move {
        let (mut receiver, task) = state?;
        match receiver.recv().await {
            Some(batch) => Some((batch, Some((receiver, task)))),
            // A task that panicked must not look like one that finished.
            None => Some((Err(Error::ExecutionJoin(Box::new(task.await.err()?))), None)),
        }
    };
    futures::stream::unfold(Some((receiver, task)), next).boxed()
}

/// The batches of all `partitions`, in their order.
pub(crate) fn in_order(mut partitions: Vec<Batches>) -> Batches {
    if partitions.len() == 1 {
        return partitions.remove(0);
    }
    futures::stream::iter(partitions.into_iter().map(run_ahead).collect::<Vec<_>>()).flatten().boxed()
}

/// Makes one partition of all.
pub(crate) struct Gather;

impl Operator for Gather {
    type Shared = ();

    async fn prepare(&self, _: &Run) -> Result<Arc<()>> {
        Ok(Arc::new(()))
    }

    fn stream(self: Arc<Self>, _: Arc<()>, run: Run, _: usize) -> Result<Batches> {
        Ok(in_order(run.inputs(0)?))
    }
}
