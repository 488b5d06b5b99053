//! The stores as production has them: behind TLS or a pooler.

use opco_relay::devstack::{Postgres, Process, Redis, free_port};

use super::*;

#[tokio::test]
async fn postgres_is_reached_over_verified_tls() {
    let mut app = Setup::new().replicas(0).start().await;
    let (authority, stranger) = (Authority::new(app.folder()), Authority::new(app.folder()));
    let server = authority.issue();
    let files = [
        ("server.crt", server.certificate.text.as_str()),
        ("server.key", server.key.text.as_str()),
        ("pg_hba.conf", "hostssl all all 127.0.0.1/32 password\n"),
    ];
    let postgres = Postgres::start_with(app.folder(), &[("ssl", "on")], &files).await.unwrap();
    let with = |query: String| {
        let url = format!("{}?{query}", postgres.url());
        move |setup: Setup| setup.set("database_url", url)
    };
    let trusting =
        |ca: &Authority| with(format!("sslmode=verify-full&sslrootcert={}", ca.certificate.path()));

    expect_words(&refusal(&app, "serve", with("sslmode=disable".into())).await, &["no encryption"]);
    let output = refusal(&app, "serve", trusting(&stranger)).await;
    expect_words(&output, &["PostgreSQL", "certificate"]);
    assert!(!output.contains(postgres.password()), "{output}");

    app.add_replica_with(trusting(&authority)).await;
    app.cfa().deliver(&Sample::dossier()).await;
}

#[tokio::test]
async fn redis_is_reached_over_verified_tls() {
    const PASSWORD: &str = "password-of-this-redis";
    let mut app = Setup::new().replicas(0).start().await;
    let (authority, stranger) = (Authority::new(app.folder()), Authority::new(app.folder()));
    let (server, port) = (authority.issue(), free_port().unwrap().to_string());
    let settings = [
        ("tls-port", port.as_str()),
        ("tls-cert-file", server.certificate.path()),
        ("tls-key-file", server.key.path()),
        ("tls-auth-clients", "no"),
        ("requirepass", PASSWORD),
    ];
    let _redis = Redis::start_with(&app.folder().join("tls"), &settings).await.unwrap();
    let trusting = |ca: &Authority| {
        let (url, file) =
            (format!("rediss://:{PASSWORD}@127.0.0.1:{port}"), ca.certificate.path().to_owned());
        move |setup: Setup| setup.set("redis_url", url).env("SSL_CERT_FILE", &file)
    };

    let output = refusal(&app, "serve", trusting(&stranger)).await;
    expect_words(&output, &["redis_url", "certificate"]);
    assert!(!output.contains(PASSWORD), "{output}");

    app.add_replica_with(trusting(&authority)).await;
    app.cfa().deliver(&Sample::dossier()).await;
}

/// With the settings of `docs/production.md`, and so few server connections that clients must share.
async fn pgbouncer(app: &App) -> (Process, String) {
    let (target, port) = (url::Url::parse(&app.database_url()).unwrap(), free_port().unwrap());
    let (target_port, password) = (target.port().unwrap(), target.password().unwrap());
    let database = target.path().trim_start_matches('/');
    let mut settings = format!(
        "[databases]\n\
         relay = host=127.0.0.1 port={target_port} dbname={database} user=postgres password={password}\n\
         [pgbouncer]\n\
         listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\nmax_prepared_statements = 200\ndefault_pool_size = 3\n\
         server_round_robin = 1\n"
    );
    if nix::unistd::geteuid().is_root() {
        settings += "user = nobody\n";
    }
    let file = app.folder().join("pgbouncer.ini");
    std::fs::write(&file, settings).unwrap();
    let program = which::which("pgbouncer").expect("./dev test installs PgBouncer");
    let process = Process::spawn(program, &file.with_extension("log"), Signal::SIGKILL, |run| run.arg(&file));
    let mut process = process.unwrap();
    process.logged(|line| line.contains("process up")).await.unwrap();
    (process, format!("postgres://postgres@127.0.0.1:{port}/relay"))
}

#[tokio::test]
async fn jobs_are_submitted_watched_and_recovered_through_pgbouncer() {
    let mut app = Setup::new().replicas(0).set("jobs.lease", "4s").set("jobs.settle", "200ms").start().await;
    let (_pooler, url) = pgbouncer(&app).await;
    let pooled = |setup: Setup| setup.set("database_url", &url);
    app.add_replica_with(pooled).await;
    let (cfa, cut_off) = (app.cfa(), Sample::dossier());
    app.sim.add_rule(Rule::writes().times(1).store_first().hang());
    let id = cfa.submit(&cut_off).await;
    app.wait_for_writes(1).await;

    app.add_replica_with(pooled).await;
    let cfa = cfa.via(&app.replicas[1]);
    let watch = cfa.watch(&id, None).await;
    let feed = cfa.post("/feeds").json(&json!({"events": ["job.completed"]})).reply().await.expect(201);
    let events = cfa.get(&format!("/feeds/{}/events", feed["id"].as_str().unwrap()));
    let mut events = events.header("accept", "text/event-stream").events().await;
    submit_many(&cfa, Kind::Composite, 25).await;
    app.replicas[0].signal(Signal::SIGTERM);
    until("the composites", async || app.count("jobs WHERE finished_at IS NULL").await == 1).await;
    app.replicas[0].stop(Signal::SIGKILL).await;

    let job = watch.rest().await.pop().unwrap();
    assert!(job.progress.unwrap().steps[0].recovered);
    assert_eq!(app.writes_of(&cut_off).len(), 1);
    expect_all_completed(&app, 26).await;
    let mut announced = std::collections::HashSet::new();
    while announced.len() < 26 {
        assert!(announced.insert(events.next().await.unwrap().data["data"]["jobId"].take()));
    }
    pause(&app.replicas[1]).await;
    for command in ["check", "rekey"] {
        let (status, output) = app.run(&[command], pooled).await;
        assert!(status.success(), "{output}");
    }
}
