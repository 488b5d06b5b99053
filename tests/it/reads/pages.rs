//! The later pages of a list.

use super::*;

#[tokio::test]
async fn later_pages_list_nothing_again_and_neither_skip_nor_repeat() {
    let app = setup().replicas(2).start().await;
    for opco in BOTH {
        let cfa = app.cfa().at(opco);
        let (held, elsewhere) = (seed(&app, &cfa, 150), cfa.via(&app.replicas[1]));
        let first = read(&cfa, "dossiers?pageSize=60").await;

        // An older dossier moves every row of the OPCO's list, and another caller lists it anew.
        let cerfa = &Sample::dossier().body["cerfa"];
        let older = app.sim.add_past_dossier(opco, &cfa.key, cerfa, "ENGAGE", DAY).unwrap().numero_interne;
        read_afresh(&elsewhere, "dossiers").await.expect(200);
        let cost = reads_by(&app, &cfa);

        let path = format!("dossiers?pageSize=500&pageToken={}", text(&first["nextPageToken"]));
        let rest = read_afresh(&elsewhere, &path).await.expect(200);
        let listed = [&first, &rest].map(|page| page["dossiers"].as_array().unwrap().clone()).concat();
        assert_eq!(numbers(&listed), [held, vec![older]].concat());
        assert_eq!((&rest["nextPageToken"], reads_by(&app, &cfa)), (&Value::Null, cost));
    }
}

#[tokio::test]
async fn a_stream_that_breaks_goes_on_from_its_last_token() {
    let app = setup().start().await;
    let cfa = app.cfa().at(V2);
    let held = seed(&app, &cfa, 100);
    app.sim.add_rule(Rule::get(WHOLE_DOSSIERS).times(2));
    app.sim.add_rule(Rule::get(WHOLE_DOSSIERS).fail(500).times(1));
    let view = proto::DossierView::Full.into();
    let mut request = proto::StreamDossiersRequest { opco_id: V2.into(), view, ..Default::default() };

    let mut streamed = Vec::new();
    for (ending, count) in [(Some(tonic::Code::Unavailable), 60), (None, 100)] {
        let mut pages = client(&cfa).stream_dossiers(request.clone()).await.unwrap().into_inner();
        let end = loop {
            let page = match in_time("a page", pages.message()).await {
                Ok(Some(page)) => page,
                end => break end.err(),
            };
            assert!(page.total_size == 100 && page.dossiers.iter().all(|dossier| dossier.json.is_some()));
            streamed.extend(page.dossiers.into_iter().map(|dossier| dossier.numero_interne));
            request.page_token = page.next_page_token;
        };
        assert_eq!((end.map(|status| status.code()), streamed.len()), (ending, count));
    }
    assert_eq!((streamed, app.sim.read_counts(V2)[V2_STATES]), (held, 1));
}

#[tokio::test]
async fn a_page_of_large_dossiers_fits_a_grpc_client() {
    let app = App::start().await;
    let cfa = app.cfa();
    let held = seed(&app, &cfa, 120);
    for number in &held {
        app.sim.change_dossier(OPCO, number, json!({ "cerfa": { "annexe": "x".repeat(40_000) } })).unwrap();
    }
    let view = proto::DossierView::Full.into();
    let request =
        proto::ListDossiersRequest { opco_id: OPCO.into(), view, page_size: 500, ..Default::default() };
    let first = client(&cfa).list_dossiers(request.clone()).await.unwrap().into_inner();
    let request = proto::ListDossiersRequest { page_token: first.next_page_token, ..request };
    let second = client(&cfa).list_dossiers(request).await.unwrap().into_inner();
    let listed = first.dossiers.into_iter().chain(second.dossiers).map(|dossier| dossier.numero_interne);
    assert_eq!((Vec::from_iter(listed), &*second.next_page_token), (held, ""));
}
