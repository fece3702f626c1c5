//! Lines over TCP, each of which is a message: from a server that this connects to, or from the clients of a port.
//!
//! While one batch is being synced, the next gathers in the system's buffer. So a lone line is stored at once, batches
//! grow with the rate, and a store that is slow or failing slows the sender. TCP acknowledges nothing to the sending
//! program, so what is in that buffer at a crash is lost.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bifrons::input::{Envelope, LINE_BYTES_MAX};
use bifrons::live::Append;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::Url;

use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::{Error, Result, invalid};
use crate::options::Options;
use crate::source::{BATCH_BYTES, Decoder, Feed, Meter, Until};

/// Further clients wait until one has left.
const CLIENTS_MAX: usize = 256;
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// After this much silence, the system begins to check that the peer is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const FIRST_BUFFER_BYTES: usize = 64 << 10;

/// An address that feeds a stream.
pub(crate) struct Lines {
    /// `HOST:PORT`.
    address: String,
    listener: Option<std::net::TcpListener>,
    feed: Feed,
    pub meter: Meter,
}

impl Lines {
    /// A port to listen on is taken at once, so that one which is in use is an error at the start.
    pub fn declare(url: &str, options: &mut Options, feed: Feed) -> Result<Self> {
        let is_plain =
            |url: &Url| url.path().trim_matches('/').is_empty() && !url.as_str().contains(['@', '?', '#']);
        let url = Url::parse(&url.replacen("://:", "://127.0.0.1:", 1)).ok().filter(is_plain);
        let address = url.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port()?)));
        let mut address = address
            .ok_or_else(|| invalid!("its URL must be tcp://HOST:PORT, or tcp://:PORT for loopback"))?;
        let mut listener = None;
        if options.flag("listen")?.unwrap_or(false) {
            let listen = |address: &str| {
                let listener = std::net::TcpListener::bind(address)?;
                listener.set_nonblocking(true)?;
                io::Result::Ok((listener.local_addr()?.to_string(), Some(listener)))
            };
            (address, listener) =
                listen(&address).map_err(|error| invalid!("cannot listen on {address}: {error}"))?;
        }
        Ok(Self { meter: Meter::new(format!("tcp://{address}"), "", &feed.stream), address, listener, feed })
    }

    pub async fn run(mut self, context: &Context, until: Until) -> Result<()> {
        match self.listener.take().map(TcpListener::from_std) {
            Some(listener) => {
                let listener = listener.map_err(|error| self.unreachable(error))?;
                Arc::new(self).listen(&listener, context, until).await
            }
            None => self.dial(context, until).await,
        }
    }

    async fn dial(&self, context: &Context, until: Until) -> Result<()> {
        let mut backoff = Backoff::default();
        let connect = || tokio::time::timeout(CONNECT_WAIT, TcpStream::connect(&self.address));
        while let Some(connected) = context.closing.run_until_cancelled(connect()).await {
            let outcome = match connected.unwrap_or_else(|late| Err(late.into())) {
                Ok(socket) => self.read(socket, 0, context, until).await,
                Err(error) => Err(self.unreachable(error)),
            };
            if until == Until::End || context.closing.is_cancelled() {
                return outcome;
            }
            self.meter.fail(&outcome.err().unwrap_or_else(|| self.unreachable("it closed the connection")));
            context.closing.run_until_cancelled(backoff.wait()).await;
        }
        Ok(())
    }

    /// Under [`Until::End`], this returns once the last client has left.
    async fn listen(self: Arc<Self>, listener: &TcpListener, context: &Context, until: Until) -> Result<()> {
        // A client takes the place of one that has left, so that the watermark does not wait for that one.
        let mut places: Vec<_> = (0..CLIENTS_MAX).rev().collect();
        let (mut clients, mut backoff) = (JoinSet::new(), Backoff::default());
        self.meter.connected();
        loop {
            tokio::select! {
                biased;
                () = context.closing.cancelled() => break,
                Some(Ok((place, outcome))) = clients.join_next() => {
                    places.push(place);
                    match (until, outcome) {
                        (Until::End, Err(error)) => return Err(error),
                        (Until::End, Ok(())) if clients.is_empty() => break,
                        (_, Err(error)) => tracing::warn!("a client of the stream \"{}\": {error}", self.feed.stream),
                        (_, Ok(())) => {}
                    }
                }
                accepted = listener.accept(), if !places.is_empty() => match accepted {
                    Ok((socket, _)) => {
                        let (lines, context, place) = (Arc::clone(&self), context.clone(), places.pop().unwrap_or(0));
                        clients.spawn(async move { (place, lines.read(socket, place, &context, until).await) });
                    }
                    Err(error) => {
                        self.meter.fail(&self.unreachable(error));
                        backoff.wait().await;
                    }
                },
            }
        }
        while clients.join_next().await.is_some() {}
        Ok(())
    }

    /// Stores the lines of one connection, until it or the connectors close.
    async fn read(&self, socket: TcpStream, place: usize, context: &Context, until: Until) -> Result<()> {
        self.meter.connected();
        drop(SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE)));
        let mut batcher = Batcher {
            lines: self,
            context,
            until,
            partition: format!("tcp/{}/{place}", self.address),
            decoder: Decoder::new(&context.live, &self.feed.stream)?,
        };
        let (mut buffer, mut is_first) = (Vec::with_capacity(FIRST_BUFFER_BYTES), true);
        loop {
            let is_closing = context.closing.run_until_cancelled(socket.readable()).await.is_none();
            let (kept, mut outcome) = (buffer.len(), fill(&socket, &mut buffer));
            let mut whole = memchr::memrchr(b'\n', &buffer[kept..]).map_or(0, |at| kept + at + 1);
            if whole > 0 && std::mem::take(&mut is_first) && is_http(&buffer) {
                return Err(self.unreachable("the peer speaks HTTP, which this port does not"));
            }
            if buffer.len() - whole > LINE_BYTES_MAX {
                outcome = Err(io::Error::other(format!("a line is longer than {LINE_BYTES_MAX} bytes")));
            }
            match &outcome {
                // The last line of a stream that ends in good order needs no line end.
                Ok(Flow::Ended) => whole = buffer.len(),
                Err(error) if whole < buffer.len() => {
                    batcher.decoder.reject(&buffer[whole..], format!("the line was cut off: {error}"));
                }
                _ => {}
            }
            batcher.store(&buffer[..whole]).await?;
            if outcome.map_err(|error| self.unreachable(error))? == Flow::Ended || is_closing {
                return Ok(());
            }
            buffer.drain(..whole);
        }
    }

    fn unreachable(&self, reason: impl std::fmt::Display) -> Error {
        Error::Unreachable(format!("tcp://{}: {reason}", self.address))
    }
}

#[derive(PartialEq)]
enum Flow {
    Open,
    Ended,
}

/// Reads what has arrived, up to a batch.
fn fill(socket: &TcpStream, buffer: &mut Vec<u8>) -> io::Result<Flow> {
    let goal = buffer.len() + BATCH_BYTES;
    while buffer.len() < goal {
        buffer.reserve(FIRST_BUFFER_BYTES / 2);
        match socket.try_read_buf(buffer) {
            Ok(0) => return Ok(Flow::Ended),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(Flow::Open)
}

/// Any web page can have a browser post lines to a loopback port, though not without a request line before them.
fn is_http(start: &[u8]) -> bool {
    start.split(|&byte| byte == b'\n').next().is_some_and(|line| line.ends_with(b" HTTP/1.1\r"))
}

struct Batcher<'a> {
    lines: &'a Lines,
    context: &'a Context,
    until: Until,
    partition: String,
    decoder: Decoder,
}

impl Batcher<'_> {
    /// Nobody will send these lines again, so a store that fails is tried until it takes them.
    async fn store(&mut self, text: &[u8]) -> Result<()> {
        let (Lines { feed, meter, .. }, Context { live, closing, .. }) = (self.lines, self.context);
        let envelope = Envelope { arrival_ms: live.clock().now_ms(), ..Envelope::default() };
        let mut backoff = Backoff::default();
        loop {
            self.decoder.add_lines(text, &envelope, &feed.reading);
            let append = Append { partition: self.partition.clone(), ..self.decoder.finish() };
            let rejects = append.rejects.len();
            if append.batches.is_empty() && rejects == 0 {
                return Ok(());
            }
            match live.append(append).await {
                Ok(appended) => {
                    meter.count(memchr::memchr_iter(b'\n', text).count(), appended.events, rejects);
                    meter.connected();
                    return Ok(());
                }
                Err(error) if self.until == Until::End || closing.is_cancelled() => return Err(error.into()),
                Err(error) => meter.fail(&error.into()),
            }
            backoff.wait().await;
            self.decoder.catch_up()?;
        }
    }
}
