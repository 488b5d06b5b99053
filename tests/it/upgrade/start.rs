//! The first start of today's binary, which migrates the database.

use super::fixture::{API_KEY, Fixture, REPLACED_API_KEY};
use crate::sealing::{dump, holds_hash_of};
use crate::support::*;

#[tokio::test]
async fn it_refuses_and_changes_nothing_while_a_replica_of_the_released_version_holds_a_lease() {
    let mut fixture = Fixture::load().await;
    fixture.app.sql("UPDATE replicas SET lease_until = now() + interval '1 hour'").await;
    let before = dump(&fixture.app).await;
    for command in ["serve", "rekey", "after-restore"] {
        let (status, output) = fixture.run(command).await;
        assert!(
            !status.success() && output.contains("0.1.0") && output.contains("Stop"),
            "{command}: {output}"
        );
    }
    assert!(dump(&fixture.app).await == before, "the database was changed");

    fixture.app.sql("UPDATE replicas SET lease_until = now()").await;
    let cfa = fixture.start("api").await;
    assert_eq!(cfa.job(&fixture.requests["dossier"].job_id).await["status"], "completed");
}

#[tokio::test]
async fn it_seals_the_hashes_of_a_replaced_api_key_and_both_keys_keep_their_roles() {
    let mut fixture = Fixture::load().await;
    let readable_hashes = async |app: &App| {
        let tables = dump(app).await;
        [REPLACED_API_KEY, API_KEY].map(|key| holds_hash_of(&tables, key))
    };
    assert_eq!(readable_hashes(&fixture.app).await, [true, true]);
    let cfa = fixture.start("api").await;
    assert_eq!(readable_hashes(&fixture.app).await, [false, false]);

    let replace = |key: &str| cfa.post("/tenant/key").json(&json!({ "newApiKey": key })).reply();
    let retired = Cfa::new(&fixture.app.replicas[0], OPCO, REPLACED_API_KEY).post("/tenant/key");
    retired.json(&json!({ "newApiKey": "third-key" })).reply().await.refused(403, "HTTP_ERROR");
    replace("third-key").await.expect(204);
    let with_key = |key| Cfa::new(&fixture.app.replicas[0], OPCO, key);
    assert_eq!(with_key("third-key").job(&fixture.requests["dossier"].job_id).await["status"], "completed");
    for retired in [REPLACED_API_KEY, API_KEY] {
        with_key(retired).get("jobs").reply().await.refused(403, "HTTP_ERROR");
    }
}
