//! The `[opcos.<id>]` table of the configuration.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use http::{HeaderMap, HeaderValue, header};
use serde::Deserialize;
use url::Url;

use super::{profile::TokenAuth, transport::is_loopback};
use crate::secret::Secret;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Calls go to `<base_url>/v1/dossiers` and so on.
    pub base_url: Url,
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Secret,
    #[serde(default = "default_rate")]
    pub rate_per_second: f64,
    #[serde(default = "default_concurrency")]
    pub concurrency: u32,
    /// For a whole call, from connecting to the reply's last byte.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
    /// Send a dossier or a facture again when nothing tells whether it arrived.
    #[serde(default)]
    pub resend_when_unknown: bool,

    /// The built-in profile to start from, when it is not the id's own.
    pub profile: Option<String>,
    pub calls: Option<Names>,
    pub reads: Option<Names>,
    pub token_auth: Option<TokenAuth>,
    /// The OAuth2 scope. An empty string asks for none.
    pub scope: Option<String>,
    pub dpop: Option<bool>,
    /// Send a token as `Bearer` even if its type is `DPoP`.
    #[serde(default)]
    pub always_bearer: bool,

    /// The `EDITEUR`, `LOGICIEL` and `VERSION` headers.
    pub editeur: Option<String>,
    pub logiciel: Option<String>,
    pub version: Option<String>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
}

fn default_rate() -> f64 {
    10.0
}

fn default_concurrency() -> u32 {
    16
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

/// A list of names, or one comma-separated string, which is all that an environment variable can hold.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a list of names, or names separated by commas")]
pub enum Names {
    List(Vec<String>),
    Text(String),
}

impl Names {
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        let texts = match self {
            Self::List(texts) => texts.as_slice(),
            Self::Text(text) => std::slice::from_ref(text),
        };
        texts.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|name| !name.is_empty())
    }
}

impl Settings {
    pub(super) fn check(&self, id: &str) -> anyhow::Result<()> {
        ensure!(
            !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
            "opcos.{id}: an id goes into URLs, so it may hold only letters, digits, `-` and `_`"
        );
        ensure!(
            !["webhooks", "feeds"].contains(&id),
            "opcos.{id}: this id would clash with the /{id} routes"
        );
        for (key, url) in [("base_url", &self.base_url), ("token_url", &self.token_url)] {
            ensure!(
                url.username().is_empty() && url.password().is_none(),
                "opcos.{id}.{key}: must hold no user name or password; use client_id and client_secret"
            );
            ensure!(
                url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)),
                "opcos.{id}.{key}: must start with https:// (http:// is for loopback only), got {}",
                &url[..url::Position::AfterPath]
            );
        }
        ensure!(
            self.base_url.query().is_none() && self.base_url.fragment().is_none(),
            "opcos.{id}.base_url: must hold no `?` or `#`, since paths are added to it"
        );
        ensure!(
            !["/v1", "/v2"].iter().any(|version| self
                .base_url
                .path()
                .trim_end_matches('/')
                .ends_with(version)),
            "opcos.{id}.base_url: must stop before /v1 or /v2, which each call adds"
        );
        ensure!(!self.client_id.trim().is_empty(), "opcos.{id}.client_id: must not be empty");
        ensure!(
            !self.client_secret.expose().trim().is_empty(),
            "opcos.{id}.client_secret: must not be empty"
        );
        ensure!(
            self.rate_per_second.is_finite() && self.rate_per_second > 0.0,
            "opcos.{id}.rate_per_second: must be a number above 0, got {}",
            self.rate_per_second
        );
        ensure!(self.concurrency > 0, "opcos.{id}.concurrency: must be at least 1");
        ensure!(
            !self.timeout.is_zero() && self.timeout <= LONGEST_TIMEOUT,
            "opcos.{id}.timeout: must be above 0 and at most {}, got {}",
            humantime::format_duration(LONGEST_TIMEOUT),
            humantime::format_duration(self.timeout)
        );
        Ok(())
    }

    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}{path}", self.base_url.path().trim_end_matches('/')));
        url
    }

    pub(super) fn headers(&self, id: &str) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        for (key, given, default) in [
            ("editeur", &self.editeur, env!("CARGO_PKG_NAME")),
            ("logiciel", &self.logiciel, env!("CARGO_PKG_NAME")),
            ("version", &self.version, env!("CARGO_PKG_VERSION")),
        ] {
            let text = given.as_deref().unwrap_or(default).trim();
            // HTTP gives bytes past ASCII no encoding, and servers may refuse them.
            let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii() && !text.is_empty());
            let fault = || format!("opcos.{id}.{key}: must be ASCII text, with no accents, got {text:?}");
            headers.insert(key, value.with_context(fault)?);
        }
        Ok(headers)
    }
}
