//! Carries out the tasks of jobs.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use bifrons_engine::{Evaluator, Options, Progress, Streams};
use bifrons_log::Snapshot;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_128;

use super::batches;
use super::brief::Brief;
use crate::error::{Error, Result};
use crate::rows::{Caveats, Rows};
use crate::runtime::{RUNTIME, offload};

/// Output is passed on once there is this much.
const CHUNK_BYTES: usize = 1 << 20;

/// One task of a [`Job`](super::Job), by its index in its stage.
pub enum Task {
    /// Makes panes of some events.
    Piece(usize),
    /// Gives the rows of some instants. It has the output of all pieces, in order.
    Range(usize, Vec<Vec<u8>>),
}

/// Carries out tasks, any number at once. Clones share it.
#[derive(Clone)]
pub struct Worker {
    cores: NonZero<usize>,
    /// The snapshot of the latest task, by its hash. It has the statistics and indexes that the next one needs.
    latest: Arc<Mutex<Option<(u128, Streams)>>>,
}

impl Worker {
    /// A task uses one of its `cores`, unless its stage has too few tasks to fill them.
    pub fn new(cores: NonZero<usize>) -> Self {
        // Threads take the priority of the one that starts them, which a cluster may lower for its tasks.
        LazyLock::force(&RUNTIME);
        Self { cores, latest: Arc::default() }
    }

    /// The output of a task, in at least one chunk. Its tables may take so many bytes for each core that it uses.
    /// Dropping the stream cancels the task.
    pub fn run(
        &self,
        brief: Arc<[u8]>,
        task: Task,
        core_bytes_max: usize,
    ) -> BoxStream<'static, Result<Vec<u8>>> {
        let worker = self.clone();
        let rows = Rows::start(Caveats::default(), async move |sender, _| {
            worker.evaluate(brief, task, core_bytes_max, sender).await
        });
        let next = async |state: Option<(Rows, Option<StreamWriter<Vec<u8>>>)>| {
            let Some((mut rows, mut writer)) = state else { return Ok(None) };
            while let Some(batch) = rows.try_next().await? {
                let own = match &mut writer {
                    Some(own) => own,
                    None => writer.insert(StreamWriter::try_new(Vec::new(), batch.schema_ref())?),
                };
                own.write(&batch)?;
                if own.get_ref().len() >= CHUNK_BYTES {
                    return Ok(Some((std::mem::take(own.get_mut()), Some((rows, writer)))));
                }
            }
            Ok(Some((writer.map(StreamWriter::into_inner).transpose()?.unwrap_or_default(), None)))
        };
        futures::stream::try_unfold(Some((rows, None)), next).boxed()
    }

    async fn evaluate(
        self,
        bytes: Arc<[u8]>,
        task: Task,
        core_bytes_max: usize,
        sender: mpsc::Sender<RecordBatch>,
    ) -> Result<()> {
        let (brief, cores, own_bytes) = (Brief::read(&bytes)?, self.cores.get(), Arc::clone(&bytes));
        let streams = offload(move || self.streams(&Brief::read(&own_bytes)?)).await?;
        let options = |cores: usize| Options {
            cores: NonZero::new(cores).unwrap_or(NonZero::<usize>::MIN),
            memory: Arc::new(GreedyMemoryPool::new(core_bytes_max.saturating_mul(cores.max(1)))),
            live: false,
        };
        let unknown = || Error::Internal("a job has no such task".into());
        match task {
            Task::Piece(index) => {
                let (plan, piece) = (brief.plan()?, *brief.pieces.get(index).ok_or_else(unknown)?);
                let mut panes = plan.evaluate_piece(piece, streams, options(1)).await?;
                while let Some(batch) = panes.try_next().await? {
                    drop(sender.send(batch).await);
                }
            }
            Task::Range(index, outputs) => {
                let instants = brief.ranges.get(index).ok_or_else(unknown)?.clone();
                let rows: Vec<Vec<_>> = outputs
                    .into_iter()
                    .map(|output| batches(&output[..])?.try_collect())
                    .collect::<Result<_>>()?;
                if rows.len() != brief.pieces.len() {
                    return Err(Error::Internal("a task lacks the output of a piece".into()));
                }
                let plan = brief.plan()?.supplied(brief.pieces.iter().copied().zip(rows));
                let mut evaluator = Evaluator::new(plan, options(cores / brief.ranges.len()));
                let mut evaluation = evaluator.evaluate(instants, brief.ranges[0].span().since, streams);
                while let Some(step) = evaluation.next().await? {
                    if let Progress::Rows(batch) = step {
                        drop(sender.send(batch).await);
                    }
                }
            }
        }
        Ok(())
    }

    fn streams(&self, brief: &Brief<'_>) -> Result<Streams> {
        let hashes = brief.snapshots.iter().flat_map(|parcel| xxh3_128(parcel).to_le_bytes());
        let (hash, mut latest) = (xxh3_128(&hashes.collect_vec()), self.latest.lock());
        if let Some((_, streams)) = latest.as_ref().filter(|(known, _)| *known == hash) {
            return Ok(streams.clone());
        }
        let open = |parcel: &&[u8]| {
            Snapshot::from_parcel(parcel).map_err(|error| match error {
                bifrons_log::Error::Missing(_) => Error::NotFound(format!(
                    "{error} on its machine; every executor must see the store at that path"
                )),
                other => other.into(),
            })
        };
        let streams: Streams = brief.snapshots.iter().map(open).collect::<Result<_>>()?;
        *latest = Some((hash, streams.clone()));
        Ok(streams)
    }
}
