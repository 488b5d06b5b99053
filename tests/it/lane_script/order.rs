//! Which job goes next: priorities, turns among tenants, age and delays.

use super::*;

#[tokio::test]
async fn a_higher_priority_goes_first_whatever_its_age() {
    let mut lane = Lane::start().await;
    lane.send(request().add_as(LOW, &["a1"]).add(&["b2", "b3"]).add_as(HIGH, &["c4", "c5"])).await;
    assert_eq!(lane.jobs(request().take(3)).await, ["c4", "c5", "b2"]);
    let last = lane.send(request().add_as(HIGH, &["a6"]).take(9)).await;
    assert_eq!(last.jobs, ["a6", "b3", "a1"]);
    assert!(!last.has_more);
}

#[tokio::test]
async fn new_jobs_skip_the_queues_only_if_all_fit_and_none_waits() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.jobs(request().add(&["a1", "a2", "b3"]).take(9)).await, ["a1", "a2", "b3"]);
    assert_eq!(lane.jobs(request().add(&["a4", "a5", "b6"]).take(2)).await, ["a4", "b6"]);
    assert_eq!(lane.jobs(request().add(&["a7"]).take(1)).await, ["a5"]);
    assert_eq!(lane.jobs(request().take(9)).await, ["a7"]);
}

#[tokio::test]
async fn tenants_take_turns() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a1", "a2", "a3", "a4", "b5", "b6", "c7"])).await;
    let mut order = Vec::new();
    for _ in 0..8 {
        order.extend(lane.jobs(request().take(1)).await);
    }
    assert_eq!(order, ["a1", "b5", "c7", "a2", "b6", "a3", "a4"]);
}

#[tokio::test]
async fn tenants_share_a_batch_equally() {
    let mut lane = Lane::start().await;
    let reply = lane.send(request().add_backlog(9).add(&["b1", "b2", "b3"]).take(4)).await;
    assert_eq!(reply.jobs, ["a1", "a2", "b1", "b2"]);
    assert!(reply.has_more);
    assert_eq!(lane.jobs(request().take(4)).await, ["a3", "a4", "b3", "a5"]);
}

#[tokio::test]
async fn a_tenant_that_adds_a_job_keeps_its_place_in_the_rotation() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a1", "b2"])).await;
    assert_eq!(lane.jobs(request().add(&["a3"]).take(1)).await, ["a1"]);
    assert_eq!(lane.jobs(request().add(&["a4"]).take(1)).await, ["b2"]);
}

#[tokio::test]
async fn a_tenants_oldest_job_goes_first_however_it_was_added() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a10", "a3"])).await;
    assert_eq!(lane.jobs(request().add(&["a1"]).restore("a2").take(9)).await, ["a1", "a2", "a3", "a10"]);
}

#[tokio::test]
async fn a_job_that_is_added_twice_is_given_once() {
    let mut lane = Lane::start().await;
    lane.send(request().add(&["a1", "a1"]).delay("a2", 100)).await;
    lane.send(request().add(&["a1", "a2"]).restore("a1").delay("a2", 100)).await;
    lane.advance(100);
    assert_eq!(lane.jobs(request().take(9)).await, ["a1", "a2"]);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
}

#[tokio::test]
async fn a_delayed_job_comes_when_it_is_due_and_ahead_of_newer_ones() {
    let mut lane = Lane::start().await;
    let reply = lane.send(request().delay("a1", 500).delay("a2", 800).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.wait_ms), (0, 500));
    lane.advance(499);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
    lane.advance(1);
    let reply = lane.send(request().add(&["a3"]).take(9)).await;
    assert_eq!(reply.jobs, ["a1", "a3"]);
    assert_eq!(reply.wait_ms, 300);
    lane.advance(300);
    assert_eq!(lane.jobs(request().take(9)).await, ["a2"]);
}
