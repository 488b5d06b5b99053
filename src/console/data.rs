//! The JSON behind the console's pages: `AdminService`, with jobs in the same form as in REST.

mod jobs;
mod lanes;

use std::sync::Arc;

use axum::{
    Router,
    routing::{get, post},
};
use http::{HeaderValue, header};
use tower_http::set_header::SetResponseHeaderLayer;

use crate::grpc::Api;

pub fn data_routes(api: Arc<Api>) -> Router {
    Router::new()
        .route("/api/lanes", get(lanes::list))
        .route("/api/lanes/{opcoId}/pause", post(lanes::pause))
        .route("/api/lanes/{opcoId}/resume", post(lanes::resume))
        .route("/api/failures", get(lanes::recent_failures))
        .route("/api/choices", get(jobs::choices))
        .route("/api/jobs", get(jobs::list))
        .route("/api/jobs/cancel", post(jobs::cancel_many))
        .route("/api/jobs/{jobId}", get(jobs::get))
        .route("/api/jobs/{jobId}/cancel", post(jobs::cancel))
        .route("/api/jobs/{jobId}/resolve", post(jobs::resolve))
        .route_layer(SetResponseHeaderLayer::overriding(
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .with_state(api)
}
