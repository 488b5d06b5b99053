//! PostgreSQL, the source of truth. All SQL is here or in `migrations/`. All sealing is here too: callers
//! pass in and get back plain values.

mod api_keys;
mod batcher;
mod cached_settings;
mod call_bodies;
mod clock;
mod connection;
mod deca_waits;
mod deliveries;
mod delivery_log;
mod failures;
mod hooks;
mod insert;
mod key_expiries;
mod keys;
mod list;
mod listings;
mod merge;
mod polls;
mod read;
mod receipts;
mod recent_jobs;
mod records;
mod register;
mod replica;
mod sealed;
mod search;
mod snapshots;
mod syncs;
mod tenants;
mod transaction;
mod upgrade;
mod upkeep;
mod waits;
mod working_keys;
mod write;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
pub use api_keys::{KeyChange, KeyObstacle};
pub use cached_settings::CachedSettings;
pub use deliveries::Delivery;
pub use delivery_log::{DeliveryState, LoggedDelivery, MAX_PAGE_BYTES};
pub use hooks::{
    ALL_TENANTS, FeedCursor, FeedEvent, FeedObstacle, FeedPage, FeedPageSize, Hook, HookChange, NextEvent,
    Target,
};
pub use insert::{Inserted, NewJob};
pub use key_expiries::ExpiryCheck;
pub use keys::Rekeyed;
pub use list::{Cursor, JobFilter};
pub use listings::ListingLock;
use parking_lot::RwLock;
pub use polls::{NextPoll, Poll};
pub use read::{Payload, Work};
pub use records::{ListedEntry, NewRecords, Position, Reading, Record, Stamp, TenantList};
pub use register::{Claim, Entry, NewEntry, request_key};
pub use replica::Heartbeat;
pub use search::DossierNumbers;
pub use snapshots::{PriorState, Snapshot};
use sqlx::{
    Connection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
pub use syncs::SyncCheckpoint;
pub use tenants::{Erased, Link, Row, Trace, WorkGuard};
use tokio::sync::Semaphore;
pub use transaction::Transaction;
use uuid::Uuid;
pub use waits::Announcement;
pub use write::{RegisterWrite, Written};

use self::{
    batcher::Batcher, clock::Clock, connection::DedicatedConnection, recent_jobs::RecentJobs,
    tenants::Activity,
};
use crate::{
    job::Time,
    refusal::Refusal,
    secret::{Fingerprinter, KeyRing, OpenError, Secret},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For all but the batchers and the heartbeat, which have dedicated connections.
const POOLED_CONNECTIONS: u32 = 5;
/// The ASCII of "opcorely".
const MIGRATION_LOCK: i64 = 0x6f70_636f_7265_6c79;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("PostgreSQL: {0}")]
    Database(Arc<sqlx::Error>),
    #[error(transparent)]
    Sealed(#[from] OpenError),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl StoreError {
    /// Whether PostgreSQL refused a value, so that the same statement would fail again.
    pub fn is_about_the_data(&self) -> bool {
        let Self::Database(error) = self else { return false };
        let code = error.as_database_error().and_then(|error| error.code());
        // Data exception, integrity violation, program limit, raised by a trigger.
        code.is_some_and(|code| ["22", "23", "54", "P0"].iter().any(|class| code.starts_with(class)))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if error.is_about_the_data() || matches!(error, StoreError::Sealed(OpenError::Damaged)) {
            tracing::error!(%error, "a request failed");
            return Self::internal();
        }
        tracing::warn!(%error, "a request was refused");
        Self::unavailable("The database did not answer. Try again, with the same idempotency key if any.")
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

pub struct Store {
    options: PgConnectOptions,
    pool: PgPool,
    ring: KeyRing,
    fingerprinter: Fingerprinter,
    deployment: Uuid,
    clock: Clock,
    cached_settings: RwLock<Arc<CachedSettings>>,
    recent_jobs: RecentJobs,
    activity: Activity,
    inserts: Batcher<insert::InsertJobs>,
    writes: Batcher<write::WriteJobs>,
    loads: Batcher<read::ReadJobs>,
    reads: Batcher<read::ReadJobs>,
    finishes: Batcher<deliveries::FinishDeliveries>,
    transactions: Semaphore,
}

impl Store {
    /// Migrates the database, and checks that `ring` has every key that stored values are sealed with.
    pub async fn open(url: &Secret, ring: KeyRing) -> anyhow::Result<Self> {
        let (options, mut connection) = connection::connect(url).await?;
        // sqlx's own migration lock lasts for a session, which a transaction pooler does not preserve.
        let mut start = connection.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK).execute(&mut *start).await?;
        let mut migrator = sqlx::migrate!();
        migrator.set_locking(false);
        let needs_upgrade = upgrade::is_needed(&mut start).await?;
        let target = needs_upgrade.then_some(upgrade::REGISTER_MIGRATION);
        migrator.run_direct(target, &mut *start, false).await.context("cannot migrate the database")?;
        let (deployment, fingerprinter) = keys::deployment(&mut start, &ring).await?;
        let now = sqlx::query_scalar("SELECT clock_timestamp()").fetch_one(&mut *start).await?;
        let clock = Clock::new(now);

        let new_connection = || DedicatedConnection::new(options.clone());
        let store = Self {
            pool: PgPoolOptions::new()
                .max_connections(POOLED_CONNECTIONS)
                .acquire_timeout(CONNECT_TIMEOUT)
                .connect_lazy_with(options.clone()),
            ring,
            fingerprinter,
            deployment,
            clock,
            cached_settings: RwLock::default(),
            recent_jobs: RecentJobs::default(),
            activity: Activity::default(),
            inserts: Batcher::start(insert::InsertJobs, new_connection()),
            writes: Batcher::start(write::WriteJobs, new_connection()),
            loads: Batcher::start(read::ReadJobs::WITH_PAYLOADS, new_connection()),
            reads: Batcher::start(read::ReadJobs::BARE, new_connection()),
            finishes: Batcher::start(deliveries::FinishDeliveries, new_connection()),
            transactions: Semaphore::new(transaction::TRANSACTIONS_AT_ONCE),
            options,
        };
        if needs_upgrade {
            store.fill_register(&mut start).await.context("cannot fill the register")?;
            migrator.run_direct(None, &mut *start, false).await.context("cannot migrate the database")?;
        }
        start.commit().await?;
        connection.close().await?;
        Ok(store)
    }

    /// Checks the connection and the sealing keys, and changes nothing. Returns the server's version.
    pub async fn check(url: &Secret, ring: Option<&KeyRing>) -> anyhow::Result<String> {
        let (_, mut connection) = connection::connect(url).await?;
        let (version, migrated): (String, bool) = sqlx::query_as(
            "SELECT current_setting('server_version'), to_regclass('sealing_keys') IS NOT NULL",
        )
        .fetch_one(&mut connection)
        .await?;
        if let (true, Some(ring)) = (migrated, ring) {
            keys::check(&mut connection, ring).await?;
        }
        Ok(version)
    }

    pub fn deployment(&self) -> Uuid {
        self.deployment
    }

    /// The database's time, whatever this machine's clock says.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// A keyed digest of `digest`, which can be stored in the clear.
    pub fn fingerprint(&self, tenant: Uuid, digest: &[u8]) -> Vec<u8> {
        self.fingerprinter.of(tenant, &[digest]).into()
    }

    pub async fn ping(&self) -> Result<()> {
        self.reads.run(Uuid::nil()).await.1.map(drop)
    }
}
