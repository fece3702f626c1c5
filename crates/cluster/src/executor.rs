//! `bifrons-cluster executor`.

use std::fs::Permissions;
use std::net::IpAddr;
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ballista_core::utils::create_grpc_client_endpoint;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use bifrons::cluster::Worker;
use bifrons_ballista::{Address, MESSAGE_BYTES_MAX, codec};
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout_at};

use crate::engine::Engine;
use crate::{listen, warn_if_exposed};

/// How long a scheduler that was started at the same time may take to listen.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Flags {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    scheduler: Address,
    /// The address to listen on, for both ports
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port from which clients and other executors fetch its output [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// The port on which the scheduler gives it tasks [default: any that is free]
    #[arg(long, value_name = "PORT")]
    control_port: Option<u16>,
    /// The name under which others reach it [default: --host, or for 0.0.0.0 the address that the scheduler sees]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// How many tasks it runs at once [default: one for each core]
    #[arg(long, value_name = "N")]
    cores: Option<NonZero<usize>>,
    /// Where the output of tasks waits, in a folder of its own [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let Flags { scheduler, host, port, control_port, advertise, cores, work_dir } = flags;
    let cores = cores.map_or_else(std::thread::available_parallelism, Ok)?;
    // Ballista opens the ports itself, and would join the cluster before it finds one of them taken.
    let probes = [listen(host, port.unwrap_or(0))?, listen(host, control_port.unwrap_or(0))?];
    let [address, control] = [probes[0].local_addr()?, probes[1].local_addr()?];
    wait_for(&scheduler).await?;
    let parent = work_dir.unwrap_or_else(std::env::temp_dir);
    let folder = tempfile::Builder::new()
        .prefix("bifrons-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(&parent);
    let folder = folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;

    let (bind_host, url) =
        (if host.is_ipv6() { format!("[{host}]") } else { host.to_string() }, scheduler.url());
    let config = ExecutorProcessConfig {
        external_host: advertise.or_else(|| (!host.is_unspecified()).then(|| bind_host.clone())),
        bind_host,
        port: address.port(),
        grpc_port: control.port(),
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        vcores: cores.get(),
        work_dir: Some(folder.path().to_str().context("the work folder's name is not UTF-8")?.to_owned()),
        executor_heartbeat_interval_seconds: 1,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        grpc_max_decoding_message_size: MESSAGE_BYTES_MAX,
        grpc_max_encoding_message_size: MESSAGE_BYTES_MAX,
        override_physical_codec: Some(codec()),
        override_execution_engine: Some(Arc::new(Engine::new(Worker::new(cores)))),
        // A scheduler does not know the name under which it is reached, so reports go where this was told to.
        override_create_grpc_client_endpoint: Some(Arc::new(move |_| {
            Ok(create_grpc_client_endpoint(url.clone(), None)?)
        })),
        ..ExecutorProcessConfig::default()
    };
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    warn_if_exposed(host);
    eprintln!("The executor listens on {address} and {control}");
    drop(probes);
    let ended = start_executor_process(Arc::new(config)).await;
    ended.with_context(|| format!("cannot work for a scheduler at {scheduler}"))?;
    // Ballista ends in the same way when it is asked to and when it has lost its scheduler.
    tokio::select! {
        biased;
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        () = std::future::ready(()) => bail!("the scheduler at {scheduler} is gone, or has given this executor up"),
    }
}

async fn wait_for(scheduler: &Address) -> Result<()> {
    let (deadline, failure) =
        (Instant::now() + PATIENCE, || format!("cannot reach a scheduler at {scheduler}"));
    loop {
        match timeout_at(deadline, TcpStream::connect(scheduler.to_string())).await.with_context(failure)? {
            Err(_) if Instant::now() + PATIENCE / 10 < deadline => sleep(PATIENCE / 100).await,
            connected => return connected.map(drop).with_context(failure),
        }
    }
}
