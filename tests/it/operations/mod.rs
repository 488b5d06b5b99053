//! Many tenants, many replicas, and what an operator does to them.

mod access;
mod admin;
mod config;
mod credentials;
mod fairness;
mod keys;
mod merges;
mod outage;
mod overload;
mod rates;
mod replicas;
mod restore;
mod retention;
mod sealed_columns;
mod sentinel;
mod stores;
mod tenants;

use std::time::Duration;

use futures_util::{StreamExt, stream};

use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::proto::{Lane, ListLanesRequest, PauseLaneRequest, ResumeLaneRequest, WaitReason};
use crate::support::*;

fn operator(replica: &Replica) -> AdminServiceClient<Channel> {
    AdminServiceClient::new(replica.admin())
}

async fn pause(replica: &Replica) {
    operator(replica).pause_lane(PauseLaneRequest { opco_id: OPCO.into() }).await.unwrap();
}

async fn resume(replica: &Replica) {
    operator(replica).resume_lane(ResumeLaneRequest { opco_id: OPCO.into() }).await.unwrap();
}

async fn lane(replica: &Replica) -> Lane {
    let lanes = operator(replica).list_lanes(ListLanesRequest {}).await.unwrap().into_inner().lanes;
    lanes.into_iter().find(|lane| lane.opco_id == OPCO).unwrap()
}

async fn pause_reason(replica: &Replica) -> Option<WaitReason> {
    lane(replica).await.pause.map(|pause| pause.reason())
}

/// The lightest paperwork.
fn document() -> Sample {
    Sample::of(Kind::Document)
}

fn large_request(cfa: &Cfa, bytes: usize) -> proto::SubmitJobRequest {
    let content = [b"%PDF-1.7\n".to_vec(), vec![b' '; bytes]].concat().into();
    let paperwork = proto::Paperwork { file: Some(proto::File { content }), ..document().paperwork() };
    let work = Some(proto::submit_job_request::Work::Document(paperwork));
    proto::SubmitJobRequest { work, ..cfa.grpc_request(&document()) }
}

async fn submit_many(cfa: &Cfa, kind: Kind, count: usize) -> Vec<String> {
    let submit = async |_| cfa.submit_grpc(&Sample::of(kind)).await;
    stream::iter(0..count).map(submit).buffered(64).collect().await
}

/// Waits until no job is open, and asserts that there are `count` and that none failed.
async fn expect_all_completed(app: &App, count: i64) {
    let ended = async || {
        // Each count opens a connection, which is too costly to repeat at the usual pace.
        tokio::time::sleep(Duration::from_millis(150)).await;
        app.count("jobs WHERE finished_at IS NULL").await == 0
    };
    until("every job to end", ended).await;
    assert_eq!(app.count("jobs WHERE error_code IS NOT NULL").await, 0, "jobs in error");
    assert_eq!(app.count("jobs").await, count);
}

/// A facture that the OPCO keeps without a reply. [`OPCO`] has no look-up for it.
async fn unresolved_job(app: &App, cfa: &Cfa) -> String {
    let facture = Sample::of(Kind::Facture);
    app.sim.add_rule(Rule::writes().body_contains(&facture.marker).times(1).store_first().drop_connection());
    let id = cfa.submit(&facture).await;
    assert_eq!(cfa.failed(&id).await["error"]["code"], "OUTCOME_UNKNOWN");
    id
}

/// Runs a command that must fail, and returns what it said.
async fn refusal(app: &App, command: &str, change: impl FnOnce(Setup) -> Setup) -> String {
    let (status, output) = app.run(&[command], change).await;
    assert_eq!(status.code(), Some(1), "{output}");
    output
}

#[track_caller]
fn expect_words(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in: {text}");
}

fn seconds_between(first: &Call, last: &Call) -> f64 {
    (last.time - first.time).as_seconds_f64()
}
