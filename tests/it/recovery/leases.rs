//! Slow calls, and workers that die or fall silent.

use std::time::Instant;

use super::*;

#[tokio::test]
async fn a_call_may_take_three_leases() {
    let app = short_lease().replicas(2).start().await;
    app.sim.add_rule(Rule::writes().delay(3 * SHORT_LEASE));
    let job = app.cfa().deliver(&Sample::of(Kind::Facture)).await;
    assert_eq!((&job["revision"], app.sim.writes().len()), (&json!(3), 1));
}

/// Freezes the first replica in mid-call, and returns the CFA as it calls a second.
async fn freeze_in_mid_call(app: &mut App, cfa: &Cfa) -> Cfa {
    app.wait_for_writes(1).await;
    app.replicas[0].signal(Signal::SIGSTOP);
    let second = app.add_replica().await;
    cfa.via(&app.replicas[second])
}

#[tokio::test]
async fn a_late_report_changes_nothing() {
    let reports = [(200, json!({ "numeroInterne": "LATE" })), (400, json!({ "comment": "late" }))];
    let runs = reports.map(async |(status, body)| {
        let mut app = short_lease().start().await;
        let call = app.sim.add_rule(Rule::writes().store_first().hold().answer(status, body));
        let cfa = app.cfa();
        let id = cfa.submit(&Sample::dossier()).await;
        let cfa = freeze_in_mid_call(&mut app, &cfa).await;
        let job = cfa.completed(&id).await;

        app.sim.release(call);
        // A replica that shuts down first records how its calls ended.
        assert!(app.replicas[0].stop(Signal::SIGTERM).await.success());
        assert_eq!(cfa.job(&id).await, job);
        assert_eq!(job["result"]["numeroInterne"], app.sim.dossiers(OPCO)[0].numero_interne);
        let history = cfa.watch(&id, Some(0)).await.rest().await;
        assert_eq!(history.iter().filter(|job| job.finish_time.is_some()).count(), 1);
        assert_eq!(app.sim.writes().len(), 1);
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn a_late_success_stops_the_resend_of_a_dossier_that_no_listing_shows() {
    let mut app = short_lease().start().await;
    app.keep_status_up();
    app.sim.configure(OPCO, |opco| opco.read_lag = Duration::from_hours(1));
    let (call, listing) = (app.sim.add_rule(Rule::writes().hold()), app.sim.add_rule(Rule::reads().hold()));
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    let cfa = freeze_in_mid_call(&mut app, &cfa).await;
    cfa.wait_for(&id, waits_for("lookup")).await;

    app.sim.release(call);
    app.replicas[0].stop(Signal::SIGTERM).await;
    app.sim.release(listing);
    let job = cfa.completed(&id).await;
    assert_eq!(job["result"]["numeroInterne"], app.sim.dossiers(OPCO)[0].numero_interne);
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn a_worker_that_wakes_after_its_lease_does_not_send_what_another_has_sent() {
    let mut app = short_lease().start().await;
    let token = app.sim.add_rule(Rule::post("/token").hold().times(1));
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::of(Kind::Facture)).await;
    app.wait_for_calls(1, Call::is_token_request).await;
    app.replicas[0].signal(Signal::SIGSTOP);
    let second = app.add_replica().await;
    cfa.via(&app.replicas[second]).completed(&id).await;

    app.sim.release(token);
    app.replicas[0].signal(Signal::SIGCONT);
    app.replicas[second].stop(Signal::SIGTERM).await;
    until("a new lease", async || cfa.get(&format!("jobs/{id}")).reply().await.status == 200).await;
    cfa.deliver(&Sample::dossier()).await;
    app.replicas[0].stop(Signal::SIGTERM).await;
    assert_eq!(app.sim.invoices(OPCO).len(), 1);
}

#[tokio::test]
async fn work_resumes_soon_after_a_worker_is_killed_with_every_slot() {
    let mut app = short_lease().set_opcos("concurrency", 2).start().await;
    app.sim.add_rule(Rule::writes().store_first().hang().times(2));
    let cfa = app.cfa();
    let ids = submit_dossiers(&cfa, 10).await;
    app.wait_for_writes(2).await;
    let second = app.add_replica().await;
    app.replicas[0].stop(Signal::SIGKILL).await;
    let killed = Instant::now();
    app.wait_for_writes(3).await;
    app.wait_for_calls(1, is_record_read).await;
    assert!(killed.elapsed() < SHORT_LEASE + RESUME_MARGIN, "{:?}", killed.elapsed());
    all_completed(&cfa.via(&app.replicas[second]), &ids).await;
    assert_eq!(app.sim.writes().len(), 10);
}

#[tokio::test]
async fn a_job_that_kills_each_worker_fails_and_the_others_finish() {
    let mut app = short_lease().set_opcos("concurrency", 1).start().await;
    let (cfa, deadly) = (app.cfa(), Sample::dossier());
    app.sim.add_rule(Rule::writes().body_contains(&deadly.marker).hang());
    let id = cfa.submit(&deadly).await;
    let others = submit_dossiers(&cfa, 5).await;
    for attempt in 0..3 {
        sent(&app, &deadly, attempt + 1).await;
        app.replicas[attempt].stop(Signal::SIGKILL).await;
        app.add_replica().await;
    }
    let cfa = cfa.via(&app.replicas[3]);
    let job = cfa.failed(&id).await;
    assert_eq!((&job["error"]["code"], &job["attempts"]), (&json!("WORKER_LOST"), &json!(3)));
    all_completed(&cfa, &others).await;
    assert_eq!(app.sim.writes().len(), 3 + others.len());
}
