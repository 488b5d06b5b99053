//! `opco-relay serve`: starts one replica, and shuts it down gracefully.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use axum::Router;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tokio_util::task::TaskTracker;

use crate::{
    config::Config,
    console,
    grpc::{self, Api, HealthCheck},
    rest,
    secret::KeyRing,
    service::{self, Service},
    serving::{self, Admission, RequestGuard},
};

/// How long shutdown waits for clients that keep their connections open, once the work is done.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Take requests and deliver nothing
    Api,
    /// Deliver, and open only the admin listener
    Worker,
    /// Both
    #[default]
    All,
}

pub async fn serve(config: Config, ring: KeyRing, role: Role) -> anyhow::Result<()> {
    super::logging::init()?;
    // Each call in flight and each stream is a socket, and the usual soft limit is 1,024.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .ok();
    let metrics = console::Metrics::install()?;
    let settings = service::Settings {
        opcos: super::opcos(&config)?,
        policy: config.jobs,
        register: config.register,
        limits: config.limits.paperwork(),
        delivers: role != Role::Api,
        allow_private_webhook_targets: config.webhooks.allow_private_targets,
        all_tenants_token: config.all_tenants_token.clone(),
    };
    let service = Arc::new(Service::open(config.store_urls(), ring, settings).await?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // None of these loops ends by itself.
    let mut loops = JoinSet::new();
    service.join(&mut loops).await?;
    let api = Api::new(service.clone());

    let connections = TaskTracker::new();
    let ready = listen(&config, role, &api, metrics.clone(), &connections).await;
    let result = match ready {
        Ok(()) => {
            service.start(&mut loops);
            loops.spawn(metrics.run());
            tokio::select! {
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
                ended = loops.join_next() => Err(anyhow!("a background loop stopped: {ended:?}")),
            }
        }
        Err(error) => Err(error),
    };

    if result.is_ok() {
        drain(&service, &connections, config.shutdown_grace()).await;
    }
    loops.shutdown().await;
    service.leave().await;
    result
}

async fn listen(
    config: &Config,
    role: Role,
    api: &Arc<Api>,
    metrics: console::Metrics,
    connections: &TaskTracker,
) -> anyhow::Result<()> {
    let service = &api.service;
    let admission =
        || Arc::new(Admission::new(config.limits.request_bytes, config.limits.request_budget_bytes));
    // The admin listener has its own limits, so that operators get in when callers overload the replica.
    let (for_callers, for_operators) = (admission(), admission());
    let callers = || RequestGuard {
        tokens: config.caller_tokens(),
        admission: for_callers.clone(),
        tasks: service.tasks().clone(),
    };
    let operators =
        |tokens| RequestGuard { tokens, admission: for_operators.clone(), tasks: service.tasks().clone() };
    let start = |key: &str, address, is_for_callers, routes: Router| {
        let tls = config.tls.as_ref().map(|tls| tls.acceptor(is_for_callers)).transpose()?;
        let listener = bind(address).with_context(|| format!("{key}: cannot listen on {address}"))?;
        let address = listener.local_addr()?;
        connections.spawn(serving::serve(
            listener,
            tls,
            routes,
            service.stopping().clone(),
            connections.clone(),
        ));
        anyhow::Ok(address.to_string())
    };
    let (reflection, health) = (grpc::reflection_routes()?, rest::health_routes(service.clone()));

    let (mut grpc, mut http) = (None, None);
    if role != Role::Worker {
        let (check, grpc_health) = HealthCheck::new();
        check.set(true).await;
        connections.spawn(check.run(service.clone()));
        let routes = callers().guard(api.caller_routes()).merge(grpc_health).merge(reflection.clone());
        grpc = Some(start("grpc_listen", config.grpc_listen, true, routes)?);
        let routes =
            callers().guard(rest::routes(api.clone())).merge(health.clone()).merge(rest::doc_routes());
        http = Some(start("http_listen", config.http_listen, true, routes)?);
    }
    let routes = console::page_routes()
        .merge(
            operators(config.admin_tokens())
                .guard(api.admin_routes().merge(console::data_routes(api.clone()))),
        )
        .merge(operators(config.metrics_tokens()).guard(metrics.routes(api.clone())))
        .merge(reflection)
        .merge(health);
    let admin = start("admin_listen", config.admin_listen, false, routes)?;
    tracing::info!(grpc, http, admin, version = env!("CARGO_PKG_VERSION"), "ready");
    Ok(())
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // Thousands of subscribers reconnect at once when a replica stops.
    socket.listen(4_096)
}

/// Stops taking new work, and waits up to `grace` for the requests and OPCO calls under way.
async fn drain(service: &Service, connections: &TaskTracker, grace: Duration) {
    tracing::info!("shutting down");
    service.stopping().cancel();
    service.tasks().close();
    connections.close();
    let drained = async {
        service.tasks().wait().await;
        timeout(LINGER, connections.wait()).await.ok();
        service.tasks().wait().await;
        service.flush_lanes().await;
    };
    if timeout(grace, drained).await.is_err() {
        tracing::warn!(
            tasks = service.tasks().len(),
            "the grace period is over; other workers take over what is left"
        );
    }
}
