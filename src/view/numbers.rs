//! The numbers that an OPCO gave, as typed fields. They are read from the stored replies each time, so a job
//! stores nothing more for them.

use crate::{
    job::{Job, Kind, Stage},
    paperwork::{DossierFacts, Numbers, fields::Fields},
    proto,
};

/// The numbers in a step's result. None if it has none.
pub(super) fn step_numbers(job: &Job, step: usize) -> Option<proto::Numbers> {
    let result = job.outcome().result(step).filter(|_| !job.job_type().is_sync())?;
    numbers_in(result, job.history().steps[step].kind())
}

/// The numbers of the job at `revision`, at which its steps are `steps`.
pub(super) fn job_numbers(job: &Job, revision: u32, steps: &[proto::Step]) -> Option<proto::Numbers> {
    let history = job.history();
    // The read for a facture adds no revision, so what it gave shows once that facture has left or ended.
    let has_used_read = (0..steps.len()).any(|step| {
        let change = history.latest(step, revision);
        history.steps[step].kind() == Kind::Facture
            && (change.calls > 0
                || matches!(change.stage(), Stage::Completed | Stage::Failed | Stage::Cancelled))
    });
    let facts = DossierFacts::of(job);
    let once_used = |number: Option<String>| number.filter(|_| has_used_read).unwrap_or_default();
    let read = Some(proto::Numbers {
        numero_interne: facts.numero_interne.unwrap_or_default(),
        numero_externe: once_used(facts.numero_externe),
        numero_deca: once_used(facts.numero_deca),
        ..proto::Numbers::default()
    });
    let first = |field: fn(&proto::Numbers) -> &String| {
        let known = steps.iter().flat_map(|step| &step.numbers).chain(&read);
        known.map(field).find(|number| !number.is_empty()).cloned().unwrap_or_default()
    };
    if_any(proto::Numbers {
        numero_interne: first(|numbers| &numbers.numero_interne),
        numero_externe: first(|numbers| &numbers.numero_externe),
        numero_deca: first(|numbers| &numbers.numero_deca),
        numero_interne_facture: first(|numbers| &numbers.numero_interne_facture),
        numero_interne_document: steps[0]
            .numbers
            .as_ref()
            .map(|numbers| numbers.numero_interne_document.clone())
            .unwrap_or_default(),
    })
}

/// Only the numbers that paperwork of this kind is given count, since a reply may echo those that it cites.
fn numbers_in(result: &str, kind: Kind) -> Option<proto::Numbers> {
    let reply = Fields::parse(result.trim_start())?;
    let dossier = if kind == Kind::Dossier { Numbers::of_dossier(&reply) } else { Numbers::default() };
    let facture = if kind == Kind::Facture { reply.text("numeroInterneFacture") } else { None };
    if_any(proto::Numbers {
        numero_interne: dossier.numero_interne.unwrap_or_default(),
        numero_externe: dossier.numero_externe.unwrap_or_default(),
        numero_deca: dossier.numero_deca.unwrap_or_default(),
        numero_interne_facture: facture.unwrap_or_default(),
        numero_interne_document: reply.text("numeroInterneDocument").unwrap_or_default(),
    })
}

fn if_any(numbers: proto::Numbers) -> Option<proto::Numbers> {
    Some(numbers).filter(|numbers| *numbers != proto::Numbers::default())
}
