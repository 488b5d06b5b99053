//! Tenants' hooks. They are part of the cached settings, so a job's write needs no query to find them.

use std::{collections::HashMap, sync::Arc};

use sqlx::PgConnection;
use url::Url;
use uuid::Uuid;

use super::{Result, Store, sealed::HOOK_TARGET};
use crate::{
    job::{Event, Time},
    secret::Secret,
};

/// A tenant's subscription to webhook events.
pub struct Hook {
    pub id: Uuid,
    pub tenant: Uuid,
    pub events: Vec<Event>,
    pub created_at: Time,
    /// None if this replica cannot decrypt it. The hook's events are still queued, for another replica.
    pub target: Option<Target>,
}

/// Where a hook's events are sent, and the secret that signs them.
pub struct Target {
    pub url: Url,
    pub secret: Secret,
}

#[derive(Default)]
pub struct Hooks {
    by_id: HashMap<Uuid, Arc<Hook>>,
    by_tenant: HashMap<Uuid, Arc<Vec<Arc<Hook>>>>,
}

impl Hooks {
    pub fn get(&self, id: Uuid) -> Option<&Arc<Hook>> {
        self.by_id.get(&id)
    }

    /// A tenant's hooks, oldest first. None if it has none.
    pub fn of(&self, tenant: Uuid) -> Option<&Arc<Vec<Arc<Hook>>>> {
        self.by_tenant.get(&tenant)
    }

    /// The tenants that have a hook for `event`.
    pub fn subscribers(&self, event: Event) -> Vec<Uuid> {
        let subscribed =
            self.by_tenant.iter().filter(|(_, hooks)| hooks.iter().any(|hook| hook.events.contains(&event)));
        subscribed.map(|(&tenant, _)| tenant).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }
}

#[derive(sqlx::FromRow)]
struct HookRow {
    id: Uuid,
    tenant: Uuid,
    created_at: Time,
    events: Vec<i16>,
    target: Vec<u8>,
}

impl Store {
    pub(super) async fn load_hooks(&self, connection: &mut PgConnection) -> sqlx::Result<Hooks> {
        let rows: Vec<HookRow> =
            sqlx::query_as("SELECT * FROM webhooks WHERE deleted_at IS NULL ORDER BY created_at, id")
                .fetch_all(connection)
                .await?;
        let mut hooks = Hooks::default();
        for HookRow { id, tenant, created_at, events, target } in rows {
            let target = self.open_target(id, target);
            if target.is_none() {
                tracing::warn!(webhook_id = %id, "the webhook does not open here, so this replica sends it nothing");
            }
            let events = events.into_iter().filter_map(|event| i32::from(event).try_into().ok()).collect();
            let hook = Arc::new(Hook { id, tenant, events, created_at, target });
            Arc::make_mut(hooks.by_tenant.entry(tenant).or_default()).push(hook.clone());
            hooks.by_id.insert(id, hook);
        }
        Ok(hooks)
    }

    fn open_target(&self, id: Uuid, sealed: Vec<u8>) -> Option<Target> {
        let plain = self.ring.open(HOOK_TARGET.at(id, 0), sealed).ok()?;
        let (url, secret) = serde_json::from_slice(&plain).ok()?;
        Some(Target { url, secret })
    }

    /// Returns the new version of the cached settings, or None if the tenant already has `most` hooks.
    pub async fn create_hook(&self, hook: &Hook, most: usize) -> Result<Option<i64>> {
        let target = hook.target.as_ref().map(|Target { url, secret }| {
            let plain = serde_json::json!([url, secret.expose()]).to_string();
            self.ring.seal(HOOK_TARGET.at(hook.id, 0), plain.as_bytes())
        });
        let (mut change, version) = self.change_settings().await?;
        let created = sqlx::query(
            "INSERT INTO webhooks (id, tenant, created_at, events, target) SELECT $1, $2, $3, $4, $5
             WHERE (SELECT count(*) FROM webhooks WHERE tenant = $2 AND deleted_at IS NULL) < $6",
        )
        .bind(hook.id)
        .bind(hook.tenant)
        .bind(hook.created_at)
        .bind(Vec::from_iter(hook.events.iter().map(|&event| event as i16)))
        .bind(target)
        .bind(most as i64);
        if created.execute(&mut *change).await?.rows_affected() == 0 {
            return Ok(None);
        }
        change.commit().await?;
        Ok(Some(version))
    }

    /// Returns the new version of the cached settings.
    pub async fn delete_hook(&self, id: Uuid) -> Result<i64> {
        let (mut change, version) = self.change_settings().await?;
        sqlx::query("UPDATE webhooks SET deleted_at = now(), target = NULL WHERE id = $1")
            .bind(id)
            .execute(&mut *change)
            .await?;
        change.commit().await?;
        Ok(version)
    }
}
