//! The operator's view of each OPCO's lane and its recent failures, and pausing a lane.

use std::{collections::HashMap, sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use super::{
    Relay,
    dispatch::{LaneReading, Part, Signal},
};
use crate::{
    job::{Call, PauseReason},
    proto,
    refusal::Refusal,
    view,
};

const RECENT: Duration = Duration::from_hours(24);
/// Bounds the time that a count of recent failures takes.
const FAILURES_PER_CAUSE: i64 = 2_000;

pub struct Lanes {
    relay: Arc<Relay>,
}

impl Lanes {
    pub(super) fn new(relay: Arc<Relay>) -> Self {
        Self { relay }
    }

    /// The state of each lane, counted over all replicas.
    pub async fn list(&self) -> Result<Vec<proto::Lane>, Refusal> {
        let counts = self.relay.store.lane_counts().await?;
        let mut lanes = Vec::new();
        for lane in self.relay.dispatch.lanes() {
            let reading = lane.reading().await.map_err(|_| Refusal::unavailable("Redis does not answer."))?;
            let LaneReading { pause, current_rate, calls_by_minute } = reading;
            let tenants = || counts.iter().filter(|counts| counts.opco == lane.opco());
            let held_for = |reason| {
                let is_held =
                    |tenant| lane.hold_of(Part::Tenant(tenant)).is_some_and(|hold| hold.reason == reason);
                tenants().filter(|counts| is_held(counts.tenant)).map(|counts| counts.waiting as u64).sum()
            };
            let down_routes = Vec::from_iter(
                Call::iter()
                    .filter_map(|call| Some((call.spec().path, lane.hold_of(Part::Route(call))?.since))),
            );
            lanes.push(proto::Lane {
                opco_id: lane.opco().to_owned(),
                pause: self.relay.lane_wait(lane.opco(), pause),
                waiting: tenants().map(|counts| counts.waiting as u64).sum(),
                in_flight: tenants().map(|counts| counts.in_flight as u64).sum(),
                oldest_create_time: tenants()
                    .filter_map(|counts| counts.oldest_waiting)
                    .min()
                    .map(view::timestamp),
                unresolved: tenants().map(|counts| counts.unresolved as u64).sum(),
                current_rate,
                rate_limit: lane.limits().rate_per_second,
                concurrency_limit: lane.limits().concurrency,
                calls_by_minute,
                down_time: pause.map(|pause| view::timestamp(pause.since)),
                down_routes: down_routes.iter().map(|&(path, _)| path.to_owned()).collect(),
                routes_down_time: down_routes.iter().map(|&(_, since)| since).min().map(view::timestamp),
                waiting_for_api_key: held_for(PauseReason::ApiKey),
                waiting_throttled: held_for(PauseReason::Throttled),
            });
        }
        Ok(lanes)
    }

    pub async fn recent_failures(&self) -> Result<proto::ListRecentFailuresResponse, Refusal> {
        let store = &self.relay.store;
        let groups = store.failures_since(store.now() - RECENT, FAILURES_PER_CAUSE).await?;
        let mut by_cause = HashMap::<_, i64>::new();
        for group in &groups {
            *by_cause.entry(&group.error_code).or_default() += group.jobs;
        }
        let capped = by_cause.into_values().any(|jobs| jobs == FAILURES_PER_CAUSE);
        let groups = groups.into_iter().map(|group| proto::FailureGroup {
            opco_id: group.opco,
            error_code: group.error_code,
            count: group.jobs as u32,
            last_failure_time: Some(view::timestamp(group.last_failed_at)),
            oldest_create_time: Some(view::timestamp(group.oldest_created_at)),
        });
        Ok(proto::ListRecentFailuresResponse { groups: groups.collect(), capped })
    }

    /// Pauses the lane, and returns once every replica has stopped taking jobs from it.
    pub async fn pause(&self, opco_id: &str) -> Result<(), Refusal> {
        self.set_paused(opco_id, true).await
    }

    /// Ends an operator's pause, and has all that the lane holds for another reason probed now.
    pub async fn resume(&self, opco_id: &str) -> Result<(), Refusal> {
        self.set_paused(opco_id, false).await?;
        self.relay.opco(opco_id)?.1.report(Signal::Resumed).await;
        Ok(())
    }

    async fn set_paused(&self, opco_id: &str, paused: bool) -> Result<(), Refusal> {
        let opco = self.relay.opco(opco_id)?.0.id();
        let version = self.relay.store.set_paused(opco, paused).await?;
        tracing::info!(opco, paused, "an operator changed the lane");
        Ok(self.relay.publish_settings(version).await?)
    }
}
