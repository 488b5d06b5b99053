//! `GET /health`, which needs no key.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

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
    Router::new().route("/health", get(health)).with_state(service)
}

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
