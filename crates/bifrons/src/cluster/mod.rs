//! Runs a backtest in other processes.
//!
//! [`Query::run_on`] divides a run into the tasks of a [`Job`]. A [`Cluster`] takes each to a [`Worker`], and brings
//! back what that gives. To the cluster all of this is bytes, and a task may run anywhere and any number of times.

mod brief;
mod worker;

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
pub use bifrons_engine::Grain;
use futures::TryStreamExt;
use futures::stream::BoxStream;

pub use self::worker::{Task, Worker};
use crate::alerts::Backtest;
use crate::error::{Error, Result};
use crate::planning::Admitted;
use crate::query::{Bounds, Query, shown_columns};
use crate::rows::{Caveats, Rows};
use crate::runtime::with_deep_stack;

/// A run as tasks in two stages.
#[derive(Clone)]
pub struct Job {
    /// What every task is given: the plan, the snapshot, and how the work is divided.
    pub brief: Arc<[u8]>,
    /// How many [pieces](Task::Piece) come first. There may be none.
    pub pieces: usize,
    /// How many [ranges](Task::Range) follow, each of which is given the output of all pieces.
    pub ranges: usize,
}

/// All that a task has given.
pub type Output = Box<dyn Read + Send>;

/// Somewhere to run jobs.
pub trait Cluster {
    /// Runs a job, and gives the output of each of its ranges in order. Dropping the stream cancels the job.
    fn run(&self, job: Job) -> BoxStream<'static, Result<Output>>;
}

impl Query {
    /// As [`run`](Self::run), with `cluster` doing the work. Its workers must find the store where this process
    /// does. Events that are not yet in the store's files are sent along, as are those of a scratch store.
    pub fn run_on(&self, cluster: &dyn Cluster, bounds: Bounds, grain: Grain) -> Result<Rows> {
        let (job, shown, caveats, streams) = with_deep_stack(|| {
            let run = self.admit(bounds)?;
            let (caveats, Admitted { plan, instants, streams, .. }) = (Caveats::of(&run), run);
            let shown = shown_columns(&plan);
            let division = plan.divide(&instants, &streams, grain)?;
            let job = brief::write(self.prepared.front.language(), division, &streams)?;
            Ok::<_, Error>((job, shown, caveats, streams))
        })?;
        let (ranges, mut outputs, mut episodes) = (job.ranges, cluster.run(job), self.episodes.clone());
        Ok(Rows::start(caveats, async move |sender, progress| {
            // The snapshot keeps a writer from removing the files that the workers read.
            let _streams = streams;
            for done in 1..=ranges {
                let output = outputs.try_next().await?;
                for batch in batches(output.ok_or_else(|| Error::Cluster("the job was cancelled".into()))?)? {
                    match &mut episodes {
                        Some(episodes) => episodes.push(batch?)?,
                        None => drop(sender.send(batch?.project(&shown)?).await),
                    }
                }
                _ = progress.send(done as f64 / ranges as f64);
            }
            if let Some(episodes) = episodes.map(Backtest::finish) {
                drop(sender.send(episodes?).await);
            }
            Ok(())
        }))
    }
}

/// The rows in a task's output, which is an Arrow IPC stream, or nothing if there is no batch.
fn batches(output: impl Read) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
    let mut output = BufReader::new(output);
    let is_empty = output.fill_buf().map_err(|error| Error::Cluster(error.to_string()))?.is_empty();
    let reader = (!is_empty).then(|| StreamReader::try_new(output, None)).transpose()?;
    Ok(reader.into_iter().flatten().map(|batch| Ok(batch?)))
}
