//! Lines over TCP, each of which is a message: from a server that this connects to, or from the clients of a port.

mod connection;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::Url;

use self::connection::Connection;
use crate::backoff::Backoff;
use crate::connectors::Context;
use crate::error::{Error, Result, invalid};
use crate::options::Options;
use crate::source::{Feed, Meter, Until};

/// Further clients wait until one has left.
const CLIENTS_MAX: usize = 256;
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// After this much silence, the system begins to check that the peer is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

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
        Connection::new(self, place, context, until)?.read(&socket).await
    }

    fn unreachable(&self, reason: impl std::fmt::Display) -> Error {
        Error::Unreachable(format!("tcp://{}: {reason}", self.address))
    }
}
