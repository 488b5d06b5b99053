//! One route is broken while the OPCO's status is healthy.

use super::*;

const FACTURES: &str = "/v1/factures";
const CONVENTIONS: &str = "/v1/conventions";

async fn wait_until_held(app: &App, path: &str) {
    until("the route to be held", async || lane(app, OPCO).await.down_routes == [path]).await;
}

#[tokio::test]
async fn a_504_on_factures_costs_only_those_in_flight_and_a_rare_probe() {
    let app = Setup::new().set_opcos("concurrency", 4).start().await;
    let cfa = app.cfa();
    app.sim
        .configure(OPCO, |opco| opco.broken_route = Some(BrokenRoute { path: FACTURES.into(), status: 504 }));
    let ids = submit_many(&cfa, Kind::Facture, 30).await;
    wait_until_held(&app, FACTURES).await;
    for id in &ids {
        cfa.wait_for(id, |job| job["wait"]["reason"] == "outage" || job["status"] == "failed").await;
    }
    // The hold begins with the second failure, and by then the first one's slot may have been used again.
    let in_flight = app.sim.writes().len();
    assert!(in_flight <= 4 + 1, "{in_flight} factures met the broken route");

    let calls = app.wait_for_calls(in_flight + 1, |call| call.is_write() && call.status() == Some(504)).await;
    app.sim.configure(OPCO, |opco| opco.broken_route = None);
    let gap = calls[in_flight].time - calls[in_flight - 1].time;
    assert!(gap >= THREE_ATTEMPTS, "a probe came after {gap}");
    let ends = join_all(ids.iter().map(|id| cfa.ended(id))).await;
    let failures = Vec::from_iter(ends.iter().filter_map(|job| job["error"]["code"].as_str()));
    assert_eq!(failures, vec!["OUTCOME_UNKNOWN"; in_flight + 1]);
    assert_eq!(app.sim.invoices(OPCO).len(), 30 - failures.len());
}

#[tokio::test]
async fn a_success_on_another_route_does_not_end_a_hold() {
    let app = App::start().await;
    let cfa = app.cfa();
    let broken = app.sim.add_rule(Rule::post(CONVENTIONS).fail(503));
    let ids = submit_many(&cfa, Kind::Convention, 10).await;
    wait_until_held(&app, CONVENTIONS).await;
    all_wait_for(&cfa, &ids, "outage").await;

    let spent_at = Utc::now() + THREE_ATTEMPTS;
    let has_been_probed = async || {
        cfa.deliver(&Sample::of(Kind::Document)).await;
        let lane = lane(&app, OPCO).await;
        assert_eq!((lane.down_routes, lane.pause), (vec![CONVENTIONS.to_owned()], None));
        !app.sim.calls(|call| call.path == CONVENTIONS && call.time > spent_at).is_empty()
    };
    until("a late probe of the route", has_been_probed).await;

    app.sim.release(broken);
    all_completed(&cfa, &ids).await;
    assert!(lane(&app, OPCO).await.down_routes.is_empty());
}
