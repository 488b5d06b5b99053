//! The routes that list and count jobs.

use axum::Json;
use chrono::{DateTime, NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    proto::{self, JobState, JobType, job_service_server::JobService},
    refusal::Refusal,
    rest::{
        error::Refused,
        extract::{Caller, Path, Query, Service, enum_number},
        submit::{flag, opco_of},
    },
    view::{self, CountsView, JobView},
};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// 50 by default, and 500 at most.
    #[param(minimum = 0)]
    page_size: Option<i32>,
    /// The `nextPageToken` of the page before.
    page_token: Option<String>,
    #[serde(alias = "state")]
    status: Option<String>,
    r#type: Option<String>,
    error_code: Option<String>,
    /// A date or an RFC 3339 time; inclusive.
    created_after: Option<String>,
    /// A date or an RFC 3339 time; exclusive.
    created_before: Option<String>,
    /// Only this OPCO's jobs.
    opco_id: Option<String>,
    /// The whole reference, in the same case.
    reference: Option<String>,
    /// The start of a job's id: at least 4 hex digits.
    id_prefix: Option<String>,
    /// Only these jobs: at most 500 ids, with commas between them.
    job_ids: Option<String>,
    /// Only this tenant's jobs. It is for operators, since a caller sees no other's.
    tenant_id: Option<String>,
    /// Also counts the jobs that match, over all pages.
    #[param(value_type = Option<bool>)]
    count: Option<String>,
}

impl Filter {
    /// `opco_id` is that of the path, or else empty.
    pub fn request(self, opco_id: String) -> Result<proto::ListJobsRequest, Refusal> {
        let job_ids = self.job_ids.iter().filter(|ids| !ids.is_empty()).flat_map(|ids| ids.split(','));
        Ok(proto::ListJobsRequest {
            page_size: self.page_size.unwrap_or_default(),
            page_token: self.page_token.unwrap_or_default(),
            state: enum_number("status", self.status.as_deref(), JobState::as_str_name)?,
            r#type: enum_number("type", self.r#type.as_deref(), JobType::as_str_name)?,
            opco_id: opco_of(Some(opco_id).filter(|id| !id.is_empty()), self.opco_id)?,
            error_code: self.error_code.unwrap_or_default(),
            created_after: time("createdAfter", self.created_after)?,
            created_before: time("createdBefore", self.created_before)?,
            reference: self.reference.unwrap_or_default(),
            id_prefix: self.id_prefix.unwrap_or_default(),
            job_ids: job_ids.map(str::to_owned).collect(),
            tenant_id: self.tenant_id.unwrap_or_default(),
            count: flag("count", self.count)?,
        })
    }
}

fn time(path: &str, text: Option<String>) -> Result<Option<prost_types::Timestamp>, Refusal> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    // A `+` that was not escaped in the query arrives as a space.
    let time = DateTime::parse_from_rfc3339(&text)
        .or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")));
    let day = || text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    match time.map(|time| time.to_utc()).or_else(|_| day()) {
        Ok(time) => Ok(Some(view::timestamp(time))),
        Err(_) => Err(Refusal::invalid(path, "must be like 2026-09-01 or 2026-09-01T08:00:00Z")),
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobPage {
    jobs: Vec<JobView>,
    /// Null on the last page.
    #[schema(required)]
    next_page_token: Option<String>,
    /// With `count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    counts: Option<CountsView>,
}

/// List the tenant's jobs, newest first
#[utoipa::path(
    get, path = "/{opcoId}/jobs", operation_id = "listJobs", params(Filter),
    responses((status = 200, body = JobPage, description = "One page."))
)]
pub async fn list(
    api: Service,
    Path(opco_id): Path<String>,
    Query(filter): Query<Filter>,
    caller: Caller,
) -> Result<Json<JobPage>, Refused> {
    let page = api.list_jobs(caller.request(filter.request(opco_id)?)).await?.into_inner();
    Ok(Json(JobPage {
        jobs: page.jobs.into_iter().map(Into::into).collect(),
        next_page_token: Some(page.next_page_token).filter(|token| !token.is_empty()),
        counts: page.counts.map(Into::into),
    }))
}

/// List the tenant's jobs at all OPCOs, newest first
#[utoipa::path(
    get, path = "/jobs", operation_id = "listJobsAcrossOpcos", params(Filter),
    responses((status = 200, body = JobPage, description = "One page."))
)]
pub async fn list_across_opcos(
    api: Service,
    filter: Query<Filter>,
    caller: Caller,
) -> Result<Json<JobPage>, Refused> {
    list(api, Path(String::new()), filter, caller).await
}
