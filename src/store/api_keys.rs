//! The keys of the tenants that have replaced theirs.

use std::collections::HashMap;

use sqlx::PgConnection;
use uuid::Uuid;

use super::{
    Result, Store,
    sealed::{API_KEY, KEY_HASHES},
};
use crate::{job::TenantHash, secret::Secret};

/// The result of replacing a tenant's API key.
pub enum KeyChange {
    Made {
        tenant: Uuid,
        version: i64,
    },
    /// The old key was already replaced by another.
    OldKeyRetired,
    /// The old key has no job, hook, poll or entry in the register.
    OldKeyUnknown,
    /// The new key belongs to a tenant, or once did.
    NewKeyInUse,
}

impl Store {
    /// By the hash of a key: its tenant's hash, and whether the key is retired.
    pub(super) async fn load_api_keys(
        &self,
        connection: &mut PgConnection,
    ) -> sqlx::Result<HashMap<[u8; 32], ([u8; 32], bool)>> {
        let rows: Vec<(Uuid, bool, Vec<u8>)> =
            sqlx::query_as("SELECT id, retired, hashes FROM api_keys").fetch_all(connection).await?;
        let open = |(id, retired, sealed)| {
            let hashes = self.ring.open(KEY_HASHES.at(id, 0), sealed);
            let hashes = hashes
                .inspect_err(|error| tracing::error!(%id, %error, "a replaced API key is unreadable"))
                .ok()?;
            Some((*hashes.first_chunk()?, (*hashes.last_chunk()?, retired)))
        };
        Ok(rows.into_iter().filter_map(open).collect())
    }

    /// The hashes are sealed: with a tenant's, a job's id would confirm a guess at its idempotency key.
    pub(super) async fn keep_api_key(
        &self,
        connection: &mut PgConnection,
        key: TenantHash,
        tenant: TenantHash,
        retired: bool,
    ) -> Result<()> {
        let id = self.digest(Uuid::nil(), "api key", "", &key.0);
        sqlx::query("INSERT INTO api_keys VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET retired = $2, hashes = $3")
            .bind(id)
            .bind(retired)
            .bind(self.ring.seal(KEY_HASHES.at(id, 0), &[key.0, tenant.0].concat()))
            .execute(connection)
            .await?;
        Ok(())
    }

    pub async fn replace_api_key(&self, old: &Secret, new: &Secret) -> Result<KeyChange> {
        let (old, new) = (TenantHash::of(old.expose()), TenantHash::of(new.expose()));
        // This reads the whole register, so it comes before the lock on the settings.
        let with_entries = sqlx::query_scalar("SELECT DISTINCT tenant FROM register WHERE tenant = ANY ($1)");
        let with_entries: Vec<Uuid> =
            with_entries.bind([old.tenant(), new.tenant()]).fetch_all(&self.pool).await?;
        let (mut change, version) = self.change_settings().await?;
        let known = self.load_api_keys(&mut change).await?;
        let (tenant_hash, old_is_retired) = known.get(&old.0).copied().unwrap_or((old.0, false));
        let new_entry = known.get(&new.0).copied();
        let is_repeat = new_entry == Some((tenant_hash, false));
        if !is_repeat {
            if old_is_retired {
                return Ok(KeyChange::OldKeyRetired);
            }
            let owns = |hash: TenantHash| {
                sqlx::query_scalar::<_, bool>(
                    "SELECT EXISTS (SELECT FROM jobs WHERE tenant = $1)
                     OR EXISTS (SELECT FROM webhooks WHERE tenant = $1 AND deleted_at IS NULL)
                     OR EXISTS (SELECT FROM polls WHERE tenant = $1)
                     OR $2",
                )
                .bind(hash.tenant())
                .bind(with_entries.contains(&hash.tenant()))
            };
            // A mistyped old key would otherwise use up the new one for good.
            if tenant_hash == old.0 && !owns(old).fetch_one(&mut *change).await? {
                return Ok(KeyChange::OldKeyUnknown);
            }
            if new_entry.is_some() || owns(new).fetch_one(&mut *change).await? {
                return Ok(KeyChange::NewKeyInUse);
            }
            self.keep_api_key(&mut change, old, TenantHash(tenant_hash), true).await?;
            self.keep_api_key(&mut change, new, TenantHash(tenant_hash), false).await?;
        }
        change.commit().await?;
        Ok(KeyChange::Made { tenant: TenantHash(tenant_hash).tenant(), version })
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
