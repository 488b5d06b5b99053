//! Subscriptions to regular syncs.

use proto::sync_service_client::SyncServiceClient;
use reqwest::Method;

use super::*;

async fn poll_once(cfa: &Cfa, test: impl Fn(&Value) -> bool) -> Value {
    eventually("the poll", async || Some(cfa.get("poll").reply().await.expect(200)).filter(&test)).await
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
async fn a_refused_key_suspends_the_poll_until_it_is_set_again_or_replaced() {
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
        assert_eq!(
            json!([poll["status"], poll["nextSyncAt"], poll["lastJobId"]]),
            json!(["suspended", null, failed["jobId"]])
        );
        assert!(poll["suspendedAt"].is_string());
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
