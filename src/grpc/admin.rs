//! `AdminService`. The admin token is checked before a request gets here.

use tonic::{Request, Response};

use super::{Api, Reply, job_id};
use crate::{
    proto::{self, admin_service_server::AdminService},
    service::Scope,
};

#[tonic::async_trait]
impl AdminService for Api {
    async fn list_lanes(&self, _: Request<proto::ListLanesRequest>) -> Reply<proto::ListLanesResponse> {
        Ok(Response::new(proto::ListLanesResponse { lanes: self.service.lanes.list().await? }))
    }

    async fn pause_lane(&self, request: Request<proto::PauseLaneRequest>) -> Reply<proto::PauseLaneResponse> {
        self.service.lanes.pause(&request.get_ref().opco_id).await?;
        Ok(Response::new(proto::PauseLaneResponse {}))
    }

    async fn resume_lane(
        &self,
        request: Request<proto::ResumeLaneRequest>,
    ) -> Reply<proto::ResumeLaneResponse> {
        self.service.lanes.resume(&request.get_ref().opco_id).await?;
        Ok(Response::new(proto::ResumeLaneResponse {}))
    }

    async fn list_all_jobs(
        &self,
        request: Request<proto::ListAllJobsRequest>,
    ) -> Reply<proto::ListAllJobsResponse> {
        let proto::ListJobsResponse { jobs, next_page_token, .. } =
            self.list(None, &request.into_inner().filter.unwrap_or_default()).await?;
        let with_tenant =
            |job: proto::Job| proto::TenantJob { tenant_id: job.tenant_id.clone(), job: Some(job) };
        let jobs = jobs.into_iter().map(with_tenant).collect();
        Ok(Response::new(proto::ListAllJobsResponse { jobs, next_page_token }))
    }

    async fn get_any_job(
        &self,
        request: Request<proto::GetAnyJobRequest>,
    ) -> Reply<proto::GetAnyJobResponse> {
        let (job, changes) = self.service.jobs.history(job_id(&request.get_ref().job_id)?).await?;
        Ok(Response::new(proto::GetAnyJobResponse { job: Some(job), changes }))
    }

    async fn cancel_any_job(
        &self,
        request: Request<proto::CancelAnyJobRequest>,
    ) -> Reply<proto::CancelAnyJobResponse> {
        let scope = Scope { tenant: None, opco_id: "" };
        let job = self.service.jobs.cancel(job_id(&request.get_ref().job_id)?, scope).await?;
        tracing::info!(job_id = job.job_id, "an operator cancelled the job");
        Ok(Response::new(proto::CancelAnyJobResponse { job: Some(job) }))
    }

    async fn resolve_any_job(
        &self,
        request: Request<proto::ResolveAnyJobRequest>,
    ) -> Reply<proto::ResolveAnyJobResponse> {
        let job = self.resolve(None, request.into_inner().request.unwrap_or_default()).await?;
        tracing::info!(job_id = job.job_id, "an operator resolved the job");
        Ok(Response::new(proto::ResolveAnyJobResponse { job: Some(job) }))
    }
}
