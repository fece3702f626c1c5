//! A stage of a job as an operator of DataFusion's.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use bifrons::cluster::{Job, Task, Worker};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_err, internal_datafusion_err, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr,
    PlanProperties,
};
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use crate::failure;

/// How many pieces a task fetches at once.
const FETCHES_AT_ONCE: usize = 8;

/// A task's output is a row for each of its chunks.
static OUTPUT: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("chunk", DataType::LargeBinary, false)])));

#[derive(Clone, Copy, Debug)]
enum Kind {
    Pieces,
    Ranges,
}

/// Carries out one task in each partition.
///
/// Its first input has the index of each task, since Ballista can give a task its own share of such a table. The
/// second, if there is one, coalesces the stage of the pieces, which is where Ballista divides a plan.
#[derive(Clone)]
pub struct Stage {
    kind: Kind,
    brief: Arc<[u8]>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    /// Only on an executor.
    worker: Option<(Worker, CancellationToken)>,
}

/// The plan for some of the ranges of a job.
pub(crate) fn plan(job: &Job, ranges: Range<usize>) -> Result<Arc<dyn ExecutionPlan>> {
    let indices = |tasks: Range<usize>| {
        let schema = Arc::new(Schema::new(vec![Field::new("task", DataType::UInt64, false)]));
        let partition = |task: usize| {
            Ok(vec![RecordBatch::try_new(
                Arc::clone(&schema),
                vec![Arc::new(UInt64Array::from(vec![task as u64]))],
            )?])
        };
        let partitions = tasks.map(partition).collect::<Result<Vec<_>>>()?;
        Result::<Arc<dyn ExecutionPlan>>::Ok(MemorySourceConfig::try_new_exec(&partitions, schema, None)?)
    };
    let mut inputs = vec![indices(ranges)?];
    if job.pieces > 0 {
        let pieces = Stage::new(Kind::Pieces, Arc::clone(&job.brief), vec![indices(0..job.pieces)?]);
        inputs.push(Arc::new(CoalescePartitionsExec::new(Arc::new(pieces))));
    }
    Ok(Arc::new(Stage::new(Kind::Ranges, Arc::clone(&job.brief), inputs)))
}

/// Passes on the output of one task from the partition that has it.
pub(crate) async fn read_output(
    mut batches: SendableRecordBatchStream,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut chunks = 0;
    while let Some(batch) = batches.try_next().await? {
        chunks += batch.num_rows();
        batch.column(0).as_binary::<i64>().iter().flatten().try_for_each(&mut take)?;
    }
    if chunks == 0 { exec_err!("the output of a task is lost") } else { Ok(()) }
}

impl Stage {
    fn new(kind: Kind, brief: Arc<[u8]>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Self {
        let tasks = inputs.first().map_or(0, |indices| indices.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&OUTPUT)),
            Partitioning::UnknownPartitioning(tasks),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { kind, brief, inputs, properties: Arc::new(properties), worker: None }
    }

    /// The same stage, whose tasks `worker` carries out until `stop` is cancelled.
    #[must_use]
    pub fn run_by(&self, worker: Worker, stop: CancellationToken) -> Self {
        Self { worker: Some((worker, stop)), ..self.clone() }
    }

    async fn task(self, partition: usize, context: Arc<TaskContext>) -> Result<Task> {
        let indices = self.inputs[0].execute(partition, Arc::clone(&context))?.try_next().await?;
        let index = indices.and_then(|it| it.column(0).as_primitive_opt::<UInt64Type>()?.iter().next()?);
        let index = index.ok_or_else(|| internal_datafusion_err!("a task has no index"))? as usize;
        // Below the operator that would mix them, each piece is a partition.
        let pieces = self.inputs.get(1).and_then(|mixed| mixed.children().pop().cloned());
        let mut fetches = Vec::new();
        for pieces in pieces.iter() {
            for piece in 0..pieces.output_partitioning().partition_count() {
                fetches.push(fetch(Arc::clone(pieces), piece, Arc::clone(&context)));
            }
        }
        let outputs = futures::stream::iter(fetches).buffered(FETCHES_AT_ONCE).try_collect().await?;
        Ok(match self.kind {
            Kind::Pieces => Task::Piece(index),
            Kind::Ranges => Task::Range(index, outputs),
        })
    }
}

async fn fetch(pieces: Arc<dyn ExecutionPlan>, piece: usize, context: Arc<TaskContext>) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    let append = |chunk: &[u8]| {
        output.extend_from_slice(chunk);
        Ok(())
    };
    read_output(pieces.execute(piece, context)?, append).await?;
    Ok(output)
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        "BifronsStage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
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
        Ok(Arc::new(Self {
            worker: self.worker.clone(),
            ..Self::new(self.kind, Arc::clone(&self.brief), inputs)
        }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some((worker, stop)) = self.worker.clone() else { return internal_err!("a stage has no worker") };
        let core_bytes_max = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        };
        let brief = Arc::clone(&self.brief);
        let run = move |task| worker.run(Arc::clone(&brief), task, core_bytes_max).map_err(failure::wrap);
        let chunks = futures::stream::once(self.clone().task(partition, context)).map_ok(run).try_flatten();
        let row = |chunk: Result<Vec<u8>>| {
            Ok(RecordBatch::try_new(
                Arc::clone(&OUTPUT),
                vec![Arc::new(LargeBinaryArray::from_iter_values([chunk?]))],
            )?)
        };
        // A task that was stopped must not look like one that finished.
        let stopped = stop.clone();
        let end =
            futures::stream::once(async move { stopped.is_cancelled().then(|| exec_err!("cancelled")) });
        let rows =
            chunks.map(row).take_until(stop.cancelled_owned()).chain(end.filter_map(std::future::ready));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {:?}", self.name(), self.kind)
    }
}

impl DisplayAs for Stage {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self:?}")
    }
}

/// Encodes Ballista's own operators, and a [`Stage`].
pub fn codec() -> Arc<dyn PhysicalExtensionCodec> {
    let codecs: Vec<Arc<dyn PhysicalExtensionCodec>> =
        vec![Arc::new(StageCodec), Arc::new(BallistaPhysicalExtensionCodec::default())];
    Arc::new(ComposedPhysicalExtensionCodec::new(codecs))
}

/// A byte for the kind, and the brief. This is the same in every version, so that a worker can name a mismatch.
#[derive(Debug)]
struct StageCodec;

impl PhysicalExtensionCodec for StageCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (kind, brief) = match (bytes, inputs) {
            ([0, brief @ ..], [_]) => (Kind::Pieces, brief),
            ([1, brief @ ..], [_] | [_, _]) => (Kind::Ranges, brief),
            _ => return internal_err!("this is no stage of Bifrons"),
        };
        Ok(Arc::new(Stage::new(kind, brief.into(), inputs.to_vec())))
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(stage) = plan.downcast_ref::<Stage>() else {
            return internal_err!("this is no stage of Bifrons");
        };
        bytes.push(stage.kind as u8);
        bytes.extend_from_slice(&stage.brief);
        Ok(())
    }
}
