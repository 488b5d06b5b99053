//! The relay's own token: no job pays for its faults, and no crowd of jobs asks for it twice.

use super::*;

#[tokio::test]
async fn with_no_token_to_be_had_the_lane_pauses_and_no_job_fails() {
    for (status, reason) in [(401, "credentials"), (503, "outage")] {
        let app = App::start().await;
        let cfa = app.cfa();
        let rule = app.sim.add_rule(Rule::post("/token").fail(status));
        let ids = submit_many(&cfa, Kind::Dossier, 10).await;
        cfa.wait_for(&ids[0], |job| job["wait"]["reason"] == reason).await;
        // More tries than a job has attempts.
        app.wait_for_calls(4, Call::is_token_request).await;
        expect_words(&app.logs(), &["no token", "the lane is paused"]);

        app.sim.release(rule);
        expect_all_completed(&app, 10).await;
        assert_eq!(app.sim.writes().len(), 10);
    }
}

/// Three tenants with four dossiers each, at an OPCO that takes no token.
async fn with_every_token_refused() -> App {
    let app = Setup::new().replicas(2).start().await;
    app.sim.add_rule(Rule::writes().fail(401));
    pause(&app.replicas[0]).await;
    for _ in 0..3 {
        submit_many(&app.cfa(), Kind::Dossier, 4).await;
    }
    resume(&app.replicas[0]).await;
    expect_probes(&app).await;
    app
}

/// Waits until the lane is paused, has no call out, and has then been tried again.
async fn expect_probes(app: &App) {
    let is_held = async || {
        let lane = lane(&app.replicas[1]).await;
        assert_eq!(lane.waiting + lane.in_flight, 12, "jobs have ended");
        lane.in_flight == 0 && lane.pause.is_some_and(|pause| pause.reason() == WaitReason::Credentials)
    };
    until("the lane to pause", is_held).await;
    app.wait_for_writes(app.sim.writes().len() + 2).await;
}

#[tokio::test]
async fn fresh_tokens_refused_for_several_tenants_pause_the_lane_and_fail_no_job() {
    let app = with_every_token_refused().await;
    app.sim.release_all();
    expect_all_completed(&app, 12).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 12);
}

#[tokio::test]
async fn jobs_held_for_the_token_survive_an_early_resume_and_a_redis_flush() {
    let app = with_every_token_refused().await;
    resume(&app.replicas[0]).await;
    expect_probes(&app).await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    expect_probes(&app).await;
    app.sim.release_all();
    expect_all_completed(&app, 12).await;
}

#[tokio::test]
async fn two_tenants_whose_keys_get_401_do_not_stop_a_third() {
    let app = App::start().await;
    let expired = [app.cfa(), app.cfa()];
    pause(&app.replicas[0]).await;
    let mut ids = Vec::new();
    for cfa in &expired {
        app.sim.add_rule(Rule::writes().api_key(&cfa.key).fail(401));
        ids.push(cfa.submit(&document()).await);
    }
    resume(&app.replicas[0]).await;
    for (cfa, id) in expired.iter().zip(&ids) {
        cfa.wait_for(id, |job| job["progress"]["steps"][0]["status"] == "waiting").await;
    }

    let sound = app.cfa();
    let both_failed = async || {
        sound.deliver(&document()).await;
        app.count("jobs WHERE error_code = 'OPCO_FORBIDDEN'").await == 2
    };
    until("the jobs with expired keys to fail", both_failed).await;
}

#[tokio::test]
async fn two_hundred_jobs_renew_an_expired_token_once_a_replica() {
    let app = Setup::new().replicas(2).set_opcos("concurrency", 200).start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |opco| opco.token_lifetime = Duration::from_secs(2));
    cfa.deliver(&document()).await;
    // The token's whole lifetime, counted from after it was issued.
    let expiry = tokio::time::sleep(Duration::from_secs(2));
    pause(&app.replicas[0]).await;
    submit_many(&cfa, Kind::Document, 200).await;
    expiry.await;

    // Shorter than the minute by which a token is renewed early, and slow to come.
    app.sim.configure(OPCO, |opco| opco.token_lifetime = Duration::from_secs(59));
    app.sim.add_rule(Rule::post("/token").delay(Duration::from_millis(500)));
    let before = app.sim.calls(Call::is_token_request).len();
    resume(&app.replicas[0]).await;
    expect_all_completed(&app, 201).await;
    let requests = app.sim.calls(Call::is_token_request).len() - before;
    assert!((1..=2).contains(&requests), "{requests} token requests");
    assert_eq!(app.sim.writes().len(), 201);
}
