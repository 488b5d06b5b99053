//! What a read of dossiers shows.

use super::*;

#[tokio::test]
async fn a_list_shows_what_the_opco_holds_and_which_job_sent_it() {
    let app = setup().start().await;
    for opco in BOTH {
        let cfa = app.cfa().at(opco);
        let mut held = seed(&app, &cfa, 2);
        seed(&app, &app.cfa().at(opco), 1);
        let submit = cfa.posting(&Sample::dossier()).query(&[("reference", "contract-7")]);
        let id = submit.reply().await.accepted();
        held.push(text(&cfa.completed(&id).await["result"]["numeroInterne"]).to_owned());

        let reply = cfa.get("dossiers").reply().await;
        assert_eq!(reply.headers["cache-control"], "no-store");
        let page = reply.expect(200);
        assert_eq!((&page["totalSize"], &page["nextPageToken"]), (&json!(3), &Value::Null));
        let listed = page["dossiers"].as_array().unwrap();
        assert_eq!(listed.len(), 3);
        for dossier in app.sim.dossiers(opco).iter().filter(|dossier| dossier.api_key == cfa.key) {
            let is_ours = dossier.numero_interne == held[2];
            let expected = json!({
                "numeroInterne": dossier.numero_interne,
                "numeroExterne": dossier.numero_externe,
                "numeroDeca": dossier.numero_deca,
                "etat": "TRANSMIS",
                "jobId": is_ours.then_some(&id),
                "reference": is_ours.then_some("contract-7"),
            });
            assert!(listed.contains(&expected), "{expected} is not in {page}");
        }
        let ours = read(&cfa, &format!("dossiers/{}", held[2])).await;
        assert_eq!([&ours["jobId"], &ours["reference"]], [&*id, "contract-7"]);
    }
}

#[tokio::test]
async fn a_state_is_found_however_it_is_spelt_and_however_rare() {
    let app = App::start().await;
    let cfa = app.cfa();
    let held = seed(&app, &cfa, 1_100);
    set_state(&app, &cfa, &held[3], "RUTPURE");
    set_state(&app, &cfa, &held[1_090], "RUPTURE");
    let found = list(&cfa, "dossiers?etat=rupture&pageSize=1").await;
    assert_eq!(numbers(&found), [&held[3], &held[1_090]]);
    assert_eq!(found[0]["etat"], "RUTPURE");
    assert!(list(&cfa, "dossiers?etat=SOLDE&view=full").await.is_empty());
    assert_eq!(reads_by(&app, &cfa), 1);
}

#[tokio::test]
async fn a_dossier_that_was_never_read_is_found_by_each_of_its_numbers() {
    let app = setup().start().await;
    for (opco, which) in BOTH.into_iter().flat_map(|opco| [0, 1, 2].map(|which| (opco, which))) {
        let cfa = app.cfa().at(opco);
        let held = app.sim.engage(opco, &seed(&app, &cfa, 3)[1], Funding::default()).unwrap();
        let number = [&held.numero_interne, &held.numero_externe, held.numero_deca.as_ref().unwrap()][which];

        let dossier = read(&cfa, &format!("dossiers/{number}")).await;
        assert_eq!([&dossier["numeroInterne"], &dossier["etat"]], [&*held.numero_interne, "ENGAGE"]);
        assert_eq!(dossier["dossier"]["cerfa"]["numeroExterne"], held.numero_externe);
        assert_eq!(dossier["echeances"].as_array().unwrap().len(), 4);
        let second = &dossier["echeances"][1];
        assert_eq!((&second["numero"], &second["montantTotal"]), (&json!(2), &json!(2137.8)));
        assert_eq!([&second["codification"], &second["dateOuverture"]], ["2", "2027-03-01"]);
        // Any other number is tried as a numeroInterne, and then looked for in a listing.
        let cost = if which == 0 { 1 } else { 3 };
        assert_eq!(reads_by(&app, &cfa), cost);

        let path = format!("dossiers/{}", held.numero_externe.to_lowercase());
        assert_eq!(read_afresh(&cfa, &path).await.expect(200), dossier);
        assert_eq!(reads_by(&app, &cfa), cost + 1);
    }
}

#[tokio::test]
async fn a_shared_deca_number_gives_the_latest_dossier_that_was_not_refused() {
    let app = App::start().await;
    let cfa = app.cfa();
    let held = seed(&app, &cfa, 3);
    for number in &held {
        app.sim.change_dossier(OPCO, number, json!({ "numeroDeca": "044202609999001" })).unwrap();
    }
    app.sim.refuse(OPCO, &held[2], "Le NIR est inconnu.").unwrap();
    assert_eq!(read(&cfa, "dossiers/044202609999001").await["numeroInterne"], held[1]);
    assert_eq!(read(&cfa, &format!("dossiers/{}", held[2])).await["commentaireEtat"], "Le NIR est inconnu.");
}

#[tokio::test]
async fn amounts_and_ids_keep_their_digits_and_an_odd_field_spoils_no_other() {
    let app = App::start().await;
    let cfa = app.cfa();
    let held = r#"{"cerfa":{"numeroInterne":90071992547409931,"etat":"ENGAGE"},"Echeances":[
        {"numero":"1","codification":99,"dateOuverture":"2026-08-31T22:00:00+0000","dateDebut":null,
         "montantTotal":12345678901234567.10,"montantRegle":"1 200,50"},
        {"numero":"first","dateFin":"0001-01-01T00:00:00","montantTotal":"n/a","montantRegle":3000}]}"#;
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, format!("[{held}]")));

    let request =
        proto::GetDossierRequest { opco_id: OPCO.into(), numero: "90071992547409931".into(), no_cache: true };
    let dossier = client(&cfa).get_dossier(request).await.unwrap().into_inner().dossier.unwrap();
    assert_eq!((&*dossier.numero_interne, dossier.json()), ("90071992547409931", held));
    let first = proto::Echeance {
        numero: Some(1),
        codification: Some("99".into()),
        date_ouverture: Some("2026-09-01".into()),
        montant_total: Some("12345678901234567.10".into()),
        montant_regle: Some("1200.50".into()),
        ..Default::default()
    };
    assert_eq!(
        dossier.echeances,
        [first, proto::Echeance { montant_regle: Some("3000".into()), ..Default::default() }]
    );

    let json = cfa.get("dossiers/90071992547409931").send().await.unwrap().text().await.unwrap();
    assert!(
        json.contains(held) && json.contains(r#""montantTotal":12345678901234567.10,"montantRegle":1200.50"#),
        "{json}"
    );
}

#[tokio::test]
async fn a_number_reaches_the_opco_as_one_value_of_its_query() {
    let app = App::start().await;
    let cfa = app.cfa();
    cfa.get("dossiers/007%26numeroDeca=1%2F%23%20é").reply().await.refused(404, "NOT_FOUND");
    let asked = app.sim.calls(|call| call.path == "/v1/dossiers");
    assert_eq!(json!(asked[0].query), json!({ "numeroInterne": "007&numeroDeca=1/# é" }));
}

#[tokio::test]
async fn a_dossier_that_the_opco_refuses_hides_no_other() {
    let app = setup().start().await;
    for opco in BOTH {
        let cfa = app.cfa().at(opco);
        let held = seed(&app, &cfa, 31);
        // The second is alone in its read.
        let refused = [held[17].clone(), held[30].clone()];
        app.sim.configure(opco, |opco| opco.forbidden_dossiers = refused.to_vec());

        let listed = list(&cfa, "dossiers?view=full&pageSize=60").await;
        assert_eq!(numbers(&listed), held);
        let withheld = Vec::from_iter(listed.into_iter().filter(|dossier| dossier["dossier"].is_null()));
        assert_eq!(numbers(&withheld), refused);
        assert!(reads_by(&app, &cfa) <= 15, "{}", reads_by(&app, &cfa));
        cfa.get(&format!("dossiers/{}", held[17])).reply().await.refused(403, "OPCO_FORBIDDEN");
    }
}

#[tokio::test]
async fn a_route_that_refuses_every_dossier_is_an_error_after_a_few_reads() {
    let app = App::start().await;
    let cfa = app.cfa();
    seed(&app, &cfa, 60);
    app.sim.add_rule(Rule::get(WHOLE_DOSSIERS).fail(400));
    cfa.get("dossiers?view=full&pageSize=60").reply().await.refused(502, "OPCO_ERROR");
    assert_eq!(app.sim.read_counts(OPCO)[WHOLE_DOSSIERS], 16);
}

#[tokio::test]
async fn a_request_that_cannot_be_served_costs_no_read() {
    let app = Setup::new().opcos([OPCO, V2, "opco-sante"]).start().await;
    let cfa = app.cfa();
    let long = format!("dossiers/{}", "7".repeat(256));
    for (path, field) in [
        ("dossiers?pageSize=-1", "pageSize"),
        ("dossiers?view=whole", "view"),
        ("dossiers?pageToken=abc", "pageToken"),
        ("dossiers?state=ENGAGE", "query"),
        ("dossiers/%20", "numero"),
        ("dossiers/1%0A2", "numero"),
        (&long, "numero"),
        ("/akto/factures?numero=%00", "numero"),
    ] {
        let error = cfa.get(path).reply().await.refused(400, "VALIDATION_ERROR");
        assert_eq!(error["details"][0]["path"], field, "{path}");
    }
    for path in
        ["factures", "factures?numeroInterneDossier=1", "/opco-sante/dossiers", "/opco-sante/dossiers/1"]
    {
        cfa.get(path).reply().await.refused(501, "NOT_SUPPORTED");
    }
    cfa.get("/nowhere/dossiers").reply().await.refused(404, "UNKNOWN_OPCO");
    assert_eq!(reads_by(&app, &cfa), 0);
}
