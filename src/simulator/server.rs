//! The listener. It drives hyper directly, because a router cannot drop a connection unanswered.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower::ServiceExt;

use super::exchange::{self, Outcome};
use super::handle::Simulator;
use super::request::Request;
use super::{control, dialect};

const MAX_BODY_BYTES: usize = 64 << 20;
/// Out of file descriptors, `accept` fails at once until some connection closes.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub async fn serve(listener: TcpListener, simulator: Simulator) {
    let control = control::router(simulator.clone());
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        socket.set_nodelay(true).ok();
        let idle_timeout = simulator.state().idle_timeout;
        let (simulator, control) = (simulator.clone(), control.clone());
        let service = service_fn(move |request| route(simulator.clone(), control.clone(), request));
        // hyper's header timeout also runs between requests, so it serves as an idle timeout.
        connections.spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(idle_timeout)
                .serve_connection(TokioIo::new(socket), service),
        );
    }
}

/// Returning an error makes hyper close the connection without a reply.
async fn route(
    simulator: Simulator,
    control: Router,
    request: http::Request<Incoming>,
) -> anyhow::Result<Response> {
    let opco = request.uri().path().split('/').nth(1).unwrap_or_default();
    if opco == "_sim" {
        return Ok(control.oneshot(request).await?);
    }
    let dialect = match dialect::find(opco) {
        Ok(dialect) => dialect,
        Err(error) => return Ok((StatusCode::NOT_FOUND, error.to_string()).into_response()),
    };
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(Body::new(body), MAX_BODY_BYTES).await else {
        return Ok((StatusCode::PAYLOAD_TOO_LARGE, "the body is cut short or above 64 MiB").into_response());
    };
    let request = Request::read(dialect, &head.uri.path()[1 + dialect.id.len()..], &head, body).await;
    let _in_flight = (!request.call.is_token_request()).then(|| InFlight::enter(&simulator, dialect.id));
    // The call runs in its own task, since an OPCO carries on with a call after its caller has given up.
    match tokio::spawn(exchange::run(simulator.clone(), request)).await? {
        Outcome::Reply(response) => Ok(response?),
        Outcome::Drop => anyhow::bail!("dropped by a rule"),
        Outcome::Hang => std::future::pending().await,
    }
}

/// Counts a call for as long as its caller waits for it.
struct InFlight<'a>(&'a Simulator, &'static str);

impl<'a> InFlight<'a> {
    fn enter(simulator: &'a Simulator, id: &'static str) -> Self {
        let mut state = simulator.state();
        let opco = state.opco(id);
        opco.in_flight += 1;
        opco.peak_in_flight = opco.peak_in_flight.max(opco.in_flight);
        Self(simulator, id)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.state().opco(self.1).in_flight -= 1;
    }
}
