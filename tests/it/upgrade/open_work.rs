//! What 0.1.0 left unfinished ends today as it would have then.

use std::collections::BTreeMap;

use super::fixture::{Fixture, HOOK_SECRET};
use crate::support::*;

#[tokio::test]
async fn it_ends_with_nothing_lost_or_sent_twice() {
    finish(Fixture::load().await).await;
}

#[tokio::test]
async fn it_ends_the_same_once_both_sealing_keys_are_gone() {
    let mut fixture = Fixture::load().await;
    fixture.rekey().await;
    finish(fixture).await;
}

async fn finish(mut fixture: Fixture) {
    let cfa = fixture.start("all").await;
    let jobs = fixture.end_open_jobs(&cfa).await;
    for (&name, job) in &jobs {
        let status = match name {
            "rejected" => "failed",
            "cancelled" => "cancelled",
            _ => "completed",
        };
        assert_eq!(job["status"], status, "{name}: {job}");
    }
    assert_look_ups(&fixture, &jobs);
    assert_writes(&fixture);

    // The poll is overdue, so it starts a sync of its own.
    let answers: Value = fixture.recorded("answers.json");
    let next_round = async || {
        let id = cfa.get("/atlas/poll").reply().await.expect(200)["lastJobId"].take();
        (id != answers["/atlas/poll"]["lastJobId"]).then_some(id)
    };
    let round = eventually("the poll's next round", next_round).await;
    cfa.at("atlas").completed(round.as_str().unwrap()).await;
    let result = &jobs["syncing"]["result"];
    let counts = ["baseline", "dossiers", "factures", "changes", "partial"].map(|field| &result[field]);
    assert_eq!(json!(counts), json!([false, 33, 2, 4, false]));

    fixture.wait_for_deliveries(&cfa).await;
    let stored = answers[fixture.deliveries_path()]["deliveries"].as_array().unwrap();
    assert_queued_deliveries_arrived(&fixture, stored);
    assert_changes_announced(&fixture);
}

fn assert_look_ups(fixture: &Fixture, jobs: &BTreeMap<&str, Value>) {
    let recovered = |name: &str| jobs[name]["progress"]["steps"][0]["recovered"] == true;
    assert!(recovered("calling") && recovered("in-doubt-arrived") && !recovered("in-doubt-lost"));
    let dossiers = fixture.app.sim.dossiers(OPCO);
    let dossier = dossiers.iter().find(|dossier| dossier.cerfa.get().contains("calling")).unwrap();
    assert_eq!(jobs["calling"]["result"]["numeroInterne"], dossier.numero_interne);
    // The dossier that the OPCO shows is known to be the first twin's, so the second only repeats it.
    assert!(!recovered("second-twin"), "{}", jobs["second-twin"]);
    assert_eq!(jobs["second-twin"]["duplicateOf"], jobs["first-twin"]["jobId"]);
}

/// The calls are the very ones that 0.1.0 made from the same database, less that of the second twin.
fn assert_writes(fixture: &Fixture) {
    let mut today = Vec::from_iter(fixture.app.sim.writes().iter().map(|call| {
        json!({"opco": call.opco, "path": call.path, "apiKey": call.api_key, "file": call.file, "json": call.json()})
    }));
    let mut released: Vec<Value> = fixture.recorded("writes.json");
    for calls in [&mut today, &mut released] {
        calls.sort_by_key(|call| json!([call["opco"], call["path"], call["file"]["sha256"]]).to_string());
    }
    assert_eq!(today, released);
}

fn assert_queued_deliveries_arrived(fixture: &Fixture, stored: &[Value]) {
    let (posts, signer) = (fixture.receiver.posts(), standardwebhooks::Webhook::new(HOOK_SECRET).unwrap());
    for delivery in stored {
        let post = posts.iter().find(|post| delivery["id"] == post.header("webhook-id"));
        let expected = (delivery["status"] == "pending").then_some(&delivery["body"]);
        assert_eq!(post.map(|post| &post.body), expected);
    }
    for post in &posts {
        signer.verify(&post.raw, &post.headers).unwrap();
    }
}

/// Only what differs from the stored snapshots is announced.
fn assert_changes_announced(fixture: &Fixture) {
    let changes = |event: &str, number: &str| {
        let mut data = fixture.receiver.data_of(event);
        data.sort_by_key(|data| data[number].to_string());
        Value::from_iter(data.iter().map(|data| json!([data[number], data["previousEtat"], data["etat"]])))
    };
    assert_eq!(
        changes("dossier.etat_changed", "numeroInterne"),
        json!([
            ["D-0000029", "TRANSMIS", "ENGAGE"],
            ["D-0000161", "TRANSMIS", "REFUSE"],
            ["D-0000177", null, "TRANSMIS"]
        ])
    );
    assert_eq!(changes("dossier.updated", "numeroInterne"), json!([["D-0000153", "TRANSMIS", "TRANSMIS"]]));
    assert_eq!(
        changes("facture.etat_changed", "numeroInterneFacture"),
        json!([["F-0000157", "TRANSMIS", "REGLE"]])
    );
}
