//! What a replica is started with.

use std::collections::BTreeMap;
use std::process::Command;

use opco_relay::simulator::{CLIENT_ID, CLIENT_SECRET, Simulator};
use serde::Serialize;
use serde_json::{Value, json};

use super::App;

/// The OPCO of a test that names none.
pub const OPCO: &str = "opco-ep";
pub const ADMIN_TOKEN: &str = "admin-token-of-the-tests-0123456789";
pub const KEYS_VARIABLE: &str = "OPCO_RELAY_ENCRYPTION_KEYS";
pub const ENCRYPTION_KEY: &str = "c2VhbGluZyBrZXkgZm9yIHRoZSB0ZXN0cyBhbG9uZS4=";

/// The product's defaults, but for free ports, an admin token and a rate limit that holds no test up.
#[derive(Clone)]
pub struct Setup {
    pub(super) opcos: Vec<&'static str>,
    pub(super) replicas: usize,
    pub(super) private_postgres: bool,
    pub(super) role: Option<&'static str>,
    keys: BTreeMap<String, Value>,
    opco_keys: BTreeMap<String, Value>,
    toml: String,
    env: BTreeMap<String, Option<String>>,
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}

impl Setup {
    pub fn new() -> Self {
        let bare = Self {
            opcos: vec![OPCO],
            replicas: 1,
            private_postgres: false,
            role: None,
            keys: BTreeMap::new(),
            opco_keys: BTreeMap::new(),
            toml: String::new(),
            env: BTreeMap::new(),
        };
        bare.set("grpc_listen", "127.0.0.1:0")
            .set("http_listen", "127.0.0.1:0")
            .set("admin_listen", "127.0.0.1:0")
            .set("admin_token", ADMIN_TOKEN)
            .set_opcos("client_id", CLIENT_ID)
            .set_opcos("client_secret", CLIENT_SECRET)
            .set_opcos("rate_per_second", 100_000)
            .env(KEYS_VARIABLE, ENCRYPTION_KEY)
            .env("NO_PROXY", "*")
    }

    pub async fn start(self) -> App {
        App::with(self).await
    }

    /// A [`Cfa`](super::Cfa) calls the first of these OPCOs, unless told otherwise.
    pub fn opcos(self, opcos: impl IntoIterator<Item = &'static str>) -> Self {
        Self { opcos: opcos.into_iter().collect(), ..self }
    }

    /// How many replicas to start with; may be 0.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// For a test that stops PostgreSQL or reads its files.
    pub fn private_postgres(self) -> Self {
        Self { private_postgres: true, ..self }
    }

    pub fn role(self, role: &'static str) -> Self {
        Self { role: Some(role), ..self }
    }

    /// Sets a dotted key, such as `jobs.lease`, `redis_url` or `opcos.akto.timeout`, to a scalar or a
    /// list. `()` leaves the key out.
    pub fn set(mut self, key: &str, value: impl Serialize) -> Self {
        self.keys.insert(key.into(), json!(value));
        self
    }

    /// Sets a key of every OPCO, such as `concurrency`.
    pub fn set_opcos(mut self, key: &str, value: impl Serialize) -> Self {
        self.opco_keys.insert(key.into(), json!(value));
        self
    }

    /// Appends to the file. TOML refuses a `[table]` of which a key was also `set`.
    pub fn toml(self, text: &str) -> Self {
        Self { toml: format!("{}{text}\n", self.toml), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.insert(name.into(), None);
        self
    }

    pub(super) fn config(&self, database_url: &str, redis_url: &str, sim: &Simulator) -> String {
        let mut keys = BTreeMap::from([
            ("database_url".to_owned(), json!(database_url)),
            ("redis_url".to_owned(), json!(redis_url)),
        ]);
        for opco in &self.opcos {
            keys.insert(format!("opcos.{opco}.base_url"), json!(sim.base_url(opco)));
            keys.insert(format!("opcos.{opco}.token_url"), json!(sim.token_url(opco)));
            keys.extend(
                self.opco_keys.iter().map(|(key, value)| (format!("opcos.{opco}.{key}"), value.clone())),
            );
        }
        keys.extend(self.keys.clone());
        // JSON's scalars and lists are TOML's too.
        let lines = keys
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| format!("{key} = {value}\n"));
        lines.chain([self.toml.clone()]).collect()
    }

    pub(super) fn apply_env<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("OPCO_RELAY_"))
        {
            command.env_remove(name);
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}
