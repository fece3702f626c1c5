//! A query that is ready to run, and the rows of a run.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bifrons_engine::{Emission, Evaluator, HIDDEN_INSTANT, Instants, Plan, Progress, Span, Streams};
use bifrons_formats::output::Shape;
use datafusion::common::runtime::SpawnedTask;
use futures::future::OptionFuture;
use futures::{FutureExt, Stream, StreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::alerts::Backtest;
use crate::error::{Error, Result};
use crate::front::{Compiled, Front, Outline};
use crate::graphs::STATIC_STREAM;
use crate::language::QueryOptions;
use crate::planning::{Admitted, Bound, Request, Stage, Timeline};
use crate::runtime::{RUNTIME, with_deep_stack};
use crate::store::Store;

/// The first and last instant of a run, both included. Neither limits what a window reads.
///
/// By default a run goes from the first to the last instant at which a live window, or else any sliding
/// window, holds an event. A query without a sliding window runs once. In SQL it then reads the events
/// within the bounds, and in Janus-QL it ignores them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// In milliseconds since the Unix epoch.
    pub from: Option<i64>,
    /// In milliseconds since the Unix epoch.
    pub to: Option<i64>,
}

/// A parsed query whose names are bound to the streams of a store.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub store: Store,
    pub front: Front,
    pub options: QueryOptions,
}

impl Prepared {
    /// A new plan, for the columns and sizes that `streams` have. A plan serves one evaluator.
    pub fn compile(&self, streams: &Streams) -> Result<Compiled> {
        self.compile_within(streams, Bounds::default())
    }

    /// The same for a run within `bounds`.
    pub fn compile_within(&self, streams: &Streams, bounds: Bounds) -> Result<Compiled> {
        let times = Span::through(bounds.from.unwrap_or(i64::MIN), bounds.to.unwrap_or(i64::MAX));
        with_deep_stack(|| self.front.compile(streams, times))
    }

    /// What the planner is told about one of its plans.
    pub fn request<'a>(&'a self, plan: Plan, streams: &'a Streams) -> Request<'a> {
        let front = self.front.clone();
        let recompile = Arc::new(move |streams: &Streams| Ok(front.compile(streams, Span::ALWAYS)?.plan));
        Request {
            plan,
            streams,
            goals: &self.options.goals,
            options: self.store.evaluation_options(),
            recompile,
        }
    }

    /// Another query over the same store, with the same options.
    pub fn with(&self, front: Front) -> Self {
        self.store.prepared(front, &self.options)
    }
}

/// A query that is ready to run. [`Store::prepare_in`] makes one.
pub struct Query {
    pub(crate) prepared: Prepared,
    /// The columns that the plan shows.
    shown: SchemaRef,
    pub(crate) episodes: Option<Backtest>,
    shape: Shape,
    outline: Outline,
    refusal: Option<String>,
    streams: Vec<String>,
    emission: Emission,
    /// The plan that preparing it made, for a run that follows at once.
    first: Mutex<Option<(Plan, Ends, Instant)>>,
}

/// The id and the next position of every stream.
type Ends = Vec<(u64, u64)>;

fn ends(streams: &Streams) -> Ends {
    let all = streams.snapshots().iter().flat_map(|snapshot| snapshot.streams());
    all.map(|stream| (stream.id(), stream.next_position())).collect()
}

impl Query {
    /// How long the first plan stays good. It may hold the time at which it was made.
    const FIRST_PLAN_LASTS: Duration = Duration::from_millis(20);

    pub(crate) fn new(prepared: Prepared) -> Result<Self> {
        let streams = prepared.store.streams();
        let (query, plan) = Self::with_plan(prepared.compile(&streams)?, prepared)?;
        *query.first.lock() = Some((plan, ends(&streams), Instant::now()));
        Ok(query)
    }

    /// A query with its only run, which is over `streams`. This needs a deep stack.
    pub(crate) fn once(prepared: Prepared, streams: &Streams, bounds: Bounds) -> Result<(Self, Rows)> {
        let (query, plan) = Self::with_plan(prepared.compile_within(streams, bounds)?, prepared)?;
        let rows = query.start(query.admit_plan(plan, streams, bounds)?);
        Ok((query, rows))
    }

    fn with_plan(compiled: Compiled, prepared: Prepared) -> Result<(Self, Plan)> {
        let backtest = |rule| Backtest::new(rule, &compiled, prepared.front.language());
        let episodes = prepared.options.episodes.as_ref().map(backtest).transpose()?;
        let (outline, Compiled { plan, shape, refusal, .. }) = (compiled.outline(), compiled);
        let shown = Arc::new(plan.schema().project(&shown_columns(&plan))?);
        let read =
            plan.reaches().iter().map(|reach| reach.stream.clone()).filter(|name| name != STATIC_STREAM);
        let query = Self {
            prepared,
            shown,
            shape: if episodes.is_some() { Shape::Rows } else { shape },
            episodes,
            outline,
            refusal,
            streams: read.unique().collect(),
            emission: plan.emission(),
            first: Mutex::default(),
        };
        Ok((query, plan))
    }

    /// The columns of the rows.
    ///
    /// - SQL: those that the query selects.
    /// - PromQL: `window_end`, `labels` and `value`.
    /// - Janus-QL: `window_end` if the query [is continuous](Self::is_continuous), then one for each variable. A
    ///   cell is a term in Turtle's syntax, such as `<urn:x:a>`, `"dry"` or `20.5`; null is unbound.
    pub fn schema(&self) -> &SchemaRef {
        self.episodes.as_ref().map_or(&self.shown, |episodes| &episodes.schema)
    }

    /// Whether the rows are typed, or else solutions, a boolean or triples.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The columns that name a row's group within its instant, if the rows are groups.
    pub fn key(&self) -> Option<&[String]> {
        self.outline.key.as_deref()
    }

    /// Whether the query has an answer at each of many instants, and not only one.
    pub fn is_continuous(&self) -> bool {
        self.emission != Emission::Once
    }

    /// How far apart its instants are at least, if it is continuous. SQL over single events has 1 ms.
    pub fn step_ms(&self) -> Option<u64> {
        self.outline.step_ms
    }

    /// The streams and static tables that it reads.
    pub fn streams(&self) -> &[String] {
        &self.streams
    }

    /// Why it cannot run live, if it cannot.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// Whether a late event could change rows that the query has given live.
    pub fn is_revised(&self) -> bool {
        matches!(self.emission, Emission::Watermark | Emission::Early)
    }

    /// Evaluates the query over what the store holds now, on all cores.
    pub fn run(&self, bounds: Bounds) -> Result<Rows> {
        Ok(self.start(with_deep_stack(|| self.admit(bounds))?))
    }

    fn start(&self, run: Admitted) -> Rows {
        let episodes = self.episodes.clone();
        Rows::start(Caveats::of(&run), |sender, progress| send_rows(run, episodes, sender, progress))
    }

    /// Plans a run over what the store holds now. This needs a deep stack.
    pub(crate) fn admit(&self, bounds: Bounds) -> Result<Admitted> {
        let streams = self.prepared.store.streams();
        let has_own_plan = bounds != Bounds::default() && self.prepared.front.reads_bounds();
        let first = self.first.lock().take().filter(|(_, seen, made)| {
            !has_own_plan && made.elapsed() < Self::FIRST_PLAN_LASTS && *seen == ends(&streams)
        });
        let plan = match first {
            Some((plan, ..)) => plan,
            None => self.prepared.compile_within(&streams, bounds)?.plan,
        };
        if plan.schema().project(&shown_columns(&plan))? != *self.shown {
            let cause = "the columns of a stream have changed since the query was prepared; try again";
            return Err(Error::Conflict(cause.into()));
        }
        self.admit_plan(plan, &streams, bounds)
    }

    fn admit_plan(&self, plan: Plan, streams: &Streams, bounds: Bounds) -> Result<Admitted> {
        let instants = instants(&plan, streams, bounds)?;
        self.prepared.store.planning.admit(self.prepared.request(plan, streams), &instants)
    }
}

impl Drop for Query {
    /// A plan is dropped recursively, as it is built.
    fn drop(&mut self) {
        if let Some(first) = self.first.get_mut().take() {
            RUNTIME.spawn(async move { drop(first) });
        }
    }
}

pub(crate) fn shown_columns(plan: &Plan) -> Vec<usize> {
    let fields = plan.schema().fields();
    (0..fields.len()).filter(|&index| fields[index].name() != HIDDEN_INSTANT).collect()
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
async fn send_rows(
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
