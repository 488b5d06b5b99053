//! `JobService`.

use tonic::{Request, Response};
use uuid::Uuid;

use super::{Api, Reply, job_id, submit, watch::JobStream};
use crate::{
    intake::{Resolution, Scope},
    job::{Job, PauseReason},
    proto::{self, JobState, WaitReason, job_service_server::JobService},
    refusal::Refusal,
    relay::Relay,
    view,
};

#[tonic::async_trait]
impl JobService for Api {
    type StreamJobStatusStream = JobStream;

    async fn submit_job(&self, request: Request<proto::SubmitJobRequest>) -> Reply<proto::SubmitJobResponse> {
        let tenant = self.tenant(&request).await?;
        let (opco, _) = self.relay.opco(&request.get_ref().opco_id)?;
        let submission = submit::submission(request.into_inner())?;
        let submitted = self.intake.submit(tenant, submission).await?;
        Ok(Response::new(submit::response(submitted, opco.id())))
    }

    async fn get_job(&self, request: Request<proto::GetJobRequest>) -> Reply<proto::GetJobResponse> {
        let proto::GetJobRequest { job_id: id, opco_id } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        let job = self.intake.find(job_id(id)?, &scope).await?;
        Ok(Response::new(proto::GetJobResponse { job: Some(present(&self.relay, &job)) }))
    }

    async fn stream_job_status(&self, request: Request<proto::StreamJobStatusRequest>) -> Reply<JobStream> {
        let proto::StreamJobStatusRequest { job_id: id, opco_id, after_revision } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        Ok(Response::new(self.watch(job_id(id)?, &scope, *after_revision).await?))
    }

    async fn list_jobs(&self, request: Request<proto::ListJobsRequest>) -> Reply<proto::ListJobsResponse> {
        let tenant = self.tenant(&request).await?.hash.tenant();
        let (jobs, next_page_token) = self.page(Some(tenant), request.into_inner()).await?;
        let jobs = jobs.into_iter().map(|(_, job)| job).collect();
        Ok(Response::new(proto::ListJobsResponse { jobs, next_page_token }))
    }

    async fn cancel_job(&self, request: Request<proto::CancelJobRequest>) -> Reply<proto::CancelJobResponse> {
        let proto::CancelJobRequest { job_id: id, opco_id } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        let job = self.intake.cancel(job_id(id)?, &scope).await?;
        Ok(Response::new(proto::CancelJobResponse { job: Some(present(&self.relay, &job)) }))
    }

    async fn resolve_job(
        &self,
        request: Request<proto::ResolveJobRequest>,
    ) -> Reply<proto::ResolveJobResponse> {
        let tenant = self.tenant(&request).await?.hash.tenant();
        let job = self.resolve(Some(tenant), request.into_inner()).await?;
        Ok(Response::new(proto::ResolveJobResponse { job: Some(job) }))
    }
}

impl Api {
    async fn scope<'a, T>(&self, request: &Request<T>, opco_id: &'a str) -> Result<Scope<'a>, Refusal> {
        Ok(Scope { tenant: Some(self.tenant(request).await?.hash.tenant()), opco_id })
    }

    pub(super) async fn resolve(
        &self,
        tenant: Option<Uuid>,
        request: proto::ResolveJobRequest,
    ) -> Result<proto::Job, Refusal> {
        let resolution = match request.resolution() {
            proto::Resolution::Arrived => Resolution::Arrived(request.result_json),
            proto::Resolution::Resend if request.result_json.is_empty() => Resolution::Resend,
            proto::Resolution::Resend => return Err(Refusal::invalid("result", "goes only with arrived")),
            proto::Resolution::Unspecified => {
                return Err(Refusal::invalid("resolution", "must be arrived or resend"));
            }
        };
        let scope = Scope { tenant, opco_id: &request.opco_id };
        let job = self.intake.resolve(job_id(&request.job_id)?, &scope, &resolution).await?;
        Ok(present(&self.relay, &job))
    }
}

/// The job as it stands. A paused lane touches none of its jobs, so its reason is added here.
pub fn present(relay: &Relay, job: &Job) -> proto::Job {
    let mut message = view::job_message(job, job.history.revision());
    let is_waiting =
        job.holder.is_none() && matches!(message.state(), JobState::Pending | JobState::Processing);
    if is_waiting && message.wait.is_none() {
        message.wait =
            lane_pause(relay, &job.opco, relay.dispatch.lane(&job.opco).and_then(|lane| lane.hold()));
    }
    message
}

pub fn lane_pause(relay: &Relay, opco: &str, hold: Option<PauseReason>) -> Option<proto::Wait> {
    Some(view::wait(match hold {
        _ if relay.store.cached_settings().is_paused(opco) => WaitReason::Paused,
        Some(PauseReason::Outage) => WaitReason::Outage,
        Some(PauseReason::Credentials) => WaitReason::Credentials,
        None => return None,
    }))
}
