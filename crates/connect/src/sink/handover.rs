//! Lets a sink go on where another member of the group has left off, even one that was killed.
//!
//! A successor has every result of which anything was sent, and makes the same messages of it under the same names. It
//! begins at the cursor in the bucket, which may be some seconds behind.
//!
//! A sink to Kafka leaves out those messages that its topic has already. To find them it keeps a *mark*: ends of the topic
//! which no message of a result after the cursor precedes.

use std::time::Duration;

use bifrons::live::Live;
use serde::{Deserialize, Serialize};

use super::changes::seq_of_key;
use super::{Outlet, Sink};
use crate::error::{Result, internal, invalid};
use crate::kafka::{Ends, Tail};

const VERSION: u32 = 1;
/// A successor reads back what the whole group has sent in up to twice this time.
const MARK_PERIOD: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Mark {
    version: u32,
    ends: Ends,
}

/// The keeper of one sink's mark.
pub(super) struct Marker {
    live: Live,
    tail: Tail,
    query: String,
    cursor: String,
}

impl Marker {
    pub fn of(live: &Live, sink: &Sink) -> Option<Self> {
        let (query, cursor) = (sink.status.query.clone(), sink.cursor.clone());
        Some(Self { live: live.clone(), tail: sink.tail.clone()?, query, cursor })
    }

    /// Has the outlet leave out what was delivered of the results after `seq`. Call it before anything is sent.
    pub async fn resume(&self, outlet: &mut dyn Outlet, registration: u64, seq: u64) -> Result<()> {
        let Some(note) = self.live.note(&self.cursor) else {
            return self.save(self.tail.ends().await?).await;
        };
        let mark = serde_json::from_slice(&note).ok().filter(|mark: &Mark| mark.version == VERSION);
        let mark = mark.ok_or_else(|| invalid!("its position was stored by a newer version of Bifrons"))?;
        if seq < self.live.query(&self.query)?.last_seq {
            let is_ahead = move |name: &[u8]| seq_of_key(name, registration).is_some_and(|own| own > seq);
            outlet.omit(self.tail.names(mark.ends, is_ahead).await?);
        }
        Ok(())
    }

    /// Moves the mark along, for ever. One that stays behind only makes a successor read more.
    pub async fn keep_up(&self) {
        let mut saved = Ends::new();
        loop {
            match self.advance(&saved).await {
                Ok(ends) => saved = ends,
                Err(error) => {
                    tracing::debug!("cannot move the mark of {}: {error}", self.cursor);
                    tokio::time::sleep(MARK_PERIOD).await;
                }
            }
        }
    }

    async fn advance(&self, saved: &Ends) -> Result<Ends> {
        let ends = self.tail.ends().await?;
        // Nothing of a later result can be before those ends, since there is none yet.
        let last_seq = self.live.query(&self.query)?.last_seq;
        loop {
            tokio::time::sleep(MARK_PERIOD).await;
            if self.live.cursor(&self.query, &self.cursor)? >= Some(last_seq) {
                break;
            }
        }
        if ends != *saved {
            self.save(ends.clone()).await?;
        }
        Ok(ends)
    }

    async fn save(&self, ends: Ends) -> Result<()> {
        let note = serde_json::to_vec(&Mark { version: VERSION, ends }).map_err(internal)?;
        Ok(self.live.save_note(&self.cursor, Some(note)).await?)
    }
}
