//! Metrics, log lines, and the pages that describe them.

use std::collections::BTreeSet;

use super::support::proto::PauseLaneRequest;
use super::support::proto::admin_service_client::AdminServiceClient;
use super::support::*;

const ALERTS: &str = include_str!("../../docs/alerts.yml");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

async fn scrape(app: &App) -> String {
    let reply = http().get(format!("{}/metrics", app.replicas[0].url("admin"))).reply().await;
    reply.expect(200).as_str().unwrap().to_owned()
}

/// `series` is a name less its prefix, with the labels as they are written.
async fn metric(app: &App, series: &str) -> Option<f64> {
    let start = format!("opco_relay_{series} ");
    scrape(app).await.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

async fn reaches(app: &App, series: &str, value: f64) {
    until(&format!("{series} to be {value}"), async || metric(app, series).await == Some(value)).await;
}

fn ended(state: &str, code: &str) -> String {
    format!(r#"jobs_ended_total{{opco="{OPCO}",state="{state}",code="{code}"}}"#)
}

fn of_lane(name: &str) -> String {
    format!(r#"{name}{{opco="{OPCO}"}}"#)
}

fn paused(reason: &str) -> String {
    format!(r#"lane_paused{{opco="{OPCO}",reason="{reason}"}}"#)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("opco_relay_"));
    names
        .map(|name| name.trim_end_matches("_bucket").trim_end_matches("_count").trim_end_matches("_sum"))
        .collect()
}

#[tokio::test]
async fn outcomes_are_counted_from_zero_and_logged_with_their_job() {
    let app = App::start().await;
    let cfa = app.cfa();
    let counters =
        [ended("completed", ""), ended("failed", "OPCO_REJECTED"), ended("failed", "OUTCOME_UNKNOWN")];
    for counter in &counters {
        assert_eq!(metric(&app, counter).await, Some(0.0), "{counter}");
    }

    app.sim.add_rule(Rule::writes().times(1).fail(503));
    let retried = cfa.submit(&Sample::dossier()).await;
    cfa.completed(&retried).await;
    app.sim.add_rule(Rule::writes().times(1).fail(400));
    let rejected = cfa.submit(&Sample::dossier()).await;
    cfa.failed(&rejected).await;
    app.sim.add_rule(Rule::writes().times(1).drop_connection());
    let in_doubt = cfa.submit(&Sample::of(Kind::Facture)).await;
    cfa.failed(&in_doubt).await;

    for counter in &counters {
        reaches(&app, counter, 1.0).await;
    }
    for outcome in ["accepted", "unavailable", "refused", "unknown"] {
        reaches(&app, &format!(r#"call_seconds_count{{opco="{OPCO}",outcome="{outcome}"}}"#), 1.0).await;
    }
    reaches(&app, &of_lane("unknown_outcomes"), 1.0).await;
    let resend = cfa.post(&format!("jobs/{in_doubt}/resolve")).json(&json!({ "resolution": "resend" }));
    resend.reply().await.expect(200);
    reaches(&app, &of_lane("unknown_outcomes"), 0.0).await;

    for (id, level, message) in [
        (&retried, "INFO", "call failed"),
        (&retried, "INFO", "job ended"),
        (&rejected, "WARN", "job failed"),
        (&in_doubt, "ERROR", "job needs a person"),
    ] {
        let is_it = |line: &Value| {
            line["job_id"] == **id
                && line["level"] == level
                && line["message"] == message
                && line["opco"] == OPCO
        };
        until(message, async || app.replicas[0].log_lines().iter().any(is_it)).await;
    }
    for line in app.logs().split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let event: Value = serde_json::from_str(line).unwrap();
        assert!(event["timestamp"].is_string() && event["level"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn gauges_follow_a_lane() {
    let app = Setup::new().set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().hold());
    for _ in 0..3 {
        cfa.submit(&Sample::dossier()).await;
    }
    reaches(&app, &of_lane("lane_calls_in_flight"), 1.0).await;
    reaches(&app, &of_lane("lane_waiting_jobs"), 2.0).await;
    let age = of_lane("lane_oldest_waiting_seconds");
    until("the oldest job to age", async || metric(&app, &age).await.unwrap() > 0.2).await;

    assert_eq!(metric(&app, &paused("paused")).await, Some(0.0));
    let mut admin = AdminServiceClient::new(app.replicas[0].admin());
    admin.pause_lane(PauseLaneRequest { opco_id: OPCO.into() }).await.unwrap();
    assert_eq!(metric(&app, &paused("paused")).await, Some(1.0));
    assert_eq!(metric(&app, &paused("outage")).await, Some(0.0));
}

#[tokio::test]
async fn an_outage_shows_as_a_paused_lane() {
    let app = App::start().await;
    app.sim.configure(OPCO, |opco| opco.outage = true);
    app.cfa().submit(&Sample::dossier()).await;
    reaches(&app, &paused("outage"), 1.0).await;
}

#[tokio::test]
async fn a_webhook_that_fails_shows_as_a_backlog() {
    let app = Setup::new().set("webhooks.allow_private_targets", true).start().await;
    let cfa = app.cfa();
    reaches(&app, "webhook_backlog", 0.0).await;
    // The simulator has no such route.
    let hook = json!({ "url": format!("{}/hook", app.sim.base_url(OPCO)), "events": ["job.completed"] });
    let hook = cfa.post("/webhooks").json(&hook).reply().await.expect(201);
    cfa.deliver(&Sample::dossier()).await;

    reaches(&app, "webhook_backlog", 1.0).await;
    let failed = r#"webhook_tries_total{outcome="failed"}"#;
    until("a failed try", async || metric(&app, failed).await.unwrap() >= 1.0).await;
    let path = format!("/webhooks/{}", hook["id"].as_str().unwrap());
    cfa.request(reqwest::Method::DELETE, &path).reply().await.expect(204);
    reaches(&app, "webhook_backlog", 0.0).await;
}

#[tokio::test]
async fn a_gauge_that_cannot_be_read_is_absent_and_not_stale() {
    let mut app = App::start().await;
    reaches(&app, &of_lane("lane_waiting_jobs"), 0.0).await;
    app.redis.stop().await.unwrap();

    reaches(&app, r#"store_up{store="redis"}"#, 0.0).await;
    reaches(&app, r#"store_up{store="postgres"}"#, 1.0).await;
    assert_eq!(metric(&app, &of_lane("lane_waiting_jobs")).await, None);
}

#[tokio::test]
async fn the_manual_and_the_alerts_name_the_metrics_that_exist() {
    let app = App::start().await;
    app.cfa().deliver(&Sample::dossier()).await;
    let scraped = scrape(&app).await;
    let exposed = metric_names(&scraped);

    assert_eq!(metric_names(MANUAL), exposed);
    let in_alerts = metric_names(ALERTS);
    assert!(!in_alerts.is_empty() && in_alerts.is_subset(&exposed), "{in_alerts:?}");
    for name in exposed {
        assert!(scraped.contains(&format!("# HELP {name} ")), "{name} has no help");
    }
}
