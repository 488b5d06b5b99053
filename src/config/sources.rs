//! Where settings come from: a TOML file, and `OPCO_RELAY_*` variables with `__` between levels.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::Path,
};

use anyhow::{Context, anyhow, bail};
use config::{File, FileFormat, Map, Source, Value, ValueKind};
use serde::{Deserialize, Deserializer, de::Error};

use super::Config;

const PREFIX: &str = "OPCO_RELAY_";
const PLAIN_KEYS: [&str; 10] = [
    "database_url",
    "redis_url",
    "grpc_listen",
    "http_listen",
    "admin_listen",
    "caller_tokens",
    "admin_token",
    "all_tenants_token",
    "trusted_network",
    "shutdown_grace",
];
/// Variables with the prefix that are not settings. They include those of the client commands, which
/// may be set in the same shell as the server's.
const OTHER_VARIABLES: [&str; 8] =
    ["encryption_keys", "log", "role", "config", "url", "api_key", "token", "admin_url"];
const LIST_KEYS: [&str; 2] = ["caller_tokens", "redis_sentinel.urls"];

pub fn read(file: Option<&Path>) -> anyhow::Result<Config> {
    let mut builder = config::Config::builder();
    if let Some(file) = file {
        let text =
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        builder = builder.add_source(File::from_str(&text, FileFormat::Toml));
    }
    let from_file = builder.build_cloned().map_err(|error| {
        // The parser quotes the line, which may hold a secret.
        let text = error.to_string();
        let lines = text.lines().filter(|line| {
            !line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|')
        });
        anyhow!("{}: {}", file.unwrap_or(Path::new("")).display(), Vec::from_iter(lines).join(": "))
    })?;
    refuse_fractions(&from_file.collect()?, "")?;
    let opco_ids = Vec::from_iter(from_file.get_table("opcos").unwrap_or_default().into_keys());

    for (name, text) in std::env::vars_os() {
        let Some(key) = key_of(&name.to_string_lossy(), &opco_ids)? else { continue };
        let text = text.into_string().map_err(|_| anyhow!("{} is not UTF-8", name.display()))?;
        let value = match text.trim() {
            // A compose file passes a variable that is not set as an empty one.
            "" => continue,
            list if LIST_KEYS.contains(&key.as_str()) => {
                Value::from(Vec::from_iter(list.split(',').map(str::trim).filter(|item| !item.is_empty())))
            }
            text => Value::from(text),
        };
        builder = builder
            .set_override(key, value)
            .with_context(|| format!("{} names no setting", name.display()))?;
    }
    let config = builder.build()?.try_deserialize();
    config.map_err(|error| anyhow!("the configuration is not valid: {}", explain(&error.to_string())))
}

/// Rewords an error of the `config` crate. It quotes the value that it refuses, which may be a secret
/// in the wrong place, so that value is removed.
fn explain(error: &str) -> String {
    let error = match (error.find("string \""), error.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => format!("{}text{}", &error[..start], &error[end + 1..]),
        _ => error.to_owned(),
    };
    error.replace("expected a duration", "expected a duration with its unit, like \"15s\"")
}

/// The `config` crate would round a fraction, or reformat it: `version = 1.10` would be sent as 1.1.
fn refuse_fractions(table: &Map<String, Value>, path: &str) -> anyhow::Result<()> {
    table.iter().try_for_each(|(key, value)| match &value.kind {
        ValueKind::Table(table) => refuse_fractions(table, &format!("{path}{key}.")),
        ValueKind::Float(_) if key != "rate_per_second" => {
            bail!("{path}{key}: write a whole number, or text in quotes")
        }
        _ => Ok(()),
    })
}

/// The setting that a variable names, or `None` if it is not one. A misspelt name is refused, since it
/// may have been meant to turn on TLS.
fn key_of(variable: &str, opco_ids: &[String]) -> anyhow::Result<Option<String>> {
    let Some(name) = variable.strip_prefix(PREFIX).map(str::to_ascii_lowercase) else { return Ok(None) };
    // Kubernetes sets these for each service whose name starts with opco-relay.
    let is_service_link = name.split('_').any(|word| word == "port") || name.ends_with("service_host");
    Ok(match name.split("__").collect::<Vec<_>>()[..] {
        [key] if PLAIN_KEYS.contains(&key) => Some(key.to_owned()),
        [key] if OTHER_VARIABLES.contains(&key) || key.starts_with("client_") || is_service_link => None,
        [_] => {
            bail!("{variable} names no setting. Two underscores separate levels, as in {PREFIX}JOBS__LEASE")
        }
        // A variable's name cannot hold the hyphen of `opco-ep`.
        ["opcos", id, key] => {
            let in_file = opco_ids.iter().find(|known| known.replace('-', "_").eq_ignore_ascii_case(id));
            Some(format!("opcos.{}.{key}", in_file.cloned().unwrap_or_else(|| id.replace('_', "-"))))
        }
        ref path => Some(path.join(".")),
    })
}

/// Takes `localhost:8080` as well as `127.0.0.1:8080`.
pub fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let address =
        text.trim().to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address.ok_or_else(|| {
        D::Error::custom(format!("expected an address and a port, like 127.0.0.1:8080, got {text:?}"))
    })
}
