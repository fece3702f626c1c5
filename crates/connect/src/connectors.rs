//! The handle that runs the sources and sinks, and keeps subscriptions in step with the running queries.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bifrons::live::{Live, QueryInput, QueryState};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::backoff::Backoff;
use crate::config::Config;
use crate::destination::PATIENCE;
use crate::error::{Error, Result};
use crate::kafka::Assignment;
use crate::mqtt::{Brokers, Mqtt};
use crate::sink::driver;
use crate::source::{Meter, Until};
use crate::status::{SinkStatus, Status};

/// How long a request waits for a broker to confirm its subscriptions.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(2);
/// Lets a burst of changes to queries be followed in one pass.
const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
/// How often a drain looks at the sinks.
const DRAIN_PAUSE: Duration = Duration::from_millis(10);
/// How long tasks may take to finish what they have in hand.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// The running sources and sinks. Clones share them, and they stop when the last is dropped.
#[derive(Clone)]
pub struct Connectors {
    pub(crate) context: Context,
    pub(crate) mqtt: Arc<Mqtt>,
    sources: Arc<[Meter]>,
    sinks: Arc<[Arc<Mutex<SinkStatus>>]>,
    _running: Arc<DropGuard>,
}

impl Connectors {
    /// Checks the configuration, and starts its sources and sinks and those of the running queries on the current
    /// Tokio runtime. A broker that is down is no error: it shows in the [status](Self::status).
    pub async fn start(live: Live, config: Config) -> Result<Self> {
        Self::start_in(Context::new(live), config).await
    }

    /// The same for the store of one partition, which has come to this [member](crate::Membership) of a group.
    pub async fn start_assigned(live: Live, config: Config, assignment: Assignment) -> Result<Self> {
        Self::start_in(Context { assignment: Some(assignment.into()), ..Context::new(live) }, config).await
    }

    async fn start_in(context: Context, config: Config) -> Result<Self> {
        let mut brokers = Brokers::named(&config.mqtt);
        let sources = config.declare_sources(&mut brokers)?;
        let mut sinks = Vec::new();
        for name in config.sinks.keys() {
            let sink = config.declare_sink(name, &brokers)?;
            sink.check_live(&context.live).map_err(|error| error.within("sink", name))?;
            sinks.push(sink);
        }

        let running = Arc::new(context.aborting.clone().drop_guard());
        let mut changes = context.live.watch_queries();
        let meters: Arc<[_]> = sources.iter().map(|source| source.meter().clone()).collect();
        let fed = meters.iter().map(|meter| meter.status().stream).collect();
        let mqtt = Arc::new(Mqtt::new(&context, &brokers, fed).await?);
        mqtt.follow().await?;
        sources.into_iter().for_each(|source| context.spawn(source.run(context.clone(), Until::Closing)));
        let sinks = mqtt.sinks().chain(sinks).map(|sink| driver::start(&context, sink)).collect();

        let follower = Arc::clone(&mqtt);
        context.spawn(context.closing.clone().run_until_cancelled_owned(async move {
            while changes.changed().await.is_ok() {
                let mut backoff = Backoff::default();
                while let Err(error) = follower.follow().await {
                    tracing::warn!("cannot change the subscriptions: {error}");
                    backoff.wait().await;
                }
                tokio::time::sleep(FOLLOW_PAUSE).await;
            }
        }));
        Ok(Self { context, mqtt, sources: meters, sinks, _running: running })
    }

    /// Refuses a query that would read a broker or a topic which the configuration does not allow.
    pub fn check(&self, inputs: &[QueryInput]) -> Result<()> {
        inputs.iter().filter(|input| input.is_live).try_for_each(|input| self.mqtt.check(input))
    }

    /// Returns once the brokers have confirmed the subscriptions of the queries that run now, or are down, and after
    /// two seconds at the latest. What is published from then on reaches those queries.
    pub async fn refresh(&self) {
        // The task that follows the queries reports a failure, and tries again.
        if self.mqtt.has_brokers() && self.mqtt.follow().await.is_ok() {
            drop(tokio::time::timeout(CONFIRMATION_WAIT, self.mqtt.settled()).await);
        }
    }

    /// The state and the counters of each source and sink.
    pub fn status(&self) -> Status {
        Status {
            sources: self.mqtt.sources().into_iter().chain(self.sources.iter().map(Meter::status)).collect(),
            sinks: self.sinks.iter().map(|sink| sink.lock().clone()).collect(),
        }
    }

    /// Why a source of an [`Assignment`] has stopped for good, if one has.
    pub fn obstacle(&self) -> Option<&str> {
        self.context.obstacle.get().map(String::as_str)
    }

    /// Returns once every sink has delivered the results that are stored by now, and fails if one has been down for
    /// 30 seconds.
    pub async fn drain(&self) -> Result<()> {
        for sink in self.sinks.iter() {
            let query = sink.lock().query.clone();
            let last_seq = self.context.live.query(&query)?.last_seq;
            let (mut reached, mut since) = (0, Instant::now());
            while let SinkStatus { seq, error, name, .. } = { sink.lock().clone() }
                && seq < last_seq
            {
                if seq > reached {
                    (reached, since) = (seq, Instant::now());
                } else if let Some(error) = error.filter(|_| since.elapsed() > PATIENCE) {
                    return Err(Error::Unreachable(format!("the sink \"{name}\": {error}")));
                }
                tokio::time::sleep(DRAIN_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Stores and acknowledges what has been received, and stops every source, sink and replay. The brokers keep
    /// their sessions. Call it before [`Live::shutdown`].
    pub async fn shutdown(&self) {
        let Context { closing, aborting, tasks, .. } = &self.context;
        closing.cancel();
        tasks.close();
        drop(tokio::time::timeout(SHUTDOWN_GRACE, tasks.wait()).await);
        aborting.cancel();
        tasks.wait().await;
    }
}

/// What every task of a connector has.
#[derive(Clone)]
pub(crate) struct Context {
    pub live: Live,
    pub assignment: Option<Arc<Assignment>>,
    pub obstacle: Arc<OnceLock<String>>,
    /// Asks the tasks to finish what they have in hand.
    pub closing: CancellationToken,
    aborting: CancellationToken,
    tasks: TaskTracker,
}

impl Context {
    pub fn new(live: Live) -> Self {
        let (assignment, obstacle, closing, aborting, tasks) = Default::default();
        Self { live, assignment, obstacle, closing, aborting, tasks }
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(self.aborting.clone().run_until_cancelled_owned(task).in_current_span());
    }

    /// What queries read live. One that has failed counts, since it will go on from where it was.
    pub fn inputs(&self) -> Vec<QueryInput> {
        let queries = self.live.queries().into_iter();
        let reading =
            queries.filter(|query| query.state.is_running() || matches!(query.state, QueryState::Failed(_)));
        reading.flat_map(|query| query.inputs).filter(|input| input.is_live).collect()
    }
}
