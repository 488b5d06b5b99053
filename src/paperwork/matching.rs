//! Whether a dossier or an invoice that an OPCO holds is the one that a job carries.
//!
//! A wrong "no" leads to a duplicate, and a wrong "yes" to paperwork that is never delivered. So
//! between the two there are answers that decide nothing.

use std::collections::BTreeSet;

use chrono::{Datelike, Days, NaiveDate};
use serde_json::Value;

use super::content::{adds_section, shows_all};
use super::fields::Fields;
use super::identity::{BARE, Contract, cerfa, invoice_likeness};
use super::normalize::{Day, canonical, fold};

use crate::job::Time;

/// An invoice may reach the OPCO before the day that it bears, but not by this much.
const LONGEST_POSTDATING: Days = Days::new(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    /// Other paperwork.
    No,
    /// It has our identity or nearly so, and lacks or contradicts some of our content.
    Differs,
    /// Nothing rules it out, and too little shows that it is ours.
    Unclear,
    /// It has our identity, and shows all that we have.
    Same,
}

/// What an OPCO has made of a record, as far as the register cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Live,
    /// Refused or cancelled.
    Void,
    Paid,
}

impl Standing {
    /// Takes any of the spellings that dossiers and invoices have.
    pub fn of(etat: Option<&str>) -> Self {
        let etat = fold(etat.unwrap_or_default());
        let starts_with = |stems: &[&str]| stems.iter().any(|stem| etat.starts_with(stem));
        if starts_with(&["refus", "annul", "rejet"]) {
            Self::Void
        } else if starts_with(&["regle", "solde", "paye"]) {
            Self::Paid
        } else {
            Self::Live
        }
    }
}

pub struct SentDossier {
    contract: Contract,
    cerfa: Value,
}

impl SentDossier {
    pub fn read(json: &str) -> Self {
        Self {
            contract: Contract::of_json(json),
            cerfa: serde_json::from_str(cerfa(json)).unwrap_or_default(),
        }
    }

    pub fn is_amendment(&self) -> bool {
        self.contract.is_amendment()
    }

    /// Every likeness that the OPCO's copy could have. None if it could have any, because we sent too
    /// little to tell.
    pub fn possible_likenesses(&self) -> Option<Vec<String>> {
        let around = |birth: Day| [birth.meant - Days::new(1), birth.meant, birth.meant + Days::new(1)];
        let likenesses = self.contract.likenesses(self.contract.birth.into_iter().flat_map(around));
        (!likenesses.is_empty()).then(|| [likenesses, vec![BARE.to_owned()]].concat())
    }

    /// `held` is the JSON of a whole dossier.
    pub fn compare(&self, held: &str) -> Match {
        let identity = compare_contracts(&self.contract, &Contract::of_json(held));
        if identity == Match::No {
            return Match::No;
        }
        let held = serde_json::from_str(cerfa(held)).unwrap_or_default();
        match identity {
            _ if !shows_all(&self.cerfa, &held) => Match::Differs,
            _ if !self.is_amendment() || shows_all(&held, &self.cerfa) => identity,
            _ if adds_section(&self.cerfa, &held) => Match::Differs,
            // The further fields may be another amendment's, or ones that the OPCO fills in.
            _ => Match::Unclear,
        }
    }
}

fn compare_contracts(sent: &Contract, held: &Contract) -> Match {
    let apprentice = match compare(&sent.nir, &held.nir, exactly) {
        Some(known @ (Match::Same | Match::No)) => known,
        _ => weakest([
            compare(&sent.nom, &held.nom, |sent, held| compare_names(sent, held)),
            compare(&sent.prenom, &held.prenom, |sent, held| compare_names(sent, held)),
            compare(&sent.birth, &held.birth, compare_days),
        ]),
    };
    weakest([
        Some(apprentice),
        compare(&sent.siret, &held.siret, exactly),
        compare(&sent.start, &held.start, compare_days),
        compare(&sent.contract_type, &held.contract_type, exactly),
    ])
}

/// None when we sent no such value.
fn compare<T>(sent: &Option<T>, held: &Option<T>, rule: impl Fn(&T, &T) -> Match) -> Option<Match> {
    sent.as_ref().map(|sent| held.as_ref().map_or(Match::Unclear, |held| rule(sent, held)))
}

fn weakest<const N: usize>(parts: [Option<Match>; N]) -> Match {
    parts.into_iter().flatten().min().unwrap_or(Match::Unclear)
}

fn exactly<T: PartialEq>(sent: &T, held: &T) -> Match {
    if sent == held { Match::Same } else { Match::No }
}

/// An OPCO may cut a name, and may drop the letters that it cannot store.
fn compare_names(sent: &str, held: &str) -> Match {
    let (whole, held) = (fold(sent), fold(held));
    if whole == held {
        Match::Same
    } else if whole.starts_with(&held)
        || fold(&sent.replace(|c: char| !c.is_ascii(), "")).starts_with(&held)
        || differs_only_beyond_ascii(sent, &held)
    {
        Match::Unclear
    } else {
        Match::No
    }
}

/// Whether the folded name `held` is `sent` with each letter beyond ASCII dropped, or written as one or two
/// others, as in `MUELLER`.
fn differs_only_beyond_ascii(sent: &str, held: &str) -> bool {
    let mut reached = BTreeSet::from([0]);
    for letter in sent.chars().filter(|letter| letter.is_alphanumeric()) {
        let is_at = |at: usize| {
            held.as_bytes().get(at).is_some_and(|&byte| letter.eq_ignore_ascii_case(&byte.into()))
        };
        reached = if letter.is_ascii() {
            reached.into_iter().filter(|&at| is_at(at)).map(|at| at + 1).collect()
        } else {
            reached.into_iter().flat_map(|at| at..=held.len().min(at + 2)).collect()
        };
    }
    reached.contains(&held.len())
}

fn compare_days(sent: &Day, held: &Day) -> Match {
    match (sent.meant - held.meant).num_days() {
        _ if sent.is(*held) => Match::Same,
        -1..=1 => Match::Unclear,
        _ => Match::No,
    }
}

/// What is compared of an invoice, be it ours or a row of the OPCO's list. The register keeps it
/// sealed, so the tags must never change.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct InvoiceSummary {
    /// The `numero` that the CFA gave it.
    #[prost(string, optional, tag = "1")]
    reference: Option<String>,
    #[prost(int64, optional, tag = "2")]
    cents: Option<i64>,
    #[prost(string, optional, tag = "3")]
    issuer: Option<String>,
    /// The `numeroExterne` of each dossier that it bills.
    #[prost(string, repeated, tag = "4")]
    dossiers: Vec<String>,
    /// When ours was issued, or when the OPCO's was paid. The OPCO's list gives no day of issue.
    #[prost(string, optional, tag = "5")]
    day: Option<String>,
}

impl InvoiceSummary {
    pub fn of_request(json: &str) -> Self {
        let fields = Fields::parse(json).unwrap_or_default();
        Self {
            reference: fields.text("numero"),
            cents: cents(&fields, "montantTotal"),
            issuer: fields.text("siretEmetteur").map(|siret| canonical(&siret)),
            dossiers: cited(&fields, "lignes", "numeroDossier"),
            day: fields.text("dateEmission"),
        }
    }

    pub fn of_row(json: &str) -> Self {
        let fields = Fields::parse(json).unwrap_or_default();
        Self {
            reference: fields.text("referenceFactureCFA"),
            cents: cents(&fields, "montantFacture"),
            issuer: fields.section("organismeFormation").text("siret").map(|siret| canonical(&siret)),
            dossiers: cited(&fields, "dossiers", "numeroExterneDossier"),
            day: fields.text("dateReglement"),
        }
    }

    pub fn dossiers(&self) -> &[String] {
        &self.dossiers
    }

    pub fn likeness(&self) -> String {
        self.reference.as_deref().map_or(BARE.to_owned(), invoice_likeness)
    }

    fn date(&self) -> Option<NaiveDate> {
        Some(Day::read(self.day.as_ref()?)?.meant)
    }

    /// Whether this request cannot be an invoice that the OPCO held at `time`.
    pub fn was_issued_long_after(&self, time: Time) -> bool {
        self.date().is_some_and(|issued| time.date_naive() + LONGEST_POSTDATING < issued)
    }

    /// Compares this request with a row whose state is `standing`.
    pub fn compare(&self, held: &Self, standing: Standing) -> Match {
        let reference = compare(&self.reference, &held.reference, |sent, held| {
            // `F-1-12` and `F-11-2` are alike enough to stop a resend, but not to be one invoice.
            match (invoice_likeness(sent), invoice_likeness(held)) {
                _ if sent.to_lowercase() == held.to_lowercase() => Match::Same,
                (sent, held) if sent.starts_with(&held) => Match::Unclear,
                _ => Match::No,
            }
        });
        let mut reference = reference.unwrap_or(Match::Unclear);
        let has_same_issuer = self.issuer.as_ref().zip(held.issuer.as_ref()).is_none_or(|(a, b)| a == b);
        let has_same_content = self.cents.zip(held.cents).is_none_or(|(sent, held)| sent == held)
            && (self.dossiers.is_empty() || held.dossiers.iter().all(|cited| self.dossiers.contains(cited)));

        if standing == Standing::Paid {
            match self.date().zip(held.date()) {
                Some((issued, paid)) if paid >= issued => {}
                Some((issued, paid)) if paid.year() < issued.year() || paid + LONGEST_POSTDATING < issued => {
                    return Match::No;
                }
                _ if !has_same_content => return Match::No,
                None if !held.dossiers.is_empty() => {}
                // It may as well be an earlier invoice with the same number and amount.
                _ => reference = reference.min(Match::Unclear),
            }
        }
        match reference {
            Match::Same if !has_same_content && has_same_issuer => Match::Differs,
            _ if !has_same_content => Match::No,
            // The OPCO may show the SIRET of the CFA's head office.
            _ if !has_same_issuer => reference.min(Match::Unclear),
            _ => reference,
        }
    }
}

fn cents(fields: &Fields, name: &str) -> Option<i64> {
    let text: String = fields.text(name)?.split_whitespace().collect();
    Some((text.replace(',', ".").parse::<f64>().ok()? * 100.0).round() as i64)
}

fn cited(fields: &Fields, list: &str, name: &str) -> Vec<String> {
    fields.sections(list).filter_map(|item| item.text(name)).map(|number| canonical(&number)).collect()
}
