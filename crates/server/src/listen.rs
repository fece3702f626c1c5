//! Sockets and connections.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::StartError;
use crate::limits::HEAD_TIMEOUT;

/// The address that a host means. IPv4 comes first, since most clients try that for `localhost`.
pub async fn resolve(host: &str, port: u16) -> Result<SocketAddr, StartError> {
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    found
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into()))
        .map_err(|cause| StartError::Listen { address: host.to_owned(), cause })
}

pub async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) =
        bound.map_err(|cause| StartError::Listen { address: address.to_string(), cause })?;
    Ok((listener, address))
}

/// Serves each connection on a task of its own. This is `axum::serve`, with a time limit on a request's head.
pub async fn accept(
    mut listener: TcpListener,
    router: Router,
    closing: &CancellationToken,
    clients: &TaskTracker,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        // This fails only on a connection that is gone already.
        drop(stream.set_nodelay(true));
        let service = TowerToHyperService::new(router.clone());
        let connection = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
        let closing = closing.clone();
        clients.spawn(async move {
            let mut connection = std::pin::pin!(connection);
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                drop(connection.await);
            }
        });
    }
}
