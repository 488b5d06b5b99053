//! Prints jobs as tables.

use std::io;

use prost_types::Timestamp;

use super::output::{line, remark, table};
use crate::{
    job::FailureCode,
    proto::{Job, Step},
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
        ]
    };
    table(["JOB", "OPCO", "TYPE", "STATUS", "STEPS", "CREATED (UTC)"], jobs.iter().map(row))
}

/// Says what a job's status does not: what it left unsent or may have sent, its note, and why it failed.
pub fn remarks(job: &Job) -> io::Result<()> {
    for Step { name, duplicate_of, attempts, uncertain_attempts, .. } in steps(job) {
        if !duplicate_of.is_empty() {
            line(&format!("  {name}: not sent again, since job {duplicate_of} delivered it"))?;
        }
        if *uncertain_attempts > 0 {
            line(&format!("  {name}: {uncertain_attempts} of {attempts} attempts got no usable answer"))?;
        }
    }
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
