//! Prints jobs as tables.

use std::io;

use prost_types::Timestamp;

use super::output::{fields, line, remark, table};
use crate::{
    job::FailureCode,
    proto::{Job, JobCounts, Numbers, Step, Subject},
    view::time_from,
};

pub fn job(job: &Job) -> io::Result<()> {
    list(std::slice::from_ref(job))?;
    if !steps(job).is_empty() {
        line("")?;
        let row = |step: &Step| {
            [step.name.clone(), step_status(step), step.attempts.to_string(), step.result_json.clone()]
        };
        table(["STEP", "STATUS", "ATTEMPTS", "RESULT"], steps(job).iter().map(row))?;
    }
    line("")?;
    paperwork(&job.reference, job.subject.as_ref(), job.numbers.as_ref())?;
    line(&format!("revision: {}", job.revision))?;
    if let Some(wait) = &job.wait {
        line(&format!("waiting: {}", wait.message))?;
    }
    remarks(job)
}

pub fn list(jobs: &[Job]) -> io::Result<()> {
    let row = |job: &Job| {
        let progress = job.progress.as_ref().map(|done| format!("{}/{}", done.completed, done.total));
        [
            job.job_id.clone(),
            job.opco_id.clone(),
            job.r#type().to_string(),
            status(job),
            progress.unwrap_or_default(),
            time(job.create_time),
            job.reference.clone(),
        ]
    };
    table(["JOB", "OPCO", "TYPE", "STATUS", "STEPS", "CREATED (UTC)", "REFERENCE"], jobs.iter().map(row))
}

pub fn counts(counts: &JobCounts) -> io::Result<()> {
    let rows = counts.groups.iter().map(|group| {
        [group.opco_id.clone(), group.state().to_string(), group.error_code.clone(), group.count.to_string()]
    });
    table(["OPCO", "STATUS", "ERROR", "JOBS"], rows)?;
    line(&format!("{}{} in all", if counts.capped { "at least " } else { "" }, counts.total))
}

/// Says whose paperwork a job is, and which numbers the OPCO gave it.
pub fn paperwork(reference: &str, subject: Option<&Subject>, numbers: Option<&Numbers>) -> io::Result<()> {
    let (subject, numbers) = (subject.cloned().unwrap_or_default(), numbers.cloned().unwrap_or_default());
    let (dossier, facture) = (subject.dossier.unwrap_or_default(), subject.facture.unwrap_or_default());
    fields([
        ("reference", reference),
        ("CFA", &dossier.siret_cfa),
        ("employer", &dossier.siret_employeur),
        ("contract starts", &dossier.date_debut_contrat),
        ("cites dossier", &subject.numero_interne_dossier),
        ("facture", &facture.numero),
        ("amount", &facture.montant_total),
        ("issuer", &facture.siret_emetteur),
        ("numeroInterne", &numbers.numero_interne),
        ("numeroExterne", &numbers.numero_externe),
        ("numeroDeca", &numbers.numero_deca),
        ("numeroInterneFacture", &numbers.numero_interne_facture),
        ("numeroInterneDocument", &numbers.numero_interne_document),
    ])
}

/// Says which steps were left unsent, or may have been sent more than once.
pub fn step_remarks(steps: &[Step]) -> io::Result<()> {
    for Step { name, duplicate_of, attempts, uncertain_attempts, .. } in steps {
        if !duplicate_of.is_empty() {
            line(&format!("  {name}: not sent again, since job {duplicate_of} delivered it"))?;
        }
        if *uncertain_attempts > 0 {
            line(&format!("  {name}: {uncertain_attempts} of {attempts} attempts got no usable answer"))?;
        }
    }
    Ok(())
}

/// Says what a job's status does not: what it left unsent or may have sent, its note, and why it failed.
pub fn remarks(job: &Job) -> io::Result<()> {
    step_remarks(steps(job))?;
    if !job.note.is_empty() {
        line(&format!("  note: {}", job.note))?;
    }
    let Some(error) = &job.error else { return Ok(()) };
    let mut message = error.message.clone();
    if error.code == FailureCode::AlreadySent.name() {
        message = message.replace("allowDuplicate=true", "--allow-duplicate");
    }
    line(&format!("  {message}"))?;
    error.details.iter().try_for_each(|detail| line(&remark(detail)))
}

pub fn steps(job: &Job) -> &[Step] {
    job.progress.as_ref().map_or(&[], |progress| &progress.steps)
}

pub fn status(job: &Job) -> String {
    let state = job.state().to_string();
    match &job.error {
        Some(error) => format!("{state} ({})", error.code),
        None if !job.duplicate_of.is_empty() => format!("{state} (duplicate)"),
        None => state,
    }
}

pub fn step_status(step: &Step) -> String {
    let state = step.state().to_string();
    if !step.duplicate_of.is_empty() {
        return state + " (duplicate)";
    }
    state + if step.recovered { " (recovered)" } else { "" }
}

pub fn time(stamp: Option<Timestamp>) -> String {
    let time = stamp.and_then(|stamp| time_from(Timestamp { nanos: 0, ..stamp }));
    time.map(|time| time.naive_utc().to_string()).unwrap_or_default()
}
