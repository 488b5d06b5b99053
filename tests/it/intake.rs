//! What is accepted, what is recognised as a repeat, and that a refusal leaves nothing behind.

use std::assert_matches;
use std::collections::BTreeSet;

use futures_util::future::join_all;
use sha2::{Digest, Sha256};
use tonic::Code;
use tonic_types::StatusExt;

use crate::support::proto::SubmitJobRequest;
use crate::support::proto::job_service_client::JobServiceClient;
use crate::support::*;

async fn submit_with_key(cfa: &Cfa, sample: &Sample, key: &str) -> Reply {
    cfa.posting(sample).header("idempotency-key", key).reply().await
}

#[tokio::test]
async fn a_repeated_key_names_the_first_job_and_makes_one_call() {
    let app = App::start().await;
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    let held = app.sim.add_rule(Rule::writes().hold());
    let id = submit_with_key(&cfa, &facture, "invoice 42").await.accepted();
    let url = format!("/opco-ep/jobs/{id}");
    let mut duplicate =
        json!({ "jobId": id, "status": "duplicate", "jobStatus": "processing", "statusUrl": url });
    app.wait_for_writes(1).await;
    assert_eq!(submit_with_key(&cfa, &facture, "invoice 42").await.expect(200), duplicate);
    app.sim.release(held);

    // The key outlives the payload, and sees through whitespace, key order and the way the file travels.
    duplicate["jobStatus"] = cfa.completed(&id).await["status"].take();
    let fields =
        facture.body.as_object().unwrap().iter().rev().map(|(key, value)| format!("{key:?} : {value:#}"));
    let reordered = format!("{{\n{}\n}}", fields.collect::<Vec<_>>().join(",\n"));
    let request = cfa.post("factures").header("content-type", "application/json").body(reordered);
    assert_eq!(request.header("idempotency-key", "invoice 42").reply().await.expect(200), duplicate);
    let request = SubmitJobRequest { idempotency_key: "invoice 42".into(), ..cfa.grpc_request(&facture) };
    let reply = cfa.grpc().submit_job(request).await.unwrap().into_inner();
    assert_eq!((reply.job_id, reply.duplicate), (id, true));

    assert_eq!((app.count("jobs").await, app.sim.writes().len()), (1, 1));
}

#[tokio::test]
async fn simultaneous_repeats_make_one_job() {
    let app = Setup::new().replicas(2).start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let callers = [cfa.clone(), cfa.via(&app.replicas[1])];
    let replies =
        join_all(callers.iter().cycle().take(40).map(|cfa| submit_with_key(cfa, &dossier, "k"))).await;

    let count = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!((count(202), count(200)), (1, 39), "{replies:?}");
    let id = &replies[0].body["jobId"];
    assert!(replies.iter().all(|reply| reply.body["jobId"] == *id));
    cfa.completed(id.as_str().unwrap()).await;
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn a_key_reused_for_another_request_is_refused() {
    let app = Setup::new().opcos([OPCO, "akto"]).start().await;
    let (cfa, facture) = (app.cfa(), Sample::of(Kind::Facture));
    cfa.completed(&submit_with_key(&cfa, &facture, "k").await.accepted()).await;

    for (cfa, other) in [
        (&cfa, facture.clone().with("/montantTotal", 3330.41)),
        (&cfa, facture.clone().with_file(b"%PDF-1.4 another")),
        (&cfa, Sample::dossier()),
        (&cfa.at("akto"), facture.clone()),
    ] {
        submit_with_key(cfa, &other, "k").await.refused(422, "IDEMPOTENCY_KEY_REUSED");
        let request = SubmitJobRequest { idempotency_key: "k".into(), ..cfa.grpc_request(&other) };
        let status = cfa.grpc().submit_job(request).await.unwrap_err();
        assert_eq!(status.get_details_error_info().unwrap().reason, "IDEMPOTENCY_KEY_REUSED");
    }
    assert_eq!(app.count("jobs").await, 1);
}

#[tokio::test]
async fn a_caller_can_work_out_the_job_id_from_its_keys() {
    let app = App::start().await;
    let dossier = Sample::dossier();
    for cfa in [app.cfa(), app.cfa()] {
        let digest = Sha256::digest(hex::encode(Sha256::digest(&cfa.key)) + "contract-7");
        let expected = uuid::Uuid::from_slice(&digest[..16]).unwrap();
        assert_eq!(submit_with_key(&cfa, &dossier, "contract-7").await.accepted(), expected.to_string());
    }
}

#[tokio::test]
async fn without_a_key_each_request_is_a_job_and_only_the_first_is_sent() {
    let app = App::start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let (first, second) = (cfa.deliver(&dossier).await, cfa.deliver(&dossier).await);
    assert_ne!(first["jobId"], second["jobId"]);
    assert_eq!(second["duplicateOf"], first["jobId"]);
    assert_eq!(app.sim.dossiers(OPCO).len(), 1);
}

#[tokio::test]
async fn with_redis_down_a_submit_is_refused_and_leaves_nothing() {
    let mut app = App::start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    app.redis.stop().await.unwrap();

    submit_with_key(&cfa, &dossier, "k").await.expect(503);
    let status = cfa.grpc().submit_job(cfa.grpc_request(&dossier)).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!((app.count("jobs").await, app.count("payloads").await), (0, 0));

    app.redis.restart().await.unwrap();
    let again = async || Some(submit_with_key(&cfa, &dossier, "k").await).filter(|reply| reply.status != 503);
    cfa.completed(&eventually("Redis to be back", again).await.accepted()).await;
    assert_eq!(app.sim.writes().len(), 1);
}

#[tokio::test]
async fn every_fault_is_named_by_its_path_through_both_apis() {
    let app = App::start().await;
    let cfa = app.cfa();
    let dossier =
        Sample::dossier().without("/cerfa/employeur").with("/cerfa/contrat/dateDebutContrat", "soon");
    let convention = Sample::of(Kind::Convention).without("/apprenti/nom").without("/numeroInterneDossier");
    let composite = Sample::composite(&[Kind::Facture, Kind::Document]);
    let composite = composite.without("/dossier/cerfa/apprenti").without("/documents/0/typeFichier");
    for (sample, paths) in [
        (dossier, &["cerfa.contrat.dateDebutContrat", "cerfa.employeur"][..]),
        (convention.with_file(b"plain text"), &["_files.convention", "apprenti.nom", "numeroInterneDossier"]),
        (Sample::of(Kind::Facture).without("/_files"), &["_files.facture"]),
        (Sample::of(Kind::Document).with("/objets", json!([])), &["objets"]),
        (composite, &["documents[0].typeFichier", "dossier.cerfa.apprenti"]),
    ] {
        let paths = BTreeSet::from_iter(paths.iter().copied());
        let error = cfa.posting(&sample).reply().await.refused(400, "VALIDATION_ERROR");
        assert_eq!(paths_in(&error["details"]), paths, "{error}");

        let status = cfa.grpc().submit_job(cfa.grpc_request(&sample)).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        let violations = status.get_details_bad_request().unwrap().field_violations;
        assert_eq!(violations.iter().map(|violation| &*violation.field).collect::<BTreeSet<_>>(), paths);
    }
    assert_eq!(app.count("jobs").await, 0);
}

#[tokio::test]
async fn an_unreadable_request_is_told_why() {
    let app = App::start().await;
    let cfa = app.cfa();
    let raw =
        |body: &[u8]| cfa.post("dossiers").header("content-type", "application/json").body(body.to_vec());
    let dossier = Sample::dossier();
    for (request, cause) in [
        (raw(b"{\n\"cerfa\": {,}}"), "line 2"),
        (raw(b""), "empty"),
        (raw(b"[]"), "object"),
        (raw(b"{\"cerfa\": {\"nom\": \"Zo\xe9\"}}"), "UTF-8"),
        (raw(br#"{"cerfa": {"maitre2": {}, "maitre2": {}}}"#), "cerfa.maitre2"),
        (cfa.posting(&Sample::of(Kind::Facture).with("/_files/facture", "JVBER*0x")), "base64"),
        (cfa.posting(&dossier).query(&[("priority", "urgent")]), "priority"),
        (cfa.posting(&dossier).query(&[("resumes", "yesterday")]), "resumes"),
        (cfa.posting(&dossier).query(&[("validateOnly", "perhaps")]), "validateOnly"),
    ] {
        let error = request.reply().await.refused(400, "VALIDATION_ERROR");
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
    let status = cfa.grpc().submit_job(SubmitJobRequest::default()).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert_eq!(app.count("jobs").await, 0);
}

#[tokio::test]
async fn a_missing_api_key_or_an_unknown_opco_is_refused() {
    let app = App::start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let keyless = http().post(format!("{}/dossiers", app.replicas[0].url("http"))).json(&dossier.body);
    keyless.reply().await.refused(403, "HTTP_ERROR");
    let status =
        JobServiceClient::new(app.replicas[0].anonymous()).submit_job(cfa.grpc_request(&dossier)).await;
    assert_eq!(status.unwrap_err().code(), Code::Unauthenticated);

    let reply = cfa.at("opco-xy").posting(&dossier).reply().await;
    assert!((400..500).contains(&reply.status) && reply.body.to_string().contains(OPCO), "{reply:?}");
    let status = cfa.grpc().submit_job(cfa.at("opco-xy").grpc_request(&dossier)).await.unwrap_err();
    assert_matches!(status.code(), Code::NotFound | Code::InvalidArgument, "{status}");
    assert_eq!(app.count("jobs").await, 0);
}
