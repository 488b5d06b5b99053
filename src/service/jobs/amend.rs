//! Cancelling and resolving a job, for a caller or an operator.

use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Jobs, Scope};
use crate::{
    job::{ActionType, Job, JobType, Resolution},
    paperwork::fields::Fields,
    proto,
    refusal::{Code, Refusal},
    service::{
        relay::ArrivalRecord,
        store::{RegisterWrite, Written},
    },
};

const MAX_RESULT_BYTES: usize = 4 << 10;
const MAX_NOTE_BYTES: usize = 1_000;

/// What a person says about a job in doubt.
pub struct Decision {
    pub resolution: Resolution,
    pub note: String,
    /// The revision of the job that the person looked at.
    pub revision: Option<u32>,
}

impl Jobs {
    pub async fn cancel(&self, id: Uuid, scope: Scope<'_>) -> Result<proto::Job, Refusal> {
        let mut job = self.find(id, scope).await?;
        match job.job_type() {
            JobType::SyncDiscovery => {
                return Ok(self.show(&self.syncs.cancel(id, scope.actor()).await?, scope));
            }
            JobType::SyncBatch => {
                return Err(Refusal::cannot_cancel("it is part of a sync; cancel the sync instead"));
            }
            _ => {}
        }
        loop {
            job.cancel(self.relay.store.now()).map_err(Refusal::cannot_cancel)?;
            job.note_action(ActionType::Cancel, scope.actor());
            if job.revision() == job.stored_revision() || self.write(&mut job).await? {
                return Ok(self.show(&job, scope));
            }
            job = self.find(id, scope).await?;
        }
    }

    pub async fn resolve(
        &self,
        id: Uuid,
        scope: Scope<'_>,
        decision: &Decision,
    ) -> Result<proto::Job, Refusal> {
        let (store, note) = (&self.relay.store, decision.note.trim());
        if note.len() > MAX_NOTE_BYTES {
            return Err(Refusal::invalid(
                "note",
                format!("is longer than the limit of {MAX_NOTE_BYTES} bytes"),
            ));
        }
        let resolve = |job: &mut Job, resolution: Resolution| {
            let action = resolution.action_type();
            job.resolve(store.now(), resolution, note.into()).map(|()| job.note_action(action, scope.actor()))
        };
        loop {
            let mut job = self.find(id, scope).await?;
            check_is_current(&job, decision)?;
            let is_written = if let Resolution::Arrived(result) = &decision.resolution {
                let result = checked_result(result, &job)?;
                let complete = |job: &mut Job| resolve(job, Resolution::Arrived(result.clone()));
                match self.relay.record_arrival(&mut job, &result, complete).await? {
                    ArrivalRecord::Written => true,
                    ArrivalRecord::JobChanged => false,
                    ArrivalRecord::NumberTaken => {
                        let path = format!("result.{}", job.call().spec().number_field.unwrap_or_default());
                        let fault = "belongs to other paperwork, which another job sent or the OPCO held before this call";
                        return Err(Refusal { code: Code::Conflict, ..Refusal::invalid(path, fault) });
                    }
                }
            } else {
                resolve(&mut job, decision.resolution.clone())?;
                self.write(&mut job).await?
            };
            if is_written {
                return Ok(self.show(&job, scope));
            }
        }
    }

    /// Says whether the job was written, as opposed to changed by another writer meanwhile.
    async fn write(&self, job: &mut Job) -> Result<bool, Refusal> {
        let written = self.relay.write(job, rand::random(), RegisterWrite::default()).await;
        if !matches!(written, Ok(Written::Fenced)) {
            // After an error too, since the write may have happened.
            self.relay.requeue(job);
        }
        Ok(written? == Written::Applied)
    }
}

/// Refuses a decision that was made about another state of the job than its present one.
fn check_is_current(job: &Job, decision: &Decision) -> Result<(), Refusal> {
    let (revision, was_resolved) = (job.revision(), !job.outcome().notes.is_empty());
    let message = match decision.revision {
        _ if !job.is_in_doubt() => {
            "Only a job that failed with OUTCOME_UNKNOWN, or that waits for a look-up, can be resolved."
                .to_owned()
        }
        Some(seen) if seen != revision => {
            format!("The job has changed since revision {seen}, and is now at {revision}. Look at it again.")
        }
        // Two people may each have decided to resend, and the first resend may have been lost too.
        None if was_resolved && matches!(decision.resolution, Resolution::Resend) => {
            format!(
                "The job has been resolved before. To send it again, give the revision that you checked: it is now at {revision}."
            )
        }
        _ => return Ok(()),
    };
    Err(Refusal::new(Code::Conflict, message))
}

/// `result` on one line, if it is a JSON object with the number of what the call created.
fn checked_result(result: &str, job: &Job) -> Result<String, Refusal> {
    let result = if result.trim().is_empty() { "{}" } else { result.trim() };
    if result.len() > MAX_RESULT_BYTES {
        return Err(Refusal::invalid(
            "result",
            format!("is longer than the limit of {MAX_RESULT_BYTES} bytes"),
        ));
    }
    serde_json::from_str::<Map<String, Value>>(result)
        .map_err(|error| Refusal::invalid("result", format!("must be a JSON object: {error}")))?;
    if let Some(field) = job.call().spec().number_field
        && Fields::parse(result).and_then(|fields| fields.text(field)).is_none()
    {
        return Err(Refusal::invalid(
            format!("result.{field}"),
            "is required: give the number that the OPCO shows",
        ));
    }
    // JSON has line breaks only between values.
    Ok(result.replace(['\r', '\n'], ""))
}
