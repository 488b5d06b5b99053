//! Nothing that a caller sent is readable in PostgreSQL, Redis or the log, and it goes when its job ends.

use std::path::Path;

use base64_simd::STANDARD;
use sha2::{Digest, Sha256};
use sqlx::AssertSqlSafe;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

pub fn holds(place: &[u8], text: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(place, text.as_ref()).is_some()
}

/// The text itself, in hex, and in base64 wherever in a longer text it starts.
pub fn spellings(secret: &str) -> Vec<String> {
    let base64 =
        (0..3).map(|skip| STANDARD.encode_to_string(&secret[skip..skip + (secret.len() - skip) / 3 * 3]));
    [secret.to_owned(), hex::encode(secret)].into_iter().chain(base64).collect()
}

/// A tenant's whole hash and a job's id would together confirm a guess at the job's idempotency key.
pub fn holds_hash_of(place: &[u8], api_key: &str) -> bool {
    // The first half is the tenant's id, which is no secret.
    let second_half = &Sha256::digest(api_key)[16..];
    holds(place, second_half) || holds(place, hex::encode(second_half))
}

/// Every row of every table, decompressed.
pub async fn dump(app: &App) -> Vec<u8> {
    let mut connection = app.connect().await;
    let tables = sqlx::query_scalar::<_, String>("SELECT relid::regclass::text FROM pg_stat_user_tables");
    let mut rows: Vec<String> = Vec::new();
    for table in tables.fetch_all(&mut connection).await.unwrap() {
        let query = sqlx::query_scalar::<_, String>(AssertSqlSafe(format!("SELECT t::text FROM {table} t")));
        rows.extend(query.fetch_all(&mut connection).await.unwrap());
    }
    rows.concat().into_bytes()
}

fn bytes_under(path: &Path) -> Vec<u8> {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| bytes_under(&entry.unwrap().path())).collect::<Vec<_>>().concat(),
        Err(_) => std::fs::read(path).unwrap(),
    }
}

#[tokio::test]
async fn nothing_sent_is_readable_in_postgres_redis_or_the_log() {
    let setup = Setup::new().opcos(["akto"]).private_postgres().env("OPCO_RELAY_LOG", "debug");
    let mut app = setup.set("jobs.settle", "200ms").replicas(0).start().await;
    let mut monitor = TcpStream::connect(("127.0.0.1", app.redis.port())).await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    app.add_replica().await;
    let cfa = app.cfa();

    // One job for each outcome: completed, refused at intake, refused by the OPCO, looked up, and in flight.
    let samples =
        [Kind::Composite, Kind::Facture, Kind::Dossier, Kind::Dossier, Kind::Composite].map(Sample::of);
    let [completed, invalid, refused, looked_up, waiting] = &samples;
    let id = cfa.posting(completed).header("idempotency-key", "contract-of-Kerleac").reply().await.accepted();
    let result = cfa.completed(&id).await["result"].take();
    cfa.posting(&invalid.clone().with("/dateEmission", &*invalid.marker)).reply().await.expect(400);
    let echo = json!({ "description": format!("{} is too young", refused.marker) });
    app.sim.add_rule(Rule::writes().times(1).answer(400, echo));
    assert!(cfa.failed(&cfa.submit(refused).await).await["error"].to_string().contains(&refused.marker));
    cfa.get("cfakeyinfo?siren=000583922&XAPIKEY=key-in-the-query").reply().await.expect(200);
    app.sim.add_rule(Rule::writes().times(1).store_first().drop_connection());
    cfa.deliver(looked_up).await;
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await;
    app.sim.add_rule(Rule::writes().hold());
    cfa.submit_grpc(waiting).await;
    until("the held call", async || !app.writes_of(waiting).is_empty()).await;
    cfa.post("/tenant/key").json(&json!({ "newApiKey": "the-renewed-api-key" })).reply().await.expect(204);
    for rows in ["register WHERE (receipt, record, snapshot) IS NOT NULL", "listings", "api_keys", "claims"] {
        assert_ne!(app.count(rows).await, 0, "{rows}");
    }

    let token = app.writes_of(waiting)[0].header("authorization").replace("Bearer ", "");
    let invoice = &app.sim.invoices("akto")[0];
    let mut secrets = vec![
        &*cfa.key,
        &token,
        "simulator-secret",
        ENCRYPTION_KEY,
        "key-in-the-query",
        "contract-of-Kerleac",
        "/Type/Catalog/Pages",
        "the-renewed-api-key",
        "TRANSMIS",
        completed.body["dossier"]["cerfa"]["apprenti"]["nir"].as_str().unwrap(),
        completed.body["dossier"]["cerfa"]["employeur"]["siret"].as_str().unwrap(),
        looked_up.body["cerfa"]["apprenti"]["nir"].as_str().unwrap(),
        waiting.body["dossier"]["cerfa"]["apprenti"]["nir"].as_str().unwrap(),
        waiting.body["facture"]["ibanEmetteur"].as_str().unwrap(),
        result["numeroInterne"].as_str().unwrap(),
        result["numeroExterne"].as_str().unwrap(),
        &invoice.numero_interne_facture,
    ];
    secrets.extend(samples.iter().map(|sample| &*sample.marker));

    let dump = dump(&app).await;
    app.replicas[0].stop(Signal::SIGKILL).await;
    app.postgres().stop().await.unwrap();
    let mut commands = Vec::new();
    let (stopped, read) = tokio::join!(app.redis.stop(), monitor.read_to_end(&mut commands));
    stopped.and(read.map_err(Into::into)).unwrap();

    // Finding the expected text in each place proves that the place was really searched.
    let id_bytes = uuid::Uuid::parse_str(&id).unwrap().into_bytes();
    for (name, place, proof) in [
        ("the tables", dump, id.as_bytes()),
        ("PostgreSQL's files", bytes_under(&app.folder().join("postgres")), &id_bytes),
        ("PostgreSQL's log", bytes_under(&app.folder().join("postgres.log")), b"ready"),
        ("the commands sent to Redis", commands, b"akto"),
        ("the log", app.logs().into_bytes(), id.as_bytes()),
    ] {
        assert!(holds(&place, proof), "{name} seem empty");
        for secret in &secrets {
            assert!(!spellings(secret).iter().any(|text| holds(&place, text)), "{secret} is in {name}");
        }
        for key in [&cfa.key, "the-renewed-api-key"] {
            assert!(!holds_hash_of(&place, key), "the hash of {key} is in {name}");
        }
    }
}

#[tokio::test]
async fn the_payload_is_gone_when_its_job_ends() {
    const FILE_BYTES: usize = 100_000;
    let app = App::start().await;
    let cfa = app.cfa();
    let file: Vec<u8> = b"%PDF-".iter().copied().chain(rand::random_iter()).take(FILE_BYTES).collect();
    for (ending, status) in [(Rule::writes(), "completed"), (Rule::writes().fail(400), "failed")] {
        let held = app.sim.add_rule(ending.hold());
        let facture = Sample::of(Kind::Facture).with_file(&file);
        let id = cfa.submit(&facture).await;
        until("the call", async || !app.writes_of(&facture).is_empty()).await;
        assert!(dump(&app).await.len() > FILE_BYTES);

        app.sim.release(held);
        assert_eq!(cfa.ended(&id).await["status"], status);
        assert_eq!(app.count("payloads").await, 0);
        assert!(dump(&app).await.len() < FILE_BYTES / 10);
    }
}

#[tokio::test]
async fn serve_does_not_start_without_a_sound_key() {
    let app = Setup::new().replicas(0).start().await;
    let (status, output) = app.run(&["serve"], |setup| setup.without_env(KEYS_VARIABLE)).await;
    assert!(!status.success());
    assert!(output.contains(KEYS_VARIABLE) && output.contains("keygen"), "{output}");

    let short = STANDARD.encode_to_string("sixteen bytes...");
    let (status, output) = app.run(&["serve"], |setup| setup.env(KEYS_VARIABLE, &short)).await;
    assert!(!status.success());
    assert!(output.contains("32") && !output.contains(&short), "{output}");
}
