//! Look-ups and DECA polls whose reads fail.

use super::*;
use crate::support::proto::{ListLanesRequest, WaitReason};

/// Returns the id of a job whose paperwork the OPCO stores without a reply.
async fn submit_and_lose_the_reply(app: &App, cfa: &Cfa, sample: &Sample) -> String {
    app.sim.add_rule(Rule::writes().body_contains(&sample.marker).store_first().drop_connection());
    cfa.submit(sample).await
}

async fn assert_recovered(cfa: &Cfa, id: &str) {
    assert_eq!(steps(&cfa.completed(id).await, "recovered"), json!([true]));
}

#[tokio::test]
async fn a_listing_that_fails_carries_on_from_the_page_that_failed() {
    let app = quick().start().await;
    app.sim.configure(FULL_OPCO, |opco| opco.page_size = 2);
    for (kind, path) in [(Kind::Dossier, "/v2/dossiers/etats"), (Kind::Facture, "/v2/factures/etats")] {
        let (cfa, sample) = (app.cfa().at(FULL_OPCO), Sample::of(kind));
        app.sim.seed_dossiers(FULL_OPCO, &cfa.key, 7);
        app.sim.seed_invoices(FULL_OPCO, &cfa.key, 7);
        app.sim.add_rule(Rule::get(path).times(2));
        app.sim.add_rule(Rule::get(path).times(1).fail(503));
        assert_recovered(&cfa, &submit_and_lose_the_reply(&app, &cfa, &sample).await).await;

        let reads = app.sim.calls(|call| call.path == path);
        let pages = Vec::from_iter(reads.iter().map(|call| &call.query["numeroPage"]));
        assert_eq!(pages, ["1", "2", "3", "3", "4"], "{kind:?}");
        assert_eq!(app.writes_of(&sample).len(), 1);
    }
}

#[tokio::test]
async fn look_ups_whose_fresh_token_is_refused_pause_the_lane_and_fail_no_job() {
    const ATTEMPTS: usize = 2;
    let app = quick().set("jobs.attempts", ATTEMPTS).start().await;
    app.keep_status_up();
    let first_reads = app.sim.add_rule(Rule::reads().hold().fail(401));
    let later_reads = app.sim.add_rule(Rule::reads().fail(401));
    let mut jobs = Vec::new();
    for cfa in [app.cfa(), app.cfa()] {
        jobs.push((submit_and_lose_the_reply(&app, &cfa, &Sample::dossier()).await, cfa));
    }
    // It takes two tenants to show that the token is at fault, so both are refused together.
    app.wait_for_calls(2, is_record_read).await;
    app.sim.release(first_reads);

    for (id, cfa) in &jobs {
        // A look-up makes two reads, the second with a fresh token.
        let reads = || app.sim.calls(|call| is_record_read(call) && call.api_key == cfa.key).len();
        cfa.wait_for(id, |_| reads() > 2 * ATTEMPTS).await;
    }
    let lanes = AdminServiceClient::new(app.replicas[0].admin()).list_lanes(ListLanesRequest {}).await;
    let lane = lanes.unwrap().into_inner().lanes.into_iter().find(|lane| lane.opco_id == OPCO).unwrap();
    assert_eq!(lane.pause.map(|pause| pause.reason()), Some(WaitReason::Credentials));

    app.sim.release(later_reads);
    for (id, cfa) in &jobs {
        assert_recovered(cfa, id).await;
    }
    assert_eq!(app.sim.writes().len(), 2);
}

#[tokio::test]
async fn a_deca_poll_whose_fresh_token_is_refused_is_repeated() {
    let app = quick().set("jobs.deca_poll", "100ms").start().await;
    app.keep_status_up();
    let cfa = app.cfa();
    app.sim.configure(OPCO, |opco| opco.withhold_deca = true);
    let refusal = app.sim.add_rule(Rule::reads().fail(401));
    let id = cfa.submit(&Sample::composite(&[Kind::Facture])).await;
    // More polls than a step has attempts, at two reads each.
    cfa.wait_for(&id, |_| app.sim.calls(|call| call.status() == Some(401)).len() >= 8).await;

    app.sim.assign_deca_numbers(OPCO);
    app.sim.release(refusal);
    cfa.completed(&id).await;
    assert_eq!(app.sim.invoices(OPCO).len(), 1);
}

#[tokio::test]
async fn masking_spoils_no_look_up_when_the_tenants_key_is_also_in_the_dossier() {
    let app = quick().start().await;
    let dossier = Sample::dossier();
    let cfa = Cfa::new(&app.replicas[0], OPCO, &dossier.marker);
    assert_recovered(&cfa, &submit_and_lose_the_reply(&app, &cfa, &dossier).await).await;
    assert_eq!(app.sim.writes().len(), 1);
}
