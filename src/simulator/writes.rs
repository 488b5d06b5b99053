//! Handles POST requests. A cited dossier need not exist, so that the samples can be sent one by one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::billing;
use super::checks::Checks;
use super::duplicates;
use super::ledger::Call;
use super::records::next_number;
use super::reply::ApiError;
use super::request::Request;
use super::schedule::day_of;
use super::state::Opco;

pub type Numbers = BTreeMap<&'static str, String>;

/// Validates and stores the paperwork, and returns the numbers that it was given.
pub fn store(Request { dialect, call, .. }: &Request, opco: &mut Opco) -> Result<Numbers, ApiError> {
    let document = || ("numeroInterneDocument", next_number("DOC-"));
    match call.path.as_str() {
        "/v1/dossiers" if dialect.dossiers => {
            if !call.header("content-type").starts_with("application/json") {
                return Err(ApiError::new(415, "expected application/json"));
            }
            Checks::run(&parse(call)?, Checks::dossier)?;
            dossier(call, opco)
        }
        "/v2/dossiers" if dialect.v2 => {
            Checks::run(&part_with_file(call, "PostDossierRequestV2")?, Checks::dossier_with_convention)?;
            dossier(call, opco)
        }
        "/v2/dossiers/rupture/employeur" if dialect.dossiers => rupture(call, opco, dialect.not_found),
        "/v1/conventions" if dialect.conventions => {
            Checks::run(&part_with_file(call, "convention")?, Checks::convention)?;
            Ok([document()].into())
        }
        "/v1/factures" if dialect.factures => {
            let facture = part_with_file(call, "facture")?;
            if call.file.as_ref().is_some_and(|file| file.media_type != "application/pdf") {
                return Err(ApiError::new(400, "an invoice must be a PDF"));
            }
            Checks::run(&facture, Checks::facture)?;
            if opco.settings.refuse_duplicates
                && duplicates::has_live_invoice(&opco.records.invoices, &facture)
            {
                return Err(ApiError::new(400, "an invoice with this number already exists"));
            }
            if opco.settings.check_schedule {
                billing::check(&facture, &opco.records, &opco.settings, |dossier| {
                    opco.keys.same_cfa(&dossier.api_key, &call.api_key)
                })?;
            }
            let invoice = opco.records.add_invoice(&call.api_key, &facture);
            Ok([("numeroInterneFacture", invoice.numero_interne_facture.clone()), document()].into())
        }
        "/v1/documents" => {
            Checks::run(&part(call, "infosFichier")?, Checks::document)?;
            Ok([document()].into())
        }
        "/v2/certificats" if dialect.certificats => {
            Checks::run(&part(call, "certificat")?, Checks::certificat)?;
            Ok([document()].into())
        }
        _ => Err(ApiError::new(404, "no such call at this OPCO")),
    }
}

fn dossier(call: &Call, opco: &mut Opco) -> Result<Numbers, ApiError> {
    #[derive(Deserialize)]
    struct Body {
        cerfa: Box<RawValue>,
    }
    let Body { cerfa } = parse(call)?;
    if opco.settings.refuse_duplicates && opco.records.has_live_dossier(&cerfa) {
        return Err(ApiError::new(400, "a dossier already exists for this contract"));
    }
    let dossier = opco.records.add_dossier(&call.api_key, cerfa, &opco.settings);
    Ok([("numeroInterne", dossier.numero_interne.clone()), ("numeroExterne", dossier.numero_externe.clone())]
        .into())
}

/// Only this call's path is known, so any JSON will do that has one of the dossier's numbers somewhere.
fn rupture(call: &Call, opco: &mut Opco, not_found: u16) -> Result<Numbers, ApiError> {
    let body: Value = parse(call)?;
    let numero = ["numeroInterne", "numeroExterne", "numeroDeca"]
        .into_iter()
        .find_map(|name| find_field(&body, name)?.as_str())
        .ok_or_else(|| ApiError::new(400, "expected a numeroInterne, a numeroExterne or a numeroDeca"))?;
    let Opco { records, keys, settings, .. } = opco;
    let by_deca = records.dossier_by_deca(numero).map(|dossier| dossier.numero_interne.clone());
    let dossier = records.dossier_mut(by_deca.as_deref().unwrap_or(numero));
    let dossier = dossier.ok_or_else(|| ApiError::new(not_found, "no such dossier"))?;
    if !keys.same_cfa(&dossier.api_key, &call.api_key) {
        return Err(ApiError::new(403, "the dossier belongs to another CFA"));
    }
    if settings.refuse_duplicates && dossier.date_rupture.is_some() {
        return Err(ApiError::new(400, "the contract is already terminated"));
    }
    dossier.terminate(find_field(&body, "dateRupture").and_then(day_of), settings);
    Ok([("numeroInterne", dossier.numero_interne.clone())].into())
}

/// The first field of this name that is not null, at any depth.
fn find_field<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    let inside = |inner| find_field(inner, name);
    match value {
        Value::Object(fields) => {
            fields.get(name).filter(|found| !found.is_null()).or_else(|| fields.values().find_map(inside))
        }
        Value::Array(items) => items.iter().find_map(inside),
        _ => None,
    }
}

fn parse<'a, T: Deserialize<'a>>(call: &'a Call) -> Result<T, ApiError> {
    serde_json::from_str(&call.body).map_err(|error| ApiError::new(400, format!("unreadable JSON: {error}")))
}

fn part(call: &Call, name: &str) -> Result<Value, ApiError> {
    if call.part.as_deref() != Some(name) {
        return Err(ApiError::new(400, format!("expected a multipart body with the text part {name}")));
    }
    parse(call)
}

fn part_with_file(call: &Call, name: &str) -> Result<Value, ApiError> {
    let body = part(call, name)?;
    call.file.as_ref().map(|_| body).ok_or_else(|| ApiError::new(400, "the part fichier is missing"))
}
