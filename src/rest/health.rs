//! `GET /health`, which needs no key.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use crate::relay::Relay;

#[derive(Serialize, ToSchema)]
pub struct Health {
    /// `ok` or `unavailable`.
    status: &'static str,
    /// Which of `postgres` and `redis` do not answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    down: Vec<&'static str>,
}

pub fn health_routes(relay: Arc<Relay>) -> Router {
    Router::new().route("/health", get(health)).with_state(relay)
}

async fn health(relay: State<Arc<Relay>>) -> (StatusCode, Json<Health>) {
    let (postgres, redis) = relay.health().await;
    let down = [("postgres", postgres), ("redis", redis)].into_iter().filter(|(_, is_up)| !is_up);
    let down = Vec::from_iter(down.map(|(name, _)| name));
    let (code, status) = if down.is_empty() {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
    };
    (code, Json(Health { status, down }))
}
