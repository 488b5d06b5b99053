//! What became of a write.

use std::time::Duration;

use http::StatusCode;
use serde::de::IgnoredAny;

use super::{
    error_body,
    fields::{self, Fields, is_number_field},
    mask::Mask,
    transport::{HttpReply, TransportError},
};
use crate::{
    job::{Call, Failure, FailureCode},
    paperwork::normalize::fold,
};

const MAX_RESULT_BYTES: usize = 64_000;
const MAX_NUMBER_BYTES: usize = 255;

/// Fields of the API's own errors, which a gateway's JSON lacks.
const API_ERROR_FIELDS: [&str; 3] = ["description", "errors", "comment"];
/// In a 2xx reply with no number, these stems show that its message reports no success.
const TROUBLE_STEMS: [&str; 7] =
    ["maintenance", "indisponible", "unavailable", "erreur", "error", "echec", "reessay"];

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// A 2xx with the expected reply, as valid JSON of at most 64 KB.
    Accepted(String),
    /// The API refused the paperwork or the key, and stored nothing.
    Rejected(Failure),
    /// A 401.
    Unauthorized(Failure),
    /// A 429.
    Throttled { failure: Failure, retry_after: Option<Duration> },
    /// The API surely does not have the request, and has passed no verdict on it.
    NotReceived { failure: Failure, retry_after: Option<Duration> },
    /// It may have arrived.
    Unknown { failure: Failure, retry_after: Option<Duration> },
    /// The lease ran out before the request was whole, so the OPCO cannot have it.
    Withheld,
}

impl Reply {
    pub(super) fn from_http_reply(call: Call, reply: &HttpReply, mask: &Mask) -> Self {
        if reply.status.is_success() {
            return Self::from_success(call, reply, mask);
        }
        let (failure, retry_after) = (error_body::refusal(reply, mask), reply.retry_after());
        match reply.status {
            StatusCode::UNAUTHORIZED => Self::Unauthorized(failure),
            StatusCode::TOO_MANY_REQUESTS => Self::Throttled { failure, retry_after },
            StatusCode::REQUEST_TIMEOUT => Self::NotReceived { failure, retry_after },
            StatusCode::SERVICE_UNAVAILABLE if was_turned_away(reply) => {
                Self::NotReceived { failure, retry_after }
            }
            status if status.is_client_error() => match serde_json::from_str::<IgnoredAny>(&reply.text) {
                Ok(_) => Self::Rejected(failure),
                // A proxy's or a firewall's page.
                Err(_) => Self::NotReceived { failure, retry_after },
            },
            // A redirect may mean "stored, see there", and any server error may come after storing.
            _ => Self::Unknown { failure, retry_after },
        }
    }

    pub(super) fn from_transport_error(error: &TransportError) -> Self {
        Self::Unknown { failure: error.failure(), retry_after: None }
    }

    fn from_success(call: Call, reply: &HttpReply, mask: &Mask) -> Self {
        let unusable = |fault: &str| {
            let lead = format!("The OPCO answered {} {fault}", reply.status.as_u16());
            let failure = error_body::failure(FailureCode::OpcoReplyInvalid, &lead, &reply.text, mask);
            Self::Unknown { failure, retry_after: None }
        };
        let json = if reply.text.is_empty() { "{}" } else { &reply.text };
        let fields = match Fields::parse(json) {
            Some(fields) => fields,
            None if serde_json::from_str::<IgnoredAny>(json).is_ok() => Fields::default(),
            None => return unusable("with something other than JSON"),
        };
        let has_number =
            || fields.iter().any(|(key, json)| is_number_field(key) && fields::text(json).is_some());
        let lists_errors = fields.json("errors").is_some_and(|errors| errors.contains(char::is_alphanumeric));
        if fields.says_error() || lists_errors {
            return if has_number() {
                unusable("with both an error and a number")
            } else {
                Self::Rejected(error_body::refusal(reply, mask))
            };
        }
        match call.spec().number_field {
            Some(name) if fields.text(name).is_none_or(|number| number.len() > MAX_NUMBER_BYTES) => {
                return unusable(&format!("without a {name}"));
            }
            None if !has_number() && reports_trouble(json, &fields) => {
                return unusable("with no sign of success");
            }
            _ => {}
        }
        let masked = mask.json(json);
        Self::Accepted(if masked.len() <= MAX_RESULT_BYTES { masked.into_owned() } else { scalars(&masked) })
    }
}

/// Whether a 503 shows that the request was not acted on. A gateway also answers 503 when the API has
/// stored the request and then dropped the connection.
fn was_turned_away(reply: &HttpReply) -> bool {
    let fields = Fields::parse(&reply.text).unwrap_or_default();
    let is_the_apis = fields.says_error() || API_ERROR_FIELDS.iter().any(|name| fields.json(name).is_some());
    // Varnish adds `Retry-After: 5` to the page that it shows for any failure of the server behind it.
    let retry_after = reply.headers.get(http::header::RETRY_AFTER);
    let may_be_varnish =
        reply.headers.contains_key("x-varnish") || retry_after.is_some_and(|wait| wait == "5");
    is_the_apis || (retry_after.is_some() && !may_be_varnish)
}

/// No source shows the reply to a convention, a certificat or a document. So any JSON counts as a
/// success, unless its words say otherwise.
pub(super) fn reports_trouble(json: &str, fields: &Fields<'_>) -> bool {
    let texts = fields.iter().map(|(_, json)| json).chain([json]).filter_map(fields::text);
    let says_success = fields.text("status").is_some_and(|status| status.eq_ignore_ascii_case("success"));
    !says_success
        && texts.map(|text| fold(&text)).any(|text| TROUBLE_STEMS.iter().any(|stem| text.contains(stem)))
}

impl TransportError {
    pub(super) fn failure(&self) -> Failure {
        let code = match self {
            Self::Timeout(_) | Self::Connection(_) => FailureCode::OpcoUnavailable,
            Self::TooLarge => FailureCode::OpcoReplyInvalid,
        };
        Failure::new(code, format!("The call to the OPCO failed: {self}."))
    }
}

/// As many top-level scalars as fit: the numbers that later steps need, then the shortest.
fn scalars(json: &str) -> String {
    let fields = Fields::parse(json).unwrap_or_default();
    let mut members: Vec<_> = fields
        .iter()
        .filter(|(_, json)| !json.starts_with(['{', '[']) && json.len() < MAX_RESULT_BYTES / 2)
        .map(|(key, json)| format!("{}:{json}", serde_json::Value::from(key)))
        .collect();
    members.sort_by_key(|member| (!member.starts_with("\"numero"), member.len()));
    let mut size = "{}".len();
    members.retain(|member| {
        size += member.len() + ",".len();
        size <= MAX_RESULT_BYTES
    });
    format!("{{{}}}", members.join(","))
}
