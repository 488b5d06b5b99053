//! Runs `opco-relay serve` as a child process, on private stores and a simulated OPCO.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Process, write_private};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Listeners {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub admin: SocketAddr,
}

/// The configuration of one service process.
pub struct Setup {
    pub database_url: String,
    pub redis_url: String,
    pub listeners: Listeners,
    pub admin_token: String,
    pub encryption_key: String,
    /// Each OPCO is simulated at `<opcos_url>/<id>`.
    pub opcos_url: String,
    pub opco_ids: Vec<&'static str>,
    /// Lines of TOML added to each OPCO's table.
    pub opco_settings: String,
    pub environment: Vec<(String, String)>,
}

impl Setup {
    /// Writes `dir/opco-relay.toml`, and returns once the service is ready. It logs to `dir/service.log`.
    pub async fn serve(&self, binary: &Path, dir: &Path) -> Result<Process> {
        let config = dir.join("opco-relay.toml");
        write_private(&config, &self.config())?;
        let mut service = Process::spawn(binary, &dir.join("service.log"), Signal::SIGKILL, |command| {
            // These variables would override the file, and the user's may name real stores and real OPCOs.
            for (name, _) in std::env::vars_os() {
                if name.to_string_lossy().starts_with("OPCO_RELAY_") {
                    command.env_remove(name);
                }
            }
            command.env("OPCO_RELAY_ENCRYPTION_KEYS", &self.encryption_key);
            command.envs(self.environment.iter().cloned()).args(["serve", "--config"]).arg(&config)
        })?;
        let is_ready =
            |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|event| event["message"] == "ready");
        service.logged(is_ready).await.context("the service did not start")?;
        Ok(service)
    }

    fn config(&self) -> String {
        let Self { database_url, redis_url, admin_token, opcos_url, opco_settings, .. } = self;
        let Listeners { grpc, http, admin } = self.listeners;
        let head = format!(
            r#"# Written anew at each start.
database_url = "{database_url}"
redis_url = "{redis_url}"
grpc_listen = "{grpc}"
http_listen = "{http}"
admin_listen = "{admin}"
admin_token = "{admin_token}"

[webhooks]
allow_private_targets = true
"#
        );
        let opcos = self.opco_ids.iter().map(|id| {
            format!(
                r#"
[opcos.{id}]
base_url = "{opcos_url}/{id}"
token_url = "{opcos_url}/{id}/token"
client_id = "simulator"
client_secret = "simulator-secret"
{opco_settings}"#
            )
        });
        std::iter::once(head).chain(opcos).collect()
    }
}

/// A random sealing key, in base64.
pub fn new_key() -> String {
    base64_simd::STANDARD.encode_to_string(rand::random::<[u8; 32]>())
}
