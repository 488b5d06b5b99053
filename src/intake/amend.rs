//! Finding, cancelling and resolving a job, for a caller or an operator.

use serde_json::{Map, Value};
use uuid::Uuid;

use super::Intake;
use crate::{
    job::{Job, JobType},
    refusal::{Code, Refusal},
    store::Written,
};

const MAX_RESULT_BYTES: usize = 4 << 10;

/// Which jobs the asker can see.
pub struct Scope<'a> {
    /// None for the operator.
    pub tenant: Option<Uuid>,
    /// Empty for any.
    pub opco_id: &'a str,
}

impl Scope<'_> {
    fn holds(&self, job: &Job) -> bool {
        self.tenant.is_none_or(|tenant| tenant == job.tenant)
            && (self.opco_id.is_empty() || self.opco_id.eq_ignore_ascii_case(&job.opco))
    }
}

pub enum Resolution {
    /// With the numbers that the OPCO shows, as a JSON object.
    Arrived(String),
    Resend,
}

impl Intake {
    pub async fn find(&self, id: Uuid, scope: &Scope<'_>) -> Result<Job, Refusal> {
        self.relay.store.job(id).await?.filter(|job| scope.holds(job)).ok_or_else(Refusal::job_not_found)
    }

    pub async fn cancel(&self, id: Uuid, scope: &Scope<'_>) -> Result<Job, Refusal> {
        match self.find(id, scope).await?.job_type {
            JobType::SyncDiscovery => self.relay.cancel_sync(id).await,
            JobType::SyncBatch => {
                Err(Refusal::cannot_cancel("it is part of a sync; cancel the sync instead"))
            }
            _ => {
                let cancel =
                    |job: &mut Job| job.cancel(self.relay.store.now()).map_err(Refusal::cannot_cancel);
                self.amend(id, scope, |job| cancel(job).map(|()| None)).await
            }
        }
    }

    pub async fn resolve(
        &self,
        id: Uuid,
        scope: &Scope<'_>,
        resolution: &Resolution,
    ) -> Result<Job, Refusal> {
        let store = &self.relay.store;
        self.amend(id, scope, |job| {
            if !job.is_unresolved() {
                let message = "Only a job that failed with OUTCOME_UNKNOWN can be resolved.";
                return Err(Refusal::new(Code::Conflict, message));
            }
            match resolution {
                Resolution::Arrived(result) => {
                    let result = if result.trim().is_empty() { "{}" } else { result.trim() };
                    let mark = number_in(result, job)?.map(|number| store.mark(job, &number));
                    // JSON has line breaks only between values, and a result is shown on one line.
                    job.complete_step(store.now(), result.replace(['\r', '\n'], ""), true);
                    Ok(mark)
                }
                Resolution::Resend => {
                    job.resend(store.now());
                    Ok(None)
                }
            }
        })
        .await
    }

    /// `change` gives the mark of what the job created, if anything.
    async fn amend(
        &self,
        id: Uuid,
        scope: &Scope<'_>,
        change: impl Fn(&mut Job) -> Result<Option<i64>, Refusal>,
    ) -> Result<Job, Refusal> {
        loop {
            let mut job = self.find(id, scope).await?;
            let revision = job.history.revision();
            let mark = change(&mut job)?;
            if job.history.revision() == revision {
                return Ok(job);
            }
            let written = self.relay.write(&mut job, rand::random(), mark).await;
            if !matches!(written, Ok(Written::Fenced)) {
                // After an error too, since the write may have happened.
                self.relay.requeue(&job);
                return Ok(written.map(|_| job)?);
            }
        }
    }
}

/// The number may be left out only if no later step could need it.
fn number_in(result: &str, job: &Job) -> Result<Option<String>, Refusal> {
    if result.len() > MAX_RESULT_BYTES {
        return Err(Refusal::invalid(
            "result",
            format!("is longer than the limit of {MAX_RESULT_BYTES} bytes"),
        ));
    }
    let fields: Map<String, Value> = serde_json::from_str(result)
        .map_err(|error| Refusal::invalid("result", format!("must be a JSON object: {error}")))?;
    let field = job.call().number_field().unwrap_or_default();
    let has_later_call = job.history.steps[job.step() + 1..].iter().any(|spec| spec.call.is_some());
    match fields.get(field) {
        Some(Value::String(number)) if !number.trim().is_empty() => Ok(Some(number.trim().to_owned())),
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        _ if has_later_call => {
            Err(Refusal::invalid(format!("result.{field}"), "is required: later steps cite it"))
        }
        _ => Ok(None),
    }
}
