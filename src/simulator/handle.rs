//! Starts and controls a simulator from Rust.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use chrono::{NaiveDate, TimeDelta};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::ledger::Call;
use super::records::{Dossier, Invoice};
use super::rules::{Rule, RuleId};
use super::schedule::Funding;
use super::server;
use super::settings::Settings;
use super::state::{Opco, State};

const MAX_AGE: Duration = Duration::from_hours(100 * 365 * 24);

/// Serves until [`Simulator::stop`] or the end of its runtime. Methods panic on an unknown OPCO id.
#[derive(Clone)]
pub struct Simulator {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    stop: CancellationToken,
}

impl Simulator {
    pub async fn start(listen: SocketAddr) -> std::io::Result<Self> {
        let listener = TcpListener::bind(listen).await?;
        let state = Arc::new(Mutex::new(State::new()));
        let simulator = Self { address: listener.local_addr()?, state, stop: CancellationToken::new() };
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

    /// Panics on an invalid rule.
    pub fn add_rule(&self, rule: Rule) -> RuleId {
        rule.check().expect("a valid rule");
        self.state().rules.add(rule)
    }

    /// Removes the rule and lets the calls that it holds go on.
    pub fn release(&self, rule: RuleId) {
        self.state().rules.remove(rule);
    }

    pub fn release_all(&self) {
        self.state().rules.clear();
    }

    pub fn configure<T>(&self, opco: &str, change: impl FnOnce(&mut Settings) -> T) -> T {
        change(&mut self.state().opco(opco).settings)
    }

    /// Makes `new_key` a key of the same CFA as `old_key`: each sees the records of the other.
    /// The old key keeps working until it is put in [`Settings::refused_keys`].
    pub fn renew_key(&self, opco: &str, old_key: &str, new_key: &str) {
        self.state().opco(opco).keys.renew(old_key, new_key);
    }

    pub fn revoke_tokens(&self, opco: &str) {
        self.state().opco(opco).tokens.revoke();
    }

    /// The timeout applies only to connections opened from now on.
    pub fn close_idle_connections_after(&self, idle: Option<Duration>) {
        self.state().idle_timeout = idle;
    }

    /// The ledger's entries that pass `filter`, in order of arrival.
    pub fn calls(&self, filter: impl Fn(&Call) -> bool) -> Vec<Arc<Call>> {
        self.state().ledger.iter().filter(|call| filter(call)).cloned().collect()
    }

    /// Every POST of paperwork, including those that were refused or dropped.
    pub fn writes(&self) -> Vec<Arc<Call>> {
        self.calls(Call::is_write)
    }

    /// How many GETs the OPCO has had, by path.
    pub fn read_counts(&self, opco: &str) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for call in self.calls(|call| call.opco == opco && call.method == "GET") {
            *counts.entry(call.path.clone()).or_default() += 1;
        }
        counts
    }

    /// Counts the calls whose caller is waiting for a reply, except token requests.
    pub fn in_flight(&self, opco: &str) -> usize {
        self.state().opco(opco).in_flight
    }

    pub fn peak_in_flight(&self, opco: &str) -> usize {
        self.state().opco(opco).peak_in_flight
    }

    pub fn dossiers(&self, opco: &str) -> Vec<Dossier> {
        self.state().opco(opco).records.dossiers.clone()
    }

    pub fn invoices(&self, opco: &str) -> Vec<Invoice> {
        self.state().opco(opco).records.invoices.clone()
    }

    /// Adds records that another simulator held, under their own numbers.
    pub fn restore(&self, opco: &str, dossiers: Vec<Dossier>, invoices: Vec<Invoice>) {
        self.state().opco(opco).records.restore(dossiers, invoices);
    }

    /// Adds dossiers of distinct apprentices, and returns each `numeroInterne`.
    pub fn seed_dossiers(&self, opco: &str, api_key: &str, count: usize) -> Vec<String> {
        let mut state = self.state();
        let Opco { records, settings, .. } = state.opco(opco);
        (0..count).map(|_| records.seed_dossier(api_key, settings)).collect()
    }

    /// Returns each `numeroInterneFacture`.
    pub fn seed_invoices(&self, opco: &str, api_key: &str, count: usize) -> Vec<String> {
        let mut state = self.state();
        let records = &mut state.opco(opco).records;
        (0..count).map(|_| records.seed_invoice(api_key)).collect()
    }

    /// Adds a dossier in the state `etat`, created and last modified `age` ago. The cerfa is not validated.
    pub fn add_past_dossier(
        &self,
        opco: &str,
        api_key: &str,
        cerfa: &Value,
        etat: &str,
        age: Duration,
    ) -> anyhow::Result<Dossier> {
        anyhow::ensure!(cerfa["apprenti"].is_object(), "cerfa.apprenti is required");
        let (cerfa, age) = (serde_json::value::to_raw_value(cerfa)?, checked_age(age)?);
        let mut state = self.state();
        let Opco { records, settings, .. } = state.opco(opco);
        Ok(records.add_past_dossier(api_key, cerfa, etat, age, settings).clone())
    }

    /// Adds an invoice in the state `etat`, created `age` ago. Without a `numero`, it has no reference.
    /// A paid one (`REGLE`) gets a transfer reference and a payment date.
    pub fn add_past_invoice(
        &self,
        opco: &str,
        api_key: &str,
        facture: &Value,
        etat: &str,
        age: Duration,
    ) -> anyhow::Result<Invoice> {
        anyhow::ensure!(facture.is_object(), "facture must be an object");
        let age = checked_age(age)?;
        let mut state = self.state();
        let Opco { records, settings, .. } = state.opco(opco);
        Ok(records.add_past_invoice(api_key, facture, etat, age, settings).clone())
    }

    /// Merges `changes` into a [`Dossier`], as in `{"etat": "ENGAGE", "cerfa": {"apprenti": {"nom": "X"}}}`.
    /// It counts as modified now, unless `changes` sets `modified`.
    pub fn change_dossier(&self, opco: &str, numero: &str, changes: Value) -> anyhow::Result<()> {
        self.with_dossier(opco, numero, |dossier, settings| {
            *dossier = merged(&Dossier { modified: settings.now(), ..dossier.clone() }, changes)?;
            Ok(())
        })?
    }

    /// Gives a dossier the state `ENGAGE`, a schedule, and a DECA number if it has none. Returns the dossier.
    pub fn engage(&self, opco: &str, numero: &str, funding: Funding) -> anyhow::Result<Dossier> {
        self.with_dossier(opco, numero, |dossier, settings| {
            dossier.engage(funding, settings).map(|()| dossier.clone())
        })?
    }

    /// Gives a dossier the state `REFUSE`, with `comment` as its `commentaireEtat`.
    pub fn refuse(&self, opco: &str, numero: &str, comment: &str) -> anyhow::Result<()> {
        self.with_dossier(opco, numero, |dossier, settings| dossier.refuse(comment, settings))
    }

    /// Ends a contract on the OPCO's current date, as if its employer had told the OPCO.
    pub fn terminate(&self, opco: &str, numero: &str) -> anyhow::Result<()> {
        self.with_dossier(opco, numero, |dossier, settings| dossier.terminate(None, settings))
    }

    /// Pays an invoice. A dossier whose instalments are then all paid becomes `SOLDE`.
    pub fn pay(&self, opco: &str, numero: &str) -> anyhow::Result<()> {
        let mut state = self.state();
        let Opco { records, settings, .. } = state.opco(opco);
        records.pay(numero, settings)
    }

    /// Moves the OPCO's clock by whole days, either way, to this UTC date.
    pub fn set_date(&self, opco: &str, date: NaiveDate) -> anyhow::Result<()> {
        self.configure(opco, |settings| {
            let offset =
                i64::from(settings.clock_offset_seconds) + (date - settings.now().date_naive()).num_seconds();
            settings.clock_offset_seconds = offset.try_into().context("the date is over 68 years away")?;
            Ok(())
        })
    }

    fn with_dossier<T>(
        &self,
        opco: &str,
        numero: &str,
        change: impl FnOnce(&mut Dossier, &Settings) -> T,
    ) -> anyhow::Result<T> {
        let mut state = self.state();
        let Opco { records, settings, .. } = state.opco(opco);
        let dossier = records.dossier_mut(numero).with_context(|| format!("no dossier {numero}"))?;
        Ok(change(dossier, settings))
    }

    /// Merges `changes` into an [`Invoice`], as in `{"etat": "REGLE"}`.
    pub fn change_invoice(&self, opco: &str, numero: &str, changes: Value) -> anyhow::Result<()> {
        let mut state = self.state();
        let invoice = state.opco(opco).records.invoice_mut(numero);
        let invoice = invoice.with_context(|| format!("no invoice {numero}"))?;
        *invoice = merged(invoice, changes)?;
        Ok(())
    }

    /// Gives a DECA number to every dossier that lacks one.
    pub fn assign_deca_numbers(&self, opco: &str) {
        let mut state = self.state();
        let Opco { records, settings, .. } = state.opco(opco);
        records.assign_deca_numbers(settings);
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// Bounds an age, so that subtracting it from the current time cannot overflow.
fn checked_age(age: Duration) -> anyhow::Result<TimeDelta> {
    anyhow::ensure!(age <= MAX_AGE, "age is at most 36,500 days");
    Ok(TimeDelta::from_std(age)?)
}

/// Returns `old` with `changes` applied. Objects merge key by key; any other value replaces the old one.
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
