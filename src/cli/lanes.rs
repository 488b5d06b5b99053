//! `lanes`: the operator's view of each OPCO's queue.

use serde_json::{Value, json};

use super::{
    args::{LaneAction, Operator},
    error::{Exit, Result},
    output::{Output, object, table},
    tables,
};
use crate::{
    proto::{
        Lane, ListLanesRequest, PauseLaneRequest, ResumeLaneRequest, admin_service_client::AdminServiceClient,
    },
    view::time_text,
};

pub async fn run(action: Option<LaneAction>, operator: &Operator, out: Output) -> Result<Exit> {
    let mut admin = AdminServiceClient::new(operator.connect().await?);
    match action {
        None | Some(LaneAction::List) => {}
        Some(LaneAction::Pause { opco_id }) => _ = admin.pause_lane(PauseLaneRequest { opco_id }).await?,
        Some(LaneAction::Resume { opco_id }) => _ = admin.resume_lane(ResumeLaneRequest { opco_id }).await?,
    }
    let lanes = admin.list_lanes(ListLanesRequest {}).await?.into_inner().lanes;
    if out.json {
        lanes.iter().try_for_each(|lane| object(None, to_json(lane)))?;
    } else {
        let header = ["OPCO", "WAITING", "IN FLIGHT", "UNRESOLVED", "CALLS/S", "OLDEST (UTC)", "STATE"];
        table(header, lanes.iter().map(row))?;
    }
    Ok(Exit::Done)
}

fn row(lane: &Lane) -> [String; 7] {
    [
        lane.opco_id.clone(),
        lane.waiting.to_string(),
        format!("{}/{}", lane.in_flight, lane.concurrency_limit),
        lane.unresolved.to_string(),
        format!("{:.1}/{}", lane.current_rate, lane.rate_limit),
        tables::time(lane.oldest_create_time),
        state(lane),
    ]
}

fn state(lane: &Lane) -> String {
    let mut parts =
        vec![lane.pause.as_ref().map_or("running".into(), |pause| format!("paused: {}", pause.message))];
    if lane.down_time.is_some() {
        parts.push(format!("down since {} UTC", tables::time(lane.down_time)));
    }
    parts.extend(lane.down_routes.iter().map(|route| format!("{route} is down")));
    for (jobs, why) in
        [(lane.waiting_for_api_key, "held by a refused API key"), (lane.waiting_throttled, "throttled")]
    {
        if jobs > 0 {
            parts.push(format!("{jobs} {why}"));
        }
    }
    Vec::from_iter(parts.iter().map(|part| part.trim_end_matches('.'))).join("; ")
}

fn to_json(lane: &Lane) -> Value {
    let pause = lane
        .pause
        .as_ref()
        .map(|pause| json!({"reason": pause.reason().to_string(), "message": pause.message}));
    json!({
        "opcoId": lane.opco_id,
        "pause": pause,
        "downSince": time_text(lane.down_time),
        "downRoutes": lane.down_routes,
        "routesDownSince": time_text(lane.routes_down_time),
        "waiting": lane.waiting,
        "waitingForApiKey": lane.waiting_for_api_key,
        "waitingThrottled": lane.waiting_throttled,
        "inFlight": lane.in_flight,
        "unresolved": lane.unresolved,
        "oldestCreatedAt": time_text(lane.oldest_create_time),
        "currentRate": lane.current_rate,
        "rateLimit": lane.rate_limit,
        "concurrencyLimit": lane.concurrency_limit,
    })
}
