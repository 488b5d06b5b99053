//! Composites, calls of unknown outcome, and recovery from each fault taken alone.

mod amend;
mod api;
mod composite;
mod doubt;
mod leases;
mod limits;
mod listing;
mod postgres;
mod reads;
mod redis;
mod resumes;
mod shutdown;
mod streams;

use std::time::Duration;

use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::proto::{PauseLaneRequest, ResumeLaneRequest};
use crate::support::*;

/// Has V2 dossiers and a look-up for factures, both of which [`OPCO`] lacks.
const FULL_OPCO: &str = "akto";
const SHORT_LEASE: Duration = Duration::from_secs(2);
const SETTLE: Duration = Duration::from_millis(300);
/// Work resumes within a lease and this.
const RESUME_MARGIN: Duration = Duration::from_secs(5);

/// Two listings without a call count as its absence, so a look-up that misses a record sends it twice.
fn quick() -> Setup {
    let setup = Setup::new().opcos([OPCO, FULL_OPCO]);
    setup.set("jobs.settle", format!("{SETTLE:?}")).set("jobs.absent_after", "0s")
}

fn short_lease() -> Setup {
    quick().set("jobs.lease", format!("{SHORT_LEASE:?}"))
}

async fn pause_lane(replica: &Replica) {
    let request = PauseLaneRequest { opco_id: OPCO.into() };
    AdminServiceClient::new(replica.admin()).pause_lane(request).await.unwrap();
}

async fn resume_lane(replica: &Replica) {
    let request = ResumeLaneRequest { opco_id: OPCO.into() };
    AdminServiceClient::new(replica.admin()).resume_lane(request).await.unwrap();
}

/// Waits until `count` POSTs of the sample have arrived.
async fn sent(app: &App, sample: &Sample, count: usize) {
    app.wait_for_calls(count, |call| call.is_write() && call.body.contains(&sample.marker)).await;
}

fn paths(app: &App, sample: &Sample) -> Vec<String> {
    app.writes_of(sample).iter().map(|call| call.path.clone()).collect()
}

/// One field of every step.
fn steps(job: &Value, field: &str) -> Value {
    job["progress"]["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

fn waits_for(reason: &str) -> impl Fn(&Value) -> bool {
    move |job| job["wait"]["reason"] == reason
}

/// Returns the id of a job that has failed with `OUTCOME_UNKNOWN`, because the reply to its facture was lost.
async fn unresolved(app: &App, cfa: &Cfa, sample: &Sample) -> String {
    let lost_reply = Rule::post("/v1/factures").body_contains(&sample.marker).store_first().drop_connection();
    app.sim.add_rule(lost_reply.times(1));
    let id = cfa.submit(sample).await;
    assert_eq!(cfa.failed(&id).await["error"]["code"], "OUTCOME_UNKNOWN");
    id
}

async fn submit_dossiers(cfa: &Cfa, count: usize) -> Vec<String> {
    let submit = async |_| cfa.submit_grpc(&Sample::dossier()).await;
    futures_util::future::join_all((0..count).map(submit)).await
}

async fn all_completed(cfa: &Cfa, ids: &[String]) {
    for id in ids {
        cfa.completed(id).await;
    }
}
