//! The routes that start a sync, and set, read or delete a poll.

use axum::{Json, response::Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    error::Refused,
    extract::{Body, Caller, Path, Service},
    submit::{Accepted, Idempotency, idempotency},
};
use crate::{
    proto::{self, sync_service_server::SyncService},
    view::time_text,
};

pub fn rows() -> Vec<super::Row> {
    use utoipa_axum::routes;

    use crate::refusal::Code::*;
    vec![
        (routes!(start), &[UnknownOpco, IdempotencyKeyReused, BacklogFull, NotSupported]),
        (routes!(get_poll), &[UnknownOpco]),
        (routes!(set_poll), &[UnknownOpco, NotSupported]),
        (routes!(delete_poll), &[UnknownOpco]),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({ "interval": 3600 }))]
pub struct NewPoll {
    /// Seconds between syncs, from the operator's minimum (60 by default) to 365 days.
    interval: i64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Poll {
    opco_id: String,
    /// In seconds.
    interval: i64,
    /// `active`, or `suspended` while the OPCO refuses the key. A suspended poll goes on, more slowly.
    status: String,
    #[schema(format = DateTime)]
    next_sync_at: Option<String>,
    #[schema(format = DateTime)]
    suspended_at: Option<String>,
    /// The tenant's latest sync at this OPCO.
    #[schema(format = Uuid)]
    last_job_id: Option<String>,
}

fn poll_json(poll: Option<proto::Poll>) -> Json<Poll> {
    let poll = poll.unwrap_or_default();
    Json(Poll {
        status: poll.state().to_string(),
        opco_id: poll.opco_id,
        interval: poll.interval.unwrap_or_default().seconds,
        next_sync_at: time_text(poll.next_sync_time),
        suspended_at: time_text(poll.suspend_time),
        last_job_id: Some(poll.last_job_id).filter(|id| !id.is_empty()),
    })
}

/// Queue a sync
#[utoipa::path(
    post, path = "/{opcoId}/sync", operation_id = "startSync", params(Idempotency),
    responses(
        (status = 202, body = Accepted, description = "The job is stored, and will be carried out."),
        (status = 200, body = Accepted,
            description = "The idempotency key was seen before: this is the first job. \
                Or a sync is under way, and this is it."),
    )
)]
pub async fn start(api: Service, Path(opco_id): Path<String>, caller: Caller) -> Result<Response, Refused> {
    let request = proto::StartSyncRequest { opco_id, idempotency_key: idempotency(&caller.0)?.key };
    let started = api.start_sync(caller.request(request)).await?.into_inner();
    let duplicate = started.duplicate.then(|| started.job_state());
    Ok(Accepted::response(&started.opco_id, started.job_id, duplicate))
}

/// Subscribe to regular syncs, change their interval or resume them
#[utoipa::path(
    put, path = "/{opcoId}/poll", operation_id = "setPoll", request_body = NewPoll,
    responses((status = 200, body = Poll, description = "The subscription."))
)]
pub async fn set_poll(
    api: Service,
    Path(opco_id): Path<String>,
    caller: Caller,
    Body(body): Body<NewPoll>,
) -> Result<Json<Poll>, Refused> {
    let interval = Some(prost_types::Duration { seconds: body.interval, nanos: 0 });
    Ok(poll_json(
        api.set_poll(caller.request(proto::SetPollRequest { opco_id, interval })).await?.into_inner().poll,
    ))
}

/// Read the subscription
#[utoipa::path(
    get, path = "/{opcoId}/poll", operation_id = "getPoll",
    responses((status = 200, body = Poll, description = "The subscription."))
)]
pub async fn get_poll(
    api: Service,
    Path(opco_id): Path<String>,
    caller: Caller,
) -> Result<Json<Poll>, Refused> {
    Ok(poll_json(api.get_poll(caller.request(proto::GetPollRequest { opco_id })).await?.into_inner().poll))
}

/// Unsubscribe
#[utoipa::path(
    delete, path = "/{opcoId}/poll", operation_id = "deletePoll",
    responses((status = 204, description = "The API key is no longer stored for the poll."))
)]
pub async fn delete_poll(
    api: Service,
    Path(opco_id): Path<String>,
    caller: Caller,
) -> Result<StatusCode, Refused> {
    api.delete_poll(caller.request(proto::DeletePollRequest { opco_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}
