//! Starts and steers a simulator from Rust.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::ledger::Call;
use super::records::{Dossier, Invoice};
use super::rules::{Rule, RuleId};
use super::server;
use super::settings::Settings;
use super::world::{Opco, World};

/// Serves until [`Simulator::stop`] or the end of its runtime. Methods panic on an unknown OPCO id.
#[derive(Clone)]
pub struct Simulator {
    address: SocketAddr,
    world: Arc<Mutex<World>>,
    stop: CancellationToken,
}

impl Simulator {
    pub async fn start(listen: SocketAddr) -> std::io::Result<Self> {
        let listener = TcpListener::bind(listen).await?;
        let world = Arc::new(Mutex::new(World::new()));
        let simulator = Self { address: listener.local_addr()?, world, stop: CancellationToken::new() };
        tokio::spawn(
            simulator.stop.clone().run_until_cancelled_owned(server::serve(listener, simulator.clone())),
        );
        Ok(simulator)
    }

    /// Closes the listener and every connection. The ledger stays readable.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn base_url(&self, opco: &str) -> String {
        format!("{}/{opco}", self.url())
    }

    pub fn token_url(&self, opco: &str) -> String {
        format!("{}/token", self.base_url(opco))
    }

    /// Panics on a rule that cannot be played.
    pub fn add_rule(&self, rule: Rule) -> RuleId {
        rule.check().expect("a valid rule");
        self.world().rules.add(rule)
    }

    /// Removes the rule and lets the calls that it holds go on.
    pub fn release(&self, rule: RuleId) {
        self.world().rules.remove(rule);
    }

    pub fn release_all(&self) {
        self.world().rules.clear();
    }

    pub fn configure<T>(&self, opco: &str, change: impl FnOnce(&mut Settings) -> T) -> T {
        change(&mut self.world().opco(opco).settings)
    }

    pub fn revoke_tokens(&self, opco: &str) {
        self.world().opco(opco).tokens.revoke();
    }

    /// Applies to connections opened from now on.
    pub fn close_idle_connections_after(&self, idle: Option<Duration>) {
        self.world().idle_timeout = idle;
    }

    /// The ledger's entries that pass `filter`, in order of arrival.
    pub fn calls(&self, filter: impl Fn(&Call) -> bool) -> Vec<Arc<Call>> {
        self.world().ledger.iter().filter(|call| filter(call)).cloned().collect()
    }

    /// Every POST of paperwork, whatever came of it.
    pub fn writes(&self) -> Vec<Arc<Call>> {
        self.calls(Call::is_write)
    }

    /// Token requests aside.
    pub fn in_flight(&self, opco: &str) -> usize {
        self.world().opco(opco).in_flight
    }

    pub fn peak_in_flight(&self, opco: &str) -> usize {
        self.world().opco(opco).peak_in_flight
    }

    pub fn dossiers(&self, opco: &str) -> Vec<Dossier> {
        self.world().opco(opco).records.dossiers.clone()
    }

    pub fn invoices(&self, opco: &str) -> Vec<Invoice> {
        self.world().opco(opco).records.invoices.clone()
    }

    /// Adds records that another simulator held, under their own numbers.
    pub fn restore(&self, opco: &str, dossiers: Vec<Dossier>, invoices: Vec<Invoice>) {
        self.world().opco(opco).records.restore(dossiers, invoices);
    }

    /// Adds dossiers of distinct apprentices, and returns each `numeroInterne`.
    pub fn seed_dossiers(&self, opco: &str, api_key: &str, count: usize) -> Vec<String> {
        let mut world = self.world();
        let Opco { records, settings, .. } = world.opco(opco);
        (0..count).map(|_| records.seed_dossier(api_key, settings)).collect()
    }

    /// Returns each `numeroInterneFacture`.
    pub fn seed_invoices(&self, opco: &str, api_key: &str, count: usize) -> Vec<String> {
        let mut world = self.world();
        let records = &mut world.opco(opco).records;
        (0..count).map(|_| records.seed_invoice(api_key)).collect()
    }

    /// Merges `changes` into a [`Dossier`], as in `{"etat": "ENGAGE", "cerfa": {"apprenti": {"nom": "X"}}}`.
    /// It counts as modified now, unless `changes` sets `modified`.
    pub fn change_dossier(&self, opco: &str, numero: &str, changes: Value) -> anyhow::Result<()> {
        let mut world = self.world();
        let Opco { records, settings, .. } = world.opco(opco);
        let dossier = records.dossier_mut(numero).with_context(|| format!("no dossier {numero}"))?;
        *dossier = merged(&Dossier { modified: settings.now(), ..dossier.clone() }, changes)?;
        Ok(())
    }

    /// Merges `changes` into an [`Invoice`], as in `{"etat": "REGLE"}`.
    pub fn change_invoice(&self, opco: &str, numero: &str, changes: Value) -> anyhow::Result<()> {
        let mut world = self.world();
        let mut invoices = world.opco(opco).records.invoices.iter_mut();
        let invoice = invoices.find(|invoice| invoice.numero_interne_facture == numero);
        let invoice = invoice.with_context(|| format!("no invoice {numero}"))?;
        *invoice = merged(invoice, changes)?;
        Ok(())
    }

    /// Gives a DECA number to every dossier that lacks one.
    pub fn assign_deca_numbers(&self, opco: &str) {
        let mut world = self.world();
        let Opco { records, settings, .. } = world.opco(opco);
        records.assign_deca_numbers(settings);
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }
}

/// Objects merge key by key; any other value replaces the old one.
pub(super) fn merged<T: Serialize + DeserializeOwned>(old: &T, changes: Value) -> anyhow::Result<T> {
    fn merge(target: &mut Value, changes: Value) {
        match (target, changes) {
            (Value::Object(target), Value::Object(changes)) => {
                for (key, value) in changes {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
            (target, value) => *target = value,
        }
    }
    let mut value = serde_json::to_value(old)?;
    merge(&mut value, changes);
    Ok(serde_path_to_error::deserialize(value)?)
}
