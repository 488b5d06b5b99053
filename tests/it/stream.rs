//! A caller watches a job happen.

use crate::support::proto::JobState::{self, Completed, Failed, Pending, Processing};
use crate::support::proto::{Job, WaitReason};
use crate::support::*;

fn states(jobs: &[Job]) -> Vec<JobState> {
    jobs.iter().map(Job::state).collect()
}

#[tokio::test]
async fn both_streams_show_each_state_from_any_replica() {
    let mut app = Setup::new().role("api").replicas(2).start().await;
    let cfa = app.cfa();
    let id = cfa.submit_grpc(&Sample::dossier()).await;
    let mut streams = Vec::new();
    for replica in &app.replicas {
        let cfa = cfa.via(replica);
        streams.push((cfa.watch(&id, None).await, cfa.get(&format!("jobs/{id}/events")).events().await));
    }

    // The stream shows each state while the job is in it, not only in a replay afterwards.
    let mut expect = async |state, status: &str| {
        for (watch, events) in &mut streams {
            assert_eq!(watch.next().await.unwrap().state(), state);
            assert_eq!(events.next().await.unwrap().data["status"], status);
        }
    };
    expect(Pending, "pending").await;
    let held = app.sim.add_rule(Rule::writes().hold());
    app.add_replica_with(|setup| setup.role("worker")).await;
    expect(Processing, "processing").await;
    app.sim.release(held);
    expect(Completed, "completed").await;

    for (mut watch, mut events) in streams {
        assert!(watch.next().await.is_none() && events.next().await.is_none());
    }
}

#[tokio::test]
async fn a_late_stream_gives_the_end_or_resumes_from_a_revision() {
    let app = App::start().await;
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    cfa.completed(&id).await;

    let life = cfa.watch(&id, Some(0)).await.rest().await;
    assert_eq!(states(&life), [Pending, Processing, Completed]);
    assert_eq!(life.iter().map(|job| job.revision).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(life[1].result_json.is_empty() && life[2].result_json.contains("numeroInterne"));
    assert_eq!(cfa.watch(&id, None).await.rest().await, life[2..]);
    assert_eq!(cfa.watch(&id, Some(1)).await.rest().await, life[1..]);

    let events =
        cfa.get(&format!("jobs/{id}/events")).header("last-event-id", "1").events().await.rest().await;
    assert_eq!(events.iter().map(|event| event.id.as_deref().unwrap()).collect::<Vec<_>>(), ["2", "3"]);
}

#[tokio::test]
async fn a_stream_shows_a_retry_and_ends_with_the_error() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().times(1).fail(503));
    app.sim.add_rule(Rule::writes().fail(400));
    let id = cfa.submit(&Sample::dossier()).await;

    let life = cfa.watch(&id, Some(0)).await.rest().await;
    assert!(life.iter().any(|job| job.wait.as_ref().is_some_and(|wait| wait.reason() == WaitReason::Retry)));
    let (last, earlier) = life.split_last().unwrap();
    assert_eq!((last.state(), last.attempts), (Failed, 2));
    assert_eq!(last.error.as_ref().unwrap().code, "OPCO_REJECTED");
    assert!(earlier.iter().all(|job| job.error.is_none()), "{earlier:?}");
}
