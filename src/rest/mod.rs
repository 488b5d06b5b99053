//! The REST gateway. It only translates HTTP requests to in-process calls of the gRPC services.

mod error;
mod extract;
mod health;
mod jobs;
mod multipart;
mod opcos;
mod openapi;
mod submit;
mod syncs;
mod tenants;
mod webhooks;

use std::sync::Arc;

use axum::Router;
pub use error::refusal_response;
pub use health::health_routes;
pub use openapi::doc_routes;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
pub(crate) use {
    error::Refused,
    extract::{Body, Path, Service},
    jobs::{Filter, Resolve},
};

use crate::{
    grpc::Api,
    refusal::{Code, Refusal},
};

/// A handler, with the entry in `/doc` that its `#[utoipa::path]` describes.
type Route = UtoipaMethodRouter<Arc<Api>>;
/// A route, with the refusals that it can answer with besides those that every route can.
type Row = (Route, &'static [Code]);

/// The routes that need an API key. The request guard checks a request's size before it gets here.
pub fn routes(api: Arc<Api>) -> Router {
    Router::from(table().with_state(api))
        .fallback(async || {
            refusal_response(Refusal::new(Code::NotFound, "There is no such route. See /doc."))
        })
        .method_not_allowed_fallback(async || {
            refusal_response(Refusal::new(Code::MethodNotAllowed, "This route does not take this method."))
        })
}

/// Gives both the router and `/doc`.
fn table() -> OpenApiRouter<Arc<Api>> {
    let sections = [
        ("Paperwork", submit::rows()),
        ("Jobs", jobs::rows()),
        ("Webhooks", webhooks::rows()),
        ("Sync", syncs::rows()),
        ("OPCO", opcos::rows()),
        ("Service", tenants::rows()),
    ];
    let rows =
        sections.into_iter().flat_map(|(section, rows)| rows.into_iter().map(move |row| (section, row)));
    rows.fold(OpenApiRouter::default(), |router, (section, (route, refusals))| {
        router.routes(openapi::complete(route, section, refusals))
    })
}
