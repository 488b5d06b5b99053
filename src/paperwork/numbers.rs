//! Carries the numbers that the OPCO gives to early steps of a composite into the later ones.

use bytes::Bytes;

use super::delivery::parse;
use super::fields::Fields;
use super::json::Value;
use super::kinds::rules;
use super::schema::{DOSSIER_OBJECT, FACTURE_OBJECT};
use crate::job::{Call, Detail, Kind};

#[derive(Default, Clone)]
pub struct Numbers {
    pub numero_interne: Option<String>,
    pub numero_externe: Option<String>,
    pub numero_deca: Option<String>,
    pub numero_interne_facture: Option<String>,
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
            numero_interne_facture: None,
        }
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
    /// `numeroDeca` or `numeroExterne` is needed: read the dossier from the OPCO, learn, and fill again.
    DossierNumbers,
    /// An earlier step's reply lacks the number, and no read from the OPCO can give it.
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

pub fn fill_facture(body: &mut Value<'_>, numbers: &Numbers) -> Result<(), MissingNumber> {
    let mut lines = body.items_mut("lignes").iter_mut();
    lines.try_for_each(|line| fill_line(line, numbers)).ok_or(MissingNumber::DossierNumbers)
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

/// `None` when a number of the dossier is needed and not known.
fn fill_line(line: &mut Value<'_>, numbers: &Numbers) -> Option<()> {
    supply(line, "numeroDossier", &numbers.numero_externe)?;
    if !line.get("numeroDeca").is_blank() {
        return Some(());
    }
    // One invoice can span dossiers, and our DECA number on another's line would bill the wrong contract.
    let named = line.get("numeroDossier").scalar().map(str::trim);
    if named == Some(numbers.numero_externe.as_deref()?.trim()) {
        supply(line, "numeroDeca", &numbers.numero_deca)?;
    }
    Some(())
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
