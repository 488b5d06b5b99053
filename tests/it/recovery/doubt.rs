//! A call whose outcome is unknown is looked up, never sent again blindly.

use std::sync::Arc;

use chrono::TimeDelta;

use super::api::both;
use super::*;

fn stored_without_reply() -> Rule {
    Rule::writes().store_first().drop_connection()
}

fn reads(app: &App) -> Vec<Arc<Call>> {
    app.sim.calls(is_record_read)
}

#[tokio::test]
async fn what_arrived_is_recovered_however_the_reply_was_lost() {
    let app = quick().set_opcos("timeout", "3s").start().await;
    let stored = || Rule::writes().store_first().times(1);
    let losses = [
        stored().drop_connection(),
        stored().fail(500),
        stored().fail(502),
        stored().fail(504),
        stored().answer(200, "<html>"),
        stored().answer(200, "{}"),
        stored().hang(),
    ];
    let cases = [(OPCO, Kind::Dossier), (FULL_OPCO, Kind::Dossier), (FULL_OPCO, Kind::Facture)];
    both(async |api| {
        let cases = losses.iter().flat_map(|loss| cases.map(|case| (loss, case)));
        let runs = cases.map(async |(loss, (opco, kind))| {
            let (cfa, sample) = (app.cfa().at(opco), Sample::of(kind));
            app.sim.add_rule(loss.clone().api_key(&cfa.key));
            let job = cfa.completed(&api.submit(&cfa, &sample).await).await;
            let [call] = &app.writes_of(&sample)[..] else { panic!("sent again after {loss:?}") };
            let number = if kind == Kind::Dossier { "numeroInterne" } else { "numeroInterneFacture" };
            assert_eq!(job["result"][number], call.created[number], "{loss:?}");
            assert_eq!(steps(&job, "recovered"), json!([true]));
        });
        futures_util::future::join_all(runs).await;
    })
    .await;
}

#[tokio::test]
async fn what_is_absent_from_two_listings_is_sent_again() {
    let app = quick().start().await;
    both(async |api| {
        for kind in [Kind::Dossier, Kind::Facture] {
            let (cfa, sample) = (app.cfa().at(FULL_OPCO), Sample::of(kind));
            app.sim.add_rule(Rule::writes().api_key(&cfa.key).drop_connection().times(1));
            let job = cfa.completed(&api.submit(&cfa, &sample).await).await;
            assert_eq!((&job["attempts"], steps(&job, "recovered")), (&json!(2), json!([false])));

            let calls = app.sim.calls(|call| call.api_key == cfa.key && !is_status_read(call));
            assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.method)), ["POST", "GET", "GET", "POST"]);
            let since_the_call = |read: usize| (calls[read].time - calls[0].time).to_std().unwrap();
            assert!(since_the_call(1) >= SETTLE && since_the_call(2) >= 2 * SETTLE);
        }
    })
    .await;
}

#[tokio::test]
async fn what_shows_only_in_the_second_listing_is_not_sent_again() {
    let app = quick().start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    app.sim.add_rule(stored_without_reply());
    app.sim.add_rule(Rule::get("/v1/dossiers/etats").answer(200, "[]").times(1));
    assert_eq!(steps(&cfa.deliver(&dossier).await, "recovered"), json!([true]));
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn a_listing_that_fails_is_not_an_absence() {
    let app = quick().start().await;
    app.keep_status_up();
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    app.sim.add_rule(stored_without_reply());
    app.sim.add_rule(Rule::reads().fail(503).times(2));
    assert_eq!(steps(&cfa.deliver(&dossier).await, "recovered"), json!([true]));
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn a_match_with_other_content_is_left_to_a_person() {
    let app = quick().start().await;
    app.keep_status_up();
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    app.sim.add_rule(stored_without_reply());
    let listing = app.sim.add_rule(Rule::reads().hold());
    let id = cfa.submit(&dossier).await;
    cfa.wait_for(&id, waits_for("lookup")).await;
    let numero = &app.sim.dossiers(OPCO)[0].numero_interne;
    app.sim
        .change_dossier(OPCO, numero, json!({ "cerfa": { "contrat": { "salaireEmbauche": 1 } } }))
        .unwrap();
    app.sim.release(listing);

    let error = cfa.failed(&id).await["error"].take();
    assert_eq!(error["code"], "OUTCOME_UNKNOWN");
    assert!(error["message"].as_str().unwrap().contains("Do not resubmit"), "{error}");
    assert!(error["details"].to_string().contains(numero), "{error}");
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn with_no_look_up_a_facture_is_resent_only_if_the_operator_chose_so() {
    let setup = quick().opcos([OPCO, "opco-2i"]).set("opcos.opco-2i.resend_when_unknown", true);
    let app = setup.start().await;
    let (kept, resent) = (Sample::of(Kind::Facture), Sample::of(Kind::Facture));
    unresolved(&app, &app.cfa(), &kept).await;
    app.sim.add_rule(stored_without_reply().times(1));
    app.cfa().at("opco-2i").deliver(&resent).await;
    assert_eq!([app.writes_of(&kept).len(), app.writes_of(&resent).len(), reads(&app).len()], [1, 2, 0]);
}

#[tokio::test]
async fn other_paperwork_is_simply_sent_again() {
    let app = quick().start().await;
    let cfa = app.cfa();
    for kind in [Kind::Convention, Kind::Certificat, Kind::Document] {
        app.sim.add_rule(stored_without_reply().times(1));
        assert_eq!(cfa.deliver(&Sample::of(kind)).await["attempts"], 2);
    }
    assert_eq!([app.sim.writes().len(), reads(&app).len()], [6, 0]);
}

#[tokio::test]
async fn what_an_earlier_job_created_is_left_aside() {
    let app = quick().start().await;
    for (loss, calls) in [(stored_without_reply(), 2), (Rule::writes().drop_connection(), 3)] {
        let (cfa, dossier) = (app.cfa(), Sample::dossier());
        let earlier = cfa.deliver(&dossier).await;
        app.sim.add_rule(loss.times(1));
        let again = cfa.posting(&dossier).query(&[("allowDuplicate", true)]);
        let later = cfa.completed(&again.reply().await.accepted()).await;
        let writes = app.writes_of(&dossier);
        assert_eq!(writes.len(), calls);
        assert_eq!(earlier["result"]["numeroInterne"], writes[0].created["numeroInterne"]);
        assert_eq!(later["result"]["numeroInterne"], writes[calls - 1].created["numeroInterne"]);
    }
}

/// Returns once all are in doubt. A delivery after each keeps so many losses from looking like an outage.
async fn put_in_doubt(app: &App, cfa: &Cfa, count: usize) -> Vec<String> {
    let mut ids = Vec::new();
    for _ in 0..count {
        let dossier = Sample::dossier();
        app.sim.add_rule(stored_without_reply().body_contains(&dossier.marker));
        ids.push(cfa.submit(&dossier).await);
        cfa.wait_for(ids.last().unwrap(), waits_for("lookup")).await;
        cfa.deliver(&Sample::of(Kind::Document)).await;
    }
    ids
}

/// Look-ups that wait for a shared listing make no call. But a tenant's jobs start oldest first, so all
/// that were due have started once a newer job is delivered.
async fn wait_for_look_ups_to_start(app: &App, cfa: &Cfa) {
    until("every look-up to be due", async || app.count("jobs WHERE due_at > now()").await == 0).await;
    cfa.deliver(&Sample::of(Kind::Document)).await;
}

#[tokio::test]
async fn jobs_in_doubt_share_one_reading_of_5000_dossiers() {
    const JOBS: usize = 20;
    const HELD: usize = 5_000;
    let app = quick().start().await;
    app.keep_status_up();
    let cfa = app.cfa().at(FULL_OPCO);
    app.sim.seed_dossiers(FULL_OPCO, &cfa.key, HELD);
    let listing = app.sim.add_rule(Rule::reads().hold());
    let ids = put_in_doubt(&app, &cfa, JOBS).await;
    wait_for_look_ups_to_start(&app, &cfa).await;
    app.sim.release(listing);
    all_completed(&cfa, &ids).await;

    assert_eq!(app.sim.dossiers(FULL_OPCO).len(), HELD + JOBS);
    let count = |path| app.sim.calls(|call| call.path == path).len();
    // The first listing began before the other jobs were in doubt, so they share a second.
    assert!(
        count("/v2/dossiers/etats") <= 3 * (HELD + JOBS).div_ceil(100),
        "{}",
        count("/v2/dossiers/etats")
    );
    assert!(
        count("/v1/dossiers/liste") <= (HELD + JOBS).div_ceil(30) + JOBS + 2,
        "{}",
        count("/v1/dossiers/liste")
    );
}

#[tokio::test]
async fn look_ups_keep_to_the_rate_limit() {
    const RATE: i32 = 10;
    let app = quick().set_opcos("rate_per_second", RATE).start().await;
    let cfa = app.cfa().at(FULL_OPCO);
    app.sim.configure(FULL_OPCO, |opco| opco.page_size = 2);
    app.sim.seed_dossiers(FULL_OPCO, &cfa.key, 50);
    app.sim.add_rule(stored_without_reply());
    all_completed(&cfa, &submit_dossiers(&cfa, 2).await).await;

    let reads = reads(&app);
    assert!(reads.len() > 26);
    let span = reads.last().unwrap().time - app.sim.writes()[0].time;
    assert!(span >= TimeDelta::seconds(1) * (reads.len() as i32 - 2) / RATE, "{} in {span}", reads.len());
}

#[tokio::test]
async fn one_failed_read_of_a_shared_listing_is_no_outage() {
    let app = quick().start().await;
    app.keep_status_up();
    let cfa = app.cfa();
    let listing = app.sim.add_rule(Rule::reads().hold().fail(503).times(1));
    let ids = put_in_doubt(&app, &cfa, 8).await;
    wait_for_look_ups_to_start(&app, &cfa).await;
    app.sim.release(listing);
    all_completed(&cfa, &ids).await;
    assert!(!app.logs().contains("the lane is paused"));
}

#[tokio::test]
async fn a_long_listing_holds_up_no_other_tenant() {
    const PAGES: usize = 200;
    let app = quick().set_opcos("rate_per_second", 10).replicas(2).start().await;
    let cfa = app.cfa().at(FULL_OPCO);
    app.sim.configure(FULL_OPCO, |opco| opco.page_size = 1);
    app.sim.seed_dossiers(FULL_OPCO, &cfa.key, PAGES);
    app.sim.add_rule(stored_without_reply().times(1));
    cfa.submit(&Sample::dossier()).await;
    app.wait_for_calls(2, is_record_read).await;

    let other = app.cfa().at(FULL_OPCO);
    all_completed(&other, &submit_dossiers(&other, 10).await).await;
    assert!(reads(&app).len() < PAGES / 2, "ten dossiers waited for {} reads", reads(&app).len());
}
