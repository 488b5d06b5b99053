//! Hooks, events, snapshots and polls stay sealed, and outlive their keys.

use opco_relay::devstack::new_key;

use super::*;
use crate::sealing::{dump, holds, spellings};

#[tokio::test]
async fn no_url_secret_event_or_snapshot_is_readable_in_postgres_or_the_log() {
    let app = setup().opcos([V2]).env("OPCO_RELAY_LOG", "debug").start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &ALL_EVENTS).await, app.sim.seed_dossiers(V2, &cfa.key, 31));
    let invoice = app.sim.seed_invoices(V2, &cfa.key, 1).remove(0);
    sync(&cfa).await;
    hook.receiver.answer(500);
    app.sim.change_dossier(V2, &numbers[0], json!({"etat": "EN_COURS_INSTRUCTION"})).unwrap();
    sync(&cfa).await;
    until("the event", async || !hook.receiver.data_of("dossier.etat_changed").is_empty()).await;
    // Catches a sync halfway, with its batches queued.
    app.sim.add_rule(Rule::get(BATCH_READ).hold());
    start_sync(&cfa).await;
    app.wait_for_calls(6, |call| call.path == BATCH_READ).await;
    set_poll(&cfa, 3_600).await.expect(200);

    let (tables, log) = (dump(&app).await, app.logs());
    assert!(holds(&tables, &hook.id) && log.contains(&hook.id));
    let (address, key) = (hook.receiver.address.to_string(), &hook.secret["whsec_".len()..]);
    let texts = ["hook-of-the-cfa", "EN_COURS_INSTRUCTION", "TRANSMIS", "Seeded-", "must not be kept"];
    for secret in texts.into_iter().chain([key, &cfa.key, &numbers[0], &numbers[30], &invoice]) {
        assert!(!spellings(secret).iter().any(|text| holds(&tables, text) || log.contains(text)), "{secret}");
    }
    assert!(!spellings(&address).iter().any(|text| holds(&tables, text)));
}

#[tokio::test]
async fn hooks_polls_and_baselines_follow_a_replaced_api_key() {
    let app = setup().start().await;
    let (old, new) = (app.cfa(), app.cfa());
    let hook = Hook::new(&old, &["job.completed"]).await;
    set_poll(&old, 1).await.expect(200);
    hook.receiver.wait_for(1).await;

    let replace = |key: &str| old.post("/tenant/key").json(&json!({"newApiKey": key})).reply();
    app.sim.seed_dossiers(OPCO, &new.key, 1);
    replace(&new.key).await.expect(204);
    assert_eq!(new.get("/webhooks").reply().await.expect(200)["webhooks"][0]["id"], hook.id);
    // Only a read under the new key sees that dossier, and only a kept baseline makes it a change.
    let saw_it = |job: &Value| job["result"]["changes"] == 1;
    until("a round with the new key", async || hook.receiver.data_of("job.completed").iter().any(saw_it))
        .await;
}

#[tokio::test]
async fn everything_opens_with_the_new_key_alone_after_rekey() {
    let mut app = setup().start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(OPCO, &cfa.key, 2));
    let test = cfa.post(&hook.path("/test")).reply().await.expect(202);
    sync(&cfa).await;
    set_poll(&cfa, 1).await.expect(200);
    app.replicas[0].stop(Signal::SIGTERM).await;

    let new = new_key();
    let (status, output) =
        app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &format!("{new},{ENCRYPTION_KEY}"))).await;
    assert!(status.success(), "{output}");
    let second = app.add_replica_with(|setup| setup.env(KEYS_VARIABLE, &new)).await;
    let cfa = cfa.via(&app.replicas[second]);
    engage(&app, &cfa, &numbers[0]);
    let post = hook.receiver.wait_for(2).await.remove(1);
    standardwebhooks::Webhook::new(&hook.secret).unwrap().verify(&post.raw, &post.headers).unwrap();
    assert_eq!(post.body["data"]["previousEtat"], "TRANSMIS");
    assert_eq!(hook.deliveries(&cfa, "").await.pop().unwrap()["body"], test["body"]);
}

#[tokio::test]
async fn a_hook_that_does_not_open_stops_nothing_else() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let damaged = Hook::new(&cfa, &["job.completed"]).await;
    app.sql("UPDATE webhooks SET target = target || 'x'").await;
    let sound = Hook::new(&cfa, &["job.completed"]).await;
    cfa.deliver(&Sample::dossier()).await;
    sound.receiver.wait_for(1).await;
    assert_eq!(damaged.deliveries(&cfa, "status=pending").await.len(), 1);
    cfa.request(reqwest::Method::DELETE, &damaged.path("")).reply().await.expect(204);
}
