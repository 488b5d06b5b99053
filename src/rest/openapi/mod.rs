//! `GET /doc`: the OpenAPI document. Its routes come from the router's own table, its schemas from the
//! handlers' types and the tables of paperwork, and its error statuses from `refusal_response`.

mod lower;
mod operation;
mod paperwork;

use std::sync::LazyLock;

use axum::{Router, response::IntoResponse};
use http::header;
pub use operation::complete;
pub use paperwork::{request_body, schema_name};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::{IntoEnumIterator, VariantArray};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    job::{EventSet, FailureCode},
    proto::{
        ActionType, Actor, CallOutcome, DeliveryState, JobState, JobType, PollState, Priority, Resolution,
        StepState, WaitReason,
    },
    view::enum_values,
};

static DOCUMENT: LazyLock<String> = LazyLock::new(|| document().to_string());

pub fn doc_routes() -> Router {
    table().into()
}

fn table() -> OpenApiRouter {
    OpenApiRouter::default().routes(routes!(doc))
}

/// This document
#[utoipa::path(
    get, path = "/doc", operation_id = "getDoc", tag = "Service", security(),
    responses((status = 200, body = Object, description = "OpenAPI 3.0."))
)]
async fn doc() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

fn document() -> Value {
    let routes = super::table()
        .into_openapi()
        .merge_from(super::health::table().into_openapi())
        .merge_from(table().into_openapi());
    let mut schemas = paperwork::schemas();
    for (name, schema) in routes.components.unwrap_or_default().schemas {
        schemas[name] = json!(schema);
    }
    list_field_values(&mut schemas);
    let mut paths = json!(routes.paths);
    list_parameter_values(&mut paths);
    let mut document = json!({
        "openapi": "3.0.3",
        "info": {
            "title": "opco-relay",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Takes a CFA's paperwork, answers with a job, and delivers it to the OPCO.",
        },
        "security": [{ "apiKey": [] }, { "apiKey": [], "callerToken": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "examples": paperwork::examples(),
            "securitySchemes": {
                "apiKey": {
                    "type": "apiKey",
                    "in": "header",
                    "name": "X-API-KEY",
                    "description": "The CFA's own key at the OPCO. It names the tenant.",
                },
                "allTenantsToken": {
                    "type": "apiKey",
                    "in": "header",
                    "name": "X-All-Tenants-Token",
                    "description": "`all_tenants_token`, in place of a key: for hooks and feeds that follow all tenants.",
                },
                "callerToken": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "One of `caller_tokens`, where the operator has set any.",
                },
            },
        },
    });
    lower::to_3_0(&mut document);
    document
}

fn reference(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

/// Reads JSON into one of utoipa's types, which is shorter than its builders.
fn typed<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).expect("the JSON is valid OpenAPI")
}

fn one_of<E: VariantArray + ToString>() -> Value {
    enum_values::<E>().iter().map(E::to_string).collect()
}

/// These fields are strings in the Rust types, so utoipa cannot know their values.
fn list_field_values(schemas: &mut Value) {
    for (schema, field, values) in [
        ("Job", "type", one_of::<JobType>()),
        ("Job", "status", one_of::<JobState>()),
        ("Job", "priority", one_of::<Priority>()),
        ("JobReceipt", "type", one_of::<JobType>()),
        ("JobReceipt", "status", one_of::<JobState>()),
        ("JobCount", "status", one_of::<JobState>()),
        ("CallRecord", "outcome", one_of::<CallOutcome>()),
        ("Action", "type", one_of::<ActionType>()),
        ("Action", "actor", one_of::<Actor>()),
        ("Step", "status", one_of::<StepState>()),
        ("Wait", "reason", one_of::<WaitReason>()),
        ("Resolve", "resolution", one_of::<Resolution>()),
        ("Poll", "status", one_of::<PollState>()),
        ("Delivery", "status", one_of::<DeliveryState>()),
    ] {
        schemas[schema]["properties"][field]["enum"] = values;
    }
    for schema in ["NewWebhook", "WebhookChange", "NewFeed"] {
        let events = &mut schemas[schema]["properties"]["events"];
        events["items"]["enum"] = EventSet::choices().collect();
        events["minItems"] = 1.into();
    }
}

/// The same for query parameters.
fn list_parameter_values(paths: &mut Value) {
    let items = paths.as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in items.filter_map(Value::as_object_mut).flat_map(|item| item.values_mut()) {
        let tag = operation["tags"][0].clone();
        for parameter in operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten() {
            parameter["schema"]["enum"] = match tag.as_str().zip(parameter["name"].as_str()) {
                Some(("Paperwork", "priority")) => one_of::<Priority>(),
                Some(("Jobs", "status")) => one_of::<JobState>(),
                Some(("Jobs", "type")) => one_of::<JobType>(),
                Some(("Jobs", "errorCode")) => FailureCode::iter().map(FailureCode::name).collect(),
                Some(("Webhooks", "status")) => one_of::<DeliveryState>(),
                _ => continue,
            };
        }
    }
}
