//! A composite that starts from a dossier which the OPCO holds.

use std::time::Duration;

use opco_relay::simulator::Dossier;

use super::support::*;

/// The facture and the certificat of a composite, for this dossier, with all that can be filled in left out.
fn bill(numero_interne: &str, instalment: u32, amount: f64) -> Sample {
    let line = json!({ "natureLigne": "PEDAGOGIE", "montant": amount, "numeroEcheance": instalment });
    Sample::composite(&[Kind::Facture, Kind::Certificat])
        .with("/dossier", json!({ "numeroInterne": numero_interne }))
        .with("/facture/lignes", json!([line]))
        .with("/facture/montantTotal", amount)
}

async fn dry_run(cfa: &Cfa, sample: &Sample) -> Value {
    cfa.posting(sample).query(&[("validateOnly", "true")]).reply().await.expect(200)
}

/// Each warning of a dry run, as its path and its message.
async fn warnings(cfa: &Cfa, sample: &Sample) -> Vec<String> {
    let answer = dry_run(cfa, sample).await;
    let text = |warning: &Value| {
        format!("{} {}", warning["path"].as_str().unwrap(), warning["message"].as_str().unwrap())
    };
    answer["warnings"].as_array().unwrap().iter().map(text).collect()
}

#[tokio::test]
async fn one_read_fills_in_the_numbers_and_the_codification() {
    let app = both_versions().start().await;
    for opco in BOTH_VERSIONS {
        for through_grpc in [false, true] {
            let cfa = app.cfa().at(opco);
            let dossier = engaged(&app, &cfa).await;
            let sample = bill(&dossier.numero_interne, 4, 712.6);
            let id = if through_grpc { cfa.submit_grpc(&sample).await } else { cfa.submit(&sample).await };
            let job = cfa.completed(&id).await;

            let calls = app.sim.calls(|call| call.api_key == cfa.key && !is_status_read(call));
            let [_dossier, read, facture, certificat] = &calls[..] else { panic!("{calls:?}") };
            assert_eq!(read.query["numeroInterne"], dossier.numero_interne);
            let line = &facture.json()["lignes"][0];
            let filled = ["numeroDossier", "numeroDeca", "codificationEcheance"].map(|key| &line[key]);
            assert_eq!(json!(filled), json!([dossier.numero_externe, dossier.numero_deca, "99"]));
            let cited = &certificat.json()["objets"];
            assert_eq!(cited[0]["idObjet"], dossier.numero_interne);
            assert_eq!(cited[1]["idObjet"], job["numbers"]["numeroInterneFacture"]);
            assert_eq!(job["numbers"]["numeroInterne"], dossier.numero_interne);
            assert_eq!(job["progress"]["total"], 2);
        }
    }
}

#[tokio::test]
async fn a_repeat_sends_nothing_and_the_same_parts_for_another_dossier_are_another_request() {
    let app = App::start().await;
    let cfa = app.cfa();
    let (first, second) = (engaged(&app, &cfa).await, engaged(&app, &cfa).await);
    let sample = bill(&first.numero_interne, 1, 100.0);
    let keyed = |sample: &Sample| cfa.posting(sample).header("idempotency-key", "bill").reply();
    let id = keyed(&sample).await.accepted();
    cfa.completed(&id).await;
    assert_eq!(cfa.deliver(&sample).await["duplicateOf"], id);

    let other = sample.with("/dossier/numeroInterne", second.numero_interne);
    keyed(&other).await.refused(422, "IDEMPOTENCY_KEY_REUSED");
    assert_eq!(cfa.failed(&cfa.submit(&other).await).await["error"]["code"], "ALREADY_SENT");
    assert_eq!(app.sim.invoices(OPCO).len(), 1);
}

/// The facture of `bill` for instalment 1, as a caller who has read the dossier would send it by itself.
fn by_itself(bill: &Sample, dossier: &Dossier) -> Sample {
    Sample { kind: Kind::Facture, marker: bill.marker.clone(), body: bill.body["facture"].clone() }
        .with("/lignes/0/numeroDossier", &*dossier.numero_externe)
        .with("/lignes/0/numeroDeca", dossier.numero_deca.clone())
        .with("/lignes/0/codificationEcheance", "1")
}

#[tokio::test]
async fn a_facture_goes_once_whether_it_comes_by_itself_or_for_its_dossier() {
    let app = both_versions().start().await;
    for opco in BOTH_VERSIONS {
        let cfa = app.cfa().at(opco);
        let dossier = engaged(&app, &cfa).await;
        for is_plain_first in [false, true] {
            let composite = bill(&dossier.numero_interne, 1, 100.0).without("/certificat");
            let plain = by_itself(&composite, &dossier);
            let (first, second) = if is_plain_first { (&plain, &composite) } else { (&composite, &plain) };
            let held = app.sim.add_rule(Rule::post("/v1/factures").hold());
            let id = cfa.submit(first).await;
            app.wait_for_calls(1, |call| call.is_write() && call.body.contains(&plain.marker)).await;
            let repeat = cfa.submit(second).await;
            cfa.wait_for(&repeat, |job| job["wait"]["reason"] == "earlier-job").await;
            app.sim.release(held);
            assert_eq!(cfa.completed(&repeat).await["duplicateOf"], id);

            let uncoded = cfa.submit(&plain.clone().without("/lignes/0/codificationEcheance")).await;
            assert_eq!(cfa.failed(&uncoded).await["error"]["code"], "ALREADY_SENT");
            assert_eq!(app.writes_of(&plain).len(), 1);
        }
    }
}

#[tokio::test]
async fn a_lost_reply_is_recovered_with_the_numbers_that_were_filled_in() {
    let app = both_versions().set("jobs.settle", "50ms").start().await;
    let cfa = app.cfa().at(BOTH_VERSIONS[1]);
    let dossier = engaged(&app, &cfa).await;
    let composite = bill(&dossier.numero_interne, 1, 100.0);
    app.sim.add_rule(Rule::post("/v1/factures").store_first().drop_connection().times(1));
    let job = cfa.deliver(&composite).await;
    assert_eq!(job["progress"]["steps"][0]["recovered"], true);
    assert_eq!(cfa.deliver(&by_itself(&composite, &dossier)).await["duplicateOf"], job["jobId"]);
    assert_eq!(app.sim.invoices(cfa.opco).len(), 1);
}

#[tokio::test]
async fn a_delivered_dossier_that_reads_do_not_show_yet_is_waited_for() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |opco| opco.read_lag = Duration::from_hours(1));
    let id = cfa.submit(&bill(&engaged(&app, &cfa).await.numero_interne, 1, 100.0)).await;
    cfa.wait_for(&id, waits_for_deca).await;
    app.sim.configure(OPCO, |opco| opco.read_lag = Duration::ZERO);
    cfa.completed(&id).await;
}

#[tokio::test]
async fn a_schedule_that_comes_with_the_deca_number_is_used() {
    let app = App::start().await;
    let cfa = app.cfa();
    let dossier = engaged(&app, &cfa).await;
    let early = json!({
        "numeroInterne": dossier.numero_interne, "numeroExterne": dossier.numero_externe, "etat": "ENGAGE",
    });
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, early).times(1));
    cfa.deliver(&bill(&dossier.numero_interne, 4, 100.0)).await;
    let facture = app.sim.calls(|call| call.path == "/v1/factures")[0].json();
    assert_eq!(facture["lignes"][0]["codificationEcheance"], "99");
}

#[tokio::test]
async fn a_wrong_number_or_instalment_fails_the_job_and_sends_nothing() {
    let app = both_versions().start().await;
    for opco in BOTH_VERSIONS {
        let cfa = app.cfa().at(opco);
        let dossier = engaged(&app, &cfa).await;
        let error = async |sample| cfa.failed(&cfa.submit(&sample).await).await["error"].take();
        let mistyped = error(bill("no-such-dossier", 1, 100.0)).await;
        assert!(mistyped["message"].as_str().unwrap().contains("numeroInterne"), "{mistyped}");
        assert_eq!(mistyped["code"], "OPCO_NOT_FOUND");
        let anothers = engaged(&app, &app.cfa().at(opco)).await.numero_interne;
        assert_eq!(error(bill(&anothers, 1, 100.0)).await["code"], "OPCO_FORBIDDEN");
        let reads_of = |number: &str| {
            app.sim
                .calls(|call| {
                    call.opco == opco && call.query.get("numeroInterne").is_some_and(|asked| asked == number)
                })
                .len()
        };
        // A 403 is asked again once the key is known to work.
        assert_eq!((reads_of("no-such-dossier"), reads_of(&anothers)), (3, 2));
        let unknown = error(bill(&dossier.numero_interne, 7, 100.0)).await;
        assert_eq!(unknown["code"], "NOT_READY");
        let expected = json!([{
            "path": "lignes[0].numeroEcheance",
            "message": "is not one of the dossier's instalments: 1, 2, 3 and 4",
        }]);
        assert_eq!(unknown["details"], expected);
        assert!(app.sim.invoices(opco).is_empty());
    }
}

#[tokio::test]
async fn an_instalment_of_a_dossier_that_is_not_engaged_yet_is_waited_for() {
    let app = App::start().await;
    let cfa = app.cfa();
    let numero = sent(&cfa).await;
    let id = cfa.submit(&bill(&numero, 2, 100.0)).await;
    cfa.wait_for(&id, waits_for_deca).await;
    app.sim.engage(OPCO, &numero, Default::default()).unwrap();
    cfa.completed(&id).await;
    assert_eq!(
        app.sim.calls(|call| call.path == "/v1/factures")[0].json()["lignes"][0]["codificationEcheance"],
        "2"
    );
}

#[tokio::test]
async fn a_failed_read_of_the_dossier_is_waited_out() {
    let app = App::start().await;
    let cfa = app.cfa();
    let dossier = engaged(&app, &cfa).await;
    app.sim.add_rule(Rule::get("/v1/dossiers").fail(503).times(4));
    cfa.deliver(&bill(&dossier.numero_interne, 1, 100.0)).await;
}

#[tokio::test]
async fn one_refused_read_is_no_proof_that_a_dossier_is_unknown() {
    let app = App::start().await;
    let cfa = app.cfa();
    let dossier = engaged(&app, &cfa).await;
    // As if other software had sent it.
    app.sql("DELETE FROM register").await;
    let maintenance = json!({ "status": "error", "description": "Maintenance en cours" });
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, maintenance).times(2));
    cfa.deliver(&bill(&dossier.numero_interne, 1, 100.0)).await;
}

#[tokio::test]
async fn an_existing_dossier_is_named_by_its_number_alone_and_needs_something_to_send() {
    let app = App::start().await;
    let cfa = app.cfa();
    let faults = async |sample: Sample| {
        let error = cfa.posting(&sample).reply().await.refused(400, "VALIDATION_ERROR");
        Vec::from_iter(paths_in(&error["details"]).into_iter().map(str::to_owned))
    };
    assert_eq!(faults(bill("1", 1, 1.0).with("/dossier/etat", "ENGAGE")).await, ["dossier.etat"]);
    assert_eq!(faults(bill("1", 1, 1.0).without("/facture").without("/certificat")).await, ["dossier"]);
    assert_eq!(
        faults(bill("1", 1, 1.0).with("/dossier/numeroInterne", true)).await,
        ["dossier.numeroInterne"]
    );
}

#[tokio::test]
async fn a_dry_run_is_held_against_the_schedule() {
    let app = both_versions().start().await;
    for opco in BOTH_VERSIONS {
        let cfa = app.cfa().at(opco);
        let numero = engaged_from_2021(&app, &cfa).await;
        assert_eq!(warnings(&cfa, &bill(&numero, 1, 1000.0)).await, [""; 0]);
        let planned = dry_run(&cfa, &bill(&numero, 1, 1000.0)).await["calls"][0].take();
        assert!(planned.to_string().contains("codificationEcheance"), "{planned}");

        let one = async |sample| {
            let warnings = warnings(&cfa, &sample).await;
            assert_eq!(warnings.len(), 1, "{warnings:?}");
            warnings[0].clone()
        };
        let line = "facture.lignes[0]";
        assert!(
            one(bill(&numero, 999, 1.0)).await.starts_with(&format!("{line}.numeroEcheance is not one of"))
        );
        assert!(one(bill(&numero, 1, 9999.0)).await.starts_with(&format!("{line}.montant bills 9999.00 on")));
        let miscoded = bill(&numero, 1, 1.0).with("/facture/lignes/0/codificationEcheance", "x");
        assert!(one(miscoded).await.starts_with(&format!("{line}.codificationEcheance")));
        assert!(
            one(bill("no-such-dossier", 1, 1.0)).await.starts_with("dossier.numeroInterne names no dossier")
        );

        let future = Sample::dossier()
            .with("/cerfa/contrat/dateDebutContrat", "2090-09-01")
            .with("/cerfa/contrat/dateFinContrat", "2091-08-31");
        let future = number_of(&cfa.deliver(&future).await);
        app.sim.engage(opco, &future, Default::default()).unwrap();
        assert!(
            one(bill(&future, 1, 1.0)).await.ends_with("is not open yet: it may be billed from 2090-09-01")
        );
        assert!(app.sim.invoices(opco).is_empty());
    }
}

#[tokio::test]
async fn a_lone_factures_dry_run_counts_what_is_billed_already_and_says_when_it_could_not_ask() {
    let app = App::start().await;
    let cfa = app.cfa();
    let numero = engaged_from_2021(&app, &cfa).await;
    let billed = cfa.deliver(&bill(&numero, 1, 2000.0)).await;
    let line = |amount: f64, dossier: &Value| {
        json!({
            "natureLigne": "PEDAGOGIE", "montant": amount, "numeroEcheance": 1,
            "numeroDossier": dossier, "numeroDeca": billed["numbers"]["numeroDeca"],
        })
    };
    let facture = |dossier: &Value| {
        let lines = json!([line(500.0, dossier), line(500.0, dossier)]);
        Sample::of(Kind::Facture).with("/lignes", lines).with("/montantTotal", 1000)
    };
    let too_much = warnings(&cfa, &facture(&billed["numbers"]["numeroExterne"])).await;
    assert_eq!(too_much, ["lignes[1].montant bills 1000.00 on instalment 1, which has 850.40 left"]);

    let externe = billed["numbers"]["numeroExterne"].as_str().unwrap();
    let mixed_up = format!(
        "lignes[0].numeroDossier names no dossier. It is another number of the dossier whose numeroExterne is {externe}."
    );
    assert_eq!(warnings(&cfa, &facture(&json!(numero))).await, [mixed_up]);

    app.sim.add_rule(Rule::reads().fail(500));
    let unasked = warnings(&cfa, &facture(&json!("another"))).await;
    assert!(unasked[0].starts_with("lignes[0].numeroDossier could not be checked"), "{unasked:?}");
}

#[tokio::test]
async fn a_dry_run_that_gives_up_on_a_slow_list_leaves_no_lock_behind() {
    let app = Setup::new().set_opcos("timeout", "1h").start().await;
    let cfa = app.cfa();
    let held = app.sim.add_rule(Rule::get("/v1/dossiers/etats").hold());
    let facture = Sample::of(Kind::Facture).with("/lignes/1/numeroDossier", "D-EXAMPLE-2");
    let warnings = warnings(&cfa, &facture).await;
    assert_eq!(warnings.iter().filter(|warning| warning.ends_with("did not answer in time.")).count(), 2);
    assert_eq!(app.sim.calls(is_record_read).len(), 2, "the second dossier is not asked for");
    app.sim.release(held);
    until("the lock to go", async || app.count("listings WHERE reader IS NOT NULL").await == 0).await;
}

/// A dossier whose instalments are all open, whatever today's date.
async fn engaged_from_2021(app: &App, cfa: &Cfa) -> String {
    let dossier = Sample::dossier()
        .with("/cerfa/contrat/dateDebutContrat", "2021-09-01")
        .with("/cerfa/contrat/dateFinContrat", "2022-08-31");
    let numero = number_of(&cfa.deliver(&dossier).await);
    app.sim.engage(cfa.opco, &numero, Default::default()).unwrap();
    numero
}
