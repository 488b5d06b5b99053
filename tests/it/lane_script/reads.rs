//! Extra slots, which serve the reads of work that is under way.

use super::*;

#[tokio::test]
async fn reads_count_against_both_limits() {
    let mut lane = Lane::with_limits(3, AMPLE_RATE).await;
    assert_eq!(lane.granted(replica(1).read(2)).await, (2, 0));
    assert_eq!(lane.granted(replica(2).read(2)).await, (1, 0));

    let mut lane = Lane::with_limits(100, SLOW_RATE).await;
    let reply = lane.send(request().read(9)).await;
    assert_eq!((reply.reads, reply.wait_ms), (2, 20));
}

#[tokio::test]
async fn a_read_goes_first_but_owes_the_next_slot_to_a_job_that_it_passed() {
    let mut lane = Lane::with_limits(1, AMPLE_RATE).await;
    lane.send(request().add_backlog(9)).await;
    for expected in [(1, 0), (0, 1)].repeat(3) {
        assert_eq!(lane.granted(request().read(1).take(1)).await, expected);
    }
}

#[tokio::test]
async fn a_job_that_comes_during_a_run_of_reads_gets_the_next_slot_and_no_more() {
    let mut lane = Lane::with_limits(1, AMPLE_RATE).await;
    for _ in 0..3 {
        assert_eq!(lane.granted(request().read(1).take(1)).await, (1, 0));
    }
    assert_eq!(lane.granted(request().add_backlog(9).read(1).take(1)).await, (0, 1));
    assert_eq!(lane.granted(request().read(1).take(1)).await, (1, 0));
}

#[tokio::test]
async fn reads_never_owe_more_slots_than_the_lane_has() {
    let mut lane = Lane::with_limits(2, AMPLE_RATE).await;
    lane.send(request().add_backlog(9)).await;
    for _ in 0..3 {
        assert_eq!(lane.granted(request().read(2)).await, (2, 0));
    }
    assert_eq!(lane.granted(request().read(2).take(2)).await, (0, 2));
    assert_eq!(lane.granted(request().read(2).take(2)).await, (2, 0));
}

#[tokio::test]
async fn a_free_slot_is_kept_for_another_replicas_read_for_one_second() {
    let mut lane = Lane::with_limits(1, AMPLE_RATE).await;
    lane.send(replica(1).add_backlog(9).take(1)).await;
    assert_eq!(lane.granted(replica(2).read(1)).await, (0, 0));
    lane.advance(999);
    assert_eq!(lane.jobs(replica(1).take(1)).await, NO_JOBS);
    lane.advance(1);
    assert_eq!(lane.jobs(replica(1).take(1)).await, ["a2"]);
}

#[tokio::test]
async fn reads_go_on_in_an_outage_but_a_probe_waits_for_them() {
    let mut lane = Lane::start().await;
    lane.send(request().add_backlog(9).signal(&[Down])).await;
    assert_eq!(lane.granted(request().read(2).take(9)).await, (2, 0));
    lane.advance(250);
    assert_eq!(lane.granted(request().in_flight(1).take(9)).await, (0, 0));
    assert_eq!(lane.granted(request().take(9)).await, (0, 1));
}
