//! What all holds have in common, and how they meet the rest of the lane.

use super::*;

#[tokio::test]
async fn a_replica_is_sent_the_holds_only_when_one_begins_changes_reason_or_ends() {
    let mut lane = Lane::start().await;
    let mut version = 0;
    for (signal, held) in [
        (Throttled("a", 0), Some(1)),
        (Throttled("a", 0), None),
        (KeyRefused("b"), Some(2)),
        (NotProbed("b"), None),
        (KeyRefused("a"), Some(2)),
        (Served("c"), None),
        (Served("a"), Some(1)),
        (Served("b"), Some(0)),
    ] {
        let reply = lane.send(request().add(&["a1", "b1"]).knowing(version).signal(&[signal])).await;
        assert_eq!(reply.holds_version > version, held.is_some(), "{signal:?}");
        assert_eq!(reply.holds.len(), held.unwrap_or(0), "{signal:?}");
        version = reply.holds_version;
    }
}

#[tokio::test]
async fn no_version_of_the_holds_comes_back_after_a_flush() {
    let mut lane = Lane::start().await;
    let before = lane.send(request().signal(&[KeyRefused("a")])).await.holds_version;
    lane.command::<()>(&["FLUSHALL"]).await;
    lane.advance(1);
    assert_ne!(lane.send(request().knowing(before)).await.holds_version, before);
    let reply = lane.send(request().knowing(before).signal(&[KeyRefused("b")])).await;
    assert_eq!(reply.holds, [("b".into(), ApiKey, lane.now_ms)]);
}

#[tokio::test]
async fn a_held_tenant_leaves_its_share_to_the_others_and_blocks_no_lower_priority() {
    let mut lane = Lane::start().await;
    let held = request().signal(&[KeyRefused("a")]).add_as(HIGH, &["a1"]).add(&["a2", "a3"]);
    let jobs = held.add(&["b1", "b2", "b3", "c1", "c2"]).add_as(LOW, &["d1"]);
    assert_eq!(lane.jobs(jobs.take(4)).await, ["b1", "c1", "b2", "c2"]);
    let reply = lane.send(request().take(9)).await;
    assert_eq!(reply.jobs, ["b3", "d1"]);
    assert_eq!((reply.has_more, reply.wait_ms), (false, 1_000));
}

#[tokio::test]
async fn a_held_tenant_probes_with_one_job_of_its_highest_priority_in_its_turn() {
    let mut lane = Lane::start().await;
    let held = request().signal(&[KeyRefused("a")]).add_as(LOW, &["a1"]).add(&["a2", "a3"]);
    assert_eq!(lane.jobs(held.take(9)).await, NO_JOBS);
    lane.advance(5_000);
    assert_eq!(lane.jobs(request().add_as(HIGH, &["b1"]).take(1)).await, ["b1"]);
    // The probe that found no slot is still due, however much later one is free.
    lane.advance(HOUR_MS);
    assert_eq!(lane.jobs(request().take(9)).await, ["a2"]);
    assert_eq!(lane.after_gap(5_000).await.jobs, ["a3"]);
    assert_eq!(lane.after_gap(5_000).await.jobs, ["a1"]);
}

#[tokio::test]
async fn a_tenants_probe_that_made_no_call_is_replaced_at_once() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[KeyRefused("a")]).add_backlog(3)).await;
    assert_eq!(lane.after_gap(5_000).await.jobs, ["a1"]);
    lane.send(request().signal(&[NotProbed("a")])).await;
    assert_eq!(lane.jobs(request().take(9)).await, ["a2"]);
    assert_eq!(lane.held_after(&[NotProbed("b"), NotProbed(DOSSIERS)]).await, ["a"]);
}

#[tokio::test]
async fn a_tenants_hold_is_forgotten_once_its_probe_has_had_no_job_for_five_seconds() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.held_after(&[KeyRefused("a"), Throttled("b", 5_000)]).await, ["a", "b"]);
    lane.advance(9_999);
    assert_eq!(lane.held_after(&[]).await, ["a", "b"]);
    lane.advance(1);
    assert!(lane.held_after(&[]).await.is_empty());
    assert_eq!(lane.jobs(request().add(&["a1", "a2", "b1", "b2"]).take(9)).await.len(), 4);
}

/// A route and two tenants that are held, with two jobs each.
async fn lane_with_every_hold() -> Lane {
    let mut lane = Lane::start().await;
    let held =
        request().signal(&route_down(FACTURES, Person)).signal(&[KeyRefused("a"), Throttled("b", 5_000)]);
    let jobs = held.add(&["a1", "a2", "b1", "b2"]).park_failed(FACTURES, "c1").park_failed(FACTURES, "c2");
    assert_eq!(lane.jobs(jobs.take(9)).await, NO_JOBS);
    lane
}

#[tokio::test]
async fn a_resume_probes_each_hold_once_but_ends_none_and_keeps_to_a_retry_after() {
    let mut lane = lane_with_every_hold().await;
    lane.advance(1_000);
    let reply = lane.send(request().signal(&[Resumed]).take(9)).await;
    assert_eq!(reply.probes, ["c1 for 3", "a1 for a"]);
    assert_eq!((reply.jobs.len(), reply.holds.len()), (2, 3));
    assert_eq!(lane.after_gap(4_000).await.probes, ["b1 for b"]);
}

#[tokio::test]
async fn holds_and_their_jobs_outlast_an_outage() {
    let mut lane = lane_with_every_hold().await;
    lane.send(request().signal(&[Down])).await;
    lane.advance(HOUR_MS);
    assert_eq!(lane.held_after(&[Down]).await, [FACTURES, "a", "b"]);
    // Every parked job comes out, since only a worker knows its route.
    let mut reply = lane.send(request().signal(&[Up]).take(9)).await;
    reply.jobs.sort();
    assert_eq!(reply.jobs, ["a1", "b1", "c1", "c2"]);
    assert_eq!(reply.holds.len(), 3);
}
