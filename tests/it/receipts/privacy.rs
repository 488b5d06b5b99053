//! A reference, a subject and a call's digests are unreadable at rest.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::*;
use crate::sealing::{dump, holds, spellings};

const REFERENCE: &str = "contract-of-Kerleac";

#[tokio::test]
async fn neither_store_nor_the_log_holds_a_reference_a_subject_or_a_digest() {
    let mut app = quick().env("OPCO_RELAY_LOG", "debug").start().await;
    let mut monitor = BufReader::new(TcpStream::connect(("127.0.0.1", app.redis.port())).await.unwrap());
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut commands = String::new();
    monitor.read_line(&mut commands).await.unwrap();

    // One job that is only a receipt by now, one that has ended, one in a call, and one that waits.
    let (cfa, samples) = (app.cfa(), [(); 4].map(|()| Sample::of(Kind::Composite)));
    cfa.completed(&submit_as(&cfa, &samples[0], REFERENCE).await).await;
    app.expire_jobs().await;
    cfa.completed(&submit_as(&cfa, &samples[1], REFERENCE).await).await;
    app.sim.add_rule(Rule::writes().hold());
    submit_as(&cfa, &samples[2], REFERENCE).await;
    until("the held call", async || !app.writes_of(&samples[2]).is_empty()).await;
    pause_lane(&app).await;
    let id = submit_as(&cfa, &samples[3], REFERENCE).await;
    let found = cfa.get("/jobs").query(&[("reference", REFERENCE)]).reply().await.expect(200);
    assert_eq!((found["jobs"].as_array().unwrap().len(), app.count("receipts").await), (3, 1));

    app.redis_command::<String>(&["ECHO", "the-last-command"]).await;
    while !commands.contains("the-last-command") {
        assert_ne!(in_time("Redis's commands", monitor.read_line(&mut commands)).await.unwrap(), 0);
    }
    let texts = [REFERENCE, "00041726100013", "00058392200026", "3330.40"];
    let mut secrets = Vec::from_iter(
        texts.into_iter().chain(samples.iter().map(|sample| &*sample.marker)).flat_map(spellings),
    );
    let writes = app.sim.writes();
    let hashed = writes.iter().map(|write| &*write.body).chain([REFERENCE]);
    secrets.extend(hashed.map(|text| hex::encode(&Sha256::digest(text)[..16])));
    secrets.extend(writes.iter().filter_map(|write| Some(write.file.as_ref()?.sha256.clone())));

    for (name, mut place) in
        [("PostgreSQL", dump(&app).await), ("Redis", commands.into()), ("the log", app.logs().into())]
    {
        assert!(place.len() > 1_000, "{name} seems empty");
        assert!(!secrets.iter().any(|secret| holds(&place, secret)), "{name} holds a secret");
        // A uuid column would show a digest with dashes.
        place.retain(|&byte| byte != b'-');
        assert!(!secrets.iter().any(|secret| holds(&place, secret)), "{name} holds a digest");
    }
    assert!(holds(&dump(&app).await, id));
}
