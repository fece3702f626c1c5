//! A query that is ready to run, and the rows of a run.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bifrons_engine::{Evaluator, Instants, Plan, Progress, Span, Streams};
use bifrons_formats::output::Shape;
use bifrons_sparql::Form;
use datafusion::common::runtime::SpawnedTask;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{mpsc, watch};

use crate::binding::Binding;
use crate::catalog::{Catalog, graph_names};
use crate::error::{Error, Result};
use crate::runtime::{RUNTIME, with_deep_stack};
use crate::store::Store;

/// The first and last instant of a run, both included. Neither limits what a window reads.
///
/// By default a run goes from the first to the last instant at which a live window, or else any sliding
/// window, holds an event. A query without a sliding window runs once, whatever the bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// In milliseconds since the Unix epoch.
    pub from: Option<i64>,
    /// In milliseconds since the Unix epoch.
    pub to: Option<i64>,
}

/// A parsed query whose names are bound to the streams of a store. [`Store::prepare`] makes one.
pub struct Query {
    pub(crate) store: Store,
    pub(crate) text: String,
    pub(crate) parsed: bifrons_janusql::Query,
    pub(crate) bindings: Vec<Binding>,
    schema: SchemaRef,
    shape: Shape,
    continuous: bool,
}

impl Query {
    pub(crate) fn new(
        store: Store,
        text: String,
        parsed: bifrons_janusql::Query,
        bindings: Vec<Binding>,
    ) -> Result<Self> {
        let (plan, form) = with_deep_stack(|| compile(&parsed, &text, &bindings, &store.streams()))?;
        let shape = match form {
            Form::Solutions => Shape::Solutions,
            Form::Boolean => Shape::Boolean,
            Form::Triples => Shape::Triples,
        };
        let (schema, continuous) = (plan.schema().clone(), !plan.schedule().grids.is_empty());
        Ok(Self { store, text, parsed, bindings, schema, shape, continuous })
    }

    /// The columns of the rows: `window_end` if the query [is continuous](Self::is_continuous), then one for each
    /// variable. A cell is a term in Turtle's syntax, such as `<urn:x:a>`, `"dry"` or `20.5`; null is unbound.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the rows are solutions, a boolean or triples.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Whether the query has a sliding window, and so an answer at each of many instants.
    pub fn is_continuous(&self) -> bool {
        self.continuous
    }

    /// Evaluates the query over what the store holds now, on all cores.
    pub fn run(&self, bounds: Bounds) -> Result<Rows> {
        let streams = self.store.streams();
        let plan = self.plan(&streams)?;
        let instants = instants(&plan, &streams, bounds)?;
        Ok(Rows::start(Evaluator::new(plan, self.store.evaluation_options()), instants, streams))
    }

    /// A new plan, with joins ordered for `streams`. A plan serves one evaluator.
    pub(crate) fn plan(&self, streams: &Streams) -> Result<Plan> {
        Ok(with_deep_stack(|| compile(&self.parsed, &self.text, &self.bindings, streams))?.0)
    }
}

fn compile(
    parsed: &bifrons_janusql::Query,
    text: &str,
    bindings: &[Binding],
    streams: &Streams,
) -> Result<(Plan, Form)> {
    let graph_names = if parsed.sparql.dataset().is_some() { graph_names(streams)? } else { Vec::new() };
    Ok(bifrons_sparql::compile(parsed, text, &Catalog { streams, bindings, graph_names })?)
}

/// The instants of a run.
pub(crate) fn instants(plan: &Plan, streams: &Streams, bounds: Bounds) -> Result<Instants> {
    if bounds.from.zip(bounds.to).is_some_and(|(from, to)| from > to) {
        return Err(Error::Invalid("the first instant of the run is after its last".into()));
    }
    if plan.schedule().grids.is_empty() {
        return Ok(Instants::at(now_ms()));
    }
    let extent = plan.schedule().extent(streams)?;
    let first = bounds.from.or(extent.map(|extent| extent.since));
    let last = bounds.to.or(extent.map(Span::last));
    Ok(plan
        .schedule()
        .instants(first.zip(last).map_or(Span::NEVER, |(first, last)| Span::through(first, last))))
}

/// The wall clock, in milliseconds since the Unix epoch.
pub(crate) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// The rows of a run, in the order of their instants. Dropping this cancels the run.
///
/// It is an [`Iterator`] that blocks, and a [`Stream`] for asynchronous callers.
pub struct Rows {
    batches: mpsc::Receiver<RecordBatch>,
    done: watch::Receiver<f64>,
    task: Option<SpawnedTask<Result<()>>>,
}

impl Rows {
    /// How many batches may wait for the reader. The run pauses while that many do.
    const BATCHES_AHEAD: usize = 8;

    fn start(mut evaluator: Evaluator, instants: Instants, streams: Streams) -> Self {
        let ((sender, batches), (progress, done)) = (mpsc::channel(Self::BATCHES_AHEAD), watch::channel(0.0));
        let work = async move {
            let Span { since, until } = instants.span();
            let mut evaluation = evaluator.evaluate(instants, since, streams);
            while let Some(step) = evaluation.next().await? {
                match step {
                    Progress::Rows(batch) => drop(sender.send(batch).await),
                    Progress::Until(time) => {
                        _ = progress.send(time.abs_diff(since) as f64 / until.abs_diff(since) as f64)
                    }
                }
            }
            Ok(())
        };
        let _runtime = RUNTIME.enter();
        Self { batches, done, task: Some(SpawnedTask::spawn(work)) }
    }

    /// Something that tells, from any thread, what share of the instants is done, from 0 to 1.
    pub fn progress(&self) -> impl Fn() -> f64 + Send + Sync + use<> {
        let done = self.done.clone();
        move || *done.borrow()
    }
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
