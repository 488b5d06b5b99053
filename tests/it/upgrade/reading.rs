//! What 0.1.0 stored reads the same today. The replicas here deliver nothing, so nothing moves.

use std::collections::BTreeMap;

use super::fixture::{Fixture, NEXT_POLL, REPLACED_API_KEY};
use crate::support::*;

/// A message for people, as 0.1.0 worded it and as it reads today.
const REWORDED: (&str, &str) = ("The OPCO is down.", "The OPCO, or its route for this call, is down.");

/// Later versions may add fields, but neither drop nor change one.
#[track_caller]
fn assert_keeps(today: &Value, released: &Value, at: &str) {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (name, released) in released {
                let today = today.get(name).unwrap_or_else(|| panic!("{at} has lost {name}"));
                assert_keeps(today, released, &format!("{at}.{name}"));
            }
        }
        (Value::Array(today), Value::Array(released)) if today.len() == released.len() => {
            for (index, (today, released)) in today.iter().zip(released).enumerate() {
                assert_keeps(today, released, &format!("{at}[{index}]"));
            }
        }
        (_, Value::String(released)) if at.ends_with(".wait.message") => {
            assert_eq!(*today, released.replace(REWORDED.0, REWORDED.1), "at {at}");
        }
        _ => assert_eq!(today, released, "at {at}"),
    }
}

async fn load_at_rest() -> Fixture {
    let fixture = Fixture::load().await;
    fixture.put_off_poll().await;
    fixture
}

async fn assert_reads_as_released(fixture: &Fixture, cfa: &Cfa) {
    let mut answers: BTreeMap<String, Value> = fixture.recorded("answers.json");
    answers.get_mut("/atlas/poll").unwrap()["nextSyncAt"] = NEXT_POLL.into();
    for (path, released) in answers {
        assert_keeps(&cfa.get(&path).reply().await.expect(200), &released, &path);
        for job in released["jobs"].as_array().into_iter().flatten() {
            let path =
                format!("/{}/jobs/{}", job["opcoId"].as_str().unwrap(), job["jobId"].as_str().unwrap());
            assert_keeps(&cfa.get(&path).reply().await.expect(200), job, &path);
        }
    }
    for (path, released) in fixture.recorded::<BTreeMap<String, Value>>("streams.json") {
        let revisions = cfa.get(&path).events().await.rest().await;
        assert_keeps(&revisions.into_iter().map(|event| event.data).collect(), &released, &path);
    }
}

#[tokio::test]
async fn every_job_hook_delivery_and_poll_reads_as_it_did() {
    let mut fixture = load_at_rest().await;
    let cfa = fixture.start("api").await;
    assert_reads_as_released(&fixture, &cfa).await;
}

#[tokio::test]
async fn they_read_the_same_once_both_sealing_keys_are_gone() {
    let mut fixture = load_at_rest().await;
    fixture.rekey().await;
    let cfa = fixture.start("api").await;
    assert_reads_as_released(&fixture, &cfa).await;
}

#[tokio::test]
async fn idempotency_keys_name_their_jobs_from_before_and_after_the_api_key_was_replaced() {
    let mut fixture = load_at_rest().await;
    let cfa = fixture.start("api").await;
    for (key, request) in &fixture.requests {
        let post = cfa.post(&request.path).header("idempotency-key", key);
        let answer = request.body.iter().fold(post, |post, body| post.json(body)).reply().await.expect(200);
        assert_eq!(
            (&answer["status"], &answer["jobId"]),
            (&json!("duplicate"), &json!(request.job_id)),
            "{key}"
        );
    }

    let other = &fixture.requests["recovered"];
    let reuse = cfa.post(&other.path).header("idempotency-key", "dossier").json(&other.body);
    reuse.reply().await.refused(422, "IDEMPOTENCY_KEY_REUSED");
    let replaced = Cfa::new(&fixture.app.replicas[0], OPCO, REPLACED_API_KEY);
    replaced.get("jobs").reply().await.refused(403, "HTTP_ERROR");
}
