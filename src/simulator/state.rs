//! The simulator's mutable state, which is kept behind one lock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::dialect::opco_ids;
use super::keys::Keys;
use super::ledger::Call;
use super::quotas::Quotas;
use super::records::Records;
use super::rules::Rules;
use super::settings::Settings;
use super::tokens::Tokens;

pub struct State {
    pub opcos: HashMap<&'static str, Opco>,
    pub rules: Rules,
    pub ledger: Vec<Arc<Call>>,
    pub idle_timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Opco {
    pub settings: Settings,
    pub tokens: Tokens,
    pub keys: Keys,
    pub quotas: Quotas,
    pub records: Records,
    pub in_flight: usize,
    pub peak_in_flight: usize,
}

impl State {
    pub fn new() -> Self {
        let opcos = opco_ids().map(|id| (id, Opco::default())).collect();
        Self { opcos, rules: Rules::default(), ledger: Vec::new(), idle_timeout: None }
    }

    pub fn opco(&mut self, id: &str) -> &mut Opco {
        self.opcos.get_mut(id).unwrap_or_else(|| panic!("no OPCO is named {id:?}"))
    }
}
