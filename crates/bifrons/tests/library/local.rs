//! A cluster within this process.

use std::io::Cursor;
use std::num::NonZero;
use std::sync::Arc;

use bifrons::Result;
use bifrons::cluster::{Cluster, Job, Output, Task, Worker};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

/// Runs one task after another.
pub struct Local;

impl Cluster for Local {
    fn run(&self, Job { brief, pieces, ranges }: Job) -> BoxStream<'static, Result<Output>> {
        let worker = Worker::new(NonZero::<usize>::MIN);
        let run = move |task| worker.run(Arc::clone(&brief), task, usize::MAX).try_concat();
        let outputs = async move {
            let pieces: Vec<_> =
                stream::iter(0..pieces).map(Task::Piece).then(run.clone()).try_collect().await?;
            Result::<_>::Ok(
                stream::iter(0..ranges).then(move |index| run(Task::Range(index, pieces.clone()))),
            )
        };
        stream::once(outputs).try_flatten().map_ok(|output| Box::new(Cursor::new(output)) as Output).boxed()
    }
}
