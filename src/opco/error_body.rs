//! Turns each OPCO's way of wording an error into one [`Failure`].

use http::StatusCode;
use serde_json::{Map, Value};

use super::{mask::Mask, transport::HttpReply};
use crate::job::{Detail, Failure, FailureCode};

const MESSAGE_KEYS: [&str; 9] = [
    "description",
    "comment",
    "commentaire",
    "message",
    "errorMessage",
    "title",
    "detail",
    "error",
    "error_description",
];
const LIST_KEYS: [&str; 4] = ["errors", "erreurs", "details", "messages"];
const PATH_KEYS: [&str; 3] = ["field", "champ", "propertyName"];

const MAX_HEADLINE_BYTES: usize = 12_000;
const MAX_DETAIL_BYTES: usize = 2000;
const MAX_PATH_BYTES: usize = 200;
const MAX_FAILURE_BYTES: usize = 16_000;
/// How much is quoted of a body in no known shape, such as a proxy's HTML page.
const MAX_EXCERPT_BYTES: usize = 1000;

/// The failure that a reply's status stands for.
pub fn refusal(reply: &HttpReply, mask: &Mask) -> Failure {
    let code = match reply.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => FailureCode::OpcoForbidden,
        StatusCode::NOT_FOUND => FailureCode::OpcoNotFound,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => FailureCode::OpcoUnavailable,
        status if status.is_redirection() => FailureCode::OpcoReplyInvalid,
        status if status.is_server_error() => FailureCode::OpcoUnavailable,
        _ => FailureCode::OpcoRejected,
    };
    let remark = match reply.status.as_u16() {
        200..300 if reply.is_page() => " with something other than JSON",
        200..300 => " with an error",
        300..400 => ", a redirect, which is never followed (check base_url)",
        _ => "",
    };
    failure(code, &format!("The OPCO answered {}{remark}", reply.status.as_u16()), &reply.text, mask)
}

/// A failure whose message starts with `lead`, and which holds every message found in `body`.
pub fn failure(code: FailureCode, lead: &str, body: &str, mask: &Mask) -> Failure {
    let mut found = Messages::default();
    let json = serde_json::from_str::<Value>(body);
    if let Ok(json) = &json {
        found.gather(json, Position { path: "", code: None, listed: json.is_array() });
    }
    let tidy = |text: &str, limit| shorten(&mask.text(text), limit);
    let headline = match (found.headlines.is_empty(), found.details.first()) {
        (false, _) => tidy(&found.headlines.join("; "), MAX_HEADLINE_BYTES),
        (true, Some(first)) => tidy(&first.message, MAX_DETAIL_BYTES),
        (true, None) if json.is_ok() => shorten(&mask.json(body), MAX_EXCERPT_BYTES),
        (true, None) => tidy(body, MAX_EXCERPT_BYTES),
    };
    let message = if headline.is_empty() { format!("{lead}.") } else { format!("{lead}: {headline}") };

    let mut failure = Failure::new(code, message);
    let mut size = failure.message.len();
    for (kept, detail) in found.details.iter().enumerate() {
        let detail = Detail::new(tidy(&detail.path, MAX_PATH_BYTES), tidy(&detail.message, MAX_DETAIL_BYTES));
        size += prost::Message::encoded_len(&detail) + 3;
        if size > MAX_FAILURE_BYTES {
            let left_out = found.details.len() - kept;
            failure.details.push(Detail::new("", format!("{left_out} more messages are left out.")));
            break;
        }
        failure.details.push(detail);
    }
    failure
}

/// Cuts `text` to about `limit` bytes, and to one line, so that it is safe in a log or a terminal.
pub fn shorten(text: &str, limit: usize) -> String {
    let kept = &text[..text.floor_char_boundary(limit)];
    let words = kept.split(|c: char| c.is_control() || c == ' ').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ") + if kept.len() < text.len() { "…" } else { "" }
}

#[derive(Default)]
struct Messages {
    headlines: Vec<String>,
    details: Vec<Detail>,
}

#[derive(Clone, Copy)]
struct Position<'a> {
    path: &'a str,
    code: Option<&'a Value>,
    /// Inside a list of errors, as opposed to at the top of the reply.
    listed: bool,
}

impl Messages {
    fn gather<'a>(&mut self, value: &'a Value, position: Position<'a>) {
        match value {
            Value::String(text) if !text.trim().is_empty() => self.add(text, position),
            Value::Array(items) => items.iter().for_each(|item| self.gather(item, position)),
            Value::Object(fields) if position.listed && is_keyed_by_path(fields) => {
                for (path, messages) in fields {
                    self.gather(messages, Position { path: path.trim_start_matches("$."), ..position });
                }
            }
            Value::Object(fields) => {
                let path = named(fields, &PATH_KEYS).find_map(Value::as_str).unwrap_or(position.path);
                let code = named(fields, &["code"]).next();
                let before = self.details.len();
                named(fields, &MESSAGE_KEYS)
                    .for_each(|text| self.gather(text, Position { path, code, ..position }));
                let inner = Position { path, code: None, listed: true };
                named(fields, &LIST_KEYS).for_each(|list| self.gather(list, inner));
                if position.listed && code.is_some() && self.details.len() == before {
                    self.add("No description", Position { path, code, ..position });
                }
            }
            Value::String(_) | Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn add(&mut self, text: &str, position: Position) {
        // A code or a path is copied into each of its messages, so a huge one is dropped.
        let message = match position.code {
            Some(Value::String(code)) if code.len() <= MAX_PATH_BYTES => format!("{text} (code {code})"),
            Some(Value::Number(code)) => format!("{text} (code {code})"),
            _ => text.to_owned(),
        };
        let path = if position.path.len() <= MAX_PATH_BYTES { position.path } else { "" };
        if position.listed || !path.is_empty() {
            self.details.push(Detail::new(path, message));
        } else {
            self.headlines.push(message);
        }
    }
}

/// Whether an object is like `{"cerfa.nir": ["…"]}`, as opposed to `{"code": 12, "description": "…"}`.
fn is_keyed_by_path(fields: &Map<String, Value>) -> bool {
    let mut own = named(fields, &MESSAGE_KEYS).chain(named(fields, &["code"]));
    own.all(Value::is_array) && named(fields, &LIST_KEYS).next().is_none()
}

fn named<'a>(fields: &'a Map<String, Value>, names: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    names.iter().flat_map(|name| {
        fields.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    })
}
