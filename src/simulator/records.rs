//! The dossiers and invoices that one OPCO holds.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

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
    /// Kept as text, which takes a fraction of the memory of a tree.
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
    /// The CFA's own `numero`.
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
    pub created: DateTime<Utc>,
}

#[derive(Default)]
pub(super) struct Records {
    pub dossiers: Vec<Dossier>,
    pub invoices: Vec<Invoice>,
    /// Where each dossier is, by `numeroInterne` and by `numeroExterne`.
    positions: HashMap<String, usize>,
}

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// No two records get the same number, even at different OPCOs.
pub(super) fn number(prefix: &str) -> String {
    format!("{prefix}{:07}", NEXT_SERIAL.fetch_add(1, Ordering::Relaxed))
}

/// Keeps [`number`] from giving this number, or an earlier one.
fn reserve(number: &str) {
    if let Some(serial) = number.rsplit('-').next().and_then(|digits| digits.parse::<u64>().ok()) {
        NEXT_SERIAL.fetch_max(serial + 1, Ordering::Relaxed);
    }
}

fn deca_number() -> String {
    number("04420260")
}

impl Records {
    pub fn add_dossier(&mut self, api_key: &str, cerfa: Box<RawValue>, settings: &Settings) -> &Dossier {
        let dossier = Dossier {
            api_key: api_key.into(),
            numero_interne: number("D-"),
            numero_externe: number("EXT-"),
            numero_deca: (!settings.withhold_deca).then(deca_number),
            etat: "TRANSMIS".into(),
            commentaire_etat: None,
            engagement: 0.0,
            cerfa,
            created: Utc::now(),
            modified: settings.now(),
        };
        self.keep(dossier)
    }

    pub fn restore(&mut self, dossiers: Vec<Dossier>, invoices: Vec<Invoice>) {
        for dossier in dossiers {
            reserve(&self.keep(dossier).numero_externe);
        }
        for invoice in invoices {
            reserve(&self.invoices.push_mut(invoice).numero_interne_facture);
        }
    }

    fn keep(&mut self, dossier: Dossier) -> &Dossier {
        let position = self.dossiers.len();
        self.positions.insert(dossier.numero_interne.clone(), position);
        self.positions.insert(dossier.numero_externe.clone(), position);
        self.dossiers.push_mut(dossier)
    }

    pub fn add_invoice(&mut self, api_key: &str, facture: &Value) -> &Invoice {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let mut dossiers = std::collections::BTreeMap::new();
        for line in facture["lignes"].as_array().into_iter().flatten() {
            if let Some(numero) = text(&line["numeroDossier"]) {
                *dossiers.entry(numero).or_default() += line["montant"].as_f64().unwrap_or_default();
            }
        }
        self.invoices.push_mut(Invoice {
            api_key: api_key.into(),
            numero_interne_facture: number("F-"),
            numero: text(&facture["numero"]).unwrap_or_default(),
            etat: "TRANSMIS".into(),
            montant: facture["montantTotal"].as_f64().unwrap_or_default(),
            siret: text(&facture["siretEmetteur"]),
            iban: text(&facture["ibanEmetteur"]),
            reference_virement: None,
            date_reglement: None,
            commentaire: None,
            dossiers: dossiers.into_iter().collect(),
            created: Utc::now(),
        })
    }

    /// Adds the sample contract for an apprentice of its own, and returns its `numeroInterne`.
    pub fn seed_dossier(&mut self, api_key: &str, settings: &Settings) -> String {
        static TEMPLATE: LazyLock<Box<RawValue>> = LazyLock::new(|| {
            let mut sample: Value =
                serde_json::from_str(include_str!("../../samples/dossier.json")).expect("the sample is JSON");
            sample["cerfa"]["apprenti"]["nom"] = "Seeded-@@".into();
            sample["cerfa"]["apprenti"]["nir"] = "106017@@".into();
            to_raw_value(&sample["cerfa"]).expect("a value is JSON")
        });
        let cerfa =
            RawValue::from_string(TEMPLATE.get().replace("@@", &number(""))).expect("digits are text");
        self.add_dossier(api_key, cerfa, settings).numero_interne.clone()
    }

    /// Returns its `numeroInterneFacture`.
    pub fn seed_invoice(&mut self, api_key: &str) -> String {
        let facture = json!({ "numero": number("SEEDED-"), "montantTotal": 1000 });
        self.add_invoice(api_key, &facture).numero_interne_facture.clone()
    }

    /// By either of its numbers.
    pub fn dossier(&self, numero: &str) -> Option<&Dossier> {
        self.positions.get(numero).map(|&position| &self.dossiers[position])
    }

    pub fn dossier_mut(&mut self, numero: &str) -> Option<&mut Dossier> {
        self.positions.get(numero).map(|&position| &mut self.dossiers[position])
    }

    pub fn assign_deca_numbers(&mut self, settings: &Settings) {
        for dossier in self.dossiers.iter_mut().filter(|dossier| dossier.numero_deca.is_none()) {
            dossier.numero_deca = Some(deca_number());
            dossier.modified = settings.now();
        }
    }
}
