//! A cursor skips nothing, whatever commits late, is deleted or is restored.

use std::path::PathBuf;
use std::process::Command;

use sqlx::{Connection, Executor};

use super::*;

#[tokio::test]
async fn an_event_that_commits_late_is_not_skipped() {
    let mut app = setup().set("jobs.lease", "5m").start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    let mut stream = feed.stream(&cfa).await;
    // The next event draws its position, and then its commit waits for the test's lock.
    let mut gate = app.connect().await;
    let hold = "SELECT pg_advisory_lock(1);
        CREATE SEQUENCE inserts;
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('inserts') = 1 THEN PERFORM pg_advisory_xact_lock(1); END IF;
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON deliveries INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION hold()";
    gate.execute(hold).await.unwrap();
    let late = cfa.submit(&Sample::dossier()).await;
    until("the held commit", async || app.count("inserts WHERE is_called").await == 1).await;

    // The first replica's writes are all behind the held one, so it must take no other job.
    app.replicas[0].signal(Signal::SIGSTOP);
    let second = app.add_replica().await;
    let elsewhere = cfa.via(&app.replicas[second]);
    let early = elsewhere.deliver(&Sample::dossier()).await;
    assert_eq!(app.count("deliveries").await, 1);
    assert!(feed.read(&elsewhere).await.is_empty());

    app.replicas[0].signal(Signal::SIGCONT);
    gate.close().await.unwrap();
    let jobs = [cfa.completed(&late).await, early];
    assert_eq!(data_in(&feed.read(&elsewhere).await), jobs);
    for job in jobs {
        assert_eq!(stream.next().await.unwrap().data["data"], job);
    }
}

#[tokio::test]
async fn a_long_transaction_holds_back_no_event() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    let mut long = app.connect().await;
    long.execute("BEGIN; CREATE TABLE unrelated (); SELECT pg_advisory_xact_lock_shared(1)").await.unwrap();
    let job = cfa.deliver(&Sample::dossier()).await;
    assert_eq!(data_in(&feed.read(&cfa).await), [job]);
}

#[tokio::test]
async fn a_feed_is_not_read_at_an_isolation_level_that_could_skip_an_event() {
    let app = setup().start().await;
    let read = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT read_feed(gen_random_uuid(), 0, now(), 1, 1)";
    let error = app.connect().await.execute(read).await.unwrap_err();
    assert!(error.to_string().contains("default_transaction_isolation"), "{error}");
}

#[tokio::test]
async fn a_cursor_outlives_its_event_and_expires_only_if_it_has_missed_one() {
    let app = setup().set("jobs.retention", "1s").start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    let (mut fresh, mut readers) = (feed.clone(), Vec::new());
    for _ in 0..4 {
        readers.push(feed.clone());
        cfa.submit(&Sample::dossier()).await;
        assert_eq!(feed.take(cfa.get(&format!("{}&wait=60", feed.next_page()))).await.len(), 1);
    }
    let events = fresh.clone().read(&cfa).await;
    let id = |index: usize| events[index]["id"].as_str().unwrap();
    // Five days are the least that an event is kept, and the third is deleted as an erasure would.
    app.sql(&format!(
        "UPDATE deliveries SET queued_at = queued_at - interval '4 days';
         UPDATE deliveries SET queued_at = queued_at - interval '2 days' WHERE id IN ('{}', '{}');
         DELETE FROM deliveries WHERE id = '{}'",
        id(0),
        id(1),
        id(2)
    ))
    .await;
    until("retention", async || app.count("deliveries").await == 1).await;

    let expired = cfa.get(&readers[1].next_page());
    expired.try_clone().unwrap().reply().await.refused(410, "CURSOR_EXPIRED");
    expired.header("accept", "text/event-stream").reply().await.refused(410, "CURSOR_EXPIRED");
    let request = proto::WatchFeedRequest { feed_id: feed.id.clone(), after: readers[1].cursor.clone() };
    let refusal = WebhookServiceClient::new(cfa.channel.clone()).watch_feed(request).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::OutOfRange);
    for reader in readers[2..].iter_mut().chain([&mut fresh]) {
        assert_eq!(data_in(&reader.read(&cfa).await), data_in(&events[3..]));
        assert!(reader.read(&cfa).await.is_empty());
    }
}

/// The one of the server's own version, if that is on the PATH.
fn postgres_program(name: &str) -> PathBuf {
    which::which("initdb").map_or(name.into(), |initdb| initdb.canonicalize().unwrap().with_file_name(name))
}

#[tokio::test]
async fn a_cursor_that_is_ahead_of_a_restored_dump_misses_nothing_new() {
    let mut app = setup().start().await;
    let cfa = app.cfa();
    let mut feed = Feed::new(&cfa, &["job.completed"]).await;
    deliver_many(&cfa, 2).await;
    assert_eq!(feed.read(&cfa).await.len(), 2);
    let (mut behind, dump, url) = (feed.clone(), app.folder().join("dump"), app.database_url());
    let run = |program: &str, arguments: &[&str]| {
        let output = Command::new(postgres_program(program)).args(arguments).arg(&dump).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    run("pg_dump", &["--dbname", &url, "--format=custom", "--file"]);
    deliver_many(&cfa, 3).await;
    assert_eq!(feed.read(&cfa).await.len(), 3);

    app.replicas[0].stop(Signal::SIGTERM).await;
    run("pg_restore", &["--dbname", &url, "--clean"]);
    let restored = app.add_replica().await;
    let cfa = cfa.via(&app.replicas[restored]);
    assert!(feed.read(&cfa).await.is_empty());
    // These draw the three lost positions again, and one more.
    deliver_many(&cfa, 4).await;
    let events = behind.read(&cfa).await;
    assert_eq!(events.len(), 4);
    assert_eq!(feed.read(&cfa).await, events);
}
