//! The settings of one simulated OPCO.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::dialect::PageShape;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// Every call gets a 503. The token server, a separate service, stays up.
    pub outage: bool,
    /// Every call gets an HTML page with this status, from a proxy in front of the API.
    pub maintenance_page: Option<u16>,
    pub broken_route: Option<BrokenRoute>,
    /// The calls that each CFA key may make in a second. Further ones get a 429.
    pub key_quota: Option<u32>,
    #[serde(with = "humantime_serde")]
    pub token_lifetime: Duration,
    /// The token server refuses the client's credentials.
    pub refuse_client: bool,
    /// A DPoP proof must carry this nonce. The token server sends it when it refuses a proof without it.
    pub dpop_nonce: Option<String>,
    /// What an OPCO whose token server wants a proof makes of it afterwards.
    pub dpop_mode: DpopMode,
    /// As `dpop_nonce`, for the proofs of calls to the API.
    pub dpop_api_nonce: Option<String>,
    /// CFA keys that are refused. The error message contains the key.
    pub refused_keys: Vec<String>,
    /// When each of these CFA keys starts to be refused, by the OPCO's clock.
    pub key_expiries: BTreeMap<String, DateTime<Utc>>,
    /// The status for a refused or expired key: 403 or 401.
    pub refused_key_status: u16,
    /// New dossiers get no DECA number until one is assigned.
    pub withhold_deca: bool,
    /// An invoice gets a 400 if a line does not fit its dossier's numbers and schedule.
    pub check_schedule: bool,
    /// A payment leaves the invoice without a transfer reference.
    pub withhold_transfer_reference: bool,
    /// A terminated dossier's state is `RUTPURE`, as the published enum spells it.
    pub misspell_rupture: bool,
    /// Each `numeroInterne` here stays in the list of states, but any read that asks for it gets a 403.
    pub forbidden_dossiers: Vec<String>,
    /// How long a new dossier or invoice stays out of the reads.
    #[serde(with = "humantime_serde")]
    pub read_lag: Duration,
    pub page_size: usize,
    /// Overrides the OPCO's own page shape.
    pub page_shape: Option<PageShape>,
    /// Lists return their first page, whichever page is asked for.
    pub ignore_page_number: bool,
    /// How far ahead the OPCO's clock is; negative for behind.
    pub clock_offset_seconds: i32,
    /// Reads show people's names in upper-case ASCII.
    pub fold_names: bool,
    /// Reads cut people's names to this many characters.
    pub max_name_length: Option<usize>,
    pub nir: NirDisplay,
    /// Reads show each date-time of a cerfa as midnight of its UTC day.
    pub utc_days: bool,
    /// A dossier or an invoice gets a 400 if the OPCO already holds a live one with the same identity.
    pub refuse_duplicates: bool,
    /// Replies are compressed, whatever the request's `Accept-Encoding`.
    pub gzip: bool,
    /// Replies are in ISO-8859-1, and their `Content-Type` says so.
    pub latin1: bool,
}

/// A path whose calls a proxy answers with an error page, while the rest of the API works.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct BrokenRoute {
    pub path: String,
    pub status: u16,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum DpopMode {
    /// Tokens are of type `Bearer`.
    Unbound,
    /// Tokens are of type `DPoP`, and each call needs that scheme and a proof by the same key.
    Enforced,
    /// Tokens are of type `DPoP`, but the API knows only the `Bearer` scheme.
    Ignored,
}

/// How reads show a NIR.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NirDisplay {
    Whole,
    /// Asterisks replace all but the first five characters.
    Masked,
    Omitted,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            outage: false,
            maintenance_page: None,
            broken_route: None,
            key_quota: None,
            token_lifetime: Duration::from_secs(3600),
            refuse_client: false,
            dpop_nonce: None,
            dpop_mode: DpopMode::Unbound,
            dpop_api_nonce: None,
            refused_keys: Vec::new(),
            key_expiries: BTreeMap::new(),
            refused_key_status: 403,
            withhold_deca: false,
            check_schedule: false,
            withhold_transfer_reference: false,
            misspell_rupture: false,
            forbidden_dossiers: Vec::new(),
            read_lag: Duration::ZERO,
            page_size: 100,
            page_shape: None,
            ignore_page_number: false,
            clock_offset_seconds: 0,
            fold_names: false,
            max_name_length: None,
            nir: NirDisplay::Whole,
            utc_days: false,
            refuse_duplicates: false,
            gzip: false,
            latin1: false,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let is_status = |status| (200..600).contains(&status);
        anyhow::ensure!(self.maintenance_page.is_none_or(is_status), "maintenancePage is 200 to 599");
        if let Some(route) = &self.broken_route {
            anyhow::ensure!(route.path.starts_with('/'), "brokenRoute.path starts with /");
            anyhow::ensure!(is_status(route.status), "brokenRoute.status is 200 to 599");
        }
        anyhow::ensure!(matches!(self.refused_key_status, 401 | 403), "refusedKeyStatus is 401 or 403");
        Ok(())
    }

    pub(super) fn refuses_key(&self, key: &str) -> bool {
        self.refused_keys.iter().any(|refused| refused == key)
            || self.key_expiries.get(key).is_some_and(|expiry| *expiry <= self.now())
    }

    pub(super) fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::seconds(self.clock_offset_seconds.into())
    }
}
