//! The concurrency and the rate that all replicas share.

use super::*;

#[tokio::test]
async fn replicas_share_the_concurrency_limit() {
    let mut lane = Lane::with_limits(3, AMPLE_RATE).await;
    assert_eq!(lane.jobs(replica(1).add_backlog(9).take(2)).await, ["a1", "a2"]);
    assert_eq!(lane.jobs(replica(2).take(9)).await, ["a3"]);
    assert_eq!(lane.jobs(replica(2).in_flight(1).take(9)).await, NO_JOBS);
    lane.send(replica(1).in_flight(1)).await;
    assert_eq!(lane.jobs(replica(2).in_flight(1).take(9)).await, ["a4"]);
    lane.send(replica(1).in_flight(0)).await;
    assert_eq!(lane.jobs(replica(2).in_flight(0).take(9)).await, ["a5", "a6", "a7"]);
}

#[tokio::test]
async fn a_replica_loses_its_slots_once_it_has_been_silent_for_a_lease() {
    let mut lane = Lane::with_limits(2, AMPLE_RATE).await;
    lane.send(replica(1).add_backlog(9).take(2)).await;
    lane.advance(LEASE_MS);
    lane.send(replica(1).in_flight(2)).await;
    lane.advance(LEASE_MS);
    assert_eq!(lane.jobs(replica(2).take(9)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(replica(2).take(9)).await, ["a3", "a4"]);
}

#[tokio::test]
async fn calls_in_flight_count_again_after_a_flush() {
    let mut lane = Lane::with_limits(3, AMPLE_RATE).await;
    lane.send(replica(1).add(&["b1", "b2"]).take(2)).await;
    lane.command::<()>(&["FLUSHALL"]).await;
    lane.send(replica(1).in_flight(2)).await;
    lane.advance(10);
    assert_eq!(lane.jobs(replica(2).add_backlog(9).take(9)).await, ["a1"]);
}

#[tokio::test]
async fn replicas_share_the_rate_and_an_idle_lane_saves_up_no_burst() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    lane.advance(60_000);
    let reply = lane.send(replica(1).add_backlog(99).take(99)).await;
    assert_eq!((reply.jobs.len(), reply.wait_ms), (2, 20));
    let mut granted = Vec::new();
    for caller in [1, 1, 2, 2].repeat(25) {
        lane.advance(10);
        granted.push(lane.jobs(replica(caller).take(99)).await.len());
    }
    assert_eq!(granted, [0, 1].repeat(50));
}

#[tokio::test]
async fn a_permit_that_led_to_no_call_is_granted_again_and_not_counted() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    assert_eq!(lane.jobs(request().add_backlog(9).take(9)).await, ["a1", "a2"]);
    let reply = lane.send(request().give_back(1).take(9)).await;
    assert_eq!(reply.jobs, ["a3"]);
    assert_eq!(lane.command::<u32>(&["GET", &format!("lane:calls:{}", reply.minute)]).await, 2);
    lane.advance(20);
    assert_eq!(lane.jobs(request().give_back(2).take(9)).await, ["a4", "a5"], "the bucket holds two");
}

#[tokio::test]
async fn calls_on_credit_are_counted_and_put_off_the_next_ones() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    assert_eq!(lane.jobs(request().add_backlog(9).take(9)).await, ["a1", "a2"]);
    let reply = lane.send(request().on_credit(2).take(9)).await;
    assert_eq!(reply.wait_ms, 60);
    assert_eq!(lane.command::<u32>(&["GET", &format!("lane:calls:{}", reply.minute)]).await, 4);
    lane.advance(40);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
    lane.advance(20);
    assert_eq!(lane.jobs(request().take(9)).await, ["a3"]);
}
