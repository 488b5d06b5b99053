//! Where settings come from: a TOML file, and `OPCO_RELAY_*` variables with `__` between levels.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::Path,
};

use anyhow::{Context, anyhow};
use config::{File, FileFormat, Value};
use serde::{Deserialize, Deserializer, de::Error};

use super::Config;

const PREFIX: &str = "OPCO_RELAY_";
/// Other variables with the prefix belong to the command line, or are Kubernetes' service links.
const PLAIN_KEYS: [&str; 9] = [
    "database_url",
    "redis_url",
    "grpc_listen",
    "http_listen",
    "admin_listen",
    "caller_tokens",
    "admin_token",
    "trusted_network",
    "shutdown_grace",
];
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
    let opco_ids = Vec::from_iter(from_file.get_table("opcos").unwrap_or_default().into_keys());

    for (name, text) in std::env::vars_os() {
        let Some(key) = name.to_str().and_then(|name| key_of(name, &opco_ids)) else { continue };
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
    builder.build()?.try_deserialize().context("the configuration is not valid")
}

fn key_of(variable: &str, opco_ids: &[String]) -> Option<String> {
    let name = variable.strip_prefix(PREFIX)?.to_ascii_lowercase();
    match name.split("__").collect::<Vec<_>>()[..] {
        [key] => PLAIN_KEYS.contains(&key).then(|| key.to_owned()),
        // A variable's name cannot hold the hyphen of `opco-ep`.
        ["opcos", id, key] => {
            let in_file = opco_ids.iter().find(|known| known.replace('-', "_").eq_ignore_ascii_case(id));
            Some(format!("opcos.{}.{key}", in_file.cloned().unwrap_or_else(|| id.replace('_', "-"))))
        }
        ref path => Some(path.join(".")),
    }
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
