//! A dossier's instalments, as its OPCO shows them. OPCOs leave fields out and differ in their types, so
//! each field is read by itself, and one that cannot be read is missing.

use chrono::NaiveDate;

use super::{amount::Amount, dossier_facts::instalment_number, fields::Fields, normalize::Day};

/// An amount in euros, with the digits that the OPCO wrote. It is a JSON number that [`Amount`] can hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal(String);

impl Decimal {
    /// Takes a number, or a string such as `"1 234,50"`.
    pub fn of_field(fields: &Fields<'_>, name: &str) -> Option<Self> {
        let text = String::from_iter(fields.text(name)?.split_whitespace()).replace(',', ".");
        let is_exact = text.parse::<serde_json::Number>().is_ok() && Amount::read(&text).is_some();
        is_exact.then_some(Self(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// One instalment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Echeance {
    pub numero: Option<u32>,
    /// Opaque. A line of a facture cites it as `codificationEcheance`.
    pub codification: Option<String>,
    /// From when it may be billed.
    pub date_ouverture: Option<NaiveDate>,
    pub date_debut: Option<NaiveDate>,
    pub date_fin: Option<NaiveDate>,
    pub montant_total: Option<Decimal>,
    pub montant_regle: Option<Decimal>,
    pub montant_en_cours_instruction: Option<Decimal>,
    pub dont_montant_pedagogie: Option<Decimal>,
    pub dont_majoration_rqth: Option<Decimal>,
    pub siret_cfa: Option<String>,
}

impl Echeance {
    /// The instalments in the JSON of a whole dossier, in the OPCO's order.
    pub fn all_of(dossier: &str) -> Vec<Self> {
        let dossier = Fields::parse(dossier).unwrap_or_default();
        dossier.sections("echeances").map(|fields| Self::read(&fields)).collect()
    }

    fn read(fields: &Fields<'_>) -> Self {
        let day = |name| Some(Day::read(&fields.text(name)?)?.meant);
        let amount = |name| Decimal::of_field(fields, name);
        Self {
            numero: fields.text("numero").and_then(|text| instalment_number(&text)),
            codification: fields.text("codification"),
            date_ouverture: day("dateOuverture"),
            date_debut: day("dateDebut"),
            date_fin: day("dateFin"),
            montant_total: amount("montantTotal"),
            montant_regle: amount("montantRegle"),
            montant_en_cours_instruction: amount("montantEnCoursInstruction"),
            dont_montant_pedagogie: amount("dontMontantPedagogie"),
            dont_majoration_rqth: amount("dontMajorationRqth"),
            siret_cfa: fields.text("siretCfa"),
        }
    }
}
