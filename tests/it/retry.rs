//! What each answer of an OPCO does to a job.

use std::assert_matches;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;

use crate::support::*;

/// In seconds.
fn gaps(calls: &[Arc<Call>]) -> Vec<f64> {
    calls.array_windows().map(|[first, next]| (next.time - first.time).as_seconds_f64()).collect()
}

fn statuses(calls: &[Arc<Call>]) -> Vec<u16> {
    calls.iter().filter_map(|call| call.status()).collect()
}

#[tokio::test]
async fn a_lasting_503_gets_three_calls_one_and_two_seconds_apart() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().fail(503));
    let job = cfa.failed(&cfa.submit(&Sample::dossier()).await).await;

    assert_eq!((&job["error"]["code"], &job["attempts"]), (&json!("OPCO_UNAVAILABLE"), &json!(3)));
    let gaps = gaps(&app.sim.writes());
    assert_matches!(gaps[..], [1.0..10.0, 2.0..10.0]);
}

#[tokio::test]
async fn a_passing_fault_is_retried_with_the_same_file() {
    let app = App::start().await;
    let cfa = app.cfa();
    for fault in [Rule::writes().fail(429), Rule::writes().fail(500), Rule::writes().drop_connection()] {
        let convention = Sample::of(Kind::Convention);
        app.sim.add_rule(fault.times(1));
        assert_eq!(cfa.deliver(&convention).await["attempts"], 2);
        let [first, second] = &app.writes_of(&convention)[..] else { panic!("not two calls") };
        assert_eq!((&first.body, &first.file), (&second.body, &second.file));
    }
}

#[tokio::test]
async fn a_refusal_gets_one_call() {
    let app = App::start().await;
    let cfa = app.cfa();
    for (status, code) in [
        (400, "OPCO_REJECTED"),
        (403, "OPCO_FORBIDDEN"),
        (404, "OPCO_NOT_FOUND"),
        (409, "OPCO_REJECTED"),
        (422, "OPCO_REJECTED"),
    ] {
        let dossier = Sample::dossier();
        app.sim.add_rule(Rule::writes().times(1).fail(status));
        let job = cfa.failed(&cfa.submit(&dossier).await).await;
        assert_eq!(job["error"]["code"], code);
        assert!(job["error"].to_string().contains(&format!("simulated error {status}")), "{job}");
        assert_eq!(statuses(&app.writes_of(&dossier)), [status]);
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_may_mean_that_the_call_arrived() {
    let app = App::start().await;
    let cfa = app.cfa();
    let elsewhere = format!("{}/v1/factures", app.sim.base_url("akto"));
    app.sim.add_rule(Rule::writes().opco(OPCO).answer(307, "").header("location", &elsewhere));
    let job = cfa.failed(&cfa.submit(&Sample::of(Kind::Facture)).await).await;
    assert_eq!((&job["error"]["code"], &job["attempts"]), (&json!("OUTCOME_UNKNOWN"), &json!(1)));
    assert!(app.sim.calls(|call| call.opco == "akto").is_empty());
}

#[tokio::test]
async fn a_401_renews_the_token_once_for_all_and_costs_no_attempt() {
    let app = App::start().await;
    let cfa = app.cfa();
    cfa.deliver(&Sample::dossier()).await;
    let held = app.sim.add_rule(Rule::writes().hold());
    let samples = [(); 8].map(|()| Sample::dossier());
    let ids = join_all(samples.iter().map(|sample| cfa.submit(sample))).await;
    app.wait_for_writes(9).await;
    app.sim.revoke_tokens(OPCO);
    app.sim.release(held);

    for (id, sample) in ids.iter().zip(&samples) {
        assert_eq!(cfa.completed(id).await["attempts"], 1);
        assert_eq!(statuses(&app.writes_of(sample)), [401, 200]);
    }
    assert_eq!(app.sim.calls(Call::is_token_request).len(), 2);
}

#[tokio::test]
async fn a_second_401_counts_as_a_403() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().fail(401));
    let job = cfa.failed(&cfa.submit(&Sample::dossier()).await).await;
    assert_eq!(job["error"]["code"], "OPCO_FORBIDDEN");
    assert_eq!(statuses(&app.sim.writes()), [401, 401]);
}

#[tokio::test]
async fn retry_after_is_honoured_as_seconds_and_as_a_date_on_the_opcos_clock() {
    // An OPCO each, so that one wait does not cause another.
    let app = Setup::new().opcos(["akto", "atlas", "ocapiat", "opco-ep"]).start().await;
    let behind = SystemTime::now() - Duration::from_secs(7200);
    let [now, later] = [behind, behind + Duration::from_secs(3)].map(httpdate::fmt_http_date);
    let cases = [
        ("akto", 429, "3", 3.0),
        ("atlas", 503, "3", 3.0),
        ("ocapiat", 503, &later, 3.0),
        (OPCO, 503, "soon", 1.0),
    ];
    join_all(cases.map(async |(opco, status, retry_after, at_least)| {
        let refusal = Rule::writes().opco(opco).times(1).fail(status);
        app.sim.add_rule(refusal.header("retry-after", retry_after).header("date", &now));
        let dossier = Sample::dossier();
        app.cfa().at(opco).deliver(&dossier).await;
        let gaps = gaps(&app.writes_of(&dossier));
        assert_matches!(gaps[..], [gap] if gap >= at_least, "{status} {retry_after}: {gaps:?}");
    }))
    .await;
}
