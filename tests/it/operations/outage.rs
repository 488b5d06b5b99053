//! When the OPCO is down, jobs wait. When only some jobs fail, they do not stop the rest.

use std::time::Instant;

use super::*;

#[tokio::test]
async fn five_hundred_jobs_sit_out_a_minute_of_outage() {
    let app = Setup::new().replicas(2).set_opcos("rate_per_second", 50).start().await;
    let (cfa, other) = (app.cfa(), app.cfa().via(&app.replicas[1]));
    app.sim.configure(OPCO, |opco| opco.outage = true);
    // The length of the outage is what is being tested.
    let outage = tokio::time::sleep(Duration::from_mins(1));
    let ids = submit_many(&cfa, Kind::Dossier, 250).await;
    submit_many(&other, Kind::Dossier, 250).await;

    for id in [&ids[0], &ids[249]] {
        let job = cfa.wait_for(id, |job| job["wait"]["reason"] == "outage").await;
        assert_ne!(job["wait"]["message"], "");
    }
    assert_eq!(pause_reason(&app.replicas[1]).await, Some(WaitReason::Outage));
    outage.await;

    assert!(app.sim.writes().is_empty(), "a write was risked");
    let refused = app.sim.calls(|call| !call.is_token_request()).len();
    app.sim.configure(OPCO, |opco| opco.outage = false);
    let back = Instant::now();
    expect_all_completed(&app, 500).await;
    println!("{refused} calls met the outage; all jobs ended {:.1?} after it", back.elapsed());
    assert!(back.elapsed() < Duration::from_secs(30), "{:?}", back.elapsed());
    assert!(refused < 60, "{refused} calls went to an OPCO that was down");
    assert_eq!(app.sim.dossiers(OPCO).len(), 500);
    assert_eq!(pause_reason(&app.replicas[0]).await, None);
}

#[tokio::test]
async fn a_lone_job_that_always_gets_503_fails_and_pauses_nothing() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().fail(503));
    // Six failures in a row, but of two jobs only.
    for calls in [3, 6] {
        let job = cfa.failed(&cfa.submit(&document()).await).await;
        assert_eq!(job["error"]["code"], "OPCO_UNAVAILABLE");
        assert_eq!(app.sim.writes().len(), calls);
        assert_eq!((pause_reason(&app.replicas[0]).await, app.down_routes().await), (None, vec![]));
    }
}

#[tokio::test]
async fn a_few_jobs_that_always_fail_do_not_keep_their_route_down() {
    let app = App::start().await;
    let (cfa, unlucky) = (app.cfa(), app.cfa());
    app.sim.add_rule(Rule::writes().api_key(&unlucky.key).fail(503));
    let poisoned = submit_many(&unlucky, Kind::Document, 6).await;
    until("the route to be held", async || !app.down_routes().await.is_empty()).await;
    assert_eq!(pause_reason(&app.replicas[0]).await, None);

    // Each sound job shows that the route is up, so the others spend their attempts.
    let all_failed = async || {
        cfa.deliver(&document()).await;
        app.count("jobs WHERE error_code = 'OPCO_UNAVAILABLE'").await == poisoned.len() as i64
    };
    until("the poisoned jobs to fail", all_failed).await;
    cfa.deliver(&document()).await;
    assert_eq!((pause_reason(&app.replicas[0]).await, app.down_routes().await), (None, vec![]));
}

#[tokio::test]
async fn jobs_fail_once_an_outage_outlasts_their_patience() {
    let setup = Setup::new().set("jobs.outage_patience", "3s").set("jobs.attempts", 2);
    let app = setup.start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |opco| opco.outage = true);
    for id in submit_many(&cfa, Kind::Document, 5).await {
        assert_eq!(cfa.failed(&id).await["error"]["code"], "OPCO_UNAVAILABLE");
    }
    assert_eq!(pause_reason(&app.replicas[0]).await, Some(WaitReason::Outage));
}

#[tokio::test]
async fn an_outage_outlives_a_redis_flush_and_fails_no_job() {
    let app = App::start().await;
    app.sim.configure(OPCO, |opco| opco.outage = true);
    submit_many(&app.cfa(), Kind::Document, 30).await;
    let is_down = async || pause_reason(&app.replicas[0]).await == Some(WaitReason::Outage);
    until("an outage", is_down).await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    until("the outage to be found again", is_down).await;
    app.sim.configure(OPCO, |opco| opco.outage = false);
    expect_all_completed(&app, 30).await;
}

/// While the first write is out, a gateway starts to answer every call with 502, which leaves a write's
/// outcome unknown. It stops once 2 probes have met it.
async fn sit_out_a_bad_gateway(kind: Kind) -> App {
    let app = Setup::new().set_opcos("concurrency", 1).set("jobs.settle", "200ms").start().await;
    let first_write = app.sim.add_rule(Rule::writes().times(1).hold().fail(502));
    submit_many(&app.cfa(), kind, 20).await;
    app.wait_for_writes(1).await;
    let gateway = app.sim.add_rule(Rule::any().fail(502));
    app.sim.release(first_write);
    app.wait_for_calls(1 + 2, |call| is_status_read(call) && call.status() == Some(502)).await;
    assert_eq!(app.sim.writes().len(), 1);
    assert_eq!(pause_reason(&app.replicas[0]).await, Some(WaitReason::Outage));
    app.sim.release(gateway);
    app
}

#[tokio::test]
async fn dossiers_that_meet_a_bad_gateway_are_looked_up_and_arrive_once() {
    let app = sit_out_a_bad_gateway(Kind::Dossier).await;
    expect_all_completed(&app, 20).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 20);
}

#[tokio::test]
async fn factures_that_cannot_be_looked_up_are_not_spent_as_probes() {
    let app = sit_out_a_bad_gateway(Kind::Facture).await;
    until("every job to end", async || app.count("jobs WHERE finished_at IS NULL").await == 0).await;
    assert_eq!(app.count("jobs WHERE error_code IS NOT NULL").await, 1, "only the one that was in flight");
}
