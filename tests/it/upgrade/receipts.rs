//! The numbers and receipts of jobs that 0.1.0 accepted.

use super::fixture::Fixture;
use crate::support::*;

#[tokio::test]
async fn old_jobs_have_typed_numbers_and_receipts_of_the_calls_made_since() {
    let mut fixture = Fixture::load().await;
    let cfa = fixture.start("all").await;
    let jobs = fixture.end_open_jobs(&cfa).await;
    let receipt = async |name: &str| {
        let request = &fixture.requests[name];
        cfa.at(request.opco()).get(&format!("jobs/{}/receipt", request.job_id)).reply().await.expect(200)
    };
    for (name, number) in
        [("dossier", "numeroInterne"), ("dossier", "numeroExterne"), ("facture", "numeroInterneFacture")]
    {
        assert_eq!(jobs[name]["numbers"][number], jobs[name]["result"][number].as_str().unwrap());
        let receipt = receipt(name).await;
        assert_eq!(receipt["numbers"], jobs[name]["numbers"]);
        assert_eq!((&receipt["calls"], &receipt["unlistedAttempts"]), (&json!([]), &json!(1)));
    }

    // Its file was stored with no digest, and is sent again by this version.
    let resent = receipt("outcome-unknown").await;
    let writes = fixture.app.sim.calls(|call| call.is_write() && call.json()["numero"] == "outcome-unknown");
    assert_eq!((&resent["calls"][0]["attempt"], &resent["unlistedAttempts"]), (&json!(2), &json!(1)));
    assert_eq!(resent["calls"][0]["jsonSha256"], *writes[0].json_sha256.as_ref().unwrap());
    assert_eq!(resent["calls"][0]["fileSha256"], writes[0].file.as_ref().unwrap().sha256);
}

#[tokio::test]
async fn every_old_job_shows_the_numbers_in_its_results_and_leaves_its_receipt() {
    let mut fixture = Fixture::load().await;
    fixture.put_off_poll().await;
    let cfa = fixture.start("all").await;
    let mut receipts = Vec::new();
    for (name, job) in fixture.end_open_jobs(&cfa).await {
        if fixture.requests[name].body.is_none() {
            continue;
        }
        for step in job["progress"]["steps"].as_array().unwrap() {
            let numbers = match step["name"].as_str().unwrap() {
                "dossier" => &["numeroInterne", "numeroExterne"][..],
                "facture" => &["numeroInterneFacture"],
                _ => &[],
            };
            assert_eq!(step["status"] == "completed", step["result"].is_object(), "{name}");
            for number in numbers {
                assert_eq!(job["numbers"][number], step["result"][number], "{number} of {name}");
            }
        }
        let path =
            format!("/{}/jobs/{}/receipt", fixture.requests[name].opco(), fixture.requests[name].job_id);
        let receipt = cfa.get(&path).reply().await.expect(200);
        let listed = receipt["calls"].as_array().unwrap().len() as u64;
        assert_eq!(job["attempts"], listed + receipt["unlistedAttempts"].as_u64().unwrap(), "{name}");
        assert_eq!([&receipt["status"], &receipt["numbers"]], [&job["status"], &job["numbers"]], "{name}");
        receipts.push((path, receipt));
    }

    fixture.expire_jobs().await;
    for (path, receipt) in receipts {
        assert_eq!(cfa.get(&path).reply().await.expect(200), receipt);
    }
}
