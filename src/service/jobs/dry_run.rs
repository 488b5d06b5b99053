//! The calls that a dry run shows.

use crate::{
    job::{CallBody, Job},
    paperwork::{self, Numbers},
    proto,
};

/// The calls that the new `job` would make. Each body comes with the index of its step.
pub(super) fn planned_calls(job: &Job, bodies: &[(usize, CallBody)]) -> Vec<proto::PlannedCall> {
    let plan = |(stored_for, body): &(usize, CallBody)| {
        // Only the first call has all its numbers before any reply has come.
        let is_first = *stored_for == job.payload_step();
        let exact = is_first.then(|| paperwork::prepare(job, body, || Numbers::of(job)).ok()).flatten();
        let step = if is_first { job.step() } else { *stored_for };
        proto::PlannedCall {
            step: job.step_name(step),
            path: job.call_of(step).spec().path.to_owned(),
            json: String::from_utf8_lossy(&exact.as_ref().unwrap_or(body).json).into_owned(),
            json_sha256: exact.map(|body| hex::encode(body.json_sha256())).unwrap_or_default(),
            file_sha256: hex::encode(&body.file_sha256),
        }
    };
    bodies.iter().map(plan).collect()
}
