//! The use cases, each with one owner. The ways in (`grpc`, `rest`, `console`) see only what this
//! module exports.

// Declared here, and privately, so that code outside `service` cannot name a store and still compile.
#[path = "../dispatch/mod.rs"]
mod dispatch;
#[path = "../store/mod.rs"]
mod store;

mod idempotency;
mod jobs;
mod lanes;
mod lease;
mod maintenance;
mod opcos;
mod paging;
mod register;
mod relay;
mod search;
mod syncs;
mod tenants;
mod webhooks;
mod worker;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::join_all;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    dispatch::Sentinel,
    idempotency::Submitted,
    jobs::{Decision, JobFilter, Jobs, Scope, Submission, parse_reference},
    lanes::Lanes,
    maintenance::{Rekeyed, StoreCheck, after_restore, rekey},
    opcos::{DossierQuery, FactureQuery, Opcos, Page, PageQuery},
    register::RegisterSettings,
    search::{Search, SearchText},
    store::{Hook, LoggedDelivery, Poll},
    syncs::Syncs,
    tenants::{ContractName, Erased, Tenant, Tenants, parse_api_key},
    webhooks::{FeedEvent, HookKind, Owner, WebhookUpdate, Webhooks},
};
use self::{
    dispatch::{Dispatch, LaneLimits, Redis},
    lease::Lease,
    opcos::CallerReads,
    relay::Relay,
    store::Store,
    webhooks::WebhookSender,
    worker::Worker,
};
use crate::{
    job::{Policy, Time},
    opco::Opco,
    paperwork,
    secret::{KeyRing, Secret},
};

const LEASE_TIMEOUT: Duration = Duration::from_secs(30);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// Where PostgreSQL and Redis are.
pub struct StoreUrls<'a> {
    pub database: &'a Secret,
    pub redis: &'a Secret,
    pub sentinel: Option<&'a Sentinel>,
}

pub struct Settings {
    pub opcos: BTreeMap<String, Arc<Opco>>,
    pub policy: Policy,
    pub register: RegisterSettings,
    pub limits: paperwork::Limits,
    /// False on a replica that takes requests, and sends neither paperwork nor webhooks.
    pub delivers: bool,
    pub allow_private_webhook_targets: bool,
    pub all_tenants_token: Option<Secret>,
}

/// Whether each store answers this replica.
#[derive(Clone, Copy)]
pub struct Health {
    pub postgres: bool,
    pub redis: bool,
}

impl Health {
    pub fn is_ok(self) -> bool {
        self.postgres && self.redis
    }
}

/// One replica of the service.
pub struct Service {
    pub jobs: Arc<Jobs>,
    pub syncs: Syncs,
    pub webhooks: Webhooks,
    pub tenants: Tenants,
    pub lanes: Lanes,
    pub search: Search,
    pub opcos: Opcos,
    relay: Arc<Relay>,
    register: RegisterSettings,
    delivers: bool,
}

impl Service {
    /// Connects to the stores and migrates the database. Nothing runs until [`Self::join`].
    pub async fn open(urls: StoreUrls<'_>, ring: KeyRing, settings: Settings) -> anyhow::Result<Self> {
        let Settings {
            opcos,
            policy,
            register,
            limits,
            delivers,
            allow_private_webhook_targets,
            all_tenants_token,
        } = settings;
        let redis = Redis::new(urls.redis, urls.sentinel)?;
        let store = Arc::new(Store::open(urls.database, ring).await?);
        redis.ping().await.context("cannot reach the server of redis_url")?;
        let lanes = opcos.values().map(|opco| {
            let crate::opco::Settings { concurrency, rate_per_second, .. } = *opco.settings();
            (opco.id(), LaneLimits { concurrency, rate_per_second, lease: policy.lease })
        });
        let dispatch = Dispatch::new(redis, store.deployment(), lanes);
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let webhook_sender = WebhookSender::new(
            store.clone(),
            dispatch.hints().clone(),
            webhooks::Settings { sends: delivers, allow_private_targets: allow_private_webhook_targets },
            stopping.clone(),
            tasks.clone(),
        );
        let lease = Lease::default();
        let reads = CallerReads::default();
        let relay =
            Arc::new(Relay { store, dispatch, opcos, policy, lease, reads, webhook_sender, stopping, tasks });
        let syncs = Syncs::new(relay.clone());
        let jobs = Jobs::new(relay.clone(), syncs.clone(), limits);
        let tenants = Tenants::new(relay.clone(), syncs.clone());
        Ok(Self {
            search: Search::new(relay.clone(), jobs.clone(), tenants.clone()),
            jobs,
            webhooks: Webhooks::new(relay.clone(), all_tenants_token),
            tenants,
            lanes: Lanes::new(relay.clone()),
            opcos: Opcos::new(relay.clone()),
            syncs,
            relay,
            register,
            delivers,
        })
    }

    /// Takes this replica's lease, and adds to `loops` the tasks that renew it and carry hints.
    pub async fn join(&self, loops: &mut JoinSet<()>) -> anyhow::Result<()> {
        loops.spawn(self.relay.dispatch.hints().clone().run());
        loops.spawn(self.relay.clone().keep_lease());
        loops.spawn(tenants::report_drained_tenants(self.relay.clone()));
        timeout(LEASE_TIMEOUT, self.relay.lease.epoch())
            .await
            .context("cannot take a lease in PostgreSQL")?;
        Ok(())
    }

    /// Adds the loops that do the work to `loops`. None of them ends by itself.
    pub fn start(&self, loops: &mut JoinSet<()>) {
        let relay = &self.relay;
        for lane in relay.dispatch.lanes() {
            let worker = self.delivers.then(|| Worker::new(relay.clone(), self.syncs.clone()));
            loops.spawn(lane.clone().run(worker));
        }
        loops.spawn(self.syncs.clone().run_polls());
        loops.spawn(self.syncs.clone().run_expiry_checks());
        loops.spawn(relay.webhook_sender.clone().run());
        loops.spawn(maintenance::run_sweeps(relay.clone()));
        loops.spawn(maintenance::run_wait_announcements(relay.clone()));
        loops.spawn(maintenance::run_deca_wake_ups(relay.clone()));
        loops.spawn(maintenance::run_retention(relay.clone()));
        loops.spawn(maintenance::run_register_retention(relay.clone(), self.register.retention));
        loops.spawn(opcos::run_expiry(relay.clone()));
        loops.spawn(search::run_number_indexing(relay.clone()));
        loops.spawn(self.jobs.clone().poll_watched_jobs());
    }

    /// Cancelling it begins shutdown: no new call starts, and status streams end.
    pub fn stopping(&self) -> &CancellationToken {
        &self.relay.stopping
    }

    /// The requests and calls under way, which shutdown waits for.
    pub fn tasks(&self) -> &TaskTracker {
        &self.relay.tasks
    }

    /// Waits for one more exchange on each lane, so that pending tickets and signals reach Redis.
    pub async fn flush_lanes(&self) {
        join_all(self.relay.dispatch.lanes().map(|lane| lane.flush())).await;
    }

    /// Gives up the lease, so that other replicas take over at once. A call that has not sent its last
    /// bytes is cut short, since its job may now be another replica's.
    pub async fn leave(&self) {
        self.relay.lease.give_up();
        self.relay.store.leave(self.relay.lease.id()).await.ok();
    }

    pub async fn health(&self) -> Health {
        let Relay { store, dispatch, .. } = &*self.relay;
        let (postgres, redis) =
            tokio::join!(timeout(HEALTH_TIMEOUT, store.ping()), timeout(HEALTH_TIMEOUT, dispatch.ping()));
        Health { postgres: matches!(postgres, Ok(Ok(()))), redis: matches!(redis, Ok(Ok(()))) }
    }

    /// The database's time, in which every stored time was written.
    pub fn now(&self) -> Time {
        self.relay.store.now()
    }
}
