//! The configured OPCOs, and the direct reads, which need no job but do take a slot.
//!
//! A caller's read of dossiers or invoices is a `request`, which takes its `slots` in turn with other tenants,
//! and is `shared` with equal ones. A list's `pages` come from the register.

mod dossiers;
mod factures;
mod pages;
mod request;
mod shared;
mod slots;

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;

pub(super) use self::shared::{CallerReads, run_expiry};
pub use self::{
    dossiers::DossierQuery,
    factures::FactureQuery,
    pages::{Page, PageQuery},
};
use super::{Relay, Tenant, parse_api_key};
use crate::{
    job::{Call, Detail, FailureCode},
    opco::{Caller, KeyInfo, Opco, Read, ReadError, Status},
    proto,
    refusal::{Code, Refusal},
};

/// How long a direct read may wait for a slot, on top of the call's own timeout.
const SLOT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Opcos {
    relay: Arc<Relay>,
}

impl Opcos {
    pub(super) fn new(relay: Arc<Relay>) -> Self {
        Self { relay }
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.relay.opcos.keys().map(String::as_str)
    }

    pub fn list(&self) -> Vec<proto::Opco> {
        let describe = |opco: &Arc<Opco>| proto::Opco {
            id: opco.id().to_owned(),
            calls: Call::iter()
                .filter(|&call| opco.offers(call))
                .map(|call| <&str>::from(call).into())
                .collect(),
            reads: Read::iter()
                .filter(|&read| opco.offers_read(read))
                .map(|read| <&str>::from(read).into())
                .collect(),
        };
        self.relay.opcos.values().map(describe).collect()
    }

    /// The configured spelling of the id that a caller gave.
    pub fn id(&self, given: &str) -> Result<&str, Refusal> {
        Ok(self.relay.opco(given)?.0.id())
    }

    pub async fn status(&self, tenant: &Tenant, opco_id: &str) -> Result<Status, Refusal> {
        let (opco, lane) = self.relay.opco(opco_id)?;
        let caller = Caller { api_key: &tenant.api_key, slots: &**lane };
        read_directly(opco, opco.status(&caller)).await
    }

    /// Asks until when `key` is valid for the CFA with this SIREN.
    pub async fn key_info(
        &self,
        tenant: &Tenant,
        opco_id: &str,
        siren: &str,
        key: &str,
    ) -> Result<KeyInfo, Refusal> {
        let (opco, lane) = self.relay.opco(opco_id)?;
        let siren = String::from_iter(siren.chars().filter(|&c| !c.is_whitespace() && c != '.'));
        let mut faults = Vec::new();
        if !(9..=14).contains(&siren.chars().count()) {
            faults.push(Detail::new("siren", "must have 9 to 14 characters"));
        }
        let key =
            parse_api_key(key.as_bytes()).inspect_err(|fault| faults.push(Detail::new("XAPIKEY", *fault)));
        let (Ok(key), true) = (key, faults.is_empty()) else {
            return Err(Refusal::faults(Code::Invalid, faults));
        };
        let caller = Caller { api_key: &tenant.api_key, slots: &**lane };
        read_directly(opco, opco.cfa_key_info(&caller, &siren, &key)).await
    }
}

async fn read_directly<T>(
    opco: &Opco,
    read: impl Future<Output = Result<T, ReadError>>,
) -> Result<T, Refusal> {
    let answer = tokio::time::timeout(opco.settings().timeout + SLOT_TIMEOUT, read).await;
    answer.map_err(|_| too_busy())?.map_err(|error| refusal_for(&error))
}

fn too_busy() -> Refusal {
    Refusal::unavailable("The OPCO's lane is too busy. Try again.")
}

fn refusal_for(error: &ReadError) -> Refusal {
    let refusal = |code| Refusal::new(code, error.to_string());
    match error {
        ReadError::Unsupported => refusal(Code::NotSupported),
        ReadError::Throttled { retry_after } => {
            Refusal { retry_after: *retry_after, ..refusal(Code::Unavailable) }
        }
        ReadError::Token(_) | ReadError::Page(_) => refusal(Code::OpcoError),
        ReadError::Unauthorized(failure)
        | ReadError::Refused(failure)
        | ReadError::Unavailable(failure)
        | ReadError::Invalid(failure) => {
            let is_forbidden = failure.code() == FailureCode::OpcoForbidden;
            let code = if is_forbidden { Code::OpcoForbidden } else { Code::OpcoError };
            Refusal { details: failure.details.clone(), ..refusal(code) }
        }
    }
}
