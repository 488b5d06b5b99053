//! Whether something that an OPCO holds may be what we sent.
//!
//! A wrong "no" leads to a duplicate, so whatever cannot be ruled out is a candidate, and only what is
//! positively ours agrees.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{
    Dossier, DossierState, InvoiceState,
    fields::Fields,
    identity::{Identity, Resemblance, cerfa},
    normalize::{self, canonical},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub number: String,
    /// Its numbers, shaped like the reply to the POST.
    pub json: String,
    /// Whether its content agrees with what was sent.
    pub agrees: bool,
}

/// Refused or cancelled, in any of the spellings that dossiers and invoices have.
pub fn is_void(etat: Option<&str>) -> bool {
    let etat = normalize::fold(etat.unwrap_or_default());
    ["refus", "annul", "rejet"].iter().any(|stem| etat.starts_with(stem))
}

pub struct SentDossier {
    pub identity: Identity,
    cerfa: Option<Value>,
}

impl SentDossier {
    pub fn read(json: &str) -> Self {
        let cerfa = cerfa(json);
        Self { identity: Identity::of(cerfa), cerfa: serde_json::from_str(cerfa).ok() }
    }

    pub fn candidate(&self, listed: &DossierState, held: Option<&Dossier>) -> Option<Candidate> {
        let mut numero_externe = listed.numbers.numero_externe.as_ref();
        let mut agrees = false;
        if let Some(Dossier { state, json }) = held {
            let cerfa = cerfa(json);
            let resemblance = self.identity.compare(&Identity::of(cerfa));
            let contents = self.cerfa.as_ref().zip(serde_json::from_str::<Value>(cerfa).ok());
            let same_content = contents.as_ref().map(|(sent, held)| normalize::agrees(sent, held));
            let void = is_void(state.numbers.etat.as_deref().or(listed.numbers.etat.as_deref()));
            if resemblance == Resemblance::Different || (void && same_content == Some(false)) {
                return None;
            }
            // Ours may be the correction of a refused one, and differ only by what that one lacked.
            let may_be_its_correction =
                void && !contents.is_some_and(|(sent, held)| normalize::covers(sent, &held));
            agrees = resemblance == Resemblance::Same && same_content == Some(true) && !may_be_its_correction;
            numero_externe = state.numbers.numero_externe.as_ref().or(numero_externe);
        }
        let mut json = json!({ "numeroInterne": listed.numero_interne });
        if let Some(number) = numero_externe {
            json["numeroExterne"] = number.as_str().into();
        }
        Some(Candidate { number: listed.numero_interne.clone(), json: json.to_string(), agrees })
    }
}

pub struct SentInvoice {
    reference: Option<String>,
    amount: Option<f64>,
    dossiers: HashSet<String>,
}

impl SentInvoice {
    pub fn read(json: &str) -> Self {
        let fields = Fields::parse(json).unwrap_or_default();
        Self {
            reference: fields.text("numero"),
            amount: amount(&fields, "montantTotal"),
            dossiers: cited(&fields, "lignes", "numeroDossier"),
        }
    }

    pub fn candidate(&self, row: &InvoiceState) -> Option<Candidate> {
        let references = self.reference.as_deref().zip(row.reference.as_deref());
        if references.is_some_and(|(sent, held)| reference(sent) != reference(held)) {
            return None;
        }
        let fields = Fields::parse(&row.json).unwrap_or_default();
        let amounts = self.amount.zip(amount(&fields, "montantFacture"));
        let dossiers = cited(&fields, "dossiers", "numeroExterneDossier");
        let same_content = amounts.is_none_or(|(sent, held)| (sent - held).abs() < 0.005)
            && (self.dossiers.is_empty() || dossiers.is_subset(&self.dossiers));
        if !same_content && is_void(row.etat.as_deref()) {
            return None;
        }
        let mut json = json!({ "numeroInterneFacture": row.numero_interne_facture });
        if let Some(number) = fields.text("numeroInterneDocument") {
            json["numeroInterneDocument"] = number.into();
        }
        // `F-1-12` and `F-11-2` resemble each other enough to stop a resend, but not to be one invoice.
        let same_reference =
            references.is_some_and(|(sent, held)| sent.to_lowercase() == held.to_lowercase());
        let agrees = same_content && same_reference;
        Some(Candidate { number: row.numero_interne_facture.clone(), json: json.to_string(), agrees })
    }
}

fn reference(text: &str) -> String {
    canonical(&normalize::fold(text))
}

fn amount(fields: &Fields, name: &str) -> Option<f64> {
    let text: String = fields.text(name)?.split_whitespace().collect();
    text.replace(',', ".").parse().ok()
}

fn cited(fields: &Fields, list: &str, name: &str) -> HashSet<String> {
    fields.sections(list).filter_map(|item| item.text(name)).map(|number| canonical(&number)).collect()
}
