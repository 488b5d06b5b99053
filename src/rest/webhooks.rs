//! The routes under `/webhooks`.

mod feeds;

use axum::Json;
use chrono::{DateTime, Utc};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{
    error::Refused,
    extract::{Body, Caller, Path, Query, Service, enum_number},
};
use crate::{
    proto::{self, DeliveryState, webhook_service_server::WebhookService},
    refusal::Refusal,
    view::{time_text, timestamp},
};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    let mut rows: Vec<super::Row> = vec![
        (routes!(create), &[Conflict]),
        (routes!(list), &[]),
        (routes!(update), &[]),
        (routes!(delete), &[]),
        (routes!(test), &[Conflict]),
        (routes!(deliveries), &[]),
        (routes!(redeliver), &[Conflict]),
        (routes!(redeliver_since), &[Conflict]),
    ];
    rows.extend(feeds::rows());
    rows
}

type Created<T> = Result<(StatusCode, Json<T>), Refused>;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewWebhook {
    url: String,
    /// The names of one or more events. `*` stands for all, those of later versions included.
    #[serde(default)]
    #[schema(required = true)]
    events: Vec<String>,
    /// Leaves the cerfa, which names the apprentice, out of the events.
    #[serde(default)]
    omit_cerfa: bool,
}

/// A field that is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WebhookChange {
    /// Another URL also enables the hook, unless `disabled` says otherwise.
    url: Option<String>,
    events: Option<Vec<String>>,
    omit_cerfa: Option<bool>,
    disabled: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Redelivery {
    since: DateTime<Utc>,
    /// Only the deliveries that are `pending`, `delivered` or `failed`. All of them by default.
    status: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Redelivered {
    /// How many deliveries will be sent again.
    count: u32,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    #[schema(format = Uuid)]
    id: String,
    url: String,
    events: Vec<String>,
    omit_cerfa: bool,
    /// Set on request, or when the receiver answers 410. Events are still queued, and none is sent.
    disabled: bool,
    /// Only in the reply that creates the hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[schema(format = DateTime)]
    created_at: Option<String>,
}

impl From<proto::Webhook> for Webhook {
    fn from(hook: proto::Webhook) -> Self {
        let proto::Webhook { webhook_id, url, events, create_time, omit_cerfa, disabled } = hook;
        Self {
            id: webhook_id,
            url,
            events,
            omit_cerfa,
            disabled,
            secret: None,
            created_at: time_text(create_time),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct WebhookList {
    webhooks: Vec<Webhook>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// Sent as the `webhook-id` header.
    id: String,
    #[schema(format = Uuid)]
    webhook_id: String,
    event: String,
    /// `pending`, `delivered` or `failed`.
    status: String,
    tries: u32,
    /// The HTTP status of the last try, if it got one.
    last_status: Option<u32>,
    last_error: Option<String>,
    /// The POST's body. Null if it is larger than 3 MiB.
    #[schema(value_type = Value)]
    body: Option<Box<RawValue>>,
    #[schema(format = DateTime)]
    created_at: Option<String>,
    #[schema(format = DateTime)]
    last_try_at: Option<String>,
    #[schema(format = DateTime)]
    next_try_at: Option<String>,
}

impl From<proto::Delivery> for Delivery {
    fn from(delivery: proto::Delivery) -> Self {
        Self {
            status: delivery.state().to_string(),
            id: delivery.delivery_id,
            webhook_id: delivery.webhook_id,
            event: delivery.event,
            tries: delivery.tries,
            last_status: Some(delivery.last_status).filter(|&status| status != 0),
            last_error: Some(delivery.last_error).filter(|error| !error.is_empty()),
            body: RawValue::from_string(delivery.body_json).ok(),
            created_at: time_text(delivery.create_time),
            last_try_at: time_text(delivery.last_try_time),
            next_try_at: time_text(delivery.next_try_time),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeliveryFilter {
    /// 50 by default, and 500 at most.
    page_size: Option<i32>,
    page_token: Option<String>,
    /// `pending`, `delivered` or `failed`.
    #[serde(alias = "state")]
    status: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryPage {
    deliveries: Vec<Delivery>,
    /// Null on the last page.
    next_page_token: Option<String>,
}

/// Register a webhook
#[utoipa::path(
    post, path = "/webhooks", operation_id = "createWebhook", request_body = NewWebhook,
    responses(
        (status = 201, body = Webhook,
            description = "The hook, with its secret, which is never shown again."),
    )
)]
pub async fn create(api: Service, caller: Caller, Body(body): Body<NewWebhook>) -> Created<Webhook> {
    let request =
        proto::CreateWebhookRequest { url: body.url, events: body.events, omit_cerfa: body.omit_cerfa };
    let created = api.create_webhook(caller.request(request)).await?.into_inner();
    let webhook = Webhook { secret: Some(created.secret), ..created.webhook.unwrap_or_default().into() };
    Ok((StatusCode::CREATED, Json(webhook)))
}

/// List the tenant's webhooks
#[utoipa::path(
    get, path = "/webhooks", operation_id = "listWebhooks",
    responses((status = 200, body = WebhookList, description = "Oldest first."))
)]
pub async fn list(api: Service, caller: Caller) -> Result<Json<WebhookList>, Refused> {
    let listed = api.list_webhooks(caller.request(proto::ListWebhooksRequest {})).await?.into_inner();
    Ok(Json(WebhookList { webhooks: listed.webhooks.into_iter().map(Into::into).collect() }))
}

/// Change a webhook, and keep its secret and its deliveries
#[utoipa::path(
    patch, path = "/webhooks/{webhookId}", operation_id = "updateWebhook", request_body = WebhookChange,
    responses((status = 200, body = Webhook, description = "The hook as it is now."))
)]
pub async fn update(
    api: Service,
    Path(webhook_id): Path<String>,
    caller: Caller,
    Body(WebhookChange { url, events, omit_cerfa, disabled }): Body<WebhookChange>,
) -> Result<Json<Webhook>, Refused> {
    // In protobuf, an empty list would read as no change.
    if events.as_ref().is_some_and(Vec::is_empty) {
        return Err(Refusal::invalid("events", "must list one or more events").into());
    }
    let events = events.unwrap_or_default();
    let request = proto::UpdateWebhookRequest { webhook_id, url, events, omit_cerfa, disabled };
    let updated = api.update_webhook(caller.request(request)).await?.into_inner();
    Ok(Json(updated.webhook.unwrap_or_default().into()))
}

/// Delete a webhook and its deliveries
#[utoipa::path(
    delete, path = "/webhooks/{webhookId}", operation_id = "deleteWebhook",
    responses((status = 204, description = "No POST to the hook starts from now on."))
)]
pub async fn delete(
    api: Service,
    Path(webhook_id): Path<String>,
    caller: Caller,
) -> Result<StatusCode, Refused> {
    api.delete_webhook(caller.request(proto::DeleteWebhookRequest { webhook_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn queued(delivery: Option<proto::Delivery>) -> Created<Delivery> {
    Ok((StatusCode::ACCEPTED, Json(delivery.unwrap_or_default().into())))
}

/// Send a `webhook.test` event
#[utoipa::path(
    post, path = "/webhooks/{webhookId}/test", operation_id = "testWebhook",
    responses((status = 202, body = Delivery, description = "The queued delivery."))
)]
pub async fn test(api: Service, Path(webhook_id): Path<String>, caller: Caller) -> Created<Delivery> {
    queued(
        api.test_webhook(caller.request(proto::TestWebhookRequest { webhook_id }))
            .await?
            .into_inner()
            .delivery,
    )
}

/// Send a delivery again
#[utoipa::path(
    post, path = "/webhooks/{webhookId}/deliveries/{deliveryId}/redeliver", operation_id = "redeliver",
    responses((status = 202, body = Delivery, description = "The delivery, with its retry schedule restarted."))
)]
pub async fn redeliver(
    api: Service,
    Path((webhook_id, delivery_id)): Path<(String, String)>,
    caller: Caller,
) -> Created<Delivery> {
    let request = proto::RedeliverRequest { webhook_id, delivery_id };
    queued(api.redeliver(caller.request(request)).await?.into_inner().delivery)
}

/// Send again every delivery since a time
#[utoipa::path(
    post, path = "/webhooks/{webhookId}/redeliver", operation_id = "redeliverSince", request_body = Redelivery,
    responses((status = 202, body = Redelivered, description = "Each has its retry schedule restarted."))
)]
pub async fn redeliver_since(
    api: Service,
    Path(webhook_id): Path<String>,
    caller: Caller,
    Body(body): Body<Redelivery>,
) -> Created<Redelivered> {
    let state = enum_number("status", body.status.as_deref(), DeliveryState::as_str_name)?;
    let request = proto::RedeliverSinceRequest { webhook_id, since_time: Some(timestamp(body.since)), state };
    let count = api.redeliver_since(caller.request(request)).await?.into_inner().count;
    Ok((StatusCode::ACCEPTED, Json(Redelivered { count })))
}

/// List a webhook's deliveries, newest first
#[utoipa::path(
    get, path = "/webhooks/{webhookId}/deliveries", operation_id = "listDeliveries", params(DeliveryFilter),
    responses((status = 200, body = DeliveryPage, description = "One page."))
)]
pub async fn deliveries(
    api: Service,
    Path(webhook_id): Path<String>,
    Query(filter): Query<DeliveryFilter>,
    caller: Caller,
) -> Result<Json<DeliveryPage>, Refused> {
    let request = proto::ListDeliveriesRequest {
        webhook_id,
        page_size: filter.page_size.unwrap_or_default(),
        page_token: filter.page_token.unwrap_or_default(),
        state: enum_number("status", filter.status.as_deref(), DeliveryState::as_str_name)?,
    };
    let page = api.list_deliveries(caller.request(request)).await?.into_inner();
    Ok(Json(DeliveryPage {
        deliveries: page.deliveries.into_iter().map(Into::into).collect(),
        next_page_token: Some(page.next_page_token).filter(|token| !token.is_empty()),
    }))
}
