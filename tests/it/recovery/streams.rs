//! Subscribers that come early, late, never read or vanish.

use futures_util::future::join_all;

use super::api::{Api, both};
use super::*;

#[tokio::test]
async fn a_stream_on_another_replica_gets_the_end_whenever_it_opened() {
    let mut app = quick().role("api").start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let call = app.sim.add_rule(Rule::writes().hold());
    let id = cfa.submit(&dossier).await;
    let subscribe = async || join_all([Api::Rest, Api::Grpc].map(|api| api.subscribe(&cfa, &id, None))).await;

    let before = subscribe().await;
    app.add_replica_with(|setup| setup.role("worker")).await;
    sent(&app, &dossier, 1).await;
    let during = subscribe().await;
    app.sim.release(call);
    let job = cfa.completed(&id).await;
    for (subscribers, changes) in [(before, 3), (during, 2), (subscribe().await, 1)] {
        for subscriber in subscribers {
            let seen = subscriber.rest().await;
            assert_eq!((seen.len(), seen.last()), (changes, Some(&job)));
        }
    }
    assert!(cfa.watch(&id, Some(3)).await.rest().await.is_empty());
    cfa.get(&format!("jobs/{id}/events?afterRevision=3")).reply().await.expect(204);
    cfa.get(&format!("jobs/{id}/events?afterRevision=4")).reply().await.refused(400, "VALIDATION_ERROR");
}

#[tokio::test]
async fn a_stream_that_races_its_job_misses_nothing() {
    let app = quick().replicas(2).start().await;
    both(async |api| {
        let cfa = app.cfa();
        let elsewhere = cfa.via(&app.replicas[1]);
        for _ in 0..25 {
            let id = api.submit(&cfa, &Sample::dossier()).await;
            let seen = api.subscribe(&elsewhere, &id, Some(0)).await.rest().await;
            let statuses = Vec::from_iter(seen.iter().map(|job| &job["status"]));
            assert_eq!(statuses, ["pending", "processing", "completed"]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_stream_gets_the_end_though_redis_carries_no_hint() {
    let mut app = quick().role("api").start().await;
    app.add_replica_with(|setup| setup.role("worker")).await;
    let (cfa, call) = (app.cfa(), app.sim.add_rule(Rule::writes().hold()));
    let id = cfa.submit(&Sample::dossier()).await;
    app.wait_for_writes(1).await;
    let subscriber = Api::Grpc.subscribe(&cfa, &id, None).await;
    app.redis.crash().await.unwrap();
    app.sim.release(call);
    assert_eq!(subscriber.rest().await.last().unwrap()["status"], "completed");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_levels_off_under_subscribers_that_never_read_or_vanish() {
    let app = quick().role("api").start().await;
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    let resident_kib = || app.replicas[0].memory_kib("VmRSS:");
    let open_500 = async || {
        let connection = cfa.via(&app.replicas[0]);
        join_all((0..500).map(|_| connection.watch(&id, None))).await
    };

    let never_read = open_500().await;
    let mut sizes = Vec::new();
    for _ in 0..20 {
        drop(open_500().await);
        sizes.push(resident_kib());
    }
    // An open stream takes several KiB, so keeping the last 5,000 would add far more.
    let (midway, at_the_end) = (sizes[..10].iter().max().unwrap(), sizes[17..].iter().min().unwrap());
    assert!(at_the_end - midway < 8 << 10, "{sizes:?}");

    Api::Rest.cancel(&cfa, &id).await.unwrap();
    assert!(join_all(never_read.into_iter().map(Watch::rest)).await.iter().all(|seen| seen.len() == 2));
}
