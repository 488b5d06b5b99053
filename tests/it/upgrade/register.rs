//! What 0.1.0 delivered, and what its syncs saw, is in the register.

use super::fixture::{Fixture, Request};
use crate::support::*;

/// The jobs that 0.1.0 completed, each with calls of its own for all its steps.
const DELIVERED: [&str; 8] =
    ["dossier", "convention", "facture", "certificat", "document", "composite", "recovered", "first-twin"];
const CHANGES: [&str; 3] = ["dossier.etat_changed", "dossier.updated", "facture.etat_changed"];

/// Submits the request under a new idempotency key, and returns the job once it has ended.
async fn repeat(cfa: &Cfa, request: &Request) -> Value {
    let path = request.path.split('?').next().unwrap();
    let post = cfa.post(path).header("idempotency-key", rand::random::<u64>()).json(&request.body);
    cfa.at(request.opco()).ended(&post.reply().await.accepted()).await
}

async fn sync(cfa: &Cfa) -> Value {
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await["result"].take()
}

async fn assert_repeats_make_no_call(fixture: &Fixture, cfa: &Cfa) {
    let calls = fixture.app.sim.writes().len();
    // The last three were open at the upgrade.
    for name in DELIVERED.into_iter().chain(["calling", "in-doubt-arrived", "awaiting-deca"]) {
        let request = &fixture.requests[name];
        let (first, job) = (cfa.at(request.opco()).job(&request.job_id).await, repeat(cfa, request).await);
        assert_eq!([&job["status"], &job["duplicateOf"]], ["completed", &request.job_id], "{name}: {job}");
        for number in ["numeroInterne", "numeroExterne", "numeroInterneFacture"] {
            assert_eq!(job["result"][number], first["result"][number], "{name}: {job}");
        }
    }
    // Two jobs delivered this composite between them.
    let job = repeat(cfa, &fixture.requests["resumed"]).await;
    assert_eq!(job["status"], "completed", "{job}");
    assert_eq!(fixture.app.sim.writes().len(), calls);
}

#[tokio::test]
async fn what_was_delivered_is_not_sent_again_under_a_new_key() {
    let mut fixture = Fixture::load().await;
    let cfa = fixture.start("all").await;
    fixture.end_open_jobs(&cfa).await;
    assert_repeats_make_no_call(&fixture, &cfa).await;

    // A sync changes what the entries are found by.
    for opco in [OPCO, "ocapiat", "opco-2i", "opco-mobilites"] {
        sync(&cfa.at(opco)).await;
    }
    assert_repeats_make_no_call(&fixture, &cfa).await;
}

#[tokio::test]
async fn nor_is_it_once_both_sealing_keys_are_gone() {
    let mut fixture = Fixture::load().await;
    fixture.rekey().await;
    let cfa = fixture.start("all").await;
    fixture.end_open_jobs(&cfa).await;
    assert_repeats_make_no_call(&fixture, &cfa).await;
}

#[tokio::test]
async fn a_repeat_waits_for_a_facture_whose_outcome_was_unknown() {
    let mut fixture = Fixture::load().await;
    let cfa = fixture.start("all").await;
    let unknown = &fixture.requests["outcome-unknown"];
    let id = cfa.post(&unknown.path).json(&unknown.body).reply().await.accepted();
    cfa.wait_for(&id, |job| job["wait"]["reason"] == "earlier-job").await;

    fixture.end_open_jobs(&cfa).await;
    assert_eq!(cfa.completed(&id).await["duplicateOf"], unknown.job_id);
    assert_eq!(
        fixture.app.sim.calls(|call| call.is_write() && call.body.contains("outcome-unknown")).len(),
        1
    );
}

#[tokio::test]
async fn syncs_announce_what_differs_from_the_stored_snapshots_and_nothing_else() {
    let mut fixture = Fixture::load().await;
    // Left to itself, the overdue poll would take Atlas's changes before the test's own sync does.
    fixture.put_off_poll().await;
    let cfa = fixture.start("all").await;
    fixture.end_open_jobs(&cfa).await;
    let (sim, akto, atlas) = (&fixture.app.sim, cfa.at("akto"), cfa.at("atlas"));

    // The sync that was open at the upgrade has announced all of AKTO's changes.
    let unchanged = sync(&akto).await;
    assert_eq!(
        json!(["baseline", "dossiers", "changes"].map(|field| &unchanged[field])),
        json!([false, 33, 0])
    );

    // Only the snapshot that 0.1.0 stored can show this change, since no sync has read Atlas since.
    let raise = json!({ "cerfa": { "contrat": { "salaireEmbauche": 1234 } } });
    sim.change_dossier("atlas", "D-0000165", raise).unwrap();
    let id = atlas.post("sync").reply().await.accepted();
    assert_eq!(atlas.completed(&id).await["result"]["changes"], 2);
    assert_eq!(sync(&atlas).await["changes"], 0);

    fixture.wait_for_deliveries(&cfa).await;
    let announced = CHANGES.map(|event| {
        let of_the_sync = fixture.receiver.data_of(event).into_iter().filter(|data| data["syncId"] == id);
        Vec::from_iter(
            of_the_sync.map(|data| json!([data["numeroInterne"], data["previousEtat"], data["etat"]])),
        )
    });
    assert_eq!(
        json!(announced),
        json!([[["D-0000161", "TRANSMIS", "REFUSE"]], [["D-0000165", "TRANSMIS", "TRANSMIS"]], []])
    );
    assert_eq!(fixture.app.count("snapshots").await, 0);
}

#[tokio::test]
async fn erasure_finds_stored_snapshots_by_number_and_the_last_tenant_takes_the_rest() {
    let mut fixture = Fixture::load().await;
    fixture.put_off_poll().await;
    let (cfa, app) = (fixture.start("api").await, &fixture.app);
    let stored = app.count("snapshots").await;
    let contract = json!({ "numeroInterne": "D-0000165", "opcoId": "atlas" });
    cfa.post("/erasures").json(&contract).reply().await.expect(200);
    assert_eq!(app.count("snapshots").await, stored - 1);

    app.cfa().request(reqwest::Method::DELETE, "/tenant").reply().await.expect(200);
    assert_eq!(app.count("snapshots").await, stored - 1);
    cfa.request(reqwest::Method::DELETE, "/tenant").reply().await.expect(200);
    for table in ["snapshots", "jobs", "payloads", "deliveries", "webhooks", "polls", "syncs", "api_keys"] {
        assert_eq!(app.count(table).await, 0, "{table}");
    }
}
