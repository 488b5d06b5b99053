//! `GET /metrics`. Counters are this replica's own; gauges cover the deployment, and are read
//! from the stores at each scrape.

use std::{sync::Arc, time::Duration};

use axum::{Router, routing::get};
use http::header;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use strum::IntoEnumIterator;

use super::seconds_since;
use crate::{
    grpc::Api,
    job::{Call, FailureCode, State},
    proto::{Lane, WaitReason},
    service::Health,
};

const BUCKETS: [f64; 12] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    pub fn install() -> anyhow::Result<Self> {
        Ok(Self(PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?))
    }

    /// Folds histogram samples into their buckets, or they would pile up until the next scrape. Runs until
    /// it is aborted.
    pub async fn run(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            self.0.run_upkeep();
        }
    }

    pub fn routes(self, api: Arc<Api>) -> Router {
        declare_counters(&api);
        let scrape = async move || {
            let gauges = read_gauges(&api).await;
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], gauges + &self.0.render())
        };
        Router::new().route("/metrics", get(scrape))
    }
}

/// Registers each counter at 0, since Prometheus sees no increase in a series that first appears at 1.
fn declare_counters(api: &Api) {
    describe_histogram!("opco_relay_call_seconds", "How long calls that carry paperwork took, by outcome.");
    describe_counter!("opco_relay_jobs_ended_total", "Jobs that ended, by state and failure code.");
    let failures = FailureCode::iter().map(|code| (State::Failed, code.name()));
    for opco in api.service.opcos.ids() {
        for (state, code) in
            [(State::Completed, ""), (State::Cancelled, "")].into_iter().chain(failures.clone())
        {
            counter!("opco_relay_jobs_ended_total", "opco" => opco.to_owned(), "state" => state.name(), "code" => code)
                .increment(0);
        }
    }
    describe_counter!("opco_relay_webhook_tries_total", "Tries to deliver an event, by outcome.");
    for outcome in ["delivered", "failed", "abandoned"] {
        counter!("opco_relay_webhook_tries_total", "outcome" => outcome).increment(0);
    }
    for (name, help) in [
        ("opco_relay_overload_refusals_total", "Requests refused because too many were under way."),
        ("opco_relay_sweeps_total", "Passes that put waiting jobs from PostgreSQL back in their lanes."),
    ] {
        describe_counter!(name, help);
        counter!(name).increment(0);
    }
}

/// Each scrape uses a new recorder, so that a gauge that cannot be read is absent instead of stale.
async fn read_gauges(api: &Api) -> String {
    let Health { postgres, redis } = api.service.health().await;
    let lanes =
        if postgres && redis { api.service.lanes.list().await.unwrap_or_default() } else { Vec::new() };
    let backlog = if postgres { api.service.webhooks.backlog().await } else { None };
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        describe_gauge!("opco_relay_store_up", "1 when the store answers this replica.");
        gauge!("opco_relay_store_up", "store" => "postgres").set(u8::from(postgres));
        gauge!("opco_relay_store_up", "store" => "redis").set(u8::from(redis));
        if let Some(backlog) = backlog {
            describe_gauge!(
                "opco_relay_webhook_backlog",
                "Webhook deliveries that have a try still to come."
            );
            gauge!("opco_relay_webhook_backlog").set(backlog as f64);
        }
        lanes.iter().for_each(|lane| set_lane_gauges(api, lane));
    });
    recorder.handle().render()
}

fn set_lane_gauges(api: &Api, lane: &Lane) {
    let opco = ("opco", lane.opco_id.clone());
    for (name, value, help) in [
        (
            "opco_relay_lane_waiting_jobs",
            lane.waiting as f64,
            "Jobs that have not ended and have no call out.",
        ),
        (
            "opco_relay_lane_oldest_waiting_seconds",
            seconds_since(api, lane.oldest_create_time),
            "How long the oldest job that is due has waited.",
        ),
        (
            "opco_relay_lane_down_seconds",
            seconds_since(api, lane.down_time),
            "How long the OPCO has been down, or has refused the relay's credentials.",
        ),
        ("opco_relay_lane_calls_in_flight", lane.in_flight as f64, "Jobs that have a call out."),
        (
            "opco_relay_lane_rate",
            lane.current_rate,
            "Calls a second allowed now; lower after 429s to two tenants.",
        ),
        (
            "opco_relay_unknown_outcomes",
            lane.unresolved as f64,
            "Jobs that wait for a person to resolve them.",
        ),
    ] {
        describe_gauge!(name, help);
        gauge!(name, std::slice::from_ref(&opco)).set(value);
    }
    describe_gauge!("opco_relay_lane_paused", "1 while the lane is paused for this reason.");
    for reason in [WaitReason::Outage, WaitReason::Credentials, WaitReason::Paused] {
        let labels = [opco.clone(), ("reason", reason.to_string())];
        let is_paused = lane.pause.as_ref().is_some_and(|pause| pause.reason() == reason);
        gauge!("opco_relay_lane_paused", &labels).set(u8::from(is_paused));
    }
    describe_gauge!("opco_relay_lane_route_down", "1 while this route's jobs are held and the rest go on.");
    for route in Call::iter().map(|call| call.spec().path) {
        let labels = [opco.clone(), ("route", route.to_owned())];
        let is_down = lane.down_routes.iter().any(|down| down == route);
        gauge!("opco_relay_lane_route_down", &labels).set(u8::from(is_down));
    }
    describe_gauge!("opco_relay_lane_held_jobs", "Waiting jobs whose tenant is held for this reason.");
    for (reason, jobs) in
        [(WaitReason::ApiKey, lane.waiting_for_api_key), (WaitReason::Throttled, lane.waiting_throttled)]
    {
        gauge!("opco_relay_lane_held_jobs", &[opco.clone(), ("reason", reason.to_string())]).set(jobs as f64);
    }
}
