//! HTTP replies, and errors in each OPCO's own JSON shape.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::dialect::ErrorShape;
use super::request::Request;

pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Reply {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, headers: BTreeMap::new(), body: body.to_string() }
    }
}

pub struct ApiError {
    pub status: u16,
    /// Pairs of a field's path and a message. The path is "" when the whole request is at fault.
    pub problems: Vec<(String, String)>,
}

impl ApiError {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, problems: vec![(String::new(), message.into())] }
    }

    pub fn to_reply(&self, request: &Request) -> Reply {
        let sentences =
            self.problems.iter().map(|(field, message)| format!("{field} {message}").trim().to_owned());
        let sentences: Vec<String> = sentences.collect();
        let all = sentences.join("; ");
        let body = match (request.dialect.errors, self.status) {
            _ if request.call.path == "/v1/documents" => json!({ "Description": all }),
            (ErrorShape::Comment, _) => json!({ "comment": all, "errors": null }),
            (ErrorShape::DescriptionAlone, 400) => json!({ "description": all }),
            (ErrorShape::AspNet, 400) => {
                let mut errors = BTreeMap::<_, Vec<_>>::new();
                for (field, message) in &self.problems {
                    errors.entry(field).or_default().push(message);
                }
                json!({ "title": "One or more validation errors occurred.", "errors": errors })
            }
            (ErrorShape::Usual | ErrorShape::DescriptionAlone | ErrorShape::AspNet, _) => {
                let errors = sentences.iter().map(|text| json!({ "code": self.status, "description": text }));
                json!({ "description": "The request was refused", "errors": errors.collect::<Value>() })
            }
        };
        Reply::json(self.status, &body)
    }
}
