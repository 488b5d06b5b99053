//! SIGTERM with streams open and a call in flight.

use std::time::Instant;

use super::*;

#[tokio::test]
async fn the_call_in_flight_ends_and_streams_can_be_resumed_elsewhere() {
    let mut app = quick().set_opcos("concurrency", 1).start().await;
    let (cfa, call) = (app.cfa(), app.sim.add_rule(Rule::writes().hold()));
    // With no look-up, a facture that was cut off would need a person.
    let in_flight = cfa.submit(&Sample::of(Kind::Facture)).await;
    app.wait_for_writes(1).await;
    let waiting = submit_dossiers(&cfa, 3).await;
    let mut watch = cfa.watch(&in_flight, None).await;
    let seen = watch.next().await.unwrap().revision;
    let events = cfa.get(&format!("jobs/{}/events", waiting[0])).events().await;

    app.replicas[0].signal(Signal::SIGTERM);
    let cut = in_time("the stream's end", watch.0.message()).await.unwrap_err();
    assert_eq!(cut.code(), tonic::Code::Unavailable);
    let last = events.rest().await.pop().unwrap();
    assert_eq!((last.name.as_deref(), &last.data["error"]["code"]), (Some("error"), &json!("UNAVAILABLE")));
    app.sim.release(call);
    assert!(in_time("the exit", app.replicas[0].process.wait()).await.unwrap().success());
    assert_eq!(app.sim.writes().len(), 1, "nothing starts during a shutdown");

    let next = app.add_replica().await;
    let cfa = cfa.via(&app.replicas[next]);
    let rest = cfa.watch(&in_flight, Some(seen)).await.rest().await;
    assert_eq!(Vec::from_iter(rest.iter().map(|job| job.state())), [proto::JobState::Completed]);
    all_completed(&cfa, &waiting).await;
    assert_eq!(app.sim.writes().len(), 4);
}

#[tokio::test]
async fn a_call_that_outlasts_the_grace_period_is_looked_up_without_waiting_for_the_lease() {
    let setup = quick().set("shutdown_grace", "1s").set("jobs.lease", "10m").set_opcos("timeout", "10m");
    let mut app = setup.start().await;
    app.sim.add_rule(Rule::writes().store_first().hang());
    let cfa = app.cfa();
    let id = cfa.submit(&Sample::dossier()).await;
    app.wait_for_writes(1).await;
    let _never_read = cfa.watch(&id, None).await;
    let next = app.add_replica().await;

    let asked = Instant::now();
    assert!(app.replicas[0].stop(Signal::SIGTERM).await.success());
    assert!((1..15).contains(&asked.elapsed().as_secs()), "{:?}", asked.elapsed());
    assert_eq!(steps(&cfa.via(&app.replicas[next]).completed(&id).await, "recovered"), json!([true]));
    assert_eq!(app.sim.writes().len(), 1);
}
