//! The data and the actions of the lanes page.

use axum::Json;
use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};
use tonic::Request;

use crate::{
    console::seconds_since,
    proto::{self, admin_service_server::AdminService},
    rest::{Path, Refused, Service},
    view::{WaitView, time_text},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lane {
    opco_id: String,
    pause: Option<WaitView>,
    down_since: Option<String>,
    down_routes: Vec<String>,
    routes_down_since: Option<String>,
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

pub async fn list(api: Service) -> Result<Json<Vec<Lane>>, Refused> {
    let lanes = api.list_lanes(Request::new(proto::ListLanesRequest {})).await?.into_inner().lanes;
    Ok(Json(Vec::from_iter(lanes.into_iter().map(|lane| Lane {
        longest_wait_seconds: seconds_since(&api, lane.oldest_create_time),
        opco_id: lane.opco_id,
        pause: lane.pause.map(Into::into),
        down_since: time_text(lane.down_time),
        down_routes: lane.down_routes,
        routes_down_since: time_text(lane.routes_down_time),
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

pub async fn pause(api: Service, Path(opco_id): Path<String>) -> Result<StatusCode, Refused> {
    api.pause_lane(Request::new(proto::PauseLaneRequest { opco_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn resume(api: Service, Path(opco_id): Path<String>) -> Result<StatusCode, Refused> {
    api.resume_lane(Request::new(proto::ResumeLaneRequest { opco_id })).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn recent_failures(api: Service) -> Result<Json<Value>, Refused> {
    let proto::ListRecentFailuresResponse { groups, capped } =
        api.list_recent_failures(Request::new(proto::ListRecentFailuresRequest {})).await?.into_inner();
    let groups = Vec::from_iter(groups.into_iter().map(|group| {
        json!({
            "opcoId": group.opco_id,
            "errorCode": group.error_code,
            "count": group.count,
            "lastFailedAt": time_text(group.last_failure_time),
            "oldestCreatedAt": time_text(group.oldest_create_time),
        })
    }));
    Ok(Json(json!({ "groups": groups, "capped": capped })))
}
