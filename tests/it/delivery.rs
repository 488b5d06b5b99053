//! The main job: paperwork goes in through either API and reaches the OPCO as it was sent.

use std::assert_matches;
use std::collections::BTreeSet;

use opco_relay::simulator::Ending;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::support::proto::{GetJobRequest, JobState, StreamJobStatusRequest};
use crate::support::*;

#[tokio::test]
async fn each_sample_arrives_with_its_file_through_rest_and_grpc() {
    // The one OPCO that has a call for all five.
    let app = Setup::new().opcos(["afdas"]).start().await;
    // A tenant for each API, since one tenant's paperwork is sent only once.
    let (cfa, other) = (app.cfa(), app.cfa());
    for kind in Kind::PLAIN {
        let sample = Sample { kind, marker: String::new(), body: serde_json::from_str(kind.text()).unwrap() };
        let as_saved = cfa.post(kind.route()).header("content-type", "application/json").body(kind.text());
        let through_rest = cfa.completed(&as_saved.reply().await.accepted()).await;
        let through_grpc = other.completed(&other.submit_grpc(&sample).await).await;

        let calls = app.sim.calls(|call| call.is_write() && call.path.ends_with(kind.route()));
        assert_eq!(calls.len(), 2, "{kind:?}");
        assert_eq!(calls[0].json(), calls[1].json());
        for ((cfa, job), call) in [(&cfa, through_rest), (&other, through_grpc)].iter().zip(calls) {
            assert!(call.stored);
            assert_eq!(call.api_key, cfa.key);
            assert_eq!(call.file, sample.uploads().pop());
            assert_eq!(job["type"], format!("post-{}", kind.name()));
            let Ending::Answered { status: 200, body } = &call.ending else { panic!("{:?}", call.ending) };
            assert_eq!(job["result"], serde_json::from_str::<Value>(body).unwrap());
        }
    }
}

#[tokio::test]
async fn a_job_reads_the_same_through_both_apis() {
    let app = App::start().await;
    let cfa = app.cfa();
    let receipt = cfa.post("/dossiers").json(&Sample::dossier().body).reply().await.expect(202);
    let id = receipt["jobId"].as_str().unwrap();
    assert_eq!(
        receipt,
        json!({ "jobId": id, "status": "pending", "statusUrl": format!("/opco-ep/jobs/{id}") })
    );

    let job = cfa.completed(id).await;
    let numbers = json!(app.sim.writes()[0].created);
    assert_eq!((&job["jobId"], &job["opcoId"], &job["attempts"]), (&json!(id), &json!(OPCO), &json!(1)));
    assert_eq!((&job["result"], &job["error"]), (&numbers, &Value::Null));
    assert_eq!((&job["progress"]["completed"], &job["progress"]["total"]), (&json!(1), &json!(1)));
    let step = &job["progress"]["steps"][0];
    assert_eq!(
        (&step["name"], &step["status"], &step["result"]),
        (&json!("dossier"), &json!("completed"), &numbers)
    );
    assert!(job["createdAt"].as_str().unwrap() <= job["finishedAt"].as_str().unwrap());

    let request = GetJobRequest { job_id: id.into(), ..Default::default() };
    let job = cfa.grpc().get_job(request).await.unwrap().into_inner().job.unwrap();
    assert_eq!((job.state(), job.attempts), (JobState::Completed, 1));
    assert_eq!(serde_json::from_str::<Value>(&job.result_json).unwrap(), numbers);
}

#[tokio::test]
async fn the_bare_route_needs_an_opco_id_when_there_are_several() {
    let app = Setup::new().opcos(["akto", "atlas"]).start().await;
    let cfa = app.cfa().at("atlas");
    let unaddressed = cfa.post("/dossiers").json(&Sample::dossier().body).reply().await;
    let error = unaddressed.refused(400, "VALIDATION_ERROR");
    assert!(error.to_string().contains("opcoId"), "{error}");

    let id = cfa.post("/dossiers?opcoId=atlas").json(&Sample::dossier().body).reply().await.accepted();
    cfa.completed(&id).await;
    assert_eq!(app.sim.writes().iter().map(|call| call.opco).collect::<Vec<_>>(), ["atlas"]);
}

#[tokio::test]
async fn a_high_job_passes_waiting_ones() {
    let app = Setup::new().set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    let held = app.sim.add_rule(Rule::writes().hold());
    cfa.submit(&Sample::dossier()).await;
    app.wait_for_writes(1).await;

    let mut samples = Vec::new();
    for priority in [Some("low"); 10].into_iter().chain([Some("normal"), None]) {
        let sample = samples.push_mut(Sample::dossier());
        cfa.posting(sample).query(&[("priority", priority)]).reply().await.accepted();
    }
    app.sim.release(held);

    let calls = app.wait_for_writes(13).await;
    let submitted_as = |call: &Call| samples.iter().position(|sample| call.body.contains(&sample.marker));
    let order: Vec<_> = calls.iter().filter_map(|call| submitted_as(call)).collect();
    assert_eq!(order, [11, 10, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(app.sim.peak_in_flight(OPCO), 1);
}

#[tokio::test]
async fn a_job_is_not_found_by_another_tenant_or_at_another_opco() {
    let app = Setup::new().opcos([OPCO, "akto"]).start().await;
    let (owner, other) = (app.cfa(), app.cfa());
    let id = owner.submit(&Sample::dossier()).await;
    owner.completed(&id).await;

    let nobodys = "00000000-0000-4000-8000-000000000000";
    let absent = other.get(&format!("jobs/{nobodys}")).reply().await.expect(404);
    let hidden = other.get(&format!("jobs/{id}")).reply().await.expect(404);
    assert_eq!(hidden.to_string().replace(&id, nobodys), absent.to_string());
    other.get(&format!("jobs/{id}/events")).reply().await.expect(404);
    owner.at("akto").get(&format!("jobs/{id}")).reply().await.expect(404);

    let read = other.grpc().get_job(GetJobRequest { job_id: id.clone(), ..Default::default() }).await;
    assert_eq!(read.unwrap_err().code(), Code::NotFound);
    let watch = async {
        let request = StreamJobStatusRequest { job_id: id, ..Default::default() };
        other.grpc().stream_job_status(request).await?.into_inner().message().await
    };
    assert_eq!(watch.await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn health_follows_both_stores() {
    async fn expect_health(replica: &Replica, serving: bool) {
        let (status, state) =
            if serving { (200, ServingStatus::Serving) } else { (503, ServingStatus::NotServing) };
        let url = format!("{}/health", replica.url("http"));
        until("/health", async || http().get(&url).reply().await.status == status).await;
        let mut health = HealthClient::new(replica.anonymous());
        let check =
            async || health.check(HealthCheckRequest::default()).await.unwrap().get_ref().status() == state;
        until("grpc.health.v1", check).await;
    }
    let mut app = Setup::new().private_postgres().start().await;
    assert_eq!(app.cfa().get("/health").reply().await.expect(200), json!({ "status": "ok" }));

    app.redis.stop().await.unwrap();
    expect_health(&app.replicas[0], false).await;
    app.redis.restart().await.unwrap();
    expect_health(&app.replicas[0], true).await;
    app.postgres().stop().await.unwrap();
    expect_health(&app.replicas[0], false).await;
    app.postgres().restart().await.unwrap();
    expect_health(&app.replicas[0], true).await;
}

#[tokio::test]
async fn reflection_describes_the_services_without_a_key() {
    let app = App::start().await;
    let ask = async |question| {
        let request = ServerReflectionRequest { message_request: Some(question), ..Default::default() };
        let mut client = ServerReflectionClient::new(app.replicas[0].anonymous());
        let mut answers =
            client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(list) = ask(MessageRequest::ListServices(String::new())).await
    else {
        panic!("no list of services");
    };
    let names: BTreeSet<_> = list.service.into_iter().map(|service| service.name).collect();
    for name in ["opcorelay.v1.JobService", "grpc.health.v1.Health"] {
        assert!(names.contains(name), "{names:?}");
        let file = ask(MessageRequest::FileContainingSymbol(name.into())).await;
        assert_matches!(file, MessageResponse::FileDescriptorResponse(_));
    }
}
