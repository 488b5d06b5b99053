//! Several processes on the same stores.

use std::assert_matches;
use std::future::ready;
use std::process::Command;
use std::time::Instant;

use chrono::{DateTime, Utc};
use deadpool_redis::redis;
use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn ten_replicas_migrate_an_empty_database_at_once() {
    let mut app = Setup::new().replicas(0).start().await;
    let starting = Vec::from_iter((0..10).map(|_| app.spawn(&["serve"], |setup| setup)));
    app.replicas = join_all(starting.into_iter().map(Replica::ready)).await;
    for replica in &app.replicas {
        http().get(format!("{}/health", replica.url("http"))).reply().await.expect(200);
    }
    assert_eq!(app.count("replicas").await, 10);
    app.cfa().deliver(&Sample::dossier()).await;
}

#[tokio::test]
async fn an_api_replica_only_takes_jobs_and_a_worker_only_delivers_them() {
    let mut app = Setup::new().role("api").start().await;
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    let watch = cfa.watch(&id, None).await;
    // Listing the lanes runs the lane script once more. A replica with workers would have taken the job by then.
    assert_eq!(lane(&app.replicas[0]).await.calls_by_minute.iter().sum::<u64>(), 0);

    let worker = app.add_replica_with(|setup| setup.role("worker")).await;
    assert_eq!(watch.rest().await.last().unwrap().state(), proto::JobState::Completed);
    let worker = &app.replicas[worker];
    let ready = worker.log_lines().into_iter().find(|line| line["message"] == "ready").unwrap();
    assert!(ready["grpc"].is_null() && ready["http"].is_null(), "{ready}");
    http().get(format!("{}/health", worker.url("admin"))).reply().await.expect(200);
}

async fn sweeps(app: &App) -> u64 {
    let mut total = 0;
    for replica in &app.replicas {
        let metrics = http().get(format!("{}/metrics", replica.url("admin"))).reply().await.expect(200);
        let mut lines = metrics.as_str().unwrap().lines();
        let count = lines.find_map(|line| line.strip_prefix("opco_relay_sweeps_total "));
        total += count.map_or(0, |count| count.parse().unwrap());
    }
    total
}

#[tokio::test]
async fn the_sweep_runs_once_however_many_replicas_there_are() {
    let started = Instant::now();
    let app = Setup::new().replicas(3).start().await;
    until("the first sweep", async || sweeps(&app).await > 0).await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    until("a sweep after the flush", async || sweeps(&app).await > 1).await;
    // Each replica tries for this lock every second, and sweeps if it gets it.
    let monitor = redis::Client::open(app.redis.url()).unwrap().get_async_monitor().await.unwrap();
    let tries = monitor.into_on_message::<String>().filter(|command| ready(command.contains("duty:sweep")));
    assert_eq!(in_time("three tries a replica", tries.take(9).count()).await, 9);
    let sweeps = sweeps(&app).await;
    assert!(sweeps <= 2 + started.elapsed().as_secs() / 60, "{sweeps} sweeps");
}

/// The `faketime` program would stay between the test and the replica, so this borrows its library.
fn with_clock(setup: Setup, offset: &str) -> Setup {
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(library.expect("./dev test installs faketime").stdout).unwrap();
    setup.env("LD_PRELOAD", library.trim()).env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn replicas_whose_clocks_differ_retry_on_time_and_steal_no_lease() {
    let mut app = Setup::new().replicas(0).set("jobs.lease", "3s").start().await;
    let ahead_of_now =
        |time: &Value| (time.as_str().unwrap().parse::<DateTime<Utc>>().unwrap() - Utc::now()).num_seconds();
    for (offset, seconds) in [("-5m", -300), ("+5m", 300)] {
        let index = app.add_replica_with(|setup| with_clock(setup, offset)).await;
        let skew = ahead_of_now(&app.replicas[index].log_lines()[0]["timestamp"]);
        assert!((skew - seconds).abs() < 60, "the clock is {skew} s ahead");
    }
    let callers = [app.cfa(), app.cfa().via(&app.replicas[1])];

    let held = app.sim.add_rule(Rule::post("/v1/dossiers").hold());
    let held_jobs = join_all(callers.iter().map(async |cfa| cfa.submit(&Sample::dossier()).await)).await;
    app.wait_for_writes(2).await;
    app.sql("CREATE TABLE first_leases AS SELECT id, lease_until AS first_end FROM replicas").await;
    for cfa in &callers {
        let retried = document();
        app.sim.add_rule(Rule::writes().body_contains(&retried.marker).times(2).fail(503));
        let job = cfa.deliver(&retried).await;
        let calls = app.writes_of(&retried);
        let gaps = [0, 1].map(|at| seconds_between(&calls[at], &calls[at + 1]));
        assert_matches!(gaps, [1.0..20.0, 2.0..20.0]);
        assert!((-60..=0).contains(&ahead_of_now(&job["createdAt"])), "{job}");
    }
    let renewed_for_three_leases = async || {
        // A replica that loses its lease comes back under another id.
        let kept = "replicas JOIN first_leases USING (id)";
        assert_eq!(app.count(kept).await, 2, "a lease was taken away");
        app.count(&format!("{kept} WHERE lease_until > first_end + interval '9 seconds'")).await == 2
    };
    until("the calls to outlast three leases", renewed_for_three_leases).await;
    app.sim.release(held);
    expect_all_completed(&app, 4).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 2);
    for (cfa, id) in callers.iter().zip(&held_jobs) {
        let job = cfa.job(id).await;
        assert_eq!(json!([job["attempts"], job["progress"]["steps"][0]["recovered"]]), json!([1, false]));
    }
    assert!(app.sim.calls(is_record_read).is_empty(), "a job was taken over and looked up");
    assert!(!app.logs().contains("lease"), "{}", app.logs());
}
