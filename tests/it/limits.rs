//! A request past a limit gets a refusal that names it, and one within it is delivered.

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;

use crate::support::proto::SubmitJobRequest;
use crate::support::*;

const MIB: usize = 1 << 20;

fn facture_with_file_of(bytes: usize) -> Sample {
    let mut file = b"%PDF-".to_vec();
    file.extend(vec![b'x'; bytes]);
    Sample::of(Kind::Facture).with_file(&file)
}

fn nested(levels: usize) -> Sample {
    Sample::dossier().with("/extra", (1..levels).fold(json!(0), |inner, _| json!([inner])))
}

fn padded(bytes: usize) -> Sample {
    Sample::dossier().with("/extra", "x".repeat(bytes))
}

fn documents(count: usize) -> Sample {
    // Equal documents would be sent only once.
    let distinct =
        |all: Sample, index| all.with(&format!("/documents/{index}/reference"), format!("{index}"));
    (0..count).fold(Sample::composite(&vec![Kind::Document; count]), distinct)
}

async fn expect_refusal_naming(cfa: &Cfa, sample: &Sample, limit: &str) {
    let reply = cfa.posting(sample).reply().await;
    assert!(
        [400, 413].contains(&reply.status) && reply.body.to_string().contains(limit),
        "{limit}: {reply:?}"
    );
    let status = cfa.grpc().submit_job(cfa.grpc_request(sample)).await.unwrap_err();
    assert!(
        [Code::InvalidArgument, Code::ResourceExhausted, Code::OutOfRange].contains(&status.code()),
        "{status}"
    );
    assert!(status.message().contains(limit), "{limit}: {status}");
}

#[tokio::test]
async fn the_default_limits_hold_on_both_sides() {
    let app = App::start().await;
    let cfa = app.cfa();
    for (past, limit) in [(padded(MIB), "1048576"), (nested(33), "32"), (documents(21), "20")] {
        expect_refusal_naming(&cfa, &past, limit).await;
    }
    let long_key = cfa.posting(&Sample::dossier()).header("idempotency-key", "k".repeat(256)).reply().await;
    assert!(long_key.refused(400, "VALIDATION_ERROR").to_string().contains("255"));
    let request =
        SubmitJobRequest { idempotency_key: "é".repeat(128), ..cfa.grpc_request(&Sample::dossier()) };
    assert_eq!(cfa.grpc().submit_job(request).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(app.count("jobs").await, 0);

    for within in [padded(MIB - 5000), nested(32), documents(20)] {
        cfa.deliver(&within).await;
    }
    assert_eq!(app.sim.writes().len(), 3 + 20);
    cfa.posting(&Sample::dossier()).header("idempotency-key", "k".repeat(255)).reply().await.accepted();
}

#[tokio::test]
async fn limits_can_be_configured() {
    let setup = Setup::new().set("limits.request_bytes", 50_000).set("limits.json_bytes", 9000);
    let app = setup.set("limits.json_depth", 7).set("limits.files", 3).start().await;
    let cfa = app.cfa();
    for (past, limit) in [
        (facture_with_file_of(50_000), "50000"),
        (padded(9000), "9000"),
        (nested(8), "7"),
        (documents(4), "3"),
    ] {
        expect_refusal_naming(&cfa, &past, limit).await;
    }
    assert_eq!(app.count("jobs").await, 0);
}

#[tokio::test]
async fn a_file_near_the_request_limit_arrives_whole_through_both_apis() {
    let app = App::start().await;
    let cfa = app.cfa();
    // Base64 adds a third.
    let (for_rest, for_grpc) = (facture_with_file_of(23 * MIB), facture_with_file_of(31 * MIB));
    cfa.deliver(&for_rest).await;
    cfa.completed(&cfa.submit_grpc(&for_grpc).await).await;
    for sample in [for_rest, for_grpc] {
        assert_eq!(app.writes_of(&sample)[0].file, sample.uploads().pop());
    }
}

#[tokio::test]
async fn an_announced_oversize_body_is_refused_before_it_is_sent() {
    let app = App::start().await;
    let mut socket = TcpStream::connect(app.replicas[0].address("http")).await.unwrap();
    let head = format!(
        "POST /dossiers HTTP/1.1\r\nhost: relay\r\nx-api-key: k\r\ncontent-length: {}\r\n\r\n",
        32 * MIB + 1
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status_line = [0; 12];
    in_time("the refusal", socket.read_exact(&mut status_line)).await.unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 413");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn refusing_the_costliest_requests_takes_under_256_mb() {
    let app = App::start().await;
    let cfa = app.cfa();
    for body in ["[".repeat(31 * MIB), format!("{{\"a\":[{}0]}}", "0,".repeat(15 * MIB))] {
        let reply = cfa.post("dossiers").body(body).reply().await;
        assert!([400, 413].contains(&reply.status), "{reply:?}");
    }
    // No length is announced, and the server may hang up before its 413 is read.
    let chunks = std::iter::repeat_n(Bytes::from(vec![b' '; MIB]), 400).map(Ok::<_, std::io::Error>);
    let upload = cfa.post("dossiers").body(reqwest::Body::wrap_stream(tokio_stream::iter(chunks))).send();
    if let Ok(response) = in_time("the refusal", upload).await {
        assert_eq!(response.status(), 413);
    }

    let peak = app.replicas[0].memory_kib("VmHWM:");
    assert!(peak < 256_000, "{peak} kB");
    assert_eq!(app.count("jobs").await, 0);
    cfa.deliver(&Sample::dossier()).await;
}
