//! utoipa writes OpenAPI 3.1 schemas, and Opcovia's callers have tools that read 3.0. For the types
//! used here, the two differ only in how they allow `null`.

use serde_json::{Value, json};

pub fn to_3_0(value: &mut Value) {
    match value.get("type").cloned() {
        Some(Value::Array(mut types)) => {
            types.retain(|name| name != "null");
            value["type"] = types.remove(0);
            value["nullable"] = true.into();
        }
        // An optional reference is a `oneOf` of null and the reference. In 3.0, `nullable` needs a type.
        Some(name) if name == "null" => {
            *value = json!({ "type": "object", "nullable": true, "enum": [null] })
        }
        _ => {}
    }
    match value {
        Value::Object(members) => members.values_mut().for_each(to_3_0),
        Value::Array(items) => items.iter_mut().for_each(to_3_0),
        _ => {}
    }
}
