//! Input that only REST can carry: a browser's form, and a JSON number at the end of its range.

use opco_relay::simulator::Upload;
use reqwest::Method;
use reqwest::multipart::{Form, Part};

use crate::support::*;

const SCAN: &str = "%PDF-1.4 scan";

/// What a browser sends for these file inputs. An empty content is an input that was left empty.
fn form(data: &Value, inputs: &[(&'static str, &'static str)]) -> Form {
    inputs.iter().fold(Form::new().text("data", data.to_string()), |form, &(name, content)| {
        form.part(name, Part::text(content).file_name(if content.is_empty() { "" } else { "scan.pdf" }))
    })
}

#[tokio::test]
async fn a_file_after_an_empty_input_is_filed_under_its_own_type() {
    let app = App::start().await;
    let cfa = app.cfa();
    let composite = Sample::composite(&[Kind::Document, Kind::Document, Kind::Document])
        .with("/documents/1/typeFichier", "FACTURE")
        .with("/documents/2/typeFichier", "CERTIFICAT_REALISATION")
        .without("/documents/0/_files")
        .without("/documents/2/_files");
    let mut inputs = vec![("document", ""), ("convention", ""), ("document", ""), ("document", SCAN)];
    // More spare inputs than a composite may have documents.
    inputs.extend([("document", ""); 30]);
    let posting = cfa.post("dossiers/complet").multipart(form(&composite.body, &inputs));
    cfa.completed(&posting.reply().await.accepted()).await;

    let calls = app.sim.calls(|call| call.path == "/v1/documents");
    let filed = calls.iter().map(|call| (call.json()["typeFichier"].take(), call.file.clone()));
    let expected = [
        (json!("CONVENTION_FORMATION"), None),
        (json!("FACTURE"), composite.uploads().pop()),
        (json!("CERTIFICAT_REALISATION"), Some(Upload::of(SCAN.as_bytes(), "application/pdf"))),
    ];
    assert_eq!(Vec::from_iter(filed), expected);
}

#[tokio::test]
async fn an_empty_input_is_ignored_beside_a_document_sent_alone() {
    let app = App::start().await;
    let (cfa, document) = (app.cfa(), Sample::of(Kind::Document).without("/_files"));
    let posting =
        cfa.post("documents").multipart(form(&document.body, &[("document", ""), ("document", SCAN)]));
    cfa.completed(&posting.reply().await.accepted()).await;
    assert_eq!(app.sim.writes()[0].file, Some(Upload::of(SCAN.as_bytes(), "application/pdf")));
}

#[tokio::test]
async fn the_most_negative_poll_interval_is_refused() {
    let app = App::start().await;
    let request = app.cfa().request(Method::PUT, "poll").json(&json!({"interval": i64::MIN}));
    let error = request.reply().await.refused(400, "VALIDATION_ERROR");
    assert_eq!(error["message"], "interval: must be a whole number of seconds from 60 to 31536000");
}
