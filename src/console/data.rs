//! The JSON behind the console's pages: `AdminService`, with jobs in the same form as in REST.

use std::sync::Arc;

use axum::{
    Json, Router,
    routing::{get, post},
};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use tonic::Request;
use tower_http::set_header::SetResponseHeaderLayer;

use super::seconds_since;
use crate::{
    grpc::Api,
    proto::{self, admin_service_server::AdminService},
    rest::{Body, Filter, Path, Query, Refused, Resolve, Service},
    view::{ChangeView, JobView, WaitView, enum_values, time_text},
};

pub fn data_routes(api: Arc<Api>) -> Router {
    Router::new()
        .route("/api/lanes", get(lanes))
        .route("/api/lanes/{opcoId}/pause", post(pause))
        .route("/api/lanes/{opcoId}/resume", post(resume))
        .route("/api/lanes/{opcoId}/jobs", get(jobs))
        .route("/api/job-types", get(job_types))
        .route("/api/jobs", get(|api, filter| jobs(api, Path(String::new()), filter)))
        .route("/api/jobs/{jobId}", get(job))
        .route("/api/jobs/{jobId}/cancel", post(cancel))
        .route("/api/jobs/{jobId}/resolve", post(resolve))
        .route_layer(SetResponseHeaderLayer::overriding(
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .with_state(api)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Lane {
    opco_id: String,
    pause: Option<WaitView>,
    down_since: Option<String>,
    down_routes: Vec<String>,
    waiting: u64,
    waiting_for_api_key: u64,
    waiting_throttled: u64,
    in_flight: u64,
    longest_wait_seconds: f64,
    unresolved: u64,
    current_rate: f64,
    rate_limit: f64,
    concurrency_limit: u32,
    calls_by_minute: Vec<u64>,
}

async fn lanes(api: Service) -> Result<Json<Vec<Lane>>, Refused> {
    let lanes = api.list_lanes(Request::new(proto::ListLanesRequest {})).await?.into_inner().lanes;
    Ok(Json(Vec::from_iter(lanes.into_iter().map(|lane| Lane {
        longest_wait_seconds: seconds_since(&api, lane.oldest_create_time),
        opco_id: lane.opco_id,
        pause: lane.pause.map(Into::into),
        down_since: time_text(lane.down_time),
        down_routes: lane.down_routes,
        waiting: lane.waiting,
        waiting_for_api_key: lane.waiting_for_api_key,
        waiting_throttled: lane.waiting_throttled,
        in_flight: lane.in_flight,
        unresolved: lane.unresolved,
        current_rate: lane.current_rate,
        rate_limit: lane.rate_limit,
        concurrency_limit: lane.concurrency_limit,
        calls_by_minute: lane.calls_by_minute,
    }))))
}

async fn pause(api: Service, Path(opco_id): Path<String>) -> Result<StatusCode, Refused> {
    api.pause_lane(Request::new(proto::PauseLaneRequest { opco_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn resume(api: Service, Path(opco_id): Path<String>) -> Result<StatusCode, Refused> {
    api.resume_lane(Request::new(proto::ResumeLaneRequest { opco_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn job_view(job: proto::TenantJob) -> JobView {
    job.job.unwrap_or_default().into()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    jobs: Vec<JobView>,
    /// Empty on the last page.
    next_page_token: String,
}

async fn job_types() -> Json<Vec<&'static str>> {
    Json(enum_values::<proto::JobType>().iter().map(Into::into).collect())
}

async fn jobs(
    api: Service,
    Path(opco_id): Path<String>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page>, Refused> {
    let request = proto::ListAllJobsRequest { filter: Some(filter.request(opco_id)?) };
    let proto::ListAllJobsResponse { jobs, next_page_token } =
        api.list_all_jobs(Request::new(request)).await?.into_inner();
    Ok(Json(Page { jobs: jobs.into_iter().map(job_view).collect(), next_page_token }))
}

#[derive(Serialize)]
struct JobWithHistory {
    job: JobView,
    changes: Vec<ChangeView>,
}

async fn job(api: Service, Path(job_id): Path<String>) -> Result<Json<JobWithHistory>, Refused> {
    let proto::GetAnyJobResponse { job, changes } =
        api.get_any_job(Request::new(proto::GetAnyJobRequest { job_id })).await?.into_inner();
    let changes = changes.into_iter().map(Into::into).collect();
    Ok(Json(JobWithHistory { job: job_view(job.unwrap_or_default()), changes }))
}

async fn cancel(api: Service, Path(job_id): Path<String>) -> Result<StatusCode, Refused> {
    api.cancel_any_job(Request::new(proto::CancelAnyJobRequest { job_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn resolve(
    api: Service,
    Path(job_id): Path<String>,
    Body(body): Body<Resolve>,
) -> Result<StatusCode, Refused> {
    let request = Some(body.request(String::new(), job_id)?);
    api.resolve_any_job(Request::new(proto::ResolveAnyJobRequest { request })).await?;
    Ok(StatusCode::NO_CONTENT)
}
