//! Tokens of type `DPoP` (RFC 9449).

use opco_relay::simulator::DpopMode;

use crate::support::*;

const AFDAS: &str = "afdas";
const NONCE_CHALLENGE: &str = r#"DPoP error="use_dpop_nonce""#;

async fn start(setup: Setup, mode: DpopMode) -> App {
    let app = setup.opcos([AFDAS]).start().await;
    app.sim.configure(AFDAS, |settings| settings.dpop_mode = mode);
    app
}

fn require_nonce(app: &App, nonce: &str) {
    app.sim.configure(AFDAS, |settings| settings.dpop_api_nonce = Some(nonce.into()));
}

/// The scheme of each call to the API, and whether it had a proof.
fn presentations(app: &App) -> Vec<(String, bool)> {
    let scheme = |call: &Call| call.header("authorization").split(' ').next().unwrap().to_owned();
    let calls = app.sim.calls(|call| !call.is_token_request());
    calls.iter().map(|call| (scheme(call), !call.header("dpop").is_empty())).collect()
}

fn refusals(app: &App) -> usize {
    app.sim.calls(|call| call.status() == Some(401)).len()
}

#[tokio::test]
async fn writes_and_reads_each_carry_a_proof_of_their_own() {
    let app = start(Setup::new(), DpopMode::Enforced).await;
    let cfa = app.cfa();
    cfa.deliver(&Sample::composite(&[Kind::Dossier, Kind::Convention])).await;
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await;

    assert!(!app.sim.calls(|call| !call.query.is_empty()).is_empty(), "a read had a query");
    assert!(presentations(&app).iter().all(|sent| *sent == ("DPoP".into(), true)));
    assert_eq!(refusals(&app), 0);
}

#[tokio::test]
async fn a_nonce_challenge_costs_no_attempt_and_no_token() {
    let app = start(Setup::new().set("jobs.attempts", 1), DpopMode::Enforced).await;
    app.sim.configure(AFDAS, |settings| settings.dpop_nonce = Some("of-the-token-server".into()));
    let cfa = app.cfa();
    for (round, kind) in Kind::PLAIN.into_iter().enumerate() {
        require_nonce(&app, &format!("nonce-{round}"));
        let sample = Sample::of(kind);
        assert_eq!(cfa.deliver(&sample).await["attempts"], 1);
        assert_eq!(app.writes_of(&sample).iter().filter(|call| call.status() == Some(200)).count(), 1);
        assert_eq!(refusals(&app), round + 1, "the nonce is kept once it is given");
    }
    assert!(app.sim.writes().iter().any(|call| call.status() == Some(401)), "a write was challenged");
    assert_eq!(app.sim.calls(Call::is_token_request).len(), 2);
}

#[tokio::test]
async fn a_nonce_that_comes_with_a_success_is_used_next() {
    let app = start(Setup::new(), DpopMode::Enforced).await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().times(1).header("DPoP-Nonce", "next"));
    cfa.deliver(&Sample::dossier()).await;
    require_nonce(&app, "next");
    cfa.deliver(&Sample::dossier()).await;
    assert_eq!(refusals(&app), 0);
}

#[tokio::test]
async fn endless_challenges_are_not_taken_for_a_refused_key() {
    for (challenge, calls, reason) in [
        (NONCE_CHALLENGE, Rule::writes(), "throttled"),
        (NONCE_CHALLENGE, Rule::any(), "outage"),
        (r#"DPoP error="invalid_dpop_proof""#, Rule::any(), "credentials"),
    ] {
        let app = start(Setup::new().set("jobs.attempts", 1), DpopMode::Enforced).await;
        let cfa = app.cfa();
        let rule = calls.answer(401, "").header("WWW-Authenticate", challenge).header("DPoP-Nonce", "n");
        let rule = app.sim.add_rule(rule);
        let id = cfa.submit(&Sample::dossier()).await;
        cfa.wait_for(&id, |job| job["wait"]["reason"] == reason).await;
        app.sim.release(rule);
        cfa.completed(&id).await;
        assert_eq!(app.sim.dossiers(AFDAS).len(), 1);
    }
}

#[tokio::test]
async fn a_revoked_token_is_replaced_by_another_bound_one() {
    let app = start(Setup::new(), DpopMode::Enforced).await;
    let cfa = app.cfa();
    cfa.deliver(&Sample::dossier()).await;
    app.sim.revoke_tokens(AFDAS);
    require_nonce(&app, "n");
    assert_eq!(cfa.deliver(&Sample::dossier()).await["attempts"], 1);
    assert_eq!(app.sim.calls(Call::is_token_request).len(), 2);
}

#[tokio::test]
async fn the_token_type_is_read_in_any_case() {
    let app = start(Setup::new(), DpopMode::Enforced).await;
    let token = json!({"access_token": "made-up-token", "token_type": "dpop"});
    app.sim.add_rule(Rule::post("/token").answer(200, token));
    app.run(&["check"], |setup| setup).await;
    assert_eq!(presentations(&app)[0], ("DPoP".into(), true));
}

#[tokio::test]
async fn bearer_is_used_where_the_token_server_or_the_operator_says_so() {
    for (always_bearer, mode) in [(false, DpopMode::Unbound), (true, DpopMode::Ignored)] {
        let app = start(Setup::new().set_opcos("always_bearer", always_bearer), mode).await;
        app.cfa().deliver(&Sample::dossier()).await;
        assert!(presentations(&app).iter().all(|sent| *sent == ("Bearer".into(), false)), "{mode:?}");
    }
}

#[tokio::test]
async fn an_api_that_asks_for_bearer_gets_it() {
    let app = start(Setup::new(), DpopMode::Ignored).await;
    let cfa = app.cfa();
    for _ in 0..2 {
        assert_eq!(cfa.deliver(&Sample::dossier()).await["attempts"], 1);
    }
    assert_eq!(refusals(&app), 1);
    assert_eq!(app.sim.calls(Call::is_token_request).len(), 1);
}

#[tokio::test]
async fn a_401_with_no_challenge_is_repeated_as_bearer() {
    for (refused, kind) in [(Rule::writes(), Kind::Facture), (Rule::reads(), Kind::Document)] {
        let app = start(Setup::new().set("jobs.attempts", 1), DpopMode::Unbound).await;
        // The simulator's own 401s have a challenge, so the rules play the whole of this API.
        let token = json!({ "access_token": "made-up-token", "token_type": "DPoP" });
        app.sim.add_rule(Rule::post("/token").answer(200, token));
        app.sim.add_rule(refused.times(1).answer(401, ""));
        app.sim.add_rule(Rule::reads().answer(200, json!({ "status": "healthy" })));
        app.sim.add_rule(Rule::writes().answer(200, json!({ "numeroInterneFacture": "F-1" })));
        for _ in 0..2 {
            assert_eq!(app.cfa().deliver(&Sample::of(kind)).await["attempts"], 1);
        }

        let calls = app.sim.calls(|call| !call.is_token_request());
        let refusal = calls.iter().position(|call| call.status() == Some(401)).unwrap();
        assert_eq!(calls[refusal + 1].path, calls[refusal].path);
        let mut sent = presentations(&app);
        assert!(sent.split_off(refusal + 1).iter().all(|sent| *sent == ("Bearer".into(), false)));
        assert!(sent.iter().all(|sent| *sent == ("DPoP".into(), true)));
        assert_eq!(app.sim.calls(Call::is_token_request).len(), 1);
    }
}

#[tokio::test]
async fn a_stray_401_does_not_leave_a_dpop_api_with_bearer() {
    let app = start(Setup::new().set("jobs.attempts", 1), DpopMode::Enforced).await;
    app.sim.add_rule(Rule::writes().times(1).answer(401, ""));
    for _ in 0..2 {
        assert_eq!(app.cfa().deliver(&Sample::dossier()).await["attempts"], 1);
    }
    let scheme = |call: &Call| call.header("authorization").split(' ').next().unwrap().to_owned();
    assert_eq!(
        Vec::from_iter(app.sim.writes().iter().map(|call| scheme(call))),
        ["DPoP", "Bearer", "DPoP", "DPoP"]
    );
    assert_eq!(app.sim.dossiers(AFDAS).len(), 2);
}

#[tokio::test]
async fn the_simulator_refuses_a_bound_token_that_goes_as_bearer() {
    let app = start(Setup::new().set_opcos("always_bearer", true), DpopMode::Enforced).await;
    let cfa = app.cfa();
    cfa.failed(&cfa.submit(&Sample::dossier()).await).await;
    assert!(refusals(&app) > 0 && app.sim.dossiers(AFDAS).is_empty());
}
