//! No tenant and no OPCO can crowd out another.

use tonic::Code;
use tonic_types::StatusExt;

use super::*;

#[tokio::test]
async fn a_small_tenant_starts_within_two_turns_behind_5000_jobs() {
    const SLOTS: usize = 4;
    let app = Setup::new().set_opcos("concurrency", SLOTS).set_opcos("timeout", "1h").start().await;
    let (large, small) = (app.cfa(), app.cfa());
    let held = app.sim.add_rule(Rule::writes().hold());
    submit_many(&large, Kind::Document, 5_000).await;
    let id = small.submit(&document()).await;
    assert_eq!(app.wait_for_writes(SLOTS).await.len(), SLOTS);

    app.sim.add_rule(Rule::writes().delay(Duration::from_millis(200)));
    app.sim.release(held);
    small.completed(&id).await;
    let place = app.sim.writes()[SLOTS..].iter().position(|call| call.api_key == small.key).unwrap();
    println!("the small tenant's job was call {} after the slots were freed", place + 1);
    assert!(place < 2 * SLOTS, "{place} calls went first");
}

#[tokio::test]
async fn tenants_take_turns_whatever_order_their_jobs_came_in() {
    let app = Setup::new().set_opcos("concurrency", 1).start().await;
    pause(&app.replicas[0]).await;
    let tenants = [app.cfa(), app.cfa(), app.cfa()];
    for cfa in &tenants {
        submit_many(cfa, Kind::Document, 5).await;
    }
    resume(&app.replicas[0]).await;
    for round in app.wait_for_writes(15).await.chunks(3) {
        assert!(tenants.iter().all(|cfa| round.iter().any(|call| call.api_key == cfa.key)));
    }
}

#[tokio::test]
async fn a_full_backlog_refuses_new_jobs_with_a_time_to_retry() {
    let app = Setup::new().set("jobs.max_waiting", 5).start().await;
    let (cfa, first) = (app.cfa(), document());
    let submit_first = || cfa.posting(&first).header("idempotency-key", "first").reply();
    pause(&app.replicas[0]).await;
    let id = submit_first().await.accepted();
    submit_many(&cfa, Kind::Document, 4).await;

    let reply = cfa.posting(&document()).reply().await;
    assert_eq!(reply.headers["retry-after"], "10");
    expect_words(reply.refused(429, "BACKLOG_FULL")["message"].as_str().unwrap(), &["5 waiting jobs"]);
    let status = cfa.grpc().submit_job(cfa.grpc_request(&document())).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_eq!(status.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_secs(10)));

    let duplicate = submit_first().await.expect(200);
    assert_eq!((&duplicate["jobId"], &duplicate["status"]), (&json!(id), &json!("duplicate")));
    app.cfa().submit(&document()).await;

    resume(&app.replicas[0]).await;
    expect_all_completed(&app, 6).await;
    until("room in the backlog", async || cfa.posting(&document()).reply().await.status == 202).await;
}

async fn with_a_hanging_opco() -> (App, Cfa) {
    let app = Setup::new().opcos([OPCO, "akto"]).set_opcos("timeout", "1h").start().await;
    app.sim.add_rule(Rule::writes().opco("akto").hold());
    let cfa = app.cfa();
    (app, cfa)
}

#[tokio::test]
async fn a_slow_opco_takes_no_slot_from_another() {
    let (app, cfa) = with_a_hanging_opco().await;
    submit_many(&cfa.at("akto"), Kind::Document, 50).await;
    app.wait_for_writes(16).await;

    app.sim.add_rule(Rule::writes().opco(OPCO).hold());
    submit_many(&cfa, Kind::Document, 50).await;
    app.wait_for_writes(32).await;
    assert_eq!((app.sim.in_flight("akto"), app.sim.in_flight(OPCO)), (16, 16));
    app.sim.release_all();
    expect_all_completed(&app, 100).await;
}

/// On several threads, so that the simulator's reading of one file does not stall the next upload.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_files_at_a_slow_opco_do_not_hold_up_those_of_another() {
    let (app, cfa) = with_a_hanging_opco().await;
    let submit =
        async |cfa: Cfa, mib: usize| cfa.grpc().submit_job(large_request(&cfa, mib << 20)).await.unwrap();
    for _ in 0..3 {
        submit(cfa.at("akto"), 22).await;
    }
    app.wait_for_writes(2).await;
    // Too large to be kept in memory from its intake.
    cfa.completed(&submit(cfa.clone(), 9).await.into_inner().job_id).await;
}
