//! `opco-relay serve`: starts one replica, and stops it in good order.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use axum::Router;
use futures_util::future::join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    config::Config,
    console,
    dispatch::{Dispatch, LaneLimits, Redis},
    grpc::{self, Api, HealthCheck},
    intake::Intake,
    maintenance,
    relay::{Lease, Relay},
    rest,
    secret::KeyRing,
    serving::{self, Admission, RequestGuard},
    store::Store,
    webhook::{self, WebhookSender},
    worker::Worker,
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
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
    let relay = open(&config, ring, role).await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // None of these loops ends by itself.
    let mut loops = JoinSet::new();
    loops.spawn(relay.dispatch.hints().clone().run());
    loops.spawn(relay.clone().keep_lease());
    timeout(START_TIMEOUT, relay.lease.epoch()).await.context("cannot take a lease in PostgreSQL")?;
    let api = Api::new(relay.clone(), Intake::new(relay.clone(), config.limits.paperwork()));

    let connections = TaskTracker::new();
    let ready = listen(&config, role, &api, metrics.clone(), &connections).await;
    let result = match ready {
        Ok(()) => {
            for lane in relay.dispatch.lanes() {
                let worker = (role != Role::Api).then(|| Worker::new(relay.clone()));
                loops.spawn(lane.clone().run(worker));
            }
            loops.spawn(relay.clone().run_polls());
            loops.spawn(relay.webhook_sender.clone().run());
            loops.spawn(maintenance::run_sweeps(relay.clone()));
            loops.spawn(maintenance::delete_expired_jobs(relay.clone()));
            loops.spawn(api.poll_watched_jobs());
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
        drain(&relay, &connections, config.shutdown_grace()).await;
    }
    loops.shutdown().await;
    // Calls that are still out must not be completed once other replicas may take them over.
    relay.lease.give_up();
    relay.store.leave(relay.lease.id()).await.ok();
    result
}

async fn open(config: &Config, ring: KeyRing, role: Role) -> anyhow::Result<Arc<Relay>> {
    let opcos = super::opcos(config)?;
    let redis = Redis::new(&config.redis_url, config.redis_sentinel.as_ref())?;
    let store = Arc::new(Store::open(&config.database_url, ring).await?);
    redis.ping().await.context("cannot reach the server of redis_url")?;
    let lanes = config.opcos.iter().map(|(id, opco)| {
        let (concurrency, rate_per_second) = (opco.concurrency, opco.rate_per_second);
        (id.as_str(), LaneLimits { concurrency, rate_per_second, lease: config.jobs.lease })
    });
    let dispatch = Dispatch::new(redis, store.deployment(), lanes);
    let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
    let webhooks = webhook::Settings {
        sends: role != Role::Api,
        allow_private_targets: config.webhooks.allow_private_targets,
    };
    Ok(Arc::new(Relay {
        webhook_sender: WebhookSender::new(
            store.clone(),
            dispatch.hints().clone(),
            webhooks,
            stopping.clone(),
            tasks.clone(),
        ),
        dispatch,
        store,
        opcos,
        policy: config.jobs,
        lease: Lease::default(),
        stopping,
        tasks,
    }))
}

async fn listen(
    config: &Config,
    role: Role,
    api: &Arc<Api>,
    metrics: console::Metrics,
    connections: &TaskTracker,
) -> anyhow::Result<()> {
    let relay = &api.relay;
    let admission =
        || Arc::new(Admission::new(config.limits.request_bytes, config.limits.request_budget_bytes));
    // The operator has a count of their own, so that they get in when callers overload the replica.
    let (for_callers, for_operators) = (admission(), admission());
    let callers = || RequestGuard {
        tokens: config.caller_tokens(),
        admission: for_callers.clone(),
        tasks: relay.tasks.clone(),
    };
    let operators =
        |tokens| RequestGuard { tokens, admission: for_operators.clone(), tasks: relay.tasks.clone() };
    let start = |key: &str, address, is_for_callers, routes: Router| {
        let tls = config.tls.as_ref().map(|tls| tls.acceptor(is_for_callers)).transpose()?;
        let listener = bind(address).with_context(|| format!("{key}: cannot listen on {address}"))?;
        let address = listener.local_addr()?;
        connections.spawn(serving::serve(listener, tls, routes, relay.stopping.clone(), connections.clone()));
        anyhow::Ok(address.to_string())
    };
    let (reflection, health) = (grpc::reflection_routes()?, rest::health_routes(relay.clone()));

    let (mut grpc, mut http) = (None, None);
    if role != Role::Worker {
        let (check, grpc_health) = HealthCheck::new();
        check.set(true).await;
        connections.spawn(check.run(relay.clone()));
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

/// Starts nothing new, and lets what is under way end.
async fn drain(relay: &Relay, connections: &TaskTracker, grace: Duration) {
    tracing::info!("shutting down");
    relay.stopping.cancel();
    relay.tasks.close();
    connections.close();
    let drained = async {
        relay.tasks.wait().await;
        timeout(LINGER, connections.wait()).await.ok();
        relay.tasks.wait().await;
        join_all(relay.dispatch.lanes().map(|lane| lane.flush())).await;
    };
    if timeout(grace, drained).await.is_err() {
        tracing::warn!(
            tasks = relay.tasks.len(),
            "the grace period is over; other workers take over what is left"
        );
    }
}
