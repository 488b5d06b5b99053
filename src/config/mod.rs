//! The configuration, checked once at start. `opco-relay.example.toml` explains each key.

mod sources;

use std::{collections::BTreeMap, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use crate::{
    job::Policy,
    opco, paperwork,
    secret::{KeyRing, Secret},
    service::{RegisterSettings, Sentinel, StoreUrls},
    serving::{TlsSettings, Tokens},
};

const KEYS_VARIABLE: &str = "OPCO_RELAY_ENCRYPTION_KEYS";
const MIN_TOKEN_BYTES: usize = 16;
/// The longest duration allowed, so that adding a setting to a time cannot overflow.
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub database_url: Secret,
    pub redis_url: Secret,
    pub redis_sentinel: Option<Sentinel>,
    #[serde(default = "loopback::<50051>", deserialize_with = "sources::address")]
    pub grpc_listen: SocketAddr,
    #[serde(default = "loopback::<8080>", deserialize_with = "sources::address")]
    pub http_listen: SocketAddr,
    #[serde(default = "loopback::<9090>", deserialize_with = "sources::address")]
    pub admin_listen: SocketAddr,
    pub tls: Option<TlsSettings>,
    #[serde(default)]
    caller_tokens: Vec<Secret>,
    admin_token: Option<Secret>,
    pub all_tenants_token: Option<Secret>,
    /// Set by the operator to declare that only trusted programs can reach the listeners.
    #[serde(default)]
    trusted_network: bool,
    #[serde(default, with = "humantime_serde")]
    shutdown_grace: Option<Duration>,
    #[serde(default)]
    pub jobs: Policy,
    #[serde(default)]
    pub register: RegisterSettings,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub webhooks: Webhooks,
    #[serde(default)]
    pub opcos: BTreeMap<String, opco::Settings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Webhooks {
    pub allow_private_targets: bool,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub request_bytes: usize,
    /// The memory that the large requests under way in one replica may take together.
    pub request_budget_bytes: usize,
    json_bytes: usize,
    json_depth: usize,
    files: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let paperwork::Limits { json_bytes, json_depth, files } = paperwork::Limits::default();
        Self { request_bytes: 32 << 20, request_budget_bytes: 64 << 20, json_bytes, json_depth, files }
    }
}

impl Limits {
    pub fn paperwork(&self) -> paperwork::Limits {
        paperwork::Limits { json_bytes: self.json_bytes, json_depth: self.json_depth, files: self.files }
    }
}

fn loopback<const PORT: u16>() -> SocketAddr {
    ([127, 0, 0, 1], PORT).into()
}

impl Config {
    /// The environment overrides the file.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let config: Self = sources::read(file)?;
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.opcos.is_empty(), "no OPCO is configured: add a table such as [opcos.opco-ep]");

        let Policy {
            lease,
            settle,
            absent_after,
            attempts,
            retention,
            max_waiting,
            deca_poll,
            deca_patience,
            outage_patience,
            announce_wait_after,
            min_poll_interval,
        } = self.jobs;
        for (key, value, least) in [
            ("jobs.lease", lease, Duration::from_millis(500)),
            ("jobs.settle", settle, Duration::from_millis(10)),
            ("jobs.absent_after", absent_after, Duration::ZERO),
            ("register.retention", self.register.retention, Duration::from_secs(1)),
            ("jobs.retention", retention, Duration::from_secs(1)),
            ("jobs.deca_poll", deca_poll, Duration::from_millis(10)),
            ("jobs.deca_patience", deca_patience, Duration::ZERO),
            ("jobs.outage_patience", outage_patience, Duration::ZERO),
            ("jobs.announce_wait_after", announce_wait_after, Duration::from_secs(1)),
            ("jobs.min_poll_interval", min_poll_interval, Duration::from_secs(1)),
            ("shutdown_grace", self.shutdown_grace(), Duration::ZERO),
        ] {
            let [value_text, least_text] = [value, least].map(humantime::format_duration);
            ensure!(
                (least..=CENTURY).contains(&value),
                "{key}: must be from {least_text} to 100 years, got {value_text}"
            );
        }
        let limits = &self.limits;
        for (key, value, most) in [
            ("jobs.attempts", attempts as usize, 100),
            ("jobs.max_waiting", max_waiting as usize, u32::MAX as usize),
            ("limits.request_bytes", limits.request_bytes, 256 << 20),
            ("limits.request_budget_bytes", limits.request_budget_bytes, u32::MAX as usize),
            ("limits.json_bytes", limits.json_bytes, 256 << 20),
            ("limits.json_depth", limits.json_depth, 128),
            // With more files, one job's results could exceed the 4 MiB that gRPC clients read by default.
            ("limits.files", limits.files, 50),
        ] {
            ensure!((1..=most).contains(&value), "{key}: must be from 1 to {most}, got {value}");
        }
        self.check_access()
    }

    fn check_access(&self) -> anyhow::Result<()> {
        let callers = self.caller_tokens.iter().map(|token| ("caller_tokens", token));
        let others = [("admin_token", &self.admin_token), ("all_tenants_token", &self.all_tenants_token)];
        let others = others.into_iter().filter_map(|(key, token)| Some((key, token.as_ref()?)));
        let mut keys_by_token = BTreeMap::new();
        for (key, token) in callers.chain(others) {
            let token = token.expose();
            ensure!(
                token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic()),
                "{key}: a token needs at least {MIN_TOKEN_BYTES} ASCII characters and no space; `opco-relay keygen` makes one"
            );
            match *keys_by_token.entry(token).or_insert(key) {
                other if other == key => {}
                "caller_tokens" => bail!("{key}: must not be one of caller_tokens"),
                other => bail!("{key}: must not be the same as {other}"),
            }
        }

        let has_mtls = self.tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some());
        let callers = (has_mtls || !self.caller_tokens.is_empty(), "caller_tokens or tls.client_ca_file");
        for (key, address, (is_guarded, remedy)) in [
            ("grpc_listen", self.grpc_listen, callers),
            ("http_listen", self.http_listen, callers),
            ("admin_listen", self.admin_listen, (self.admin_token.is_some(), "admin_token")),
        ] {
            ensure!(
                is_guarded || self.is_private(address),
                "{key}: {address} is not a loopback address. Set {remedy}, or trusted_network = true \
                 if only trusted programs can reach it"
            );
        }
        Ok(())
    }

    fn is_private(&self, address: SocketAddr) -> bool {
        self.trusted_network || address.ip().to_canonical().is_loopback()
    }

    /// How long shutdown waits. The default lets the slowest OPCO call end and be recorded.
    pub fn shutdown_grace(&self) -> Duration {
        let slowest = self.opcos.values().map(|opco| opco.timeout).max().unwrap_or_default();
        self.shutdown_grace.unwrap_or(slowest.saturating_add(Duration::from_secs(5)))
    }

    pub fn store_urls(&self) -> StoreUrls<'_> {
        StoreUrls {
            database: &self.database_url,
            redis: &self.redis_url,
            sentinel: self.redis_sentinel.as_ref(),
        }
    }

    pub fn caller_tokens(&self) -> Tokens {
        match &self.caller_tokens[..] {
            [] => Tokens::NotNeeded,
            tokens => Tokens::OneOf { tokens: tokens.to_vec(), setting: "caller_tokens" },
        }
    }

    pub fn admin_tokens(&self) -> Tokens {
        Tokens::OneOf { tokens: Vec::from_iter(self.admin_token.clone()), setting: "admin_token" }
    }

    pub fn metrics_tokens(&self) -> Tokens {
        if self.is_private(self.admin_listen) { Tokens::NotNeeded } else { self.admin_tokens() }
    }
}

/// Keys come only from the environment, so that a leaked configuration file decrypts nothing.
pub fn key_ring() -> anyhow::Result<KeyRing> {
    let keys = std::env::var(KEYS_VARIABLE).ok().filter(|keys| !keys.trim().is_empty());
    let how = format!(
        "make a key with `export {KEYS_VARIABLE}=$(opco-relay keygen)`, and keep it safe: nothing stored opens without it"
    );
    let keys = keys.with_context(|| format!("{KEYS_VARIABLE} is not set: {how}"))?;
    keys.parse().with_context(|| {
        format!("{KEYS_VARIABLE} must hold base64 keys from `opco-relay keygen`, separated by commas")
    })
}
