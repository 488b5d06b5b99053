//! The state of each tenant's shared listing, and the lock that lets one reader work at a time.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{Result, Store, TenantList, Transaction, sealed::LISTING};
use crate::secret::OpenError;

/// The right to read a tenant's list. It lapses with its replica's lease, or `duration` after its last use.
pub struct ListingLock {
    id: Uuid,
    token: i64,
    duration: Duration,
}

impl Store {
    /// The default state stands for one that is absent or damaged.
    pub async fn listing<S: DeserializeOwned + Default>(&self, of: TenantList<'_>) -> Result<S> {
        let id = self.list_id(of);
        let state = sqlx::query_scalar("SELECT state FROM listings WHERE id = $1").bind(id);
        let sealed: Option<Vec<u8>> = state.fetch_optional(&self.pool).await?.flatten();
        match sealed.map(|sealed| self.ring.open(LISTING.at(id, 0), sealed)) {
            Some(Err(missing @ OpenError::MissingKey(_))) => Err(missing.into()),
            opened => {
                Ok(opened.and_then(|json| serde_json::from_slice(&json.ok()?).ok()).unwrap_or_default())
            }
        }
    }

    /// None while another reader has the lock. `reader` is this replica's lease.
    pub async fn lock_listing(
        &self,
        of: TenantList<'_>,
        reader: Uuid,
        duration: Duration,
    ) -> Result<Option<ListingLock>> {
        let lock = ListingLock { id: self.list_id(of), token: rand::random(), duration };
        let take = sqlx::query(
            "INSERT INTO listings VALUES ($1, $2, $3, $4, now() + $5 * interval '1 second')
             ON CONFLICT (id) DO UPDATE SET token = $3, reader = $4, locked_until = excluded.locked_until
             WHERE listings.locked_until < now()
                OR NOT EXISTS (SELECT FROM replicas WHERE id = listings.reader AND lease_until > now())",
        );
        let take =
            take.bind(lock.id).bind(of.tenant).bind(lock.token).bind(reader).bind(duration.as_secs_f64());
        Ok((take.execute(&self.pool).await?.rows_affected() > 0).then_some(lock))
    }

    /// Deletes the state, and the lock with it.
    pub async fn forget_listing(&self, lock: &ListingLock) -> Result<()> {
        let forget = sqlx::query("DELETE FROM listings WHERE id = $1 AND token = $2");
        forget.bind(lock.id).bind(lock.token).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn unlock_listing(&self, lock: ListingLock) -> Result<()> {
        let unlock = sqlx::query("UPDATE listings SET reader = NULL WHERE id = $1 AND token = $2");
        unlock.bind(lock.id).bind(lock.token).execute(&self.pool).await?;
        Ok(())
    }
}

impl Transaction<'_> {
    /// Extends the lock and stores `state`, if one is given. Says whether the lock was still held.
    pub async fn save_listing(&mut self, lock: &ListingLock, state: Option<&impl Serialize>) -> Result<bool> {
        let json = state.map(|state| serde_json::to_vec(state).expect("a listing's state holds no map"));
        let save = sqlx::query(
            "UPDATE listings SET state = coalesce($3, state), locked_until = now() + $4 * interval '1 second'
             WHERE id = $1 AND token = $2",
        );
        let sealed = json.map(|json| self.store.ring.seal(LISTING.at(lock.id, 0), &json));
        let save = save.bind(lock.id).bind(lock.token).bind(sealed).bind(lock.duration.as_secs_f64());
        Ok(save.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }
}
