//! The routes that read, follow, cancel and resolve a job.

mod list;

use axum::{
    Json,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{FutureExt, StreamExt, stream};
use http::StatusCode;
pub use list::Filter;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{
    error::{ErrorReply, Refused},
    extract::{Body, Caller, Path, Query, Service, enum_number},
};
use crate::{
    grpc::refusal_in,
    proto::{self, Resolution, job_service_server::JobService},
    refusal::Refusal,
    view::{HistoryView, JobView, ReceiptView},
};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    vec![
        (routes!(list::list), &[UnknownOpco]),
        (routes!(list::list_across_opcos), &[UnknownOpco]),
        (routes!(get), &[]),
        (routes!(history), &[]),
        (routes!(receipt), &[]),
        (routes!(events), &[]),
        (routes!(cancel), &[Conflict]),
        (routes!(resolve), &[Conflict]),
    ]
}

type JobPath = Path<(String, String)>;

fn job_json(job: Option<proto::Job>) -> Json<JobView> {
    Json(job.unwrap_or_default().into())
}

/// Read a job
#[utoipa::path(
    get, path = "/{opcoId}/jobs/{jobId}", operation_id = "getJob",
    responses((status = 200, body = JobView, description = "The job as it stands."))
)]
pub async fn get(
    api: Service,
    Path((opco_id, job_id)): JobPath,
    caller: Caller,
) -> Result<Json<JobView>, Refused> {
    Ok(job_json(
        api.get_job(caller.request(proto::GetJobRequest { job_id, opco_id })).await?.into_inner().job,
    ))
}

/// Read a job's calls, and what callers and operators did to it
#[utoipa::path(
    get, path = "/{opcoId}/jobs/{jobId}/history", operation_id = "getJobHistory",
    responses((status = 200, body = HistoryView, description = "The history so far."))
)]
pub async fn history(
    api: Service,
    Path((opco_id, job_id)): JobPath,
    caller: Caller,
) -> Result<Json<HistoryView>, Refused> {
    let reply = api.get_job_history(caller.request(proto::GetJobHistoryRequest { job_id, opco_id })).await?;
    Ok(Json(reply.into_inner().history.unwrap_or_default().into()))
}

/// Read what a job sent, even once the job is deleted
#[utoipa::path(
    get, path = "/{opcoId}/jobs/{jobId}/receipt", operation_id = "getReceipt",
    responses((status = 200, body = ReceiptView, description = "The receipt of the latest job with this id."))
)]
pub async fn receipt(
    api: Service,
    Path((opco_id, job_id)): JobPath,
    caller: Caller,
) -> Result<Json<ReceiptView>, Refused> {
    let reply = api.get_receipt(caller.request(proto::GetReceiptRequest { job_id, opco_id })).await?;
    Ok(Json(reply.into_inner().into()))
}

/// Cancel a job, unless one of its calls is in flight or may have arrived
#[utoipa::path(
    post, path = "/{opcoId}/jobs/{jobId}/cancel", operation_id = "cancelJob",
    responses((status = 200, body = JobView, description = "The cancelled job."))
)]
pub async fn cancel(
    api: Service,
    Path((opco_id, job_id)): JobPath,
    caller: Caller,
) -> Result<Json<JobView>, Refused> {
    Ok(job_json(
        api.cancel_job(caller.request(proto::CancelJobRequest { job_id, opco_id })).await?.into_inner().job,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolve {
    /// `arrived`, `resend` or `abandon`.
    resolution: String,
    /// For `arrived`, the numbers that the OPCO shows, such as `numeroInterne`.
    #[schema(value_type = Option<Object>)]
    result: Option<Box<RawValue>>,
    /// Why, in up to 1,000 bytes. It is kept with the job.
    note: Option<String>,
    /// The revision of the job that was checked. Required to resend a job that has been resolved before.
    revision: Option<u32>,
}

impl Resolve {
    pub fn request(self, opco_id: String, job_id: String) -> Result<proto::ResolveJobRequest, Refusal> {
        Ok(proto::ResolveJobRequest {
            job_id,
            opco_id,
            resolution: enum_number("resolution", Some(&self.resolution), Resolution::as_str_name)?,
            result_json: self.result.map(|result| result.get().to_owned()).unwrap_or_default(),
            note: self.note.unwrap_or_default(),
            revision: self.revision,
        })
    }
}

/// Settle a job that failed with OUTCOME_UNKNOWN, or that waits for a look-up
#[utoipa::path(
    post, path = "/{opcoId}/jobs/{jobId}/resolve", operation_id = "resolveJob", request_body = Resolve,
    responses((status = 200, body = JobView, description = "The job: completed, under way again or cancelled."))
)]
pub async fn resolve(
    api: Service,
    Path((opco_id, job_id)): JobPath,
    caller: Caller,
    Body(body): Body<Resolve>,
) -> Result<Json<JobView>, Refused> {
    Ok(job_json(api.resolve_job(caller.request(body.request(opco_id, job_id)?)).await?.into_inner().job))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Resume {
    /// Starts after this revision, as `Last-Event-ID` does. 0 replays the whole history.
    after_revision: Option<u32>,
}

/// Follow a job to its end
#[utoipa::path(
    get, path = "/{opcoId}/jobs/{jobId}/events", operation_id = "streamJobStatus",
    params(
        Resume,
        ("Last-Event-ID" = Option<usize>, Header, nullable = false, description = "The last revision seen."),
    ),
    responses(
        (status = 200, content_type = "text/event-stream",
            description = "Server-sent events. Each holds a `Job` as JSON, with its revision as the id. \
                An event named `error` holds an `ErrorReply`, and ends the stream."),
        (status = 204, description = "The job has ended, and the caller has seen its last revision."),
    )
)]
pub async fn events(
    api: Service,
    Path((opco_id, job_id)): JobPath,
    Query(resume): Query<Resume>,
    caller: Caller,
) -> Result<Response, Refused> {
    let last_seen = caller.0.get("last-event-id").map(|id| {
        let revision = id.to_str().ok().and_then(|id| id.parse().ok());
        revision.ok_or_else(|| Refusal::invalid("Last-Event-ID", "must be a revision number"))
    });
    let after_revision = last_seen.transpose()?.or(resume.after_revision);
    let request = proto::StreamJobStatusRequest { job_id, opco_id, after_revision };
    let mut updates = api.stream_job_status(caller.request(request)).await?.into_inner();
    // A browser's EventSource reconnects each time a stream closes, unless it gets a 204.
    let first = updates.next().now_or_never();
    if matches!(first, Some(None)) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let events = stream::iter(first.flatten()).chain(updates).map(|update| match update {
        Ok(update) => {
            let job = update.job.unwrap_or_default();
            Event::default().id(job.revision.to_string()).json_data(JobView::from(job))
        }
        Err(status) => Event::default().event("error").json_data(ErrorReply::from(refusal_in(&status))),
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
