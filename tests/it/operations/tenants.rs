//! What belongs to a tenant stays with it, even when its key changes.

use tonic::Code;

use super::*;
use crate::support::proto::tenant_service_client::TenantServiceClient;
use crate::support::proto::{
    CancelJobRequest, GetJobRequest, ListJobsRequest, ReplaceApiKeyRequest, Resolution, ResolveJobRequest,
    StreamJobStatusRequest, SubmitJobRequest,
};

/// How each route and each method answers `cfa` about this job.
async fn answers(cfa: &Cfa, id: &str) -> (Vec<(u16, Value)>, Vec<(Code, String)>) {
    let mut rest = Vec::new();
    for request in [
        cfa.get(&format!("jobs/{id}")),
        cfa.get(&format!("jobs/{id}/events")),
        cfa.post(&format!("jobs/{id}/cancel")),
        cfa.post(&format!("jobs/{id}/resolve")).json(&json!({ "resolution": "resend" })),
        cfa.posting(&Sample::dossier()).query(&[("resumes", id)]),
    ] {
        let reply = request.reply().await;
        rest.push((reply.status, reply.body));
    }
    let (mut client, job_id, opco_id) = (cfa.grpc(), || id.to_owned(), String::new);
    let stream = StreamJobStatusRequest { job_id: job_id(), ..Default::default() };
    let resolve =
        ResolveJobRequest { job_id: job_id(), resolution: Resolution::Resend.into(), ..Default::default() };
    let resume = SubmitJobRequest { resumes: job_id(), ..cfa.grpc_request(&Sample::dossier()) };
    let grpc = [
        client.get_job(GetJobRequest { job_id: job_id(), opco_id: opco_id() }).await.unwrap_err(),
        client.stream_job_status(stream).await.unwrap_err(),
        client.cancel_job(CancelJobRequest { job_id: job_id(), opco_id: opco_id() }).await.unwrap_err(),
        client.resolve_job(resolve).await.unwrap_err(),
        client.submit_job(resume).await.unwrap_err(),
    ];
    (rest, grpc.iter().map(|status| (status.code(), status.message().to_owned())).collect())
}

#[tokio::test]
async fn every_route_and_method_treats_another_tenants_job_as_one_that_does_not_exist() {
    let app = App::start().await;
    let (owner, stranger) = (app.cfa(), app.cfa());
    // One job for each thing that only its owner may do: resolve, resume, cancel.
    let unresolved = unresolved_job(&app, &owner).await;
    app.sim.add_rule(Rule::writes().times(1).fail(400));
    let failed = owner.submit(&Sample::dossier()).await;
    owner.failed(&failed).await;
    pause(&app.replicas[0]).await;
    let waiting = owner.submit(&Sample::dossier()).await;

    let absent = answers(&stranger, "00000000-0000-4000-8000-000000000000").await;
    assert!(absent.0.iter().all(|(status, _)| *status == 404), "{absent:?}");
    assert!(absent.1.iter().all(|(code, _)| *code == Code::NotFound), "{absent:?}");
    for id in [unresolved, failed, waiting] {
        let before = owner.job(&id).await;
        assert_eq!(answers(&stranger, &id).await, absent);
        assert_eq!(owner.job(&id).await, before);
    }

    let page = owner.get("jobs?pageSize=1").reply().await.expect(200);
    for page_token in ["", page["nextPageToken"].as_str().unwrap()] {
        let listed = stranger.get("jobs").query(&[("pageToken", page_token)]).reply().await.expect(200);
        assert_eq!(listed["jobs"], json!([]));
        let request = ListJobsRequest { page_token: page_token.into(), ..Default::default() };
        assert_eq!(stranger.grpc().list_jobs(request).await.unwrap().into_inner().jobs, []);
    }
}

pub async fn replace_key(cfa: &Cfa, new_key: &str) -> Reply {
    cfa.post("/tenant/key").json(&json!({ "newApiKey": new_key })).reply().await
}

#[tokio::test]
async fn a_new_key_keeps_the_jobs_and_the_idempotency_keys_and_sends_what_waits() {
    let app = Setup::new().replicas(2).start().await;
    let (old, dossier) = (app.cfa(), Sample::dossier());
    let submit = |cfa: &Cfa| cfa.posting(&dossier).header("idempotency-key", "contract-1").reply();
    let done = submit(&old).await.accepted();
    old.completed(&done).await;
    pause(&app.replicas[0]).await;
    let waiting = old.submit(&Sample::of(Kind::Composite)).await;

    // The second request plays a caller who got no reply and tries again.
    for _ in 0..2 {
        replace_key(&old, "second-key").await.expect(204);
    }
    for replica in &app.replicas {
        let new = Cfa::new(replica, OPCO, "second-key");
        assert_eq!(submit(&new).await.expect(200)["jobId"], done);
        assert_eq!(new.job(&done).await["status"], "completed");
        submit(&old.via(replica)).await.refused(403, "HTTP_ERROR");
    }

    let second = Cfa::new(&app.replicas[1], OPCO, "second-key");
    let request = ReplaceApiKeyRequest { new_api_key: "third-key".into() };
    TenantServiceClient::new(second.channel).replace_api_key(request).await.unwrap();
    resume(&app.replicas[0]).await;
    let third = Cfa::new(&app.replicas[0], OPCO, "third-key");
    third.completed(&waiting).await;
    assert_eq!(submit(&third).await.expect(200)["jobId"], done);
    assert_eq!(Vec::from_iter(app.sim.writes()[1..].iter().map(|call| &call.api_key)), ["third-key"; 4]);
}

#[tokio::test]
async fn a_composite_under_way_goes_on_with_the_new_key() {
    let app = App::start().await;
    let old = app.cfa();
    let held = app.sim.add_rule(Rule::writes().hold());
    // Documents read nothing back. To the simulator, a new key is another CFA.
    let composite = Sample::composite(&[Kind::Document; 3]);
    old.submit(&composite.with("/documents/1/reference", "second").with("/documents/2/reference", "third"))
        .await;
    app.wait_for_writes(1).await;
    replace_key(&old, "new-key").await.expect(204);
    app.sim.release(held);
    expect_all_completed(&app, 1).await;
    assert_eq!(Vec::from_iter(app.sim.writes()[1..].iter().map(|call| &call.api_key)), ["new-key"; 3]);
}

#[tokio::test]
async fn a_retired_key_opens_nothing_and_joins_no_other_tenant() {
    let app = App::start().await;
    let (cfa, other) = (app.cfa(), app.cfa());
    cfa.deliver(&document()).await;
    let job = other.deliver(&document()).await;

    replace_key(&with_key(&app, "mistyped-old-key"), "new-key").await.refused(404, "NOT_FOUND");
    for faulty in [cfa.key.as_str(), " ", "clé"] {
        replace_key(&cfa, faulty).await.refused(400, "VALIDATION_ERROR");
    }
    replace_key(&cfa, "new-key").await.expect(204);
    for wanted in ["key-of-a-thief", &cfa.key] {
        replace_key(&cfa, wanted).await.refused(403, "HTTP_ERROR");
    }
    for taken in ["new-key", &cfa.key] {
        replace_key(&other, taken).await.refused(409, "CONFLICT");
    }
    assert_eq!(other.job(job["jobId"].as_str().unwrap()).await, job);
}

pub fn with_key(app: &App, key: &str) -> Cfa {
    Cfa::new(&app.replicas[0], OPCO, key)
}

#[tokio::test]
async fn a_key_that_the_opco_refuses_changes_nothing() {
    let app = App::start().await;
    let cfa = app.cfa();
    cfa.deliver(&document()).await;
    app.sim.configure(OPCO, |settings| settings.refused_keys.push("mistyped-key".into()));
    app.sim.add_rule(Rule::any().api_key("unknown-key").fail(401));
    for wrong in ["mistyped-key", "unknown-key"] {
        let error = replace_key(&cfa, wrong).await.refused(403, "OPCO_FORBIDDEN");
        expect_words(error["message"].as_str().unwrap(), &["newApiKey", OPCO, "nothing was changed"]);
        assert!(!error.to_string().contains(wrong), "{error}");
    }
    let request = ReplaceApiKeyRequest { new_api_key: "mistyped-key".into() };
    let status = TenantServiceClient::new(cfa.channel.clone()).replace_api_key(request).await.unwrap_err();
    assert_eq!(status.code(), Code::PermissionDenied);
    assert_eq!(app.count("api_keys").await, 0);
    cfa.deliver(&document()).await;

    // The 401 that a stale token gets says nothing of the key.
    app.sim.revoke_tokens(OPCO);
    replace_key(&cfa, "right-key").await.expect(204);
    replace_key(&cfa, "key-of-a-thief").await.refused(403, "HTTP_ERROR");
}

#[tokio::test]
async fn a_key_needs_only_one_of_the_tenants_opcos_to_accept_it() {
    let app = Setup::new().opcos([OPCO, "akto"]).start().await;
    let cfa = app.cfa();
    for opco in [OPCO, "akto"] {
        cfa.at(opco).deliver(&document()).await;
    }
    app.sim.configure("akto", |settings| settings.refused_keys.push("new-key".into()));
    replace_key(&cfa, "new-key").await.expect(204);
    assert_eq!(app.sim.calls(|call| call.api_key == "new-key").len(), 2);
}

#[tokio::test]
async fn a_tenant_can_go_back_to_a_retired_key() {
    let app = App::start().await;
    let (first, second) = (app.cfa(), with_key(&app, "second-key"));
    let job = first.deliver(&document()).await;
    replace_key(&first, &second.key).await.expect(204);
    pause(&app.replicas[0]).await;
    let waiting = second.submit(&document()).await;

    replace_key(&second, &first.key).await.expect(204);
    resume(&app.replicas[0]).await;
    first.completed(&waiting).await;
    assert_eq!(app.sim.writes()[1].api_key, first.key);
    assert_eq!(first.job(job["jobId"].as_str().unwrap()).await, job);
    second.get("jobs").reply().await.refused(403, "HTTP_ERROR");
}

#[tokio::test]
async fn the_old_key_corrects_a_replacement_that_no_opco_could_judge_until_the_new_key_has_served() {
    let app = App::start().await;
    let old = app.cfa();
    let job = old.deliver(&document()).await;
    let unreachable = app.sim.add_rule(Rule::reads().fail(503));
    replace_key(&old, "mistyped-key").await.expect(204);
    replace_key(&old, &old.key).await.expect(204);
    assert_eq!(old.job(job["jobId"].as_str().unwrap()).await, job);

    for key in ["mistyped-again", "right-key"] {
        replace_key(&old, key).await.expect(204);
    }
    app.sim.release(unreachable);
    for retired in ["mistyped-key", "mistyped-again"] {
        replace_key(&with_key(&app, retired), "key-of-a-thief").await.refused(403, "HTTP_ERROR");
    }
    let new = with_key(&app, "right-key");
    assert_eq!(new.job(job["jobId"].as_str().unwrap()).await, job);
    new.deliver(&document()).await;
    replace_key(&old, "key-of-a-thief").await.refused(403, "HTTP_ERROR");
}
