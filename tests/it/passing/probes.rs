//! The reads that ask whether the OPCO is up are few, and never stop a sound OPCO.

use super::*;

#[tokio::test]
async fn a_busy_healthy_lane_makes_no_extra_read() {
    // At the default rate these jobs take longer than the 10 s after which a silent lane is quiet.
    let app = Setup::new().set_opcos("rate_per_second", ()).start().await;
    let cfa = served_cfa(&app, OPCO).await;
    let at_start = reads(&app).len();
    let ids = join_all([Kind::Dossier, Kind::Convention].map(|kind| submit_many(&cfa, kind, 60))).await;
    app.wait_for_writes(1 + 120).await;
    all_completed(&cfa, &ids.concat()).await;
    assert_eq!(reads(&app).len(), at_start);
}

#[tokio::test]
async fn twenty_jobs_on_a_quiet_lane_share_one_read() {
    let app = App::start().await;
    let cfa = app.cfa();
    let held = app.sim.add_rule(Rule::reads().hold());
    let ids = submit_many(&cfa, Kind::Dossier, 20).await;
    app.wait_for_calls(1, |call| call.method == "GET").await;
    assert!(app.sim.writes().is_empty());
    app.sim.release(held);
    all_completed(&cfa, &ids).await;
    assert_eq!(Vec::from_iter(reads(&app).iter().map(|call| &call.path)), ["/v1/status"]);
}

#[tokio::test]
async fn an_opco_whose_status_route_is_missing_or_broken_still_gets_its_writes() {
    let status = || Rule::get("/v1/status");
    let page = |code| status().answer(code, "<h1>Error</h1>").header("content-type", "text/html");
    let cases = [
        (OPCO, status().fail(404)),
        ("opco-2i", page(404)),
        ("akto", status().fail(500)),
        ("atlas", page(200)),
        ("constructys", status().drop_connection()),
        // This one has no dossiers to read instead.
        ("opco-sante", status().fail(404)),
    ];
    let app = Setup::new().opcos(cases.iter().map(|(opco, _)| *opco)).start().await;
    join_all(cases.map(async |(opco, rule)| {
        let rule = app.sim.add_rule(rule.opco(opco));
        assert_eq!(app.cfa().at(opco).deliver(&Sample::of(Kind::Facture)).await["attempts"], 1, "{opco}");
        assert!(!app.sim.calls(|call| call.rule == Some(rule)).is_empty(), "{opco}");
    }))
    .await;
}
