//! `WebhookService`.

use futures_util::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};

use super::{Api, Reply, listing::optional_enum};
use crate::{
    job::TryOutcome,
    proto::{self, webhook_service_server::WebhookService},
    refusal::Refusal,
    service::{FeedEvent, Hook, HookKind, LoggedDelivery, Owner, WebhookUpdate},
    view,
};

#[tonic::async_trait]
impl WebhookService for Api {
    type WatchFeedStream = BoxStream<'static, Result<proto::WatchFeedResponse, Status>>;

    async fn create_webhook(
        &self,
        request: Request<proto::CreateWebhookRequest>,
    ) -> Reply<proto::CreateWebhookResponse> {
        let owner = self.owner(&request).await?;
        let proto::CreateWebhookRequest { url, events, omit_cerfa } = request.get_ref();
        let hook = self.service.webhooks.create(&owner, Some(url), events, *omit_cerfa).await?;
        let secret = hook.target.as_ref().map(|target| target.secret.expose().to_owned()).unwrap_or_default();
        Ok(Response::new(proto::CreateWebhookResponse { webhook: Some(hook_message(&hook)), secret }))
    }

    async fn list_webhooks(
        &self,
        request: Request<proto::ListWebhooksRequest>,
    ) -> Reply<proto::ListWebhooksResponse> {
        let hooks = self.service.webhooks.list(&self.owner(&request).await?, HookKind::Webhook);
        let webhooks = hooks.iter().map(|hook| hook_message(hook)).collect();
        Ok(Response::new(proto::ListWebhooksResponse { webhooks }))
    }

    async fn update_webhook(
        &self,
        request: Request<proto::UpdateWebhookRequest>,
    ) -> Reply<proto::UpdateWebhookResponse> {
        let owner = self.owner(&request).await?;
        let proto::UpdateWebhookRequest { webhook_id, url, events, omit_cerfa, disabled } =
            request.into_inner();
        let update =
            WebhookUpdate { url: url.as_deref(), events: &events, omit_cerfa, is_disabled: disabled };
        let hook = self.service.webhooks.update(&owner, &webhook_id, update).await?;
        Ok(Response::new(proto::UpdateWebhookResponse { webhook: Some(hook_message(&hook)) }))
    }

    async fn delete_webhook(
        &self,
        request: Request<proto::DeleteWebhookRequest>,
    ) -> Reply<proto::DeleteWebhookResponse> {
        let owner = self.owner(&request).await?;
        self.service.webhooks.delete(&owner, HookKind::Webhook, &request.get_ref().webhook_id).await?;
        Ok(Response::new(proto::DeleteWebhookResponse {}))
    }

    async fn test_webhook(
        &self,
        request: Request<proto::TestWebhookRequest>,
    ) -> Reply<proto::TestWebhookResponse> {
        let owner = self.owner(&request).await?;
        let delivery = self.service.webhooks.test(&owner, &request.get_ref().webhook_id).await?;
        Ok(Response::new(proto::TestWebhookResponse { delivery: Some(delivery_message(delivery)) }))
    }

    async fn list_deliveries(
        &self,
        request: Request<proto::ListDeliveriesRequest>,
    ) -> Reply<proto::ListDeliveriesResponse> {
        let owner = self.owner(&request).await?;
        let proto::ListDeliveriesRequest { webhook_id, page_size, page_token, state } = request.get_ref();
        let state = optional_enum("state", *state)?;
        let (page, next_page_token) =
            self.service.webhooks.deliveries(&owner, webhook_id, state, *page_size, page_token).await?;
        let deliveries = page.into_iter().map(delivery_message).collect();
        Ok(Response::new(proto::ListDeliveriesResponse { deliveries, next_page_token }))
    }

    async fn redeliver(&self, request: Request<proto::RedeliverRequest>) -> Reply<proto::RedeliverResponse> {
        let owner = self.owner(&request).await?;
        let proto::RedeliverRequest { webhook_id, delivery_id } = request.get_ref();
        let delivery = self.service.webhooks.redeliver(&owner, webhook_id, delivery_id).await?;
        Ok(Response::new(proto::RedeliverResponse { delivery: Some(delivery_message(delivery)) }))
    }

    async fn redeliver_since(
        &self,
        request: Request<proto::RedeliverSinceRequest>,
    ) -> Reply<proto::RedeliverSinceResponse> {
        let owner = self.owner(&request).await?;
        let proto::RedeliverSinceRequest { webhook_id, since_time, state } = request.into_inner();
        let since = since_time
            .and_then(view::time_from)
            .ok_or_else(|| Refusal::invalid("since", "must be a time"))?;
        let state = optional_enum("state", state)?;
        let count = self.service.webhooks.redeliver_since(&owner, &webhook_id, since, state).await?;
        Ok(Response::new(proto::RedeliverSinceResponse { count: count as u32 }))
    }

    async fn create_feed(
        &self,
        request: Request<proto::CreateFeedRequest>,
    ) -> Reply<proto::CreateFeedResponse> {
        let owner = self.owner(&request).await?;
        let proto::CreateFeedRequest { events, omit_cerfa } = request.get_ref();
        let feed = self.service.webhooks.create(&owner, None, events, *omit_cerfa).await?;
        Ok(Response::new(proto::CreateFeedResponse { feed: Some(feed_message(&feed)) }))
    }

    async fn list_feeds(&self, request: Request<proto::ListFeedsRequest>) -> Reply<proto::ListFeedsResponse> {
        let feeds = self.service.webhooks.list(&self.owner(&request).await?, HookKind::Feed);
        Ok(Response::new(proto::ListFeedsResponse {
            feeds: feeds.iter().map(|feed| feed_message(feed)).collect(),
        }))
    }

    async fn delete_feed(
        &self,
        request: Request<proto::DeleteFeedRequest>,
    ) -> Reply<proto::DeleteFeedResponse> {
        let owner = self.owner(&request).await?;
        self.service.webhooks.delete(&owner, HookKind::Feed, &request.get_ref().feed_id).await?;
        Ok(Response::new(proto::DeleteFeedResponse {}))
    }

    async fn read_feed(&self, request: Request<proto::ReadFeedRequest>) -> Reply<proto::ReadFeedResponse> {
        let owner = self.owner(&request).await?;
        let proto::ReadFeedRequest { feed_id, after, page_size, wait_seconds } = request.into_inner();
        let page = self.service.webhooks.read_feed(owner, &feed_id, &after, page_size, wait_seconds).await?;
        let events = page.events.into_iter().map(event_message).collect();
        Ok(Response::new(proto::ReadFeedResponse { events, cursor: page.cursor.text() }))
    }

    async fn watch_feed(&self, request: Request<proto::WatchFeedRequest>) -> Reply<Self::WatchFeedStream> {
        let owner = self.owner(&request).await?;
        let proto::WatchFeedRequest { feed_id, after } = request.get_ref();
        let events = self.service.webhooks.watch_feed(owner, feed_id, after).await?;
        let messages =
            events.map(|event| Ok(proto::WatchFeedResponse { event: Some(event_message(event?)) }));
        Ok(Response::new(messages.boxed()))
    }
}

impl Api {
    /// A request with both credentials is refused, so that a tenant's hook never follows all tenants by mistake.
    async fn owner<T>(&self, request: &Request<T>) -> Result<Owner, Refusal> {
        match request.metadata().get("x-all-tenants-token") {
            None => self.tenant(request).await.map(Owner::Tenant),
            Some(_) if request.metadata().contains_key("x-api-key") => {
                Err(Refusal::invalid("X-All-Tenants-Token", "takes the place of X-API-KEY: send only one"))
            }
            Some(token) => self.service.webhooks.identify_all_tenants(token.as_bytes()),
        }
    }
}

fn feed_message(feed: &Hook) -> proto::Feed {
    proto::Feed {
        feed_id: feed.id.to_string(),
        events: feed.events.names(),
        omit_cerfa: feed.omit_cerfa,
        create_time: Some(view::timestamp(feed.created_at)),
    }
}

fn event_message(event: FeedEvent) -> proto::FeedEvent {
    proto::FeedEvent {
        event_id: event.id.to_string(),
        cursor: event.cursor.text(),
        event: event.event.name().to_owned(),
        tenant_id: event.tenant.simple().to_string(),
        body_json: String::from_utf8(event.body.into()).unwrap_or_default(),
    }
}

fn hook_message(hook: &Hook) -> proto::Webhook {
    proto::Webhook {
        webhook_id: hook.id.to_string(),
        url: hook.target.as_ref().map(|target| target.url.to_string()).unwrap_or_default(),
        events: hook.events.names(),
        omit_cerfa: hook.omit_cerfa,
        disabled: hook.is_disabled,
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
