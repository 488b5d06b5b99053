//! Paperwork reaches the OPCO once, whatever the caller repeats and whatever the OPCO answers.
//!
//! Each scenario runs through REST and through gRPC, and counts copies in the simulator's own records.

mod caller;
mod composites;
mod earlier_job;
mod idempotency;
mod lossy_reads;
mod new_paperwork;
mod older_records;
mod privacy;
mod repeats;
mod replies;
mod resolving;
mod synced;
mod tenants;
mod uncertain_checks;
mod witness;

use std::time::Duration;

use self::caller::{Api, Caller, Options};
use crate::support::*;

/// Has V2 dossiers and a list of invoices, both of which [`OPCO`] lacks.
const V2_OPCO: &str = "akto";
/// Each OPCO with a kind of paperwork that can be looked up there.
const LISTED: [(&str, Kind); 3] = [(OPCO, Kind::Dossier), (V2_OPCO, Kind::Dossier), (V2_OPCO, Kind::Facture)];
const DAY: Duration = Duration::from_hours(24);

fn quick() -> Setup {
    Setup::new().opcos([OPCO, V2_OPCO]).set("jobs.settle", "50ms")
}

/// Two empty listings count as an absence, so a look-up that overlooks a record makes a second copy at once.
fn impatient() -> Setup {
    quick().set("jobs.absent_after", "0s")
}

fn default_settings() -> Setup {
    Setup::new().set_opcos("rate_per_second", ())
}

/// Each case, through each API.
fn through_both<T: Clone>(cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = (Api, T)> {
    cases.into_iter().flat_map(|case| Api::BOTH.map(|api| (api, case.clone())))
}

/// The next write is stored, and its reply is lost.
fn lost_reply() -> Rule {
    Rule::writes().store_first().drop_connection().times(1)
}

/// The next write meets a 502 and is not stored, which the relay cannot know.
fn lost_request() -> Rule {
    Rule::writes().fail(502).times(1)
}

/// The same contract or invoice, with another amount.
fn corrected(sample: &Sample) -> Sample {
    let sample = sample.clone();
    match sample.kind {
        Kind::Dossier => sample.with("/cerfa/contrat/salaireEmbauche", 1010.5),
        Kind::Facture => sample.with("/montantTotal", 3350.4).with("/lignes/1/montant", 500),
        kind => panic!("a {kind:?} with other content is other paperwork"),
    }
}

fn amendment_of(dossier: &Sample) -> Sample {
    dossier
        .clone()
        .with("/cerfa/contrat/typeContratApp", 36)
        .with("/cerfa/contrat/numeroContratPrecedent", "044202609999001")
        .with("/cerfa/contrat/dateEffetAvenant", "2026-11-01T00:00:00Z")
}

fn with_second_maitre(dossier: &Sample) -> Sample {
    let maitre = json!({ "nom": "Tréhorel", "prenom": "Maud", "dateNaissance": "1979-02-11T00:00:00Z" });
    dossier.clone().with("/cerfa/maitre2", maitre)
}

fn twin_of(dossier: &Sample) -> Sample {
    dossier.clone().with("/cerfa/apprenti/prenom", "Léa").with("/cerfa/apprenti/nir", "2070344999002")
}

fn issued_today(facture: Sample) -> Sample {
    facture.with("/dateEmission", chrono::Utc::now().date_naive().to_string())
}

#[track_caller]
fn id_of(job: &Value) -> &str {
    job["jobId"].as_str().unwrap()
}

/// The number that the OPCO gave to the job's dossier or facture.
#[track_caller]
fn number_of(job: &Value) -> &str {
    let result = &job["result"];
    let number = result["numeroInterne"].as_str().or(result["numeroInterneFacture"].as_str());
    number.unwrap_or_else(|| panic!("the job has no number: {job}"))
}

/// One field of every step.
fn steps(job: &Value, field: &str) -> Value {
    job["progress"]["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

/// Asserts that `job` completed with no call, and with the result of `original`.
#[track_caller]
fn assert_duplicate(job: &Value, original: &Value) {
    assert_eq!(job["status"], "completed", "{job}");
    assert_eq!(job["duplicateOf"], id_of(original), "{job}");
    assert_eq!(job["attempts"], 0, "{job}");
    assert_eq!(job["result"], original["result"]);
}

/// Asserts that `job` failed with `code`, and that its error has each of `words`.
#[track_caller]
fn assert_failed(job: &Value, code: &str, words: &[&str]) {
    assert_eq!(job["error"]["code"], code, "{job}");
    let error = job["error"].to_string();
    for word in words {
        assert!(error.contains(word), "{word:?} is not in {error}");
    }
}
