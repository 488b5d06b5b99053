//! The ledger is the log of all calls. An entry is added when a call arrives and completed when it ends.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::rules::RuleId;

pub(super) const TOKEN_PATH: &str = "/token";

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    /// When the call arrived, by the machine's clock.
    pub time: DateTime<Utc>,
    pub opco: &'static str,
    /// Empty when the call had none.
    pub api_key: String,
    pub method: String,
    /// Below the OPCO's base URL, such as `/v1/dossiers` or `/token`.
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    /// The body, or the text part of a multipart body, exactly as sent.
    pub body: String,
    /// The SHA-256 of `body`, in lower-case hex. An empty body has none.
    pub json_sha256: Option<String>,
    /// The name of that text part.
    pub part: Option<String>,
    pub file: Option<Upload>,
    /// The rule that was applied to the call.
    pub rule: Option<RuleId>,
    /// Whether the OPCO kept what was sent, whatever it answered.
    pub stored: bool,
    /// The numbers that the OPCO gave to the stored paperwork, such as `numeroInterne`.
    pub created: BTreeMap<&'static str, String>,
    pub ending: Ending,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// Delayed, held or hanging.
    #[default]
    Open,
    Dropped,
    /// The body is kept for POSTs only, since listings are large.
    Answered {
        status: u16,
        body: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upload {
    /// Lower-case hex.
    pub sha256: String,
    pub size: usize,
    pub media_type: String,
}

impl Upload {
    pub fn of(content: &[u8], media_type: &str) -> Self {
        Self { sha256: sha256(content), size: content.len(), media_type: media_type.into() }
    }
}

pub(super) fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

impl Call {
    /// The body; null when it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn status(&self) -> Option<u16> {
        match self.ending {
            Ending::Answered { status, .. } => Some(status),
            Ending::Open | Ending::Dropped => None,
        }
    }

    pub fn is_token_request(&self) -> bool {
        self.path == TOKEN_PATH
    }

    /// Whether the call is a POST of paperwork.
    pub fn is_write(&self) -> bool {
        self.method == "POST" && !self.is_token_request()
    }

    /// The header's value, or "" when it is absent. `name` must be in lower case.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}
