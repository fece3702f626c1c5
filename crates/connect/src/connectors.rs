//! The handle that keeps the sources in step with the running queries.

use std::sync::Arc;
use std::time::Duration;

use bifrons::live::{Live, QueryInput, QueryState};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::backoff::Backoff;
use crate::config::Config;
use crate::error::Result;
use crate::mqtt::Mqtt;
use crate::status::{SinkStatus, Status};

/// How long a request waits for a broker to confirm its subscriptions.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(2);
/// Lets a burst of changes to queries be followed in one pass.
const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
/// How long tasks may take to finish what they have in hand.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// The running sources and sinks. Clones share them, and they stop when the last is dropped.
#[derive(Clone)]
pub struct Connectors {
    pub(crate) context: Context,
    pub(crate) mqtt: Arc<Mqtt>,
    sinks: Arc<[Arc<Mutex<SinkStatus>>]>,
    _running: Arc<DropGuard>,
}

impl Connectors {
    /// Checks the configuration, and starts its sources and sinks and those of the running queries on the current
    /// Tokio runtime. A broker that is down is no error: it shows in the [status](Self::status).
    pub async fn start(live: Live, config: Config) -> Result<Self> {
        let context = Context {
            live,
            closing: CancellationToken::new(),
            aborting: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        let running = Arc::new(context.aborting.clone().drop_guard());
        let mut changes = context.live.watch_queries();
        let mqtt = Arc::new(Mqtt::new(&context, &config.mqtt).await?);
        mqtt.follow().await?;
        let sinks = mqtt.start_sinks().into();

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
        Ok(Self { context, mqtt, sinks, _running: running })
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
            sources: self.mqtt.sources(),
            sinks: self.sinks.iter().map(|sink| sink.lock().clone()).collect(),
        }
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
    /// Asks the tasks to finish what they have in hand.
    pub closing: CancellationToken,
    aborting: CancellationToken,
    tasks: TaskTracker,
}

impl Context {
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(self.aborting.clone().run_until_cancelled_owned(task));
    }

    /// What queries read live. One that has failed counts, since it will go on from where it was.
    pub fn inputs(&self) -> Vec<QueryInput> {
        let queries = self.live.queries().into_iter();
        let reading =
            queries.filter(|query| query.state.is_running() || matches!(query.state, QueryState::Failed(_)));
        reading.flat_map(|query| query.inputs).filter(|input| input.is_live).collect()
    }
}
