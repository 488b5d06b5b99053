//! What a read of invoices shows.

use super::*;

#[tokio::test]
async fn an_invoice_shows_its_job_and_the_opcos_row() {
    let app = setup().start().await;
    let (cfa, facture) = (app.cfa().at(V2), Sample::of(Kind::Facture));
    app.sim.seed_invoices(V2, &cfa.key, 120);
    let job = cfa.deliver(&facture).await;
    let number = text(&job["result"]["numeroInterneFacture"]);
    let path = format!("factures?numero={}", text(&facture.body["numero"]).to_lowercase());

    let mut found = list(&cfa, &path).await;
    let row = found[0].as_object_mut().unwrap().remove("facture").unwrap();
    let expected = json!({
        "numeroInterneFacture": number,
        "numero": facture.body["numero"],
        "etat": "TRANSMIS",
        "montant": facture.body["montantTotal"],
        "jobId": job["jobId"],
        "reference": null,
    });
    assert_eq!(found, [expected]);
    assert_eq!(row["organismeFormation"]["iban"], facture.body["ibanEmetteur"]);

    app.sim.pay(V2, number).unwrap();
    let paid = read_afresh(&cfa, &path).await.expect(200)["factures"][0].take();
    assert_eq!(paid["etat"], "REGLE");
    assert!(paid["facture"]["referenceVirement"].is_string(), "{paid}");
}

#[tokio::test]
async fn invoices_are_paged_and_streamed_from_one_listing() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa().at(V2);
    let held = app.sim.seed_invoices(V2, &cfa.key, 250);
    let listed = all_pages(&[cfa.clone(), cfa.via(&app.replicas[1])], "factures?pageSize=40").await;
    assert_eq!(numbers(&listed), held);

    let request = proto::StreamFacturesRequest { opco_id: V2.into(), ..Default::default() };
    let (mut pages, mut streamed) =
        (client(&cfa).stream_factures(request).await.unwrap().into_inner(), Vec::new());
    while let Some(page) = in_time("a page", pages.message()).await.unwrap() {
        assert_eq!(page.total_size, 250);
        streamed.extend(page.factures.into_iter().map(|facture| facture.numero_interne_facture));
    }
    assert_eq!((streamed, reads_by(&app, &cfa)), (held, 3));
}

#[tokio::test]
async fn a_dossiers_invoices_take_one_read_among_many() {
    let app = setup().start().await;
    let cfa = app.cfa().at(V2);
    app.sim.seed_invoices(V2, &cfa.key, 250);
    let dossiers = seed(&app, &cfa, 2);
    let bill = |dossier: &str| {
        let facture = json!({ "numero": "F-1", "lignes": [{ "numeroDossier": dossier, "montant": 10 }] });
        app.sim
            .add_past_invoice(V2, &cfa.key, &facture, "TRANSMIS", Duration::ZERO)
            .unwrap()
            .numero_interne_facture
    };
    let billed = [0, 1, 0, 0].map(|index| bill(&dossiers[index]));

    let found = list(&cfa, &format!("factures?numeroInterneDossier={}&pageSize=2", dossiers[0])).await;
    assert_eq!(numbers(&found), [&billed[0], &billed[2], &billed[3]]);
    assert_eq!(reads_by(&app, &cfa), 1);
}

#[tokio::test]
async fn an_opco_that_ignores_the_filter_adds_no_other_dossiers_invoice() {
    let app = setup().start().await;
    let row = |id, dossier| json!({ "numeroInterneFacture": id, "dossiers": [{ "numeroInterneDossier": dossier }] });
    let all = json!({ "total": 2, "factures": [row("F-1", "D-1"), row("F-2", "D-2")] });
    app.sim.add_rule(Rule::get("/v2/factures/etats").answer(200, all));
    assert_eq!(numbers(&list(&app.cfa().at(V2), "factures?numeroInterneDossier=D-2").await), ["F-2"]);
}
