//! Starting again from a backup, with `opco-relay after-restore`.

use super::*;

/// Lists its invoices, which [`OPCO`] does not.
const LISTING_OPCO: &str = "ocapiat";

fn setup() -> Setup {
    Setup::new().opcos([OPCO, LISTING_OPCO]).set("jobs.settle", "200ms").set("jobs.absent_after", "1s")
}

/// Runs `statement` for every table, in one transaction. `%1$I` stands for the table's name.
async fn for_each_table(app: &App, statement: &str) {
    app.sql(&format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ;
         SET LOCAL session_replication_role = replica; -- Lets tables be filled in any order.
         DO $$ DECLARE name text; BEGIN
             FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
                 EXECUTE format('{statement}', name);
             END LOOP;
         END $$;
         COMMIT"
    ))
    .await;
}

async fn back_up(app: &App) {
    app.sql("CREATE SCHEMA backup").await;
    for_each_table(app, "CREATE TABLE backup.%1$I AS TABLE public.%1$I").await;
}

/// Stops every replica, restores the backup, and returns a new replica whose lanes have been resumed.
async fn restore(app: &mut App) -> &Replica {
    for replica in &mut app.replicas {
        replica.stop(Signal::SIGTERM).await;
    }
    for_each_table(app, "DELETE FROM public.%1$I; INSERT INTO public.%1$I TABLE backup.%1$I").await;
    // A real backup is older than the leases in it.
    app.sql("UPDATE replicas SET lease_until = now() - interval '1 hour'").await;
    let (status, output) = app.run(&["after-restore"], |setup| setup).await;
    assert!(status.success(), "{output}");

    let index = app.add_replica_with(|setup| setup.role("all")).await;
    let mut operator = operator(&app.replicas[index]);
    for lane in operator.list_lanes(ListLanesRequest {}).await.unwrap().into_inner().lanes {
        assert_eq!(lane.pause.map(|pause| pause.reason()), Some(WaitReason::Paused));
        operator.resume_lane(ResumeLaneRequest { opco_id: lane.opco_id }).await.unwrap();
    }
    &app.replicas[index]
}

#[tokio::test]
async fn what_left_since_the_backup_is_not_sent_again() {
    let mut app = setup().role("api").start().await;
    let cfa = app.cfa();
    let (sent, facture, unsent) = (Sample::dossier(), Sample::of(Kind::Facture), Sample::dossier());
    let ids = [cfa.submit(&sent).await, cfa.submit(&facture).await, cfa.submit(&unsent).await];
    back_up(&app).await;

    cfa.post(&format!("jobs/{}/cancel", ids[2])).reply().await.expect(200);
    app.add_replica_with(|setup| setup.role("worker")).await;
    let first_result = cfa.completed(&ids[0]).await["result"].take();
    cfa.completed(&ids[1]).await;

    let cfa = cfa.via(restore(&mut app).await);
    assert_eq!(cfa.completed(&ids[0]).await["result"]["numeroInterne"], first_result["numeroInterne"]);
    assert_eq!(cfa.failed(&ids[1]).await["error"]["code"], "OUTCOME_UNKNOWN");
    cfa.completed(&ids[2]).await;
    assert_eq!([sent, facture, unsent].map(|sample| app.writes_of(&sample).len()), [1; 3]);
}

#[tokio::test]
async fn a_composite_that_has_moved_on_since_the_backup_sends_no_facture_twice() {
    let mut app = setup().start().await;
    let mut composites = Vec::new();
    // The backup finds a composite in each of these calls.
    for (opco, paths) in [
        (OPCO, &["/v1/dossiers", "/v1/conventions", "/v1/factures"][..]),
        (LISTING_OPCO, &["/v2/dossiers", "/v1/factures"]),
    ] {
        for &path in paths {
            let (cfa, composite) =
                (app.cfa().at(opco), Sample::composite(&[Kind::Convention, Kind::Facture]));
            app.sim.add_rule(Rule::post(path).api_key(&cfa.key).hold());
            let id = cfa.submit(&composite).await;
            app.wait_for_calls(1, |call| call.api_key == cfa.key && call.path == path).await;
            composites.push((cfa, id));
        }
    }
    back_up(&app).await;
    app.sim.release_all();
    let facture_number = |job: &Value| job["progress"]["steps"][2]["result"]["numeroInterneFacture"].clone();
    let mut numbers = Vec::new();
    for (cfa, id) in &composites {
        numbers.push(facture_number(&cfa.completed(id).await));
    }

    let replica = restore(&mut app).await;
    for ((cfa, id), number) in composites.iter().zip(numbers) {
        let cfa = cfa.via(replica);
        if cfa.opco == OPCO {
            assert_eq!(cfa.failed(id).await["error"]["code"], "OUTCOME_UNKNOWN");
            let arrived = json!({ "resolution": "arrived", "result": { "numeroInterneFacture": number } });
            cfa.post(&format!("jobs/{id}/resolve")).json(&arrived).reply().await.expect(200);
        }
        assert_eq!(facture_number(&cfa.completed(id).await), number);
    }
    for (opco, count) in [(OPCO, 3), (LISTING_OPCO, 2)] {
        assert_eq!([app.sim.dossiers(opco).len(), app.sim.invoices(opco).len()], [count; 2], "at {opco}");
    }
}

#[tokio::test]
async fn a_composite_that_never_left_goes_whole_and_needs_no_person() {
    let mut app = setup().role("api").start().await;
    let (cfa, composite) = (app.cfa(), Sample::composite(&[Kind::Convention, Kind::Facture]));
    let id = cfa.submit(&composite).await;
    back_up(&app).await;
    cfa.via(restore(&mut app).await).completed(&id).await;
    assert_eq!(app.sim.writes().len(), 3);
}

#[tokio::test]
async fn after_restore_refuses_and_pauses_nothing_while_a_replica_runs() {
    let app = App::start().await;
    expect_words(&refusal(&app, "after-restore", |setup| setup).await, &["lease", "Stop them"]);
    app.cfa().deliver(&document()).await;
    assert_eq!(pause_reason(&app.replicas[0]).await, None);
}
