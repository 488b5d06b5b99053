//! The register: one entry for each piece of paperwork that a tenant has at an OPCO.
//!
//! Deliveries write it, and every read of dossiers or invoices fills it through [`Listed`]. `scan` is
//! the one rule for a complete list, `reader` and `listing` let a tenant's jobs and callers share their
//! reads, and `obstacles` says which entries keep a step from being sent. The worker's `check` and `look_up`
//! decide from it.

mod listing;
mod obstacles;
mod reader;
mod scan;

use serde_json::json;

pub use self::{
    listing::{Listing, share_listing},
    obstacles::{Check, Obstacle},
    reader::{ReadStop, Reader},
    scan::{PageScan, Progress, ROWS_PER_STATEMENT},
};
use super::store::{NewEntry, Reading, Record, Store};
use crate::{
    job::{CallBody, Job, Time},
    opco::{Dossier, DossierState, InvoiceState, Row},
    paperwork::{self, Contract, InvoiceSummary, fields::Fields},
};

/// The `[register]` settings.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegisterSettings {
    /// How long an entry is kept once it is neither sent nor read any more.
    #[serde(with = "humantime_serde")]
    pub retention: std::time::Duration,
}

impl Default for RegisterSettings {
    /// Ten years, for which French law has accounts kept.
    fn default() -> Self {
        Self { retention: std::time::Duration::from_hours(3_653 * 24) }
    }
}

/// Added to the rank of a dossier that the OPCO has not begun to examine, since a new one is such.
const RANK_OF_A_NEW_STATE: i32 = 1 << 30;

/// Something that a read gives, as the register takes it.
pub trait Listed: Row {
    /// `position` is its place in the list, where later ones are usually newer.
    fn reading(&self, position: i32) -> Reading;
}

impl Listed for DossierState {
    fn reading(&self, position: i32) -> Reading {
        let mut numbers = json!({ "numeroInterne": self.numero_interne });
        if let Some(number) = &self.numbers.numero_externe {
            numbers["numeroExterne"] = number.as_str().into();
        }
        let (number, etat) = (self.numero_interne.clone(), self.numbers.etat.clone());
        let is_new = etat.as_ref().is_some_and(|etat| etat.eq_ignore_ascii_case("TRANSMIS"));
        let numero_deca = self.numbers.numero_deca.clone();
        let record = Record { number, numbers: numbers.to_string(), etat, invoice: None, numero_deca };
        Reading { record, likeness: None, rank: position + if is_new { RANK_OF_A_NEW_STATE } else { 0 } }
    }
}

impl Listed for Dossier {
    fn reading(&self, position: i32) -> Reading {
        Reading { likeness: Some(Contract::of_json(&self.json).likeness()), ..self.state.reading(position) }
    }
}

impl Listed for InvoiceState {
    fn reading(&self, position: i32) -> Reading {
        let mut numbers = json!({ "numeroInterneFacture": self.numero_interne_facture });
        if let Some(number) = Fields::parse(&self.json).and_then(|row| row.text("numeroInterneDocument")) {
            numbers["numeroInterneDocument"] = number.into();
        }
        let (number, invoice) = (self.numero_interne_facture.clone(), InvoiceSummary::of_row(&self.json));
        let likeness = Some(invoice.likeness());
        let record = Record {
            number,
            numbers: numbers.to_string(),
            etat: self.etat.clone(),
            invoice: Some(invoice),
            numero_deca: None,
        };
        Reading { record, likeness, rank: position }
    }
}

/// The entries of what the job's present step delivered with the prepared `body`, by a call that left no
/// earlier than `sent_at`. The first is the step's own.
pub fn entries_of(store: &Store, job: &Job, body: &CallBody, result: &str, sent_at: Time) -> Vec<NewEntry> {
    let (delivered, now) = (paperwork::delivered(job, body, result), store.now());
    delivered.into_iter().map(|delivered| store.new_entry(job, delivered, sent_at, now)).collect()
}
