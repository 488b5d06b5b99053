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
use strum::VariantArray;

use crate::{
    job::Event,
    proto::{DeliveryState, JobState, JobType, PollState, Priority, Resolution, StepState, WaitReason},
    view::enum_values,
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

fn one_of<E: VariantArray + ToString>() -> Value {
    enum_values::<E>().iter().map(E::to_string).collect()
}

/// The views hold these as strings, so utoipa cannot know their values.
fn list_enums(schemas: &mut Value) {
    for (schema, field, values) in [
        ("Job", "type", one_of::<JobType>()),
        ("Job", "status", one_of::<JobState>()),
        ("Job", "priority", one_of::<Priority>()),
        ("Step", "status", one_of::<StepState>()),
        ("Wait", "reason", one_of::<WaitReason>()),
        ("Resolve", "resolution", one_of::<Resolution>()),
        ("Poll", "status", one_of::<PollState>()),
        ("Delivery", "status", one_of::<DeliveryState>()),
    ] {
        schemas[schema]["properties"][field]["enum"] = values;
    }
    let events = &mut schemas["NewWebhook"]["properties"]["events"];
    events["items"]["enum"] = json!(Vec::from_iter(Event::subscribable().map(Event::name)));
    events["minItems"] = 1.into();
}
