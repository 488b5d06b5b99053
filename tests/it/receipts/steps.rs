//! A receipt lists no call that was not made, however a step was completed.

use super::*;

#[tokio::test]
async fn a_duplicate_has_no_call_and_names_the_job_that_has() {
    let app = App::start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let first = cfa.deliver(&dossier).await;
    let repeat = receipt(&cfa, cfa.deliver(&dossier).await["jobId"].as_str().unwrap()).await;
    assert_eq!((&repeat["calls"], &repeat["unlistedAttempts"]), (&json!([]), &json!(0)));
    assert_eq!(repeat["steps"][0]["duplicateOf"], first["jobId"]);
    assert_eq!(repeat["numbers"]["numeroInterne"], app.sim.writes()[0].created["numeroInterne"]);
}

#[tokio::test]
async fn a_call_whose_reply_was_lost_stays_unknown_and_its_step_has_the_number() {
    let app = quick().start().await;
    let (cfa, dossier, facture) = (app.cfa(), Sample::dossier(), Sample::of(Kind::Facture));
    app.sim.add_rule(Rule::writes().store_first().drop_connection().times(1));
    let looked_up = cfa.submit(&dossier).await;
    cfa.completed(&looked_up).await;
    let resolved = unresolved(&app, &cfa, &facture).await;
    let result =
        json!({ "numeroInterneFacture": app.writes_of(&facture)[0].created["numeroInterneFacture"] });
    let arrived = json!({ "resolution": "arrived", "result": result, "note": "Seen by Mme Tréhorel" });
    cfa.post(&format!("jobs/{resolved}/resolve")).json(&arrived).reply().await.expect(200);

    for (id, sample, name, actions) in [
        (looked_up, dossier, "numeroInterne", json!([])),
        (resolved, facture, "numeroInterneFacture", json!([["resolve-arrived", "tenant", null]])),
    ] {
        let (receipt, writes) = (receipt(&cfa, &id).await, app.writes_of(&sample));
        assert_digests(&receipt["calls"], &writes);
        assert_eq!(
            rows(&receipt["calls"], &["outcome", "httpStatus", "message"]),
            json!([["unknown", null, null]])
        );
        assert_eq!(receipt["calls"][0]["numbers"][name], Value::Null);
        assert_eq!(
            rows(&receipt["steps"], &["status", "recovered", "result"]),
            json!([["completed", true, null]])
        );
        assert_eq!(receipt["steps"][0]["numbers"][name], writes[0].created[name]);
        assert_eq!(rows(&receipt["actions"], &["type", "actor", "note"]), actions);
    }
}

#[tokio::test]
async fn a_resumed_composites_calls_are_split_between_its_two_receipts() {
    let app = quick().start().await;
    let (cfa, composite) = (app.cfa().at(V2_OPCO), Sample::composite(&[Kind::Convention, Kind::Facture]));
    app.sim.add_rule(Rule::post("/v1/factures").fail(400).times(1));
    let failed = cfa.submit(&composite).await;
    cfa.failed(&failed).await;
    let heir = cfa.posting(&composite).query(&[("resumes", &failed)]).reply().await.accepted();
    cfa.completed(&heir).await;

    let (first, second, writes) =
        (receipt(&cfa, &failed).await, receipt(&cfa, &heir).await, app.sim.writes());
    // The convention travelled in the dossier's call.
    assert_eq!(
        rows(&first["calls"], &["step", "outcome"]),
        json!([["dossier", "accepted"], ["facture", "refused"]])
    );
    assert_eq!((&first["status"], &first["errorCode"]), (&json!("failed"), &json!("OPCO_REJECTED")));
    assert_digests(&first["calls"], &writes[..2]);
    assert_digests(&second["calls"], &writes[2..]);
    assert_eq!(rows(&first["steps"], &["resumed", "attempts"]), json!([[false, 1], [false, 0], [false, 1]]));
    assert_eq!(rows(&second["steps"], &["resumed", "attempts"]), json!([[true, 0], [true, 0], [false, 1]]));
    assert_eq!(second["resumes"], failed);
}
