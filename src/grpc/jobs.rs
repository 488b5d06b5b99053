//! `JobService`.

use futures_util::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};
use uuid::Uuid;

use super::{Api, Reply, job_id, submit};
use crate::{
    job::Resolution,
    proto::{self, job_service_server::JobService},
    refusal::Refusal,
    service::{Decision, Scope},
};

#[tonic::async_trait]
impl JobService for Api {
    type StreamJobStatusStream = BoxStream<'static, Result<proto::StreamJobStatusResponse, Status>>;

    async fn submit_job(&self, request: Request<proto::SubmitJobRequest>) -> Reply<proto::SubmitJobResponse> {
        let tenant = self.tenant(&request).await?;
        let opco_id = self.service.opcos.id(&request.get_ref().opco_id)?;
        let submitted = self.service.jobs.submit(tenant, submit::submission(request.into_inner())?).await?;
        Ok(Response::new(submit::response(submitted, opco_id)))
    }

    async fn get_job(&self, request: Request<proto::GetJobRequest>) -> Reply<proto::GetJobResponse> {
        let proto::GetJobRequest { job_id: id, opco_id } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        Ok(Response::new(proto::GetJobResponse {
            job: Some(self.service.jobs.get(job_id(id)?, scope).await?),
        }))
    }

    async fn stream_job_status(
        &self,
        request: Request<proto::StreamJobStatusRequest>,
    ) -> Reply<Self::StreamJobStatusStream> {
        let proto::StreamJobStatusRequest { job_id: id, opco_id, after_revision } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        let updates = self.service.jobs.watch(job_id(id)?, scope, *after_revision).await?;
        Ok(Response::new(updates.map(|job| Ok(proto::StreamJobStatusResponse { job: Some(job?) })).boxed()))
    }

    async fn list_jobs(&self, request: Request<proto::ListJobsRequest>) -> Reply<proto::ListJobsResponse> {
        let tenant = self.tenant(&request).await?.id();
        Ok(Response::new(self.list(Some(tenant), request.get_ref()).await?))
    }

    async fn cancel_job(&self, request: Request<proto::CancelJobRequest>) -> Reply<proto::CancelJobResponse> {
        let proto::CancelJobRequest { job_id: id, opco_id } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        let job = self.service.jobs.cancel(job_id(id)?, scope).await?;
        Ok(Response::new(proto::CancelJobResponse { job: Some(job) }))
    }

    async fn resolve_job(
        &self,
        request: Request<proto::ResolveJobRequest>,
    ) -> Reply<proto::ResolveJobResponse> {
        let tenant = self.tenant(&request).await?.id();
        let job = self.resolve(Some(tenant), request.into_inner()).await?;
        Ok(Response::new(proto::ResolveJobResponse { job: Some(job) }))
    }

    async fn get_job_history(
        &self,
        request: Request<proto::GetJobHistoryRequest>,
    ) -> Reply<proto::GetJobHistoryResponse> {
        let proto::GetJobHistoryRequest { job_id: id, opco_id } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        let history = self.service.jobs.calls_and_actions(job_id(id)?, scope).await?;
        Ok(Response::new(proto::GetJobHistoryResponse { history: Some(history) }))
    }

    async fn get_receipt(
        &self,
        request: Request<proto::GetReceiptRequest>,
    ) -> Reply<proto::GetReceiptResponse> {
        let proto::GetReceiptRequest { job_id: id, opco_id } = request.get_ref();
        let scope = self.scope(&request, opco_id).await?;
        Ok(Response::new(self.service.jobs.receipt(job_id(id)?, scope).await?))
    }
}

impl Api {
    async fn scope<'a, T>(&self, request: &Request<T>, opco_id: &'a str) -> Result<Scope<'a>, Refusal> {
        Ok(Scope { tenant: Some(self.tenant(request).await?.id()), opco_id })
    }

    pub(super) async fn resolve(
        &self,
        tenant: Option<Uuid>,
        request: proto::ResolveJobRequest,
    ) -> Result<proto::Job, Refusal> {
        let resolution = match request.resolution() {
            proto::Resolution::Unspecified => {
                return Err(Refusal::invalid("resolution", "must be arrived, resend or abandon"));
            }
            proto::Resolution::Arrived => Resolution::Arrived(request.result_json),
            _ if !request.result_json.is_empty() => {
                return Err(Refusal::invalid("result", "goes only with arrived"));
            }
            proto::Resolution::Resend => Resolution::Resend,
            proto::Resolution::Abandon => Resolution::Abandon,
        };
        let decision = Decision { resolution, note: request.note, revision: request.revision };
        let scope = Scope { tenant, opco_id: &request.opco_id };
        self.service.jobs.resolve(job_id(&request.job_id)?, scope, &decision).await
    }
}
