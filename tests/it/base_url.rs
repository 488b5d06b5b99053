//! The read that `opco-relay check` makes at each OPCO.

use opco_relay::devstack::free_port;

use crate::support::*;

const PAGE: &str = "<html><body>Bienvenue</body></html>";

/// Whether the OPCO passes, and what is said of it.
async fn check(app: &App, change: impl FnOnce(Setup) -> Setup) -> (bool, String) {
    let (status, output) = app.run(&["check", "--json"], change).await;
    let report: Value = serde_json::from_str(&output).unwrap();
    let finding = report["checks"].as_array().unwrap().last().unwrap();
    assert_eq!(finding["ok"], status.success(), "{output}");
    (status.success(), finding["detail"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_wrong_base_url_is_named() {
    let app = Setup::new().replicas(0).start().await;
    for (rule, words) in [
        (Rule::reads().fail(404), "/v1/dossiers/etats answered 404"),
        (Rule::reads().answer(404, PAGE), "404 with a page"),
        (Rule::reads().answer(404, ""), "answered 404"),
        (Rule::reads().answer(200, PAGE), "200 with a page"),
        (Rule::reads().answer(302, "").header("location", "/login"), "302, a redirect"),
        (Rule::reads().fail(503), "the OPCO is down"),
    ] {
        let rule = app.sim.add_rule(rule);
        let (passes, detail) = check(&app, |setup| setup).await;
        let named = format!("base_url {} is wrong", app.sim.base_url(OPCO));
        assert!(!passes && detail.contains(&named) && detail.contains(words), "{detail}");
        app.sim.release(rule);
    }

    let closed = format!("http://127.0.0.1:{}", free_port().unwrap());
    let (passes, detail) = check(&app, |setup| setup.set_opcos("base_url", &closed)).await;
    assert!(!passes && detail.contains(&closed) && detail.contains("no connection"), "{detail}");
}

#[tokio::test]
async fn an_opco_that_lacks_a_status_or_wants_a_key_passes() {
    let app = Setup::new().replicas(0).start().await;
    for (rule, words) in [
        (Rule::reads(), "/v1/status answered 403"),
        (Rule::reads().answer(401, ""), "/v1/status answered 401"),
        (Rule::get("/v1/status").answer(200, "Healthy"), "/v1/status answered 200"),
        (Rule::get("/v1/status").fail(404), "/v1/dossiers/etats answered 403"),
        (Rule::get("/v1/status").answer(404, PAGE), "/v1/dossiers/etats answered 403"),
    ] {
        let rule = app.sim.add_rule(rule);
        let (passes, detail) = check(&app, |setup| setup).await;
        assert!(passes && detail.contains(words), "{detail}");
        app.sim.release(rule);
    }
    assert!(app.sim.calls(|call| call.is_write() || call.headers.contains_key("x-api-key")).is_empty());

    app.sim.add_rule(Rule::reads().fail(404));
    let (passes, detail) = check(&app, |setup| setup.set_opcos("reads", ["status"])).await;
    assert!(passes && detail.contains("not checked"), "{detail}");
}
