//! The keys that seal what is stored.

use std::process::Command;

use super::*;

fn keygen() -> String {
    let output = Command::new(BINARY).arg("keygen").output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn ring(keys: &[&str]) -> impl Fn(Setup) -> Setup + use<> {
    let keys = keys.join(",");
    move |setup| setup.env(KEYS_VARIABLE, &keys)
}

#[test]
fn keygen_prints_a_new_key_of_32_bytes() {
    let key = keygen();
    assert_eq!(base64_simd::STANDARD.decode_to_vec(&key).unwrap().len(), 32);
    assert_ne!(key, keygen());
}

#[tokio::test]
async fn a_missing_or_wrong_key_stops_the_start_and_fails_no_job() {
    let mut app = Setup::new().role("api").start().await;
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    let worker = |setup: Setup| setup.role("worker");

    let output = refusal(&app, "serve", |setup| worker(setup).without_env(KEYS_VARIABLE)).await;
    expect_words(&output, &[KEYS_VARIABLE, "not set"]);
    let wrong = keygen();
    let output = refusal(&app, "serve", |setup| ring(&[&wrong])(worker(setup))).await;
    expect_words(&output, &[KEYS_VARIABLE, "sealed with key"]);
    assert!(!output.contains(&wrong), "{output}");

    assert_eq!(cfa.job(&id).await["revision"], 1);
    app.add_replica_with(worker).await;
    cfa.completed(&id).await;
}

#[tokio::test]
async fn a_key_is_rotated_while_jobs_flow_and_the_old_one_can_then_go() {
    let mut app = Setup::new().opcos([OPCO, "akto"]).start().await;
    let (new, cfa, dossier) = (keygen(), app.cfa(), Sample::dossier());
    let both = ring(&[&new, ENCRYPTION_KEY]);
    let submit = |cfa: &Cfa| cfa.posting(&dossier).header("idempotency-key", "contract-1").reply();
    let done = submit(&cfa).await.accepted();
    let done_before = cfa.completed(&done).await;
    let unresolved = unresolved_job(&app, &cfa).await;
    pause(&app.replicas[0]).await;
    // More than one batch of `rekey`.
    submit_many(&cfa, Kind::Document, 510).await;

    // Halfway through the restart, the replica without the new key still reads what the other stores.
    app.add_replica_with(|setup| both(setup).role("api")).await;
    let id = cfa.via(&app.replicas[1]).at("akto").submit(&Sample::dossier()).await;
    cfa.at("akto").completed(&id).await;
    app.replicas[0].stop(Signal::SIGTERM).await;
    app.add_replica_with(&both).await;
    expect_words(&refusal(&app, "serve", ring(&[&new])).await, &["rekey"]);

    let cfa = cfa.via(&app.replicas[2]);
    let akto = cfa.at("akto");
    let ((status, output), _) =
        tokio::join!(app.run(&["rekey"], &both), submit_many(&akto, Kind::Composite, 30));
    assert!(status.success() && !output.contains("open with no key"), "{output}");
    expect_words(&output, &["Resealed", "can go"]);

    for replica in &mut app.replicas {
        replica.stop(Signal::SIGTERM).await;
    }
    app.add_replica_with(ring(&[&new])).await;
    let cfa = cfa.via(&app.replicas[3]);
    assert_eq!(cfa.job(&done).await, done_before);
    assert_eq!(submit(&cfa).await.expect(200)["jobId"], done);
    let resend = json!({ "resolution": "resend" });
    cfa.post(&format!("jobs/{unresolved}/resolve")).json(&resend).reply().await.expect(200);
    resume(&app.replicas[3]).await;
    expect_all_completed(&app, 2 + 510 + 1 + 30).await;
    expect_words(&refusal(&app, "serve", ring(&[ENCRYPTION_KEY])).await, &["sealed with key"]);
}

#[tokio::test]
async fn the_register_listings_and_replaced_api_keys_still_serve_once_the_old_key_is_gone() {
    const AKTO: &str = "akto";
    let mut app = Setup::new().opcos([AKTO]).set("jobs.settle", "200ms").start().await;
    let (replaced, new) = (app.cfa(), keygen());
    let sync = async |cfa: &Cfa| cfa.completed(&cfa.post("sync").reply().await.accepted()).await;
    let look_up = async |app: &App, cfa: &Cfa| {
        app.sim.add_rule(Rule::writes().times(1).store_first().drop_connection());
        assert_eq!(cfa.deliver(&Sample::dossier()).await["progress"]["steps"][0]["recovered"], true);
    };
    let (composite, only_read) = (Sample::of(Kind::Composite), Sample::dossier());
    let delivered = replaced.deliver(&composite).await;
    look_up(&app, &replaced).await;
    let cerfa = &only_read.body["cerfa"];
    let held = app.sim.add_past_dossier(AKTO, &replaced.key, cerfa, "TRANSMIS", Duration::ZERO).unwrap();
    sync(&replaced).await;
    app.sim.renew_key(AKTO, &replaced.key, "new-key");
    replaced.post("/tenant/key").json(&json!({ "newApiKey": "new-key" })).reply().await.expect(204);

    app.replicas[0].stop(Signal::SIGTERM).await;
    let (status, output) = app.run(&["rekey"], ring(&[&new, ENCRYPTION_KEY])).await;
    assert!(status.success() && !output.contains("open with no key"), "{output}");
    app.add_replica_with(ring(&[&new])).await;

    replaced.via(&app.replicas[1]).get("jobs").reply().await.refused(403, "HTTP_ERROR");
    let (cfa, calls) = (Cfa::new(&app.replicas[1], AKTO, "new-key"), app.sim.writes().len());
    assert_eq!(cfa.deliver(&composite).await["duplicateOf"], delivered["jobId"]);
    assert_eq!(cfa.deliver(&only_read).await["result"]["numeroInterne"], held.numero_interne);
    assert_eq!(app.sim.writes().len(), calls);
    app.sim.change_dossier(AKTO, &held.numero_interne, json!({ "etat": "ENGAGE" })).unwrap();
    assert_eq!(sync(&cfa).await["result"]["changes"], 1);
    look_up(&app, &cfa).await;
}

#[tokio::test]
async fn rekey_refuses_and_changes_nothing_while_a_replica_lacks_the_new_key() {
    let mut app = App::start().await;
    app.cfa().deliver(&document()).await;
    let output = refusal(&app, "rekey", ring(&[&keygen(), ENCRYPTION_KEY])).await;
    expect_words(&output, &["1 running replica", "Restart"]);
    app.add_replica().await;
}

#[tokio::test]
async fn a_sealed_value_moved_to_another_row_does_not_open() {
    let mut app = Setup::new().role("api").start().await;
    let (victim, thief) = (app.cfa(), app.cfa());
    let source = victim.submit(&Sample::dossier()).await;
    let mut forged = Vec::new();
    for columns in ["api_key", "parcel", "api_key, parcel"] {
        let id = thief.submit(&Sample::dossier()).await;
        let copy = format!("(SELECT {columns} FROM payloads WHERE job_id = '{source}')");
        app.sql(&format!("UPDATE payloads SET ({columns}) = {copy} WHERE job_id = '{id}'")).await;
        forged.push(id);
    }
    app.add_replica_with(|setup| setup.role("worker")).await;
    for id in &forged {
        assert_eq!(thief.failed(id).await["error"]["code"], "PAYLOAD_UNREADABLE");
    }
    victim.completed(&source).await;
    assert_eq!(app.sim.writes().len(), 1);

    let copy = format!("(SELECT outcome FROM jobs WHERE id = '{source}')");
    app.sql(&format!("UPDATE jobs SET outcome = {copy} WHERE id = '{}'", forged[0])).await;
    thief.get(&format!("jobs/{}", forged[0])).reply().await.refused(500, "INTERNAL");
}
