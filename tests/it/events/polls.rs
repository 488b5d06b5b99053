//! Subscriptions to regular syncs.

mod refreshes;

use proto::sync_service_client::SyncServiceClient;
use reqwest::Method;

use super::*;

async fn poll_once(cfa: &Cfa, test: impl Fn(&Value) -> bool) -> Value {
    eventually("the poll", async || Some(cfa.get("poll").reply().await.expect(200)).filter(&test)).await
}

/// Moves back the times that polls go by, and starts the round of the app's only poll. Returns its id.
async fn start_round(app: &App, cfa: &Cfa, hours_later: u32) -> String {
    let last = cfa.get("jobs?type=sync-discovery").reply().await.expect(200)["jobs"][0]["jobId"].clone();
    app.sql(&format!(
        "UPDATE register SET refresh_at = refresh_at - interval '{hours_later} hours';
         UPDATE syncs SET dossiers_as_of = dossiers_as_of - interval '{hours_later} hours',
                          listed_whole_at = listed_whole_at - interval '{hours_later} hours';
         UPDATE polls SET next_at = now()"
    ))
    .await;
    set_poll(cfa, 3_600).await.expect(200);
    let poll = poll_once(cfa, |poll| poll["lastJobId"].is_string() && poll["lastJobId"] != last).await;
    poll["lastJobId"].as_str().unwrap().to_owned()
}

/// Runs a round to its end, and returns its result.
pub async fn round(app: &App, cfa: &Cfa, hours_later: u32) -> Value {
    cfa.completed(&start_round(app, cfa, hours_later).await).await["result"].take()
}

#[tokio::test]
async fn one_replica_runs_each_round_until_the_poll_is_deleted() {
    let app = setup().replicas(3).start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["dossier.etat_changed", "sync.completed"]).await;
    let numbers = app.sim.seed_dossiers(OPCO, &cfa.key, 3);
    let poll = set_poll(&cfa, 1).await.expect(200);
    assert_eq!(json!([poll["opcoId"], poll["interval"], poll["status"]]), json!([OPCO, 1, "active"]));
    hook.receiver.wait_for(1).await;
    engage(&app, &cfa, &numbers[1]);
    until("four rounds", async || hook.receiver.data_of("sync.completed").len() >= 4).await;
    assert_eq!(changed_numbers(&hook, &cfa).await, numbers[1..2]);
    let too_soon = "jobs a, jobs b WHERE a.job_type = 7 AND b.job_type = 7 AND a.id <> b.id
                    AND b.created_at - a.created_at BETWEEN '0' AND '0.9 s'";
    assert_eq!(app.count(too_soon).await, 0);

    cfa.request(Method::DELETE, "poll").reply().await.expect(204);
    cfa.get("poll").reply().await.refused(404, "NOT_FOUND");
    assert_eq!(app.count("polls").await, 0);
}

#[tokio::test]
async fn a_refused_poll_slows_down_and_recovers_by_itself() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["key.refused", "sync.completed"]).await;
    set_poll(&cfa, 1).await.expect(200);
    hook.receiver.wait_for(1).await;
    app.sim.configure(OPCO, |settings| settings.refused_keys.push(cfa.key.clone()));
    let time = |text: &Value| chrono::DateTime::parse_from_rfc3339(text.as_str().unwrap()).unwrap();
    let since = poll_once(&cfa, |poll| poll["status"] == "suspended").await["suspendedAt"].take();

    // At its interval, a poll's next round is never more than a second after its last.
    eventually("a longer gap", async || {
        let poll = cfa.get("poll").reply().await.expect(200);
        assert_eq!(json!([poll["status"], poll["suspendedAt"]]), json!(["suspended", since]));
        let last = cfa.job(poll["lastJobId"].as_str().unwrap()).await;
        let gap = time(&poll["nextSyncAt"]) - time(&last["createdAt"]);
        (last["status"] == "failed" && gap.num_seconds() >= 2).then_some(())
    })
    .await;
    app.sim.configure(OPCO, |settings| settings.refused_keys.clear());
    assert!(poll_once(&cfa, |poll| poll["status"] == "active").await["suspendedAt"].is_null());
    hook.settled(&cfa).await;
    assert_eq!(hook.receiver.data_of("key.refused").len(), 1);
}

#[tokio::test]
async fn one_html_403_neither_suspends_a_poll_nor_fails_its_round() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.failed", "key.refused", "sync.completed"]).await;
    let page = Rule::get("/v1/dossiers/etats").times(1).answer(403, "<html><h1>Access denied</h1></html>");
    app.sim.add_rule(page.header("content-type", "text/html"));
    set_poll(&cfa, 1).await.expect(200);
    let posts = hook.receiver.wait_for(2).await;
    assert!(posts.iter().all(|post| post.body["event"] == "sync.completed"));
    let id = posts[0].body["data"]["syncId"].as_str().unwrap();
    let revisions = cfa.watch(id, Some(0)).await.rest().await;
    assert!(revisions.iter().any(|job| job.wait.is_some()), "the first round met the page");
    assert_eq!(cfa.get("poll").reply().await.expect(200)["status"], "active");
}

#[tokio::test]
async fn a_merge_keeps_the_hooks_and_the_poll_of_the_new_key_and_announces_each_change_once() {
    let app = setup().start().await;
    let (old, new) = (app.cfa(), app.cfa());
    app.sim.renew_key(OPCO, &old.key, &new.key);
    let numbers = app.sim.seed_dossiers(OPCO, &old.key, 3);
    sync(&old).await;
    let hook = Hook::new(&new, &["dossier.etat_changed"]).await;
    set_poll(&new, 3_600).await.expect(200);
    let poll = poll_once(&new, |poll| poll["lastJobId"].is_string()).await;
    new.completed(poll["lastJobId"].as_str().unwrap()).await;
    engage(&app, &new, &numbers[0]);
    sync(&new).await;
    engage(&app, &new, &numbers[1]);
    let held = app.sim.add_rule(Rule::get(BATCH_READ).hold());
    let (reads_before, running) = (reads(&app, BATCH_READ), start_sync(&new).await);
    app.wait_for_calls(reads_before + 1, |call| call.path == BATCH_READ).await;

    old.post("/tenant/key").json(&json!({"newApiKey": new.key})).reply().await.expect(204);
    app.sim.release(held);
    assert_eq!(new.job(&running).await["status"], "cancelled");
    assert_eq!(new.get("poll").reply().await.expect(200)["interval"], 3_600);
    assert_eq!(sync(&new).await["changes"], 1);
    assert_eq!(changed_numbers(&hook, &new).await, numbers[..2]);
    assert_eq!(app.count("polls").await, 1);
}

#[tokio::test]
async fn a_suspended_poll_runs_at_once_when_it_is_set_again_or_its_key_is_replaced() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.failed"]).await;
    app.sim.configure(OPCO, |settings| settings.refused_keys.push(cfa.key.clone()));
    for round in 1..=2 {
        set_poll(&cfa, 3_600).await.expect(200);
        let failed = hook.receiver.wait_for(round).await.pop().unwrap().body["data"].take();
        assert_eq!(failed["error"]["code"], "OPCO_FORBIDDEN");
        assert!(!failed.to_string().contains(&cfa.key));
        let poll = cfa.get("poll").reply().await.expect(200);
        assert_eq!(json!([poll["status"], poll["lastJobId"]]), json!(["suspended", failed["jobId"]]));
        assert!(poll["suspendedAt"].is_string() && poll["nextSyncAt"].is_string());
    }

    let before = cfa.get("poll").reply().await.expect(200)["lastJobId"].take();
    cfa.post("/tenant/key").json(&json!({"newApiKey": "the-new-key"})).reply().await.expect(204);
    let cfa = Cfa::new(&app.replicas[0], OPCO, "the-new-key");
    let poll = poll_once(&cfa, |poll| poll["lastJobId"] != before).await;
    cfa.completed(poll["lastJobId"].as_str().unwrap()).await;
    assert_eq!(poll["status"], "active");
}

#[tokio::test]
async fn a_fault_of_the_relays_own_credentials_suspends_nothing() {
    let app = setup().start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |settings| settings.refuse_client = true);
    set_poll(&cfa, 3_600).await.expect(200);
    let poll = poll_once(&cfa, |poll| poll["lastJobId"].is_string()).await;
    let id = poll["lastJobId"].as_str().unwrap();
    cfa.wait_for(id, |job| job["wait"].is_object()).await;
    app.sim.configure(OPCO, |settings| settings.refuse_client = false);
    cfa.completed(id).await;
    assert_eq!(cfa.get("poll").reply().await.expect(200)["status"], "active");
}

#[tokio::test]
async fn an_interval_out_of_range_is_refused() {
    let app = App::start().await;
    for seconds in [-1, 0, 59, i64::MAX] {
        let error = set_poll(&app.cfa(), seconds).await.refused(400, "VALIDATION_ERROR");
        assert_eq!(error["message"], "interval: must be a whole number of seconds from 60 to 31536000");
    }
}

#[tokio::test]
async fn another_tenant_reaches_neither_the_poll_nor_its_sync() {
    let app = setup().start().await;
    let (owner, stranger) = (app.cfa(), app.cfa());
    let hook = Hook::new(&stranger, &CHANGES).await;
    app.sim.seed_dossiers(OPCO, &owner.key, 1);
    let held = app.sim.add_rule(Rule::get(BATCH_READ).hold());
    set_poll(&owner, 3_600).await.expect(200);
    app.wait_for_calls(1, |call| call.path == BATCH_READ).await;
    let id = owner.get("poll").reply().await.expect(200)["lastJobId"].as_str().unwrap().to_owned();

    for (method, path) in [
        (Method::GET, "poll".to_owned()),
        (Method::DELETE, "poll".to_owned()),
        (Method::GET, format!("jobs/{id}")),
        (Method::POST, format!("jobs/{id}/cancel")),
    ] {
        stranger.request(method, &path).reply().await.refused(404, "NOT_FOUND");
    }
    let mut grpc = SyncServiceClient::new(stranger.channel.clone());
    let refusals = [
        grpc.get_poll(proto::GetPollRequest::default()).await.err(),
        grpc.delete_poll(proto::DeletePollRequest::default()).await.err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().code()), [tonic::Code::NotFound; 2]);
    assert_eq!(sync(&stranger).await["dossiers"], 0);
    let interval = Some(prost_types::Duration { seconds: 7_200, nanos: 0 });
    grpc.set_poll(proto::SetPollRequest { interval, ..Default::default() }).await.unwrap();

    app.sim.release(held);
    owner.completed(&id).await;
    app.sim.seed_dossiers(OPCO, &owner.key, 1);
    assert_eq!(sync(&owner).await["changes"], 1);
    assert_eq!(owner.get("poll").reply().await.expect(200)["interval"], 3_600);
    assert!(hook.deliveries(&stranger, "").await.is_empty());
}

#[tokio::test]
async fn a_look_up_uses_the_listing_of_a_poll() {
    let app = setup().set("jobs.settle", "300ms").start().await;
    let (cfa, states) = (app.cfa(), "/v1/dossiers/etats");
    let down = app.sim.add_rule(Rule::get(states).fail(500));
    app.sim.add_rule(Rule::writes().times(1).store_first().drop_connection());
    let id = cfa.submit(&Sample::dossier()).await;
    app.wait_for_calls(1, |call| call.path == states).await;
    // The job's own next look is put off until the round has ended.
    let look_in = async |delay: &str| {
        app.sql(&format!("UPDATE jobs SET due_at = now() + '{delay}', fence = fence + 1 WHERE id = '{id}'"))
            .await;
    };
    look_in("1 hour").await;
    until("its listing to end", async || app.count("listings WHERE reader IS NOT NULL").await == 0).await;
    app.sim.release(down);
    round(&app, &cfa, 0).await;
    until("the round's listing", async || app.count("listings WHERE state IS NOT NULL").await == 1).await;

    let listings = reads(&app, states);
    look_in("0 s").await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    cfa.completed(&id).await;
    assert_eq!((reads(&app, states), app.sim.dossiers(OPCO).len()), (listings, 1));
}
