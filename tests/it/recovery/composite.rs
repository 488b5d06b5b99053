//! Steps run in order, once each, and hand their numbers on.

use super::api::{Api, both};
use super::*;

const FOUR_CALLS: [&str; 4] = ["/v1/dossiers", "/v1/conventions", "/v1/factures", "/v1/documents"];

fn paths_of(app: &App, cfa: &Cfa) -> Vec<String> {
    let writes = app.sim.calls(|call| call.is_write() && call.api_key == cfa.key);
    writes.iter().map(|call| call.path.clone()).collect()
}

#[tokio::test]
async fn only_the_failed_step_is_retried_and_a_subscriber_sees_every_change() {
    let app = quick().start().await;
    both(async |api| {
        let (cfa, composite) = (app.cfa(), Sample::of(Kind::Composite));
        let first_call = app.sim.add_rule(Rule::post("/v1/dossiers").api_key(&cfa.key).hold());
        app.sim.add_rule(Rule::post("/v1/factures").api_key(&cfa.key).fail(503).times(1));
        let id = api.submit(&cfa, &composite).await;
        sent(&app, &composite, 1).await;
        let subscriber = api.subscribe(&cfa, &id, None).await;
        app.sim.release(first_call);
        let seen = subscriber.rest().await;

        let story = Vec::from_iter(seen.iter().map(|job| json!([job["revision"], steps(job, "status")])));
        let (done, calling, queued) = ("completed", "processing", "pending");
        let expected = json!([
            [2, [calling, queued, queued, queued]],
            [3, [done, queued, queued, queued]],
            [4, [done, calling, queued, queued]],
            [5, [done, done, queued, queued]],
            [6, [done, done, calling, queued]],
            [7, [done, done, "waiting", queued]],
            [8, [done, done, calling, queued]],
            [9, [done, done, done, queued]],
            [10, [done, done, done, calling]],
            [11, [done, done, done, done]],
        ]);
        assert_eq!(json!(story), expected);
        let job = cfa.job(&id).await;
        assert_eq!(seen.last(), Some(&job));
        assert_eq!(steps(&job, "name"), json!(["dossier", "convention", "facture", "certificat"]));
        assert_eq!(steps(&job, "attempts"), json!([1, 1, 2, 1]));
        let [dossier, convention, facture, certificat] = FOUR_CALLS;
        assert_eq!(paths_of(&app, &cfa), [dossier, convention, facture, facture, certificat]);

        assert_eq!(api.subscribe(&cfa, &id, Some(7)).await.rest().await, seen[6..]);
        assert_eq!(api.subscribe(&cfa, &id, Some(0)).await.rest().await.len(), 11);
    })
    .await;
}

#[tokio::test]
async fn killed_between_any_two_steps_it_repeats_none() {
    let mut app = short_lease().start().await;
    let (mut cfa, composite) = (app.cfa(), Sample::of(Kind::Composite));
    let holds = FOUR_CALLS.map(|path| app.sim.add_rule(Rule::post(path).hold()));
    let id = cfa.submit(&composite).await;
    for (step, &hold) in holds[..3].iter().enumerate() {
        app.wait_for_writes(step + 1).await;
        pause_lane(&app.replicas[step]).await;
        app.sim.release(hold);
        cfa.wait_for(&id, |job| job["progress"]["completed"] == step + 1).await;
        app.replicas[step].stop(Signal::SIGKILL).await;
        let next = app.add_replica().await;
        cfa = cfa.via(&app.replicas[next]);
        resume_lane(&app.replicas[next]).await;
    }
    app.sim.release_all();
    assert_eq!(steps(&cfa.completed(&id).await, "attempts"), json!([1, 1, 1, 1]));
    assert_eq!(paths_of(&app, &cfa), FOUR_CALLS);
}

#[tokio::test]
async fn killed_during_its_dossier_and_its_facture_it_finds_both_and_carries_on() {
    let mut app = short_lease().start().await;
    let (mut cfa, composite) = (app.cfa().at(FULL_OPCO), Sample::of(Kind::Composite));
    for path in ["/v2/dossiers", "/v1/factures"] {
        app.sim.add_rule(Rule::post(path).store_first().hang());
    }
    let id = cfa.submit(&composite).await;
    for killed in 0..2 {
        app.wait_for_writes(killed + 1).await;
        app.replicas[killed].stop(Signal::SIGKILL).await;
        let next = app.add_replica().await;
        cfa = cfa.via(&app.replicas[next]);
    }
    assert_eq!(steps(&cfa.completed(&id).await, "recovered"), json!([true, true, true, false]));
    assert_eq!(paths_of(&app, &cfa), ["/v2/dossiers", "/v1/factures", "/v1/documents"]);
    let cited = &app.sim.writes()[2].json()["objets"];
    assert_eq!(cited[0]["idObjet"], app.sim.dossiers(FULL_OPCO)[0].numero_interne);
    assert_eq!(cited[1]["idObjet"], app.sim.invoices(FULL_OPCO)[0].numero_interne_facture);
}

#[tokio::test]
async fn later_steps_get_the_numbers_that_they_left_out_and_keep_those_given() {
    let app = quick().opcos(["afdas"]).start().await;
    both(async |api| {
        let cfa = app.cfa();
        let composite =
            Sample::composite(&[Kind::Convention, Kind::Facture, Kind::Certificat, Kind::Document])
                .with("/facture/lignes/1/numeroDossier", "EXT-OTHER")
                .with("/facture/lignes/1/numeroDeca", "044202609999002");
        let job = cfa.completed(&api.submit(&cfa, &composite).await).await;

        let dossier = app.sim.dossiers("afdas").into_iter().find(|held| held.api_key == cfa.key).unwrap();
        let invoice = app.sim.invoices("afdas").into_iter().find(|held| held.api_key == cfa.key).unwrap();
        let bodies = Vec::from_iter(app.writes_of(&composite).iter().map(|call| call.json()));
        let [_, convention, document, facture, certificat] = &bodies[..] else { panic!("{bodies:?}") };
        let cited = |line: usize| ["numeroDossier", "numeroDeca"].map(|key| &facture["lignes"][line][key]);
        assert_eq!(job["result"]["numeroInterne"], dossier.numero_interne);
        assert_eq!(convention["numeroInterneDossier"], dossier.numero_interne);
        assert_eq!(json!(cited(0)), json!([dossier.numero_externe, dossier.numero_deca]));
        assert_eq!(cited(1), ["EXT-OTHER", "044202609999002"]);
        assert_eq!(certificat["numeroInterneDossier"], dossier.numero_interne);
        assert_eq!(certificat["numeroInterneFacture"], invoice.numero_interne_facture);
        assert_eq!(document["objets"][0]["idObjet"], dossier.numero_interne);
    })
    .await;
}

/// Returns the job's id once its facture waits for the DECA number.
async fn awaiting_deca(app: &App, cfa: &Cfa, api: Api) -> String {
    app.sim.configure(OPCO, |opco| opco.withhold_deca = true);
    let id = api.submit(cfa, &Sample::composite(&[Kind::Facture])).await;
    let job = cfa.wait_for(&id, waits_for("deca-number")).await;
    assert_eq!(steps(&job, "status"), json!(["completed", "waiting"]));
    id
}

#[tokio::test]
async fn a_facture_waits_for_the_deca_number_and_holds_no_slot() {
    let app = quick().set("jobs.deca_poll", "100ms").set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    let ids = [awaiting_deca(&app, &cfa, Api::Rest).await, awaiting_deca(&app, &cfa, Api::Grpc).await];
    let waiting = cfa.job(&ids[0]).await;
    cfa.deliver(&Sample::dossier()).await;
    app.wait_for_calls(10, is_record_read).await;
    assert_eq!(cfa.job(&ids[0]).await, waiting, "a poll changes nothing that a caller sees");
    assert!(app.sim.invoices(OPCO).is_empty());

    app.sim.assign_deca_numbers(OPCO);
    all_completed(&cfa, &ids).await;
    let (dossiers, factures) = (app.sim.dossiers(OPCO), app.sim.calls(|call| call.path == "/v1/factures"));
    assert_eq!(factures.len(), 2);
    for line in factures.iter().map(|call| call.json()["lignes"][0].take()) {
        let dossier = dossiers.iter().find(|held| line["numeroDossier"] == held.numero_externe).unwrap();
        assert_eq!(line["numeroDeca"], *dossier.numero_deca.as_ref().unwrap());
    }
}

#[tokio::test]
async fn a_deca_number_that_never_comes_is_not_ready() {
    let app = quick().set("jobs.deca_poll", "100ms").set("jobs.deca_patience", "1s").start().await;
    app.sim.configure(OPCO, |opco| opco.withhold_deca = true);
    both(async |api| {
        let (cfa, composite) = (app.cfa(), Sample::composite(&[Kind::Facture]));
        let job = cfa.failed(&api.submit(&cfa, &composite).await).await;
        assert_eq!(job["error"]["code"], "NOT_READY");
        assert_eq!(steps(&job, "status"), json!(["completed", "failed"]));
        assert_eq!(paths(&app, &composite), ["/v1/dossiers"]);
    })
    .await;
}

#[tokio::test]
async fn the_wait_ends_when_the_dossier_is_refused() {
    let app = quick().set("jobs.deca_poll", "100ms").start().await;
    let cfa = app.cfa();
    let id = awaiting_deca(&app, &cfa, Api::Rest).await;
    let numero = &app.sim.dossiers(OPCO)[0].numero_interne;
    app.sim.change_dossier(OPCO, numero, json!({ "etat": "REFUSE" })).unwrap();
    let error = cfa.failed(&id).await["error"].take();
    assert_eq!(error["code"], "NOT_READY");
    assert!(error["message"].as_str().unwrap().contains("REFUSE"), "{error}");
}
