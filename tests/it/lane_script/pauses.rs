//! A whole lane that is paused, for an outage or for our credentials.

use super::*;

#[tokio::test]
async fn an_outage_lets_one_probe_out_at_a_time() {
    let mut lane = Lane::start().await;
    let reply = lane.send(replica(1).add_backlog(3).signal(&[Down]).take(9)).await;
    assert_eq!((reply.jobs.len(), reply.pause, reply.wait_ms), (0, Some(Outage), 250));
    lane.advance(250);
    assert_eq!(lane.jobs(replica(1).take(9)).await, ["a1"]);
    assert_eq!(lane.jobs(replica(1).in_flight(1).take(9)).await, NO_JOBS);
    assert_eq!(lane.jobs(replica(2).take(9)).await, NO_JOBS);
    assert_eq!(lane.jobs(replica(1).signal(&[Up]).take(9)).await, ["a2", "a3"]);
}

#[tokio::test]
async fn the_gap_between_probes_grows_up_to_five_seconds_and_the_outage_keeps_its_start() {
    let mut lane = Lane::start().await;
    let start = lane.now_ms;
    for failures in 1..=22 {
        lane.send(request().signal(&[Down]).park_failed(DOSSIERS, "a1")).await;
        let reply = lane.after_gap((250 * failures).min(5_000)).await;
        assert_eq!(reply.jobs, ["a1"]);
        assert_eq!(reply.down_since, start);
    }
    assert_eq!(lane.send(request().signal(&[Up, Down])).await.down_since, lane.now_ms);
}

#[tokio::test]
async fn a_lane_with_no_job_probes_without_one() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[Down]).delay("a1", HOUR_MS)).await;
    assert_eq!(lane.after_gap(250).await.jobs, [NO_JOB]);
    assert_eq!(lane.jobs(replica(2).take(9)).await, NO_JOBS);
    lane.send(request().signal(&[Down])).await;
    assert_eq!(lane.after_gap(500).await.jobs, [NO_JOB]);
    let reply = lane.send(request().signal(&[SeemsUp]).take(9)).await;
    assert_eq!((reply.pause, reply.jobs.len()), (None, 0));
}

#[tokio::test]
async fn the_lane_is_quiet_until_a_call_with_a_tenants_key_is_answered() {
    let mut lane = Lane::start().await;
    for answer in [ReadAnswered, WriteAnswered(DOSSIERS), Up] {
        assert_eq!(lane.send(request().signal(&[answer])).await.quiet_ms, 0);
        lane.advance(700);
        assert_eq!(lane.send(request().signal(&[SeemsUp])).await.quiet_ms, 700);
    }
    assert_eq!(lane.send(request().signal(&[Up, Down, SeemsUp])).await.quiet_ms, lane.now_ms);
}

#[tokio::test]
async fn parked_jobs_probe_last_and_in_the_order_that_they_failed_whatever_their_route() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[CredentialsRefused]).park_failed(FACTURES, "a2")).await;
    lane.advance(1);
    lane.send(request().park_failed(DOSSIERS, "a1").add(&["a3"])).await;
    // The sweep does not bring a parked job forward.
    lane.send(request().restore("a1")).await;
    for probe in ["a3", "a2", "a1", "a3"] {
        lane.advance(5_000);
        assert_eq!(lane.jobs(request().take(9)).await, [probe]);
        lane.send(request().signal(&[CredentialsRefused]).park_failed(DOSSIERS, probe)).await;
    }
}

#[tokio::test]
async fn the_end_of_a_pause_releases_parked_jobs_but_not_delayed_ones() {
    let mut lane = Lane::start().await;
    for (pause, end) in [
        (Down, Up),
        (Down, SeemsUp),
        (Down, ReadAnswered),
        (CredentialsRefused, Up),
        (CredentialsRefused, SeemsUp),
        (CredentialsRefused, WriteAnswered(DOSSIERS)),
    ] {
        let parked = request().signal(&[pause]).park(DOSSIERS, "a2").park_failed(FACTURES, "a1");
        lane.send(parked.delay("a3", 100)).await;
        let reply = lane.send(request().signal(&[end]).take(9)).await;
        assert_eq!(reply.pause, None, "{pause:?}, then {end:?}");
        assert_eq!(reply.jobs, ["a1", "a2"]);
        assert_eq!(lane.after_gap(100).await.jobs, ["a3"]);
    }
}

#[tokio::test]
async fn a_resume_brings_one_probe_forward_and_ends_no_pause() {
    for (pause, reason) in [(Down, Outage), (CredentialsRefused, Credentials)] {
        let mut lane = Lane::start().await;
        let paused = request().signal(&[pause; 20]).park(DOSSIERS, "a1").park(DOSSIERS, "a2");
        assert_eq!(lane.jobs(paused.take(9)).await, NO_JOBS);
        let reply = lane.send(request().signal(&[Resumed]).take(9)).await;
        assert_eq!(reply.jobs, ["a1"]);
        assert_eq!(reply.pause, Some(reason));
        lane.send(request().signal(&[pause]).park_failed(DOSSIERS, "a1")).await;
        assert_eq!(lane.after_gap(5_000).await.jobs, ["a2"]);
    }
}

#[tokio::test]
async fn a_job_that_is_parked_after_the_outage_has_ended_is_ready() {
    let mut lane = Lane::start().await;
    lane.pause_after(&[Down, Up]).await;
    assert_eq!(lane.jobs(request().park_failed(DOSSIERS, "a1").take(9)).await, ["a1"]);
}

#[tokio::test]
async fn a_token_that_is_refused_for_two_tenants_pauses_the_lane() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.pause_after(&[TokenRefused("a"); 9]).await, None);
    assert_eq!(lane.pause_after(&[ReadAnswered, TokenRefused("b")]).await, None);
    let reply = lane.send(request().add_backlog(3).signal(&[TokenRefused("a")]).take(9)).await;
    assert_eq!((reply.pause, reply.jobs.len()), (Some(Credentials), 0));
}

#[tokio::test]
async fn a_read_of_the_status_does_not_end_a_pause_that_refused_calls_began() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[TokenRefused("a"), TokenRefused("b")])).await;
    assert_eq!(lane.after_gap(500).await.jobs, [NO_JOB]);
    let reply = lane.send(request().signal(&[SeemsUp]).take(9)).await;
    assert_eq!((reply.pause, reply.jobs.len()), (Some(Credentials), 0));
    assert_eq!(lane.pause_after(&[Up]).await, Some(Credentials));
    assert_eq!(lane.pause_after(&[ReadAnswered]).await, None);
}

#[tokio::test]
async fn a_refused_token_shows_that_an_outage_is_over() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[Down]).park_failed(DOSSIERS, "a1")).await;
    assert_eq!(lane.jobs(request().signal(&[TokenRefused("b")]).take(9)).await, ["a1"]);
}

#[tokio::test]
async fn only_an_accepted_call_clears_the_token() {
    let mut lane = Lane::start().await;
    assert_eq!(lane.pause_after(&[CredentialsRefused, Resumed]).await, Some(Credentials));
    lane.pause_after(&[WriteAnswered(DOSSIERS)]).await;
    assert!(lane.is_token_cleared().await);
    assert_eq!(lane.pause_after(&[CredentialsRefused, SeemsUp]).await, None);
    assert!(!lane.is_token_cleared().await);
    lane.pause_after(&[Down, ReadAnswered]).await;
    assert!(!lane.is_token_cleared().await);
}
