//! The dossiers and invoices that one OPCO holds.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::billing::Line;
use super::duplicates::{self, ContractIndex};
use super::schedule::Schedule;
use super::settings::Settings;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dossier {
    pub api_key: String,
    pub numero_interne: String,
    pub numero_externe: String,
    pub numero_deca: Option<String>,
    pub etat: String,
    pub commentaire_etat: Option<String>,
    pub engagement: f64,
    /// Set when the dossier is engaged.
    pub schedule: Option<Schedule>,
    pub date_rupture: Option<DateTime<Utc>>,
    /// The cerfa as it was sent. JSON text takes far less memory than a parsed `Value`.
    pub cerfa: Box<RawValue>,
    /// By the machine's clock.
    pub created: DateTime<Utc>,
    /// By the OPCO's clock.
    pub modified: DateTime<Utc>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Invoice {
    pub api_key: String,
    pub numero_interne_facture: String,
    /// The CFA's own `numero`. When it is empty, reads show a null `referenceFactureCFA`.
    pub numero: String,
    pub etat: String,
    pub montant: f64,
    pub siret: Option<String>,
    pub iban: Option<String>,
    pub reference_virement: Option<String>,
    pub date_reglement: Option<String>,
    pub commentaire: Option<String>,
    /// The amount for each `numeroDossier` that the lines cite.
    pub dossiers: Vec<(String, f64)>,
    #[serde(default)]
    pub lignes: Vec<Line>,
    pub created: DateTime<Utc>,
}

#[derive(Default)]
pub(super) struct Records {
    /// Oldest first, as are the invoices.
    pub dossiers: Vec<Dossier>,
    pub invoices: Vec<Invoice>,
    /// Each dossier's index in `dossiers`, by `numeroInterne` and by `numeroExterne`.
    positions: HashMap<String, usize>,
    contracts: ContractIndex,
}

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// No two records get the same number, even at different OPCOs.
pub(super) fn next_number(prefix: &str) -> String {
    format!("{prefix}{:07}", NEXT_SERIAL.fetch_add(1, Ordering::Relaxed))
}

/// Keeps [`next_number`] from giving this number, or an earlier one.
fn reserve(number: &str) {
    if let Some(serial) = number.rsplit('-').next().and_then(|digits| digits.parse::<u64>().ok()) {
        NEXT_SERIAL.fetch_max(serial + 1, Ordering::Relaxed);
    }
}

pub(super) fn deca_number() -> String {
    next_number("04420260")
}

impl Dossier {
    fn new(api_key: &str, cerfa: Box<RawValue>, settings: &Settings) -> Self {
        Self {
            api_key: api_key.into(),
            numero_interne: next_number("D-"),
            numero_externe: next_number("EXT-"),
            numero_deca: (!settings.withhold_deca).then(deca_number),
            etat: "TRANSMIS".into(),
            commentaire_etat: None,
            engagement: 0.0,
            schedule: None,
            date_rupture: None,
            cerfa,
            created: Utc::now(),
            modified: settings.now(),
        }
    }
}

impl Invoice {
    fn new(api_key: &str, facture: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let mut dossiers = std::collections::BTreeMap::new();
        let lignes = Vec::from_iter(facture["lignes"].as_array().into_iter().flatten().filter_map(Line::of));
        for line in &lignes {
            *dossiers.entry(line.numero_dossier.clone()).or_default() += line.montant;
        }
        Self {
            api_key: api_key.into(),
            numero_interne_facture: next_number("F-"),
            numero: text(&facture["numero"]).unwrap_or_default(),
            etat: "TRANSMIS".into(),
            montant: facture["montantTotal"].as_f64().unwrap_or_default(),
            siret: text(&facture["siretEmetteur"]),
            iban: text(&facture["ibanEmetteur"]),
            reference_virement: None,
            date_reglement: None,
            commentaire: None,
            dossiers: dossiers.into_iter().collect(),
            lignes,
            created: Utc::now(),
        }
    }
}

impl Records {
    pub fn add_dossier(&mut self, api_key: &str, cerfa: Box<RawValue>, settings: &Settings) -> &Dossier {
        self.insert_dossier(Dossier::new(api_key, cerfa, settings))
    }

    pub fn add_invoice(&mut self, api_key: &str, facture: &Value) -> &Invoice {
        self.insert_invoice(Invoice::new(api_key, facture))
    }

    pub fn add_past_dossier(
        &mut self,
        api_key: &str,
        cerfa: Box<RawValue>,
        etat: &str,
        age: TimeDelta,
        settings: &Settings,
    ) -> &Dossier {
        let new = Dossier::new(api_key, cerfa, settings);
        self.insert_dossier(Dossier {
            etat: etat.into(),
            created: new.created - age,
            modified: new.modified - age,
            ..new
        })
    }

    pub fn add_past_invoice(
        &mut self,
        api_key: &str,
        facture: &Value,
        etat: &str,
        age: TimeDelta,
        settings: &Settings,
    ) -> &Invoice {
        let new = Invoice::new(api_key, facture);
        let paid = etat == "REGLE";
        self.insert_invoice(Invoice {
            etat: etat.into(),
            created: new.created - age,
            reference_virement: paid.then(|| next_number("VIR-")),
            date_reglement: paid.then(|| (settings.now() - age).format("%Y-%m-%dT00:00:00Z").to_string()),
            ..new
        })
    }

    pub fn restore(&mut self, dossiers: Vec<Dossier>, invoices: Vec<Invoice>) {
        for dossier in dossiers {
            reserve(&self.insert_dossier(dossier).numero_externe);
        }
        for invoice in invoices {
            reserve(&self.insert_invoice(invoice).numero_interne_facture);
        }
    }

    fn insert_dossier(&mut self, dossier: Dossier) -> &Dossier {
        self.contracts.mark_changed(&dossier.numero_interne);
        let position = self.dossiers.partition_point(|other| other.created <= dossier.created);
        self.dossiers.insert(position, dossier);
        for (index, moved) in self.dossiers.iter().enumerate().skip(position) {
            self.positions.insert(moved.numero_interne.clone(), index);
            self.positions.insert(moved.numero_externe.clone(), index);
        }
        &self.dossiers[position]
    }

    fn insert_invoice(&mut self, invoice: Invoice) -> &Invoice {
        let position = self.invoices.partition_point(|other| other.created <= invoice.created);
        self.invoices.insert_mut(position, invoice)
    }

    /// Whether a live dossier, of any CFA, is for the same contract as `cerfa`.
    pub fn has_live_dossier(&mut self, cerfa: &RawValue) -> bool {
        let find = |numero: &str| self.positions.get(numero).map(|&position| &self.dossiers[position]);
        self.contracts.same_contract(cerfa, find).iter().any(|dossier| duplicates::is_live(&dossier.etat))
    }

    /// Adds the sample contract with a unique apprentice, and returns its `numeroInterne`.
    pub fn seed_dossier(&mut self, api_key: &str, settings: &Settings) -> String {
        static TEMPLATE: LazyLock<Box<RawValue>> = LazyLock::new(|| {
            let mut sample: Value =
                serde_json::from_str(include_str!("../../samples/dossier.json")).expect("the sample is JSON");
            sample["cerfa"]["apprenti"]["nom"] = "Seeded-@@".into();
            sample["cerfa"]["apprenti"]["nir"] = "106017@@".into();
            to_raw_value(&sample["cerfa"]).expect("a value is JSON")
        });
        let cerfa =
            RawValue::from_string(TEMPLATE.get().replace("@@", &next_number(""))).expect("digits are text");
        self.add_dossier(api_key, cerfa, settings).numero_interne.clone()
    }

    /// Returns its `numeroInterneFacture`.
    pub fn seed_invoice(&mut self, api_key: &str) -> String {
        let facture = json!({ "numero": next_number("SEEDED-"), "montantTotal": 1000 });
        self.add_invoice(api_key, &facture).numero_interne_facture.clone()
    }

    /// Finds a dossier by its `numeroInterne` or its `numeroExterne`.
    pub fn dossier(&self, numero: &str) -> Option<&Dossier> {
        self.positions.get(numero).map(|&position| &self.dossiers[position])
    }

    pub fn dossier_mut(&mut self, numero: &str) -> Option<&mut Dossier> {
        self.contracts.mark_changed(numero);
        self.positions.get(numero).map(|&position| &mut self.dossiers[position])
    }

    pub fn dossier_by_deca(&self, numero: &str) -> Option<&Dossier> {
        self.dossiers.iter().find(|dossier| dossier.numero_deca.as_deref() == Some(numero))
    }

    pub fn invoice_mut(&mut self, numero: &str) -> Option<&mut Invoice> {
        self.invoices.iter_mut().find(|invoice| invoice.numero_interne_facture == numero)
    }

    pub fn assign_deca_numbers(&mut self, settings: &Settings) {
        for dossier in self.dossiers.iter_mut().filter(|dossier| dossier.numero_deca.is_none()) {
            dossier.numero_deca = Some(deca_number());
            dossier.modified = settings.now();
        }
    }
}
