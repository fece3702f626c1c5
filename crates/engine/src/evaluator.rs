//! `evaluate(plan, instants, snapshot)`: the one way in which rows are computed.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::{execute_stream_partitioned, reset_plan_states};
use futures::{StreamExt, TryStreamExt};

use crate::Result;
use crate::arrivals::{Age, Arrivals, Positions, affected};
use crate::exec::{Batches, with_scope};
use crate::instants::{Instants, Span};
use crate::ordered::{in_order, run_ahead};
use crate::physical::{self, SESSION, Width};
use crate::plan::Plan;
use crate::scope::{Scope, Streams};
use crate::slices::{Slice, Slices};

/// A language may always remember this much, and otherwise twice what it needed when it last began afresh.
const REMEMBERED_BYTES: usize = 32 << 20;

/// A summary is taken to have a state for this many events.
const SUMMARISED_EVENTS: f64 = 256.0;

/// How an [`Evaluator`] uses the machine. None of this changes an answer.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many cores it may use.
    pub cores: NonZero<usize>,
    /// Limits the memory of its tables. An evaluation that needs more fails, and disturbs no other.
    pub memory: Arc<dyn MemoryPool>,
    /// Whether evaluations will follow each other over a growing log, so that panes are worth keeping.
    pub live: bool,
}

impl Default for Options {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
        Self { cores, memory: Arc::new(UnboundedMemoryPool::default()), live: false }
    }
}

/// A plan with its physical forms and their caches. It needs a Tokio runtime.
pub struct Evaluator {
    plan: Plan,
    options: Options,
    context: TaskContext,
    /// The physical plans that give one core, or all, to a slice.
    physical: [Option<Arc<dyn ExecutionPlan>>; 2],
    /// How much the language remembered after the first slice since it last forgot.
    needed_bytes: Option<usize>,
}

impl Evaluator {
    /// An evaluator with empty caches.
    pub fn new(plan: Plan, options: Options) -> Self {
        let runtime = RuntimeEnv {
            memory_pool: Arc::clone(&options.memory),
            ..RuntimeEnv::clone(SESSION.runtime_env())
        };
        let context = TaskContext::from(&*SESSION).with_runtime(Arc::new(runtime));
        Self { plan, options, context, physical: [None, None], needed_bytes: None }
    }

    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Starts to evaluate the plan at `instants` over `streams`. The query's own first instant is at or after
    /// `since`, which matters to one that compares an instant with the one before.
    pub fn evaluate(&mut self, instants: Instants, since: i64, streams: Streams) -> Evaluation<'_> {
        let spans = vec![instants.span()];
        self.start(Scope::new(streams, instants), spans, since)
    }

    /// The same for a plan that emits [early](crate::Emission::Early). Instants after `closed_through_ms` are
    /// still open, and have only the rows that are complete.
    pub fn evaluate_open(
        &mut self,
        instants: Instants,
        closed_through_ms: i64,
        streams: Streams,
    ) -> Evaluation<'_> {
        let spans = vec![instants.span()];
        self.start(
            Scope { closed_through: Some(closed_through_ms), ..Scope::new(streams, instants) },
            spans,
            i64::MIN,
        )
    }

    /// For a plan that emits [on arrival](crate::Emission::Arrival): the rows whose last input is among the
    /// events at `positions`, in the order of their times.
    pub fn evaluate_arrivals(&mut self, positions: &Positions, streams: Streams) -> Result<Evaluation<'_>> {
        let spans = affected(self.plan.reaches(), positions, &streams)?;
        let arrivals = Some(Arrivals { positions: Arc::new(positions.clone()), age: Age::New, sides: None });
        let scope = Scope { arrivals, ..Scope::new(streams, self.plan.schedule().instants(Span::ALWAYS)) };
        let mut evaluation = self.start(scope, spans, i64::MIN);
        evaluation.slices.skip_learning();
        Ok(evaluation)
    }

    /// For a plan of [stretches](crate::Relation::stretches): its rows at all of `instants` in one slice, which the
    /// cores share. No event is read twice, but what the operators hold is bounded only by the memory limit.
    pub async fn evaluate_whole(&mut self, instants: Instants, streams: Streams) -> Result<Batches> {
        self.evaluate_in(Scope::new(streams, instants)).await
    }

    pub(crate) async fn evaluate_in(&mut self, scope: Scope) -> Result<Batches> {
        let plan = self.physical(true).await?;
        let partitions = execute_stream_partitioned(plan, with_scope(&self.context, Arc::new(scope)))?;
        Ok(in_order(partitions.into_iter().map(StreamExt::boxed).collect()))
    }

    fn start(&mut self, scope: Scope, spans: Vec<Span>, since: i64) -> Evaluation<'_> {
        let (reaches, cores) = (self.plan.reaches(), self.options.cores.get());
        let mut slices = Slices::new(reaches, &scope.instants, spans, &scope.streams, cores);
        if self.plan.readers.len() >= reaches.len() {
            slices.thin(SUMMARISED_EVENTS);
        }
        if self.plan.counts_instants {
            slices.bound_instants();
        }
        Evaluation {
            // What one slice recalls is what the slice before has left.
            wide: slices.is_deep() || reaches.iter().any(|reach| reach.recalls),
            scope: Scope { live: self.options.live, recalled: Arc::clone(&slices.recalled), ..scope },
            evaluator: self,
            slices,
            since,
            running: VecDeque::new(),
        }
    }

    async fn physical(&mut self, wide: bool) -> Result<Arc<dyn ExecutionPlan>> {
        let cores = self.options.cores.get();
        let width = Width { changing: if wide { cores } else { 1 }, constant: cores };
        match &mut self.physical[usize::from(wide)] {
            Some(plan) => reset_plan_states(Arc::clone(plan)),
            empty => reset_plan_states(Arc::clone(empty.insert(physical::plan(&self.plan, width).await?))),
        }
    }

    fn remembers_too_much(&self) -> bool {
        self.needed_bytes
            .is_some_and(|needed| self.plan.language.remembered_bytes() > REMEMBERED_BYTES.max(2 * needed))
    }

    /// Drops every cache, so that values which no window holds any more cost no memory.
    fn forget(&mut self) {
        (self.physical, self.needed_bytes) = ([None, None], None);
        self.plan.language.forget();
    }
}

/// What an [`Evaluation`] has to say next.
#[derive(Debug)]
pub enum Progress {
    /// Some rows. They come in the order of their instants.
    Rows(RecordBatch),
    /// All rows of the instants before this time have been given.
    Until(i64),
}

/// An evaluation under way. Dropping it cancels it.
pub struct Evaluation<'a> {
    evaluator: &'a mut Evaluator,
    slices: Slices,
    since: i64,
    /// What the scopes of all slices share.
    scope: Scope,
    /// Whether all cores work on one slice at a time, and not each on its own.
    wide: bool,
    running: VecDeque<Running>,
}

/// A slice that has been started.
struct Running {
    batches: Batches,
    until: i64,
    events: f64,
    rows: usize,
}

impl Evaluation<'_> {
    /// The next rows or step forward, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Progress>> {
        self.start_slices().await?;
        let Some(slice) = self.running.front_mut() else { return Ok(None) };
        while let Some(batch) = slice.batches.try_next().await? {
            slice.rows += batch.num_rows();
            if batch.num_rows() > 0 {
                return Ok(Some(Progress::Rows(batch)));
            }
        }
        let until = slice.until;
        self.slices.learn(slice.events, slice.rows);
        self.running.pop_front();
        self.evaluator.needed_bytes.get_or_insert_with(|| self.evaluator.plan.language.remembered_bytes());
        Ok(Some(Progress::Until(until)))
    }

    async fn start_slices(&mut self) -> Result<()> {
        let Options { cores, live, .. } = self.evaluator.options;
        // One slice more than cores, so that none idles while the oldest is read. Kept panes advance in order.
        let at_once = if self.wide || live { 1 } else { cores.get() + 1 };
        while self.running.len() < at_once && !self.slices.is_empty() {
            if self.evaluator.remembers_too_much() {
                if !self.running.is_empty() {
                    break;
                }
                self.evaluator.forget();
            }
            let plan = self.evaluator.physical(self.wide && !live).await?;
            let Some(Slice { instants, events }) = self.slices.next() else { break };
            let Span { since, until } = instants.span();
            let previous = instants.within(Span::new(self.since, since)).last();
            let scope = Scope { previous, ..self.scope.at(instants) };
            let batches = plan.execute(0, with_scope(&self.evaluator.context, Arc::new(scope)))?.boxed();
            let batches = if live { batches } else { run_ahead(batches) };
            self.running.push_back(Running { batches, until, events, rows: 0 });
        }
        Ok(())
    }
}
