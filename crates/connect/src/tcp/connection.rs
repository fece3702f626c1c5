//! Stores the lines of one connection.
//!
//! While one batch is being synced, the next gathers. So a lone line is stored at once, batches grow with the rate, and
//! a store that is slow or failing slows the sender. TCP acknowledges nothing to the sending program, so what has not
//! been synced at a crash is lost.

use std::collections::VecDeque;
use std::io;

use bifrons::input::{Envelope, LINE_BYTES_MAX};
use bifrons::live::{Acknowledgement, Append, Appended};
use bytes::{Bytes, BytesMut};
use tokio::net::TcpStream;

use super::Lines;
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::Result;
use crate::source::{BATCH_BYTES, Decoder, Until};

const READ_BYTES_MIN: usize = 32 << 10;
/// Full batches do not wait for the sync before them, up to this many.
const SYNCING_MAX: usize = 8;

/// What has been read and not yet stored.
#[derive(Default)]
struct Buffer {
    text: BytesMut,
    /// How much of it is whole lines.
    whole: usize,
    has_had_line: bool,
}

impl Buffer {
    /// Reads what has arrived, up to a batch, and tells whether more may come.
    fn fill(&mut self, socket: &TcpStream) -> io::Result<bool> {
        while self.whole < BATCH_BYTES {
            let before = self.text.len();
            self.text.reserve(READ_BYTES_MIN);
            match socket.try_read_buf(&mut self.text) {
                Ok(0) => {
                    // The last line of a stream that ends in good order needs no line end.
                    self.whole = before;
                    return Ok(false);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                outcome => outcome?,
            };
            if let Some(at) = memchr::memrchr(b'\n', &self.text[before..]) {
                if !std::mem::replace(&mut self.has_had_line, true) && is_http(&self.text) {
                    self.text.clear();
                    return Err(io::Error::other("the peer speaks HTTP, which this port does not"));
                }
                self.whole = before + at + 1;
            } else if self.text.len() - self.whole > LINE_BYTES_MAX {
                return Err(io::Error::other(format!("a line is longer than {LINE_BYTES_MAX} bytes")));
            }
        }
        Ok(true)
    }

    fn take_lines(&mut self) -> Bytes {
        self.text.split_to(std::mem::take(&mut self.whole)).freeze()
    }
}

/// Any web page can have a browser post lines to a loopback port, though not without a request line before them.
fn is_http(start: &[u8]) -> bool {
    start.split(|&byte| byte == b'\n').next().is_some_and(|line| line.ends_with(b" HTTP/1.1\r"))
}

pub(super) struct Connection<'a> {
    lines: &'a Lines,
    context: &'a Context,
    until: Until,
    partition: String,
    decoder: Decoder,
    syncing: VecDeque<(Acknowledgement, Batch)>,
}

/// Nobody will send these lines again, so they are kept until the store has them.
struct Batch {
    text: Bytes,
    arrival_ms: i64,
    rejects: usize,
}

impl<'a> Connection<'a> {
    /// `place` tells it from the other connections of `lines` that are open.
    pub fn new(lines: &'a Lines, place: usize, context: &'a Context, until: Until) -> Result<Self> {
        let (partition, decoder) =
            (format!("tcp/{}/{place}", lines.address), Decoder::new(&context.live, &lines.feed.stream)?);
        Ok(Self { lines, context, until, partition, decoder, syncing: VecDeque::new() })
    }

    pub async fn read(mut self, socket: &TcpStream) -> Result<()> {
        let (mut buffer, mut flow) = (Buffer::default(), Ok(true));
        let mut closing = std::pin::pin!(self.context.closing.cancelled());
        while matches!(flow, Ok(true)) {
            let has_room = self.syncing.len() < SYNCING_MAX;
            tokio::select! {
                biased;
                () = &mut closing => flow = buffer.fill(socket).map(|_| false),
                Some(outcome) = synced(&mut self.syncing) => self.settle(outcome).await?,
                _ = socket.readable(), if has_room => flow = buffer.fill(socket),
            }
            if self.syncing.is_empty() || buffer.whole >= BATCH_BYTES {
                self.submit(buffer.take_lines()).await?;
            }
        }
        let lines = buffer.take_lines();
        if let Some(error) = flow.as_ref().err().filter(|_| !buffer.text.is_empty()) {
            self.decoder.reject(&buffer.text, format!("the line was cut off: {error}"));
        }
        self.submit(lines).await?;
        while let Some(outcome) = synced(&mut self.syncing).await {
            self.settle(outcome).await?;
        }
        flow.map(drop).map_err(|error| self.lines.unreachable(error))
    }

    fn decode(&mut self, batch: &mut Batch) -> Append {
        let envelope = Envelope { arrival_ms: batch.arrival_ms, ..Envelope::default() };
        self.decoder.add_lines(&batch.text, &envelope, &self.lines.feed.reading);
        let append = Append { partition: self.partition.clone(), ..self.decoder.finish() };
        batch.rejects = append.rejects.len();
        append
    }

    async fn submit(&mut self, text: Bytes) -> Result<()> {
        let mut batch = Batch { text, arrival_ms: self.context.live.clock().now_ms(), rejects: 0 };
        let append = self.decode(&mut batch);
        if append.batches.is_empty() && batch.rejects == 0 {
            return Ok(());
        }
        match self.context.live.submit(append).await {
            Ok(acknowledgement) => self.syncing.push_back((acknowledgement, batch)),
            Err(error) => self.settle((Err(error), batch)).await?,
        }
        Ok(())
    }

    /// Counts a batch that is stored, and tries one that has failed until it is.
    async fn settle(&mut self, (mut outcome, mut batch): (bifrons::Result<Appended>, Batch)) -> Result<()> {
        let (meter, Context { live, closing, .. }) = (&self.lines.meter, self.context);
        let mut backoff = Backoff::default();
        loop {
            match outcome {
                Ok(Appended { events, repeated_events, .. }) => {
                    meter.count((events + repeated_events) as usize + batch.rejects, events, batch.rejects);
                    meter.connected();
                    return Ok(());
                }
                Err(error) if self.until == Until::End || closing.is_cancelled() => return Err(error.into()),
                Err(error) => meter.fail(&error.into()),
            }
            backoff.wait().await;
            self.decoder.catch_up()?;
            outcome = live.append(self.decode(&mut batch)).await;
        }
    }
}

/// Waits for the oldest batch, if there is one. It is cancel-safe.
async fn synced(
    batches: &mut VecDeque<(Acknowledgement, Batch)>,
) -> Option<(bifrons::Result<Appended>, Batch)> {
    let outcome = (&mut batches.front_mut()?.0).await;
    batches.pop_front().map(|(_, batch)| (outcome, batch))
}
