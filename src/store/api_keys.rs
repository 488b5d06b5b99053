//! The keys of the tenants that have replaced theirs.

use std::collections::HashMap;

use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    Result, Store,
    sealed::{API_KEY, KEY_HASHES},
};
use crate::{
    job::{State, TenantHash, Time},
    secret::Secret,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct KnownKey {
    pub tenant: TenantHash,
    pub is_retired: bool,
    /// It was used as a tenant of its own before it joined this one.
    pub is_merged: bool,
    /// When it was replaced by a key that no OPCO had accepted.
    replaced_untried_at: Option<Time>,
}

/// By the hash of the key.
pub(super) type KnownKeys = HashMap<TenantHash, KnownKey>;

/// A replacement of a tenant's API key that is allowed, and not made yet.
pub struct KeyChange {
    pub tenant: TenantHash,
    /// The new key is the tenant's present key already.
    pub is_repeat: bool,
    old: TenantHash,
    new: TenantHash,
    merges: bool,
    /// The rows of the old and the new key, as they were when the change was found to be allowed.
    rows: [Option<KnownKey>; 2],
}

/// Why a key cannot be replaced.
pub enum KeyObstacle {
    SameKey,
    /// The old key was already replaced by another.
    OldKeyRetired,
    /// The old key has no job, hook, poll, name, receipt or entry in the register.
    OldKeyUnknown,
    /// The new key is, or once was, the key of another tenant that has replaced a key.
    NewKeyTaken,
    /// The tenant of either key is being deleted.
    BeingDeleted,
}

impl Store {
    pub(super) async fn load_api_keys(&self, connection: &mut PgConnection) -> sqlx::Result<KnownKeys> {
        let rows = sqlx::query_as("SELECT id, retired, merged, replaced_untried_at, hashes FROM api_keys");
        let rows: Vec<(Uuid, bool, bool, _, _)> = rows.fetch_all(connection).await?;
        let open = |(id, is_retired, is_merged, replaced_untried_at, sealed)| {
            let hashes = self.ring.open(KEY_HASHES.at(id, 0), sealed);
            let hashes = hashes
                .inspect_err(|error| tracing::error!(%id, %error, "a replaced API key is unreadable"))
                .ok()?;
            let (key, tenant) = (TenantHash(*hashes.first_chunk()?), TenantHash(*hashes.last_chunk()?));
            Some((key, KnownKey { tenant, is_retired, is_merged, replaced_untried_at }))
        };
        Ok(rows.into_iter().filter_map(open).collect())
    }

    pub(super) fn api_key_id(&self, key: TenantHash) -> Uuid {
        self.digest(Uuid::nil(), "api key", "", &key.0)
    }

    /// The hashes are sealed: with a tenant's, a job's id would confirm a guess at its idempotency key.
    pub(super) async fn keep_api_key(
        &self,
        connection: &mut PgConnection,
        key: TenantHash,
        tenant: TenantHash,
        retired: bool,
    ) -> Result<()> {
        let id = self.api_key_id(key);
        sqlx::query("INSERT INTO api_keys VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET retired = $2, hashes = $3")
            .bind(id)
            .bind(retired)
            .bind(self.ring.seal(KEY_HASHES.at(id, 0), &[key.0, tenant.0].concat()))
            .execute(connection)
            .await?;
        Ok(())
    }

    /// Finds out whether the holder of `old` may move its tenant to `new`. It changes nothing.
    pub async fn plan_key_change(
        &self,
        old: &Secret,
        new: &Secret,
    ) -> Result<Result<KeyChange, KeyObstacle>> {
        let (old, new) = (TenantHash::of(old.expose()), TenantHash::of(new.expose()));
        let known = self.load_api_keys(&mut *self.pool.acquire().await?).await?;
        let rows @ [old_row, new_row] = [old, new].map(|key| known.get(&key).copied());
        let tenant = old_row.map_or(old, |row| row.tenant);
        if self.is_any_being_deleted(&self.pool, [tenant, new]).await? {
            return Ok(Err(KeyObstacle::BeingDeleted));
        }
        let is_repeat = new_row.is_some_and(|row| row.tenant == tenant && !row.is_retired);
        let obstacle = match old_row {
            Some(row) if row.is_retired && !is_repeat && !self.may_correct(row).await? => {
                Some(KeyObstacle::OldKeyRetired)
            }
            _ if old == new && old_row.is_none_or(|row| !row.is_retired) => Some(KeyObstacle::SameKey),
            // A mistyped old key would otherwise be taken for the tenant, and leave the real one behind.
            None if !self.has_history(old.tenant()).await? => Some(KeyObstacle::OldKeyUnknown),
            _ => new_row.filter(|row| row.tenant != tenant).map(|_| KeyObstacle::NewKeyTaken),
        };
        if let Some(obstacle) = obstacle {
            return Ok(Err(obstacle));
        }
        let merges = new_row.is_none() && self.has_history(new.tenant()).await?;
        Ok(Ok(KeyChange { tenant, is_repeat, old, new, merges, rows }))
    }

    /// Whether a retired key may name another successor. A caller who mistyped the first may not know what
    /// it typed. The right lapses, since a key may also be replaced because it has leaked.
    async fn may_correct(&self, retired: KnownKey) -> Result<bool> {
        let Some(replaced_at) = retired.replaced_untried_at else { return Ok(false) };
        // A job that was completed just after the change may have had its call out with the old key.
        let may = sqlx::query_scalar(
            "SELECT $2 > now() - interval '7 days' AND NOT EXISTS (
                 SELECT FROM jobs WHERE tenant = $1 AND state = $3
                 AND (created_at > $2 OR finished_at > $2 + interval '10 minutes'))",
        );
        let may = may.bind(retired.tenant.tenant()).bind(replaced_at).bind(State::Completed as i16);
        Ok(may.fetch_one(&self.pool).await?)
    }

    /// This may read the whole register, so it must not run under the lock on the settings.
    async fn has_history(&self, tenant: Uuid) -> Result<bool> {
        let has_sent = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM receipts WHERE tenant = $1) OR EXISTS (SELECT FROM register WHERE tenant = $1)",
        );
        Ok(self.has_rows_to_move(tenant).await? || has_sent.bind(tenant).fetch_one(&self.pool).await?)
    }

    /// Makes the change, and returns the new version of the cached settings. None if either key has changed
    /// since the plan, or is being deleted. `is_accepted` is whether an OPCO has accepted `api_key`, which is the
    /// new key.
    pub async fn change_key(
        &self,
        change: &KeyChange,
        api_key: &Secret,
        is_accepted: bool,
    ) -> Result<Option<i64>> {
        let &KeyChange { tenant, old, new, .. } = change;
        let (mut transaction, version) = self.change_settings().await?;
        let known = self.load_api_keys(&mut transaction).await?;
        if [old, new].map(|key| known.get(&key).copied()) != change.rows
            || self.is_any_being_deleted(&mut *transaction, [tenant, new]).await?
        {
            return Ok(None);
        }
        if !change.is_repeat {
            self.keep_api_key(&mut transaction, old, tenant, true).await?;
            self.keep_api_key(&mut transaction, new, tenant, false).await?;
        }
        if !change.is_repeat || is_accepted {
            let keys = known.iter().filter(|(_, row)| row.tenant == tenant).map(|(&key, _)| key).chain([old]);
            sqlx::query(
                "UPDATE api_keys SET retired = id <> $2, replaced_untried_at = CASE WHEN id = $3 THEN now() END
                 WHERE id = ANY ($1)",
            )
            .bind(Vec::from_iter(keys.map(|key| self.api_key_id(key))))
            .bind(self.api_key_id(new))
            // A key with a history of its own is no typing mistake, and its data must not fall to the old key.
            .bind((!is_accepted && old != new && !change.merges).then(|| self.api_key_id(old)))
            .execute(&mut *transaction)
            .await?;
        }
        if change.merges {
            self.move_rows(&mut transaction, api_key, tenant.tenant()).await?;
        }
        transaction.commit().await?;
        Ok(Some(version))
    }

    /// Puts `api_key` in every poll and stored payload of the tenant.
    pub async fn reseal_api_key(&self, tenant: Uuid, api_key: &Secret) -> Result<()> {
        self.reseal_polls(tenant, api_key).await?;
        let payloads =
            sqlx::query_as("SELECT job_id, step FROM payloads WHERE tenant = $1 ORDER BY job_id, step");
        let payloads: Vec<(Uuid, i16)> = payloads.bind(tenant).fetch_all(&self.pool).await?;
        for batch in payloads.chunks(500) {
            let seal = |&(id, step): &(Uuid, i16)| {
                self.ring.seal(API_KEY.at(id, step as usize), api_key.expose().as_bytes())
            };
            sqlx::query(
                "UPDATE payloads p SET api_key = new.api_key
                 FROM unnest($1::uuid[], $2::smallint[], $3::bytea[]) new (job_id, step, api_key)
                 WHERE (p.job_id, p.step) = (new.job_id, new.step)",
            )
            .bind(Vec::from_iter(batch.iter().map(|row| row.0)))
            .bind(Vec::from_iter(batch.iter().map(|row| row.1)))
            .bind(Vec::from_iter(batch.iter().map(seal)))
            .execute(&self.pool)
            .await?;
        }
        Ok(())
    }
}
