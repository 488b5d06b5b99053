//! Terminations, which go as they came and are looked up by their dossier's state.

use opco_relay::proto::{Paperwork, SubmitJobRequest, submit_job_request::Work};

use super::support::*;

const PATH: &str = "/v2/dossiers/rupture/employeur";

fn with_ruptures() -> Setup {
    both_versions().set_opcos("calls", ["dossier_v1", "rupture"]).set("jobs.settle", "50ms")
}

fn body(numero: &str, day: &str) -> Value {
    json!({ "numeroInterne": numero, "rupture": { "numeroInterne": numero, "dateRupture": day } })
}

async fn submit(cfa: &Cfa, numero: &str, day: &str) -> String {
    cfa.post("ruptures").json(&body(numero, day)).reply().await.accepted()
}

fn ruptures(app: &App, cfa: &Cfa) -> usize {
    app.sim.calls(|call| call.path == PATH && call.api_key == cfa.key).len()
}

#[tokio::test]
async fn it_is_off_until_calls_lists_it() {
    let app = App::start().await;
    app.cfa().post("ruptures").json(&body("1", "2027-03-15")).reply().await.refused(501, "NOT_SUPPORTED");
}

#[tokio::test]
async fn it_is_posted_untouched_and_once_through_either_api() {
    let app = with_ruptures().start().await;
    for opco in BOTH_VERSIONS {
        let cfa = app.cfa().at(opco);
        let numero = engaged(&app, &cfa).await.numero_interne;
        let rupture = format!(r#"{{"z":1.50,"numeroInterne":"{numero}","jour":"15/03/2027","motif":null}}"#);
        let json = format!(r#"{{"numeroInterne": "{numero}", "rupture": {rupture}}}"#);
        let id = cfa.post("ruptures").body(json.clone()).reply().await.accepted();
        let job = cfa.completed(&id).await;
        assert_eq!((&job["type"], number_of(&job)), (&json!("post-rupture"), numero));

        let work = Some(Work::Rupture(Paperwork { json, file: None }));
        let repeat = SubmitJobRequest { opco_id: opco.into(), work, ..Default::default() };
        let repeat = cfa.grpc().submit_job(repeat).await.unwrap().into_inner().job_id;
        assert_eq!(cfa.completed(&repeat).await["duplicateOf"], id);
        let calls = app.sim.calls(|call| call.path == PATH && call.opco == opco);
        assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.body)), [&rupture]);
    }
}

#[tokio::test]
async fn its_dossier_is_part_of_what_it_is_however_the_number_is_written() {
    let app = with_ruptures().start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, r#"{"cerfa": {"etat": "ENGAGE"}}"#));
    app.sim.add_rule(Rule::post(PATH).answer(200, "{}"));
    let mut sent = Vec::new();
    for numero in [json!(7), json!("7"), json!(" 7 "), json!("8")] {
        let body = json!({ "numeroInterne": numero, "rupture": { "dateRupture": "2027-03-15" } });
        cfa.completed(&cfa.post("ruptures").json(&body).reply().await.accepted()).await;
        sent.push(ruptures(&app, &cfa));
    }
    assert_eq!(sent, [1, 1, 1, 2]);
}

#[tokio::test]
async fn a_lost_reply_is_recovered_from_either_spelling_of_the_state() {
    let app = with_ruptures().start().await;
    for (opco, is_misspelt) in BOTH_VERSIONS.into_iter().zip([false, true]) {
        app.sim.configure(opco, |opco| opco.misspell_rupture = is_misspelt);
        let cfa = app.cfa().at(opco);
        let numero = engaged(&app, &cfa).await.numero_interne;
        app.sim.add_rule(Rule::post(PATH).store_first().drop_connection().times(1));
        let job = cfa.completed(&submit(&cfa, &numero, "2027-03-15").await).await;
        assert_eq!((&job["progress"]["steps"][0]["recovered"], ruptures(&app, &cfa)), (&json!(true), 1));
    }
}

#[tokio::test]
async fn a_state_that_proves_nothing_leaves_it_to_a_person() {
    let app = with_ruptures().set("jobs.absent_after", "1s").start().await;
    for was_terminated in [false, true] {
        let cfa = app.cfa();
        let numero = engaged(&app, &cfa).await.numero_interne;
        if was_terminated {
            app.sim.terminate(OPCO, &numero).unwrap();
        }
        app.sim.add_rule(Rule::post(PATH).fail(502).times(1));
        let id = submit(&cfa, &numero, "2027-04-01").await;
        assert_eq!(cfa.failed(&id).await["error"]["code"], "OUTCOME_UNKNOWN");
        assert_eq!(ruptures(&app, &cfa), 1);
        cfa.post(&format!("jobs/{id}/resolve"))
            .json(&json!({ "resolution": "resend" }))
            .reply()
            .await
            .expect(200);
        cfa.completed(&id).await;
    }
}

#[tokio::test]
async fn it_needs_a_dossier_that_exists_and_takes_nothing_else() {
    let app = with_ruptures().start().await;
    let cfa = app.cfa();
    let job = cfa.failed(&submit(&cfa, "no-such-dossier", "2027-03-15").await).await;
    assert_eq!((&job["error"]["code"], ruptures(&app, &cfa)), (&json!("OPCO_NOT_FOUND"), 0));
    let misplaced = json!({ "dateRupture": "2027-03-15" });
    let error = cfa.post("ruptures").json(&misplaced).reply().await.refused(400, "VALIDATION_ERROR");
    assert_eq!(Vec::from_iter(paths_in(&error["details"])), ["dateRupture", "numeroInterne", "rupture"]);
}

#[tokio::test]
async fn a_cerfa_that_ends_its_own_contract_is_refused_and_told_the_route() {
    let app = App::start().await;
    let cfa = app.cfa();
    let ending = |day| Sample::dossier().with("/cerfa/contrat/dateRupture", day);
    let error = cfa.posting(&ending("2027-03-15")).reply().await.refused(400, "VALIDATION_ERROR");
    assert_eq!(error["details"][0]["path"], "cerfa.contrat.dateRupture");
    assert!(error["details"][0]["message"].as_str().unwrap().contains("/ruptures"), "{error}");
    // A day before the start is the end of the contract that this one follows.
    cfa.deliver(&ending("2026-06-30")).await;

    let amendment = ending("2027-03-15").with("/cerfa/contrat/typeContratApp", 36);
    let dry_run = cfa.posting(&amendment).query(&[("validateOnly", true)]).reply().await.expect(200);
    assert!(paths_in(&dry_run["warnings"]).contains("cerfa.contrat.dateRupture"), "{dry_run}");
    cfa.deliver(&amendment).await;
}
