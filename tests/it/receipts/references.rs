//! The caller's own id for a job.

use super::*;
use crate::events::receiver::Receiver;

#[tokio::test]
async fn a_reference_shows_in_the_job_its_events_and_its_receipt() {
    let app = quick().set("webhooks.allow_private_targets", true).start().await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    let hook = json!({ "url": receiver.url(), "events": ["job.completed"] });
    cfa.post("/webhooks").json(&hook).reply().await.expect(201);

    for (sent, kind) in (1..).zip(Kind::PLAIN.into_iter().chain([Kind::Composite])) {
        let reference = format!("Contrat n° {sent} & <b>+");
        let id = submit_as(&cfa, &Sample::of(kind), &format!(" {reference} ")).await;
        let job = cfa.completed(&id).await;
        assert_eq!(job["reference"], reference);
        assert_eq!(job["tenantId"], hex::encode(&Sha256::digest(&cfa.key)[..16]));
        assert_eq!(receipt(&cfa, &id).await["reference"], reference);
        assert_eq!(receiver.wait_for(sent).await[sent - 1].body["data"], job);
    }
    assert_eq!(cfa.deliver(&Sample::dossier()).await["reference"], Value::Null);
}

#[tokio::test]
async fn a_reference_has_255_bytes_at_most() {
    let app = App::start().await;
    let (cfa, longest) = (app.cfa(), "é".repeat(127) + "x");
    let request = |reference| proto::SubmitJobRequest { reference, ..cfa.grpc_request(&Sample::dossier()) };
    let id = cfa.grpc().submit_job(request(longest.clone())).await.unwrap().into_inner().job_id;
    assert_eq!(cfa.watch(&id, Some(0)).await.next().await.unwrap().reference, longest);

    let too_long = "é".repeat(128);
    let refusal = cfa.grpc().submit_job(request(too_long.clone())).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    let reply = cfa.posting(&Sample::dossier()).query(&[("reference", &too_long)]).reply().await;
    assert_eq!(paths_in(&reply.refused(400, "VALIDATION_ERROR")["details"]), ["reference"].into());
    assert_eq!(app.count("jobs").await, 1);
}

#[tokio::test]
async fn a_repeat_is_refused_only_if_it_has_another_reference() {
    let app = App::start().await;
    let (cfa, named, nameless) = (app.cfa(), Sample::dossier(), Sample::dossier());
    let post = |sample: &Sample, reference: &str| {
        cfa.posting(sample)
            .header("idempotency-key", &sample.marker)
            .query(&[("reference", reference)])
            .reply()
    };
    let id = post(&named, "C-1").await.accepted();
    for same in ["C-1", ""] {
        assert_eq!(post(&named, same).await.expect(200)["jobId"], id);
    }
    let error = post(&named, "C-2").await.refused(422, "IDEMPOTENCY_KEY_REUSED");
    assert!(error["message"].as_str().unwrap().contains("another reference"), "{error}");
    assert_eq!(cfa.completed(&id).await["reference"], "C-1");

    let id = post(&nameless, "").await.accepted();
    assert_eq!(post(&nameless, "C-3").await.expect(200)["jobId"], id);
    assert_eq!(cfa.completed(&id).await["reference"], Value::Null);
    assert_eq!(app.sim.writes().len(), 2);
}

#[tokio::test]
async fn a_job_that_resumes_another_has_its_reference_unless_it_gives_one() {
    let app = App::start().await;
    let cfa = app.cfa();
    for (given, kept) in [("", "first"), ("second", "second")] {
        let composite = Sample::composite(&[Kind::Document]);
        app.sim.add_rule(Rule::post("/v1/documents").fail(400).times(1));
        let failed = submit_as(&cfa, &composite, "first").await;
        cfa.failed(&failed).await;
        let resume = cfa.posting(&composite).query(&[("resumes", &*failed), ("reference", given)]);
        assert_eq!(cfa.completed(&resume.reply().await.accepted()).await["reference"], kept);
    }
}
