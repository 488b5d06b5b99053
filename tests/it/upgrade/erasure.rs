//! Erasing what 0.1.0 stored.

use reqwest::Method;

use super::fixture::Fixture;
use crate::erasure::stores;
use crate::support::*;

#[tokio::test]
async fn an_old_contract_and_then_the_whole_tenant_are_removed() {
    let mut fixture = Fixture::load().await;
    fixture.put_off_poll().await;
    let cfa = fixture.start("api").await;
    let erase = async |number: &Value| {
        let reply = cfa.post("/erasures").json(&json!({ "numeroInterne": number })).reply().await;
        reply.expect(200)["erased"].take()
    };

    // The second of these jobs took over the dossier that the first had delivered.
    let ids = ["rejected", "resumed"].map(|name| &fixture.requests[name].job_id);
    assert_eq!(erase(&cfa.job(ids[1]).await["numbers"]["numeroInterne"]).await["jobs"], 2);
    for id in ids {
        cfa.get(&format!("jobs/{id}/receipt")).reply().await.refused(404, "NOT_FOUND");
    }

    let snapshots = fixture.app.count("snapshots").await;
    erase(&json!(fixture.app.sim.dossiers("atlas")[0].numero_interne)).await;
    assert_eq!(fixture.app.count("snapshots").await, snapshots - 1);

    cfa.request(Method::DELETE, "/tenant").reply().await.expect(200);
    let mut left = stores::tables(&fixture.app).await;
    left.retain(|table, rows| !rows.is_empty() && !stores::OF_THE_DEPLOYMENT.contains(&&**table));
    assert_eq!(Vec::from_iter(left.keys()), [""; 0]);
}
