//! What a caller's read leaves in the register changes no event and no look-up, and tells nothing.

use super::*;
use crate::{
    events::receiver::Receiver,
    sealing::{dump, holds, spellings},
};

#[tokio::test]
async fn a_change_that_a_caller_read_first_is_still_announced_by_the_next_sync() {
    let app = setup().set("webhooks.allow_private_targets", true).start().await;
    for opco in BOTH {
        let (cfa, receiver) = (app.cfa().at(opco), Receiver::start().await);
        let hook = json!({ "url": receiver.url(), "events": ["dossier.etat_changed"] });
        cfa.post("/webhooks").json(&hook).reply().await.expect(201);
        let sync = async || cfa.completed(&cfa.post("sync").reply().await.accepted()).await["result"].take();
        let known = seed(&app, &cfa, 2).remove(0);
        sync().await;

        set_state(&app, &cfa, &known, "ENGAGE");
        let new = seed(&app, &cfa, 1).remove(0);
        assert_eq!(read_afresh(&cfa, "dossiers?view=full").await.expect(200)["totalSize"], 3);
        assert_eq!(sync().await["changes"], 2);
        receiver.wait_for(2).await;
        let events = receiver.data_of("dossier.etat_changed");
        let mut changed = numbers(&events);
        changed.sort_unstable();
        assert_eq!(changed, [known, new]);
    }
}

/// Submits a dossier whose call is lost, and lets `meanwhile` run before its first look-up.
async fn in_doubt(app: &App, cfa: &Cfa, sample: &Sample, loss: Rule, meanwhile: impl Future) -> String {
    app.sim.add_rule(loss);
    let id = cfa.submit(sample).await;
    cfa.wait_for(&id, |job| job["wait"]["reason"] == "lookup").await;
    meanwhile.await;
    id
}

#[tokio::test]
async fn a_dossier_in_doubt_is_recovered_though_a_caller_read_it_first() {
    let app = setup().set("jobs.settle", "2s").set("jobs.absent_after", "0s").start().await;
    for opco in BOTH {
        let (cfa, sample) = (app.cfa().at(opco), Sample::dossier());
        let id = in_doubt(&app, &cfa, &sample, lost_reply(&cfa), list(&cfa, "dossiers?view=full")).await;
        let job = cfa.completed(&id).await;
        assert_eq!(app.writes_of(&sample).len(), 1);
        let listed = list(&cfa, "dossiers").await.remove(0);
        assert_eq!(
            [&listed["numeroInterne"], &listed["jobId"]],
            [&job["result"]["numeroInterne"], &job["jobId"]]
        );
    }
}

#[tokio::test]
async fn a_list_that_a_caller_reads_during_a_doubt_makes_no_old_dossier_look_new() {
    let app = setup().set("jobs.settle", "2s").set("jobs.absent_after", "0s").start().await;
    for path in ["dossiers", "dossiers?view=full"] {
        let (cfa, sample) = (app.cfa().at(V2), Sample::dossier());
        // Were it new, a refused copy of our own dossier would take a person to settle.
        app.sim.add_past_dossier(V2, &cfa.key, &sample.body["cerfa"], "REFUSE", 90 * DAY).unwrap();
        let id = in_doubt(&app, &cfa, &sample, lost_request(&cfa), list(&cfa, path)).await;
        cfa.completed(&id).await;
        assert_eq!(app.writes_of(&sample).len(), 2);
    }
}

#[tokio::test]
async fn a_dossier_that_a_caller_read_by_itself_is_no_witness() {
    let app = setup().set("jobs.settle", "50ms").start().await;
    let (cfa, sample) = (app.cfa(), Sample::dossier());
    // The list lags, and reads of one dossier do not.
    let lag = app.sim.add_rule(Rule::get(V1_STATES).answer(200, "[]"));
    let later = async {
        let job = cfa.deliver(&Sample::dossier()).await;
        read(&cfa, &format!("dossiers/{}", text(&job["result"]["numeroInterne"]))).await;
    };
    let id = in_doubt(&app, &cfa, &sample, lost_reply(&cfa), later).await;
    let listings = app.sim.calls(|call| call.path == V1_STATES).len();
    app.wait_for_calls(listings + 3, |call| call.path == V1_STATES).await;

    app.sim.release(lag);
    cfa.completed(&id).await;
    assert_eq!(app.writes_of(&sample).len(), 1);
}

#[tokio::test]
async fn reads_leave_no_name_number_or_iban_in_the_tables_or_the_log() {
    let app = setup().start().await;
    let (cfa, dossier, facture) = (app.cfa().at(V2), Sample::dossier(), Sample::of(Kind::Facture));
    let cerfa = &dossier.body["cerfa"];
    let held = app.sim.add_past_dossier(V2, &cfa.key, cerfa, "ENGAGE", DAY).unwrap();
    app.sim.add_past_invoice(V2, &cfa.key, &facture.body, "REGLE", DAY).unwrap();
    let deca = held.numero_deca.unwrap();
    let shown = [read(&cfa, &format!("dossiers/{deca}")).await, read(&cfa, "factures").await];
    let shown = json!(shown).to_string();
    assert_eq!((app.count("register").await, app.count("invoice_rows").await), (2, 1));

    let (tables, log) = (dump(&app).await, app.logs());
    let personal =
        [&cerfa["apprenti"]["nom"], &cerfa["apprenti"]["nir"], &facture.body["ibanEmetteur"]].map(text);
    for secret in personal.into_iter().chain([&*deca, &held.numero_externe]) {
        assert!(shown.contains(secret), "{secret} was not read");
        assert!(
            !spellings(secret).iter().any(|spelt| holds(&tables, spelt) || log.contains(spelt)),
            "{secret}"
        );
    }

    app.sql("UPDATE invoice_rows SET read_at = now() - interval '2 hours'").await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    until("the invoice's row to expire", async || app.count("invoice_rows").await == 0).await;
}
