//! Gives the tasks of an executor their worker, and stops those that are cancelled.
//!
//! Ballista cancels a task by dropping the future that waits for it, which leaves its operators running.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use bifrons::cluster::Worker;
use bifrons_ballista::Stage;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use tokio_util::sync::CancellationToken;

pub struct Engine {
    ballista: DefaultExecutionEngine,
    worker: Worker,
}

impl Engine {
    pub fn new(worker: Worker) -> Self {
        Self { ballista: DefaultExecutionEngine::new(), worker }
    }
}

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let stop = CancellationToken::new();
        let staff = |plan: Arc<dyn ExecutionPlan>| {
            Ok(match plan.downcast_ref::<Stage>() {
                Some(stage) => {
                    Transformed::yes(Arc::new(stage.run_by(self.worker.clone(), stop.clone())) as _)
                }
                None => Transformed::no(plan),
            })
        };
        let plan = plan.transform_up(staff)?.data;
        let task =
            self.ballista.create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)?;
        Ok(Arc::new(Stoppable { task, stop }))
    }
}

#[derive(Debug)]
struct Stoppable {
    task: Arc<dyn QueryStageExecutor>,
    stop: CancellationToken,
}

#[async_trait]
impl QueryStageExecutor for Stoppable {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let _stop = self.stop.drop_guard_ref();
        self.task.execute_query_stage(task, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.task.collect_plan_metrics()
    }
}

impl fmt::Display for Stoppable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.task)
    }
}
