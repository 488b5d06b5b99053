//! `lanes`: the operator's view of each OPCO's queue.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{
    args::{LaneAction, Operator},
    error::{Exit, Result},
    output::{Output, object, table},
    tables,
};
use crate::proto::{
    Lane, ListLanesRequest, PauseLaneRequest, ResumeLaneRequest, admin_service_client::AdminServiceClient,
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
        lane.pause.as_ref().map_or("running".into(), |pause| format!("paused: {}", pause.message)),
    ]
}

fn to_json(lane: &Lane) -> Value {
    let pause = lane
        .pause
        .as_ref()
        .map(|pause| json!({"reason": pause.reason().to_string(), "message": pause.message}));
    let oldest = lane.oldest_create_time.and_then(|stamp| SystemTime::try_from(stamp).ok());
    json!({
        "opcoId": lane.opco_id,
        "pause": pause,
        "waiting": lane.waiting,
        "inFlight": lane.in_flight,
        "unresolved": lane.unresolved,
        "oldestCreatedAt": oldest.map(|time| humantime::format_rfc3339_millis(time).to_string()),
        "currentRate": lane.current_rate,
        "rateLimit": lane.rate_limit,
        "concurrencyLimit": lane.concurrency_limit,
    })
}
