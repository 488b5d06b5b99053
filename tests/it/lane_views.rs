//! What holds a lane, as the console's data, `opco-relay lanes` and the metrics show it.

use tokio::process::Command;

use crate::support::*;

async fn admin_get(app: &App, path: &str) -> Value {
    let url = format!("{}{path}", app.replicas[0].url("admin"));
    http().get(url).bearer_auth(ADMIN_TOKEN).reply().await.expect(200)
}

async fn console_lane(app: &App, test: impl Fn(&Value) -> bool) -> Value {
    eventually("the lane", async || Some(admin_get(app, "/api/lanes").await[0].take()).filter(&test)).await
}

async fn lanes_command(app: &App, flags: &[&str]) -> String {
    let mut command = Command::new(BINARY);
    command.arg("lanes").args(flags).env_clear().env("OPCO_RELAY_ADMIN_TOKEN", ADMIN_TOKEN);
    let output = command.env("OPCO_RELAY_ADMIN_URL", app.replicas[0].url("admin")).output();
    String::from_utf8(in_time("lanes", output).await.unwrap().stdout).unwrap()
}

async fn lanes_json(app: &App) -> Value {
    serde_json::from_str(&lanes_command(app, &["--json"]).await).unwrap()
}

/// `labels` are those after `opco`.
async fn gauge(app: &App, name: &str, labels: &str) -> f64 {
    let (start, metrics) =
        (format!(r#"opco_relay_{name}{{opco="{OPCO}"{labels}}} "#), admin_get(app, "/metrics").await);
    metrics.as_str().unwrap().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).unwrap()
}

#[tokio::test]
async fn a_lane_shows_since_when_it_is_down() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |settings| settings.outage = true);
    let id = cfa.submit(&Sample::dossier()).await;
    let since = console_lane(&app, |lane| lane["downSince"].is_string()).await["downSince"].take();
    until("the outage to last", async || gauge(&app, "lane_down_seconds", "").await > 1.0).await;
    assert_eq!(lanes_json(&app).await["downSince"], since);
    let words = format!("down since {} UTC", since.as_str().unwrap()[..19].replace('T', " "));
    assert!(lanes_command(&app, &[]).await.contains(&words));

    app.sim.configure(OPCO, |settings| settings.outage = false);
    cfa.completed(&id).await;
    console_lane(&app, |lane| lane["downSince"].is_null()).await;
    assert_eq!(gauge(&app, "lane_down_seconds", "").await, 0.0);
}

#[tokio::test]
async fn a_lane_shows_the_routes_that_are_down() {
    let app = App::start().await;
    app.sim.add_rule(Rule::post("/v1/dossiers").fail(503));
    for _ in 0..5 {
        app.cfa().submit(&Sample::dossier()).await;
    }
    let lane = console_lane(&app, |lane| lane["downRoutes"] == json!(["/v1/dossiers"])).await;
    assert!(lane["pause"].is_null());
    assert_eq!(lanes_json(&app).await["downRoutes"], lane["downRoutes"]);
    assert!(lanes_command(&app, &[]).await.contains("running; /v1/dossiers is down"));
    assert_eq!(gauge(&app, "lane_route_down", r#",route="/v1/dossiers""#).await, 1.0);
    assert_eq!(gauge(&app, "lane_route_down", r#",route="/v1/factures""#).await, 0.0);
}

#[tokio::test]
async fn a_lane_counts_the_jobs_of_tenants_that_are_held() {
    let app = App::start().await;
    let (expired, hasty) = (app.cfa(), app.cfa());
    expired.deliver(&Sample::dossier()).await;
    app.sim.configure(OPCO, |settings| settings.refused_keys.push(expired.key.clone()));
    app.sim.add_rule(Rule::writes().api_key(&hasty.key).fail(429).header("retry-after", "600"));
    for cfa in [&expired, &expired, &hasty] {
        let id = cfa.submit(&Sample::dossier()).await;
        cfa.wait_for(&id, |job| job["wait"].is_object()).await;
    }

    let has_counts = |lane: &Value| lane["waitingForApiKey"] == 2 && lane["waitingThrottled"] == 1;
    console_lane(&app, has_counts).await;
    assert!(has_counts(&lanes_json(&app).await));
    assert!(lanes_command(&app, &[]).await.contains("2 held by a refused API key; 1 throttled"));
    assert_eq!(gauge(&app, "lane_held_jobs", r#",reason="api-key""#).await, 2.0);
    assert_eq!(gauge(&app, "lane_held_jobs", r#",reason="throttled""#).await, 1.0);
}
