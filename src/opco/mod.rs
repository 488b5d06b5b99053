//! All calls to the OPCOs.
//!
//! Nothing here retries a failed write or waits for a rate limit: the caller decides, from a [`Reply`] or a
//! [`ReadError`]. Every text that comes from an OPCO has its secrets masked before it goes into either.
//! A call is repeated here only to meet a DPoP challenge, which the API makes before it acts on anything.

mod address;
mod body;
mod dpop;
mod error_body;
mod health;
mod mask;
mod page;
mod probe;
mod profile;
mod read;
mod reply;
mod rows;
mod settings;
#[cfg(test)]
mod tests;
mod token;
mod transport;
mod write;

use std::collections::BTreeMap;

use anyhow::Context;
use http::{HeaderMap, HeaderValue};
use strum::IntoEnumIterator;
use url::Url;

pub use self::{
    body::LeaseCheck,
    health::{KeyInfo, Status},
    page::{Cursor, Page},
    probe::{Health, KeyVerdict},
    profile::Read,
    read::{Caller, DOSSIERS_PER_READ, ReadError, SlotSource},
    reply::Reply,
    rows::{Dossier, DossierNumbers, DossierState, InvoiceState, Row},
    settings::Settings,
    token::{Bearer, TokenError},
    transport::retry_after,
};
use self::{mask::Mask, profile::Profile};
use crate::{
    job::{Call, Failure, FailureCode, List},
    paperwork::fields,
    secret::Secret,
};

/// One configured OPCO.
pub struct Opco {
    id: String,
    settings: Settings,
    profile: Profile,
    client: reqwest::Client,
    /// The headers that are the same on every call.
    headers: HeaderMap,
    write_urls: BTreeMap<Call, Url>,
    tokens: token::Tokens,
    health: health::Cache,
    probes: probe::Probes,
}

impl Opco {
    /// Checks the settings, and makes no call.
    pub fn new(id: &str, settings: Settings) -> anyhow::Result<Self> {
        settings.check(id)?;
        let profile = Profile::resolve(id, &settings)?;
        let client_for = |url| {
            transport::client(url, settings.ca_file.as_deref()).with_context(|| match &settings.ca_file {
                Some(file) => format!("opcos.{id}.ca_file: cannot use {}", file.display()),
                None => format!("opcos.{id}: cannot load the system's root certificates; set ca_file"),
            })
        };
        Ok(Self {
            id: id.to_owned(),
            client: client_for(&settings.base_url)?,
            headers: settings.headers(id)?,
            write_urls: Call::iter().map(|call| (call, settings.url(call.spec().path))).collect(),
            tokens: token::Tokens::new(client_for(&settings.token_url)?, &settings, &profile),
            health: health::Cache::default(),
            probes: probe::Probes::default(),
            profile,
            settings,
        })
    }

    /// The ids that have a built-in profile.
    #[cfg(feature = "dev-tools")]
    pub fn built_in_ids() -> impl Iterator<Item = &'static str> {
        profile::built_in_ids()
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn offers(&self, call: Call) -> bool {
        self.profile.calls.contains(&call)
    }

    pub fn offers_read(&self, read: Read) -> bool {
        self.profile.reads.contains(&read)
    }

    /// Whether the OPCO offers every read that is needed to go through this list.
    pub fn can_list(&self, list: List) -> bool {
        match list {
            List::Dossiers => {
                self.offers_read(Read::DossierList)
                    && (self.offers_read(Read::DossierStatesV1) || self.offers_read(Read::DossierStatesV2))
            }
            List::Factures => self.offers_read(Read::InvoiceStates),
        }
    }

    /// The list in which a call's paperwork can be looked for, if this OPCO has it.
    pub fn list_of(&self, call: Call) -> Option<List> {
        call.spec().listed_in.filter(|&list| self.can_list(list))
    }

    /// Whether reads can show that a call whose reply was lost has arrived.
    pub fn can_look_up(&self, call: Call) -> bool {
        let gives_one_dossier = || self.offers_read(Read::DossierV1) || self.offers_read(Read::DossierV2);
        self.list_of(call).is_some() || (call.spec().ends_contract && gives_one_dossier())
    }

    /// A token for the next call. Concurrent callers share one token request.
    pub async fn bearer(&self) -> Result<Bearer, TokenError> {
        self.tokens.bearer().await
    }

    /// A token to replace `refused`, which got a 401.
    pub async fn renew(&self, refused: &Bearer) -> Result<Bearer, TokenError> {
        self.tokens.renew(refused).await
    }

    fn call_headers(&self, api_key: &Secret) -> Result<HeaderMap, Failure> {
        let mut key = HeaderValue::from_str(api_key.expose()).map_err(|_| {
            Failure::new(FailureCode::OpcoForbidden, "The API key holds a character that HTTP cannot carry.")
        })?;
        key.set_sensitive(true);
        let mut headers = self.headers.clone();
        if !key.is_empty() {
            headers.insert(const { http::HeaderName::from_static("x-api-key") }, key);
        }
        Ok(headers)
    }

    fn mask<'a>(&'a self, bearer: &'a Bearer, api_key: &'a Secret) -> Mask<'a> {
        Mask::new([bearer.expose(), api_key.expose(), self.settings.client_secret.expose()])
    }
}
