//! The REST gateway. It translates HTTP to the gRPC services' own methods, in process, and holds
//! no rule of its own.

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

use axum::{
    Router,
    routing::{delete, get, post},
};
pub use error::refusal_response;
pub use health::health_routes;
pub use openapi::doc_routes;
use strum::IntoEnumIterator;
pub(crate) use {
    error::Refused,
    extract::{Body, Path, Query, Service},
    jobs::{Filter, Resolve},
};

use crate::{
    grpc::Api,
    job::Kind,
    refusal::{Code, Refusal},
};

/// The size of a request is checked before it gets here.
pub fn routes(api: Arc<Api>) -> Router {
    table().with_state(api)
}

fn table() -> Router<Arc<Api>> {
    let mut router = Router::new();
    let plain = Kind::iter().map(|kind| (format!("{}s", kind.name()), Some(kind)));
    for (route, kind) in plain.chain([("dossiers/complet".to_owned(), None)]) {
        let submit =
            post(move |api, opco, query, caller, body| submit::submit(kind, api, opco, query, caller, body));
        router =
            router.route(&format!("/{route}"), submit.clone()).route(&format!("/{{opcoId}}/{route}"), submit);
    }
    router
        .route("/{opcoId}/jobs", get(jobs::list))
        .route("/{opcoId}/jobs/{jobId}", get(jobs::get))
        .route("/{opcoId}/jobs/{jobId}/events", get(jobs::events))
        .route("/{opcoId}/jobs/{jobId}/cancel", post(jobs::cancel))
        .route("/{opcoId}/jobs/{jobId}/resolve", post(jobs::resolve))
        .route("/{opcoId}/status", get(opcos::status))
        .route("/{opcoId}/cfakeyinfo", get(opcos::cfa_key_info))
        .route("/{opcoId}/sync", post(syncs::start))
        .route("/{opcoId}/poll", get(syncs::get_poll).put(syncs::set_poll).delete(syncs::delete_poll))
        .route("/tenant/key", post(tenants::replace_key))
        .route("/webhooks", post(webhooks::create).get(webhooks::list))
        .route("/webhooks/{webhookId}", delete(webhooks::delete))
        .route("/webhooks/{webhookId}/test", post(webhooks::test))
        .route("/webhooks/{webhookId}/deliveries", get(webhooks::deliveries))
        .route("/webhooks/{webhookId}/deliveries/{deliveryId}/redeliver", post(webhooks::redeliver))
        .fallback(async || {
            refusal_response(Refusal::new(Code::NotFound, "There is no such route. See /doc."))
        })
        .method_not_allowed_fallback(async || {
            refusal_response(Refusal::new(Code::MethodNotAllowed, "This route does not take this method."))
        })
}
