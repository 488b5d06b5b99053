//! While the OPCO is up, a failure is the job's own: it spends attempts, and holds up no other job.

use super::*;

#[tokio::test]
async fn a_job_that_fails_while_the_opco_is_up_gets_three_attempts() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    let cases = [(Kind::Dossier, 503), (Kind::Facture, 408), (Kind::Convention, 500)];
    join_all(cases.map(async |(kind, status)| {
        let sample = Sample::of(kind);
        app.sim.add_rule(Rule::writes().body_contains(&sample.marker).fail(status));
        let job = cfa.failed(&cfa.submit(&sample).await).await;
        assert_eq!(
            (&job["error"]["code"], &job["attempts"]),
            (&json!("OPCO_UNAVAILABLE"), &json!(3)),
            "{job}"
        );
        assert_eq!(app.writes_of(&sample).len(), 3);
    }))
    .await;
    let lane = lane(&app, OPCO).await;
    assert_eq!((lane.pause, lane.down_routes.len()), (None, 0));
}

#[tokio::test]
async fn the_apis_own_refusal_fails_a_job_at_once_even_if_its_key_has_worked() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    for (status, code) in
        [(400, "OPCO_REJECTED"), (403, "OPCO_FORBIDDEN"), (404, "OPCO_NOT_FOUND"), (422, "OPCO_REJECTED")]
    {
        let dossier = Sample::dossier();
        app.sim.add_rule(Rule::writes().body_contains(&dossier.marker).fail(status));
        assert_eq!(cfa.failed(&cfa.submit(&dossier).await).await["error"]["code"], code);
        assert_eq!(app.writes_of(&dossier).len(), 1, "{status}");
    }
    cfa.deliver(&Sample::dossier()).await;
}

#[tokio::test]
async fn a_408_is_retried() {
    let app = App::start().await;
    app.sim.add_rule(Rule::writes().times(1).fail(408));
    assert_eq!(app.cfa().deliver(&Sample::of(Kind::Facture)).await["attempts"], 2);
    assert_eq!(app.sim.invoices(OPCO).len(), 1);
}

#[tokio::test]
async fn a_proxys_413_spends_attempts_and_holds_up_no_other_job() {
    let app = App::start().await;
    let (cfa, other) = (app.cfa(), app.cfa());
    let page = Rule::writes().api_key(&cfa.key).answer(413, "<h1>413 Request Entity Too Large</h1>");
    app.sim.add_rule(page.header("content-type", "text/html"));
    // Enough jobs to hold the route, if their failures counted against it.
    let ids = submit_many(&cfa, Kind::Document, 6).await;
    for round in 1..=3 {
        app.wait_for_calls(round * ids.len(), |call| call.status() == Some(413)).await;
        let lane = lane(&app, OPCO).await;
        assert_eq!((lane.pause, lane.down_routes.len()), (None, 0));
        assert_eq!(other.deliver(&Sample::of(Kind::Document)).await["attempts"], 1);
    }
    for id in &ids {
        let job = cfa.failed(id).await;
        assert_eq!(job["attempts"], 3);
        assert!(job["error"]["message"].as_str().unwrap().contains("413"), "{job}");
    }
}
