//! Where settings come from, how faulty ones are refused, and `opco-relay check`.

use std::collections::BTreeMap;
use std::path::Path;

use opco_relay::config::Config;
use opco_relay::devstack::Process;
use opco_relay::simulator::{CLIENT_ID, CLIENT_SECRET};

use super::*;

const EXAMPLE: &str = include_str!("../../../opco-relay.example.toml");
const SECRET: &str = "s3cret-that-stays-unsaid";

#[tokio::test]
async fn the_environment_alone_is_enough() {
    let mut app = Setup::new().replicas(0).start().await;
    let variables = [
        ("DATABASE_URL", app.database_url()),
        ("REDIS_URL", app.redis.url()),
        ("ENCRYPTION_KEYS", format!("{ENCRYPTION_KEY}\r\n")),
        ("GRPC_LISTEN", "127.0.0.1:0".into()),
        ("HTTP_LISTEN", "localhost:0".into()),
        ("ADMIN_LISTEN", "127.0.0.1:0".into()),
        ("ADMIN_TOKEN", ADMIN_TOKEN.into()),
        ("CALLER_TOKENS", format!("another-caller-token, {SECRET}")),
        ("JOBS__ATTEMPTS", "1".into()),
        ("JOBS__LEASE", String::new()),
        ("OPCOS__OPCO_EP__BASE_URL", app.sim.base_url(OPCO)),
        ("OPCOS__OPCO_EP__TOKEN_URL", app.sim.token_url(OPCO)),
        ("OPCOS__OPCO_EP__CLIENT_ID", CLIENT_ID.into()),
        ("OPCOS__OPCO_EP__CLIENT_SECRET", CLIENT_SECRET.into()),
        ("OPCOS__OPCO_EP__RATE_PER_SECOND", "2.5".into()),
        // Kubernetes sets these for a service named opco-relay.
        ("SERVICE_HOST", "127.0.0.1".into()),
        ("PORT_8080_TCP_PROTO", "tcp".into()),
    ];
    let process = Process::spawn(BINARY, &app.folder().join("relay.log"), Signal::SIGKILL, |command| {
        command
            .env_clear()
            .envs(variables.map(|(name, value)| (format!("OPCO_RELAY_{name}"), value)))
            .arg("serve")
    });
    app.replicas.push(Replica::ready(process.unwrap()).await);

    app.sim.add_rule(Rule::writes().fail(503));
    app.cfa().posting(&document()).reply().await.expect(401);
    app.cfa().posting(&document()).bearer_auth(SECRET).reply().await.accepted();
    until("the job to fail", async || app.count("jobs WHERE error_code IS NOT NULL").await == 1).await;
    assert_eq!(app.sim.writes().len(), 1);
    assert_eq!(lane(&app.replicas[0]).await.rate_limit, 2.5);
}

#[tokio::test]
async fn a_variable_overrides_the_file() {
    let setup = Setup::new().set_opcos("concurrency", 3).env("OPCO_RELAY_OPCOS__OPCO_EP__CONCURRENCY", "7");
    assert_eq!(lane(&setup.start().await.replicas[0]).await.concurrency_limit, 7);
}

/// Asserts that each change stops `serve`, with the given words and without [`SECRET`].
async fn expect_refusals<T>(
    cases: impl IntoIterator<Item = (T, &'static str)>,
    change: impl Fn(Setup, T) -> Setup,
) {
    let app = Setup::new().replicas(0).start().await;
    let mut faults = Vec::new();
    for (case, words) in cases {
        let mut process = app.spawn(&["serve"], |setup| change(setup, case));
        let started = process.logged(|line| line.contains(r#""ready""#)).await.is_ok();
        let output = process.output().unwrap();
        if started || !words.split(" … ").all(|word| output.contains(word)) || output.contains(SECRET) {
            faults.push(format!("expected {words:?}, got: {output}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn unknown_keys_and_bad_values_are_named() {
    let cases = [
        (("redis_uri", json!("redis://127.0.0.1")), "redis_uri … redis_url"),
        (("jobs.leese", json!("15s")), "leese … lease"),
        (("opcos.opco-ep.secret", json!(SECRET)), "secret … client_secret"),
        (("database_url", json!(null)), "missing … database_url"),
        (("opcos.opco-ep.token_url", json!(null)), "missing … token_url … opco-ep"),
        (("database_url", json!(format!("password={SECRET}"))), "database_url"),
        (("redis_url", json!(SECRET)), "redis_url"),
        (("http_listen", json!(8080)), "http_listen … 127.0.0.1:8080"),
        (("jobs.lease", json!(15)), "jobs.lease"),
        (("jobs.lease", json!("1ms")), "jobs.lease … 500ms"),
        (("jobs.absent_after", json!("a day")), "jobs.absent_after"),
        (("register.retention", json!("0s")), "register.retention … 1s"),
        (("jobs.attempts", json!(0)), "jobs.attempts"),
        (("jobs.max_waiting", json!(-1)), "jobs.max_waiting"),
        (("limits.request_bytes", json!("32MB")), "limits.request_bytes"),
        (("opcos.opco-ep.rate_per_second", json!("2,5")), "rate_per_second"),
        (("opcos.opco-ep.concurrency", json!(0)), "opcos.opco-ep.concurrency"),
        (("caller_tokens", json!(["short"])), "caller_tokens … 16"),
        (("caller_tokens", json!([ADMIN_TOKEN])), "admin_token … caller_tokens"),
        (("opcos.opco-ep.concurrency", json!(0.6)), "concurrency"),
        (("opcos.opco-ep.version", json!(1.10)), "version"),
        (("tls.cert_file", json!("cert.pem")), "missing … key_file"),
    ];
    expect_refusals(cases, |setup, (key, value)| setup.set(key, value)).await;
}

#[tokio::test]
async fn an_opco_cannot_be_named_as_a_route_is() {
    let cases = [("webhooks", "opcos.webhooks … /webhooks"), ("feeds", "opcos.feeds … /feeds")];
    expect_refusals(cases, |setup, id| setup.opcos([id])).await;
}

#[tokio::test]
async fn a_base_url_that_ends_in_the_apis_version_is_refused() {
    let app = Setup::new().replicas(0).start().await;
    let url = format!("{}/v1/", app.sim.base_url(OPCO));
    let output = refusal(&app, "check", |setup| setup.set("opcos.opco-ep.base_url", url)).await;
    expect_words(&output, &["base_url", "/v1"]);
}

#[tokio::test]
async fn a_line_that_is_not_toml_is_located_and_not_quoted() {
    let cases = [(format!("caller_tokens = [\"{SECRET}]"), ".toml … line")];
    expect_refusals(cases, |setup, line| setup.toml(&line)).await;
}

#[tokio::test]
async fn a_secret_in_the_wrong_place_is_not_quoted() {
    let cases = [("redis_sentinel", "redis_sentinel"), ("opcos.akto", "opcos.akto")];
    expect_refusals(cases, |setup, key| setup.set(key, SECRET)).await;
}

#[tokio::test]
async fn a_misspelt_variable_is_not_passed_over() {
    let cases = [
        ("OPCO_RELAY_JOBS__LEESE", "leese"),
        ("OPCO_RELAY_JOBS_LEASE", "OPCO_RELAY_JOBS_LEASE"),
        ("OPCO_RELAY_TLS_CERT_FILE", "OPCO_RELAY_TLS_CERT_FILE"),
    ];
    expect_refusals(cases, |setup, name| setup.env(name, SECRET)).await;
}

#[tokio::test]
async fn a_misspelt_parameter_of_the_database_url_is_not_passed_over() {
    let app = Setup::new().replicas(0).start().await;
    let url = format!("{}?ssl_mode={SECRET}", app.database_url());
    let output = refusal(&app, "check", |setup| setup.set("database_url", url)).await;
    assert!(output.contains("ssl_mode") && !output.contains(SECRET), "{output}");
}

/// The checks that failed, and all that was said.
async fn check(app: &App, change: impl FnOnce(Setup) -> Setup) -> (Vec<String>, String) {
    let (status, output) = app.run(&["check", "--json"], change).await;
    let report: Value = serde_json::from_str(&output).unwrap();
    let failed = report["checks"].as_array().unwrap().iter().filter(|finding| finding["ok"] != true);
    let failed = Vec::from_iter(failed.map(|finding| finding["check"].as_str().unwrap().to_owned()));
    assert_eq!(status.success(), failed.is_empty(), "{output}");
    (failed, output)
}

#[tokio::test]
async fn check_tries_everything_changes_nothing_and_names_what_fails() {
    let mut app = Setup::new().opcos([OPCO, "akto"]).replicas(0).start().await;
    let (failed, output) = check(&app, |setup| setup).await;
    assert!(failed.is_empty(), "{output}");
    assert_eq!(app.sim.calls(|_| true).len(), 4, "one token request and one read for each OPCO");
    assert_eq!(app.count("pg_tables WHERE schemaname = 'public'").await, 0);
    assert_eq!(app.redis_command::<u64>(&["DBSIZE"]).await, 0);

    assert_eq!(check(&app, |setup| setup.set("jobs.attempts", 0)).await.0, ["config"]);
    assert_eq!(check(&app, |setup| setup.without_env(KEYS_VARIABLE)).await.0, ["keys"]);
    app.add_replica().await;
    let other_key = base64_simd::STANDARD.encode_to_string([7; 32]);
    expect_words(&check(&app, |setup| setup.env(KEYS_VARIABLE, &other_key)).await.1, &["sealed with key"]);

    app.redis.crash().await.unwrap();
    let mut url = url::Url::parse(&app.database_url()).unwrap();
    url.set_password(Some(SECRET)).unwrap();
    let faulty = |setup: Setup| setup.set("database_url", url).set("opcos.akto.client_secret", SECRET);
    let (failed, output) = check(&app, faulty).await;
    assert_eq!(failed, ["postgres", "redis", "opco akto"]);
    assert!(!output.contains(SECRET), "{output}");
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let app = App::start().await;
    let taken = app.replicas[0].address("http").to_string();
    let output = refusal(&app, "serve", |setup| setup.set("http_listen", &taken)).await;
    expect_words(&output, &["http_listen", &taken]);
}

fn load(text: &str, folder: &Path) -> anyhow::Result<Config> {
    let file = folder.join("opco-relay.toml");
    std::fs::write(&file, text).unwrap();
    Config::load(Some(&file))
}

/// The example with the keys that it comments out (`#key = value`) switched on.
fn whole_example() -> String {
    let is_setting = |line: &&str| line.starts_with(|first: char| first.is_ascii_lowercase() || first == '[');
    Vec::from_iter(EXAMPLE.lines().map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line)))
        .join("\n")
}

#[test]
fn the_example_loads_and_shows_the_true_defaults() {
    let folder = folder();
    let [plain, whole] = [EXAMPLE, &whole_example()].map(|text| {
        let config = load(text, folder.path()).unwrap();
        let Config { grpc_listen, http_listen, admin_listen, jobs, limits, opcos, .. } = &config;
        let (opco, paperwork) = (&opcos[OPCO], limits.paperwork());
        (
            [*grpc_listen, *http_listen, *admin_listen],
            [config.shutdown_grace(), jobs.lease, jobs.settle, jobs.retention, opco.timeout],
            [jobs.deca_poll, jobs.deca_patience, jobs.outage_patience],
            [jobs.absent_after, jobs.announce_wait_after, config.register.retention],
            [jobs.attempts, jobs.max_waiting, opco.concurrency],
            [limits.request_bytes, limits.request_budget_bytes],
            [paperwork.json_bytes, paperwork.json_depth, paperwork.files],
            (opco.rate_per_second, opco.resend_when_unknown),
        )
    });
    assert_eq!(plain, whole);
}

/// The refusal of an unknown key lists the known ones.
#[test]
fn the_example_has_every_key() {
    let (folder, whole) = (folder(), whole_example());
    let mut missing = BTreeMap::new();
    for table in whole.lines().filter(|line| line.starts_with('[')).chain([""]) {
        let faulty = whole.replacen(table, &format!("{table}\nunknown = 1\n"), 1);
        let error = format!("{:#}", load(&faulty, folder.path()).err().unwrap());
        let known = error.split_once("expected").unwrap().1.split(" for key").next().unwrap();
        for key in known.split('`').skip(1).step_by(2) {
            if !whole.contains(&format!("\n{key} = ")) && !whole.contains(&format!("\n[{key}")) {
                missing.insert(key.to_owned(), table);
            }
        }
    }
    assert!(missing.is_empty(), "{missing:?}");
}
