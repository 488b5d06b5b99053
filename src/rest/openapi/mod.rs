//! `GET /doc`. Shapes come from the handlers' own types and from the tables that paperwork is
//! checked against; statuses come from the one place that maps a refusal to HTTP.

mod lower;
mod operation;
mod paperwork;
mod routes;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use axum::{Router, routing::get};
use http::header;
use serde_json::{Value, json};

use super::extract::choices;
use crate::{
    job::Event,
    proto::{DeliveryState, JobState, JobType, PollState, Priority, Resolution, StepState, WaitReason},
};

static DOCUMENT: LazyLock<String> = LazyLock::new(|| document().to_string());

pub fn doc_routes() -> Router {
    let doc = async || ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str());
    Router::new().route("/doc", get(doc))
}

fn document() -> Value {
    let mut document = json!({
        "openapi": "3.0.3",
        "info": {
            "title": "opco-relay",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Takes a CFA's paperwork, answers with a job, and delivers it to the OPCO.",
        },
        "security": [{ "apiKey": [] }, { "apiKey": [], "callerToken": [] }],
        "components": {
            "schemas": paperwork::schemas(),
            "examples": paperwork::examples(),
            "securitySchemes": {
                "apiKey": {
                    "type": "apiKey",
                    "in": "header",
                    "name": "X-API-KEY",
                    "description": "The CFA's own key at the OPCO. It names the tenant.",
                },
                "callerToken": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "One of `caller_tokens`, where the operator has set any.",
                },
            },
        },
    });
    for operation in routes::all() {
        operation.add_to(&mut document);
    }
    list_enums(&mut document["components"]["schemas"]);
    document["components"]["schemas"]["NewPoll"]["example"] = json!({ "interval": 3600 });
    lower::to_3_0(&mut document);
    document
}

fn one_of<E: TryFrom<i32>>(prefix: &str, proto_name: fn(&E) -> &'static str) -> Value {
    choices(prefix, proto_name).into_iter().map(|(_, name)| name).collect()
}

/// The views hold these as strings, so utoipa cannot know their values.
fn list_enums(schemas: &mut Value) {
    for (schema, field, values) in [
        ("Job", "type", one_of("JOB_TYPE_", JobType::as_str_name)),
        ("Job", "status", one_of("JOB_STATE_", JobState::as_str_name)),
        ("Job", "priority", one_of("PRIORITY_", Priority::as_str_name)),
        ("Step", "status", one_of("STEP_STATE_", StepState::as_str_name)),
        ("Wait", "reason", one_of("WAIT_REASON_", WaitReason::as_str_name)),
        ("Resolve", "resolution", one_of("RESOLUTION_", Resolution::as_str_name)),
        ("Poll", "status", one_of("POLL_STATE_", PollState::as_str_name)),
        ("Delivery", "status", one_of("DELIVERY_STATE_", DeliveryState::as_str_name)),
    ] {
        schemas[schema]["properties"][field]["enum"] = values;
    }
    let events = &mut schemas["NewWebhook"]["properties"]["events"];
    events["items"]["enum"] = json!(Vec::from_iter(Event::subscribable().map(Event::name)));
    events["minItems"] = 1.into();
}
