//! Cancelling, resolving, and how long a job is kept.

use std::time::Instant;

use super::api::{Api, assert_refused, both};
use super::*;

#[tokio::test]
async fn a_cancelled_job_is_never_sent_and_its_payload_is_gone() {
    let app = quick().set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    pause_lane(&app.replicas[0]).await;
    both(async |api| {
        let id = api.submit(&cfa, &Sample::of(Kind::Composite)).await;
        let subscriber = api.subscribe(&cfa, &id, None).await;
        assert_refused(api.cancel(&app.cfa(), &id).await, "NOT_FOUND", "");
        let job = api.cancel(&cfa, &id).await.unwrap();
        assert_eq!(job["status"], "cancelled");
        assert_eq!(api.cancel(&cfa, &id).await.unwrap(), job);
        assert_eq!(subscriber.rest().await.last(), Some(&job));
    })
    .await;
    assert_eq!(app.count("payloads").await, 0);
    resume_lane(&app.replicas[0]).await;
    cfa.deliver(&Sample::dossier()).await;
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn cancelled_jobs_do_not_use_up_the_rate_limit() {
    const CANCELLED: usize = 60;
    let app = quick().set_opcos("rate_per_second", 2).start().await;
    let cfa = app.cfa();
    pause_lane(&app.replicas[0]).await;
    for id in submit_dossiers(&cfa, CANCELLED).await {
        Api::Grpc.cancel(&cfa, &id).await.unwrap();
    }
    resume_lane(&app.replicas[0]).await;
    let started = Instant::now();
    cfa.deliver(&Sample::dossier()).await;
    assert!(started.elapsed() < Duration::from_secs(15), "it waited for the permits of calls never made");
}

#[tokio::test]
async fn a_call_that_is_out_in_doubt_or_done_cannot_be_cancelled() {
    let app = quick().start().await;
    app.keep_status_up();
    both(async |api| {
        let (cfa, dossier) = (app.cfa(), Sample::dossier());
        let call = app.sim.add_rule(Rule::writes().api_key(&cfa.key).store_first().hold().drop_connection());
        let listing = app.sim.add_rule(Rule::reads().api_key(&cfa.key).hold());
        let id = api.submit(&cfa, &dossier).await;
        sent(&app, &dossier, 1).await;
        assert_refused(api.cancel(&cfa, &id).await, "CONFLICT", "under way");
        app.sim.release(call);
        cfa.wait_for(&id, waits_for("lookup")).await;
        assert_refused(api.cancel(&cfa, &id).await, "CONFLICT", "may have reached");
        app.sim.release(listing);
        cfa.completed(&id).await;
        assert_refused(api.cancel(&cfa, &id).await, "CONFLICT", "already ended");
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_composite_shows_what_arrived_and_can_be_resumed() {
    let app = quick().start().await;
    app.sim.add_rule(Rule::post("/v1/factures").fail(503).header("retry-after", "600").times(2));
    let waiting = async |api: Api| {
        let (cfa, composite) = (app.cfa(), Sample::composite(&[Kind::Facture]));
        let id = api.submit(&cfa, &composite).await;
        cfa.wait_for(&id, waits_for("retry")).await;
        (api, cfa, composite, id)
    };
    for (api, cfa, composite, id) in [waiting(Api::Rest).await, waiting(Api::Grpc).await] {
        let job = api.cancel(&cfa, &id).await.unwrap();
        assert_eq!(steps(&job, "status"), json!(["completed", "cancelled"]));
        assert_eq!(steps(&job, "result")[0], json!(app.writes_of(&composite)[0].created));
        cfa.completed(&api.resume(&cfa, &id, &composite).await.unwrap()).await;
        assert_eq!(paths(&app, &composite), ["/v1/dossiers", "/v1/factures", "/v1/factures"]);
    }
}

#[tokio::test]
async fn resolved_as_arrived_a_composite_carries_on_with_the_number_given() {
    let app = quick().start().await;
    both(async |api| {
        let (cfa, composite) = (app.cfa(), Sample::composite(&[Kind::Facture, Kind::Certificat]));
        let id = unresolved(&app, &cfa, &composite).await;
        let number =
            json!({ "numeroInterneFacture": app.writes_of(&composite)[1].created["numeroInterneFacture"] });
        let resolve = async |how, result| api.resolve(&cfa, &id, how, result).await;

        assert_refused(resolve("arrived", Value::Null).await, "VALIDATION_ERROR", "numeroInterneFacture");
        assert_refused(resolve("arrived", json!([1])).await, "VALIDATION_ERROR", "JSON object");
        assert_refused(resolve("resend", number.clone()).await, "VALIDATION_ERROR", "only with arrived");
        assert_refused(resolve("maybe", Value::Null).await, "VALIDATION_ERROR", "resolution");
        assert_refused(api.resolve(&app.cfa(), &id, "resend", Value::Null).await, "NOT_FOUND", "");
        resolve("arrived", number.clone()).await.unwrap();

        let job = cfa.completed(&id).await;
        assert_eq!(steps(&job, "recovered"), json!([false, true, false]));
        assert_eq!((&steps(&job, "result")[1], &job["error"]), (&number, &Value::Null));
        let writes = app.sim.calls(|call| call.is_write() && call.api_key == cfa.key);
        assert_eq!(writes.len(), 3);
        assert_eq!(writes[2].json()["objets"][1]["idObjet"], number["numeroInterneFacture"]);
        assert_refused(resolve("resend", Value::Null).await, "CONFLICT", "OUTCOME_UNKNOWN");
    })
    .await;
}

#[tokio::test]
async fn resolved_as_resend_by_several_people_at_once_it_is_sent_once_more() {
    let app = quick().start().await;
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    let id = unresolved(&app, &cfa, &facture).await;
    let resends =
        [Api::Rest, Api::Grpc].repeat(4).into_iter().map(|api| api.resolve(&cfa, &id, "resend", Value::Null));
    assert_eq!(futures_util::future::join_all(resends).await.iter().flatten().count(), 1);
    cfa.completed(&id).await;
    let [first, second] = &app.sim.writes()[..] else { panic!("{:?}", app.sim.writes()) };
    assert_eq!((&first.body, &first.file), (&second.body, &second.file));
    assert_eq!(app.count("payloads").await, 0);
}

#[tokio::test]
async fn retention_spares_jobs_that_are_unresolved_or_still_waiting() {
    let app = quick().set("jobs.retention", "1s").start().await;
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    let in_doubt = unresolved(&app, &cfa, &facture).await;
    app.sim.add_rule(Rule::writes().fail(503).header("retry-after", "600").times(1));
    let waiting = cfa.submit(&Sample::dossier()).await;
    cfa.wait_for(&waiting, waits_for("retry")).await;
    let is_gone = async |id: &str| cfa.get(&format!("jobs/{id}")).reply().await.status == 404;

    let completed = cfa.submit(&Sample::dossier()).await;
    until("the completed job to go", async || is_gone(&completed).await).await;
    assert_eq!(app.count("jobs").await, 2);

    Api::Rest.resolve(&cfa, &in_doubt, "resend", Value::Null).await.unwrap();
    until("the resolved job to go", async || is_gone(&in_doubt).await).await;
    assert_eq!(app.writes_of(&facture).len(), 2);
    assert_eq!(cfa.job(&waiting).await["status"], "pending");
}
