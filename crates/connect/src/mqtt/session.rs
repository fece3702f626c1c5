//! One persistent session at a broker: it connects, subscribes, stores what arrives and then acknowledges it.
//!
//! While one batch is being synced, the next is read and parsed. So a lone message is stored at once, batches grow with
//! the rate, and a sync delays only the acknowledgements, for which the Receive Maximum leaves room. They go out in
//! the order of arrival, as MQTT demands. If the store fails, the connection is dropped with its messages
//! unacknowledged, and the broker sends them again.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bifrons::live::Acknowledgement;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

use super::backlog::Gauge;
use super::broker::Broker;
use super::connection::Connection;
use super::endpoint::Endpoint;
use super::inbox::Inbox;
use super::packets::{Incoming, Outgoing, unexpected};
use super::subscriptions::{Plan, Subscriptions};
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::Error;
use crate::source::BATCH_BYTES;

const SLOW_SYNC: Duration = Duration::from_millis(200);
const PROBE_PERIOD: Duration = Duration::from_millis(20);

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    Network(#[from] io::Error),
    #[error("its messages cannot be stored: {0}")]
    Store(#[from] Error),
}

/// Serves session `number` until the connectors close.
pub(super) async fn run(
    context: Context,
    broker: Arc<Broker>,
    number: usize,
    plans: watch::Receiver<Arc<Plan>>,
    settled: watch::Sender<u64>,
) {
    let client_id =
        if number == 0 { broker.client_id.clone() } else { format!("{}-{number}", broker.client_id) };
    let inbox = Inbox::new(context.live.clone(), format!("mqtt/{}/{number}", broker.name));
    let (plan, closing) = (Arc::clone(&plans.borrow()), context.closing.clone());
    let mut session = Session { context, broker, plans, plan, settled, inbox, held: BTreeSet::new() };
    let (mut backoff, mut reported) = (Backoff::default(), None);
    session.hold().await;
    let broker = Arc::clone(&session.broker);
    let address = &broker.endpoint.address;
    while let Some(opened) =
        closing.run_until_cancelled(Connection::open(&broker.endpoint, &client_id, true)).await
    {
        let fault = match opened {
            Ok(connection) => {
                tracing::info!("connected to the broker {address} as {client_id}");
                reported = None;
                let Err(fault) = session.serve(Link::new(connection)).await else { break };
                fault
            }
            Err(error) => {
                // An outage may last, and must not stop the streams' other sources. Late events are revisions.
                session.release().await;
                error.into()
            }
        };
        let reason = format!("the broker {address}: {fault}");
        session.plan = Arc::clone(&session.plans.borrow_and_update());
        session.plan.all_routes().for_each(|route| route.fail(&reason));
        session.settled.send_replace(session.plan.generation);
        if reported.as_ref() != Some(&reason) {
            tracing::warn!("{reason}; trying again");
            reported = Some(reason);
        }
        tokio::select! {
            () = backoff.wait() => {}
            Ok(()) = session.plans.changed() => {}
            () = closing.cancelled() => {}
        }
    }
    session.release().await;
}

/// What outlasts a connection.
struct Session {
    context: Context,
    broker: Arc<Broker>,
    plans: watch::Receiver<Arc<Plan>>,
    plan: Arc<Plan>,
    settled: watch::Sender<u64>,
    inbox: Inbox,
    /// The streams whose watermark waits, because the broker may have messages queued.
    held: BTreeSet<String>,
}

/// What ends with a connection.
struct Link {
    connection: Connection,
    subscriptions: Subscriptions,
    gauge: Gauge,
    /// The size of the messages since the last batch, and the numbers of those that want an acknowledgement.
    gathered: Option<(usize, Vec<u16>)>,
    syncing: VecDeque<Batch>,
}

struct Batch {
    appends: Vec<Acknowledgement>,
    ids: Vec<u16>,
    submitted: Instant,
}

impl Link {
    fn new(connection: Connection) -> Self {
        let (subscriptions, gauge, gathered, syncing) = Default::default();
        Self { connection, subscriptions, gauge, gathered, syncing }
    }

    /// Whether messages are likely to be waiting, here or at the broker, for a sync.
    fn is_behind(&self, endpoint: &Endpoint) -> bool {
        self.gauge.received - self.gauge.acknowledged >= endpoint.receive_maximum.get().into()
            || self.syncing.front().is_some_and(|batch| batch.submitted.elapsed() > SLOW_SYNC)
    }

    fn acknowledge(&mut self, ids: Vec<u16>) -> io::Result<()> {
        self.gauge.acknowledged += ids.len() as u64;
        ids.into_iter().try_for_each(|id| self.connection.send(Outgoing::Acknowledge { id }))?;
        self.connection.prompt();
        Ok(())
    }
}

/// Waits until the oldest batch is synced, and gives its messages. It is cancel-safe.
async fn synced(batches: &mut VecDeque<Batch>) -> Result<Vec<u16>, Error> {
    while let Some(Batch { appends, .. }) = batches.front_mut()
        && let Some(append) = appends.last_mut()
    {
        append.await?;
        appends.pop();
    }
    Ok(batches.pop_front().map(|batch| batch.ids).unwrap_or_default())
}

impl Session {
    /// Returns `Ok` when the connectors close.
    async fn serve(&mut self, mut link: Link) -> Result<(), Fault> {
        let outcome = self.converse(&mut link).await;
        // The broker may be gone for good, so what has arrived is stored, at the risk of a repeat.
        self.submit(&mut link).await?;
        outcome?;
        while !link.syncing.is_empty() {
            let ids = synced(&mut link.syncing).await?;
            link.acknowledge(ids)?;
        }
        link.connection.close().await;
        Ok(())
    }

    async fn converse(&mut self, link: &mut Link) -> Result<(), Fault> {
        self.adopt_plan(link)?;
        if link.connection.terms.has_session {
            self.hold().await;
        } else if self.plan.all_routes().any(|route| route.was_confirmed()) {
            let address = &self.broker.endpoint.address;
            tracing::warn!("messages may be missing, since the broker {address} has not kept the session");
        }
        let mut probes = tokio::time::interval(PROBE_PERIOD);
        probes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut closing = std::pin::pin!(self.context.closing.clone().cancelled_owned());
        loop {
            self.take_packets(link).await?;
            let is_large = matches!(link.gathered, Some((BATCH_BYTES.., _)));
            if is_large || link.is_behind(&self.broker.endpoint) {
                self.hold().await;
            }
            if is_large || link.syncing.is_empty() {
                self.submit(link).await?;
            }
            tokio::select! {
                biased;
                () = &mut closing => return Ok(()),
                ids = synced(&mut link.syncing), if !link.syncing.is_empty() => link.acknowledge(ids?)?,
                Ok(()) = self.plans.changed() => self.adopt_plan(link)?,
                _ = probes.tick(), if !(self.held.is_empty() && link.syncing.is_empty()) => {
                    if !self.held.is_empty() && !link.gauge.is_probing() {
                        link.connection.send(Outgoing::Ping)?;
                        link.gauge.probe(link.connection.pings);
                    }
                }
                outcome = link.connection.exchange() => outcome?,
            }
        }
    }

    fn adopt_plan(&mut self, link: &mut Link) -> io::Result<()> {
        self.plan = Arc::clone(&self.plans.borrow_and_update());
        link.subscriptions.apply(&self.plan, &mut link.connection)
    }

    /// Handles all that has been read.
    async fn take_packets(&mut self, link: &mut Link) -> Result<(), Fault> {
        let arrival_ms = self.context.live.clock().now_ms();
        let (mut confirmed, mut has_caught_up) = (Vec::new(), false);
        while let Some(packet) = link.connection.receive()? {
            match packet {
                Incoming::Message(message) => {
                    // An empty message only clears a retained one.
                    if !message.payload.is_empty() && !message.is_stored_by(&self.broker.client_id) {
                        link.subscriptions.deliver(&message, arrival_ms, &mut self.inbox);
                    }
                    let (bytes, ids) = link.gathered.get_or_insert_default();
                    *bytes += message.payload.len();
                    ids.extend(message.id);
                    link.gauge.received += u64::from(message.id.is_some());
                }
                Incoming::Answer { id, refusal: None } => confirmed.extend(link.subscriptions.answer(id)),
                Incoming::Answer { id, refusal: Some(reason) } => {
                    for route in link.subscriptions.answer(id) {
                        let address = &self.broker.endpoint.address;
                        let reason = format!(
                            "the broker {address} refused to subscribe to {}: {reason}",
                            route.filter
                        );
                        tracing::warn!("{reason}");
                        route.fail(&reason);
                    }
                }
                Incoming::Pong => has_caught_up |= link.gauge.pong(),
                Incoming::Unsubscribed => {}
                Incoming::Connected(_) => return Err(unexpected().into()),
            }
        }
        self.broker.confirm(&self.context.live, &confirmed).await?;
        if link.subscriptions.is_settled() && *self.settled.borrow() != self.plan.generation {
            self.settled.send_replace(self.plan.generation);
        }
        if has_caught_up && !link.is_behind(&self.broker.endpoint) {
            self.submit(link).await?;
            self.release().await;
        }
        Ok(())
    }

    async fn submit(&mut self, link: &mut Link) -> Result<(), Error> {
        if let Some((_, ids)) = link.gathered.take() {
            let appends = self.inbox.submit(&self.held).await?;
            link.syncing.push_back(Batch { appends, ids, submitted: Instant::now() });
        }
        Ok(())
    }

    /// Makes the watermarks wait for what the broker has queued, which is nothing for a route that is new.
    async fn hold(&mut self) {
        for route in self.plan.all_routes().filter(|route| route.was_confirmed()) {
            if !self.held.contains(&route.stream) {
                self.held.insert(route.stream.clone());
                self.inbox.declare_backlog(&route.stream, true).await;
            }
        }
    }

    async fn release(&mut self) {
        for stream in std::mem::take(&mut self.held) {
            self.inbox.declare_backlog(&stream, false).await;
        }
    }
}
