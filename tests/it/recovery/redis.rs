//! Redis forgets, remembers too much, or does not answer.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::*;
use crate::support::proto::{Priority, SubmitJobRequest};

/// Two calls are out and held, and the other jobs wait in Redis.
async fn backlog(jobs: usize) -> (App, Cfa, Vec<String>) {
    let app = quick().set_opcos("concurrency", 2).start().await;
    app.sim.add_rule(Rule::writes().hold());
    let cfa = app.cfa();
    let ids = submit_dossiers(&cfa, jobs).await;
    app.wait_for_writes(2).await;
    (app, cfa, ids)
}

async fn assert_resumes_and_sends_each_once(app: &App, cfa: &Cfa, ids: &[String]) {
    let started = Instant::now();
    app.sim.release_all();
    app.wait_for_writes(3).await;
    assert!(started.elapsed() < DEFAULT_LEASE + RESUME_MARGIN, "{:?}", started.elapsed());
    all_completed(cfa, ids).await;
    assert_eq!(app.sim.writes().len(), ids.len());
}

const DEFAULT_LEASE: Duration = Duration::from_secs(15);

#[tokio::test]
async fn a_flush_loses_none_of_300_jobs() {
    let (app, cfa, ids) = backlog(300).await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    assert_resumes_and_sends_each_once(&app, &cfa, &ids).await;
}

#[tokio::test]
async fn a_script_flush_stops_nothing() {
    let (app, cfa, ids) = backlog(10).await;
    app.redis_command::<()>(&["SCRIPT", "FLUSH"]).await;
    assert_resumes_and_sends_each_once(&app, &cfa, &ids).await;
}

#[tokio::test]
async fn an_empty_restart_loses_nothing_and_health_shows_the_outage() {
    let (mut app, cfa, ids) = backlog(20).await;
    app.redis.crash().await.unwrap();
    assert_eq!(cfa.get("/health").reply().await.expect(503)["down"], json!(["redis"]));
    cfa.posting(&Sample::dossier()).reply().await.refused(503, "UNAVAILABLE");
    assert_eq!(app.count("jobs").await, 20, "a refused job leaves no row");
    app.redis.restart().await.unwrap();
    assert_resumes_and_sends_each_once(&app, &cfa, &ids).await;
    cfa.get("/health").reply().await.expect(200);
}

#[tokio::test]
async fn an_old_snapshot_neither_repeats_old_jobs_nor_hides_new_ones() {
    let (mut app, cfa, old) = backlog(20).await;
    app.redis_command::<()>(&["SAVE"]).await;
    assert_resumes_and_sends_each_once(&app, &cfa, &old).await;
    pause_lane(&app.replicas[0]).await;
    let new = submit_dossiers(&cfa, 5).await;

    app.redis.crash().await.unwrap();
    app.redis.restart().await.unwrap();
    resume_lane(&app.replicas[0]).await;
    all_completed(&cfa, &new).await;
    assert_eq!(app.sim.writes().len(), 25);
}

#[tokio::test]
async fn a_lone_retry_runs_on_time_after_connections_drop_or_a_flush() {
    let faults: [&[&str]; 2] = [&["CLIENT", "KILL", "TYPE", "normal"], &["FLUSHALL"]];
    let runs = faults.map(async |fault| {
        let app = quick().start().await;
        app.sim.add_rule(Rule::writes().fail(503).header("retry-after", "3").times(1));
        let cfa = app.cfa();
        cfa.wait_for(&cfa.submit(&Sample::dossier()).await, waits_for("retry")).await;
        app.redis_command::<()>(fault).await;
        let writes = app.wait_for_writes(2).await;
        let waited = (writes[1].time - writes[0].time).as_seconds_f64();
        assert!((3.0..15.0).contains(&waited), "{waited} s after {fault:?}");
    });
    join_all(runs).await;
}

#[tokio::test]
async fn a_high_job_that_returns_by_retry_or_rebuild_starts_next() {
    let runs = [false, true].map(async |flush| {
        let app = quick().set_opcos("concurrency", 1).start().await;
        let (cfa, high) = (app.cfa(), Sample::dossier());
        let first_try = app.sim.add_rule(Rule::writes().hold().fail(503).times(1));
        let low_call = app.sim.add_rule(Rule::writes().hold());
        let id = cfa.submit(&high).await;
        app.wait_for_writes(1).await;
        // Of another tenant, so that the high job is not ahead merely by its age.
        let (other, low) = (app.cfa(), Sample::of(Kind::Document));
        let request = SubmitJobRequest { priority: Priority::Low.into(), ..other.grpc_request(&low) };
        join_all((0..200).map(async |_| other.grpc().submit_job(request.clone()).await.unwrap())).await;
        app.sim.release(first_try);
        cfa.wait_for(&id, |job| job["attempts"] == 1 && job["status"] == "pending").await;
        let before = app.wait_for_writes(2).await.len();

        let queues = async || app.redis_command::<Vec<String>>(&["KEYS", "*:q:*"]).await.len();
        until("the retry to be queued beside the low jobs", async || queues().await == 2).await;
        if flush {
            app.redis_command::<()>(&["FLUSHALL"]).await;
            until("both queues to be rebuilt", async || queues().await == 2).await;
        }
        app.sim.release(low_call);
        assert!(app.wait_for_writes(before + 1).await[before].body.contains(&high.marker));
    });
    join_all(runs).await;
}

#[tokio::test]
async fn every_success_for_one_key_names_one_job_that_exists_while_redis_fails() {
    let mut app = quick().replicas(2).start().await;
    let cfa = app.cfa();
    let clients = [cfa.clone(), cfa.via(&app.replicas[1])];
    for fault in [Signal::SIGKILL, Signal::SIGSTOP] {
        let dossier = Sample::dossier();
        let submit = async |index: u64| {
            let cfa = &clients[index as usize % 2];
            // Ten waves of ten, so that requests meet the fault at different stages.
            sleep(Duration::from_millis(index / 10 * 30)).await;
            let reply = cfa.posting(&dossier).header("idempotency-key", &dossier.marker).reply();
            let give_up_after =
                Duration::from_millis(if index.is_multiple_of(3) { index / 6 } else { 90_000 });
            let reply = timeout(give_up_after, reply).await.ok().filter(|reply| reply.status != 503)?;
            assert!([200, 202].contains(&reply.status), "{reply:?}");
            let id = reply.body["jobId"].as_str().unwrap().to_owned();
            cfa.job(&id).await;
            Some((id, reply.status == 202))
        };
        app.redis.process().signal(fault).unwrap();
        let mut successes = Vec::from_iter(join_all((0..100).map(submit)).await.into_iter().flatten());
        app.redis.crash().await.unwrap();
        app.redis.restart().await.unwrap();

        // Nobody submits again after a success, so only the relay can still get that job sent.
        if successes.is_empty() {
            successes.push(eventually("a success", async || submit(1).await).await);
        }
        assert!(successes.iter().all(|(id, _)| *id == successes[0].0));
        assert!(successes.iter().filter(|(_, created)| *created).count() <= 1);
        cfa.completed(&successes[0].0).await;
        assert_eq!(app.writes_of(&dossier).len(), 1);
    }
}
