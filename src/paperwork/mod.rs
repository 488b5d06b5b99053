//! Checks a request from gRPC or REST, and turns it into the OPCO calls that deliver it.
//!
//! `parts` parses the request into borrowed trees and takes out the files, `route` picks the calls, and
//! `check` then tidies each tree against the tables of `schema`. `kinds` says what differs from one kind of
//! paperwork to another. `identity` and `matching` tell whether two pieces of paperwork are the same.
//!
//! A fault refuses the request: it is something surely wrong, or missing and needed for delivery. What
//! an OPCO is only likely to refuse is a warning, and warnings are given only on a dry run.

mod amount;
mod billing;
mod check;
mod coherence;
mod content;
mod date;
mod delivery;
mod dossier_facts;
mod encoding;
mod existing;
pub mod fields;
mod file;
mod identifier;
mod identity;
mod json;
mod kinds;
mod limits;
mod matching;
pub mod normalize;
mod numbers;
mod parts;
mod report;
mod route;
mod schedule;
pub(crate) mod schema;
mod subject;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use chrono::NaiveDate;

pub use billing::{BilledLine, schedule_warnings};
pub use delivery::{Delivered, delivered, prepare};
pub use dossier_facts::{DossierFacts, is_terminated, is_undecided};
pub use encoding::utf8;
pub use identity::{BARE, Contract};
pub use kinds::rules;
pub use limits::Limits;
pub use matching::{InvoiceSummary, Match, SentDossier, Standing};
pub use numbers::{MissingNumber, Numbers};
pub use schedule::{Decimal, Echeance};

use crate::job::{Call, CallBody, Cited, Detail, Kind, Subject};
use report::Report;
pub use report::in_words;
use route::Route;

/// One piece of paperwork. Its file is either here or, as base64, under `_files` in the JSON.
pub struct Input {
    pub json: String,
    pub file: Option<Bytes>,
}

pub enum Request {
    Single(Kind, Input),
    /// With `json`, the whole composite as one text, `parts` carry only files, and the nth document
    /// part goes to `documents[n]`. Without it, `parts` are the composite.
    Composite {
        json: Option<String>,
        parts: Vec<(Kind, Input)>,
    },
}

pub struct Options<'a> {
    /// Whether the OPCO offers this call.
    pub offers: &'a dyn Fn(Call) -> bool,
    pub limits: Limits,
    /// Today's date on a dry run. With `None`, no warnings are looked for.
    pub warnings_as_of: Option<NaiveDate>,
}

pub struct Reading {
    /// In the order of the request's kinds.
    pub steps: Vec<Step>,
    /// The `numeroInterne` of the dossier that the request starts from, if the OPCO holds it already.
    pub existing_dossier: Option<String>,
    pub subject: Option<Box<Subject>>,
    pub cited: Option<Box<Cited>>,
    pub warnings: Vec<Detail>,
    /// On a dry run, the lines to hold against their dossiers' schedules.
    pub billed: Vec<BilledLine>,
}

/// Leaves the subject out, so that it cannot reach a log.
impl std::fmt::Debug for Reading {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reading")
            .field("steps", &self.steps)
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}

pub struct Step {
    pub kind: Kind,
    /// SHA-256 of the tidied content, before any merge or conversion, and of the file. It ignores
    /// whitespace, key order, the spelling of escapes and whether the file came as base64.
    pub digest: [u8; 32],
    /// `None` only for a convention that travels inside the `DossierV2` call before it.
    pub send: Option<(Call, CallBody)>,
    /// A document that cites only the dossier, and so need not wait for the facture.
    pub precedes_facture: bool,
}

/// Leaves the body out, so that paperwork cannot reach a log.
impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let call = self.send.as_ref().map(|(call, _)| call);
        f.debug_struct("Step").field("kind", &self.kind).field("call", &call).finish_non_exhaustive()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid(Vec<Detail>),
    /// Too much JSON or too many files. The message names the limit.
    TooLarge(Detail),
    /// The OPCO has no call that takes this kind.
    Unsupported(Kind),
}

pub fn read(request: Request, options: &Options<'_>) -> Result<Reading, Refusal> {
    let mut report = Report::new(options.warnings_as_of.is_some());
    let mut parts = parts::split(&request, options.limits, &mut report)?;
    let existing_dossier = existing::take_dossier(&mut parts, &mut report);
    let route = Route::choose(&parts, options.offers)?;
    for part in &mut parts {
        check::tidy(part, route.supplies(), &mut report);
        route.check(part, &mut report);
    }
    let mut billed = Vec::new();
    if let Some(today) = options.warnings_as_of {
        billed = billing::billed_lines(&parts);
        coherence::warn(&parts, route.merges(), today, &mut report);
    }
    let warnings = report.finish().map_err(Refusal::Invalid)?;
    Ok(Reading {
        subject: subject::subject_of(&parts),
        cited: subject::cited_by(&parts, existing_dossier.as_deref()),
        steps: route.steps(parts, existing_dossier.as_deref()),
        existing_dossier,
        warnings,
        billed,
    })
}
