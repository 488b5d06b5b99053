//! The data and the actions of the pages about jobs.

use axum::{Json, extract::RawQuery};
use http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use tonic::Request;
use url::form_urlencoded;

use crate::{
    job::FailureCode,
    proto::{self, admin_service_server::AdminService},
    refusal::Refusal,
    rest::{Body, Filter, Path, Refused, Resolve, Service},
    view::{ChangeView, CountsView, HistoryView, JobView, enum_values, time_text},
};

/// What the filters offer. It needs no store, so that jobs are listed while Redis is away.
pub async fn choices(api: Service) -> Json<Value> {
    Json(json!({
        "opcoIds": Vec::from_iter(api.service.opcos.ids()),
        "types": Vec::from_iter(enum_values::<proto::JobType>().iter().map(ToString::to_string)),
        "errorCodes": Vec::from_iter(FailureCode::iter().map(FailureCode::name)),
    }))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TenantJob {
    tenant_name: String,
    #[serde(flatten)]
    job: JobView,
}

impl From<proto::TenantJob> for TenantJob {
    fn from(proto::TenantJob { tenant_name, job, .. }: proto::TenantJob) -> Self {
        Self { tenant_name, job: job.unwrap_or_default().into() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    jobs: Vec<TenantJob>,
    /// Empty on the last page.
    next_page_token: String,
    counts: Option<CountsView>,
    searched_to: Option<String>,
    tenants: Vec<Value>,
    unlisted_tenants: u32,
}

pub async fn list(api: Service, RawQuery(query): RawQuery) -> Result<Json<Page>, Refused> {
    let request = list_request(&query.unwrap_or_default())?;
    let page = api.list_all_jobs(Request::new(request)).await?.into_inner();
    let tenant =
        |tenant: proto::NamedTenant| json!({ "tenantId": tenant.tenant_id, "tenantName": tenant.name });
    Ok(Json(Page {
        jobs: page.jobs.into_iter().map(Into::into).collect(),
        next_page_token: page.next_page_token,
        counts: page.counts.map(Into::into),
        searched_to: time_text(page.searched_to_time),
        tenants: page.tenants.into_iter().map(tenant).collect(),
        unlisted_tenants: page.unlisted_tenants,
    }))
}

/// `q` is the search. The other parameters are REST's filter, which refuses any that it does not know.
fn list_request(query: &str) -> Result<proto::ListAllJobsRequest, Refusal> {
    let (search, others): (Vec<_>, Vec<_>) =
        form_urlencoded::parse(query.as_bytes()).partition(|(name, _)| name == "q");
    let others = form_urlencoded::Serializer::for_suffix("/?".to_owned(), 2).extend_pairs(others).finish();
    let uri = Uri::try_from(others).map_err(|fault| Refusal::invalid("query", fault.to_string()))?;
    let filter = axum::extract::Query::<Filter>::try_from_uri(&uri)
        .map_err(|fault| Refusal::invalid("query", fault.body_text()))?;
    let query = search.into_iter().next().map(|(_, text)| text.into_owned()).unwrap_or_default();
    Ok(proto::ListAllJobsRequest { filter: Some(filter.0.request(String::new())?), query })
}

#[derive(Serialize)]
pub struct JobWithHistory {
    job: TenantJob,
    changes: Vec<ChangeView>,
    history: HistoryView,
}

pub async fn get(api: Service, Path(job_id): Path<String>) -> Result<Json<JobWithHistory>, Refused> {
    let proto::GetAnyJobResponse { job, changes, history } =
        api.get_any_job(Request::new(proto::GetAnyJobRequest { job_id })).await?.into_inner();
    Ok(Json(JobWithHistory {
        job: job.unwrap_or_default().into(),
        changes: changes.into_iter().map(Into::into).collect(),
        history: history.unwrap_or_default().into(),
    }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JobIds {
    job_ids: Vec<String>,
}

pub async fn cancel_many(
    api: Service,
    Body(JobIds { job_ids }): Body<JobIds>,
) -> Result<Json<Value>, Refused> {
    let proto::BatchCancelJobsResponse { cancelled, uncancelled } =
        api.batch_cancel_jobs(Request::new(proto::BatchCancelJobsRequest { job_ids })).await?.into_inner();
    let uncancelled =
        uncancelled.into_iter().map(|job| json!({ "jobId": job.job_id, "message": job.message }));
    Ok(Json(json!({ "cancelled": cancelled, "uncancelled": Vec::from_iter(uncancelled) })))
}

pub async fn cancel(api: Service, Path(job_id): Path<String>) -> Result<StatusCode, Refused> {
    api.cancel_any_job(Request::new(proto::CancelAnyJobRequest { job_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn resolve(
    api: Service,
    Path(job_id): Path<String>,
    Body(body): Body<Resolve>,
) -> Result<StatusCode, Refused> {
    let request = Some(body.request(String::new(), job_id)?);
    api.resolve_any_job(Request::new(proto::ResolveAnyJobRequest { request })).await?;
    Ok(StatusCode::NO_CONTENT)
}
