//! Holds the lines of a facture against their dossier's schedule, on a dry run.

use std::collections::BTreeMap;

use chrono::NaiveDate;

use super::amount::Amount;
use super::dossier_facts::{instalment_number, is_undecided};
use super::normalize::canonical;
use super::parts::Part;
use super::report::in_words;
use super::schedule::{Decimal, Echeance};
use crate::job::{Detail, Kind};

/// The other natures, such as meals, are paid besides the instalments.
const PAID_FROM_INSTALMENTS: [&str; 2] = ["PEDAGOGIE", "MAJORATION_RQTH"];

/// A line of a facture that names an instalment.
pub struct BilledLine {
    pub path: String,
    /// None for the dossier of the line's own composite.
    pub numero_dossier: Option<String>,
    instalment: u32,
    codification: Option<String>,
    /// None if it is not taken from the instalment.
    amount: Option<Amount>,
}

pub(super) fn billed_lines(parts: &[Part<'_>]) -> Vec<BilledLine> {
    let Some(facture) = parts.iter().find(|part| part.kind == Kind::Facture) else { return Vec::new() };
    let lines = facture.body.get("lignes").items().iter().enumerate();
    let billed = lines.filter_map(|(index, line)| {
        let text = |name| line.get(name).scalar().map(str::trim);
        let counts = text("natureLigne").is_none_or(|nature| PAID_FROM_INSTALMENTS.contains(&nature));
        Some(BilledLine {
            instalment: instalment_number(text("numeroEcheance")?)?,
            path: facture.path.key("lignes").index(index).to_string(),
            numero_dossier: text("numeroDossier").map(str::to_owned),
            codification: text("codificationEcheance").map(str::to_owned),
            amount: text("montant").and_then(Amount::read).filter(|_| counts),
        })
    });
    billed.collect()
}

/// What the OPCO is likely to refuse in `lines`, which all bill one dossier.
pub fn schedule_warnings(
    lines: &[&BilledLine],
    etat: Option<&str>,
    schedule: &[Echeance],
    today: NaiveDate,
) -> Vec<Detail> {
    let (mut warnings, mut billed) = (Vec::new(), BTreeMap::new());
    for line in lines {
        let mut warn = |field, message| warnings.push(Detail::new(format!("{}.{field}", line.path), message));
        if let Some(etat) = etat.filter(|&etat| is_undecided(Some(etat))) {
            warn("numeroEcheance", format!("is not open yet: the dossier is still {etat}"));
            continue;
        }
        let Some(instalment) = schedule.iter().find(|instalment| instalment.numero == Some(line.instalment))
        else {
            let known = in_words(schedule.iter().filter_map(|instalment| instalment.numero), "and");
            let known = if known.is_empty() { "it has none" } else { &known };
            warn("numeroEcheance", format!("is not one of the dossier's instalments: {known}"));
            continue;
        };
        if let Some(opening) = instalment.date_ouverture.filter(|&opening| opening > today) {
            warn("numeroEcheance", format!("is not open yet: it may be billed from {opening}"));
        }
        if let Some((given, held)) = line.codification.as_ref().zip(instalment.codification.as_ref())
            && canonical(given) != canonical(held)
        {
            warn(
                "codificationEcheance",
                format!("is not that of instalment {}, which is {held}", line.instalment),
            );
        }
        let sum: &mut Amount = billed.entry(line.instalment).or_default();
        if let Some(amount) = line.amount {
            *sum = sum.plus(amount).unwrap_or(*sum);
            if let Some(left) = left_of(instalment).filter(|left| sum.cents() > left.cents()) {
                warn(
                    "montant",
                    format!("bills {sum} on instalment {}, which has {left} left", line.instalment),
                );
            }
        }
    }
    warnings
}

/// What is neither paid nor under examination.
fn left_of(instalment: &Echeance) -> Option<Amount> {
    let amount = |decimal: &Option<Decimal>| Amount::read(decimal.as_ref()?.as_str());
    let taken = [&instalment.montant_regle, &instalment.montant_en_cours_instruction];
    taken.into_iter().filter_map(amount).try_fold(amount(&instalment.montant_total)?, Amount::minus)
}
