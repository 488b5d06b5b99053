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
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouter},
    routes,
};
pub(crate) use {
    error::Refused,
    extract::{Body, Path, Query, Service},
    jobs::{Filter, Resolve},
};

use crate::{
    grpc::Api,
    refusal::{Code, Refusal},
};

/// A handler, with the entry in `/doc` that its `#[utoipa::path]` describes.
type Route = UtoipaMethodRouter<Arc<Api>>;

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

/// Gives both the router and `/doc`. Each row has the route's section of `/doc`, and the refusals that
/// it can answer with besides those that every route can.
fn table() -> OpenApiRouter<Arc<Api>> {
    use Code::*;
    let on_queueing = [UnknownOpco, IdempotencyKeyReused, BacklogFull, NotSupported];
    let on_submitting = [&on_queueing[..], &[NotFound, Conflict]].concat();
    let on_asking_opco = [UnknownOpco, NotSupported, OpcoForbidden, OpcoError];
    let rows: [(_, Route, &[Code]); _] = [
        ("Jobs", routes!(jobs::list), &[UnknownOpco]),
        ("Jobs", routes!(jobs::get), &[]),
        ("Jobs", routes!(jobs::events), &[]),
        ("Jobs", routes!(jobs::cancel), &[Conflict]),
        ("Jobs", routes!(jobs::resolve), &[Conflict]),
        ("Webhooks", routes!(webhooks::create), &[Conflict]),
        ("Webhooks", routes!(webhooks::list), &[]),
        ("Webhooks", routes!(webhooks::delete), &[]),
        ("Webhooks", routes!(webhooks::test), &[]),
        ("Webhooks", routes!(webhooks::deliveries), &[]),
        ("Webhooks", routes!(webhooks::redeliver), &[]),
        ("Sync", routes!(syncs::start), &on_queueing),
        ("Sync", routes!(syncs::get_poll), &[UnknownOpco]),
        ("Sync", routes!(syncs::set_poll), &[UnknownOpco, NotSupported]),
        ("Sync", routes!(syncs::delete_poll), &[UnknownOpco]),
        ("OPCO", routes!(opcos::status), &on_asking_opco),
        ("OPCO", routes!(opcos::cfa_key_info), &on_asking_opco),
        ("Service", routes!(tenants::replace_key), &[NotFound, Conflict, OpcoForbidden]),
    ];
    let paperwork = submit::routes().map(|route| ("Paperwork", route, &on_submitting[..]));
    paperwork.chain(rows).fold(OpenApiRouter::default(), |router, (tag, route, refusals)| {
        router.routes(openapi::complete(route, tag, refusals))
    })
}
