//! Cancelling and resolving a job, for a caller or an operator.

use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Jobs, Scope};
use crate::{
    job::{Job, JobType},
    proto,
    refusal::{Code, Refusal},
    service::store::Written,
};

const MAX_RESULT_BYTES: usize = 4 << 10;

/// A person's decision on a job that failed with `OUTCOME_UNKNOWN`.
pub enum Resolution {
    /// The call did arrive. Holds the numbers that the OPCO shows, as a JSON object.
    Arrived(String),
    Resend,
}

impl Jobs {
    pub async fn cancel(&self, id: Uuid, scope: Scope<'_>) -> Result<proto::Job, Refusal> {
        let job = self.find(id, scope).await?;
        let cancelled = match job.job_type() {
            JobType::SyncDiscovery => self.syncs.cancel(id).await,
            JobType::SyncBatch => {
                Err(Refusal::cannot_cancel("it is part of a sync; cancel the sync instead"))
            }
            _ => {
                let cancel =
                    |job: &mut Job| job.cancel(self.relay.store.now()).map_err(Refusal::cannot_cancel);
                self.amend(job, scope, |job| cancel(job).map(|()| None)).await
            }
        };
        Ok(self.show(&cancelled?, scope))
    }

    pub async fn resolve(
        &self,
        id: Uuid,
        scope: Scope<'_>,
        resolution: &Resolution,
    ) -> Result<proto::Job, Refusal> {
        let store = &self.relay.store;
        let resolve = |job: &mut Job| {
            if !job.is_unresolved() {
                let message = "Only a job that failed with OUTCOME_UNKNOWN can be resolved.";
                return Err(Refusal::new(Code::Conflict, message));
            }
            match resolution {
                Resolution::Arrived(result) => {
                    let result = if result.trim().is_empty() { "{}" } else { result.trim() };
                    let mark = number_in(result, job)?.map(|number| store.mark(job, &number));
                    // JSON has line breaks only between values, and a result is shown on one line.
                    job.resolve_arrived(store.now(), result.replace(['\r', '\n'], ""))?;
                    Ok(mark)
                }
                Resolution::Resend => {
                    job.resolve_resend(store.now())?;
                    Ok(None)
                }
            }
        };
        Ok(self.show(&self.amend(self.find(id, scope).await?, scope, resolve).await?, scope))
    }

    /// Applies `change` and writes the job, starting again if another writer came first. `change`
    /// returns the `mark` that `Store::write` takes.
    async fn amend(
        &self,
        mut job: Job,
        scope: Scope<'_>,
        change: impl Fn(&mut Job) -> Result<Option<i64>, Refusal>,
    ) -> Result<Job, Refusal> {
        loop {
            let mark = change(&mut job)?;
            if job.revision() == job.stored_revision() {
                return Ok(job);
            }
            let written = self.relay.write(&mut job, rand::random(), mark).await;
            if !matches!(written, Ok(Written::Fenced)) {
                // The job is requeued after an error too, since the write may have happened.
                self.relay.requeue(&job);
                return Ok(written.map(|_| job)?);
            }
            job = self.find(job.id(), scope).await?;
        }
    }
}

/// The OPCO's number in a resolution's `result`. It may be left out only if no later step makes a call.
fn number_in(result: &str, job: &Job) -> Result<Option<String>, Refusal> {
    if result.len() > MAX_RESULT_BYTES {
        return Err(Refusal::invalid(
            "result",
            format!("is longer than the limit of {MAX_RESULT_BYTES} bytes"),
        ));
    }
    let fields: Map<String, Value> = serde_json::from_str(result)
        .map_err(|error| Refusal::invalid("result", format!("must be a JSON object: {error}")))?;
    let field = job.call().spec().number_field.unwrap_or_default();
    let has_later_call = job.history().steps[job.step() + 1..].iter().any(|spec| spec.call.is_some());
    match fields.get(field) {
        Some(Value::String(number)) if !number.trim().is_empty() => Ok(Some(number.trim().to_owned())),
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        _ if has_later_call => {
            Err(Refusal::invalid(format!("result.{field}"), "is required: later steps cite it"))
        }
        _ => Ok(None),
    }
}
