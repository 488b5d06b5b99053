//! A tenant that is held because the OPCO refuses its key.

use super::*;

#[tokio::test]
async fn a_refused_key_is_probed_every_five_seconds_and_more_rarely_after_ten_minutes() {
    let mut lane = Lane::start().await;
    let since = lane.now_ms;
    lane.send(request().add_backlog(3)).await;
    for (age, gap) in [(0, 5_000), (10 * MINUTE_MS, 5_000), (HOUR_MS, 30_000), (30 * 24 * HOUR_MS, HOUR_MS)] {
        lane.now_ms = since + age;
        lane.send(request().signal(&[KeyRefused("a")]).add(&["a1"])).await;
        let reply = lane.after_gap(gap).await;
        assert_eq!(reply.jobs, ["a1"]);
        assert_eq!(reply.probes, ["a1 for a"]);
        assert_eq!(reply.holds, [("a".into(), ApiKey, since)]);
    }
}

#[tokio::test]
async fn refused_keys_stop_no_other_tenant() {
    let mut lane = Lane::start().await;
    let refused = request().signal(&[KeyRefused("a"), KeyRefused("b")]);
    let reply = lane.send(refused.add(&["a1", "b2", "c3", "c4"]).take(9)).await;
    assert_eq!(reply.jobs, ["c3", "c4"]);
    assert_eq!((reply.pause, reply.rate_share, reply.has_more), (None, 1_000, false));
}

#[tokio::test]
async fn a_key_that_works_again_releases_all_its_jobs_by_priority() {
    let mut lane = Lane::start().await;
    let jobs = request().add_as(LOW, &["a1"]).add(&["a2", "a3"]).add_as(HIGH, &["a4"]);
    assert_eq!(lane.jobs(jobs.signal(&[KeyRefused("a")]).take(9)).await, NO_JOBS);
    let others = [Served("b"), WriteAnswered(DOSSIERS), Up];
    assert_eq!(lane.jobs(request().signal(&others).restore("a2").take(9)).await, NO_JOBS);
    let reply = lane.send(request().signal(&[Served("a")]).take(9)).await;
    assert_eq!(reply.jobs, ["a4", "a2", "a3", "a1"]);
    assert!(reply.holds.is_empty() && reply.probes.is_empty());
}

#[tokio::test]
async fn a_refusal_replaces_the_tenants_throttling() {
    let mut lane = Lane::start().await;
    lane.send(request().signal(&[Throttled("a", 0)]).add(&["a1"])).await;
    lane.advance(1);
    let reply = lane.send(request().signal(&[KeyRefused("a")])).await;
    assert_eq!(reply.holds, [("a".into(), ApiKey, lane.now_ms)]);
    assert_eq!(lane.after_gap(5_000).await.jobs, ["a1"]);
}
