//! `GET /health`, which needs no key.

use std::sync::Arc;

use axum::{Json, Router, extract::State};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::service::Service;

#[derive(Serialize, ToSchema)]
pub struct Health {
    /// `ok` or `unavailable`.
    status: &'static str,
    /// Which of `postgres` and `redis` do not answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    down: Vec<&'static str>,
}

pub fn health_routes(service: Arc<Service>) -> Router {
    table().with_state(service).into()
}

pub(super) fn table() -> OpenApiRouter<Arc<Service>> {
    OpenApiRouter::default().routes(routes!(health))
}

/// Tell whether both stores answer
#[utoipa::path(
    get, path = "/health", operation_id = "getHealth", tag = "Service", security(),
    responses(
        (status = 200, body = Health, description = "They do."),
        (status = 503, body = Health, description = "One does not."),
    )
)]
async fn health(service: State<Arc<Service>>) -> (StatusCode, Json<Health>) {
    let crate::service::Health { postgres, redis } = service.health().await;
    let down = [("postgres", postgres), ("redis", redis)].into_iter().filter(|(_, is_up)| !is_up);
    let down = Vec::from_iter(down.map(|(name, _)| name));
    let (code, status) = if down.is_empty() {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
    };
    (code, Json(Health { status, down }))
}
