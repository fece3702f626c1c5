//! One partition, from its assignment to its release: its store is opened, runs the pipeline, and is closed.
//!
//! Whatever goes wrong is tried again for as long as the partition is this member's, and shows in its state.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bifrons::live::{Clock, Live};
use bifrons::{Store, StoreError};
use bifrons_connect::{Assignment, Connectors};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Group;
use crate::error::StartError;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A member that was taken for dead is fenced off before it learns that. It must not take the store back meanwhile.
const FENCED_PAUSE: Duration = Duration::from_secs(10);
/// The note that says for how many partitions the stores are, in decimal digits.
const PARTITIONS_NOTE: &str = "group/v1/partitions";

pub struct Partition {
    pub number: i32,
    state: Mutex<State>,
    releasing: CancellationToken,
    released: CancellationToken,
}

#[derive(Clone)]
pub enum State {
    Opening,
    /// The latest try has failed, for this reason.
    Waiting(String),
    Running(Live, Connectors),
}

impl Partition {
    pub(super) fn hold(group: &Arc<Group>, number: i32) -> Arc<Self> {
        let (releasing, released) = Default::default();
        let partition = Arc::new(Self { number, state: State::Opening.into(), releasing, released });
        let (own, group) = (Arc::clone(&partition), Arc::clone(group));
        tokio::spawn(
            async move { own.keep(&group).await }.instrument(tracing::error_span!("partition", number)),
        );
        partition
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    /// Returns when its store is closed.
    pub async fn release(&self) {
        self.releasing.cancel();
        self.released.cancelled().await;
    }

    async fn keep(&self, group: &Arc<Group>) {
        let _released = self.released.drop_guard_ref();
        while !self.releasing.is_cancelled() {
            let Err(error) = self.open_and_run(group).await else { break };
            let reason = error.in_full();
            if !matches!(self.state(), State::Waiting(known) if known == reason) {
                tracing::warn!("{reason}");
            }
            *self.state.lock() = State::Waiting(reason);
            let is_fenced =
                matches!(error, StartError::Engine(bifrons::Error::Store(StoreError::Fenced { .. })));
            let pause = tokio::time::sleep(if is_fenced { FENCED_PAUSE } else { RETRY_PAUSE });
            self.releasing.run_until_cancelled(pause).await;
        }
    }

    async fn open_and_run(&self, group: &Arc<Group>) -> Result<(), StartError> {
        let (shared, location) = (Arc::clone(group), location(group, self.number));
        let live = bifrons::offload(move || {
            let store = Store::open_with(location, &shared.bucket)?;
            Live::start(
                store.with_memory_of(&shared.memory).with_planning(shared.planning.clone()),
                Clock::system(),
            )
        })
        .await?;
        let outcome = self.run(group, &live).await;
        let closed = live.shutdown().await;
        outcome?;
        closed?;
        tracing::info!("Closed its store");
        Ok(())
    }

    async fn run(&self, group: &Arc<Group>, live: &Live) -> Result<(), StartError> {
        let Some(partitions) = self.releasing.run_until_cancelled(self.partitions(group, live)).await else {
            return Ok(());
        };
        let assignment =
            Assignment { partition: self.number, partitions: partitions?, keyed: group.keyed.clone() };
        group.pipeline.apply(live).await?;
        let connectors =
            Connectors::start_assigned(live.clone(), group.connections.clone(), assignment).await?;
        *self.state.lock() = State::Running(live.clone(), connectors.clone());
        tracing::info!("Opened the store at {}", location(group, self.number).display());
        let fenced = self.releasing.run_until_cancelled(live.store().fenced()).await;
        connectors.shutdown().await;
        fenced.map_or(Ok(()), |error| Err(error.into()))
    }

    /// How many partitions there were when the group began. With more, keys move away from their history. So a new
    /// store has the number from that of partition 0, and only that one from Kafka.
    async fn partitions(&self, group: &Arc<Group>, live: &Live) -> Result<usize, StartError> {
        if let Some(partitions) = noted_partitions(live.store()) {
            return Ok(partitions);
        }
        let partitions = match self.number {
            0 => group.membership.partitions().await?,
            _ => self.partitions_of_first(group).await?,
        };
        live.save_note(PARTITIONS_NOTE, Some(partitions.to_string().into())).await?;
        let store = live.store().clone();
        bifrons::offload(move || store.publish()).await?;
        Ok(partitions)
    }

    async fn partitions_of_first(&self, group: &Arc<Group>) -> Result<usize, StartError> {
        loop {
            let (first, bucket) = (location(group, 0), group.bucket.clone());
            match bifrons::offload(move || Ok(noted_partitions(&Store::open_read_only_with(first, &bucket)?)))
                .await
            {
                Ok(Some(partitions)) => return Ok(partitions),
                Ok(None) | Err(bifrons::Error::Store(StoreError::Missing(_))) => {
                    let first = location(group, 0);
                    *self.state.lock() =
                        State::Waiting(format!("it waits for {} to be made", first.display()));
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn location(group: &Group, number: i32) -> PathBuf {
    group.location.join(format!("partition-{number}"))
}

fn noted_partitions(store: &Store) -> Option<usize> {
    String::from_utf8(store.note(PARTITIONS_NOTE)?).ok()?.parse().ok()
}
