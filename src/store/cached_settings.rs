//! The cached settings: replaced API keys, paused lanes and hooks. Every request needs them and they seldom
//! change, so each replica keeps them in memory.
//!
//! A change raises their version (column `deployment.directory_version`). Each replica reloads them when it
//! next renews its lease, and reports its version, so that a change can wait for all replicas.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use sqlx::{PgConnection, PgTransaction};
use uuid::Uuid;

use super::{Result, Store, hooks::Hooks, sealed::API_KEY};
use crate::{job::TenantHash, secret::Secret};

#[derive(Default)]
pub struct CachedSettings {
    pub(super) version: i64,
    /// By the hash of a key: its tenant's hash, and whether the key is retired.
    api_keys: HashMap<[u8; 32], ([u8; 32], bool)>,
    paused_lanes: HashSet<String>,
    pub hooks: Hooks,
}

impl CachedSettings {
    /// The tenant that `api_key` belongs to. None if the key has been replaced.
    pub fn tenant_of(&self, api_key: &Secret) -> Option<TenantHash> {
        let hash = TenantHash::of(api_key.expose());
        match self.api_keys.get(&hash.0) {
            Some(&(tenant, retired)) => (!retired).then_some(TenantHash(tenant)),
            None => Some(hash),
        }
    }

    pub fn is_paused(&self, opco: &str) -> bool {
        self.paused_lanes.contains(opco)
    }
}

/// The result of replacing a tenant's API key.
pub enum KeyChange {
    Made {
        tenant: Uuid,
        version: i64,
    },
    /// The old key was already replaced by another.
    OldKeyRetired,
    /// The old key has no job, hook or poll.
    OldKeyUnknown,
    /// The new key belongs to a tenant, or once did.
    NewKeyInUse,
}

impl Store {
    pub fn cached_settings(&self) -> Arc<CachedSettings> {
        self.cached_settings.read().clone()
    }

    /// `version` was read before this call, so the settings that it loads are at least that new.
    pub(super) async fn load_settings(
        &self,
        connection: &mut PgConnection,
        version: i64,
    ) -> sqlx::Result<()> {
        let api_keys: Vec<([u8; 32], [u8; 32], bool)> =
            sqlx::query_as("SELECT hash, tenant_hash, retired FROM api_keys")
                .fetch_all(&mut *connection)
                .await?;
        let paused: Vec<String> =
            sqlx::query_scalar("SELECT opco FROM paused_lanes").fetch_all(&mut *connection).await?;
        let hooks = self.load_hooks(connection).await?;
        *self.cached_settings.write() = Arc::new(CachedSettings {
            version,
            api_keys: api_keys.into_iter().map(|(hash, tenant, retired)| (hash, (tenant, retired))).collect(),
            paused_lanes: paused.into_iter().collect(),
            hooks,
        });
        // A cached job may hold an API key that has just been replaced.
        self.recent_jobs.clear();
        Ok(())
    }

    /// Begins a transaction that changes the cached settings, and returns their next version. The row lock
    /// makes such changes run one at a time.
    pub(super) async fn change_settings(&self) -> Result<(PgTransaction<'static>, i64)> {
        let mut change = self.pool.begin().await?;
        let raise =
            "UPDATE deployment SET directory_version = directory_version + 1 RETURNING directory_version";
        let version = sqlx::query_scalar(raise).fetch_one(&mut *change).await?;
        Ok((change, version))
    }

    /// Whether every replica with a live lease has loaded this version of the cached settings.
    pub async fn are_settings_adopted(&self, version: i64) -> Result<bool> {
        let adopted =
            "SELECT NOT EXISTS (SELECT FROM replicas WHERE directory_version < $1 AND lease_until > now())";
        Ok(sqlx::query_scalar(adopted).bind(version).fetch_one(&self.pool).await?)
    }

    /// Pauses or resumes a lane, and returns the new version of the cached settings.
    pub async fn set_paused(&self, opco: &str, paused: bool) -> Result<i64> {
        let (mut change, version) = self.change_settings().await?;
        let statement = if paused {
            "INSERT INTO paused_lanes VALUES ($1) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM paused_lanes WHERE opco = $1"
        };
        sqlx::query(statement).bind(opco).execute(&mut *change).await?;
        change.commit().await?;
        Ok(version)
    }

    pub async fn replace_api_key(&self, old: &Secret, new: &Secret) -> Result<KeyChange> {
        let (old, new) = (TenantHash::of(old.expose()), TenantHash::of(new.expose()));
        let (mut change, version) = self.change_settings().await?;
        let entry = |hash: TenantHash| {
            sqlx::query_as::<_, ([u8; 32], bool)>("SELECT tenant_hash, retired FROM api_keys WHERE hash = $1")
                .bind(hash.0)
        };
        let (tenant_hash, old_is_retired) =
            entry(old).fetch_optional(&mut *change).await?.unwrap_or((old.0, false));
        let new_entry = entry(new).fetch_optional(&mut *change).await?;
        let is_repeat = new_entry == Some((tenant_hash, false));
        if !is_repeat {
            if old_is_retired {
                return Ok(KeyChange::OldKeyRetired);
            }
            let owns = |hash: TenantHash| {
                sqlx::query_scalar::<_, bool>(
                    "SELECT EXISTS (SELECT FROM jobs WHERE tenant = $1)
                     OR EXISTS (SELECT FROM webhooks WHERE tenant = $1 AND deleted_at IS NULL)
                     OR EXISTS (SELECT FROM polls WHERE tenant = $1)",
                )
                .bind(hash.tenant())
            };
            // A mistyped old key would otherwise use up the new one for good.
            if tenant_hash == old.0 && !owns(old).fetch_one(&mut *change).await? {
                return Ok(KeyChange::OldKeyUnknown);
            }
            if new_entry.is_some() || owns(new).fetch_one(&mut *change).await? {
                return Ok(KeyChange::NewKeyInUse);
            }
            sqlx::query(
                "INSERT INTO api_keys VALUES ($1, $3, true), ($2, $3, false)
                 ON CONFLICT (hash) DO UPDATE SET retired = excluded.retired",
            )
            .bind(old.0)
            .bind(new.0)
            .bind(tenant_hash)
            .execute(&mut *change)
            .await?;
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
