//! The steps that `docs/production.md` gives for starting again from a backup.

use super::*;

/// The page's one block of SQL.
fn documented_statements() -> &'static str {
    let page = include_str!("../../../docs/production.md");
    page.split_once("```sql").unwrap().1.split_once("```").unwrap().0
}

#[tokio::test]
async fn after_a_restore_what_left_since_the_backup_is_not_sent_again() {
    let mut app = Setup::new().role("api").set("jobs.settle", "200ms").start().await;
    let cfa = app.cfa();
    let (sent, facture, unsent) = (Sample::dossier(), Sample::of(Kind::Facture), Sample::dossier());
    let ids = [cfa.submit(&sent).await, cfa.submit(&facture).await, cfa.submit(&unsent).await];
    app.sql("CREATE TABLE saved_jobs AS TABLE jobs; CREATE TABLE saved_payloads AS TABLE payloads").await;

    cfa.post(&format!("jobs/{}/cancel", ids[2])).reply().await.expect(200);
    app.add_replica_with(|setup| setup.role("worker")).await;
    let first_result = cfa.completed(&ids[0]).await["result"].take();
    cfa.completed(&ids[1]).await;
    for replica in &mut app.replicas {
        replica.stop(Signal::SIGTERM).await;
    }
    app.sql("DELETE FROM jobs; INSERT INTO jobs TABLE saved_jobs; INSERT INTO payloads TABLE saved_payloads")
        .await;

    app.sql(documented_statements()).await;
    let index = app.add_replica_with(|setup| setup.role("all")).await;
    let (replica, cfa) = (&app.replicas[index], cfa.via(&app.replicas[index]));
    assert_eq!(pause_reason(replica).await, Some(WaitReason::Paused));
    resume(replica).await;

    assert_eq!(cfa.completed(&ids[0]).await["result"]["numeroInterne"], first_result["numeroInterne"]);
    assert_eq!(cfa.failed(&ids[1]).await["error"]["code"], "OUTCOME_UNKNOWN");
    cfa.completed(&ids[2]).await;
    assert_eq!([sent, facture, unsent].map(|sample| app.writes_of(&sample).len()), [1; 3]);
}
