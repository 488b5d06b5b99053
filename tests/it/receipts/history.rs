//! The history of a job's calls, and of what callers and operators did to it.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::*;

const CALL: [&str; 4] = ["attempt", "httpStatus", "outcome", "cause"];

#[tokio::test]
async fn each_call_has_its_time_duration_status_and_cause() {
    const DELAY: Duration = Duration::from_millis(150);
    let app = quick().start().await;
    app.keep_status_up();
    app.sim.add_rule(Rule::writes().times(1).delay(DELAY).answer(503, json!({ "description": "Busy" })));
    app.sim.add_rule(Rule::writes().times(1).drop_connection());
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::of(Kind::Convention)).await;
    cfa.completed(&id).await;

    let (calls, writes) = (history(&cfa, &id).await["calls"].take(), app.sim.writes());
    let expected = json!([
        [1, 503, "not-received", "OPCO_UNAVAILABLE"],
        [2, null, "unknown", "OPCO_UNAVAILABLE"],
        [3, writes[2].status(), "accepted", null],
    ]);
    assert_eq!(rows(&calls, &CALL), expected);
    assert_digests(&calls, &writes);
    assert_eq!(calls[0]["message"], "The OPCO answered 503: Busy");
    assert!(calls[0]["durationMs"].as_u64().unwrap() >= DELAY.as_millis() as u64);
    // A second or more separates two calls, so each time is nearer to its own call than to any other.
    for (call, write) in calls.as_array().unwrap().iter().zip(&writes) {
        let sent_at: DateTime<Utc> = call["sentAt"].as_str().unwrap().parse().unwrap();
        let distance = |write: &&Arc<Call>| -> TimeDelta { (write.time - sent_at).abs() };
        assert_eq!(writes.iter().min_by_key(distance).unwrap().time, write.time);
    }

    let request = proto::GetJobHistoryRequest { job_id: id.clone(), ..Default::default() };
    let by_grpc = cfa.grpc().get_job_history(request).await.unwrap().into_inner().history.unwrap();
    assert_eq!(json!(opco_relay::view::HistoryView::from(by_grpc))["calls"], calls);
    for stranger in [app.cfa(), cfa.at(V2_OPCO)] {
        stranger.get(&format!("jobs/{id}/history")).reply().await.refused(404, "NOT_FOUND");
    }
}

#[tokio::test]
async fn the_repeat_after_a_401_is_a_call_of_the_same_attempt() {
    let app = App::start().await;
    app.sim.add_rule(Rule::writes().fail(401).times(1));
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    cfa.completed(&id).await;

    let (history, writes) = (history(&cfa, &id).await, app.sim.writes());
    let expected = json!([[1, 401, "refused", "OPCO_FORBIDDEN"], [1, writes[1].status(), "accepted", null]]);
    assert_eq!((rows(&history["calls"], &CALL), &history["unlistedAttempts"]), (expected, &json!(0)));
    assert_eq!(history["calls"][0]["numbers"]["numeroInterne"], Value::Null);
    assert_digests(&history["calls"], &writes);
}

#[tokio::test]
async fn a_call_whose_worker_died_keeps_its_digests() {
    let mut app = quick().set("jobs.lease", "2s").start().await;
    app.sim.add_rule(Rule::writes().store_first().hang());
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::of(Kind::Facture)).await;
    let writes = app.wait_for_writes(1).await;
    assert_eq!(rows(&history(&cfa, &id).await["calls"], &CALL), json!([[1, null, "under-way", null]]));

    app.replicas[0].stop(Signal::SIGKILL).await;
    let second = app.add_replica().await;
    let cfa = cfa.via(&app.replicas[second]);
    cfa.failed(&id).await;
    let calls = &receipt(&cfa, &id).await["calls"];
    assert_eq!(rows(calls, &CALL), json!([[1, null, "unknown", "WORKER_LOST"]]));
    assert_eq!(calls[0]["durationMs"], Value::Null);
    assert_digests(calls, &writes);
}

#[tokio::test]
async fn each_action_says_who_took_it() {
    const ACTION: [&str; 3] = ["type", "actor", "note"];
    let app = quick().start().await;
    app.keep_status_up();
    let cfa = app.cfa();
    let id = unresolved(&app, &cfa, &Sample::of(Kind::Facture)).await;
    app.sim.add_rule(Rule::writes().drop_connection().times(1));
    let resend = json!({ "resolution": "resend", "note": "Not on the portal" });
    let resent = cfa.post(&format!("jobs/{id}/resolve")).json(&resend).reply().await.expect(200);
    cfa.failed(&id).await;
    let resolution = proto::Resolution::Abandon.into();
    let request = Some(proto::ResolveJobRequest { job_id: id.clone(), resolution, ..Default::default() });
    operator(&app).resolve_any_job(proto::ResolveAnyJobRequest { request }).await.unwrap();

    let actions = &history(&cfa, &id).await["actions"];
    let expected =
        json!([["resolve-resend", "tenant", "Not on the portal"], ["resolve-abandon", "operator", null]]);
    assert_eq!(rows(actions, &ACTION), expected);
    assert_eq!((&actions[0]["revision"], &actions[0]["at"]), (&resent["revision"], &resent["updatedAt"]));

    pause_lane(&app).await;
    let (first, second) = (cfa.submit(&Sample::dossier()).await, cfa.submit(&Sample::dossier()).await);
    operator(&app).cancel_any_job(proto::CancelAnyJobRequest { job_id: first.clone() }).await.unwrap();
    // The first job is cancelled already, so the tenant's request does nothing to it.
    for (id, actor) in [(first, "operator"), (second, "tenant")] {
        cfa.post(&format!("jobs/{id}/cancel")).reply().await.expect(200);
        let history = history(&cfa, &id).await;
        assert_eq!(rows(&history["actions"], &ACTION), json!([["cancel", actor, null]]));
        assert_eq!(history["calls"], json!([]));
    }
}

#[tokio::test]
async fn the_cancellation_of_a_sync_is_an_action_too() {
    let app = quick().start().await;
    pause_lane(&app).await;
    let cfa = app.cfa();
    let id = cfa.post("sync").reply().await.accepted();
    operator(&app).cancel_any_job(proto::CancelAnyJobRequest { job_id: id.clone() }).await.unwrap();
    assert_eq!(
        rows(&history(&cfa, &id).await["actions"], &["type", "actor"]),
        json!([["cancel", "operator"]])
    );
}

#[tokio::test]
async fn a_long_history_is_bounded_and_keeps_the_calls_that_may_have_arrived() {
    const RESTARTS: usize = 35;
    let app = quick().start().await;
    app.keep_status_up();
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    let post = async || cfa.posting(&facture).header("idempotency-key", "stubborn").reply().await.accepted();
    app.sim.add_rule(Rule::writes().drop_connection().times(1));
    let id = post().await;
    cfa.failed(&id).await;
    let long_message = json!({ "description": "é".repeat(500) });
    let missing = app.sim.add_rule(Rule::writes().answer(404, long_message));
    cfa.post(&format!("jobs/{id}/resolve"))
        .json(&json!({ "resolution": "resend" }))
        .reply()
        .await
        .expect(200);
    for restart in 1..=RESTARTS {
        assert_eq!(cfa.failed(&id).await["error"]["code"], "OPCO_NOT_FOUND");
        if restart == RESTARTS {
            app.sim.release(missing);
        }
        post().await;
    }
    cfa.completed(&id).await;

    let (history, attempts) = (history(&cfa, &id).await, RESTARTS + 2);
    let calls = history["calls"].as_array().unwrap();
    assert_eq!((calls.len(), &history["unlistedAttempts"]), (32, &json!(attempts - 32)));
    assert_eq!((&calls[0]["attempt"], &calls[0]["outcome"]), (&json!(1), &json!("unknown")));
    assert_eq!((&calls[31]["attempt"], &calls[31]["outcome"]), (&json!(attempts), &json!("accepted")));
    assert!(calls[1]["message"].as_str().unwrap().len() <= 160);
    assert_eq!(rows(&history["actions"], &["type", "actor"]), json!(vec![["restart", "tenant"]; 32]));
}
