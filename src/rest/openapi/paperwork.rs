//! The schemas of paperwork, built from the tables that requests are checked against, with
//! `samples/` as examples.

use serde_json::{Map, Value, json};
use strum::IntoEnumIterator;
use utoipa::openapi::{RefOr, request_body::RequestBody};

use super::{reference, typed};
use crate::{
    job::{FileRule, InComposite, Kind},
    paperwork::{
        in_words, rules,
        schema::{Field, Need, Shape, Supply},
    },
};

/// `kind` is `None` for the composite.
pub fn schema_name(kind: Option<Kind>) -> String {
    kind.map_or_else(|| "Composite".to_owned(), |kind| format!("{kind:?}"))
}

pub fn schemas() -> Value {
    let mut schemas = json!({});
    let mut parts = json!({ "dossier": { "anyOf": [reference("Dossier"), reference("ExistingDossier")] } });
    schemas["ExistingDossier"] = json!({
        "type": "object",
        "description": "A dossier that the OPCO holds. Nothing is sent for it, and its numbers are read.",
        "required": ["numeroInterne"],
        "properties": { "numeroInterne": { "type": "string", "minLength": 1 } },
        "additionalProperties": false,
    });
    for kind in Kind::iter() {
        schemas[schema_name(Some(kind))] = body(kind, Supply::Nothing);
    }
    for kind in Kind::of_composite().filter(|&kind| kind != Kind::Dossier) {
        let name = format!("{kind:?}InComposite");
        schemas[&name] = body(kind, Supply::Numbers);
        parts[kind.key_in_composite()] = list_if(kind.is_list_in_composite(), reference(&name));
    }
    schemas["Composite"] = json!({
        "type": "object",
        "description": "Later parts may leave out the numbers that the OPCO has yet to give.",
        "required": ["dossier"],
        "properties": parts,
        "additionalProperties": false,
    });
    schemas
}

/// The body of a route that takes paperwork, as JSON or as multipart.
pub fn request_body(kind: Option<Kind>) -> RefOr<RequestBody> {
    let name = schema_name(kind);
    let file = json!({ "type": "string", "format": "binary", "description": "A PDF, JPEG or PNG." });
    let mut parts = json!({ "data": reference(&name) });
    let kinds = kind.map_or_else(|| Vec::from_iter(Kind::of_composite()), |kind| vec![kind]);
    for part in kinds.into_iter().filter(|part| part.takes_file()) {
        parts[part.name()] = list_if(kind.is_none() && part.is_list_in_composite(), file.clone());
    }
    let content = json!({
        "application/json": {
            "schema": reference(&name),
            "examples": { "sample": { "$ref": format!("#/components/examples/{name}") } },
        },
        "multipart/form-data": {
            "schema": { "type": "object", "required": ["data"], "properties": parts, "additionalProperties": false },
            // utoipa cannot read an encoding without `headers`.
            "encoding": { "data": { "contentType": "application/json", "headers": {} } },
        },
    });
    typed(json!({ "required": true, "content": content }))
}

fn list_if(is_list: bool, item: Value) -> Value {
    if is_list { json!({ "type": "array", "items": item }) } else { item }
}

fn body(kind: Kind, supply: Supply) -> Value {
    let mut body = section(rules(kind).fields, supply);
    body["description"] = "Only a fault in a required field, a date, an amount or a file is refused. \
        The rest, unknown fields included, goes to the OPCO to judge."
        .into();
    if kind.takes_file() {
        let needing = in_words(Kind::iter().filter(|kind| kind.spec().file == FileRule::Required), "and a");
        body["properties"]["_files"] = json!({
            "type": "object",
            "description": format!("The file as base64, unless it is a multipart part. A {needing} need one."),
            "properties": { kind.name(): { "type": "string", "format": "byte", "example": "JVBERi0xLjQK" } },
            "additionalProperties": false,
        });
    }
    body
}

fn section(fields: &[Field], supply: Supply) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for field in fields {
        let mut schema = shape(&field.shape, supply);
        // In OpenAPI 3.0, `nullable` and constraints have an effect only in a schema with a `type`.
        let with_type = if schema.get("oneOf").is_some() { &mut schema["oneOf"][0] } else { &mut schema };
        if field.need == Need::Required && field.supplied_by.is_none_or(|needed| needed > supply) {
            required.push(field.name);
            // The relay treats an empty value as a missing one.
            match with_type["type"].as_str() {
                Some("string") => with_type["minLength"] = 1.into(),
                Some("array") => with_type["minItems"] = 1.into(),
                _ => {}
            }
        } else if field.need == Need::Nullable {
            with_type["nullable"] = true.into();
        }
        properties.insert(field.name.to_owned(), schema);
    }
    let mut section = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        section["required"] = required.into();
    }
    section
}

fn shape(shape: &Shape, supply: Supply) -> Value {
    let described = |name, text: &str| json!({ "type": name, "description": text });
    match shape {
        Shape::Text(usize::MAX) | Shape::Id(_) => json!({ "type": "string" }),
        Shape::Text(limit) => described("string", &format!("The OPCO takes {limit} characters at most.")),
        Shape::Reference => json!({ "oneOf": [{ "type": "string" }, { "type": "number" }] }),
        Shape::Flag => json!({ "type": "boolean" }),
        Shape::Number => json!({ "type": "number" }),
        Shape::Whole(_) => json!({ "type": "integer" }),
        Shape::Date => json!({
            "type": "string",
            "description": "A date, year first or day first, or a date and a time.",
            "example": "2026-09-01",
        }),
        Shape::Choice(choice) if choice.closed => json!({ "type": "string", "enum": choice.names }),
        Shape::Choice(choice) => described("string", &format!("The OPCO knows {}.", choice.names.join(", "))),
        Shape::Section(fields) => section(fields, supply),
        Shape::List(fields) => json!({ "type": "array", "items": section(fields, supply) }),
    }
}

pub fn examples() -> Value {
    let (mut examples, mut composite) = (json!({}), json!({}));
    for kind in Kind::iter() {
        let mut sample: Value = serde_json::from_str(kind.spec().sample).expect("the samples are JSON");
        examples[schema_name(Some(kind))] = json!({ "value": sample });
        if kind.spec().in_composite == InComposite::Once {
            leave_out_numbers(&mut sample, rules(kind).fields);
            composite[kind.name()] = sample;
        }
    }
    examples["Composite"] = json!({ "value": composite });
    examples
}

/// Removes a sample's invented numbers, since a composite fills in those of its own dossier.
fn leave_out_numbers(body: &mut Value, fields: &[Field]) {
    let Some(members) = body.as_object_mut() else { return };
    for field in fields {
        if field.supplied_by == Some(Supply::Numbers) {
            members.remove(field.name);
        } else if let (Shape::List(fields), Some(Value::Array(items))) =
            (&field.shape, members.get_mut(field.name))
        {
            items.iter_mut().for_each(|item| leave_out_numbers(item, fields));
        }
    }
}
