//! One route that is held while the rest of the lane runs.

use super::*;

fn failures<const N: usize>(jobs: [&'static str; N]) -> [Signal; N] {
    jobs.map(|job| RouteFailed(FACTURES, Nothing, job))
}

/// A lane whose route for factures has just been held.
async fn held_lane(loss: Loss) -> Lane {
    let mut lane = Lane::start().await;
    assert_eq!(lane.held_after(&route_down(FACTURES, loss)).await, [FACTURES]);
    lane
}

/// Asserts the gaps before each of a run of probes that fail.
async fn expect_gaps(lane: &mut Lane, loss: Loss, gaps_ms: &[u64]) {
    for &gap in gaps_ms {
        lane.send(request().signal(&[RouteFailed(FACTURES, loss, "a1")]).park_failed(FACTURES, "a1")).await;
        assert_eq!(lane.after_gap(gap).await.probes, ["a1 for 3"]);
    }
}

#[tokio::test]
async fn five_failures_in_a_row_of_three_jobs_hold_the_route_and_not_the_lane() {
    let mut lane = Lane::start().await;
    assert!(lane.held_after(&failures(["a1", "a2", "a3", "a1"])).await.is_empty());
    let reply = lane.send(replica(2).signal(&failures(["a2"])).add(&["a4", "a5"]).take(9)).await;
    assert_eq!(reply.holds, [(FACTURES.into(), Outage, lane.now_ms)]);
    assert_eq!((reply.pause, reply.jobs.len()), (None, 2));
}

#[tokio::test]
async fn two_jobs_hold_no_route_however_often_they_fail() {
    let mut lane = Lane::start().await;
    assert!(lane.held_after(&failures(["a1", "a2"]).repeat(10)).await.is_empty());
    assert_eq!(lane.held_after(&failures(["a3"])).await, [FACTURES]);
}

#[tokio::test]
async fn two_failures_hold_a_route_if_each_needs_a_person() {
    let mut lane = Lane::start().await;
    assert!(lane.held_after(&[RouteFailed(FACTURES, Person, "a1"); 2]).await.is_empty());
    assert_eq!(lane.held_after(&[RouteFailed(FACTURES, Person, "a2")]).await, [FACTURES]);
}

#[tokio::test]
async fn failures_are_counted_by_route_and_only_its_own_answer_resets_them() {
    let mut lane = Lane::start().await;
    let four = failures(["a1", "a2", "a3", "a1"]);
    for _ in 0..2 {
        lane.held_after(&[WriteAnswered(FACTURES)]).await;
        assert!(lane.held_after(&four).await.is_empty());
    }
    let elsewhere = [RouteFailed(DOSSIERS, Nothing, "a4"), WriteAnswered(DOSSIERS), ReadAnswered, Up];
    assert!(lane.held_after(&elsewhere).await.is_empty());
    assert_eq!(lane.held_after(&failures(["a1"])).await, [FACTURES]);
}

#[tokio::test]
async fn only_an_answer_on_the_route_ends_its_hold_and_releases_its_jobs() {
    let mut lane = held_lane(Nothing).await;
    let parked = request().park(FACTURES, "a1").park_failed(FACTURES, "a2").park(DOSSIERS, "a3");
    assert_eq!(lane.jobs(parked.take(9)).await, ["a3"]);
    let reply = lane.send(request().signal(&[WriteAnswered(DOSSIERS), ReadAnswered, Up]).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.holds.len()), (0, 1));
    let reply = lane.send(request().signal(&[WriteAnswered(FACTURES)]).take(9)).await;
    assert_eq!(reply.jobs, ["a1", "a2"]);
    assert!(reply.holds.is_empty() && reply.probes.is_empty());
    assert!(lane.held_after(&failures(["a1", "a2", "a3", "a1"])).await.is_empty(), "the count starts again");
}

#[tokio::test]
async fn probes_that_are_not_received_are_one_to_five_seconds_apart() {
    let mut lane = held_lane(Nothing).await;
    expect_gaps(&mut lane, Nothing, &[1_000, 1_500, 2_250, 3_375, 5_000, 5_000]).await;
    lane.advance(24 * HOUR_MS);
    expect_gaps(&mut lane, Nothing, &[5_000]).await;
}

#[tokio::test]
async fn probes_that_may_have_arrived_wait_a_tenth_of_the_holds_age() {
    let mut lane = held_lane(Doubt).await;
    expect_gaps(&mut lane, Doubt, &[5_000, 5_000]).await;
    lane.advance(90_000);
    expect_gaps(&mut lane, Doubt, &[10_000, 11_000]).await;
    lane.advance(24 * HOUR_MS);
    expect_gaps(&mut lane, Doubt, &[HOUR_MS]).await;
}

#[tokio::test]
async fn the_gaps_double_up_to_an_hour_if_a_failed_probe_needs_a_person() {
    let mut lane = held_lane(Person).await;
    let seconds = [5, 5, 10, 20, 40, 80, 160, 320, 640, 1_280, 2_560, 3_600, 3_600];
    expect_gaps(&mut lane, Person, &seconds.map(|gap| gap * 1_000)).await;
}

#[tokio::test]
async fn jobs_that_have_not_failed_probe_first_and_the_sweep_leaves_all_parked() {
    let mut lane = held_lane(Nothing).await;
    lane.send(request().park_failed(FACTURES, "a2")).await;
    lane.advance(1);
    lane.send(request().park_failed(FACTURES, "a1").park(FACTURES, "a3")).await;
    let sweep = request().restore("a1").restore("a2").restore("a3").restore("a4");
    assert_eq!(lane.jobs(sweep.take(9)).await, ["a4"]);
    for probe in ["a3", "a2", "a1", "a3"] {
        lane.advance(5_000);
        assert_eq!(lane.jobs(request().take(9)).await, [probe]);
        lane.send(request().signal(&failures([probe])).park_failed(FACTURES, probe)).await;
    }
}

#[tokio::test]
async fn a_second_tenant_probes_at_once_and_a_third_goes_first_after_the_gap() {
    let mut lane = held_lane(Doubt).await;
    assert_eq!(lane.jobs(request().park(FACTURES, "a1").take(9)).await, NO_JOBS);
    assert_eq!(lane.send(request().park(FACTURES, "b2").take(9)).await.probes, ["b2 for 3"]);
    let failed = request().signal(&[RouteFailed(FACTURES, Doubt, "b2")]).park_failed(FACTURES, "b2");
    lane.send(failed.park(FACTURES, "c3")).await;
    assert_eq!(lane.after_gap(5_000).await.probes, ["c3 for 3"]);
}

#[tokio::test]
async fn each_held_route_has_one_probe_out_until_it_is_a_minute_old() {
    let mut lane = held_lane(Nothing).await;
    let parked = request().park(FACTURES, "a1").park(FACTURES, "a2").park(DOSSIERS, "a3");
    lane.send(parked.signal(&route_down(DOSSIERS, Nothing))).await;
    assert_eq!(lane.after_gap(1_000).await.probes, ["a3 for 0", "a1 for 3"]);
    assert_eq!(lane.after_gap(MINUTE_MS).await.probes, ["a2 for 3"]);
}

#[tokio::test]
async fn a_probe_that_made_no_call_is_replaced_at_once() {
    let mut lane = held_lane(Person).await;
    lane.send(request().park(FACTURES, "a1").park(FACTURES, "a2")).await;
    assert_eq!(lane.after_gap(5_000).await.probes, ["a1 for 3"]);
    lane.send(request().signal(&[NotProbed(FACTURES)])).await;
    assert_eq!(lane.send(request().take(9)).await.probes, ["a2 for 3"]);
}

#[tokio::test]
async fn a_probe_waits_for_a_slot_and_then_goes_ahead_of_ready_jobs() {
    let mut lane = Lane::with_limits(1, AMPLE_RATE).await;
    lane.send(replica(1).signal(&route_down(FACTURES, Nothing)).park_failed(FACTURES, "b1")).await;
    assert_eq!(lane.jobs(replica(1).add_as(HIGH, &["a1", "a2"]).take(1)).await, ["a1"]);
    lane.advance(1_000);
    assert_eq!(lane.jobs(replica(2).take(1)).await, NO_JOBS);
    assert_eq!(lane.jobs(replica(1).take(1)).await, ["b1"]);
}

#[tokio::test]
async fn a_hold_with_no_job_costs_no_exchange_and_is_forgotten_after_ten_minutes() {
    let mut lane = held_lane(Nothing).await;
    lane.advance(1_000 + 10 * MINUTE_MS);
    let reply = lane.send(request().take(9)).await;
    assert_eq!((reply.holds.len(), reply.wait_ms, reply.has_more), (1, 1_000, false));
    lane.advance(1);
    assert!(lane.held_after(&[]).await.is_empty());
}

#[tokio::test]
async fn a_job_that_comes_to_an_idle_hold_probes_at_once() {
    let mut lane = held_lane(Nothing).await;
    lane.advance(MINUTE_MS);
    let reply = lane.send(request().park(FACTURES, "a1").park(FACTURES, "a2").take(9)).await;
    assert_eq!(reply.jobs, ["a1"]);
    assert_eq!(reply.probes, ["a1 for 3"]);
}
