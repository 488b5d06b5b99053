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

use super::{Result, Store, hooks::Hooks};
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
        let api_keys = self.load_api_keys(connection).await?;
        let paused: Vec<String> =
            sqlx::query_scalar("SELECT opco FROM paused_lanes").fetch_all(&mut *connection).await?;
        let hooks = self.load_hooks(connection).await?;
        *self.cached_settings.write() =
            Arc::new(CachedSettings { version, api_keys, paused_lanes: paused.into_iter().collect(), hooks });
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
}
