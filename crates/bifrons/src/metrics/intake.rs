//! Messages of Prometheus's remote protocols on their way into a stream.

use std::sync::Arc;

use bifrons_log::{Commit, TIME};
use bifrons_metrics::remote::{self, LeftOut};
use bifrons_metrics::{Admitted, Writer};
use parking_lot::Mutex;

use crate::error::Result;
use crate::live::{Acknowledgement, Append, Live};
use crate::runtime::offload;
use crate::streams::check_name;

/// What a compressed body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// A request of remote write 1.0.
    Write,
    /// The reply to a [`read_request`](super::read_request).
    History,
}

impl Message {
    /// The most that it may hold once it is decompressed.
    pub fn bytes_max(self) -> usize {
        match self {
            Self::Write => 64 << 20,
            Self::History => 256 << 20,
        }
    }

    /// Whether a compressed body is within that limit.
    pub fn fits(self, body: &[u8]) -> bool {
        !remote::exceeds(body, self.bytes_max())
    }
}

/// What became of the samples in a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// Those that were stored.
    pub stored: u64,
    /// Those whose series has one with the same time.
    pub repeated: u64,
    /// Those whose series another replica supplies.
    pub from_standby: u64,
    /// Those that cannot be stored.
    pub left_out: LeftOut,
    /// The greatest time among the stored ones.
    pub newest_ms: Option<i64>,
}

/// Stores samples in one stream, each once. Clones share it, and a stream should have only one.
#[derive(Clone)]
pub struct Intake {
    live: Live,
    stream: Arc<str>,
    /// Held until the admitted samples are in the log, so that the next message finds them.
    writer: Arc<Mutex<Writer>>,
}

impl Intake {
    /// Series that differ only in `replica_label` are stored as one without it, from one replica at a time.
    pub fn new(live: &Live, stream: &str, replica_label: Option<String>) -> Result<Self> {
        check_name(stream)?;
        let writer = Writer::new(&live.store().log, stream).with_replica_label(replica_label);
        Ok(Self { live: live.clone(), stream: stream.into(), writer: Arc::new(Mutex::new(writer)) })
    }

    /// The name of the stream.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// A number that changes when the stream is deleted, and the time before which retention has deleted samples.
    pub fn extent(&self) -> Option<(u64, Option<i64>)> {
        self.live.store().log.snapshot().stream(&self.stream).map(|stream| (stream.id(), stream.horizon_ms()))
    }

    /// Decodes a body and stores its samples. They are durable, repeated ones too, once the acknowledgement says so.
    pub async fn submit(&self, message: Message, body: Vec<u8>) -> Result<(Taken, Acknowledgement)> {
        let intake = self.clone();
        offload(move || intake.store(message, &remote::decompress(&body, message.bytes_max())?)).await
    }

    fn store(&self, message: Message, bytes: &[u8]) -> Result<(Taken, Acknowledgement)> {
        let mut writer = self.writer.lock();
        let _alone = self.live.store().activity.admitting.lock();
        let left_out = match message {
            Message::Write => writer.add_write_request(bytes)?,
            Message::History => writer.add_read_response(bytes)?,
        };
        let Admitted { rows, repeated, from_standby, rollbacks } = writer.admit(None)?;
        let newest_ms = crate::live::times(&rows[TIME]).iter().copied().max();
        let taken = Taken { stored: rows.num_rows() as u64, repeated, from_standby, left_out, newest_ms };
        let (append, commit) = (Append::new(&*self.stream, vec![rows]), Commit::new().built_on(rollbacks));
        Ok((
            taken,
            futures::executor::block_on(self.live.submit_as(append, bifrons_metrics::spec(), commit))?,
        ))
    }
}
