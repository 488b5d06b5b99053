//! A new key that was used before it replaced the old one is merged into the old key's tenant.

use super::tenants::{replace_key, with_key};
use super::*;

/// A CFA's old key, which has worked, and its new one.
async fn two_keys(app: &App) -> (Cfa, Cfa) {
    let (old, new) = (app.cfa(), app.cfa());
    app.sim.renew_key(OPCO, &old.key, &new.key);
    old.deliver(&document()).await;
    (old, new)
}

/// One of each way in which the register knows paperwork: listed, not listed, and salted by the tenant.
fn samples() -> [Sample; 4] {
    let facture = || Sample::of(Kind::Facture);
    [Sample::dossier(), document(), facture(), facture().without("/siretEmetteur")]
}

#[tokio::test]
async fn the_job_ids_and_idempotency_keys_of_both_keys_keep_working() {
    let app = Setup::new().replicas(2).start().await;
    let (old, new) = two_keys(&app).await;
    let submit =
        |cfa: &Cfa, key: &str, sample: &Sample| cfa.posting(sample).header("idempotency-key", key).reply();
    let mut jobs = Vec::new();
    for (cfa, key) in [(&old, "of-old"), (&new, "of-new"), (&old, "of-both"), (&new, "of-both")] {
        let sample = Sample::dossier();
        let id = submit(cfa, key, &sample).await.accepted();
        jobs.push((key, sample, cfa.completed(&id).await, id));
    }
    for _ in 0..2 {
        replace_key(&old, &new.key).await.expect(204);
    }
    replace_key(&new, "third-key").await.expect(204);
    let old_tenant = jobs[0].2["tenantId"].clone();
    jobs.iter_mut().for_each(|(_, _, job, _)| job["tenantId"] = old_tenant.clone());

    for replica in &app.replicas {
        let cfa = with_key(&app, "third-key").via(replica);
        for (key, sample, job, id) in &jobs {
            assert_eq!(&cfa.job(id).await, job);
            assert_eq!(submit(&cfa, key, sample).await.expect(200)["jobId"], *id);
            assert_eq!(
                submit(&cfa, key, &Sample::dossier()).await.body["error"]["code"],
                "IDEMPOTENCY_KEY_REUSED"
            );
        }
        assert_eq!(cfa.get("jobs").reply().await.expect(200)["jobs"].as_array().unwrap().len(), 5);
    }
    assert_eq!((app.sim.writes().len(), app.count("working_keys").await), (5, 1));
}

#[tokio::test]
async fn jobs_that_waited_for_a_key_do_not_repeat_what_that_key_has_sent() {
    let app = App::start().await;
    let ((old, new), samples) = (two_keys(&app).await, samples());
    app.sim.configure(OPCO, |settings| settings.refused_keys.push(old.key.clone()));
    let (alone, mut pairs) = (old.submit(&document()).await, Vec::new());
    old.wait_for(&alone, |job| job["wait"]["reason"] == "api-key").await;
    for sample in &samples {
        pairs.push((old.submit(sample).await, new.deliver(sample).await));
    }

    replace_key(&old, &new.key).await.expect(204);
    new.completed(&alone).await;
    for ((waiting, sent), sample) in pairs.iter().zip(&samples) {
        assert_eq!(new.completed(waiting).await["duplicateOf"], sent["jobId"]);
        assert_eq!(app.writes_of(sample).iter().filter(|call| call.api_key == new.key).count(), 1);
    }
    // One at a time, so that no other claim in its batch is what sets off the check.
    for ((_, sent), sample) in pairs.iter().zip(&samples) {
        assert_eq!(new.deliver(sample).await["duplicateOf"], sent["jobId"]);
    }
    assert_eq!(app.count("working_keys WHERE refused_at IS NOT NULL").await, 0);
}

#[tokio::test]
async fn a_call_that_is_out_during_the_merge_is_recorded_and_holds_up_its_repeat() {
    let app = App::start().await;
    let ((old, new), samples) = (two_keys(&app).await, samples());
    // The old key's job has claimed the first sample too, and its call was refused.
    app.sim.configure(OPCO, |settings| settings.refused_keys.push(old.key.clone()));
    let (held, mut pairs) = (app.sim.add_rule(Rule::writes().api_key(&new.key).hold()), Vec::new());
    for sample in &samples {
        let waiting = old.submit(sample).await;
        old.wait_for(&waiting, |job| job["wait"]["reason"] == "api-key").await;
        pairs.push((waiting, new.submit(sample).await));
    }
    let with_new_key = |call: &Call| call.is_write() && call.api_key == new.key;
    app.wait_for_calls(samples.len(), with_new_key).await;

    replace_key(&old, &new.key).await.expect(204);
    for (waiting, _) in &pairs {
        new.wait_for(waiting, |job| job["wait"]["reason"] == "earlier-job").await;
    }
    app.sim.release(held);
    for (waiting, sent) in &pairs {
        assert_eq!(new.completed(waiting).await["duplicateOf"], new.completed(sent).await["jobId"]);
    }
    assert_eq!((app.sim.calls(with_new_key).len(), app.count("claims").await), (samples.len(), 0));
}

#[tokio::test]
async fn the_merged_keys_jobs_can_be_sent_resolved_and_resumed() {
    let app = App::start().await;
    let (old, new) = two_keys(&app).await;
    let (unresolved, composite) = (unresolved_job(&app, &new).await, Sample::of(Kind::Composite));
    app.sim.add_rule(Rule::post("/v1/factures").times(1).fail(400));
    let failed = new.submit(&composite).await;
    new.failed(&failed).await;
    pause(&app.replicas[0]).await;
    let waiting = new.submit(&document()).await;

    replace_key(&old, &new.key).await.expect(204);
    resume(&app.replicas[0]).await;
    new.completed(&waiting).await;
    let arrived = json!({ "resolution": "arrived", "result": { "numeroInterneFacture": "F-1" } });
    new.post(&format!("jobs/{unresolved}/resolve")).json(&arrived).reply().await.expect(200);
    new.completed(&new.posting(&composite).query(&[("resumes", &failed)]).reply().await.accepted()).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 1);
}

#[tokio::test]
async fn the_old_key_cannot_take_over_a_used_key_that_no_opco_could_judge() {
    let app = App::start().await;
    let (old, new) = two_keys(&app).await;
    let job = new.deliver(&document()).await;
    app.sim.add_rule(Rule::reads().fail(503));
    replace_key(&old, &new.key).await.expect(204);
    for wanted in ["key-of-a-thief", &old.key] {
        replace_key(&old, wanted).await.refused(403, "HTTP_ERROR");
    }
    assert_eq!(new.job(job["jobId"].as_str().unwrap()).await["result"], job["result"]);
}

#[tokio::test]
async fn a_read_that_may_not_check_keys_leaves_a_replacement_open_to_correction() {
    let app = Setup::new().opcos(["akto"]).set_opcos("reads", ["status", "cfa_key_info"]).start().await;
    let old = app.cfa();
    old.deliver(&document()).await;
    for key in ["mistyped-key", "right-key"] {
        replace_key(&old, key).await.expect(204);
        assert_eq!(app.sim.calls(|call| call.api_key == key).len(), 1);
    }
}

#[tokio::test]
async fn a_look_up_does_not_take_a_merged_keys_dossier_for_its_own() {
    let app = Setup::new().set("jobs.settle", "50ms").set("jobs.absent_after", "0s").start().await;
    let ((old, new), dossier) = (two_keys(&app).await, Sample::dossier());
    let first = new.deliver(&dossier).await;
    replace_key(&old, &new.key).await.expect(204);

    app.sim.add_rule(Rule::writes().times(1).fail(502));
    let id = new.posting(&dossier).query(&[("allowDuplicate", true)]).reply().await.accepted();
    assert_ne!(new.completed(&id).await["result"]["numeroInterne"], first["result"]["numeroInterne"]);
    assert_eq!(app.sim.dossiers(OPCO).len(), 2);
}

#[tokio::test]
async fn a_merged_keys_invoice_that_was_refused_is_sent_again_once() {
    let app = Setup::new().opcos(["akto"]).start().await;
    let (old, new) = (app.cfa(), app.cfa());
    app.sim.renew_key("akto", &old.key, &new.key);
    old.deliver(&document()).await;
    // With no issuer, its identity is salted by the key that sent it.
    let facture = Sample::of(Kind::Facture).without("/siretEmetteur");
    let refused = new.deliver(&facture).await["result"]["numeroInterneFacture"].take();
    replace_key(&old, &new.key).await.expect(204);
    app.sim.change_invoice("akto", refused.as_str().unwrap(), json!({ "etat": "REFUSE" })).unwrap();

    let again = new.deliver(&facture).await;
    assert_eq!(new.deliver(&facture).await["duplicateOf"], again["jobId"]);
    assert_eq!(app.sim.invoices("akto").len(), 2);
}

#[tokio::test]
async fn of_two_claims_on_one_invoice_the_merge_keeps_the_one_in_doubt() {
    let app = App::start().await;
    let ((old, new), facture) = (two_keys(&app).await, Sample::of(Kind::Facture));
    app.sim.add_rule(Rule::writes().api_key(&new.key).times(1).store_first().drop_connection());
    let in_doubt = new.submit(&facture).await;
    assert_eq!(new.failed(&in_doubt).await["error"]["code"], "OUTCOME_UNKNOWN");
    let held = app.sim.add_rule(Rule::writes().api_key(&old.key).hold().fail(403));
    let in_flight = old.submit(&facture).await;
    until("the second call", async || app.writes_of(&facture).len() == 2).await;

    replace_key(&old, &new.key).await.expect(204);
    app.sim.release(held);
    new.wait_for(&in_flight, |job| job["wait"]["reason"] == "earlier-job").await;
    assert_eq!(app.sim.invoices(OPCO).len(), 1);
}
