//! The server and the ways to it. The password goes to the server and nowhere else.

use std::cell::{Cell, RefCell};
use std::{fmt, time::Duration};

use bifrons_sidekiq::{CONNECT_TIMEOUT, Server};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, Cmd, ConnectionAddr, IntoConnectionInfo, Pipeline};
use redis::{ProtocolVersion, RedisError, RedisResult, Value};

use super::Version;
use crate::{Error, Result};

const DEFAULT_DATABASE: u32 = 13;
/// Long enough to delete a very large backlog.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(120);
/// The pause after a failed command, which keeps an outage from becoming a busy loop.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A URL, and the options that replace parts of it.
#[derive(Clone, Default)]
pub struct TargetOptions {
    /// A `redis://`, `rediss://` or `unix://` URL.
    pub url: String,
    /// Replaces its host.
    pub host: Option<String>,
    /// Replaces its port.
    pub port: Option<u16>,
    /// Replaces its database. If neither names one, it is 13.
    pub database: Option<u32>,
    /// Replaces its password.
    pub password: Option<String>,
    /// Uses TLS whatever its scheme.
    pub tls: bool,
    /// Accepts any certificate.
    pub insecure: bool,
    /// Sidekiq 7 and later speak RESP3.
    pub version: Option<Version>,
}

/// A Redis server. It displays as its URL, with the password masked.
pub struct Target {
    server: Server,
}

impl Target {
    /// Checks the options. It does not connect.
    pub fn new(options: TargetOptions) -> Result<Self> {
        let invalid = |reason: &dyn fmt::Display| {
            Error::Usage(format!(
                "the Redis URL is invalid ({reason}); write redis://[USER:PASSWORD@]HOST:PORT/DB, \
                 and give a password with special characters in --password"
            ))
        };
        let url = url::Url::parse(options.url.trim()).map_err(|error| invalid(&error))?;
        if url.fragment().is_some_and(|fragment| fragment != "insecure") {
            return Err(invalid(&"it holds a `#`"));
        }
        // The library would take a missing database for 0, where real queues live.
        let names_database = match url.has_host() {
            true => !url.path().trim_matches('/').is_empty(),
            false => url.query_pairs().any(|(name, _)| name == "db"),
        };
        let info = url.into_connection_info().map_err(|_| invalid(&"check its scheme, host and database"))?;

        let mut redis = info.redis_settings().clone().set_skip_set_lib_name();
        if let Some(database) = options.database.or((!names_database).then_some(DEFAULT_DATABASE)) {
            redis = redis.set_db(database.into());
        }
        if let Some(password) = options.password.as_deref().filter(|password| !password.is_empty()) {
            redis = redis.set_password(password);
        }
        if options.version >= Some(Version::V7) {
            redis = redis.set_protocol(ProtocolVersion::RESP3);
        }
        let address = address(info.addr(), options)?;
        let info = info.set_addr(address).set_redis_settings(redis);
        let client = Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
        Ok(Self { server: Server::new(client) })
    }

    /// The number of the database.
    pub fn database(&self) -> i64 {
        self.server.database()
    }

    /// Whether certificates go unchecked.
    pub fn is_insecure(&self) -> bool {
        matches!(
            self.server.client().get_connection_info().addr(),
            ConnectionAddr::TcpTls { insecure: true, .. }
        )
    }

    /// Connects and asks for the server's version, which not every server tells.
    pub fn server_version(&self) -> Result<Option<String>> {
        let info = redis::cmd("INFO").arg("server").query::<redis::InfoDict>(&mut self.control()?);
        Ok(info.ok().and_then(|info| info.get("redis_version")))
    }

    /// A blocking connection for work that is not timed.
    pub(super) fn control(&self) -> Result<redis::Connection> {
        let connect = || {
            let mut connection = self.server.client().get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(CONTROL_TIMEOUT))?;
            connection.set_write_timeout(Some(CONTROL_TIMEOUT))?;
            redis::cmd("PING").exec(&mut connection)?;
            Ok(connection)
        };
        connect().map_err(|error| Error::Redis(self.server.refusal(&error)))
    }

    /// A connection for timed work, on the current runtime.
    pub(super) async fn link(&self) -> Result<Link<'_>> {
        let connection = RefCell::new(self.connect().await?);
        Ok(Link { target: self, connection, reconnecting: Cell::new(false) })
    }

    async fn connect(&self) -> Result<MultiplexedConnection> {
        // A slow reply is a measurement, so there is no limit on it.
        self.server.connect(None).await.map_err(Error::Redis)
    }
}

fn address(parsed: &ConnectionAddr, options: TargetOptions) -> Result<ConnectionAddr> {
    let (host, port, tls, insecure) = match parsed {
        ConnectionAddr::Tcp(host, port) => (host, *port, options.tls, options.insecure),
        ConnectionAddr::TcpTls { host, port, insecure, .. } => {
            (host, *port, true, *insecure || options.insecure)
        }
        _ if options.host.is_some() || options.port.is_some() || options.tls || options.insecure => {
            return Err(Error::Usage(
                "--host, --port, --tls and --insecure do not apply to a Unix socket".into(),
            ));
        }
        socket => return Ok(socket.clone()),
    };
    let host = options.host.as_deref().unwrap_or(host).trim_matches(['[', ']']).to_owned();
    if host.contains(['@', '/']) {
        return Err(Error::Usage("--host takes a name or an address; a URL goes in --url".into()));
    }
    let port = options.port.unwrap_or(port);
    match (tls, insecure) {
        (true, _) => Ok(ConnectionAddr::TcpTls { host, port, insecure, tls_params: None }),
        (false, false) => Ok(ConnectionAddr::Tcp(host, port)),
        (false, true) => Err(Error::Usage("--insecure needs --tls or a rediss:// URL".into())),
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(out)
    }
}

/// A connection that one thread's tasks share, and that mends itself after an outage.
pub(super) struct Link<'a> {
    target: &'a Target,
    connection: RefCell<MultiplexedConnection>,
    reconnecting: Cell<bool>,
}

impl Link<'_> {
    pub async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        let mut connection = self.connection.borrow().clone();
        connection.send_packed_command(command).await?.extract_error()
    }

    pub async fn send_all(&self, commands: &Pipeline) -> RedisResult<()> {
        let mut connection = self.connection.borrow().clone();
        commands.exec_async(&mut connection).await
    }

    /// Pauses after `error`, and reconnects if it broke the connection.
    pub async fn recover(&self, error: &RedisError) {
        let reconnect = error.is_unrecoverable_error() && !self.reconnecting.replace(true);
        tokio::time::sleep(RETRY_PAUSE).await;
        if reconnect {
            // If this fails, so does the next command, and that is counted.
            if let Ok(connection) = self.target.connect().await {
                self.connection.replace(connection);
            }
            self.reconnecting.set(false);
        }
    }
}
