//! Takes from a request what tells people which paperwork it is. No field here may hold a person's name.

use super::amount::Amount;
use super::json::Value;
use super::normalize::Day;
use super::parts::Part;
use super::schema::{DOSSIER_OBJECT, FACTURE_OBJECT};
use crate::job::{Cited, DossierSubject, FactureSubject, Kind, Subject};

/// All this is in its job's row, which every write copies, so a longer value is cut.
const MAX_FIELD_BYTES: usize = 64;
/// Likewise for the numbers of one kind that a request cites.
const MAX_CITED: usize = 1_000;

/// The parts must be tidied, and not yet shaped for their calls.
pub(super) fn subject_of(parts: &[Part<'_>]) -> Option<Box<Subject>> {
    let body_of = |kind| parts.iter().find(|part| part.kind == kind).map(|part| &part.body);
    let dossier = body_of(Kind::Dossier).map(of_dossier);
    let facture = body_of(Kind::Facture).map(of_facture);
    (dossier.is_some() || facture.is_some()).then(|| Box::new(Subject { dossier, facture }))
}

/// None if the parts cite no number, as is usual for a dossier.
pub(super) fn cited_by(parts: &[Part<'_>], existing_dossier: Option<&str>) -> Option<Box<Cited>> {
    let mut cited =
        Cited { dossiers: Vec::from_iter(existing_dossier.map(str::to_owned)), ..Cited::default() };
    for Part { body, .. } in parts {
        note(&mut cited.dossiers, body.get("numeroInterneDossier"));
        note(&mut cited.factures, body.get("numeroInterneFacture"));
        for line in body.get("lignes").items() {
            note(&mut cited.numeros_externes, line.get("numeroDossier"));
        }
        for object in body.get("objets").items() {
            match object.get("typeObjet").scalar() {
                Some(DOSSIER_OBJECT) => note(&mut cited.dossiers, object.get("idObjet")),
                Some(FACTURE_OBJECT) => note(&mut cited.factures, object.get("idObjet")),
                _ => {}
            }
        }
    }
    (cited != Cited::default()).then(|| Box::new(cited))
}

fn note(numbers: &mut Vec<String>, value: &Value<'_>) {
    let number = text(value);
    if !number.is_empty() && numbers.len() < MAX_CITED && !numbers.contains(&number) {
        numbers.push(number);
    }
}

fn of_dossier(body: &Value<'_>) -> DossierSubject {
    let cerfa = body.get("cerfa");
    let start = cerfa.get("contrat").get("dateDebutContrat").scalar().and_then(Day::read);
    DossierSubject {
        siret_cfa: text(cerfa.get("organismeFormation").get("siret")),
        siret_employeur: text(cerfa.get("employeur").get("siret")),
        date_debut_contrat: start.map(|day| day.meant.to_string()).unwrap_or_default(),
    }
}

fn of_facture(body: &Value<'_>) -> FactureSubject {
    let amount = body.get("montantTotal").scalar().and_then(Amount::read);
    FactureSubject {
        numero: text(body.get("numero")),
        montant_total: amount.map(|amount| amount.to_string()).unwrap_or_default(),
        siret_emetteur: text(body.get("siretEmetteur")),
    }
}

fn text(value: &Value<'_>) -> String {
    let text = value.scalar().unwrap_or_default().trim();
    text[..text.floor_char_boundary(MAX_FIELD_BYTES)].to_owned()
}
