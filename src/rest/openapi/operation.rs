//! Adds to a route's entry what its handler does not declare: path parameters and refusals.

use std::collections::BTreeMap;

use serde_json::json;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, path::Operation},
};

use super::{reference, typed};
use crate::{
    refusal::{Code, Refusal},
    rest::{
        Route,
        error::{ErrorReply, refusal_response},
    },
};

/// The refusals of the request guard, and those that any handler can fail with.
const COMMON_REFUSALS: [Code; 7] = [
    Code::Invalid,
    Code::Unauthenticated,
    Code::NoApiKey,
    Code::Timeout,
    Code::TooLarge,
    Code::Internal,
    Code::Unavailable,
];

pub fn complete((mut schemas, mut paths, handler): Route, tag: &str, refusals: &[Code]) -> Route {
    schemas.push((ErrorReply::name().into(), ErrorReply::schema()));
    ErrorReply::schemas(&mut schemas);
    for (path, item) in &mut paths.paths {
        let names =
            Vec::from_iter(path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')));
        let not_found = names.first().map(|_| &Code::NotFound);
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation.tags = Some(vec![tag.to_owned()]);
            if tag == "Webhooks" {
                let ways = ["apiKey", "allTenantsToken"]
                    .map(|key| [json!({ key: [] }), json!({ key: [], "callerToken": [] })]);
                operation.security = Some(typed(ways.concat().into()));
            }
            add_path_parameters(operation, &names);
            add_refusals(operation, COMMON_REFUSALS.iter().chain(not_found).chain(refusals));
        }
    }
    (schemas, paths, handler)
}

/// A query parameter is left out where the path has one of the same name.
fn add_path_parameters(operation: &mut Operation, names: &[&str]) {
    let parameters = operation.parameters.get_or_insert_default();
    parameters.retain(|parameter| !matches!(parameter, RefOr::T(other) if names.contains(&&*other.name)));
    let in_path = names.iter().map(|&name| {
        let schema = match name {
            "opcoId" => json!({ "type": "string", "example": "opco-ep" }),
            "numero" => json!({ "type": "string" }),
            _ => json!({ "type": "string", "format": "uuid" }),
        };
        typed(json!({ "name": name, "in": "path", "required": true, "schema": schema }))
    });
    parameters.splice(..0, in_path);
}

fn add_refusals<'a>(operation: &mut Operation, codes: impl Iterator<Item = &'a Code>) {
    let mut by_status = BTreeMap::<u16, BTreeMap<_, _>>::new();
    for &code in codes {
        let status = refusal_response(Refusal::new(code, "")).status().as_u16();
        by_status.entry(status).or_default().insert(code.name(), meaning(code));
    }
    for (status, codes) in by_status {
        let lines = Vec::from_iter(codes.iter().map(|(name, meaning)| format!("`{name}`: {meaning}")));
        let content = json!({ "application/json": { "schema": reference(&ErrorReply::name()) } });
        let mut response = json!({ "description": lines.join(" "), "content": content });
        if matches!(status, 429 | 503) {
            let wait = json!({ "description": "Seconds to wait.", "schema": { "type": "integer" } });
            response["headers"]["Retry-After"] = wait;
        }
        operation.responses.responses.insert(status.to_string(), typed(response));
    }
}

fn meaning(code: Code) -> &'static str {
    match code {
        Code::Invalid => "the request has faults, which `details` lists.",
        Code::NoApiKey => "`X-API-KEY` is missing, malformed or replaced.",
        Code::Unauthenticated => "a token is missing or wrong.",
        Code::NotFound => "this tenant has no such object.",
        Code::UnknownOpco => "no such OPCO is configured.",
        Code::MethodNotAllowed => "the route does not take this method.",
        Code::Timeout => "the body came too slowly.",
        Code::Conflict => "the present state does not allow this; the message says why.",
        Code::CursorExpired => "events after the cursor are no longer kept.",
        Code::TooLarge => "the request is past a limit, which the message names.",
        Code::IdempotencyKeyReused => "the key was used for another request.",
        Code::BacklogFull => "the tenant has too many waiting jobs.",
        Code::NotSupported => "this OPCO lacks the call.",
        Code::OpcoForbidden => "the OPCO refused the CFA's key.",
        Code::OpcoError => "the OPCO gave no usable answer.",
        Code::Unavailable => "a store is down or the service is too busy; try again.",
        Code::Internal => "the service failed, and its log has the cause.",
    }
}
