//! A receipt outlives its job, for `register.retention`.

use super::*;

#[tokio::test]
async fn after_retention_a_receipts_digests_match_what_the_opco_got() {
    let mut app = quick().start().await;
    let (mut delivered, large) =
        (Vec::new(), [b"%PDF-1.4\n".to_vec(), vec![b' '; 3 << 20], b"%%EOF\n".into()].concat());
    for opco in [OPCO, V2_OPCO] {
        let samples = Kind::PLAIN.into_iter().chain([Kind::Composite]).map(Sample::of);
        for sample in samples.chain([Sample::of(Kind::Document).with_file(&large)]) {
            let cfa = app.cfa().at(opco);
            let id = submit_as(&cfa, &sample, "kept").await;
            cfa.completed(&id).await;
            delivered.push((receipt(&cfa, &id).await, cfa, id));
        }
    }
    let syncing = app.cfa();
    let sync = syncing.post("sync").reply().await.accepted();
    syncing.completed(&sync).await;
    app.expire_jobs().await;

    for (before, cfa, id) in &delivered {
        let path = format!("jobs/{id}/receipt");
        cfa.get(&format!("jobs/{id}")).reply().await.refused(404, "NOT_FOUND");
        let kept = receipt(cfa, id).await;
        assert_eq!(&kept, before);
        let writes = app.sim.calls(|call| call.is_write() && call.api_key == cfa.key);
        assert_digests(&kept["calls"], &writes);
        for (call, write) in kept["calls"].as_array().unwrap().iter().zip(&writes) {
            assert_eq!(call["httpStatus"], write.status().unwrap());
            for (name, number) in &write.created {
                assert_eq!(call["numbers"][name], *number, "{name} of {}", write.path);
            }
        }
        let request = proto::GetReceiptRequest { job_id: id.clone(), ..Default::default() };
        let by_grpc = cfa.grpc().get_receipt(request).await.unwrap().into_inner();
        assert_eq!(json!(opco_relay::view::ReceiptView::from(by_grpc)), kept);
        for stranger in [app.cfa().at(cfa.opco), cfa.at(if cfa.opco == OPCO { V2_OPCO } else { OPCO })] {
            stranger.get(&path).reply().await.refused(404, "NOT_FOUND");
        }
    }
    syncing.get(&format!("jobs/{sync}/receipt")).reply().await.refused(404, "NOT_FOUND");

    app.add_replica_with(|setup| setup.set("register.retention", "1s")).await;
    until("the receipts to expire", async || app.count("receipts").await == 0).await;
}

#[tokio::test]
async fn invoices_that_share_an_idempotency_key_over_the_years_each_keep_their_receipt() {
    let mut app = App::start().await;
    let (cfa, factures) = (app.cfa(), [(); 3].map(|()| Sample::of(Kind::Facture)));
    let mut id = String::new();
    for facture in &factures {
        if !id.is_empty() {
            app.expire_jobs().await;
        }
        id = cfa.posting(facture).header("idempotency-key", "invoice-1").reply().await.accepted();
        cfa.completed(&id).await;
    }

    let latest = receipt(&cfa, &id).await;
    let [second, first] = &latest["earlier"].as_array().unwrap()[..] else { panic!("{latest}") };
    for (receipt, facture) in [first, second, &latest].into_iter().zip(&factures) {
        assert_eq!(receipt["subject"]["facture"]["numero"], facture.marker);
        assert_digests(&receipt["calls"], &app.writes_of(facture));
    }
}

#[tokio::test]
async fn a_receipt_survives_a_new_sealing_key_and_a_new_api_key() {
    const NEW_KEY: &str = "YW5vdGhlciBzZWFsaW5nIGtleSBmb3IgdGhlIHRlc3Q=";
    let mut app = App::start().await;
    let (old, renewed) = (app.cfa(), app.cfa());
    // The new API key has been a tenant of its own, of which only a receipt is left.
    let id = renewed.submit(&Sample::dossier()).await;
    renewed.completed(&id).await;
    let before = receipt(&renewed, &id).await;
    old.deliver(&Sample::dossier()).await;
    app.expire_jobs().await;
    old.post("/tenant/key").json(&json!({ "newApiKey": renewed.key })).reply().await.expect(204);

    app.replicas[0].stop(Signal::SIGTERM).await;
    let both = format!("{NEW_KEY},{ENCRYPTION_KEY}");
    let (status, output) = app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &both)).await;
    assert!(status.success(), "{output}");
    let rekeyed = app.add_replica_with(|setup| setup.env(KEYS_VARIABLE, NEW_KEY)).await;
    assert_eq!(receipt(&renewed.via(&app.replicas[rekeyed]), &id).await, before);
}

#[tokio::test]
async fn a_damaged_job_does_not_hold_up_retention() {
    let mut app = App::start().await;
    let (cfa, mut ids) = (app.cfa(), Vec::new());
    for damage in ["ledger = ''", "outcome = ''", "pinned = true"] {
        let id = cfa.submit(&Sample::dossier()).await;
        cfa.completed(&id).await;
        app.sql(&format!("UPDATE jobs SET {damage} WHERE id = '{id}'")).await;
        ids.push(id);
    }
    app.expire_jobs().await;

    cfa.get(&format!("jobs/{}/receipt", ids[0])).reply().await.refused(404, "NOT_FOUND");
    let partial = receipt(&cfa, &ids[1]).await;
    assert_eq!((&partial["calls"], &partial["unlistedAttempts"]), (&json!([]), &json!(1)));
    assert_digests(&receipt(&cfa, &ids[2]).await["calls"], &app.sim.writes()[2..]);
}
