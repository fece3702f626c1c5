//! Runs an [`Operator`] as a DataFusion `ExecutionPlan`.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{SharedResult, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr,
    PlanProperties,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use crate::columns::{BATCH_ROWS, bytes_of, concatenate};
use crate::scope::Scope;
use crate::{Error, Result};

/// Rows on their way from one operator to the next.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Leaves out rows that cannot matter whichever follow them.
pub type Thin = Arc<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// The work of one node. The operator lives as long as the physical plan, and so may keep caches.
pub(crate) trait Operator: Send + Sync + 'static {
    /// What the partitions of one execution share.
    type Shared: Send + Sync;

    /// Runs once for each execution, before any partition.
    fn prepare(&self, run: &Run) -> impl Future<Output = Result<Arc<Self::Shared>>> + Send;

    /// The rows of one partition.
    fn stream(self: Arc<Self>, shared: Arc<Self::Shared>, run: Run, partition: usize) -> Result<Batches>;
}

/// An operator that needs all of its input before it has any output.
pub(crate) trait Blocking: Send + Sync + 'static {
    fn compute(&self, run: &Run) -> impl Future<Output = Result<Arc<Held>>> + Send;
}

impl<B: Blocking> Operator for B {
    type Shared = Held;

    fn prepare(&self, run: &Run) -> impl Future<Output = Result<Arc<Held>>> + Send {
        self.compute(run)
    }

    fn stream(self: Arc<Self>, held: Arc<Held>, run: Run, partition: usize) -> Result<Batches> {
        let share = run.share(held.rows.num_rows(), partition);
        let batch = move |start: usize| Ok(held.rows.slice(start, BATCH_ROWS.min(share.end - start)));
        Ok(futures::stream::iter(share.step_by(BATCH_ROWS).map(batch)).boxed())
    }
}

/// Rows in memory, counted against the memory limit.
pub struct Held {
    pub(crate) rows: RecordBatch,
    _memory: MemoryReservation,
}

/// One execution of one node.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) scope: Arc<Scope>,
    /// The schema of the node's rows.
    pub(crate) schema: SchemaRef,
    partitions: usize,
    inputs: Arc<[Arc<dyn ExecutionPlan>]>,
    context: Arc<TaskContext>,
}

impl Run {
    /// The same execution, with another scope for the inputs.
    pub(crate) fn scoped(&self, scope: Scope) -> Self {
        let scope = Arc::new(scope);
        Self { context: with_scope(&self.context, Arc::clone(&scope)), scope, ..self.clone() }
    }

    /// Another execution of the inputs, which shares nothing with this one but their caches.
    pub(crate) fn again(&self, scope: Scope) -> Result<Self> {
        let inputs = self.inputs.iter().cloned().map(reset_plan_states).collect::<Result<_>>()?;
        Ok(Self { inputs, ..self.scoped(scope) })
    }

    /// The consecutive items, of `count`, that fall to a partition.
    pub(crate) fn share(&self, count: usize, partition: usize) -> std::ops::Range<usize> {
        count * partition / self.partitions..count * (partition + 1) / self.partitions
    }

    pub(crate) fn input_schema(&self, input: usize) -> SchemaRef {
        self.inputs[input].schema()
    }

    /// One partition of an input.
    pub(crate) fn input(&self, input: usize, partition: usize) -> Result<Batches> {
        Ok(self.inputs[input].execute(partition, Arc::clone(&self.context))?.boxed())
    }

    /// All partitions of an input.
    pub(crate) fn inputs(&self, input: usize) -> Result<Vec<Batches>> {
        let partitions = self.inputs[input].output_partitioning().partition_count();
        (0..partitions).map(|partition| self.input(input, partition)).collect()
    }

    /// Gives each partition of an input to `consume`, all at once if there are several.
    pub(crate) async fn consume<T, F>(&self, input: usize, consume: impl Fn(Batches) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut partitions = self.inputs(input)?;
        if partitions.len() == 1 {
            return Ok(vec![consume(partitions.remove(0)).await?]);
        }
        let tasks = partitions.into_iter().map(|batches| SpawnedTask::spawn(consume(batches)));
        let joined =
            tasks.map(|task| async { task.await.map_err(|error| Error::ExecutionJoin(Box::new(error)))? });
        futures::future::try_join_all(joined.collect::<Vec<_>>()).await
    }

    /// All rows of an input, flattened.
    pub(crate) async fn collect(&self, input: usize) -> Result<Arc<Held>> {
        self.collect_thinned(input, None).await
    }

    /// The same, but now and then a partition keeps only those of its rows so far that `thin` gives.
    pub(crate) async fn collect_thinned(&self, input: usize, thin: Option<Thin>) -> Result<Arc<Held>> {
        const UNTHINNED_ROWS: usize = 4 * BATCH_ROWS;
        let schema = self.input_schema(input);
        let collect = |mut batches: Batches| {
            let (memory, thin, schema) = (self.memory(), thin.clone(), Arc::clone(&schema));
            async move {
                let (mut all, mut rows, mut rows_max) = (Vec::new(), 0, UNTHINNED_ROWS);
                while let Some(batch) = batches.try_next().await? {
                    memory.try_grow(bytes_of(&batch))?;
                    rows += all.push_mut(batch).num_rows();
                    if let Some(thin) = thin.as_ref().filter(|_| rows > rows_max) {
                        let kept = thin(&concatenate(&schema, &all)?)?;
                        memory.try_resize(bytes_of(&kept))?;
                        // Where thinning gains little, it is seldom tried.
                        let growth = if kept.num_rows() > rows / 2 { 8 } else { 4 };
                        (rows, rows_max) = (kept.num_rows(), UNTHINNED_ROWS.max(growth * kept.num_rows()));
                        all = vec![kept];
                    }
                }
                Ok((all, memory))
            }
        };
        let (batches, memory): (Vec<_>, Vec<_>) = self.consume(input, collect).await?.into_iter().unzip();
        let rows = concatenate(&schema, &batches.concat())?;
        drop(memory);
        self.hold(rows)
    }

    /// An empty reservation against the memory limit.
    pub(crate) fn memory(&self) -> MemoryReservation {
        MemoryConsumer::new("query").register(self.context.memory_pool())
    }

    pub(crate) fn hold(&self, rows: RecordBatch) -> Result<Arc<Held>> {
        let memory = self.memory();
        memory.try_grow(bytes_of(&rows))?;
        Ok(Arc::new(Held { rows, _memory: memory }))
    }
}

/// Lets a task that this one has just woken run beside it. Tokio keeps such a task for the waker's own thread,
/// where it would wait out a long computation while other cores idle. `yield_now` would only swap the two.
pub(crate) async fn step_aside() {
    let mut has_stepped = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_stepped, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// A context like `context` that carries `scope` to the operators.
pub(crate) fn with_scope(context: &TaskContext, scope: Arc<Scope>) -> Arc<TaskContext> {
    let config = context.session_config().clone().with_extension(scope);
    let (scalar, higher_order, aggregate, window) =
        (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    let runtime = context.runtime_env();
    Arc::new(TaskContext::new(None, String::new(), config, scalar, higher_order, aggregate, window, runtime))
}

pub(crate) struct OperatorExec<O: Operator> {
    operator: Arc<O>,
    inputs: Arc<[Arc<dyn ExecutionPlan>]>,
    properties: Arc<PlanProperties>,
    /// Belongs to one execution. DataFusion's `reset_plan_states` gives the next a new one.
    shared: Arc<OnceCell<SharedResult<Arc<O::Shared>>>>,
}

impl<O: Operator> OperatorExec<O> {
    pub(crate) fn new(
        operator: O,
        inputs: &[Arc<dyn ExecutionPlan>],
        schema: SchemaRef,
        partitions: usize,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        let (operator, properties) = (Arc::new(operator), Arc::new(properties));
        Self { operator, inputs: inputs.into(), properties, shared: Arc::default() }
    }
}

impl<O: Operator> ExecutionPlan for OperatorExec<O> {
    fn name(&self) -> &str {
        std::any::type_name::<O>()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (operator, properties) = (Arc::clone(&self.operator), Arc::clone(&self.properties));
        Ok(Arc::new(Self { operator, inputs: inputs.into(), properties, shared: Arc::default() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let scope = context.session_config().get_extension::<Scope>();
        let run = Run {
            scope: scope.ok_or_else(|| internal_datafusion_err!("a plan was run without a scope"))?,
            schema: self.schema(),
            partitions: self.properties.output_partitioning().partition_count(),
            inputs: Arc::clone(&self.inputs),
            context,
        };
        let (operator, shared) = (Arc::clone(&self.operator), Arc::clone(&self.shared));
        let start = async move {
            let prepare = || async { operator.prepare(&run).await.map_err(Arc::new) };
            let shared = shared.get_or_init(prepare).await.clone().map_err(Error::Shared)?;
            if run.partitions > 1 {
                step_aside().await;
            }
            operator.stream(shared, run, partition)
        };
        // The task pays for a batch once it has it. Paid on the way down, as DataFusion's `cooperative` does it,
        // a plan deeper than Tokio's budget would yield forever and never reach its leaves.
        let pay = |batch| async {
            tokio::task::coop::consume_budget().await;
            batch
        };
        let batches = futures::stream::once(start).try_flatten().then(pay).boxed();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl<O: Operator> fmt::Debug for OperatorExec<O> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl<O: Operator> DisplayAs for OperatorExec<O> {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
