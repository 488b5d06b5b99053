//! A hook's deliveries, as its owner lists them and asks for them again.

use std::sync::Arc;

use uuid::Uuid;

use super::{HookKind, Owner, Webhooks};
use crate::{
    job::Time,
    refusal::{Code, Refusal},
    service::{
        paging::{page_size, unknown_token},
        store::{DeliveryState, Hook, LoggedDelivery},
    },
};

impl Webhooks {
    /// Queues a `webhook.test` event for this hook alone.
    pub async fn test(&self, owner: &Owner, hook_id: &str) -> Result<LoggedDelivery, Refusal> {
        let hook = self.enabled_hook(owner, hook_id)?;
        self.delivery(&hook, self.relay.webhook_sender.send_test(&hook).await?).await
    }

    /// One page, newest first, and the next page's token, which is empty after the last.
    pub async fn deliveries(
        &self,
        owner: &Owner,
        hook_id: &str,
        state: Option<DeliveryState>,
        size: i32,
        token: &str,
    ) -> Result<(Vec<LoggedDelivery>, String), Refusal> {
        let (hook, size) = (self.find(owner, HookKind::Webhook, hook_id)?, page_size(size)?);
        let newest = (!token.is_empty()).then(|| Uuid::try_parse(token)).transpose();
        let newest = newest.map_err(|_| unknown_token())?;
        let mut found = self.relay.store.deliveries(hook.id, state, newest, size + 1).await?;
        // The store leaves out the bodies that would make the page too large, so the page ends there.
        let shown = found.iter().take_while(|delivery| delivery.body.is_some()).count().clamp(1, size);
        let next_token = found.get(shown).map(|next| next.id.simple().to_string()).unwrap_or_default();
        found.truncate(shown);
        Ok((found, next_token))
    }

    pub async fn redeliver(&self, owner: &Owner, hook_id: &str, id: &str) -> Result<LoggedDelivery, Refusal> {
        let hook = self.enabled_hook(owner, hook_id)?;
        let id = Uuid::try_parse(id.trim()).map_err(|_| no_such_delivery())?;
        self.relay.store.redeliver(hook.id, id).await?;
        let delivery = self.delivery(&hook, id).await?;
        self.relay.webhook_sender.wake();
        Ok(delivery)
    }

    /// Returns how many deliveries will be sent again.
    pub async fn redeliver_since(
        &self,
        owner: &Owner,
        hook_id: &str,
        since: Time,
        state: Option<DeliveryState>,
    ) -> Result<u64, Refusal> {
        let hook = self.enabled_hook(owner, hook_id)?;
        let count = self.relay.store.redeliver_since(hook.id, since, state).await?;
        self.relay.webhook_sender.wake();
        Ok(count)
    }

    /// How many deliveries, of all tenants, are still to be tried.
    pub async fn backlog(&self) -> Option<i64> {
        self.relay.store.webhook_backlog().await.ok()
    }

    fn enabled_hook(&self, owner: &Owner, id: &str) -> Result<Arc<Hook>, Refusal> {
        let hook = self.find(owner, HookKind::Webhook, id)?;
        if hook.is_disabled {
            return Err(Refusal::new(
                Code::Conflict,
                "The webhook is disabled. Set disabled to false first.",
            ));
        }
        Ok(hook)
    }

    async fn delivery(&self, hook: &Hook, id: Uuid) -> Result<LoggedDelivery, Refusal> {
        let found = self.relay.store.deliveries(hook.id, None, Some(id), 1).await?.pop();
        found.filter(|found| found.id == id).ok_or_else(no_such_delivery)
    }
}

fn no_such_delivery() -> Refusal {
    Refusal::new(Code::NotFound, "There is no such delivery.")
}
