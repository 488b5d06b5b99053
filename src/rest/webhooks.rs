//! The routes under `/webhooks`.

use axum::Json;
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
    view::time_text,
};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    vec![
        (routes!(create), &[Conflict]),
        (routes!(list), &[]),
        (routes!(delete), &[]),
        (routes!(test), &[]),
        (routes!(deliveries), &[]),
        (routes!(redeliver), &[]),
    ]
}

type Created<T> = Result<(StatusCode, Json<T>), Refused>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    url: String,
    /// One or more of `job.completed`, `job.failed`, `job.progress`, `job.waiting`, `dossier.etat_changed`,
    /// `dossier.updated`, `facture.etat_changed`, `sync.started`, `sync.batch`, `sync.completed`,
    /// `key.refused` and `key.expiring`.
    #[serde(default)]
    #[schema(required = true)]
    events: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    #[schema(format = Uuid)]
    id: String,
    url: String,
    events: Vec<String>,
    /// Only in the reply that creates the hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[schema(format = DateTime)]
    created_at: Option<String>,
}

impl From<proto::Webhook> for Webhook {
    fn from(proto::Webhook { webhook_id, url, events, create_time }: proto::Webhook) -> Self {
        Self { id: webhook_id, url, events, secret: None, created_at: time_text(create_time) }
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
    let request = proto::CreateWebhookRequest { url: body.url, events: body.events };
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
