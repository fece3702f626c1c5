//! One job from the client's side: submit it, wait for it, fetch its output, and remove it.
//!
//! Ballista recovers from the loss of an executor until the job has succeeded. After that, the output that the
//! executor held is gone, so the ranges that have not been fetched are submitted again.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::io::{Seek, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::config::{
    BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK,
};
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair,
    PartitionLocation, execute_query_result,
};
use ballista_core::version::insert_version_header;
use bifrons::cluster::{Job, Output};
use bifrons::{Error, Result};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tonic::codegen::{Service, http};
use tonic::transport::{Channel, Endpoint};

use crate::address::Address;
use crate::{MESSAGE_BYTES_MAX, failure, stage};

/// How long a process may take to accept a connection or to answer a ping, and a scheduler may have no executor.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the scheduler may take to hear that a job is no longer wanted.
const FAREWELL: Duration = Duration::from_secs(3);
/// How often a range is run whose output cannot be fetched.
const ATTEMPTS_MAX: usize = 3;
const FETCHES_AT_ONCE: usize = 4;
/// More of a range's output than this waits in a temporary file.
const OUTPUT_MEMORY_BYTES: usize = 32 << 20;

const SETTINGS: [(&str, &str); 2] =
    [(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, "1"), (BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, "200")];

type Failure = Box<dyn StdError + Send + Sync>;

pub(crate) struct Session {
    address: Address,
    channel: Option<Channel>,
    /// The answer that names the job in the scheduler. A run that is cancelled before it comes still needs it.
    submitted: Option<Shared<BoxFuture<'static, Result<String, String>>>>,
    has_succeeded: bool,
}

impl Session {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, channel: None, submitted: None, has_succeeded: false }
    }

    /// Sends the output of each range. Whatever becomes of this, [`end`](Self::end) must follow.
    pub(crate) async fn run(&mut self, job: &Job, outputs: &mpsc::Sender<Result<Output>>) -> Result<()> {
        let connect =
            async || Ok::<_, Failure>(watchful(Endpoint::new(self.address.url())?).connect().await?);
        let channel = connect().await.map_err(|cause| self.unreachable(&*cause))?;
        let channel = self.channel.insert(channel).clone();
        let (mut done, mut attempts) = (0, 0);
        while done < job.ranges {
            let id = self.submit(&channel, job, done).await?;
            let locations = self.wait(&channel, &id).await?;
            self.has_succeeded = true;
            // A task that was run again is listed twice, first with the output that was lost.
            let indexed = |it: PartitionLocation| Some((it.partition_id.as_ref()?.partition_id, it));
            let locations: BTreeMap<_, _> = locations.into_iter().filter_map(indexed).collect();
            if !locations.keys().copied().eq((0..).take(job.ranges - done)) {
                return Err(Error::Internal("a job has not given one output for each of its tasks".into()));
            }
            attempts += 1;
            let mut fetched =
                futures::stream::iter(locations.into_values()).map(fetch).buffered(FETCHES_AT_ONCE);
            while let Some(output) = fetched.next().await {
                match output {
                    Ok(output) => drop(outputs.send(Ok(output)).await),
                    Err(error) if attempts == ATTEMPTS_MAX => return Err(error),
                    Err(error) => {
                        tracing::warn!("{error}; running the rest again");
                        break;
                    }
                }
                (done, attempts) = (done + 1, 0);
            }
            self.end().await;
        }
        Ok(())
    }

    /// Cancels the job if it is running, and otherwise has its output removed.
    pub(crate) async fn end(&mut self) {
        let Some((channel, submitted)) = self.channel.as_ref().zip(self.submitted.take()) else { return };
        let tell = async {
            let (mut scheduler, Ok(job_id)) = (scheduler(channel), submitted.await) else { return };
            if self.has_succeeded {
                drop(
                    scheduler
                        .clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() })
                        .await,
                );
            } else {
                drop(scheduler.cancel_job(CancelJobParams { job_id }).await);
            }
        };
        // A scheduler that does not hear of it lets the job finish, and removes its output later.
        drop(tokio::time::timeout(FAREWELL, tell).await);
    }

    /// Submits the ranges from `first` on, and gives the id of the job.
    async fn submit(&mut self, channel: &Channel, job: &Job, first: usize) -> Result<String> {
        let plan = physical_plan_to_bytes_with_extension_codec(
            stage::plan(job, first..job.ranges)?,
            &*stage::codec(),
        )?;
        let setting =
            |(key, value): (&str, &str)| KeyValuePair { key: key.into(), value: Some(value.into()) };
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan.into())),
            settings: SETTINGS.map(setting).into(),
            session_id: "bifrons".into(),
            operation_id: String::new(),
        });
        insert_version_header(request.metadata_mut());
        let mut scheduler = scheduler(channel);
        let submitted = async move {
            match scheduler.execute_query(request).await.map_err(|cause| root(&cause))?.into_inner().result {
                Some(execute_query_result::Result::Success(accepted)) => Ok(accepted.job_id),
                _ => Err("it cannot read the plan".into()),
            }
        };
        self.has_succeeded = false;
        self.submitted.insert(submitted.boxed().shared()).clone().await.map_err(|cause| {
            let doubt = "is that `bifrons-cluster scheduler`, of this version?";
            Error::Cluster(format!("{} has not taken the job: {cause}; {doubt}", self.address))
        })
    }

    /// Where the output of a job is, once it has succeeded.
    async fn wait(&self, channel: &Channel, id: &str) -> Result<Vec<PartitionLocation>> {
        let (began, mut was_well) = (Instant::now(), Instant::now());
        loop {
            let status = scheduler(channel).get_job_status(GetJobStatusParams { job_id: id.into() }).await;
            let status = status.map_err(|cause| self.unreachable(&cause))?.into_inner().status;
            let trouble = match status.and_then(|status| status.status) {
                Some(Status::Successful(job)) => return Ok(job.partition_location),
                Some(Status::Failed(job)) => return Err(Error::Cluster(failure::explain(&job.error))),
                Some(_) if has_executors(channel).await.map_err(|cause| self.unreachable(&*cause))? => None,
                Some(_) => Some(format!(
                    "has no executor; start `bifrons-cluster executor --scheduler {}`",
                    self.address
                )),
                None => Some("has lost the job; was it restarted?".into()),
            };
            match trouble {
                Some(trouble) if was_well.elapsed() > PATIENCE => {
                    return Err(Error::Cluster(format!("the scheduler at {} {trouble}", self.address)));
                }
                Some(_) => {}
                None => was_well = Instant::now(),
            }
            // Asking this often adds a hundredth to the time of a job.
            tokio::time::sleep(
                (began.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_secs(1)),
            )
            .await;
        }
    }

    fn unreachable(&self, cause: &(dyn StdError + 'static)) -> Error {
        Error::Cluster(format!("cannot reach a scheduler at {}: {}", self.address, root(cause)))
    }
}

fn scheduler(channel: &Channel) -> SchedulerGrpcClient<Channel> {
    let bytes = MESSAGE_BYTES_MAX as usize;
    SchedulerGrpcClient::new(channel.clone())
        .max_encoding_message_size(bytes)
        .max_decoding_message_size(bytes)
}

/// The endpoint, whose calls fail once the other side is silent.
fn watchful(endpoint: Endpoint) -> Endpoint {
    endpoint
        .connect_timeout(PATIENCE)
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(PATIENCE)
}

/// Asks the scheduler's readiness probe.
async fn has_executors(channel: &Channel) -> Result<bool, Failure> {
    let mut channel = channel.clone();
    std::future::poll_fn(|context| channel.poll_ready(context)).await?;
    let reply = channel.call(http::Request::get("/readyz").body(tonic::body::Body::empty())?).await?;
    Ok(reply.status().is_success())
}

/// All of a range's output. None of it is passed on before that, since it may have to be run again.
async fn fetch(location: PartitionLocation) -> Result<Output> {
    let layout = location.layout();
    let Some((executor, partition)) = location.executor_meta.zip(location.partition_id) else {
        return Err(Error::Internal("a job's output has no place".into()));
    };
    let fetch = async {
        let endpoint = Arc::new(BallistaConfigGrpcEndpoint::new(Arc::new(|endpoint| Ok(watchful(endpoint)))));
        let (port, bytes) = (u16::try_from(executor.port)?, MESSAGE_BYTES_MAX as usize);
        let mut client =
            BallistaClient::try_new(&executor.host, port, bytes, false, Some(endpoint), 1, 0, 0, 0).await?;
        let batches =
            client.fetch_partition(&executor.id, &partition.into(), location.file_id, layout, true).await?;
        let mut output = tempfile::spooled_tempfile(OUTPUT_MEMORY_BYTES);
        stage::read_output(batches, |chunk| Ok(output.write_all(chunk)?)).await?;
        output.rewind()?;
        Ok::<Output, Failure>(Box::new(output))
    };
    fetch.await.map_err(|cause| {
        let (host, port) = (&executor.host, executor.port);
        Error::Cluster(format!("cannot fetch rows from the executor at {host}:{port}: {}", root(&*cause)))
    })
}

/// The first cause of an error. Those of gRPC say little else.
fn root(error: &(dyn StdError + 'static)) -> String {
    match (error.source(), error.downcast_ref::<tonic::Status>()) {
        (Some(cause), _) => root(cause),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}
