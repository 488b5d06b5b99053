//! A corrected request takes over what a failed composite delivered.

use super::api::{assert_refused, both};
use super::*;

/// Returns the id of the job, once the OPCO has refused its facture.
async fn refused_at_its_facture(app: &App, cfa: &Cfa, composite: &Sample) -> String {
    app.sim.add_rule(Rule::post("/v1/factures").body_contains(&composite.marker).fail(400).times(1));
    let id = cfa.submit(composite).await;
    let job = cfa.failed(&id).await;
    assert_eq!(job["error"]["code"], "OPCO_REJECTED");
    assert_eq!(steps(&job, "status"), json!(["completed", "completed", "failed", "pending"]));
    id
}

#[tokio::test]
async fn it_sends_only_what_is_left_with_the_earlier_numbers() {
    let app = quick().start().await;
    both(async |api| {
        for opco in [OPCO, FULL_OPCO] {
            let (cfa, composite) = (app.cfa().at(opco), Sample::of(Kind::Composite));
            let failed = refused_at_its_facture(&app, &cfa, &composite).await;
            let writes = || app.sim.calls(|call| call.is_write() && call.api_key == cfa.key);
            let earlier = writes();

            let corrected = composite.with("/facture/dateEmission", "2026-10-06");
            let job = cfa.completed(&api.resume(&cfa, &failed, &corrected).await.unwrap()).await;
            assert_eq!(job["resumes"], failed);
            assert_eq!(job["result"]["numeroInterne"], earlier[0].created["numeroInterne"]);
            assert_eq!(steps(&job, "attempts"), json!([0, 0, 1, 1]));
            let [facture, certificat] = &writes()[earlier.len()..] else { panic!("{:?}", writes()) };
            assert!(facture.body.contains("2026-10-06"));
            assert_eq!(facture.json()["lignes"][0]["numeroDossier"], earlier[0].created["numeroExterne"]);
            assert_eq!(certificat.json()["objets"][0]["idObjet"], earlier[0].created["numeroInterne"]);
        }
    })
    .await;
}

#[tokio::test]
async fn it_is_refused_where_it_would_double_or_drop_something() {
    let app = quick().start().await;
    both(async |api| {
        let (cfa, composite) = (app.cfa(), Sample::of(Kind::Composite));
        let failed = refused_at_its_facture(&app, &cfa, &composite).await;
        let resume = async |id: &str| api.resume(&cfa, id, &composite).await;

        let changed = composite.clone().with("/dossier/cerfa/apprenti/prenom", "Anaïs");
        assert_refused(
            api.resume(&cfa, &failed, &changed).await,
            "VALIDATION_ERROR",
            "dossier: already reached",
        );
        assert_refused(api.resume(&app.cfa(), &failed, &composite).await, "NOT_FOUND", "names no job");
        assert_refused(
            api.resume(&cfa.at(FULL_OPCO), &failed, &composite).await,
            "VALIDATION_ERROR",
            "another OPCO",
        );
        assert_refused(resume("not-an-id").await, "VALIDATION_ERROR", "resumes");
        let in_doubt = unresolved(&app, &cfa, &Sample::of(Kind::Composite)).await;
        assert_refused(resume(&in_doubt).await, "CONFLICT", "resolve it first");

        let held = app.sim.add_rule(Rule::writes().api_key(&cfa.key).hold());
        let heir = resume(&failed).await.unwrap();
        assert_refused(resume(&failed).await, "CONFLICT", &heir);
        assert_refused(resume(&heir).await, "CONFLICT", "has not ended");
        app.sim.release(held);
        cfa.completed(&heir).await;
        assert_refused(resume(&heir).await, "CONFLICT", "is completed");
        assert_eq!(app.writes_of(&composite).iter().filter(|call| call.path == "/v1/dossiers").count(), 1);
    })
    .await;
}

#[tokio::test]
async fn repeated_with_its_idempotency_key_it_names_the_same_job() {
    let app = quick().start().await;
    let (cfa, composite) = (app.cfa(), Sample::of(Kind::Composite));
    let failed = refused_at_its_facture(&app, &cfa, &composite).await;
    let resume = || cfa.posting(&composite).query(&[("resumes", &failed)]).header("idempotency-key", "again");
    let heir = resume().reply().await.accepted();
    assert_eq!(resume().reply().await.expect(200)["jobId"], heir);
}
