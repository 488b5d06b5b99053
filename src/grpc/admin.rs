//! `AdminService`. The admin token is checked before a request gets here.

use tonic::{Request, Response};
use uuid::Uuid;

use super::{
    Api, Reply, job_id,
    jobs::{lane_pause, present},
};
use crate::{
    dispatch::{LaneReading, Signal},
    intake::Scope,
    proto::{self, admin_service_server::AdminService},
    refusal::Refusal,
    view,
};

const EVERY_JOB: Scope<'static> = Scope { tenant: None, opco_id: "" };

#[tonic::async_trait]
impl AdminService for Api {
    async fn list_lanes(&self, _: Request<proto::ListLanesRequest>) -> Reply<proto::ListLanesResponse> {
        let counts = self.relay.store.lane_counts().await.map_err(Refusal::from)?;
        let mut lanes = Vec::new();
        for lane in self.relay.dispatch.lanes() {
            let reading = lane.reading().await.map_err(|_| Refusal::unavailable("Redis does not answer."))?;
            let LaneReading { hold, current_rate, calls_by_minute } = reading;
            let counts = counts.iter().find(|counts| counts.opco == lane.opco()).cloned().unwrap_or_default();
            lanes.push(proto::Lane {
                opco_id: lane.opco().to_owned(),
                pause: lane_pause(&self.relay, lane.opco(), hold),
                waiting: counts.waiting as u64,
                in_flight: counts.in_flight as u64,
                oldest_create_time: counts.oldest_waiting.map(view::timestamp),
                unresolved: counts.unresolved as u64,
                current_rate,
                rate_limit: lane.limits().rate_per_second,
                concurrency_limit: lane.limits().concurrency,
                calls_by_minute,
            });
        }
        Ok(Response::new(proto::ListLanesResponse { lanes }))
    }

    async fn pause_lane(&self, request: Request<proto::PauseLaneRequest>) -> Reply<proto::PauseLaneResponse> {
        self.set_paused(&request.get_ref().opco_id, true).await?;
        Ok(Response::new(proto::PauseLaneResponse {}))
    }

    async fn resume_lane(
        &self,
        request: Request<proto::ResumeLaneRequest>,
    ) -> Reply<proto::ResumeLaneResponse> {
        self.set_paused(&request.get_ref().opco_id, false).await?;
        self.relay.opco(&request.get_ref().opco_id)?.1.report(Signal::Resumed).await;
        Ok(Response::new(proto::ResumeLaneResponse {}))
    }

    async fn list_all_jobs(
        &self,
        request: Request<proto::ListAllJobsRequest>,
    ) -> Reply<proto::ListAllJobsResponse> {
        let (jobs, next_page_token) =
            self.page(None, request.into_inner().filter.unwrap_or_default()).await?;
        let jobs = jobs.into_iter().map(|(tenant, job)| tenant_job(tenant, job)).collect();
        Ok(Response::new(proto::ListAllJobsResponse { jobs, next_page_token }))
    }

    async fn get_any_job(
        &self,
        request: Request<proto::GetAnyJobRequest>,
    ) -> Reply<proto::GetAnyJobResponse> {
        let mut job = self.intake.find(job_id(&request.get_ref().job_id)?, &EVERY_JOB).await?;
        job.outcome.results.clear();
        Ok(Response::new(proto::GetAnyJobResponse {
            job: Some(tenant_job(job.tenant, present(&self.relay, &job))),
            changes: job.history.changes.iter().map(|&change| view::change_message(&job, change)).collect(),
        }))
    }

    async fn cancel_any_job(
        &self,
        request: Request<proto::CancelAnyJobRequest>,
    ) -> Reply<proto::CancelAnyJobResponse> {
        let job = self.intake.cancel(job_id(&request.get_ref().job_id)?, &EVERY_JOB).await?;
        tracing::info!(job_id = %job.id, "an operator cancelled the job");
        Ok(Response::new(proto::CancelAnyJobResponse {
            job: Some(without_results(present(&self.relay, &job))),
        }))
    }

    async fn resolve_any_job(
        &self,
        request: Request<proto::ResolveAnyJobRequest>,
    ) -> Reply<proto::ResolveAnyJobResponse> {
        let job = self.resolve(None, request.into_inner().request.unwrap_or_default()).await?;
        tracing::info!(job_id = job.job_id, "an operator resolved the job");
        Ok(Response::new(proto::ResolveAnyJobResponse { job: Some(without_results(job)) }))
    }
}

impl Api {
    async fn set_paused(&self, opco_id: &str, paused: bool) -> Result<(), Refusal> {
        let opco = self.relay.opco(opco_id)?.0.id();
        let version = self.relay.store.set_paused(opco, paused).await?;
        tracing::info!(opco, paused, "an operator changed the lane");
        Ok(self.relay.publish_settings(version).await?)
    }
}

fn tenant_job(tenant: Uuid, job: proto::Job) -> proto::TenantJob {
    proto::TenantJob { tenant_id: tenant.simple().to_string(), job: Some(without_results(job)) }
}

/// A reply may repeat the paperwork.
fn without_results(mut job: proto::Job) -> proto::Job {
    job.result_json.clear();
    for step in job.progress.iter_mut().flat_map(|progress| &mut progress.steps) {
        step.result_json.clear();
    }
    job
}
