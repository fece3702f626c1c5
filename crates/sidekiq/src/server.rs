//! A Redis server. The password goes to the server and nowhere else.

use std::fmt;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, RedisError};

/// How long a server may take to accept a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

const MASK: &str = "****";

/// It displays as its URL, with the password masked.
pub struct Server(Client);

impl Server {
    /// Nothing is contacted yet.
    pub fn new(client: Client) -> Self {
        // An error only means that the process has chosen its cryptography already.
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Self(client)
    }

    /// For other kinds of connection, whose errors should pass through [`Self::refusal`].
    pub fn client(&self) -> &Client {
        &self.0
    }

    /// The number of the database.
    pub fn database(&self) -> i64 {
        self.0.get_connection_info().redis_settings().db()
    }

    /// A connection on the current runtime, or why there is none. `reply_timeout` bounds each command.
    pub async fn connect(&self, reply_timeout: Option<Duration>) -> Result<MultiplexedConnection, String> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(reply_timeout);
        let connect = async {
            let mut connection = self.0.get_multiplexed_async_connection_with_config(&config).await?;
            // A server with too many clients says so only when it is spoken to.
            redis::cmd("PING").exec_async(&mut connection).await?;
            Ok(connection)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect)
            .await
            .map_err(|_| format!("cannot connect to {self}: no answer in {CONNECT_TIMEOUT:?}"))?
            .map_err(|error| self.refusal(&error))
    }

    /// Says why connecting failed. A server that does not know `AUTH` or `HELLO` repeats their arguments in its reply.
    pub fn refusal(&self, error: &RedisError) -> String {
        let mut reason = error.to_string();
        if let Some(password) = self.0.get_connection_info().redis_settings().password() {
            // The reply may hold only the start of a long password.
            if let Some((start, _)) = reason.split_once(", with args") {
                reason = start.to_owned();
            }
            reason = reason.replace(password, MASK);
        }
        format!("cannot connect to {self}: {reason}")
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.0.get_connection_info();
        let (scheme, host, port) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => ("redis", host, port),
            ConnectionAddr::TcpTls { host, port, .. } => ("rediss", host, port),
            socket => return write!(out, "unix://{socket}?db={}", self.database()),
        };
        write!(out, "{scheme}://")?;
        // A name without a password may well be a password without its colon.
        match (info.redis_settings().username(), info.redis_settings().password()) {
            (None, None) => {}
            (Some(_), None) => write!(out, "{MASK}@")?,
            (user, Some(_)) => write!(out, "{}:{MASK}@", user.unwrap_or_default())?,
        }
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        write!(out, "{open}{host}{close}:{port}/{}", self.database())
    }
}
