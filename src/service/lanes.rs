//! The operator's view of each OPCO's lane, and pausing one.

use std::sync::Arc;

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
        let by_tenant = self.relay.store.waiting_by_tenant().await?;
        let mut lanes = Vec::new();
        for lane in self.relay.dispatch.lanes() {
            let reading = lane.reading().await.map_err(|_| Refusal::unavailable("Redis does not answer."))?;
            let LaneReading { pause, current_rate, calls_by_minute } = reading;
            let counts = counts.iter().find(|counts| counts.opco == lane.opco()).cloned().unwrap_or_default();
            let held_for = |reason| {
                let is_held =
                    |tenant| lane.hold_of(Part::Tenant(tenant)).is_some_and(|hold| hold.reason == reason);
                let held =
                    by_tenant.iter().filter(|(opco, tenant, _)| opco == lane.opco() && is_held(*tenant));
                held.map(|&(.., jobs)| jobs as u64).sum()
            };
            lanes.push(proto::Lane {
                opco_id: lane.opco().to_owned(),
                pause: self.relay.lane_wait(lane.opco(), pause),
                waiting: counts.waiting as u64,
                in_flight: counts.in_flight as u64,
                oldest_create_time: counts.oldest_waiting.map(view::timestamp),
                unresolved: counts.unresolved as u64,
                current_rate,
                rate_limit: lane.limits().rate_per_second,
                concurrency_limit: lane.limits().concurrency,
                calls_by_minute,
                down_time: pause.map(|pause| view::timestamp(pause.since)),
                down_routes: Call::iter()
                    .filter(|&call| lane.hold_of(Part::Route(call)).is_some())
                    .map(|call| call.spec().path.to_owned())
                    .collect(),
                waiting_for_api_key: held_for(PauseReason::ApiKey),
                waiting_throttled: held_for(PauseReason::Throttled),
            });
        }
        Ok(lanes)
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
