//! The HTTP server of Bifrons: Janus's API, ingestion, stored results, backtests and the SPARQL Protocol.
//! `docs/server.md` and `docs/api.md` are the manual.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use bifrons_server::{Config, Server};
//!
//! let folder = tempfile::tempdir()?;
//! let mut config = Config::default();
//! (config.server.data, config.server.port) = (folder.path().into(), 0);
//! let server = Server::start(config).await?;
//! assert!(server.address().ip().is_loopback());
//! server.run_until(async {}).await?;
//! # Ok(()) }
//! ```
//!
//! # Invariants
//!
//! - The server keeps no state of its own. What it acknowledges is in the store, and synced.
//! - No handler sees a request that has not passed the guard's checks of host, origin and token.
//! - A reply that fails midway is broken off, so that no client takes it for complete.
//! - A slow reader delays only itself.

mod alerts;
mod columns;
mod config;
mod console;
mod declared;
mod definition;
mod download;
mod error;
mod evaluate;
mod extract;
mod frames;
mod graphs;
mod guard;
mod ingest;
mod limits;
mod listen;
mod member;
mod metrics;
mod negotiate;
mod plans;
mod prometheus;
mod queries;
mod replay;
mod results;
mod routes;
mod socket;
mod sparql;
mod status;
mod streams;
mod table_words;
mod upload;
mod values;

use std::net::SocketAddr;
use std::sync::Arc;

use bifrons::Store;
use bifrons::live::{Clock, Live};
use bifrons_connect::{Connectors, Replayer};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::alerts::AlertRequest;
pub use crate::config::{Config, DeclaredQuery, Planner, Settings};
pub use crate::definition::QueryRequest;
pub use crate::error::StartError;
pub use crate::evaluate::{ERROR_BOUND, WARNING};
use crate::guard::Guard;
use crate::limits::Limits;
pub use crate::limits::memory_limit_bytes;
pub use crate::member::Member;
pub use crate::plans::PlanFormat;
use crate::prometheus::Prometheus;
pub use crate::prometheus::PrometheusSettings;
pub use crate::streams::SettingsRequest;
pub use crate::values::{Milliseconds, Origin, Size, StartAt, Token};

/// What the handlers share.
struct App {
    live: Live,
    connectors: Connectors,
    replayer: Replayer,
    prometheus: Prometheus,
    limits: Limits,
    replies: metrics::Replies,
    /// Ends what would otherwise go on for ever.
    closing: CancellationToken,
    /// The connections and WebSockets for which a shutdown waits.
    clients: TaskTracker,
}

type Shared = axum::extract::State<Arc<App>>;

/// A server that has its port and its store, and runs its queries.
pub struct Server {
    app: Arc<App>,
    guard: Guard,
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Takes the port, opens the store, resumes its queries and applies what `config` declares.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let (settings, pipelines) = (&config.server, config.read_pipelines()?);
        let connections = config.connectors(&pipelines)?;
        let wanted = listen::resolve(&settings.host, settings.port).await?;
        let guard = Guard::new(settings, wanted.ip())?;
        let (listener, address) = listen::bind(wanted).await?;
        let limits = Limits::new(settings);
        let planning = config.planner.options()?;
        let store = Store::open_with(&settings.data, &settings.bucket())?;
        let store = store.with_memory_limit(limits.memory_bytes).with_planning(planning);
        let live = Live::start(store, Clock::system())?;
        let prometheus = Prometheus::new(&live, &config.prometheus)?;
        bifrons::follow::remove_abandoned(&live).await?;
        declared::configure_streams(&live, &config).await?;
        for pipeline in &pipelines {
            pipeline.apply(&live).await?;
        }
        let connectors = Connectors::start(live.clone(), connections).await?;
        declared::start_queries(&live, &connectors, &config).await?;
        let replayer = Replayer::new(connectors.clone(), settings.replay_dir.clone());
        let (replies, closing, clients) = Default::default();
        let app = Arc::new(App { live, connectors, replayer, prometheus, limits, replies, closing, clients });
        Prometheus::start(&app);
        Ok(Self { app, guard, listener, address })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its store, for a program that also appends or subscribes directly.
    pub fn live(&self) -> &Live {
        &self.app.live
    }

    /// Answers requests until `stop` completes, or another writer takes the store over. Then
    /// gives those under way a few seconds, and closes the store.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> bifrons::Result<()> {
        let Self { app, guard, listener, .. } = self;
        tokio::select! {
            () = listen::accept(listener, routes::router(&app, guard), &app.closing, &app.clients) => {}
            () = stop => {}
            // Closing the store then fails with the cause.
            _ = app.live.store().fenced() => {}
        }
        app.closing.cancel();
        app.clients.close();
        if tokio::time::timeout(limits::SHUTDOWN_GRACE, app.clients.wait()).await.is_err() {
            tracing::warn!("Gave up on {} unfinished requests", app.clients.len());
        }
        app.connectors.shutdown().await;
        app.live.shutdown().await
    }
}
