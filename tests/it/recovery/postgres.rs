//! Restarts, batches, dead rows and abandoned requests.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::timeout;

use super::*;

#[tokio::test]
async fn a_reply_that_comes_while_postgres_is_down_for_longer_than_a_lease_is_kept() {
    let mut app = short_lease().private_postgres().replicas(2).start().await;
    let call = app.sim.add_rule(Rule::writes().hold());
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    app.wait_for_writes(1).await;
    app.postgres().crash().await.unwrap();
    app.sim.release(call);
    assert_eq!(cfa.get("/health").reply().await.expect(503)["down"], json!(["postgres"]));
    cfa.posting(&Sample::dossier()).reply().await.refused(503, "UNAVAILABLE");
    // The outage lasts until every lease has run out.
    tokio::time::sleep(SHORT_LEASE).await;

    app.postgres().restart().await.unwrap();
    until("the API", async || cfa.get(&format!("jobs/{id}")).reply().await.status == 200).await;
    assert_eq!(cfa.completed(&id).await["result"], json!(app.sim.writes()[0].created));
    cfa.deliver(&Sample::dossier()).await;
    assert_eq!(app.sim.writes().len(), 2);
}

#[tokio::test]
async fn text_that_postgres_cannot_hold_sinks_no_job() {
    let app = quick().start().await;
    let cfa = app.cfa();
    let odd = Sample::dossier().with("/cerfa/apprenti/prenom", "Zo\0é");
    let refused = Sample::dossier();
    app.sim
        .add_rule(Rule::writes().body_contains(&odd.marker).answer(200, json!({ "numeroInterne": "D\0" })));
    app.sim
        .add_rule(Rule::writes().body_contains(&refused.marker).answer(400, json!({ "comment": "no\0way" })));
    let mut request = cfa.grpc_request(&odd);
    request.idempotency_key = "key\0".into();
    let mut client = cfa.grpc();
    let (others, odd, refused) =
        tokio::join!(submit_dossiers(&cfa, 98), client.submit_job(request), cfa.submit(&refused));

    assert_eq!(cfa.completed(&odd.unwrap().into_inner().job_id).await["result"]["numeroInterne"], "D\0");
    assert_eq!(cfa.failed(&refused).await["error"]["code"], "OPCO_REJECTED");
    all_completed(&cfa, &others).await;
}

#[tokio::test]
async fn a_row_that_postgres_refuses_sinks_no_other_of_its_batch() {
    let app = quick().start().await;
    let cfa = app.cfa();
    // Slow statements make the requests pile up into batches.
    app.sql(
        "ALTER TABLE jobs ADD CHECK (priority <> 10);
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_sleep(0.01); RETURN NULL; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON jobs EXECUTE FUNCTION dawdle()",
    )
    .await;
    let odd = async {
        app.wait_for_writes(1).await;
        cfa.posting(&Sample::dossier()).query(&[("priority", "low")]).reply().await
    };
    let steady = stream::iter(0..99).map(async |_| cfa.submit(&Sample::dossier()).await).buffered(16);
    let (others, odd) = tokio::join!(steady.collect::<Vec<_>>(), odd);
    odd.refused(500, "INTERNAL");
    all_completed(&cfa, &others).await;
    assert_eq!(app.sim.writes().len(), 99);
}

/// Rows and index entries of jobs and payloads read so far, dead ones included.
async fn rows_read(app: &App) -> i64 {
    // A PostgreSQL backend flushes its statistics when it exits, at the latest. The relay reconnects.
    app.sql(
        "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'opco-relay'",
    )
    .await;
    let sum = "SELECT sum(count)::bigint FROM (
                   SELECT relname, seq_tup_read AS count FROM pg_stat_user_tables
                   UNION ALL SELECT relname, idx_tup_read FROM pg_stat_user_indexes
               ) reads WHERE relname IN ('jobs', 'payloads')";
    sqlx::query_scalar(sum).fetch_one(&mut app.connect().await).await.unwrap()
}

/// The least of three rounds, since the sweep may run during one.
async fn rows_read_for_ten_jobs(app: &App, cfa: &Cfa) -> i64 {
    let (mut least, mut before) = (i64::MAX, rows_read(app).await);
    for _ in 0..3 {
        for _ in 0..10 {
            cfa.watch(&cfa.submit(&Sample::dossier()).await, None).await.rest().await;
        }
        let after = rows_read(app).await;
        (least, before) = (least.min(after - before), after);
    }
    least
}

#[tokio::test]
async fn dead_rows_add_nothing_to_what_a_job_reads() {
    let jobs = std::env::var("DEAD_ROWS_JOBS").map_or(500, |jobs| jobs.parse().unwrap());
    let app = quick().start().await;
    let cfa = app.cfa();
    let mut old_snapshot = app.connect().await;
    let begin = sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jobs");
    begin.execute(&mut old_snapshot).await.unwrap();

    let before = rows_read_for_ten_jobs(&app, &cfa).await;
    for _ in 0..jobs / 100 {
        submit_dossiers(&cfa, 100).await;
    }
    until("every job to end", async || app.count("payloads").await == 0).await;
    let after = rows_read_for_ten_jobs(&app, &cfa).await;
    println!("rows read for ten jobs: {before} at first, {after} after {jobs} jobs");
    assert!(before > 0 && after <= 2 * before, "{before} rows at first, then {after}");
}

#[tokio::test]
async fn abandoned_requests_spoil_no_connection() {
    let app = quick().start().await;
    let cfa = app.cfa();
    let known = join_all((0..8).map(async |_| cfa.deliver(&Sample::dossier()).await)).await;
    let mut rng = StdRng::seed_from_u64(17);
    let request = |index: usize| {
        let (job, share_of_its_time) = (&known[index % known.len()], rng.random::<f64>());
        let (cfa, id) = (&cfa, job["jobId"].as_str().unwrap());
        async move {
            let started = std::time::Instant::now();
            assert_eq!(cfa.job(id).await, *job);
            let request = match index % 5 {
                0 => cfa.posting(&Sample::of(Kind::Document)).header("idempotency-key", index),
                1 => cfa.get("jobs?status=completed&pageSize=3"),
                2 => cfa.post(&format!("jobs/{id}/cancel")),
                3 => cfa.get("/health"),
                _ => cfa.get(&format!("jobs/{id}/events")),
            };
            let reply = timeout(started.elapsed().mul_f64(share_of_its_time), request.reply()).await;
            assert!(reply.as_ref().map_or(true, |reply| reply.status < 500), "{reply:?}");
            reply.is_err()
        }
    };
    let abandoned =
        stream::iter(0..).map(request).buffer_unordered(8).filter(|&gone| std::future::ready(gone));
    in_time("1,000 abandoned requests", abandoned.take(1_000).count()).await;

    let is_sent_once = async || app.count("jobs").await == app.sim.writes().len() as i64;
    until("each job to be sent", async || app.count("payloads").await == 0 && is_sent_once().await).await;
    let stuck = "pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in transaction%'";
    until("no idle transaction", async || app.count(stuck).await == 0).await;
    assert_eq!(cfa.get("jobs?pageSize=5").reply().await.expect(200)["jobs"].as_array().unwrap().len(), 5);
}
