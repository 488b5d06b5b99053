//! `WebhookService`.

use std::sync::Arc;

use tonic::{Request, Response};
use uuid::Uuid;

use super::{
    Api, Reply,
    listing::{known, page_size},
};
use crate::{
    job::{Detail, Event, TryOutcome, random_id},
    proto::{self, webhook_service_server::WebhookService},
    refusal::{Code, Refusal},
    store::{Hook, LoggedDelivery, Target},
    view, webhook,
};

const MAX_HOOKS: usize = 20;

#[tonic::async_trait]
impl WebhookService for Api {
    async fn create_webhook(
        &self,
        request: Request<proto::CreateWebhookRequest>,
    ) -> Reply<proto::CreateWebhookResponse> {
        let (relay, tenant) = (&self.relay, self.tenant(&request).await?.hash.tenant());
        let proto::CreateWebhookRequest { url, events } = request.into_inner();
        let url = relay.webhook_sender.check_url(&url).await.map_err(|fault| Detail::new("url", fault));
        let (url, events) = match (url, subscribed(&events)) {
            (Ok(url), Ok(events)) => (url, events),
            (url, events) => {
                let faults = url.err().into_iter().chain(events.err()).collect();
                return Err(Refusal::faults(Code::Invalid, faults).into());
            }
        };
        let secret = webhook::new_secret();
        let target = Some(Target { url, secret: secret.clone() });
        let hook = Hook { id: random_id(), tenant, events, created_at: relay.store.now(), target };
        let Some(version) = relay.store.create_hook(&hook, MAX_HOOKS).await? else {
            let limit = format!("The limit of {MAX_HOOKS} webhooks is reached. Delete one first.");
            return Err(Refusal::new(Code::Conflict, limit).into());
        };
        relay.publish_settings(version).await?;
        let (webhook, secret) = (Some(hook_message(&hook)), secret.expose().to_owned());
        Ok(Response::new(proto::CreateWebhookResponse { webhook, secret }))
    }

    async fn list_webhooks(
        &self,
        request: Request<proto::ListWebhooksRequest>,
    ) -> Reply<proto::ListWebhooksResponse> {
        let tenant = self.tenant(&request).await?.hash.tenant();
        let hooks = self.relay.store.cached_settings().hooks.of(tenant).cloned().unwrap_or_default();
        let webhooks = hooks.iter().map(|hook| hook_message(hook)).collect();
        Ok(Response::new(proto::ListWebhooksResponse { webhooks }))
    }

    async fn delete_webhook(
        &self,
        request: Request<proto::DeleteWebhookRequest>,
    ) -> Reply<proto::DeleteWebhookResponse> {
        let hook = self.hook(&request, &request.get_ref().webhook_id).await?;
        self.relay.publish_settings(self.relay.store.delete_hook(hook.id).await?).await?;
        Ok(Response::new(proto::DeleteWebhookResponse {}))
    }

    async fn test_webhook(
        &self,
        request: Request<proto::TestWebhookRequest>,
    ) -> Reply<proto::TestWebhookResponse> {
        let hook = self.hook(&request, &request.get_ref().webhook_id).await?;
        let id = self.relay.webhook_sender.send_test(&hook).await?;
        Ok(Response::new(proto::TestWebhookResponse { delivery: Some(self.delivery(&hook, id).await?) }))
    }

    async fn list_deliveries(
        &self,
        request: Request<proto::ListDeliveriesRequest>,
    ) -> Reply<proto::ListDeliveriesResponse> {
        let asked = request.get_ref();
        let hook = self.hook(&request, &asked.webhook_id).await?;
        let (size, state) = (page_size(asked.page_size)?, known("state", asked.state)?);
        let newest = (!asked.page_token.is_empty()).then(|| Uuid::try_parse(&asked.page_token)).transpose();
        let newest = newest.map_err(|_| Refusal::invalid("pageToken", "is not a token that a list gave"))?;

        let found = self.relay.store.deliveries(hook.id, state, newest, size + 1).await?;
        let shown = found.iter().take_while(|delivery| delivery.body.is_some()).count().clamp(1, size);
        let next_page_token = found.get(shown).map(|next| next.id.simple().to_string()).unwrap_or_default();
        let deliveries = found.into_iter().take(shown).map(delivery_message).collect();
        Ok(Response::new(proto::ListDeliveriesResponse { deliveries, next_page_token }))
    }

    async fn redeliver(&self, request: Request<proto::RedeliverRequest>) -> Reply<proto::RedeliverResponse> {
        let proto::RedeliverRequest { webhook_id, delivery_id } = request.get_ref();
        let hook = self.hook(&request, webhook_id).await?;
        let id = Uuid::try_parse(delivery_id.trim()).map_err(|_| no_such("delivery"))?;
        self.relay.store.redeliver(hook.id, id).await?;
        let delivery = self.delivery(&hook, id).await?;
        self.relay.webhook_sender.wake();
        Ok(Response::new(proto::RedeliverResponse { delivery: Some(delivery) }))
    }
}

impl Api {
    async fn hook<T>(&self, request: &Request<T>, id: &str) -> Result<Arc<Hook>, Refusal> {
        let (tenant, cached_settings) =
            (self.tenant(request).await?.hash.tenant(), self.relay.store.cached_settings());
        let hook = Uuid::try_parse(id.trim()).ok().and_then(|id| cached_settings.hooks.get(id));
        hook.filter(|hook| hook.tenant == tenant).cloned().ok_or_else(|| no_such("webhook"))
    }

    async fn delivery(&self, hook: &Hook, id: Uuid) -> Result<proto::Delivery, Refusal> {
        let found = self.relay.store.deliveries(hook.id, None, Some(id), 1).await?.pop();
        found.filter(|found| found.id == id).map(delivery_message).ok_or_else(|| no_such("delivery"))
    }
}

fn no_such(thing: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("There is no such {thing}."))
}

/// In the order given, without repeats.
fn subscribed(names: &[String]) -> Result<Vec<Event>, Detail> {
    let choices = || Event::SUBSCRIBABLE.map(Event::name).join(", ");
    let mut events = Vec::new();
    for (at, name) in names.iter().enumerate() {
        let event =
            Event::SUBSCRIBABLE.into_iter().find(|event| event.name().eq_ignore_ascii_case(name.trim()));
        let unknown = || Detail::new(format!("events[{at}]"), format!("must be one of {}", choices()));
        events.extend(Some(event.ok_or_else(unknown)?).filter(|event| !events.contains(event)));
    }
    if events.is_empty() {
        return Err(Detail::new("events", format!("must list one or more of {}", choices())));
    }
    Ok(events)
}

fn hook_message(hook: &Hook) -> proto::Webhook {
    proto::Webhook {
        webhook_id: hook.id.to_string(),
        url: hook.target.as_ref().map(|target| target.url.to_string()).unwrap_or_default(),
        events: hook.events.iter().map(|event| event.name().to_owned()).collect(),
        create_time: Some(view::timestamp(hook.created_at)),
    }
}

fn delivery_message(delivery: LoggedDelivery) -> proto::Delivery {
    proto::Delivery {
        delivery_id: delivery.id.to_string(),
        webhook_id: delivery.hook.to_string(),
        event: delivery.event().name().to_owned(),
        state: delivery.state().into(),
        tries: delivery.tries as u32,
        last_status: delivery.answer().and_then(TryOutcome::status).unwrap_or_default(),
        last_error: delivery.answer().and_then(TryOutcome::fault).unwrap_or_default(),
        create_time: Some(view::timestamp(delivery.created_at())),
        last_try_time: delivery.tried_at.map(view::timestamp),
        next_try_time: delivery.due_at.map(view::timestamp),
        body_json: delivery.body.and_then(|body| String::from_utf8(body).ok()).unwrap_or_default(),
    }
}
