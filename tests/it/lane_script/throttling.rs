//! A 429 slows its tenant, and the lane once two tenants meet one.

use super::*;

/// At [`SLOW_RATE`], four permits' time.
const FIRST_GAP_MS: u64 = 80;

/// A lane on which tenant a, who has a backlog, has just met a 429.
async fn throttled_lane() -> Lane {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    lane.send(request().add_backlog(99).signal(&[Throttled("a", 0)])).await;
    lane
}

#[tokio::test]
async fn a_429_holds_its_tenant_and_no_other() {
    let mut lane = throttled_lane().await;
    let reply = lane.send(request().add(&["b1", "b2"]).take(9)).await;
    assert_eq!(reply.jobs, ["b1", "b2"]);
    assert_eq!(reply.holds, [("a".into(), Throttling, lane.now_ms)]);
    assert_eq!((reply.pause, reply.rate_share), (None, 1_000));
    for probe in ["a1 for a", "a2 for a"] {
        let reply = lane.after_gap(FIRST_GAP_MS).await;
        assert_eq!(reply.probes, [probe]);
        assert_eq!(reply.jobs.len(), 1);
    }
}

#[tokio::test]
async fn the_gap_doubles_up_to_five_seconds_and_the_429s_of_one_gap_count_as_one() {
    let mut lane = throttled_lane().await;
    for gap in [80, 160, 320, 640, 1_280, 2_560, 5_000, 5_000] {
        assert_eq!(lane.after_gap(gap).await.jobs.len(), 1);
        assert_eq!(lane.send(request().signal(&[Throttled("a", 0); 3])).await.rate_share, 1_000);
    }
}

#[tokio::test]
async fn each_success_shortens_the_gap_until_it_is_the_lanes_own() {
    let mut lane = throttled_lane().await;
    // A gap is set when the job before it leaves, so it shows a success one job late.
    for gap in [80, 80, 64, 52, 41, 33, 27] {
        lane.after_gap(gap).await;
        assert_eq!(lane.held_after(&[Served("a")]).await, ["a"]);
    }
    lane.advance(40);
    let reply = lane.send(request().signal(&[Served("a")]).take(9)).await;
    assert_eq!(reply.jobs, ["a8", "a9"]);
    assert!(reply.holds.is_empty() && reply.probes.is_empty());
}

#[tokio::test]
async fn the_success_of_a_call_that_left_before_the_429_eases_nothing() {
    let mut lane = throttled_lane().await;
    assert_eq!(lane.held_after(&[Served("a"); 20]).await, ["a"]);
    for _ in 0..2 {
        lane.after_gap(FIRST_GAP_MS).await;
    }
}

#[tokio::test]
async fn retry_after_holds_all_the_tenants_jobs_and_no_later_signal_shortens_it() {
    let mut lane = throttled_lane().await;
    lane.send(request().signal(&[Throttled("a", MINUTE_MS), Throttled("a", 0), Served("a"), NotProbed("a")]))
        .await;
    assert_eq!(lane.after_gap(MINUTE_MS).await.jobs, ["a1"]);
}

#[tokio::test]
async fn a_tenant_whose_only_job_is_out_keeps_its_gap() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    for gap in [80, 160, 320] {
        lane.send(request().signal(&[Throttled("a", 0)]).add(&["a1"])).await;
        assert_eq!(lane.after_gap(gap).await.probes, ["a1 for a"]);
        lane.advance(1_000);
        lane.send(request().in_flight(1).take(9)).await;
    }
}

#[tokio::test]
async fn jobs_that_all_wait_out_a_retry_after_come_back_one_by_one() {
    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    lane.send(request().signal(&[Throttled("a", 3_000)]).delay("a1", 3_001).delay("a2", 3_001)).await;
    lane.advance(3_000);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(request().take(9)).await, ["a1"]);
    assert_eq!(lane.after_gap(FIRST_GAP_MS).await.jobs, ["a2"]);
}

#[tokio::test]
async fn a_second_tenants_429_empties_the_bucket_and_halves_the_rate() {
    let mut lane = throttled_lane().await;
    let reply = lane.send(request().add(&["c1", "c2"]).signal(&[Throttled("b", 0)]).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.rate_share, reply.wait_ms, reply.pause), (0, 500, 40, None));
    lane.advance(39);
    assert_eq!(lane.jobs(request().take(9)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(request().take(9)).await, ["c1"]);
}

#[tokio::test]
async fn the_429s_of_one_second_slow_the_lane_once_and_the_rate_climbs_back() {
    let mut lane = Lane::start().await;
    let mut share_after = async |ms, signals: &[Signal]| {
        lane.advance(ms);
        lane.send(request().signal(signals)).await.rate_share
    };
    let both = [Throttled("a", 0), Throttled("b", 0)];
    // The share grows by a thirtieth each second.
    assert_eq!(share_after(0, &both.repeat(2)).await, 500);
    assert_eq!(share_after(1_000, &both).await, 533);
    assert_eq!(share_after(1_000, &both).await, 283);
    assert_eq!(share_after(10_000, &[]).await, 616);
    assert_eq!(share_after(20_000, &[]).await, 1_000);
}
