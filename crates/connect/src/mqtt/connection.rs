//! One network connection to a broker, with its keep-alive.
//!
//! rumqttc's event loop is not used. It makes a system call for each acknowledgement, where a sync here releases
//! thousands at once. It also outlives its connections, so that a late acknowledgement could reach a new session, in
//! which its number means another message. Whatever is owed on a `Connection` ends with it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use super::config::MqttVersion;
use super::endpoint::Endpoint;
use super::packets::{Incoming, Outgoing, Terms, unexpected};

const CONNECT_WAIT: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_secs(3);
const READ_BYTES: usize = 256 << 10;
/// Pings go out twice in each keep-alive interval, so the first of this many has had a whole one for its answer.
const UNANSWERED_PINGS_MAX: u32 = 3;

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// A connection that the broker has accepted.
pub(super) struct Connection {
    pub terms: Terms,
    /// How many pings were sent. They are answered in order.
    pub pings: u64,
    socket: Box<dyn Socket>,
    /// The same socket beneath any TLS, for its options.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    tcp: socket2::Socket,
    version: MqttVersion,
    input: BytesMut,
    output: BytesMut,
    latest_id: u16,
    heartbeat: Interval,
    unanswered_pings: u32,
}

impl Connection {
    /// Connects and logs in. A persistent session resumes, and outlasts the connection.
    pub async fn open(endpoint: &Endpoint, client_id: &str, is_persistent: bool) -> io::Result<Self> {
        let open = async {
            let (socket, tcp) = dial(endpoint).await?;
            let mut connection = Self {
                terms: Terms::default(),
                pings: 0,
                socket,
                tcp,
                version: endpoint.version,
                input: BytesMut::new(),
                output: BytesMut::new(),
                latest_id: 0,
                heartbeat: heartbeat(u16::MAX),
                unanswered_pings: 0,
            };
            connection.send(Outgoing::Connect { endpoint, client_id, is_persistent })?;
            connection.terms =
                connection.await_terms().await.map_err(|error| with_advice(error, endpoint))?;
            let demanded_secs = connection.terms.keep_alive_secs.filter(|&secs| secs > 0);
            connection.heartbeat = heartbeat(demanded_secs.unwrap_or(endpoint.keep_alive_secs.get()));
            Ok(connection)
        };
        timeout(CONNECT_WAIT, open).await.unwrap_or_else(|_| Err(silence()))
    }

    async fn await_terms(&mut self) -> io::Result<Terms> {
        loop {
            match self.receive()? {
                Some(Incoming::Connected(terms)) => return Ok(terms),
                Some(_) => return Err(unexpected()),
                None => self.exchange().await?,
            }
        }
    }

    /// A number for a packet that the broker will answer.
    pub fn next_id(&mut self) -> u16 {
        self.latest_id = self.latest_id % u16::MAX + 1;
        self.latest_id
    }

    /// Queues a packet for the next [exchange](Self::exchange), unless it is too large.
    pub fn send(&mut self, packet: Outgoing<'_>) -> io::Result<()> {
        self.pings += u64::from(matches!(packet, Outgoing::Ping));
        let queued = self.output.len();
        packet
            .write(self.version, &self.terms, &mut self.output)
            .inspect_err(|_| self.output.truncate(queued))
    }

    /// The next of the packets that have been read.
    pub fn receive(&mut self) -> io::Result<Option<Incoming>> {
        Incoming::read(self.version, &mut self.input)
    }

    /// Makes the broker send what it holds back. Mosquitto leaves Nagle's algorithm on, so a small packet waits until
    /// TCP has acknowledged the one before, and with nothing to write, our end takes 40 ms to do that.
    pub fn prompt(&self) {
        #[cfg(target_os = "linux")]
        if self.output.is_empty() {
            drop(self.tcp.set_tcp_quickack(true));
        }
    }

    /// Writes what is queued, until something has been read. It is cancel-safe.
    pub async fn exchange(&mut self) -> io::Result<()> {
        poll_fn(|context| self.poll_exchange(context)).await
    }

    fn poll_exchange(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.heartbeat.poll_tick(context).is_ready() {
            self.send(Outgoing::Ping)?;
            self.unanswered_pings += 1;
        }
        while !self.output.is_empty()
            && let Poll::Ready(written) =
                poll_write_buf(Pin::new(&mut self.socket), context, &mut self.output)?
        {
            if written == 0 {
                return Poll::Ready(Err(closed()));
            }
        }
        // What TLS cannot pass on now, it will at the next poll.
        let _: Poll<()> = Pin::new(&mut self.socket).poll_flush(context)?;
        self.input.reserve(READ_BYTES);
        match poll_read_buf(Pin::new(&mut self.socket), context, &mut self.input) {
            Poll::Ready(Ok(0)) => Poll::Ready(Err(closed())),
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Err(closed()))
            }
            Poll::Ready(outcome) => {
                self.unanswered_pings = 0;
                Poll::Ready(outcome.map(drop))
            }
            Poll::Pending if self.unanswered_pings >= UNANSWERED_PINGS_MAX => Poll::Ready(Err(silence())),
            Poll::Pending => Poll::Pending,
        }
    }

    /// Says goodbye, and waits for the broker to hang up. Closing first, with messages unread, would reset the
    /// connection, and the broker might miss the last acknowledgements.
    pub async fn close(mut self) {
        let leave = async {
            self.send(Outgoing::Disconnect)?;
            while self.exchange().await.is_ok() {
                self.input.clear();
            }
            self.socket.shutdown().await
        };
        // Nothing depends on the outcome: the broker sends again what it did not see acknowledged.
        drop(timeout(CLOSE_WAIT, leave).await);
    }
}

async fn dial(endpoint: &Endpoint) -> io::Result<(Box<dyn Socket>, socket2::Socket)> {
    let host = endpoint.address.host_name();
    let socket = TcpStream::connect((host.as_str(), endpoint.address.port)).await?;
    socket.set_nodelay(true)?;
    let tcp = SockRef::from(&socket).try_clone()?;
    let Some(tls) = &endpoint.tls else { return Ok((Box::new(socket), tcp)) };
    let secured = tls.connect(ServerName::try_from(host).map_err(io::Error::other)?, socket).await;
    Ok((Box::new(secured.map_err(|error| io::Error::other(format!("TLS failed: {error}")))?), tcp))
}

fn heartbeat(keep_alive_secs: u16) -> Interval {
    let period = Duration::from_secs(keep_alive_secs.into()) / 2;
    let mut heartbeat = interval_at(Instant::now() + period, period);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    heartbeat
}

/// A broker that does not understand the greeting seldom says why.
fn with_advice(error: io::Error, endpoint: &Endpoint) -> io::Error {
    let advice = match (endpoint.address.is_tls, endpoint.version) {
        _ if error.kind() == io::ErrorKind::Other => return error,
        (false, MqttVersion::V5) => "does it need mqtts://, or version 3.1.1?",
        (false, MqttVersion::V311) => "does it need mqtts://?",
        (true, MqttVersion::V5) => "does it need a client certificate, or version 3.1.1?",
        (true, MqttVersion::V311) => "does it need a client certificate?",
    };
    io::Error::other(format!("{error}; {advice}"))
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")
}

fn silence() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it does not answer")
}
