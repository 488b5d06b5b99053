//! Warnings that compare several fields, such as an end date before its start date.

use std::collections::HashMap;

use chrono::{Datelike, NaiveDate};

use super::amount::Amount;
use super::date::Date;
use super::identity::is_amendment;
use super::json::{FILES, Value};
use super::kinds::rules;
use super::parts::Part;
use super::report::{Path, Report};
use super::route::left_out_of_v2;
use crate::job::{Kind, MediaType};

const AGE_OF_MAJORITY: u32 = 18;
/// The OPCOs took over the funding of contracts signed from this year on.
const FIRST_FUNDED_YEAR: i32 = 2020;
const FIRST_CONTRACT: &str = "11";

/// What a part's warnings depend on, apart from the part itself.
pub struct Context<'a> {
    /// The cerfa of the request's dossier, or `null`.
    cerfa: &'a Value<'a>,
    /// Whether the dossier and the convention go in one call.
    merged: bool,
    today: NaiveDate,
}

pub fn warn(parts: &[Part<'_>], merged: bool, today: NaiveDate, report: &mut Report) {
    let dossier = parts.iter().find(|part| part.kind == Kind::Dossier);
    let cerfa = dossier.map_or(&Value::Null, |dossier| dossier.body.get("cerfa"));
    for part in parts {
        (rules(part.kind).warn)(part, &Context { cerfa, merged, today }, report);
    }
}

pub fn dossier(part: &Part<'_>, context: &Context<'_>, report: &mut Report) {
    contract(context.cerfa, &part.path.key("cerfa"), context.today, report);
}

pub fn convention(part: &Part<'_>, context: &Context<'_>, report: &mut Report) {
    if context.merged {
        lost_in_merge(&part.body, context.cerfa, &part.path, report);
    } else {
        periods(&part.body, &part.path, report);
    }
}

pub fn certificat(part: &Part<'_>, _: &Context<'_>, report: &mut Report) {
    in_order(part.body.get("echeance"), "dateDebut", "dateFin", &part.path.key("echeance"), report);
}

pub fn document(part: &Part<'_>, _: &Context<'_>, report: &mut Report) {
    if !part.file_given {
        report.warn(&part.path.key(FILES).key("document"), "is missing: the document would carry no file");
    }
}

/// An OPCO ignores `dateRupture`, and would take such a cerfa for a new contract. A day before the start can
/// only be the end of the contract that this one follows.
pub fn refuse_termination(dossier: &Part<'_>, report: &mut Report) {
    let contrat = dossier.body.get("cerfa").get("contrat");
    let (start, end) = (day(contrat.get("dateDebutContrat")), day(contrat.get("dateRupture")));
    if start.zip(end).is_none_or(|(start, end)| end < start) {
        return;
    }
    let cerfa_path = dossier.path.key("cerfa");
    let contrat_path = cerfa_path.key("contrat");
    let path = contrat_path.key("dateRupture");
    let message = "ends no contract, since an OPCO ignores it. Send a termination to POST /:opcoId/ruptures, or \
                   leave this field out to send the contract";
    // An amendment makes no second contract.
    if contrat.get("typeContratApp").scalar().is_some_and(is_amendment) {
        report.warn(&path, message);
    } else {
        report.fault(&path, message);
    }
}

fn day(value: &Value<'_>) -> Option<NaiveDate> {
    Date::read(value.scalar()?).ok().map(|date| date.day)
}

fn in_order(section: &Value<'_>, start: &str, end: &str, path: &Path<'_>, report: &mut Report) {
    if day(section.get(start)).zip(day(section.get(end))).is_some_and(|(start, end)| end < start) {
        report.warn(&path.key(end), format_args!("is before {start}"));
    }
}

fn periods(body: &Value<'_>, path: &Path<'_>, report: &mut Report) {
    in_order(body.get("contrat"), "dateDebutContrat", "dateFinContrat", &path.key("contrat"), report);
    in_order(body.get("formation"), "dateDebutFormation", "dateFinFormation", &path.key("formation"), report);
}

fn contract(cerfa: &Value<'_>, path: &Path<'_>, today: NaiveDate, report: &mut Report) {
    periods(cerfa, path, report);
    let (contrat, apprenti) = (cerfa.get("contrat"), cerfa.get("apprenti"));
    let signed = day(contrat.get("dateConclusion"));
    let age = day(apprenti.get("dateNaissance")).and_then(|born| signed.unwrap_or(today).years_since(born));
    if age.is_some_and(|age| age < AGE_OF_MAJORITY) && apprenti.get("responsableLegal").members().is_empty() {
        let message = "is missing, and the apprentice is a minor when the contract is signed";
        report.warn(&path.key("apprenti").key("responsableLegal"), message);
    }

    let path = path.key("contrat");
    let is_first = contrat.get("typeContratApp").scalar().is_none_or(|code| code == FIRST_CONTRACT);
    if let Some(signed) = signed {
        let path = path.key("dateConclusion");
        if signed > today {
            report.warn(&path, "is in the future");
        }
        if signed.year() < FIRST_FUNDED_YEAR {
            report.warn(&path, format_args!("is before {FIRST_FUNDED_YEAR}"));
        }
        if day(contrat.get("dateDebutContrat")).is_some_and(|start| start < signed) {
            report.warn(&path, "is after dateDebutContrat");
        }
    }
    if !is_first && contrat.get("numeroContratPrecedent").is_blank() {
        report.warn(
            &path.key("numeroContratPrecedent"),
            "is missing, and this is not a first contract (type 11)",
        );
    }
    pay_periods(contrat.get("remunerationsAnnuelles").items(), &path.key("remunerationsAnnuelles"), report);
}

fn pay_periods(periods: &[Value<'_>], path: &Path<'_>, report: &mut Report) {
    let mut spans = Vec::new();
    for (index, period) in periods.iter().enumerate() {
        in_order(period, "dateDebut", "dateFin", &path.index(index), report);
        spans.extend(
            day(period.get("dateDebut"))
                .zip(day(period.get("dateFin")))
                .map(|(start, end)| (start, end, index)),
        );
    }
    spans.sort_unstable();
    let mut latest_end = None;
    for (start, end, index) in spans {
        if let Some((_, other)) = latest_end.filter(|(end, _)| start <= *end) {
            report.warn(
                &path.index(index).key("dateDebut"),
                format_args!("falls within remunerationsAnnuelles[{other}]"),
            );
        }
        latest_end = latest_end.max(Some((end, index)));
    }
}

pub fn facture(part: &Part<'_>, _: &Context<'_>, report: &mut Report) {
    let amount =
        |value: &Value<'_>| if let Value::Number(number) = value { Amount::read(number) } else { None };
    let mut lines = part.body.get("lignes").items().iter();
    let sum = lines.try_fold(Amount::default(), |sum, line| sum.plus(amount(line.get("montant"))?));
    if let Some((total, sum)) = amount(part.body.get("montantTotal")).zip(sum)
        && total != sum
    {
        report
            .warn(&part.path.key("montantTotal"), format_args!("is {total}, but the lines add up to {sum}"));
    }
    if part.file.as_ref().is_some_and(|file| file.media_type != MediaType::Pdf) {
        report.warn(&part.path.key(FILES).key("facture"), "should be a PDF");
    }
}

/// Merging a convention into its dossier drops the fields that repeat the cerfa. Warns of each one
/// that differs from the cerfa, since its value would be lost.
fn lost_in_merge(convention: &Value<'_>, cerfa: &Value<'_>, path: &Path<'_>, report: &mut Report) {
    const MERGED: &str = "is not sent: this OPCO takes the convention with its dossier";
    for name in left_out_of_v2() {
        let (given, path) = (convention.get(name), path.key(name));
        if given.scalar().is_some() {
            report.warn(&path, MERGED);
        }
        // A map avoids quadratic time: both sections may hold any number of unknown fields.
        let in_cerfa: HashMap<_, _> =
            cerfa.get(name).members().iter().map(|(key, value)| (&**key, value)).collect();
        for (key, value) in given.members().iter().filter(|(_, value)| !value.is_blank()) {
            let agrees = |other: &&Value<'_>| {
                value == *other || day(value).is_some_and(|ours| Some(ours) == day(other))
            };
            if !in_cerfa.get(&**key).is_some_and(agrees) {
                report.warn(&path.key(key), format_args!("{MERGED}, and the cerfa does not say the same"));
            }
        }
    }
}
