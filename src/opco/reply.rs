//! What became of a write.

use std::time::Duration;

use http::StatusCode;
use serde::de::IgnoredAny;

use super::{
    error_body,
    fields::Fields,
    mask::Mask,
    transport::{HttpReply, TransportError},
};
use crate::job::{Call, Failure, FailureCode};

const MAX_RESULT_BYTES: usize = 64_000;
const MAX_NUMBER_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// A 2xx with the expected reply. `json` is valid JSON of at most 64 KB, and `number` is the value of
    /// the call's `number_field`.
    Accepted { json: String, number: Option<String> },
    /// A 3xx other than 302 and 303, a 4xx other than 401 and 429, or a 2xx with `status: "error"`.
    Rejected(Failure),
    /// A 401.
    Unauthorized(Failure),
    /// A 429.
    Throttled { failure: Failure, retry_after: Option<Duration> },
    /// A 503, or a request that surely did not arrive.
    Unavailable { failure: Failure, retry_after: Option<Duration> },
    /// A 5xx other than 502, 503 and 504.
    ServerError { failure: Failure, retry_after: Option<Duration> },
    /// It may have arrived. `opco_down` is false when the OPCO did answer, with something unusable.
    Unknown { failure: Failure, opco_down: bool },
    /// The lease was lost before the request was whole, so the OPCO cannot have it.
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
            StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable { failure, retry_after },
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
                Self::Unknown { failure, opco_down: true }
            }
            // These may mean "stored, see there".
            StatusCode::FOUND | StatusCode::SEE_OTHER => Self::Unknown { failure, opco_down: false },
            status if status.is_client_error() || status.is_redirection() => Self::Rejected(failure),
            _ => Self::ServerError { failure, retry_after },
        }
    }

    pub(super) fn from_transport_error(error: &TransportError) -> Self {
        Self::Unknown { failure: error.failure(), opco_down: *error != TransportError::TooLarge }
    }

    fn from_success(call: Call, reply: &HttpReply, mask: &Mask) -> Self {
        let unusable = |fault: &str| {
            let lead = format!("The OPCO answered {} {fault}", reply.status.as_u16());
            let failure = error_body::failure(FailureCode::OpcoReplyInvalid, &lead, &reply.text, mask);
            Self::Unknown { failure, opco_down: false }
        };
        let json = if reply.text.is_empty() { "{}" } else { &reply.text };
        let fields = match Fields::parse(json) {
            Some(fields) => fields,
            None if serde_json::from_str::<IgnoredAny>(json).is_ok() => Fields::default(),
            None => return unusable("with something other than JSON"),
        };
        if fields.says_error() {
            return Self::Rejected(error_body::refusal(reply, mask));
        }
        let mut number = None;
        if let Some(name) = call.spec().number_field {
            number = fields.text(name).filter(|number| number.len() <= MAX_NUMBER_BYTES);
            if number.is_none() {
                return unusable(&format!("without a {name}"));
            }
        }
        let masked = mask.json(json);
        let json = if masked.len() <= MAX_RESULT_BYTES { masked.into_owned() } else { scalars(&masked) };
        Self::Accepted { json, number }
    }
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
