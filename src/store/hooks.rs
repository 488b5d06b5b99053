//! Hooks and feeds. They are part of the cached settings, so a job's write needs no query to find them.

mod feeds;

use std::{collections::HashMap, sync::Arc};

pub use feeds::{FeedCursor, FeedEvent, FeedObstacle, FeedPage, FeedPageSize, NextEvent};
use sqlx::{PgConnection, Postgres, postgres::PgArguments, query::Query};
use url::Url;
use uuid::Uuid;

use super::{Result, Store, sealed::HOOK_TARGET};
use crate::{
    job::{Event, EventSet, Time},
    secret::Secret,
};

/// The owner of the hooks and feeds that follow every tenant.
pub const ALL_TENANTS: Uuid = Uuid::nil();

/// A subscription to events, which are posted to a URL or, in a feed, kept to be read.
pub struct Hook {
    pub id: Uuid,
    /// A tenant, or [`ALL_TENANTS`].
    pub tenant: Uuid,
    pub is_feed: bool,
    pub events: EventSet,
    pub omit_cerfa: bool,
    pub is_disabled: bool,
    /// Counts the changes that its owner has made.
    pub revision: i32,
    pub created_at: Time,
    /// None for a feed, and if this replica cannot decrypt it. The hook's events are still queued then, for
    /// another replica.
    pub target: Option<Target>,
}

impl Hook {
    /// Where this replica may post the hook's events.
    pub fn enabled_target(&self) -> Option<&Target> {
        self.target.as_ref().filter(|_| !self.is_disabled)
    }
}

/// Where a hook's events are sent, and the secret that signs them.
pub struct Target {
    pub url: Url,
    pub secret: Secret,
}

/// What is None stays as it is.
pub struct HookChange {
    pub target: Option<Target>,
    pub events: Option<EventSet>,
    pub omit_cerfa: Option<bool>,
    pub is_disabled: Option<bool>,
}

#[derive(Default)]
pub struct Hooks {
    by_id: HashMap<Uuid, Arc<Hook>>,
    by_tenant: HashMap<Uuid, Vec<Arc<Hook>>>,
}

impl Hooks {
    pub fn get(&self, id: Uuid) -> Option<&Arc<Hook>> {
        self.by_id.get(&id)
    }

    /// The hooks and feeds that a tenant, or [`ALL_TENANTS`], owns, oldest first.
    pub fn of(&self, owner: Uuid) -> &[Arc<Hook>] {
        self.by_tenant.get(&owner).map_or(&[], Vec::as_slice)
    }

    /// The hooks and feeds that get this event of this tenant.
    pub fn following(&self, tenant: Uuid, event: Event) -> impl Iterator<Item = &Arc<Hook>> {
        self.of(tenant).iter().chain(self.of(ALL_TENANTS)).filter(move |hook| hook.events.contains(event))
    }

    /// The owners of a hook or a feed for `event`. [`ALL_TENANTS`] may be one.
    pub fn subscribers(&self, event: Event) -> Vec<Uuid> {
        let subscribed =
            self.by_tenant.iter().filter(|(_, hooks)| hooks.iter().any(|hook| hook.events.contains(event)));
        subscribed.map(|(&tenant, _)| tenant).collect()
    }

    pub fn has_targets(&self) -> bool {
        self.by_id.values().any(|hook| hook.enabled_target().is_some())
    }
}

#[derive(sqlx::FromRow)]
struct HookRow {
    id: Uuid,
    tenant: Uuid,
    is_feed: bool,
    events: Vec<i16>,
    omit_cerfa: bool,
    is_disabled: bool,
    revision: i32,
    created_at: Time,
    target: Option<Vec<u8>>,
}

impl Store {
    pub(super) async fn load_hooks(&self, connection: &mut PgConnection) -> sqlx::Result<Hooks> {
        let rows: Vec<HookRow> =
            sqlx::query_as("SELECT * FROM webhooks WHERE deleted_at IS NULL ORDER BY created_at, id")
                .fetch_all(connection)
                .await?;
        let mut hooks = Hooks::default();
        for row in rows {
            let HookRow { id, tenant, is_feed, omit_cerfa, is_disabled, revision, created_at, .. } = row;
            let target = row.target.and_then(|sealed| self.open_target(id, sealed));
            if target.is_none() && !is_feed {
                tracing::warn!(webhook_id = %id, "the webhook does not open here, so this replica sends it nothing");
            }
            let events = EventSet::from_numbers(&row.events);
            let hook = Arc::new(Hook {
                id,
                tenant,
                is_feed,
                events,
                omit_cerfa,
                is_disabled,
                revision,
                created_at,
                target,
            });
            hooks.by_tenant.entry(tenant).or_default().push(hook.clone());
            hooks.by_id.insert(id, hook);
        }
        Ok(hooks)
    }

    fn open_target(&self, id: Uuid, sealed: Vec<u8>) -> Option<Target> {
        let plain = self.ring.open(HOOK_TARGET.at(id, 0), sealed).ok()?;
        let (url, secret) = serde_json::from_slice(&plain).ok()?;
        Some(Target { url, secret })
    }

    fn seal_target(&self, id: Uuid, Target { url, secret }: &Target) -> Vec<u8> {
        let plain = serde_json::json!([url, secret.expose()]).to_string();
        self.ring.seal(HOOK_TARGET.at(id, 0), plain.as_bytes())
    }

    /// Returns the new version of the cached settings, or None if the owner already has `most` of this kind.
    pub async fn create_hook(&self, hook: &Hook, most: usize) -> Result<Option<i64>> {
        let create = sqlx::query(
            "INSERT INTO webhooks (id, tenant, is_feed, created_at, events, omit_cerfa, target)
             SELECT $1, $2, $3, $4, $5, $6, $7
             WHERE (SELECT count(*) FROM webhooks WHERE tenant = $2 AND is_feed = $3 AND deleted_at IS NULL) < $8",
        )
        .bind(hook.id)
        .bind(hook.tenant)
        .bind(hook.is_feed)
        .bind(hook.created_at)
        .bind(hook.events.numbers())
        .bind(hook.omit_cerfa)
        .bind(hook.target.as_ref().map(|target| self.seal_target(hook.id, target)))
        .bind(most as i64);
        self.change_hook(create).await
    }

    /// Returns the new version of the cached settings, or None if the hook is gone.
    pub async fn update_hook(&self, id: Uuid, change: &HookChange) -> Result<Option<i64>> {
        let update = sqlx::query(
            "UPDATE webhooks SET target = coalesce($2, target), events = coalesce($3, events),
                 omit_cerfa = coalesce($4, omit_cerfa), is_disabled = coalesce($5, is_disabled), revision = revision + 1
             WHERE id = $1 AND deleted_at IS NULL",
        )
        .bind(id)
        .bind(change.target.as_ref().map(|target| self.seal_target(id, target)))
        .bind(change.events.as_ref().map(EventSet::numbers))
        .bind(change.omit_cerfa)
        .bind(change.is_disabled);
        self.change_hook(update).await
    }

    /// Disables the hook, unless its owner has changed it since it was read. Says whether this call did.
    pub async fn disable_hook(&self, hook: &Hook) -> Result<bool> {
        let disable =
            "UPDATE webhooks SET is_disabled = true WHERE id = $1 AND revision = $2 AND NOT is_disabled";
        Ok(self.change_hook(sqlx::query(disable).bind(hook.id).bind(hook.revision)).await?.is_some())
    }

    /// Returns the new version of the cached settings, or None if the hook's row is gone.
    pub async fn delete_hook(&self, id: Uuid) -> Result<Option<i64>> {
        self.change_hook(
            sqlx::query("UPDATE webhooks SET deleted_at = now(), target = NULL WHERE id = $1").bind(id),
        )
        .await
    }

    /// Runs `statement` as a change of the cached settings, unless it affects no row.
    async fn change_hook(&self, statement: Query<'_, Postgres, PgArguments>) -> Result<Option<i64>> {
        let (mut change, version) = self.change_settings().await?;
        if statement.execute(&mut *change).await?.rows_affected() == 0 {
            return Ok(None);
        }
        change.commit().await?;
        Ok(Some(version))
    }
}
