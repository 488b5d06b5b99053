//! Carries the numbers that the OPCO gives to early steps of a composite into the later ones.

use bytes::Bytes;

use super::delivery::parse;
use super::dossier_facts::{DossierFacts, instalment_number, is_undecided};
use super::fields::{self, Fields};
use super::json::Value;
use super::kinds::rules;
use super::report::in_words;
use super::schema::{DOSSIER_OBJECT, FACTURE_OBJECT};
use crate::job::{Call, Detail, Kind};

#[derive(Default, Clone)]
pub struct Numbers {
    pub numero_interne: Option<String>,
    pub numero_externe: Option<String>,
    pub numero_deca: Option<String>,
    pub numero_interne_facture: Option<String>,
    pub facts: DossierFacts,
}

impl Numbers {
    /// The numbers in the reply to a dossier's POST, in a row of states or in a whole dossier. Top-level
    /// fields win, since a reply's `cerfa` may echo old numbers that the caller sent.
    pub fn of_dossier(fields: &Fields<'_>) -> Self {
        let cerfa = fields.section("cerfa");
        let first = |read: fn(&Fields<'_>) -> Option<String>| read(fields).or_else(|| read(&cerfa));
        Self {
            numero_interne: first(|part| part.text("numeroInterne")),
            numero_externe: first(|part| part.text("numeroExterne")),
            // `numeroDeca` is the deprecated name.
            numero_deca: first(|part| part.section("contrat").text("noContrat"))
                .or_else(|| first(|part| part.text("numeroDeca"))),
            ..Self::default()
        }
    }

    /// The numbers that a step's reply gave stay.
    pub(super) fn add(&mut self, facts: DossierFacts) {
        set_if_unknown(&mut self.numero_interne, facts.numero_interne.clone());
        set_if_unknown(&mut self.numero_externe, facts.numero_externe.clone());
        set_if_unknown(&mut self.numero_deca, facts.numero_deca.clone());
        self.facts = facts;
    }

    /// Whether `later` has something that a step which lacks a number may have been waiting for.
    pub fn gains_from(&self, later: &DossierFacts) -> bool {
        let is_decided =
            |facts: &DossierFacts| facts.codifications.is_some() && !is_undecided(facts.etat.as_deref());
        (self.numero_externe.is_none() && later.numero_externe.is_some())
            || (self.numero_deca.is_none() && later.numero_deca.is_some())
            || self.facts.codifications != later.codifications
            || (!is_decided(&self.facts) && is_decided(later))
    }

    /// Takes the numbers that are not yet known from the reply to a step of this kind.
    pub fn learn(&mut self, kind: Kind, reply_json: &str) {
        if let Some(reply) = Fields::parse(reply_json.trim_start()) {
            (rules(kind).learn)(self, &reply);
        }
    }
}

pub fn learn_from_dossier(numbers: &mut Numbers, reply: &Fields<'_>) {
    let found = Numbers::of_dossier(reply);
    set_if_unknown(&mut numbers.numero_interne, found.numero_interne);
    set_if_unknown(&mut numbers.numero_externe, found.numero_externe);
    set_if_unknown(&mut numbers.numero_deca, found.numero_deca);
}

pub fn learn_from_facture(numbers: &mut Numbers, reply: &Fields<'_>) {
    set_if_unknown(&mut numbers.numero_interne_facture, reply.text("numeroInterneFacture"));
}

fn set_if_unknown(known: &mut Option<String>, found: Option<String>) {
    *known = known.take().or(found);
}

#[derive(Debug, PartialEq, Eq)]
pub enum MissingNumber {
    /// Reading the dossier may give it, now or later.
    DossierNumbers,
    /// No read can give it.
    Other(Detail),
}

/// Adds the numbers that a step left out. Those that the caller gave stay.
pub fn fill(call: Call, json: &Bytes, numbers: &Numbers) -> Result<Bytes, MissingNumber> {
    let mut body = parse(json)?;
    (rules(call.spec().kind).fill)(&mut body, numbers)?;
    Ok(body.to_json())
}

pub fn fill_dossier_number(body: &mut Value<'_>, numbers: &Numbers) -> Result<(), MissingNumber> {
    supply(body, "numeroInterneDossier", &numbers.numero_interne)
        .ok_or_else(|| never_given("numeroInterneDossier".into(), Kind::Dossier))
}

pub fn fill_certificat(body: &mut Value<'_>, numbers: &Numbers) -> Result<(), MissingNumber> {
    fill_dossier_number(body, numbers)?;
    // The facture's number is optional: a certificat may be sent without a facture.
    supply(body, "numeroInterneFacture", &numbers.numero_interne_facture);
    Ok(())
}

pub fn fill_facture<'a>(body: &mut Value<'a>, numbers: &'a Numbers) -> Result<(), MissingNumber> {
    let mut lines = body.items_mut("lignes").iter_mut().enumerate();
    lines.try_for_each(|(index, line)| fill_line(line, index, numbers))
}

pub fn fill_document(body: &mut Value<'_>, numbers: &Numbers) -> Result<(), MissingNumber> {
    for (index, object) in body.items_mut("objets").iter_mut().enumerate() {
        let (number, source) = match object.get("typeObjet").scalar() {
            Some(DOSSIER_OBJECT) => (&numbers.numero_interne, Kind::Dossier),
            Some(FACTURE_OBJECT) => (&numbers.numero_interne_facture, Kind::Facture),
            _ => continue,
        };
        supply(object, "idObjet", number)
            .ok_or_else(|| never_given(format!("objets[{index}].idObjet"), source))?;
    }
    Ok(())
}

fn fill_line<'a>(line: &mut Value<'a>, index: usize, numbers: &'a Numbers) -> Result<(), MissingNumber> {
    supply(line, "numeroDossier", &numbers.numero_externe).ok_or(MissingNumber::DossierNumbers)?;
    // A dossier that the job has only just sent has no schedule to wait for.
    let lacks_codification =
        numbers.facts.numero_interne.is_some() && line.get("codificationEcheance").is_blank();
    let instalment =
        line.get("numeroEcheance").scalar().and_then(instalment_number).filter(|_| lacks_codification);
    if !line.get("numeroDeca").is_blank() && instalment.is_none() {
        return Ok(());
    }
    // One invoice can span dossiers, and our numbers on another's line would bill the wrong contract.
    let ours = numbers.numero_externe.as_deref().ok_or(MissingNumber::DossierNumbers)?.trim();
    if !line.get("numeroDossier").scalar().is_some_and(|named| named.trim().eq_ignore_ascii_case(ours)) {
        return Ok(());
    }
    supply(line, "numeroDeca", &numbers.numero_deca).ok_or(MissingNumber::DossierNumbers)?;
    instalment.map_or(Ok(()), |instalment| fill_codification(line, index, instalment, &numbers.facts))
}

fn fill_codification<'a>(
    line: &mut Value<'a>,
    index: usize,
    instalment: u32,
    facts: &'a DossierFacts,
) -> Result<(), MissingNumber> {
    let schedule = facts.codifications.as_ref().ok_or(MissingNumber::DossierNumbers)?;
    match schedule.get(&instalment) {
        Some(Some(json)) if json.starts_with('"') => {
            _ = supply(line, "codificationEcheance", &fields::text(json))
        }
        Some(Some(digits)) => line.set("codificationEcheance", Value::Number(digits)),
        None if facts.etat.is_some() && is_undecided(facts.etat.as_deref()) => {
            return Err(MissingNumber::DossierNumbers);
        }
        None if !schedule.is_empty() => {
            let message =
                format!("is not one of the dossier's instalments: {}", in_words(schedule.keys(), "and"));
            return Err(MissingNumber::Other(Detail::new(
                format!("lignes[{index}].numeroEcheance"),
                message,
            )));
        }
        // This OPCO shows no codification, so it cannot want one.
        Some(None) | None => {}
    }
    Ok(())
}

/// `None` when the field is left out and the number is not known.
fn supply(object: &mut Value<'_>, key: &'static str, number: &Option<String>) -> Option<()> {
    if object.get(key).is_blank() {
        object.set(key, Value::Text(number.clone()?.into()));
    }
    Some(())
}

fn never_given(path: String, source: Kind) -> MissingNumber {
    MissingNumber::Other(Detail::new(
        path,
        format!("is left out, and the OPCO gave no number for the {}", source.name()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_learnt_from_any_reply_that_counts_as_a_success() {
        let mut numbers = Numbers::default();
        numbers.learn(Kind::Dossier, r#"[{"NumeroInterne": " D-1 ", "numeroexterne": 7, "numeroDeca": ""}]"#);
        assert_eq!(numbers.numero_interne.as_deref(), Some("D-1"));
        assert_eq!((numbers.numero_externe.as_deref(), numbers.numero_deca), (Some("7"), None));
    }
}
