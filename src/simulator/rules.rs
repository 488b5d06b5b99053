//! Rules make chosen calls slow or faulty. Only the oldest matching rule applies to a call.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dialect;
use super::gateway::Gateway;
use super::ledger::Call;

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct RuleId(u64);

/// A rule's effects come in this order: `store_first`, `delay`, `hold`, `action`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rule {
    opco: Option<String>,
    method: Option<String>,
    /// Without a path, the rule matches every path but `/token`.
    path: Option<String>,
    api_key: Option<String>,
    body_contains: Option<String>,
    query_contains: Option<String>,
    times: Option<u32>,
    probability: Option<f64>,
    seed: u64,
    store_first: bool,
    #[serde(with = "humantime_serde")]
    delay: Duration,
    hold: bool,
    action: Action,
    headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Action {
    /// Handles the call as usual, even if the caller has gone by then.
    #[default]
    Proceed,
    /// Replies with `body`, or else with an error in the OPCO's own shape.
    Answer { status: u16, body: Option<String> },
    /// Replies as this reverse proxy does when its backend closes the connection.
    Gateway(Gateway),
    /// Replies 200 with a filled `errors`, beside the numbers if the paperwork was stored first.
    OkWithErrors,
    /// Replies 200 with only a `message` about maintenance.
    OkWithMaintenanceMessage,
    /// Closes the connection without a reply.
    Drop,
    /// Keeps the connection open and never answers.
    Hang,
}

impl Rule {
    /// Matches every call but token requests.
    pub fn any() -> Self {
        Self::default()
    }

    /// Matches every POST of paperwork.
    pub fn writes() -> Self {
        Self { method: Some("POST".into()), ..Self::any() }
    }

    /// Matches every GET.
    pub fn reads() -> Self {
        Self { method: Some("GET".into()), ..Self::any() }
    }

    pub fn post(path: &str) -> Self {
        Self { path: Some(path.into()), ..Self::writes() }
    }

    pub fn get(path: &str) -> Self {
        Self { path: Some(path.into()), ..Self::reads() }
    }

    pub fn opco(self, id: &str) -> Self {
        Self { opco: Some(id.into()), ..self }
    }

    pub fn api_key(self, key: &str) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    pub fn body_contains(self, text: &str) -> Self {
        Self { body_contains: Some(text.into()), ..self }
    }

    pub fn query_contains(self, text: &str) -> Self {
        Self { query_contains: Some(text.into()), ..self }
    }

    pub fn times(self, times: u32) -> Self {
        Self { times: Some(times), ..self }
    }

    pub fn probability(self, probability: f64, seed: u64) -> Self {
        Self { probability: Some(probability), seed, ..self }
    }

    /// Handles the call as usual before the other effects, so that the paperwork is stored whatever the reply.
    pub fn store_first(self) -> Self {
        Self { store_first: true, ..self }
    }

    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Holds calls until the rule is released.
    pub fn hold(self) -> Self {
        Self { hold: true, ..self }
    }

    /// Answers with an error in the OPCO's own shape.
    pub fn fail(self, status: u16) -> Self {
        Self { action: Action::Answer { status, body: None }, ..self }
    }

    pub fn answer(self, status: u16, body: impl ToString) -> Self {
        Self { action: Action::Answer { status, body: Some(body.to_string()) }, ..self }
    }

    pub fn gateway(self, gateway: Gateway) -> Self {
        Self { action: Action::Gateway(gateway), ..self }
    }

    pub fn ok_with_errors(self) -> Self {
        Self { action: Action::OkWithErrors, ..self }
    }

    pub fn ok_with_maintenance_message(self) -> Self {
        Self { action: Action::OkWithMaintenanceMessage, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    pub fn drop_connection(self) -> Self {
        Self { action: Action::Drop, ..self }
    }

    pub fn hang(self) -> Self {
        Self { action: Action::Hang, ..self }
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        self.opco.as_deref().map(dialect::find).transpose()?;
        anyhow::ensure!(self.path.as_ref().is_none_or(|path| path.starts_with('/')), "path starts with /");
        anyhow::ensure!(self.probability.is_none_or(|p| (0.0..=1.0).contains(&p)), "probability is 0 to 1");
        if let Action::Answer { status, .. } = self.action {
            anyhow::ensure!((200..600).contains(&status), "status is 200 to 599");
        }
        for (name, value) in &self.headers {
            http::HeaderName::try_from(name).with_context(|| format!("header {name:?}"))?;
            http::HeaderValue::try_from(value).with_context(|| format!("header {name:?}"))?;
        }
        Ok(())
    }

    fn matches(&self, call: &Call) -> bool {
        self.times != Some(0)
            && self.opco.as_ref().is_none_or(|opco| opco == call.opco)
            && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&call.method))
            && self.path.as_ref().map_or(!call.is_token_request(), |path| *path == call.path)
            && self.api_key.as_ref().is_none_or(|key| *key == call.api_key)
            && self.body_contains.as_ref().is_none_or(|text| call.body.contains(text))
            && self
                .query_contains
                .as_ref()
                .is_none_or(|text| call.query.values().any(|value| value.contains(text)))
    }
}

/// The effects to apply to one call. The default has none, for a call that matches no rule.
#[derive(Default)]
pub(super) struct Plan {
    pub rule: Option<RuleId>,
    pub store_first: bool,
    pub delay: Duration,
    pub release: Option<CancellationToken>,
    pub action: Action,
    pub headers: BTreeMap<String, String>,
}

struct ActiveRule {
    rule: Rule,
    rng: StdRng,
    /// Dropped with the rule, which releases the calls that the rule holds.
    release: DropGuard,
}

#[derive(Default)]
pub(super) struct Rules {
    active: BTreeMap<RuleId, ActiveRule>,
    added: u64,
}

impl Rules {
    pub fn add(&mut self, rule: Rule) -> RuleId {
        self.added += 1;
        let id = RuleId(self.added);
        let rng = StdRng::seed_from_u64(rule.seed);
        self.active.insert(id, ActiveRule { rule, rng, release: CancellationToken::new().drop_guard() });
        id
    }

    pub fn remove(&mut self, id: RuleId) {
        self.active.remove(&id);
    }

    pub fn clear(&mut self) {
        self.active.clear();
    }

    pub fn plan(&mut self, call: &Call) -> Plan {
        for (id, ActiveRule { rule, rng, release }) in &mut self.active {
            if rule.matches(call) && rule.probability.is_none_or(|chance| rng.random_bool(chance)) {
                rule.times = rule.times.map(|left| left - 1);
                return Plan {
                    rule: Some(*id),
                    store_first: rule.store_first,
                    delay: rule.delay,
                    release: rule.hold.then(|| release.token().clone()),
                    action: rule.action.clone(),
                    headers: rule.headers.clone(),
                };
            }
        }
        Plan::default()
    }
}
