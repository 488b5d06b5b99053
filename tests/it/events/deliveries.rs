//! What a receiver gets, when, and what its faults cost.

use std::collections::HashSet;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};

use super::*;

#[tokio::test]
async fn a_stock_library_and_a_plain_hmac_both_verify_a_delivery() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    let job = cfa.deliver(&Sample::dossier()).await;
    let post = hook.receiver.wait_for(1).await.remove(0);

    let stock = standardwebhooks::Webhook::new(&hook.secret).unwrap();
    stock.verify(&post.raw, &post.headers).unwrap();
    stock.verify(&post.raw[1..], &post.headers).unwrap_err();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(hook.secret.as_bytes()).unwrap().chain_update(&post.raw);
    assert_eq!(post.header("opcovia-signature"), hex::encode(mac.finalize().into_bytes()));

    let timestamp = post.body["timestamp"].as_str().unwrap();
    chrono::NaiveDateTime::parse_from_str(timestamp, "%Y-%m-%dT%H:%M:%S.%3fZ").unwrap();
    assert_eq!(
        post.body,
        json!({"event": "job.completed", "tenantId": tenant_id(&cfa).await, "opcoId": OPCO, "timestamp": timestamp, "data": job})
    );
    assert_eq!(
        [post.header("opcovia-event"), post.header("content-type")],
        ["job.completed", "application/json"]
    );
}

#[tokio::test]
async fn each_step_and_each_end_raises_one_event_for_the_hooks_that_want_it() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let (all, failures) = (Hook::new(&cfa, &ALL_EVENTS).await, Hook::new(&cfa, &["job.failed"]).await);
    let composite = cfa.deliver(&Sample::of(Kind::Composite)).await;
    app.sim.add_rule(Rule::writes().fail(400));
    let failed = cfa.failed(&cfa.submit(&Sample::dossier()).await).await;
    all.settled(&cfa).await;
    failures.settled(&cfa).await;

    let progress = all.receiver.data_of("job.progress");
    let mut steps = Vec::from_iter(progress.iter().map(|job| job["progress"]["completed"].as_u64().unwrap()));
    steps.sort();
    assert_eq!(steps, Vec::from_iter(1..=composite["progress"]["total"].as_u64().unwrap()));
    assert_eq!(all.receiver.data_of("job.completed"), [composite]);
    assert_eq!(all.receiver.posts().len(), steps.len() + 2);
    assert_eq!(failures.receiver.data_of("job.failed"), [failed]);
    assert_eq!(failures.receiver.posts().len(), 1);
}

#[tokio::test]
async fn tries_come_at_once_and_after_1_5_and_15_seconds() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    hook.receiver.answer(500);
    cfa.deliver(&Sample::dossier()).await;
    let posts = hook.receiver.wait_for(4).await;
    for (pair, (least, most)) in posts.windows(2).zip([(1, 5), (5, 15), (15, 30)]) {
        let gap = pair[1].at - pair[0].at + Duration::from_millis(50);
        assert!((least..most).contains(&gap.as_secs()), "{gap:?} for {least} s");
        assert_eq!(
            (&pair[0].raw, pair[0].header("webhook-id")),
            (&pair[1].raw, pair[1].header("webhook-id"))
        );
    }
}

#[tokio::test]
async fn a_delivery_that_failed_for_good_is_listed_and_can_be_sent_again() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    hook.receiver.answer(503);
    cfa.deliver(&Sample::dossier()).await;
    // Skips to the last try, which would otherwise come five days later.
    app.sql("UPDATE deliveries SET tries = 23, due_at = now()").await;
    let failed =
        eventually("the last try", async || hook.deliveries(&cfa, "status=failed").await.pop()).await;
    assert_eq!(
        [&failed["tries"], &failed["lastStatus"], &failed["nextTryAt"]],
        [&json!(24), &json!(503), &json!(null)]
    );

    hook.receiver.answer(204);
    let id = failed["id"].as_str().unwrap();
    cfa.post(&hook.path(&format!("/deliveries/{id}/redeliver"))).reply().await.expect(202);
    hook.settled(&cfa).await;
    let delivered = hook.deliveries(&cfa, "status=delivered").await.remove(0);
    assert_eq!(
        [&delivered["id"], &delivered["lastStatus"], &delivered["lastError"]],
        [&json!(id), &json!(204), &json!(null)]
    );
    assert_eq!(hook.receiver.posts().pop().unwrap().body, failed["body"]);
}

#[tokio::test]
async fn deliveries_are_paged_newest_first() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let (hook, mut sent) = (Hook::new(&cfa, &["job.completed"]).await, Vec::new());
    for _ in 0..7 {
        sent.insert(0, cfa.post(&hook.path("/test")).reply().await.expect(202)["id"].take());
    }
    let (mut listed, mut token) = (Vec::new(), json!(""));
    while let Some(text) = token.as_str() {
        let path = hook.path(&format!("/deliveries?pageSize=3&pageToken={text}"));
        let page = cfa.get(&path).reply().await.expect(200);
        listed
            .push(Vec::from_iter(page["deliveries"].as_array().unwrap().iter().map(|one| one["id"].clone())));
        token = page["nextPageToken"].clone();
    }
    assert_eq!(listed, Vec::from_iter(sent.chunks(3)));
    cfa.get(&hook.path("/deliveries?pageToken=x")).reply().await.refused(400, "VALIDATION_ERROR");
}

#[tokio::test]
async fn a_silent_receiver_holds_up_neither_jobs_nor_other_receivers_and_loses_nothing() {
    const JOBS: usize = 300;
    let app = setup().start().await;
    let cfa = app.cfa();
    let (silent, healthy) =
        (Hook::new(&cfa, &["job.completed"]).await, Hook::new(&cfa, &["job.completed"]).await);
    silent.receiver.hold();
    deliver_many(&cfa, JOBS).await;
    healthy.settled(&cfa).await;
    assert_eq!(healthy.receiver.posts().len(), JOBS);
    assert!(healthy.receiver.connections() < JOBS / 2, "connections are kept alive");

    let timed_out = async || app.count("deliveries WHERE answer = 1").await > 0;
    until("a try to time out", timed_out).await;
    let posts = silent.receiver.posts();
    let at_once = posts.iter().filter(|post| post.at - posts[0].at < Duration::from_secs(5)).count();
    assert!(at_once <= 32, "{at_once} tries at once");
    silent.receiver.answer(200);
    silent.settled(&cfa).await;
    let jobs = HashSet::<_>::from_iter(
        silent.receiver.data_of("job.completed").into_iter().map(|mut job| job["jobId"].take()),
    );
    assert_eq!(jobs.len(), JOBS);
}

#[tokio::test]
async fn what_a_killed_replica_was_sending_is_sent_again_under_the_same_id() {
    let mut app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    hook.receiver.hold();
    cfa.deliver(&Sample::dossier()).await;
    hook.receiver.wait_for(1).await;
    app.replicas[0].stop(Signal::SIGKILL).await;
    hook.receiver.answer(200);
    app.add_replica().await;
    hook.receiver.wait_for(2).await;
    assert_eq!(hook.receiver.data_of("job.completed").len(), 1);
}

#[tokio::test]
async fn an_api_replica_queues_and_a_worker_sends() {
    let mut app = setup().role("api").start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    let queued = cfa.post(&hook.path("/test")).reply().await.expect(202);
    // Shutdown waits for any try under way.
    app.replicas[0].stop(Signal::SIGTERM).await;
    assert_eq!(hook.receiver.connections(), 0);
    app.add_replica_with(|setup| setup.role("worker")).await;
    assert_eq!(hook.receiver.wait_for(1).await[0].body, queued["body"]);
}

#[tokio::test]
async fn retention_deletes_what_is_over_and_what_a_deleted_hook_left() {
    let app = setup().set("jobs.retention", "1s").start().await;
    let cfa = app.cfa();
    let (healthy, failing) = (Hook::new(&cfa, &["job.failed"]).await, Hook::new(&cfa, &["job.failed"]).await);
    failing.receiver.answer(500);
    for hook in [&failing, &healthy] {
        cfa.post(&hook.path("/test")).reply().await;
    }
    healthy.receiver.wait_for(1).await;
    until("retention", async || healthy.deliveries(&cfa, "").await.is_empty()).await;
    assert_eq!(failing.deliveries(&cfa, "status=pending").await.len(), 1);
    cfa.request(reqwest::Method::DELETE, &failing.path("")).reply().await.expect(204);
    until("the hook's deliveries to go", async || app.count("deliveries").await == 0).await;
}

#[tokio::test]
async fn one_hooks_backlog_costs_the_others_claims_nothing() {
    let app = setup().role("api").start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    let mut connection = app.connect().await;
    let round = format!(
        "BEGIN; SELECT * FROM hooks_due();
         CREATE TEMP TABLE claimed ON COMMIT DROP AS SELECT * FROM claim_deliveries('{{{}}}', '{{9}}', 8192, now(), 'infinity');
         SELECT finish_deliveries(array_agg(id), array_agg(due_at), array_agg(NULL::timestamptz), array_agg(200::smallint))
         FROM claimed;
         SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class WHERE relname LIKE 'deliveries%'; COMMIT",
        hook.id
    );
    // The first round plans the statements while the table is empty, as a new deployment does.
    let mut rows_read = async || {
        cfa.post(&hook.path("/test")).reply().await.expect(202);
        let rows =
            sqlx::raw_sql(sqlx::AssertSqlSafe(round.as_str())).fetch_all(&mut connection).await.unwrap();
        sqlx::Row::get::<i64, _>(rows.last().unwrap(), 0)
    };
    assert!(rows_read().await > 0);
    app.sql(
        "INSERT INTO deliveries (id, hook, due_at, event, body)
         SELECT gen_random_uuid(), md5('')::uuid, now() - interval '1 hour', 4, '' FROM generate_series(1, 100000)",
    )
    .await;
    for _ in 0..2 {
        let read = rows_read().await;
        assert!(read < 100, "{read} rows were read");
        app.sql("ANALYZE deliveries").await;
    }
    assert_eq!(hook.deliveries(&cfa, "status=delivered").await.len(), 3);
}

#[tokio::test]
async fn an_event_and_its_jobs_end_are_stored_together_or_not_at_all() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    app.sql("ALTER TABLE deliveries ADD CONSTRAINT refused CHECK (false)").await;
    let id = cfa.submit(&Sample::dossier()).await;
    until("the refusal", async || app.logs().contains("refuses the job's write")).await;
    assert_eq!((cfa.job(&id).await["status"].take(), hook.receiver.connections()), (json!("processing"), 0));
    app.sql("ALTER TABLE deliveries DROP CONSTRAINT refused").await;
    cfa.completed(&id).await;
    hook.settled(&cfa).await;
    assert_eq!((hook.receiver.posts().len(), app.count("deliveries").await), (1, 1));
}
