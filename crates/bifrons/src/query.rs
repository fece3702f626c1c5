//! A query that is ready to run.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use arrow::datatypes::SchemaRef;
use bifrons_engine::{Emission, HIDDEN_INSTANT, Instants, Plan, Span, Streams};
use bifrons_formats::output::Shape;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::alerts::Backtest;
use crate::error::{Error, Result};
use crate::front::{Compiled, Front, Outline};
use crate::graphs::STATIC_STREAM;
use crate::language::QueryOptions;
use crate::planning::{Admitted, Request};
use crate::rows::{Caveats, Rows, send_rows};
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
