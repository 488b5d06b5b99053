//! The cached settings: replaced API keys, paused lanes, hooks and the tenants that are being deleted. Every
//! request needs them and they seldom change, so each replica keeps them in memory.
//!
//! A change raises their version (column `deployment.directory_version`). Each replica reloads them when it
//! next renews its lease, and reports its version, so that a change can wait for all replicas.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use sqlx::{PgConnection, PgTransaction};
use uuid::Uuid;

use super::{Result, Store, api_keys::KnownKeys, hooks::Hooks};
use crate::{job::TenantHash, secret::Secret};

#[derive(Default)]
pub struct CachedSettings {
    pub(super) version: i64,
    api_keys: KnownKeys,
    /// The hashes of each tenant that a key was merged into: its own, then the merged keys'. Each of their
    /// ids leads to all of them.
    merges: HashMap<Uuid, Vec<TenantHash>>,
    paused_lanes: HashSet<String>,
    pub hooks: Hooks,
}

impl CachedSettings {
    pub fn version(&self) -> i64 {
        self.version
    }

    /// The tenant that `api_key` belongs to. None if the key has been replaced.
    pub fn tenant_of(&self, api_key: &Secret) -> Option<TenantHash> {
        let hash = TenantHash::of(api_key.expose());
        match self.api_keys.get(&hash) {
            Some(known) => (!known.is_retired).then_some(known.tenant),
            None => Some(hash),
        }
    }

    /// The tenant that `tenant` was merged into, or else `tenant`. A job that was read before a merge still
    /// has the id from before.
    pub fn surviving_tenant(&self, tenant: Uuid) -> Uuid {
        self.merges.get(&tenant).map_or(tenant, |hashes| hashes[0].tenant())
    }

    /// The other hashes from which this tenant's job ids were made. Nearly always there is none.
    pub fn merged_hashes(&self, tenant: Uuid) -> impl Iterator<Item = TenantHash> {
        self.merges.get(&tenant).into_iter().flatten().copied().filter(move |hash| hash.tenant() != tenant)
    }

    /// The other tenant ids under which this tenant has entries in the register, and fingerprints.
    pub fn merged_with(&self, tenant: Uuid) -> Vec<Uuid> {
        self.merged_hashes(tenant).map(|hash| hash.tenant()).collect()
    }

    pub fn is_paused(&self, opco: &str) -> bool {
        self.paused_lanes.contains(opco)
    }
}

fn merges_among(api_keys: &KnownKeys) -> HashMap<Uuid, Vec<TenantHash>> {
    let mut merged = Vec::from_iter(api_keys.iter().filter(|(_, known)| known.is_merged));
    // Every replica must try them in the same order.
    merged.sort_by_key(|(key, known)| (known.tenant.0, key.0));
    let mut merges = HashMap::new();
    for keys in merged.chunk_by(|(_, a), (_, b)| a.tenant == b.tenant) {
        let hashes = Vec::from_iter([keys[0].1.tenant].into_iter().chain(keys.iter().map(|&(&key, _)| key)));
        merges.extend(hashes.iter().map(|hash| (hash.tenant(), hashes.clone())));
    }
    merges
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
        self.load_deletions(connection).await?;
        let paused: Vec<String> =
            sqlx::query_scalar("SELECT opco FROM paused_lanes").fetch_all(&mut *connection).await?;
        let hooks = self.load_hooks(connection).await?;
        let (merges, paused_lanes) = (merges_among(&api_keys), paused.into_iter().collect());
        *self.cached_settings.write() =
            Arc::new(CachedSettings { version, api_keys, merges, paused_lanes, hooks });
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
