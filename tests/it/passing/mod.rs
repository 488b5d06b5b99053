//! Faults that pass cost no job: it waits, and goes on by itself.

mod keys;
mod outages;
mod own_faults;
mod pages;
mod probes;
mod routes;
mod throttling;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use futures_util::future::join_all;
use opco_relay::simulator::BrokenRoute;

use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::proto::{Lane, ListLanesRequest, WaitReason};
use crate::support::*;

/// Longer than a step's three attempts, which are 1 and 2 s apart.
const THREE_ATTEMPTS: TimeDelta = TimeDelta::seconds(4);

async fn lane(app: &App, opco: &str) -> Lane {
    let mut operator = AdminServiceClient::new(app.replicas[0].admin());
    let lanes = operator.list_lanes(ListLanesRequest {}).await.unwrap().into_inner().lanes;
    lanes.into_iter().find(|lane| lane.opco_id == opco).unwrap()
}

async fn is_down(app: &App, opco: &str) -> bool {
    lane(app, opco).await.pause.is_some_and(|pause| pause.reason() == WaitReason::Outage)
}

/// A tenant whose key has worked, on a lane that has just had an answer.
async fn served_cfa(app: &App, opco: &'static str) -> Cfa {
    let cfa = app.cfa().at(opco);
    cfa.deliver(&Sample::of(Kind::Document)).await;
    cfa
}

async fn submit_many(cfa: &Cfa, kind: Kind, count: usize) -> Vec<String> {
    join_all((0..count).map(async |_| cfa.submit_grpc(&Sample::of(kind)).await)).await
}

async fn all_wait_for(cfa: &Cfa, ids: &[String], reason: &str) {
    for id in ids {
        cfa.wait_for(id, |job| job["wait"]["reason"] == reason).await;
    }
}

async fn all_completed(cfa: &Cfa, ids: &[String]) {
    for id in ids {
        cfa.completed(id).await;
    }
}

/// Returns once the relay still calls the OPCO after a job would have spent its attempts.
async fn outlive_three_attempts(app: &App, opco: &str) {
    let spent_at = Utc::now() + THREE_ATTEMPTS;
    app.wait_for_calls(1, |call| call.opco == opco && call.time > spent_at).await;
}

fn reads(app: &App) -> Vec<Arc<Call>> {
    app.sim.calls(|call| call.method == "GET")
}

fn expire_key(app: &App, cfa: &Cfa) {
    app.sim.configure(cfa.opco, |opco| opco.key_expiries.insert(cfa.key.clone(), Utc::now()));
}

fn restore_key(app: &App, cfa: &Cfa) {
    app.sim.configure(cfa.opco, |opco| opco.key_expiries.remove(&cfa.key));
}
