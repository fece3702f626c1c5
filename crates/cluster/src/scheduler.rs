//! `bifrons-cluster scheduler`.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use bifrons_ballista::{MESSAGE_BYTES_MAX, codec};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::signal::unix::{SignalKind, signal};

use crate::{listen, warn_if_exposed};

#[derive(clap::Args)]
pub struct Flags {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port for clients and executors, or 0 for any that is free
    #[arg(long, default_value_t = 50050)]
    port: u16,
    /// How long an executor may be silent before its tasks go to others
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = clap::value_parser!(u64).range(3..=3600))]
    executor_timeout: u64,
}

pub async fn run(Flags { host, port, executor_timeout }: Flags) -> Result<()> {
    let listener = listen(host, port)?;
    let address = listener.local_addr()?;
    let config = Arc::new(SchedulerConfig {
        bind_host: host.to_string(),
        bind_port: address.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: executor_timeout,
        expire_dead_executor_interval_seconds: 1,
        // The state of a job has its brief, and a client asks for it every second.
        finished_job_state_clean_up_interval_seconds: 60,
        grpc_server_max_decoding_message_size: MESSAGE_BYTES_MAX,
        grpc_server_max_encoding_message_size: MESSAGE_BYTES_MAX,
        grpc_client_max_message_size: MESSAGE_BYTES_MAX,
        override_physical_codec: Some(codec()),
        ..SchedulerConfig::default()
    });
    let cluster = BallistaCluster::new_from_config(&config).await?;
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config).await?;
    listener.set_nonblocking(true)?;
    let (listener, mut terminate) =
        (tokio::net::TcpListener::from_std(listener)?, signal(SignalKind::terminate())?);
    warn_if_exposed(host);
    eprintln!("The scheduler listens on {address}");
    tokio::select! {
        served = start_grpc_service_with_listener(listener, scheduler) => Ok(served?),
        _ = terminate.recv() => Ok(()),
    }
}
