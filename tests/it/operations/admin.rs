//! The operator's service.

mod search;

use tonic::Code;

use super::*;
use crate::support::proto::{
    BatchCancelJobsRequest, CancelAnyJobRequest, GetAnyJobRequest, JobState, ListAllJobsRequest,
    ListRecentFailuresRequest, Resolution, ResolveAnyJobRequest, ResolveJobRequest,
};

#[tokio::test]
async fn a_pause_holds_on_every_replica_through_a_flush_and_a_restart() {
    let mut app = Setup::new().opcos([OPCO, "akto"]).replicas(2).start().await;
    pause(&app.replicas[0]).await;
    let cfa = app.cfa().via(&app.replicas[1]);
    let id = cfa.submit(&document()).await;
    assert_eq!(cfa.job(&id).await["wait"]["reason"], "paused");

    app.redis_command::<()>(&["FLUSHALL"]).await;
    app.replicas[0].stop(Signal::SIGTERM).await;
    app.add_replica().await;
    let queues = async || app.redis_command::<Vec<String>>(&["KEYS", &format!("*:{OPCO}:q:*")]).await;
    until("the job to be back in its lane", async || !queues().await.is_empty()).await;
    cfa.at("akto").deliver(&document()).await;
    for replica in &app.replicas[1..] {
        let lane = lane(replica).await;
        assert_eq!((lane.pause.unwrap().reason(), lane.waiting), (WaitReason::Paused, 1));
    }
    assert!(app.sim.calls(|call| call.opco == OPCO).is_empty());

    resume(&app.replicas[2]).await;
    assert_eq!(pause_reason(&app.replicas[1]).await, None);
    cfa.completed(&id).await;
}

#[tokio::test]
async fn a_lane_shows_its_jobs_and_its_limits() {
    let app = Setup::new().set_opcos("concurrency", 2).set_opcos("rate_per_second", 50).start().await;
    let (cfa, replica) = (app.cfa(), &app.replicas[0]);
    unresolved_job(&app, &cfa).await;
    app.sim.add_rule(Rule::writes().hold());
    submit_many(&cfa, Kind::Document, 5).await;
    app.wait_for_writes(3).await;

    let lane = lane(replica).await;
    assert_eq!((lane.waiting, lane.in_flight, lane.unresolved), (3, 2, 1));
    assert_eq!((lane.concurrency_limit, lane.rate_limit, lane.current_rate), (2, 50.0, 50.0));
    assert_eq!(lane.calls_by_minute.iter().sum::<u64>(), 3 + app.sim.calls(is_status_read).len() as u64);
    assert!(lane.pause.is_none() && lane.oldest_create_time.is_some());

    let unknown = operator(replica).pause_lane(PauseLaneRequest { opco_id: "akto".into() }).await;
    assert_eq!(unknown.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn the_operator_sees_every_tenants_jobs_but_no_paperwork_and_no_result() {
    let app = App::start().await;
    let (mut ids, mut private) = (Vec::new(), Vec::new());
    // An invoice's number is in its job's subject, so it must not be the marker.
    let composite = Sample::of(Kind::Composite).with("/facture/numero", "F-7");
    for (cfa, sample) in [(app.cfa(), Sample::dossier()), (app.cfa(), composite)] {
        let job = cfa.deliver(&sample).await;
        ids.push(job["jobId"].as_str().unwrap().to_owned());
        private.extend([cfa.key, sample.marker, "numeroInterne".to_owned()]);
        assert!(job["result"]["numeroInterne"].is_string());
    }

    let mut operator = operator(&app.replicas[0]);
    let listed = operator.list_all_jobs(ListAllJobsRequest::default()).await.unwrap().into_inner().jobs;
    assert!(listed.iter().rev().map(|entry| &entry.job.as_ref().unwrap().job_id).eq(&ids));
    assert_ne!(listed[0].tenant_id, listed[1].tenant_id);
    let mut shown = format!("{listed:?}");
    for job_id in ids {
        let found = operator.get_any_job(GetAnyJobRequest { job_id }).await.unwrap().into_inner();
        assert!(found.changes.len() >= 2, "{found:?}");
        shown += &format!("{found:?}");
    }
    assert!(private.iter().all(|text| !shown.contains(text)), "{shown}");
}

#[tokio::test]
async fn the_operator_resolves_and_cancels_any_tenants_job() {
    let app = App::start().await;
    let (cfa, mut operator) = (app.cfa(), operator(&app.replicas[0]));
    for (resolution, result, calls) in
        [(Resolution::Arrived, r#"{"numeroInterneFacture": "F-1"}"#, 1), (Resolution::Resend, "", 3)]
    {
        let job_id = unresolved_job(&app, &cfa).await;
        let request = Some(ResolveJobRequest {
            job_id: job_id.clone(),
            resolution: resolution.into(),
            result_json: result.into(),
            ..Default::default()
        });
        let reply = operator.resolve_any_job(ResolveAnyJobRequest { request }).await.unwrap();
        assert!(!format!("{reply:?}").contains("numeroInterneFacture"), "the result is shown");
        let job = cfa.completed(&job_id).await;
        assert_eq!(job["result"]["numeroInterneFacture"] == "F-1", resolution == Resolution::Arrived);
        assert_eq!(app.sim.writes().len(), calls);
    }

    pause(&app.replicas[0]).await;
    let job_id = cfa.submit(&document()).await;
    let reply = operator.cancel_any_job(CancelAnyJobRequest { job_id }).await.unwrap();
    assert_eq!(reply.into_inner().job.unwrap().state(), JobState::Cancelled);
    expect_words(&app.logs(), &["an operator resolved", "an operator cancelled", "an operator changed"]);
}

#[tokio::test]
async fn a_batch_cancels_what_it_can_and_says_why_not_the_rest() {
    let app = App::start().await;
    let (cfa, mut operator) = (app.cfa(), operator(&app.replicas[0]));
    let in_doubt = unresolved_job(&app, &cfa).await;
    pause(&app.replicas[0]).await;
    let mut job_ids = submit_many(&cfa, Kind::Document, 41).await;
    let kept = job_ids.pop().unwrap();

    let too_many = BatchCancelJobsRequest { job_ids: vec![kept.clone(); 501] };
    assert_eq!(operator.batch_cancel_jobs(too_many).await.unwrap_err().code(), Code::InvalidArgument);
    job_ids.extend([job_ids[0].clone(), in_doubt.clone(), "no-such-job".to_owned()]);
    for _ in 0..2 {
        let request = BatchCancelJobsRequest { job_ids: job_ids.clone() };
        let reply = operator.batch_cancel_jobs(request).await.unwrap().into_inner();
        assert_eq!(reply.cancelled, 40);
        assert!(reply.uncancelled.iter().map(|job| job.job_id.as_str()).eq([&in_doubt, "no-such-job"]));
        expect_words(&reply.uncancelled[0].message, &["already ended"]);
    }
    assert_eq!(app.count("jobs WHERE error_code = 'CANCELLED'").await, 40);
    assert_eq!(cfa.job(&kept).await["status"], "pending");
}

#[tokio::test]
async fn a_failure_is_recent_by_when_it_failed_however_long_the_job_waited() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().fail(400));
    let ids = submit_many(&cfa, Kind::Document, 3).await;
    for id in &ids {
        cfa.failed(id).await;
    }
    for (column, id) in [("created_at", &ids[0]), ("created_at", &ids[1]), ("finished_at", &ids[1])] {
        app.sql(&format!("UPDATE jobs SET {column} = now() - interval '25 hours' WHERE id = '{id}'")).await;
    }
    let reply = operator(&app.replicas[0]).list_recent_failures(ListRecentFailuresRequest {}).await.unwrap();
    let [group] = &reply.get_ref().groups[..] else { panic!("{reply:?}") };
    assert_eq!((&*group.opco_id, &*group.error_code, group.count), (OPCO, "OPCO_REJECTED", 2));
    let span = group.last_failure_time.unwrap().seconds - group.oldest_create_time.unwrap().seconds;
    assert!(span > 24 * 3600 && !reply.get_ref().capped, "{reply:?}");
}
