//! Whose paperwork a job is, and the proof of what it sent.

mod dry_runs;
mod history;
mod privacy;
mod references;
mod retention;
mod search;
mod steps;
mod subjects;

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::*;

/// Has V2 dossiers and a list of invoices, both of which [`OPCO`] lacks.
const V2_OPCO: &str = "akto";

fn quick() -> Setup {
    Setup::new().opcos([OPCO, V2_OPCO]).set("jobs.settle", "50ms")
}

fn operator(app: &App) -> AdminServiceClient<Channel> {
    AdminServiceClient::new(app.replicas[0].admin())
}

async fn pause_lane(app: &App) {
    operator(app).pause_lane(proto::PauseLaneRequest { opco_id: OPCO.into() }).await.unwrap();
}

async fn submit_as(cfa: &Cfa, sample: &Sample, reference: &str) -> String {
    cfa.posting(sample).query(&[("reference", reference)]).reply().await.accepted()
}

async fn receipt(cfa: &Cfa, id: &str) -> Value {
    cfa.get(&format!("jobs/{id}/receipt")).reply().await.expect(200)
}

async fn history(cfa: &Cfa, id: &str) -> Value {
    cfa.get(&format!("jobs/{id}/history")).reply().await.expect(200)
}

/// Returns the id of a job that has failed with `OUTCOME_UNKNOWN`, because the reply to its facture was lost.
async fn unresolved(app: &App, cfa: &Cfa, facture: &Sample) -> String {
    app.sim.add_rule(Rule::writes().body_contains(&facture.marker).store_first().drop_connection().times(1));
    let id = cfa.submit(facture).await;
    assert_eq!(cfa.failed(&id).await["error"]["code"], "OUTCOME_UNKNOWN");
    id
}

/// These fields of each item of a list.
#[track_caller]
fn rows(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(fields.iter().map(|field| item[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

/// Asserts that `calls` has the digests of exactly these writes, in their order.
#[track_caller]
fn assert_digests(calls: &Value, writes: &[Arc<Call>]) {
    let digests = |write: &Arc<Call>| {
        json!([hex::encode(Sha256::digest(&write.body)), write.file.as_ref().map(|file| &file.sha256)])
    };
    assert!(!writes.is_empty());
    assert_eq!(rows(calls, &["jsonSha256", "fileSha256"]), Value::from_iter(writes.iter().map(digests)));
}
