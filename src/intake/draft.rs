//! Turns a request into a sealed job.

use super::{Intake, Scope, Submission};
use crate::{
    job::{Call, Detail, History, Job, JobType, Outcome, State, StepSpec},
    paperwork::{self, Options, Request},
    refusal::{Code, Refusal},
    relay::Tenant,
    store::NewJob,
};

pub enum Draft {
    Sealed(Box<NewJob>),
    Checked(Vec<Detail>),
}

impl Intake {
    pub(super) async fn job_to_resume(&self, tenant: &Tenant, id: uuid::Uuid) -> Result<Job, Refusal> {
        let job = match self.find(id, &Scope { tenant: Some(tenant.hash.tenant()), opco_id: "" }).await {
            Err(refusal) if refusal.code == Code::NotFound => {
                Err(Refusal { code: Code::NotFound, ..Refusal::invalid("resumes", "names no job") })
            }
            found => found,
        }?;
        let obstacle = match job.state() {
            _ if job.is_unresolved() => "has an unknown outcome: resolve it first",
            State::Failed | State::Cancelled => return Ok(job),
            State::Pending | State::Processing => "has not ended",
            State::Completed => "is completed",
        };
        Err(Refusal { code: Code::Conflict, ..Refusal::invalid("resumes", format!("that job {obstacle}")) })
    }

    pub(super) fn draft(
        &self,
        tenant: &Tenant,
        submission: Submission,
        earlier: Option<Job>,
    ) -> Result<Draft, Refusal> {
        let Submission { opco_id, idempotency_key, priority, resumes, validate_only, request, .. } =
            submission;
        let (store, (opco, _)) = (&self.relay.store, self.relay.opco(&opco_id)?);
        if earlier.as_ref().is_some_and(|earlier| &*earlier.opco != opco.id()) {
            return Err(Refusal::invalid("resumes", "names a job of another OPCO"));
        }
        let job_type = match &request {
            Request::Single(kind, _) => JobType::from(*kind),
            Request::Composite { .. } => JobType::Composite,
        };

        // A convention cannot travel with a dossier that has already left.
        let dossier_has_left = earlier.as_ref().is_some_and(|earlier| earlier.outcome.result(0).is_some());
        let offers = |call| match call {
            Call::DossierV1 if dossier_has_left => true,
            Call::DossierV2 if dossier_has_left => false,
            call => opco.offers(call),
        };
        let now = store.now();
        let warnings_as_of = validate_only.then(|| now.date_naive());
        let reading =
            paperwork::read(request, &Options { offers: &offers, limits: self.limits, warnings_as_of })
                .map_err(|refusal| match refusal {
                    paperwork::Refusal::Invalid(faults) => Refusal::faults(Code::Invalid, faults),
                    paperwork::Refusal::TooLarge(fault) => Refusal::faults(Code::TooLarge, vec![fault]),
                    paperwork::Refusal::Unsupported(kind) => Refusal::new(
                        Code::NotSupported,
                        format!("{} takes no {} through its API.", opco.id(), kind.name()),
                    ),
                })?;

        let (mut steps, mut call_bodies) = (Vec::new(), Vec::new());
        for (index, step) in reading.steps.into_iter().enumerate() {
            let (call, call_body) = step.send.unzip();
            let fingerprint = store.fingerprint(tenant.hash.tenant(), &step.digest);
            steps.push(StepSpec { kind: step.kind.into(), call: call.map(Into::into), fingerprint });
            call_bodies.extend(call_body.map(|call_body| (index, call_body)));
        }
        let mut job = Job {
            id: tenant.job_id(&idempotency_key),
            tenant: tenant.hash.tenant(),
            opco: opco.id().into(),
            job_type,
            priority,
            created_at: now,
            resumes,
            fence: rand::random(),
            stored_revision: 1,
            holder: None,
            due_at: None,
            history: History::new(steps),
            outcome: Outcome::default(),
        };
        if let Some(earlier) = earlier {
            job.take_over(&earlier).map_err(|faults| Refusal::faults(Code::Invalid, faults))?;
            call_bodies.retain(|(step, _)| job.outcome.result(*step).is_none());
        }
        Ok(if validate_only {
            Draft::Checked(reading.warnings)
        } else {
            Draft::Sealed(store.seal(job, &tenant.api_key, call_bodies))
        })
    }
}
