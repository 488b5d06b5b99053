//! One route's entry in the document.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema, openapi::path::ParameterIn};

use crate::{
    refusal::{Code, Refusal},
    rest::error::{ErrorReply, refusal_response},
};

/// What a request can meet before its handler, and what any handler can fail with.
const AT_THE_DOOR: [Code; 7] = [
    Code::Invalid,
    Code::Unauthenticated,
    Code::NoApiKey,
    Code::Timeout,
    Code::TooLarge,
    Code::Internal,
    Code::Unavailable,
];

pub struct Operation {
    method: &'static str,
    path: String,
    entry: Value,
    parameters: Vec<Value>,
    refusals: Vec<Code>,
    /// Those that the entry refers to.
    schemas: BTreeMap<String, Value>,
}

impl Operation {
    pub fn new(method: &'static str, path: &str, id: &str, summary: &str) -> Self {
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = Vec::from_iter(names.map(|name| {
            let schema = match name {
                "opcoId" => json!({ "type": "string", "example": "opco-ep" }),
                _ => json!({ "type": "string", "format": "uuid" }),
            };
            json!({ "name": name, "in": "path", "required": true, "schema": schema })
        }));
        let entry = json!({ "operationId": id, "summary": summary });
        let refusals = AT_THE_DOOR.into_iter().chain(parameters.first().map(|_| Code::NotFound)).collect();
        Self { method, path: path.to_owned(), entry, parameters, refusals, schemas: BTreeMap::new() }
    }

    /// For a route that needs neither key nor token.
    pub fn public(mut self) -> Self {
        self.entry["security"] = json!([]);
        self.refusals.clear();
        self
    }

    pub fn tag(mut self, tag: &str) -> Self {
        self.entry["tags"] = json!([tag]);
        self
    }

    pub fn query<T: IntoParams>(mut self) -> Self {
        for parameter in T::into_params(|| Some(ParameterIn::Query)) {
            let parameter = json!(parameter);
            if !self.parameters.iter().any(|in_path| in_path["name"] == parameter["name"]) {
                self.parameters.push(parameter);
            }
        }
        self
    }

    /// Lists the values of a parameter that its type holds as a string.
    pub fn values(mut self, name: &str, values: Value) -> Self {
        let parameter = self.parameters.iter_mut().find(|parameter| parameter["name"] == name);
        parameter.expect("the route has this parameter")["schema"]["enum"] = values;
        self
    }

    pub fn header(mut self, name: &str, schema: Value, description: &str) -> Self {
        self.parameters
            .push(json!({ "name": name, "in": "header", "schema": schema, "description": description }));
        self
    }

    pub fn takes<T: ToSchema>(mut self) -> Self {
        let schema = self.refer_to::<T>();
        self.takes_content(json!({ "application/json": { "schema": schema } }))
    }

    pub fn takes_content(mut self, content: Value) -> Self {
        self.entry["requestBody"] = json!({ "required": true, "content": content });
        self
    }

    /// Called twice for one status, it allows either body.
    pub fn gives<T: ToSchema>(mut self, status: u16, description: &str) -> Self {
        let mut schema = self.refer_to::<T>();
        let mut description = description.to_owned();
        if let Some(first) = self.entry["responses"].get(status.to_string()) {
            let first_schema = &first["content"]["application/json"]["schema"];
            if *first_schema != schema {
                schema = json!({ "oneOf": [first_schema, schema] });
            }
            description = format!("{} {description}", first["description"].as_str().unwrap_or_default());
        }
        self.gives_content(status, &description, json!({ "application/json": { "schema": schema } }))
    }

    pub fn gives_content(mut self, status: u16, description: &str, content: Value) -> Self {
        self = self.gives_nothing(status, description);
        self.entry["responses"][status.to_string()]["content"] = content;
        self
    }

    pub fn gives_nothing(mut self, status: u16, description: &str) -> Self {
        self.entry["responses"][status.to_string()] = json!({ "description": description });
        self
    }

    pub fn refuses(mut self, codes: &[Code]) -> Self {
        self.refusals.extend(codes);
        self
    }

    pub fn add_to(mut self, document: &mut Value) {
        let mut by_status = BTreeMap::<u16, BTreeMap<_, _>>::new();
        for &code in &self.refusals {
            let status = refusal_response(Refusal::new(code, "")).status().as_u16();
            by_status.entry(status).or_default().insert(code.name(), meaning(code));
        }
        for (status, codes) in by_status {
            let lines = Vec::from_iter(codes.iter().map(|(name, meaning)| format!("`{name}`: {meaning}")));
            self = self.gives::<ErrorReply>(status, &lines.join(" "));
            if matches!(status, 429 | 503) {
                let wait = json!({ "description": "Seconds to wait.", "schema": { "type": "integer" } });
                self.entry["responses"][status.to_string()]["headers"]["Retry-After"] = wait;
            }
        }
        self.entry["parameters"] = self.parameters.into();
        document["paths"][self.path][self.method] = self.entry;
        for (name, schema) in self.schemas {
            document["components"]["schemas"][name] = schema;
        }
    }

    fn refer_to<T: ToSchema>(&mut self) -> Value {
        let mut schemas = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut schemas);
        self.schemas.extend(schemas.into_iter().map(|(name, schema)| (name, json!(schema))));
        reference(&T::name())
    }
}

pub fn reference(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

fn meaning(code: Code) -> &'static str {
    match code {
        Code::Invalid => "the request has faults, which `details` lists.",
        Code::NoApiKey => "`X-API-KEY` is missing, malformed or replaced.",
        Code::Unauthenticated => "the caller token is missing or wrong.",
        Code::NotFound => "this tenant has no such object.",
        Code::UnknownOpco => "no such OPCO is configured.",
        Code::MethodNotAllowed => "the route does not take this method.",
        Code::Timeout => "the body came too slowly.",
        Code::Conflict => "the present state does not allow this; the message says why.",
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
