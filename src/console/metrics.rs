//! `GET /metrics`. Counters are this replica's own; gauges cover the deployment, and are read
//! from the stores at each scrape.

use std::{sync::Arc, time::Duration};

use axum::{Router, routing::get};
use http::header;
use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::{
    grpc::Api,
    proto::{ListLanesRequest, WaitReason, admin_service_server::AdminService},
    view,
};

const BUCKETS: [f64; 12] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    pub fn install() -> anyhow::Result<Self> {
        Ok(Self(PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?))
    }

    /// Folds samples into buckets, which would otherwise pile up until a scrape. Runs until it is aborted.
    pub async fn run(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            self.0.run_upkeep();
        }
    }

    pub fn routes(self, api: Arc<Api>) -> Router {
        let scrape = async move || {
            read_gauges(&api).await;
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], self.0.render())
        };
        Router::new().route("/metrics", get(scrape))
    }
}

async fn read_gauges(api: &Api) {
    let (postgres, redis) = api.relay.health().await;
    gauge!("opco_relay_store_up", "store" => "postgres").set(u8::from(postgres));
    gauge!("opco_relay_store_up", "store" => "redis").set(u8::from(redis));
    if !(postgres && redis) {
        return;
    }
    let Ok(lanes) = api.list_lanes(tonic::Request::new(ListLanesRequest {})).await else { return };
    for lane in lanes.into_inner().lanes {
        let opco = [("opco", lane.opco_id.clone())];
        let oldest = lane.oldest_create_time.and_then(view::time_from);
        let age = oldest.map_or(0.0, |time| (api.relay.store.now() - time).as_seconds_f64());
        gauge!("opco_relay_lane_waiting_jobs", &opco).set(lane.waiting as f64);
        gauge!("opco_relay_lane_oldest_waiting_seconds", &opco).set(age);
        gauge!("opco_relay_lane_calls_in_flight", &opco).set(lane.in_flight as f64);
        gauge!("opco_relay_lane_rate", &opco).set(lane.current_rate);
        gauge!("opco_relay_unknown_outcomes", &opco).set(lane.unresolved as f64);
        for reason in [WaitReason::Outage, WaitReason::Credentials, WaitReason::Paused] {
            let labels = [opco[0].clone(), ("reason", view::enum_name("WAIT_REASON_", reason.as_str_name()))];
            let is_paused = lane.pause.as_ref().is_some_and(|pause| pause.reason() == reason);
            gauge!("opco_relay_lane_paused", &labels).set(u8::from(is_paused));
        }
    }
}
