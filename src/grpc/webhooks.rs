//! `WebhookService`.

use tonic::{Request, Response};

use super::{Api, Reply, listing::optional_enum};
use crate::{
    job::TryOutcome,
    proto::{self, webhook_service_server::WebhookService},
    service::{Hook, LoggedDelivery},
    view,
};

#[tonic::async_trait]
impl WebhookService for Api {
    async fn create_webhook(
        &self,
        request: Request<proto::CreateWebhookRequest>,
    ) -> Reply<proto::CreateWebhookResponse> {
        let proto::CreateWebhookRequest { url, events } = request.get_ref();
        let (hook, secret) = self.service.webhooks.create(&self.tenant(&request).await?, url, events).await?;
        let (webhook, secret) = (Some(hook_message(&hook)), secret.expose().to_owned());
        Ok(Response::new(proto::CreateWebhookResponse { webhook, secret }))
    }

    async fn list_webhooks(
        &self,
        request: Request<proto::ListWebhooksRequest>,
    ) -> Reply<proto::ListWebhooksResponse> {
        let hooks = self.service.webhooks.list(&self.tenant(&request).await?);
        let webhooks = hooks.iter().map(|hook| hook_message(hook)).collect();
        Ok(Response::new(proto::ListWebhooksResponse { webhooks }))
    }

    async fn delete_webhook(
        &self,
        request: Request<proto::DeleteWebhookRequest>,
    ) -> Reply<proto::DeleteWebhookResponse> {
        self.service.webhooks.delete(&self.tenant(&request).await?, &request.get_ref().webhook_id).await?;
        Ok(Response::new(proto::DeleteWebhookResponse {}))
    }

    async fn test_webhook(
        &self,
        request: Request<proto::TestWebhookRequest>,
    ) -> Reply<proto::TestWebhookResponse> {
        let tenant = self.tenant(&request).await?;
        let delivery = self.service.webhooks.test(&tenant, &request.get_ref().webhook_id).await?;
        Ok(Response::new(proto::TestWebhookResponse { delivery: Some(delivery_message(delivery)) }))
    }

    async fn list_deliveries(
        &self,
        request: Request<proto::ListDeliveriesRequest>,
    ) -> Reply<proto::ListDeliveriesResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::ListDeliveriesRequest { webhook_id, page_size, page_token, state } = request.get_ref();
        let state = optional_enum("state", *state)?;
        let (page, next_page_token) =
            self.service.webhooks.deliveries(&tenant, webhook_id, state, *page_size, page_token).await?;
        let deliveries = page.into_iter().map(delivery_message).collect();
        Ok(Response::new(proto::ListDeliveriesResponse { deliveries, next_page_token }))
    }

    async fn redeliver(&self, request: Request<proto::RedeliverRequest>) -> Reply<proto::RedeliverResponse> {
        let tenant = self.tenant(&request).await?;
        let proto::RedeliverRequest { webhook_id, delivery_id } = request.get_ref();
        let delivery = self.service.webhooks.redeliver(&tenant, webhook_id, delivery_id).await?;
        Ok(Response::new(proto::RedeliverResponse { delivery: Some(delivery_message(delivery)) }))
    }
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
