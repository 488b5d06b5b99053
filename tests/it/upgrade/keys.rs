//! A key with which 0.1.0 completed a job is one that has worked.

use super::fixture::{API_KEY, Fixture};
use crate::support::*;

#[tokio::test]
async fn a_refusal_holds_the_tenant_where_it_completed_a_job_and_fails_it_elsewhere() {
    let mut fixture = Fixture::load().await;
    // From the start, so that no call of today's can show that the key works.
    let refusal = fixture.app.sim.add_rule(Rule::any().api_key(API_KEY).fail(403));
    let cfa = fixture.start("all").await;
    assert_eq!(cfa.job(&fixture.requests["dossier"].job_id).await["status"], "completed");
    let id = cfa.submit(&Sample::of(Kind::Document)).await;
    cfa.wait_for(&id, |job| job["wait"]["reason"] == "api-key").await;

    let elsewhere = cfa.at("constructys");
    let refused = elsewhere.submit(&Sample::of(Kind::Document)).await;
    assert_eq!(elsewhere.failed(&refused).await["error"]["code"], "OPCO_FORBIDDEN");

    fixture.app.sim.release(refusal);
    cfa.completed(&id).await;
}
