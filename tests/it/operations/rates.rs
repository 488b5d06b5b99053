//! One rate limit and one concurrency limit for each OPCO, however many replicas there are.

use super::*;

#[tokio::test]
async fn three_replicas_share_one_rate_limit() {
    let app = Setup::new().replicas(3).set_opcos("rate_per_second", 20).start().await;
    pause(&app.replicas[0]).await;
    for replica in &app.replicas {
        submit_many(&app.cfa().via(replica), Kind::Document, 80).await;
    }
    resume(&app.replicas[0]).await;

    // The first calls wait for their tokens, and then arrive together.
    let calls = &app.wait_for_writes(240).await[39..];
    let rate = 200.0 / seconds_between(&calls[0], &calls[200]);
    println!("three replicas made {rate:.2} calls a second");
    assert!((18.0..=21.0).contains(&rate), "{rate} calls a second");
    assert_eq!(app.sim.calls(Call::is_token_request).len(), 3, "each replica took part");
}

#[tokio::test]
async fn three_replicas_share_one_concurrency_limit() {
    let app = Setup::new().replicas(3).set_opcos("concurrency", 5).start().await;
    let held = app.sim.add_rule(Rule::writes().hold());
    app.sim.add_rule(Rule::writes().delay(Duration::from_millis(50)));
    for replica in &app.replicas {
        submit_many(&app.cfa().via(replica), Kind::Document, 40).await;
    }
    app.wait_for_writes(5).await;
    app.sim.release(held);
    expect_all_completed(&app, 120).await;
    assert_eq!(app.sim.peak_in_flight(OPCO), 5);
}

#[tokio::test]
async fn the_slots_of_a_killed_replica_are_given_to_the_others() {
    let mut app = Setup::new().set_opcos("concurrency", 2).set("jobs.lease", "3s").start().await;
    app.sim.add_rule(Rule::writes().times(2).hang());
    submit_many(&app.cfa(), Kind::Document, 6).await;
    app.wait_for_writes(2).await;
    app.add_replica().await;
    app.replicas[0].stop(Signal::SIGKILL).await;
    expect_all_completed(&app, 6).await;
}

#[tokio::test]
async fn a_429_for_each_of_two_tenants_slows_the_lane_and_it_recovers() {
    let app = Setup::new().replicas(2).set_opcos("rate_per_second", 20).start().await;
    let tenants = [app.cfa(), app.cfa()];
    pause(&app.replicas[0]).await;
    for cfa in &tenants {
        submit_many(cfa, Kind::Document, 165).await;
    }
    resume(&app.replicas[0]).await;
    app.wait_for_writes(10).await;
    for cfa in &tenants {
        app.sim.add_rule(Rule::writes().api_key(&cfa.key).times(1).fail(429));
    }

    let other = &app.replicas[1];
    until("the lane to slow", async || lane(other).await.current_rate < 15.0).await;
    until("the full rate", async || lane(other).await.current_rate == 20.0).await;
    expect_all_completed(&app, 330).await;

    let calls = app.sim.writes();
    let throttled = calls.iter().rposition(|call| call.status() == Some(429)).unwrap();
    let rate_from = |first: usize| 40.0 / seconds_between(&calls[first], &calls[first + 40]);
    let (slowed, recovered) = (rate_from(throttled), rate_from(calls.len() - 41));
    println!("{slowed:.1} calls a second after the 429, and {recovered:.1} at the end");
    assert!(slowed < 14.0 && recovered > 16.0, "{slowed}, then {recovered} calls a second");
}
