//! A replica's row in `replicas`: its lease, and what the replica learns at each renewal.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{
    Result, Store,
    connection::{DedicatedConnection, within},
    keys,
};
use crate::{job::Time, secret::KeyId};

/// What one renewal found.
#[derive(Clone, Copy)]
pub struct Renewal {
    /// False if the row was gone. The lease is then lost for good, and other workers take over its jobs.
    pub renewed: bool,
    /// How many other replicas have a row.
    pub peers: i64,
    /// Another replica's lease has expired.
    pub sees_expired: bool,
    /// Newer cached settings were loaded. The next renewal reports their version.
    pub settings_changed: bool,
}

/// Renews a lease, on a dedicated connection so that a busy pool cannot make it expire.
pub struct Heartbeat {
    store: Arc<Store>,
    connection: DedicatedConnection,
    lease: Duration,
}

impl Heartbeat {
    pub fn new(store: Arc<Store>, lease: Duration) -> Self {
        Self { connection: DedicatedConnection::new(store.options.clone()), store, lease }
    }

    /// Takes a new lease, by inserting a row with this id.
    pub async fn join(&mut self, id: Uuid) -> Result<()> {
        let keys = Vec::from_iter(self.store.ring.ids().iter().map(|id| id.0));
        let mut connection = self.connection.take().await?;
        within(self.lease, keys::record_first_key(&mut connection, &self.store.ring)).await?;
        let join = sqlx::query("INSERT INTO replicas VALUES ($1, now() + $2 * interval '1 second', $3, 0)");
        within(self.lease, join.bind(id).bind(self.lease.as_secs_f64()).bind(keys).execute(&mut connection))
            .await?;
        self.connection.keep(connection);
        Ok(())
    }

    pub async fn renew(&mut self, id: Uuid) -> Result<Renewal> {
        let store = &*self.store;
        store.recent_jobs.evict_old();
        let mut connection = self.connection.take().await?;
        let (known_version, asked) = (store.cached_settings().version, Instant::now());
        let renew = sqlx::query_as(
            "WITH me AS (
                 UPDATE replicas SET lease_until = now() + $2 * interval '1 second', directory_version = $3
                 WHERE id = $1 RETURNING keys
             )
             SELECT EXISTS (SELECT FROM me),
                    (SELECT count(*) FROM replicas WHERE id <> $1),
                    EXISTS (SELECT FROM replicas WHERE id <> $1 AND lease_until < now()),
                    ARRAY(SELECT key FROM me, unnest(me.keys) key
                          WHERE EXISTS (SELECT FROM replicas peer WHERE key <> ALL (peer.keys))),
                    directory_version, clock_timestamp()
             FROM deployment",
        );
        let renew =
            renew.bind(id).bind(self.lease.as_secs_f64()).bind(known_version).fetch_one(&mut connection);
        let (renewed, peers, sees_expired, unshared, version, now): (bool, i64, bool, Vec<i32>, i64, Time) =
            within(self.lease / 2, renew).await?;
        store.clock.correct(now, asked);
        if renewed {
            store.ring.choose_sealing_key(&Vec::from_iter(unshared.into_iter().map(KeyId)));
        }
        let settings_changed = version != known_version;
        if settings_changed {
            within(self.lease / 2, store.load_settings(&mut connection, version)).await?;
        }
        self.connection.keep(connection);
        Ok(Renewal { renewed, peers, sees_expired, settings_changed })
    }

    /// Deletes the rows of expired leases, and returns how many.
    pub async fn reap(&self) -> Result<u64> {
        let reap = sqlx::query("DELETE FROM replicas WHERE lease_until < now()").execute(&self.store.pool);
        Ok(within(self.lease / 4, reap).await?.rows_affected())
    }
}

impl Store {
    pub async fn running_replicas(&self) -> Result<i64> {
        let count = sqlx::query_scalar("SELECT count(*) FROM replicas WHERE lease_until > now()");
        Ok(count.fetch_one(&self.pool).await?)
    }

    /// Makes a lease expire now, so that the next replica to renew its own takes over the claimed jobs.
    pub async fn leave(&self, id: Uuid) -> Result<()> {
        let leave = sqlx::query("UPDATE replicas SET lease_until = '-infinity' WHERE id = $1");
        within(Duration::from_secs(2), leave.bind(id).execute(&self.pool)).await?;
        Ok(())
    }
}
