//! A receiver that moves, is down for days, or asks the relay to stop or slow down.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::*;

fn time(text: &Value) -> DateTime<Utc> {
    text.as_str().unwrap().parse().unwrap()
}

/// Has the pending deliveries make try number `tries` now, and waits for its failure.
async fn skip_to_try(app: &App, tries: usize) {
    app.sql(&format!("UPDATE deliveries SET tries = {}, due_at = now() WHERE due_at IS NOT NULL", tries - 1))
        .await;
    let untried = format!("deliveries WHERE due_at IS NOT NULL AND tries < {tries}");
    until("the try", async || app.count(&untried).await == 0).await;
}

#[tokio::test]
async fn a_new_url_gets_the_backlog_at_once_under_the_same_secret() {
    let app = setup().replicas(2).start().await;
    let (cfa, moved) = (app.cfa(), Receiver::start().await);
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    hook.receiver.answer(500);
    deliver_many(&cfa, 5).await;
    skip_to_try(&app, 12).await;

    let changed = hook.patch(&cfa, json!({"url": moved.url()})).await.expect(200);
    assert_eq!([&changed["url"], &changed["secret"]], [&json!(moved.url()), &json!(null)]);
    let stock = standardwebhooks::Webhook::new(&hook.secret).unwrap();
    for post in moved.wait_for(5).await {
        stock.verify(&post.raw, &post.headers).unwrap();
    }
    assert_eq!(moved.data_of("job.completed").len(), 5);
}

#[tokio::test]
async fn a_receiver_that_is_down_for_four_days_needs_no_call() {
    let app = setup().set("jobs.retention", "1s").start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["job.failed"]).await;
    hook.receiver.answer(500);
    cfa.post(&hook.path("/test")).reply().await.expect(202);
    let (mut waited, mut tries) = (TimeDelta::zero(), 4);
    while waited < TimeDelta::days(4) {
        skip_to_try(&app, tries).await;
        let delivery = hook.deliveries(&cfa, "status=pending").await.remove(0);
        waited += time(&delivery["nextTryAt"]) - time(&delivery["lastTryAt"]);
        tries += 1;
    }
    hook.receiver.answer(200);
    let failures = hook.receiver.posts().len();
    app.sql("UPDATE deliveries SET due_at = now()").await;
    hook.receiver.wait_for(failures + 1).await;
    hook.settled(&cfa).await;
}

#[tokio::test]
async fn one_call_sends_again_everything_since_a_time() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let (hook, other) =
        (Hook::new(&cfa, &["job.completed"]).await, Hook::new(&cfa, &["job.completed"]).await);
    cfa.deliver(&Sample::dossier()).await;
    cfa.deliver(&Sample::dossier()).await;
    hook.settled(&cfa).await;
    other.settled(&cfa).await;
    let since = hook.deliveries(&cfa, "").await[0]["createdAt"].take();
    hook.receiver.answer(500);
    deliver_many(&cfa, 30).await;
    other.settled(&cfa).await;
    skip_to_try(&app, 24).await;
    assert_eq!(hook.deliveries(&cfa, "status=failed").await.len(), 30);

    hook.receiver.answer(200);
    let redeliver = async |body: Value| cfa.post(&hook.path("/redeliver")).json(&body).reply().await;
    for (body, count) in [
        (json!({"since": since, "status": "failed"}), 30),
        (json!({"since": since}), 31),
        (json!({"since": "0001-01-01T00:00:00Z"}), 32),
        (json!({"since": "9999-01-01T00:00:00+02:00"}), 0),
    ] {
        let before = hook.receiver.posts().len();
        assert_eq!(redeliver(body).await.expect(202), json!({"count": count}));
        hook.settled(&cfa).await;
        assert_eq!(hook.receiver.posts().len(), before + count);
    }
    assert_eq!(hook.deliveries(&cfa, "status=delivered").await.len(), 32);
    assert_eq!(other.receiver.posts().len(), 32);
    for bad in [json!({}), json!({"since": "friday"}), json!({"since": since, "status": "lost"})] {
        redeliver(bad).await.refused(400, "VALIDATION_ERROR");
    }
}

#[tokio::test]
async fn a_410_disables_the_hook_until_its_owner_enables_it_and_nothing_is_lost() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa();
    let (hook, witness) =
        (Hook::new(&cfa, &["job.completed"]).await, Hook::new(&cfa, &["job.completed"]).await);
    hook.receiver.answer(410);
    witness.receiver.answer(500);
    cfa.deliver(&Sample::dossier()).await;
    for replica in &app.replicas {
        let listed = async || cfa.via(replica).get("/webhooks").reply().await.expect(200);
        until("the hook to be disabled", async || listed().await["webhooks"][0]["disabled"] == true).await;
    }
    cfa.via(&app.replicas[1]).deliver(&Sample::dossier()).await;
    // By now both events have had their time for a first try and a retry.
    witness.receiver.wait_for(5).await;
    assert_eq!(hook.receiver.posts().len(), 1);
    cfa.post(&hook.path("/test")).reply().await.refused(409, "CONFLICT");

    hook.receiver.answer(200);
    assert_eq!(hook.patch(&cfa, json!({"disabled": false})).await.expect(200)["disabled"], false);
    hook.settled(&cfa).await;
    assert_eq!(hook.deliveries(&cfa, "status=delivered").await.len(), 2);
}

#[tokio::test]
async fn a_late_410_from_the_old_url_does_not_disable_the_new_one() {
    let app = setup().start().await;
    let (cfa, moved) = (app.cfa(), Receiver::start().await);
    let hook = Hook::new(&cfa, &["job.completed"]).await;
    hook.receiver.hold();
    cfa.deliver(&Sample::dossier()).await;
    hook.receiver.wait_for(1).await;
    hook.patch(&cfa, json!({"url": moved.url()})).await.expect(200);
    hook.receiver.answer(410);
    moved.wait_for(1).await;
    assert_eq!(app.count("webhooks WHERE is_disabled").await, 0);
}

#[tokio::test]
async fn retry_after_holds_the_retry_and_the_hooks_new_events() {
    let app = setup().start().await;
    let cfa = app.cfa();
    for status in [429, 503] {
        let hook = Hook::new(&cfa, &["job.failed"]).await;
        hook.receiver.ask_to_wait(status, 4);
        cfa.post(&hook.path("/test")).reply().await.expect(202);
        until("the refusal", async || hook.deliveries(&cfa, "").await[0]["lastStatus"] == status).await;
        hook.receiver.answer(200);
        cfa.post(&hook.path("/test")).reply().await.expect(202);
        let posts = hook.receiver.wait_for(3).await;
        let quiet = posts[1].at - posts[0].at;
        assert!(quiet > Duration::from_millis(3_900), "{quiet:?} after a {status}");
    }
}

#[tokio::test]
async fn retention_keeps_a_failed_delivery_from_its_last_try_and_empties_a_disabled_hook() {
    let app = setup().set("jobs.retention", "1s").role("api").start().await;
    let cfa = app.cfa();
    let (failed, disabled) = (Hook::new(&cfa, &["*"]).await, Hook::new(&cfa, &["*"]).await);
    cfa.post(&failed.path("/test")).reply().await.expect(202);
    app.sql("UPDATE deliveries SET due_at = NULL, answer = 500, tried_at = now() + interval '1 hour'").await;
    cfa.post(&disabled.path("/test")).reply().await.expect(202);
    disabled.patch(&cfa, json!({"disabled": true})).await.expect(200);
    until("retention", async || disabled.deliveries(&cfa, "").await.is_empty()).await;
    assert_eq!(failed.deliveries(&cfa, "status=failed").await.len(), 1);
    app.sql("UPDATE deliveries SET tried_at = now()").await;
    until("retention", async || app.count("deliveries").await == 0).await;
}
