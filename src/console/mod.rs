//! What the admin listener shows an operator: metrics and the console.

mod metrics;

use std::sync::Arc;

use axum::Router;

pub use self::metrics::Metrics;
use crate::grpc::Api;

/// Static files, which need no token.
pub fn page_routes() -> Router {
    Router::new()
}

pub fn data_routes(_: Arc<Api>) -> Router {
    Router::new()
}
