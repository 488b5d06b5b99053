//! More requests than a replica can hold get quick refusals, and the rest still works.

use futures_util::stream::FuturesUnordered;
use sqlx::PgConnection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use tonic_types::StatusExt;

use super::*;

/// No job can be stored until the connection is dropped.
async fn stall_inserts(app: &App) -> PgConnection {
    let mut connection = app.connect().await;
    sqlx::raw_sql("BEGIN; LOCK TABLE jobs IN SHARE MODE").execute(&mut connection).await.unwrap();
    connection
}

#[tokio::test]
async fn requests_past_the_limit_are_refused_while_postgres_stalls() {
    const LIMIT: usize = 2_048;
    const EXTRA: usize = 100;
    let app = Setup::new().role("api").start().await;
    let (cfa, stall) = (app.cfa(), stall_inserts(&app).await);
    let request = cfa.grpc_request(&document());
    let submit = async |_| cfa.grpc().submit_job(request.clone()).await;
    let mut replies = FuturesUnordered::from_iter((0..LIMIT + EXTRA).map(submit));

    for _ in 0..EXTRA {
        let status = in_time("a refusal", replies.next()).await.unwrap().unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        expect_words(status.message(), &["too many requests"]);
        assert!(status.get_details_retry_info().is_some());
    }
    assert_eq!(lane(&app.replicas[0]).await.waiting, 0, "an operator still gets in");

    drop(stall);
    let replies: Vec<_> = in_time("the other replies", replies.collect()).await;
    assert!(replies.iter().all(Result::is_ok));
    assert_eq!(app.count("jobs").await, LIMIT as i64);
}

#[tokio::test]
async fn stalled_uploads_fill_their_own_limit_and_small_requests_pass() {
    let app = App::start().await;
    let head =
        "POST /documents HTTP/1.1\r\nHost: relay\r\nX-API-KEY: key\r\nContent-Length: 30000000\r\n\r\n";
    let mut uploads = FuturesUnordered::new();
    for _ in 0..256 + 1 {
        let mut socket = TcpStream::connect(app.replicas[0].address("http")).await.unwrap();
        socket.write_all(head.as_bytes()).await.unwrap();
        uploads.push(async move {
            let mut status_line = [0; 12];
            socket.read_exact(&mut status_line).await.unwrap();
            status_line
        });
    }
    assert_eq!(&in_time("a refusal", uploads.next()).await.unwrap(), b"HTTP/1.1 503");
    app.cfa().deliver(&Sample::dossier()).await;
}

#[tokio::test]
async fn callers_who_hang_up_cannot_overrun_the_budget_of_bytes() {
    let setup = Setup::new().role("api").set("limits.request_budget_bytes", 4 << 20);
    let app = setup.start().await;
    let (cfa, stall) = (app.cfa(), stall_inserts(&app).await);
    let request = large_request(&cfa, 1 << 20);
    for _ in 0..12 {
        let mut client = cfa.grpc();
        let impatient = tokio::time::timeout(Duration::from_millis(400), client.submit_job(request.clone()));
        assert!(impatient.await.is_err());
    }
    drop(stall);
    // Jobs are stored in order, so those that were still in memory come before this one.
    cfa.submit(&document()).await;
    let kept = app.count("jobs").await - 1;
    assert!(kept <= 4, "{kept} MiB of abandoned requests were in memory at once");
}
