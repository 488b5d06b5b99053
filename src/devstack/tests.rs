use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;

use deadpool_redis::redis::{Client, TypedCommands};
use nix::sys::signal::Signal;
use sqlx::{Connection, PgConnection};

use super::{Postgres, Process, Redis};

fn listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[tokio::test]
async fn postgres_keeps_its_data_through_a_crash_in_a_closed_folder() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o700)).unwrap();
    let (settings, files) = ([("work_mem", "5MB")], [("note", "hello")]);
    let mut postgres = Postgres::start_with(&dir.path().join("a b"), &settings, &files).await.unwrap();
    let url = postgres.url();
    let mut connection = PgConnection::connect(&url).await.unwrap();
    sqlx::query("CREATE TABLE kept AS SELECT 7 AS n").execute(&mut connection).await.unwrap();

    postgres.crash().await.unwrap();
    assert!(!listening(postgres.port()));
    postgres.restart().await.unwrap();

    let mut connection = PgConnection::connect(&url).await.unwrap();
    let query =
        "SELECT n, current_setting('work_mem'), current_setting('fsync'), pg_read_file('note') FROM kept";
    let row: (i32, String, String, String) = sqlx::query_as(query).fetch_one(&mut connection).await.unwrap();
    assert_eq!(row, (7, "5MB".into(), "on".into(), "hello".into()));
    assert!(PgConnection::connect(&url.replace(postgres.password(), "wrong")).await.is_err());
}

#[tokio::test]
async fn redis_keeps_its_data_through_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mut redis = Redis::start(dir.path()).await.unwrap();
    let mut client = Client::open(redis.url()).unwrap();
    client.set("kept", "7").unwrap();
    redis.restart().await.unwrap();
    assert_eq!(client.get("kept").unwrap().as_deref(), Some("7"));
}

#[tokio::test]
async fn a_refused_setting_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let error = Redis::start_with(dir.path(), &[("no-such-setting", "1")]).await.err().unwrap();
    assert!(format!("{error:#}").contains("no-such-setting"), "{error:#}");
}

const PARENT_DIR: &str = "DEVSTACK_TEST_DIR";

/// Runs itself again as the parent, which starts both stores on a thread that then ends.
#[test]
fn stores_outlive_their_thread_but_not_a_killed_parent() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    if let Some(dir) = std::env::var_os(PARENT_DIR) {
        let start = async move {
            (Postgres::start(dir.as_ref()).await.unwrap(), Redis::start(dir.as_ref()).await.unwrap())
        };
        let (postgres, redis) = std::thread::spawn(move || runtime().block_on(start)).join().unwrap();
        println!("ports {} {}", postgres.port(), redis.port());
        loop {
            std::thread::park();
        }
    }
    runtime().block_on(async {
        let dir = tempfile::tempdir().unwrap();
        let (tests, log) = (std::env::current_exe().unwrap(), dir.path().join("parent.log"));
        let mut parent = Process::spawn(tests, &log, Signal::SIGKILL, |command| {
            command.env(PARENT_DIR, dir.path()).args(["stores_outlive_their_thread", "--nocapture"])
        })
        .unwrap();
        let line = parent.logged(|line| line.contains("ports ")).await.unwrap();
        let ports: Vec<u16> = line.rsplit(' ').take(2).map(|port| port.parse().unwrap()).collect();
        assert!(ports.iter().all(|&port| listening(port)));

        parent.stop(Signal::SIGKILL).await.unwrap();
        let gone = async {
            while ports.iter().any(|&port| listening(port)) {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(30), gone).await.expect("a store is still up");
    });
}
