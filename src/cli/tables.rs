//! Prints jobs as tables.

use std::io;

use prost_types::Timestamp;

use super::output::{line, remark, table};
use crate::{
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
    if job.wait.is_some() || job.error.is_some() {
        line("")?;
    }
    if let Some(wait) = &job.wait {
        line(&format!("waiting: {}", wait.message))?;
    }
    failure(job)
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

/// Says why the job failed, if it did.
pub fn failure(job: &Job) -> io::Result<()> {
    let Some(error) = &job.error else { return Ok(()) };
    line(&format!("  {}", error.message))?;
    error.details.iter().try_for_each(|detail| line(&remark(detail)))
}

pub fn steps(job: &Job) -> &[Step] {
    job.progress.as_ref().map_or(&[], |progress| &progress.steps)
}

pub fn status(job: &Job) -> String {
    let state = job.state().to_string();
    match &job.error {
        Some(error) => format!("{state} ({})", error.code),
        None => state,
    }
}

pub fn step_status(step: &Step) -> String {
    step.state().to_string() + if step.recovered { " (recovered)" } else { "" }
}

pub fn time(stamp: Option<Timestamp>) -> String {
    let time = stamp.and_then(|stamp| time_from(Timestamp { nanos: 0, ..stamp }));
    time.map(|time| time.naive_utc().to_string()).unwrap_or_default()
}
