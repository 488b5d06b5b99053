//! Webhooks: a tenant's hooks and their deliveries. `sender` makes the POSTs.

mod address_guard;
mod budget;
mod claim;
mod client;
mod pending;
mod sender;

use std::sync::Arc;

use uuid::Uuid;

pub(super) use self::{
    pending::PendingEvents,
    sender::{Settings, WebhookSender},
};
use super::{
    Relay, Tenant,
    paging::{page_size, unknown_token},
    store::{DeliveryState, Hook, LoggedDelivery, Target},
};
use crate::{
    job::{Detail, Event, random_id},
    refusal::{Code, Refusal},
    secret::Secret,
};

const MAX_HOOKS: usize = 20;

pub struct Webhooks {
    relay: Arc<Relay>,
}

impl Webhooks {
    pub(super) fn new(relay: Arc<Relay>) -> Self {
        Self { relay }
    }

    /// Returns the hook and its signing secret. Events raised after this call returns are delivered to it.
    pub async fn create(
        &self,
        tenant: &Tenant,
        url: &str,
        events: &[String],
    ) -> Result<(Hook, Secret), Refusal> {
        let relay = &self.relay;
        let url = relay.webhook_sender.check_url(url).await.map_err(|fault| Detail::new("url", fault));
        let (url, events) = match (url, subscribed(events)) {
            (Ok(url), Ok(events)) => (url, events),
            (url, events) => {
                let faults = url.err().into_iter().chain(events.err()).collect();
                return Err(Refusal::faults(Code::Invalid, faults));
            }
        };
        let secret = client::new_secret();
        let target = Some(Target { url, secret: secret.clone() });
        let hook =
            Hook { id: random_id(), tenant: tenant.id(), events, created_at: relay.store.now(), target };
        let Some(version) = relay.store.create_hook(&hook, MAX_HOOKS).await? else {
            let limit = format!("The limit of {MAX_HOOKS} webhooks is reached. Delete one first.");
            return Err(Refusal::new(Code::Conflict, limit));
        };
        relay.publish_settings(version).await?;
        Ok((hook, secret))
    }

    /// Oldest first.
    pub fn list(&self, tenant: &Tenant) -> Arc<Vec<Arc<Hook>>> {
        self.relay.store.cached_settings().hooks.of(tenant.id()).cloned().unwrap_or_default()
    }

    pub async fn delete(&self, tenant: &Tenant, hook_id: &str) -> Result<(), Refusal> {
        let version = self.relay.store.delete_hook(self.hook(tenant, hook_id)?.id).await?;
        Ok(self.relay.publish_settings(version).await?)
    }

    /// Queues a `webhook.test` event for this hook alone.
    pub async fn test(&self, tenant: &Tenant, hook_id: &str) -> Result<LoggedDelivery, Refusal> {
        let hook = self.hook(tenant, hook_id)?;
        self.delivery(&hook, self.relay.webhook_sender.send_test(&hook).await?).await
    }

    /// One page, newest first, and the next page's token, which is empty after the last.
    pub async fn deliveries(
        &self,
        tenant: &Tenant,
        hook_id: &str,
        state: Option<DeliveryState>,
        size: i32,
        token: &str,
    ) -> Result<(Vec<LoggedDelivery>, String), Refusal> {
        let (hook, size) = (self.hook(tenant, hook_id)?, page_size(size)?);
        let newest = (!token.is_empty()).then(|| Uuid::try_parse(token)).transpose();
        let newest = newest.map_err(|_| unknown_token())?;
        let mut found = self.relay.store.deliveries(hook.id, state, newest, size + 1).await?;
        // The store leaves out the bodies that would make the page too large, so the page ends there.
        let shown = found.iter().take_while(|delivery| delivery.body.is_some()).count().clamp(1, size);
        let next_token = found.get(shown).map(|next| next.id.simple().to_string()).unwrap_or_default();
        found.truncate(shown);
        Ok((found, next_token))
    }

    pub async fn redeliver(
        &self,
        tenant: &Tenant,
        hook_id: &str,
        id: &str,
    ) -> Result<LoggedDelivery, Refusal> {
        let hook = self.hook(tenant, hook_id)?;
        let id = Uuid::try_parse(id.trim()).map_err(|_| no_such("delivery"))?;
        self.relay.store.redeliver(hook.id, id).await?;
        let delivery = self.delivery(&hook, id).await?;
        self.relay.webhook_sender.wake();
        Ok(delivery)
    }

    /// How many deliveries, of all tenants, are still to be tried.
    pub async fn backlog(&self) -> Option<i64> {
        self.relay.store.webhook_backlog().await.ok()
    }

    fn hook(&self, tenant: &Tenant, id: &str) -> Result<Arc<Hook>, Refusal> {
        let settings = self.relay.store.cached_settings();
        let hook = Uuid::try_parse(id.trim()).ok().and_then(|id| settings.hooks.get(id));
        hook.filter(|hook| hook.tenant == tenant.id()).cloned().ok_or_else(|| no_such("webhook"))
    }

    async fn delivery(&self, hook: &Hook, id: Uuid) -> Result<LoggedDelivery, Refusal> {
        let found = self.relay.store.deliveries(hook.id, None, Some(id), 1).await?.pop();
        found.filter(|found| found.id == id).ok_or_else(|| no_such("delivery"))
    }
}

fn no_such(thing: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("There is no such {thing}."))
}

/// The events with these names, in the order given and without repeats.
fn subscribed(names: &[String]) -> Result<Vec<Event>, Detail> {
    let choices = || Vec::from_iter(Event::subscribable().map(Event::name)).join(", ");
    let mut events = Vec::new();
    for (at, name) in names.iter().enumerate() {
        let event = Event::subscribable().find(|event| event.name().eq_ignore_ascii_case(name.trim()));
        let unknown = || Detail::new(format!("events[{at}]"), format!("must be one of {}", choices()));
        events.extend(Some(event.ok_or_else(unknown)?).filter(|event| !events.contains(event)));
    }
    if events.is_empty() {
        return Err(Detail::new("events", format!("must list one or more of {}", choices())));
    }
    Ok(events)
}
