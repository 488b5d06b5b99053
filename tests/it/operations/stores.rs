//! The stores as production has them: behind TLS, a pooler or Sentinel.

use deadpool_redis::redis;
use opco_relay::devstack::{Postgres, Process, Redis, free_port};

use super::certificates::Authority;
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
    submit_many(&cfa, Kind::Composite, 25).await;
    app.replicas[0].signal(Signal::SIGTERM);
    until("the composites", async || app.count("jobs WHERE finished_at IS NULL").await == 1).await;
    app.replicas[0].stop(Signal::SIGKILL).await;

    let job = watch.rest().await.pop().unwrap();
    assert!(job.progress.unwrap().steps[0].recovered);
    assert_eq!(app.writes_of(&cut_off).len(), 1);
    expect_all_completed(&app, 26).await;
    pause(&app.replicas[1]).await;
    for command in ["check", "rekey"] {
        let (status, output) = app.run(&[command], pooled).await;
        assert!(status.success(), "{output}");
    }
}

/// Returns once it knows the replica, and so can promote it.
async fn sentinel(app: &App, master: &Redis) -> (Process, String) {
    let (file, port) = (app.folder().join("sentinel.conf"), free_port().unwrap());
    let settings = format!(
        "bind 127.0.0.1\nport {port}\nsentinel monitor relay 127.0.0.1 {} 1\n\
         sentinel down-after-milliseconds relay 2000\nsentinel failover-timeout relay 5000\n",
        master.port()
    );
    std::fs::write(&file, settings).unwrap();
    let process = Process::spawn("redis-server", &file.with_extension("log"), Signal::SIGKILL, |run| {
        run.current_dir(app.folder()).arg(&file).arg("--sentinel")
    });
    let mut process = process.unwrap();
    process.logged(|line| line.contains("+slave")).await.unwrap();
    (process, format!("redis://127.0.0.1:{port}"))
}

async fn with_sentinel() -> (App, Redis, Process, String) {
    let mut app = Setup::new().replicas(0).start().await;
    app.redis_command::<()>(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
    let master = format!("127.0.0.1 {}", app.redis.port());
    let mut standby =
        Redis::start_with(&app.folder().join("standby"), &[("replicaof", &master)]).await.unwrap();
    standby.process().logged(|line| line.contains("Finished with success")).await.unwrap();
    let (sentinel, url) = sentinel(&app, &app.redis).await;
    for _ in 0..2 {
        let watched =
            |setup: Setup| setup.set("redis_sentinel.master", "relay").set("redis_sentinel.urls", [&url]);
        app.add_replica_with(watched).await;
    }
    (app, standby, sentinel, url)
}

/// Submits until a job is accepted, as a caller does who is told to try again.
async fn submit_patiently(cfa: &Cfa) {
    let accepted = async || {
        let reply = cfa.posting(&Sample::dossier()).reply().await;
        assert!([202, 503].contains(&reply.status), "{reply:?}");
        reply.status == 202
    };
    until("a job to be accepted", accepted).await;
}

#[tokio::test]
async fn sentinel_replaces_a_dead_master_and_every_job_arrives_once() {
    let (mut app, _standby, _sentinel, _) = with_sentinel().await;
    let held = app.sim.add_rule(Rule::writes().hold());
    submit_many(&app.cfa(), Kind::Dossier, 60).await;
    app.wait_for_writes(16).await;
    app.redis.crash().await.unwrap();
    app.sim.release(held);

    for replica in &app.replicas {
        submit_patiently(&app.cfa().via(replica)).await;
    }
    expect_all_completed(&app, 62).await;
    assert_eq!(app.sim.writes().len(), 62);
}

#[tokio::test]
async fn replicas_leave_a_master_that_sentinel_has_demoted() {
    let (app, mut standby, mut sentinel, url) = with_sentinel().await;
    app.cfa().deliver(&Sample::dossier()).await;
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut failover = redis::cmd("SENTINEL");
    failover.arg(&["FAILOVER", "relay"]);
    until("a failover to start", async || failover.exec(&mut connection).is_ok()).await;
    sentinel.logged(|line| line.contains("+switch-master")).await.unwrap();
    standby.process().logged(|line| line.contains("Synchronization with replica")).await.unwrap();

    for replica in &app.replicas {
        submit_patiently(&app.cfa().via(replica)).await;
    }
    expect_all_completed(&app, 3).await;
    assert_eq!(app.sim.writes().len(), 3);
}
