//! A server that shares its pipeline's topics with others, in a Kafka consumer group.
//!
//! Each partition has a store of its own, in which the whole pipeline runs. The group says who opens which, and a
//! bucket fences off whoever had it before. Members never talk to each other.

mod partition;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bifrons::pipeline::Pipeline;
use bifrons::planning::PlanningOptions;
use bifrons::{BucketOptions, Store};
use bifrons_connect::{Change, Membership};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::partition::Partition;
use crate::config::Config;
use crate::error::StartError;
use crate::guard::Guard;
use crate::limits::memory_limit_bytes;
use crate::listen;

/// A member that has its port, and is joining its group.
pub struct Member {
    group: Arc<Group>,
    changes: mpsc::UnboundedReceiver<Change>,
    guard: Guard,
    listener: TcpListener,
    address: SocketAddr,
}

/// What the partitions and the handlers share.
struct Group {
    name: String,
    membership: Membership,
    /// What the stores are in.
    location: PathBuf,
    bucket: BucketOptions,
    planning: PlanningOptions,
    /// Has the one memory limit of all the stores.
    memory: Store,
    pipeline: Pipeline,
    connections: bifrons_connect::Config,
    /// The streams whose records must be in the partition of their key.
    keyed: BTreeSet<String>,
    held: Mutex<BTreeMap<i32, Arc<Partition>>>,
}

impl Member {
    /// Checks that the pipeline of `config` can run on each partition, takes the port, and asks to join the group `name`.
    pub async fn start(name: &str, config: Config) -> Result<Self, StartError> {
        let (settings, pipeline) = (&config.server, only_pipeline(&config)?);
        let keyed = pipeline.check_partitioned()?;
        let (connections, planning) =
            (config.connectors(std::slice::from_ref(&pipeline))?, config.planner.options()?);
        let wanted = listen::resolve(&settings.host, settings.port).await?;
        let guard = Guard::new(settings, wanted.ip())?;
        let (listener, address) = listen::bind(wanted).await?;
        let (membership, changes) = Membership::join(name, &connections)?;
        if !bifrons::is_bucket(&settings.data) {
            tracing::warn!(
                "Its stores are in a folder, so all members must be on this machine and share that"
            );
        }
        let group = Group {
            name: name.to_owned(),
            membership,
            location: settings.data.clone(),
            bucket: BucketOptions { take_over: true, is_reproducible: true, ..settings.bucket() },
            planning,
            memory: Store::scratch().with_memory_limit(memory_limit_bytes(settings.memory_limit)),
            pipeline,
            connections,
            keyed,
            held: Mutex::default(),
        };
        Ok(Self { group: group.into(), changes, guard, listener, address })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs the partitions that it is given until `stop` completes. Then closes their stores, and leaves the group.
    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        let Self { group, changes, guard, listener, .. } = self;
        let (closing, clients) = (CancellationToken::new(), TaskTracker::new());
        let follow = async {
            group.follow(changes, stop).await;
            group.membership.leave().await;
        };
        tokio::select! {
            () = listen::accept(listener, status::router(&group, guard), &closing, &clients) => {}
            () = follow => closing.cancel(),
        }
    }
}

impl Group {
    async fn follow(
        self: &Arc<Self>,
        mut changes: mpsc::UnboundedReceiver<Change>,
        stop: impl Future<Output = ()>,
    ) {
        let mut stop = std::pin::pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(change) = changes.recv() => match change {
                    Change::Assigned(numbers) => {
                        let mut held = self.held.lock();
                        for number in numbers {
                            held.entry(number).or_insert_with(|| Partition::hold(self, number));
                        }
                    }
                    Change::Revoked(numbers, _successor_waits) => self.release(|it| numbers.contains(it)).await,
                },
            }
        }
        self.release(|_| true).await;
    }

    async fn release(&self, is_gone: impl Fn(&i32) -> bool) {
        let gone: Vec<_> = self.held.lock().extract_if(.., |number, _| is_gone(number)).collect();
        join_all(gone.iter().map(|(_, partition)| partition.release())).await;
    }
}

/// Anything else that a configuration declares could be neither checked nor divided.
fn only_pipeline(config: &Config) -> Result<Pipeline, StartError> {
    let Config { streams, queries, alerts, mqtt, sources, sinks, prometheus, default_broker, .. } = config;
    let others = [
        ("[streams]", streams.is_empty()),
        ("[queries]", queries.is_empty()),
        ("[alerts]", alerts.is_empty()),
        ("[sources]", sources.is_empty()),
        ("[sinks]", sinks.is_empty()),
        ("an MQTT broker", mqtt.is_empty() && default_broker.is_none()),
        ("an upstream Prometheus", prometheus.upstream.is_none()),
    ];
    if let Some((other, _)) = others.iter().find(|(_, is_absent)| !is_absent) {
        return Err(StartError::Config(format!(
            "a member of a group runs only its pipeline, and cannot have {other}"
        )));
    }
    match <[_; 1]>::try_from(config.read_pipelines()?) {
        Ok([pipeline]) => Ok(pipeline),
        Err(_) => Err(StartError::Config("a member of a group needs exactly one pipeline".into())),
    }
}
