//! The rows of a run, which a task computes while their reader takes them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use bifrons_engine::{Evaluator, Progress, Span};
use datafusion::common::runtime::SpawnedTask;
use futures::future::OptionFuture;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{mpsc, watch};

use crate::alerts::Backtest;
use crate::error::{Error, Result};
use crate::planning::{Admitted, Bound, Stage, Timeline};
use crate::query::shown_columns;
use crate::runtime::RUNTIME;

/// The rows of a run, in the order of their instants. Dropping this cancels the run.
///
/// It is an [`Iterator`] that blocks, and a [`Stream`] for asynchronous callers.
pub struct Rows {
    batches: mpsc::Receiver<RecordBatch>,
    done: watch::Receiver<f64>,
    task: Option<SpawnedTask<Result<()>>>,
    caveats: Caveats,
}

/// What a run has to say about its rows.
#[derive(Default)]
pub(crate) struct Caveats {
    bounds: Vec<Bound>,
    /// It collects the warnings.
    language: Option<Arc<dyn bifrons_engine::Language>>,
}

impl Caveats {
    pub(crate) fn of(run: &Admitted) -> Self {
        Self { bounds: run.bounds.clone(), language: Some(Arc::clone(run.plan.language())) }
    }
}

impl Rows {
    /// How many batches may wait for the reader. The run pauses while that many do.
    const BATCHES_AHEAD: usize = 8;

    /// The rows that `work` sends. It also tells what share of them is done.
    pub(crate) fn start<F: Future<Output = Result<()>> + Send + 'static>(
        caveats: Caveats,
        work: impl FnOnce(mpsc::Sender<RecordBatch>, watch::Sender<f64>) -> F,
    ) -> Self {
        let ((sender, batches), (progress, done)) = (mpsc::channel(Self::BATCHES_AHEAD), watch::channel(0.0));
        let _runtime = RUNTIME.enter();
        Self { batches, done, caveats, task: Some(SpawnedTask::spawn(work(sender, progress))) }
    }

    /// How far each aggregate may be off that is not exact. There is none unless the query states an error.
    pub fn bounds(&self) -> &[Bound] {
        &self.caveats.bounds
    }

    /// Something that tells, from any thread, which likely mistakes the run has come upon. Only PromQL has any.
    pub fn warnings(&self) -> impl Fn() -> Vec<String> + Send + Sync + use<> {
        let language = self.caveats.language.clone();
        move || language.iter().flat_map(|language| language.warnings()).collect()
    }

    /// Something that tells, from any thread, what share of the instants is done, from 0 to 1.
    pub fn progress(&self) -> impl Fn() -> f64 + Send + Sync + use<> {
        let done = self.done.clone();
        move || *done.borrow()
    }
}

/// Gives the rows of the instants that are finished as they are, and evaluates the others.
pub(crate) async fn send_rows(
    mut run: Admitted,
    mut episodes: Option<Backtest>,
    sender: mpsc::Sender<RecordBatch>,
    progress: watch::Sender<f64>,
) -> Result<()> {
    let (Span { since, until }, shown) = (run.instants.span(), shown_columns(&run.plan));
    let mut evaluator = Evaluator::new(run.plan.clone(), run.options.clone());
    let mut kept = run.kept_bytes_max().map(|bytes_max| (Vec::new(), bytes_max));
    let mut take = |batch: RecordBatch| {
        kept = kept
            .take()
            .and_then(|(rows, room)| Some((rows, room.checked_sub(batch.get_array_memory_size())?)));
        kept.iter_mut().try_for_each(|(rows, _)| Timeline::append(rows, vec![batch.clone()]))?;
        match &mut episodes {
            Some(episodes) => episodes.push(batch).map(|()| None),
            None => Ok(Some(batch.project(&shown)?)),
        }
    };
    let send =
        async |batch: Option<RecordBatch>| drop(OptionFuture::from(batch.map(|it| sender.send(it))).await);
    for stage in run.stages::<Vec<RecordBatch>>().await? {
        match stage {
            Stage::Known(batches) => {
                for batch in batches {
                    send(take(batch)?).await;
                }
            }
            Stage::Unknown(instants) => {
                let mut evaluation = evaluator.evaluate(instants, since, run.streams.clone());
                while let Some(step) = evaluation.next().await? {
                    match step {
                        Progress::Rows(batch) => send(take(batch)?).await,
                        Progress::Until(time) => {
                            _ = progress.send(time.abs_diff(since) as f64 / until.abs_diff(since) as f64)
                        }
                    }
                }
            }
        }
    }
    send(episodes.map(Backtest::finish).transpose()?).await;
    run.finish(kept.map(|(rows, _)| rows))
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(batch) = std::task::ready!(self.batches.poll_recv(context)) {
            return Poll::Ready(Some(Ok(batch)));
        }
        let Some(task) = &mut self.task else { return Poll::Ready(None) };
        let outcome = std::task::ready!(task.poll_unpin(context));
        self.task = None;
        Poll::Ready(outcome.unwrap_or_else(|panic| Err(Error::Internal(panic.to_string()))).err().map(Err))
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        futures::executor::block_on(tokio::task::unconstrained(StreamExt::next(self)))
    }
}
