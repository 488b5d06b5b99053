//! Turns a request into a sealed job.

use std::sync::Arc;

use uuid::Uuid;

use super::{Jobs, Scope, dry_run::DryRun};
use crate::{
    job::{Header, Job, JobType, Priority, State, StepSpec},
    paperwork::{self, DossierFacts, Options, Request},
    refusal::{Code, Refusal},
    service::{Submitted, Tenant, idempotency, store::NewJob},
};

/// A larger request is read and sealed on a blocking thread, so as not to hold up other requests.
const MAX_INLINE_BYTES: usize = 2 << 20;
const MAX_REFERENCE_BYTES: usize = 255;

pub struct Submission {
    pub opco_id: String,
    /// Empty for none.
    pub idempotency_key: String,
    pub reference: Option<String>,
    pub priority: Priority,
    pub resumes: Option<Uuid>,
    pub validate_only: bool,
    pub allow_duplicate: bool,
    pub request: Request,
    /// The size of `request`.
    pub bytes: usize,
}

enum Prepared {
    Sealed(Box<NewJob>),
    Checked(Box<DryRun>),
}

/// A reference as it is stored and searched for. A blank one is none.
pub fn parse_reference(text: &str) -> Result<Option<String>, Refusal> {
    let text = text.trim();
    if text.len() > MAX_REFERENCE_BYTES {
        let limit = format!("is longer than the limit of {MAX_REFERENCE_BYTES} bytes");
        return Err(Refusal::invalid("reference", limit));
    }
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

impl Jobs {
    /// Checks and seals the request, stores its job, and adds that to its lane.
    pub async fn submit(
        self: &Arc<Self>,
        tenant: Tenant,
        submission: Submission,
    ) -> Result<Submitted, Refusal> {
        let id = idempotency::job_id(&tenant, &submission.idempotency_key)?;
        let earlier = match submission.resumes {
            Some(earlier) => Some(Box::pin(self.job_to_resume(&tenant, earlier)).await?),
            None => None,
        };
        let named =
            idempotency::jobs_across_merges(&self.relay.store, &tenant, &submission.idempotency_key).await?;
        let prepared = if submission.bytes > MAX_INLINE_BYTES {
            let (jobs, tenant) = (self.clone(), tenant.clone());
            let preparing =
                tokio::task::spawn_blocking(move || jobs.prepare(id, &tenant, submission, earlier, &named));
            preparing.await.map_err(|_| Refusal::internal())??
        } else {
            self.prepare(id, &tenant, submission, earlier, &named)?
        };
        match prepared {
            Prepared::Checked(run) => Ok(Box::pin(self.finish_dry_run(&tenant, *run)).await),
            Prepared::Sealed(job) => self.enqueue(job).await,
        }
    }

    async fn job_to_resume(&self, tenant: &Tenant, id: Uuid) -> Result<Job, Refusal> {
        let job = match self.find(id, Scope { tenant: Some(tenant.id()), opco_id: "" }).await {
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

    /// The id of a request's job, and the salt of its fingerprints. After a merge, these must be those of the
    /// job that it repeats (among `named`) or resumes, or the two could not be compared.
    fn id_and_salt(
        &self,
        id: Uuid,
        tenant: Uuid,
        digests: &[&[u8]],
        named: &[Job],
        earlier: Option<&Job>,
    ) -> (Uuid, Uuid) {
        let store = &self.relay.store;
        let merged = store.cached_settings().merged_with(tenant);
        let salts = || [tenant].into_iter().chain(merged.iter().copied());
        let shared_steps = |job: &Job, salt| {
            let has = |print: &Vec<u8>| job.history().steps.iter().any(|step| step.fingerprint == *print);
            digests.iter().map(|digest| store.fingerprint(salt, digest)).filter(has).count()
        };
        let repeated = named.iter().find_map(|job| {
            Some((job.id(), salts().find(|&salt| shared_steps(job, salt) == digests.len())?))
        });
        let resumed = || earlier.and_then(|job| salts().find(|&salt| shared_steps(job, salt) > 0));
        repeated.unwrap_or_else(|| (named.first().map_or(id, Job::id), resumed().unwrap_or(tenant)))
    }

    fn prepare(
        &self,
        id: Uuid,
        tenant: &Tenant,
        submission: Submission,
        earlier: Option<Job>,
        named: &[Job],
    ) -> Result<Prepared, Refusal> {
        let Submission {
            opco_id, reference, priority, resumes, validate_only, allow_duplicate, request, ..
        } = submission;
        let (store, (opco, _)) = (&self.relay.store, self.relay.opco(&opco_id)?);
        if earlier.as_ref().is_some_and(|earlier| &**earlier.opco() != opco.id()) {
            return Err(Refusal::invalid("resumes", "names a job of another OPCO"));
        }
        let job_type = match &request {
            Request::Single(kind, _) => kind.spec().job_type,
            Request::Composite { .. } => JobType::Composite,
        };

        let offers = |call| opco.offers(call);
        let created_at = store.now();
        let warnings_as_of = validate_only.then(|| created_at.date_naive());
        let reading =
            paperwork::read(request, &Options { offers: &offers, limits: self.limits, warnings_as_of })
                .map_err(|refusal| match refusal {
                    paperwork::Refusal::Invalid(faults) => Refusal::faults(Code::Invalid, faults),
                    paperwork::Refusal::TooLarge(fault) => Refusal::faults(Code::TooLarge, vec![fault]),
                    paperwork::Refusal::Unsupported(kind) => Refusal::new(
                        Code::NotSupported,
                        format!("{} takes no {kind} through its API.", opco.id()),
                    ),
                })?;

        let digests = Vec::from_iter(reading.steps.iter().map(|step| &step.digest[..]));
        let (id, salt) = self.id_and_salt(id, tenant.id(), &digests, named, earlier.as_ref());
        let (mut steps, mut bodies) = (Vec::new(), Vec::new());
        for (index, step) in reading.steps.into_iter().enumerate() {
            let (call, body) = step.send.unzip();
            let fingerprint = store.fingerprint(salt, &step.digest);
            steps.push(StepSpec {
                kind: step.kind.into(),
                call: call.map(Into::into),
                fingerprint,
                may_have_left: false,
                precedes_facture: step.precedes_facture,
            });
            bodies.extend(body.map(|body| (index, body)));
        }
        let opco = opco.id().into();
        let header = Header { id, tenant: tenant.id(), opco, job_type, priority, created_at, resumes };
        let reference = reference.or_else(|| earlier.as_ref()?.outcome().reference.clone());
        let mut job = Job::new(header, steps)
            .described(reference, reading.subject, reading.cited)
            .allowing_duplicates(allow_duplicate);
        if reading.existing_dossier.is_some() {
            job.note_dossier(
                DossierFacts { numero_interne: reading.existing_dossier, ..DossierFacts::default() }
                    .to_json(),
            );
        }
        if let Some(earlier) = earlier {
            let faults = job.take_over(&earlier)?;
            if !faults.is_empty() {
                return Err(Refusal::faults(Code::Invalid, faults));
            }
            bodies.retain(|(step, _)| job.outcome().result(*step).is_none() || *step == job.payload_step());
        }
        Ok(if validate_only {
            Prepared::Checked(Box::new(DryRun {
                job,
                bodies,
                warnings: reading.warnings,
                billed: reading.billed,
            }))
        } else {
            Prepared::Sealed(store.seal(job, &tenant.api_key, bodies))
        })
    }
}
