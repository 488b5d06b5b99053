//! One accept loop for every listener: HTTP/1.1 and HTTP/2, with or without TLS.

use std::time::Duration;

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 60 s idle timeout of common load balancers, so that they close a connection first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const PING_PERIOD: Duration = Duration::from_secs(30);
/// The most that is buffered for an upload while it waits for its reservation.
const STREAM_WINDOW: u32 = 256 << 10;
/// Waiting uploads must never use up the connection's window, or the admitted ones would starve.
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_STREAMS_PER_CONNECTION: u32 = 20_000;

/// Accepts connections until `stopping` is cancelled. Each runs as a task of `connections`, and finishes
/// its requests before it closes.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    stopping: CancellationToken,
    connections: TaskTracker,
) {
    // Builds each route's service once, and not for each request.
    let routes = routes.with_state(());
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, _)) => {
                _ = connections.spawn(open(socket, tls.clone(), routes.clone(), stopping.child_token()))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn open(socket: TcpStream, tls: Option<TlsAcceptor>, routes: Router, stopping: CancellationToken) {
    socket.set_nodelay(true).ok();
    let Some(tls) = tls else {
        // hyper has no timeout while it waits to see which HTTP version this is.
        if let Some(Ok(_)) = stopping.run_until_cancelled(timeout(IDLE_TIMEOUT, socket.readable())).await {
            Box::pin(serve_connection(socket, routes, stopping)).await;
        }
        return;
    };
    let secured = async move {
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
            Ok(Ok(socket)) => serve_connection(socket, routes, stopping).await,
            Ok(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
            Err(_) => {}
        }
    };
    Box::pin(secured).await;
}

async fn serve_connection<S>(socket: S, routes: Router, stopping: CancellationToken)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(STREAM_WINDOW as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION);
    let connection = builder.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    tokio::pin!(connection);
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
