//! `AdminService`. The admin token is checked before a request gets here.

use futures_util::future::join_all;
use tonic::{Request, Response};

use super::{Api, Reply, job_id, listing::id_range};
use crate::{
    proto::{self, admin_service_server::AdminService},
    refusal::{Code, Refusal},
    service::{Scope, SearchText},
};

const OPERATOR: Scope<'static> = Scope { tenant: None, opco_id: "" };
/// A shorter text, such as the reference "2026", would be the start of some job's id by chance.
const MIN_ID_DIGITS: usize = 6;
const MAX_CANCELS: usize = 500;
/// Enough to share their commits, and few enough to leave room in them for deliveries.
const CANCELS_AT_ONCE: usize = 32;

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

    async fn list_recent_failures(
        &self,
        _: Request<proto::ListRecentFailuresRequest>,
    ) -> Reply<proto::ListRecentFailuresResponse> {
        Ok(Response::new(self.service.lanes.recent_failures().await?))
    }

    async fn list_all_jobs(
        &self,
        request: Request<proto::ListAllJobsRequest>,
    ) -> Reply<proto::ListAllJobsResponse> {
        let proto::ListAllJobsRequest { filter, query } = request.into_inner();
        let (request, text) = (filter.unwrap_or_default(), query.trim());
        let id_range = id_range(text).ok().flatten().filter(|_| text.len() >= MIN_ID_DIGITS);
        let text = (!text.is_empty()).then_some(SearchText { text, id_range });
        Ok(Response::new(self.service.search.find(self.job_filter(None, &request)?, text, &request).await?))
    }

    async fn get_any_job(
        &self,
        request: Request<proto::GetAnyJobRequest>,
    ) -> Reply<proto::GetAnyJobResponse> {
        Ok(Response::new(self.service.search.job(job_id(&request.get_ref().job_id)?).await?))
    }

    async fn cancel_any_job(
        &self,
        request: Request<proto::CancelAnyJobRequest>,
    ) -> Reply<proto::CancelAnyJobResponse> {
        let job = self.cancel_as_operator(&request.get_ref().job_id).await?;
        Ok(Response::new(proto::CancelAnyJobResponse { job: Some(job) }))
    }

    async fn batch_cancel_jobs(
        &self,
        request: Request<proto::BatchCancelJobsRequest>,
    ) -> Reply<proto::BatchCancelJobsResponse> {
        let mut ids = request.into_inner().job_ids;
        if ids.len() > MAX_CANCELS {
            return Err(
                Refusal::invalid("jobIds", format!("has more than the limit of {MAX_CANCELS} ids")).into()
            );
        }
        ids.sort();
        ids.dedup();
        let mut response = proto::BatchCancelJobsResponse::default();
        for ids in ids.chunks(CANCELS_AT_ONCE) {
            let outcomes = join_all(ids.iter().map(|id| self.cancel_as_operator(id))).await;
            for (id, outcome) in ids.iter().zip(outcomes) {
                match outcome {
                    Ok(_) => response.cancelled += 1,
                    Err(refusal) if refusal.code == Code::Unavailable => return Err(refusal.into()),
                    Err(Refusal { message, .. }) => {
                        response.uncancelled.push(proto::UncancelledJob { job_id: id.clone(), message });
                    }
                }
            }
        }
        Ok(Response::new(response))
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

impl Api {
    async fn cancel_as_operator(&self, id: &str) -> Result<proto::Job, Refusal> {
        let job = self.service.jobs.cancel(job_id(id)?, OPERATOR).await?;
        tracing::info!(job_id = job.job_id, "an operator cancelled the job");
        Ok(job)
    }
}
