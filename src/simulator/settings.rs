//! How one OPCO behaves until told otherwise.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::dialect::PageShape;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// Every call gets a 503. The token server, a separate service, stays up.
    pub outage: bool,
    #[serde(with = "humantime_serde")]
    pub token_lifetime: Duration,
    /// The token server refuses the client's credentials.
    pub refuse_client: bool,
    /// A DPoP proof must carry this nonce, which the token server's refusal gives.
    pub dpop_nonce: Option<String>,
    /// CFA keys that get a 403, whose text repeats the key.
    pub refused_keys: Vec<String>,
    /// New dossiers get no DECA number until one is assigned.
    pub withhold_deca: bool,
    /// How long a new dossier or invoice stays out of the reads.
    #[serde(with = "humantime_serde")]
    pub read_lag: Duration,
    pub page_size: usize,
    /// Replaces the OPCO's own shape.
    pub page_shape: Option<PageShape>,
    /// Every page is the first.
    pub ignore_page_number: bool,
    /// How far ahead the OPCO's clock is; negative for behind.
    pub clock_offset_seconds: i32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            outage: false,
            token_lifetime: Duration::from_secs(3600),
            refuse_client: false,
            dpop_nonce: None,
            refused_keys: Vec::new(),
            withhold_deca: false,
            read_lag: Duration::ZERO,
            page_size: 100,
            page_shape: None,
            ignore_page_number: false,
            clock_offset_seconds: 0,
        }
    }
}

impl Settings {
    pub(super) fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::seconds(self.clock_offset_seconds.into())
    }
}
