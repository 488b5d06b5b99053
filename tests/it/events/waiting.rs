//! The `job.waiting` event.

use futures_util::{StreamExt, stream};

use super::{Hook, setup};
use crate::support::proto::admin_service_client::AdminServiceClient;
use crate::support::proto::{PauseLaneRequest, ResumeLaneRequest};
use crate::support::*;

const EVENT: &str = "job.waiting";
/// Stays paused, so that a job sent to it is announced after every wait that began earlier.
const PAUSED: &str = "atlas";

async fn start(setup: Setup) -> (App, Cfa, Hook) {
    let app = setup.opcos([OPCO, PAUSED]).set("jobs.announce_wait_after", "1s").start().await;
    pause(&app, PAUSED).await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &[EVENT]).await;
    (app, cfa, hook)
}

async fn pause(app: &App, opco: &str) {
    let mut admin = AdminServiceClient::new(app.replicas[0].admin());
    admin.pause_lane(PauseLaneRequest { opco_id: opco.into() }).await.unwrap();
}

async fn resume(app: &App) {
    let mut admin = AdminServiceClient::new(app.replicas[0].admin());
    admin.resume_lane(ResumeLaneRequest { opco_id: OPCO.into() }).await.unwrap();
}

fn reasons(hook: &Hook, id: &str) -> Vec<Value> {
    let events = hook.receiver.data_of(EVENT).into_iter();
    events.filter(|job| job["jobId"] == id).map(|mut job| job["wait"]["reason"].take()).collect()
}

async fn announced(hook: &Hook, id: &str, count: usize) {
    until(EVENT, async || reasons(hook, id).len() >= count).await;
}

/// Returns once a whole pass has run in which every wait so far was long enough.
async fn after_a_pass(cfa: &Cfa, hook: &Hook) {
    for _ in 0..2 {
        announced(hook, &cfa.at(PAUSED).submit(&Sample::dossier()).await, 1).await;
    }
    hook.settled(cfa).await;
}

#[tokio::test]
async fn a_pause_is_announced_once_whatever_the_replicas_do() {
    let (mut app, cfa, hook) = start(setup().replicas(2)).await;
    let delivered = cfa.deliver(&Sample::dossier()).await;
    pause(&app, OPCO).await;
    app.cfa().submit(&Sample::dossier()).await;
    let sync = cfa.post("sync").reply().await.accepted();
    let id = cfa.submit(&Sample::dossier()).await;
    announced(&hook, &id, 1).await;
    assert_eq!(hook.receiver.data_of(EVENT), [cfa.job(&id).await]);
    let sent_at = hook.receiver.posts()[0].body["timestamp"].clone();
    let [sent_at, created_at] = [&sent_at, &cfa.job(&id).await["createdAt"]]
        .map(|time| chrono::DateTime::parse_from_rfc3339(time.as_str().unwrap()).unwrap());
    assert!((sent_at - created_at).num_seconds() >= 1);

    for replica in &mut app.replicas {
        replica.stop(Signal::SIGTERM).await;
    }
    app.redis_command::<()>(&["FLUSHALL"]).await;
    let restarted = app.add_replica().await;
    after_a_pass(&cfa.via(&app.replicas[restarted]), &hook).await;
    assert_eq!(reasons(&hook, &id), ["paused"]);
    assert!(
        reasons(&hook, &sync).is_empty() && reasons(&hook, delivered["jobId"].as_str().unwrap()).is_empty()
    );
    assert_eq!(app.count("announced_waits").await, 3, "the tenant with no hook has no row");
}

#[tokio::test]
async fn an_outage_is_announced_for_the_jobs_that_met_it_and_those_behind_them() {
    let (app, cfa, hook) = start(setup()).await;
    app.sim.configure(OPCO, |settings| settings.outage = true);
    let mut ids = Vec::new();
    for _ in 0..10 {
        ids.push(cfa.submit(&Sample::dossier()).await);
    }
    for id in &ids {
        announced(&hook, id, 1).await;
    }
    let revisions = Vec::from_iter(hook.receiver.data_of(EVENT).iter().map(|job| job["revision"] == 1));
    assert!(revisions.contains(&true) && revisions.contains(&false), "{revisions:?}");

    after_a_pass(&cfa, &hook).await;
    for id in &ids {
        assert_eq!(reasons(&hook, id), ["outage"]);
    }
}

#[tokio::test]
async fn a_wait_goes_on_through_failed_calls_and_a_trimmed_history() {
    let (app, ..) = start(setup()).await;
    let cfa = app.cfa();
    app.sim.add_rule(Rule::writes().fail(503));
    // It takes several jobs to have a route held. One is then left to make all its probes.
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(cfa.submit(&Sample::dossier()).await);
    }
    let id = ids.pop().unwrap();
    cfa.wait_for(&id, |job| job["wait"]["reason"] == "outage").await;
    for other in ids {
        let cancel = async || cfa.post(&format!("jobs/{other}/cancel")).reply().await.status == 200;
        until("a job to be cancelled", cancel).await;
    }
    let hook = Hook::new(&cfa, &[EVENT]).await;
    announced(&hook, &id, 1).await;
    // Each resume has the job tried at once, which adds two changes to a history that keeps 256.
    let told_at = cfa.job(&id).await["revision"].as_u64().unwrap();
    until("a long history", async || {
        resume(&app).await;
        cfa.job(&id).await["revision"].as_u64().unwrap() > told_at + 270
    })
    .await;
    after_a_pass(&cfa, &hook).await;
    assert_eq!(reasons(&hook, &id), ["outage"]);
}

#[tokio::test]
async fn another_reason_and_another_step_are_each_announced() {
    let (app, cfa, hook) = start(setup()).await;
    let [dossiers, conventions] =
        ["/v1/dossiers", "/v1/conventions"].map(|path| app.sim.add_rule(Rule::post(path).fail(429)));
    pause(&app, OPCO).await;
    let id = cfa.submit(&Sample::composite(&[Kind::Dossier, Kind::Convention])).await;
    announced(&hook, &id, 1).await;
    resume(&app).await;
    announced(&hook, &id, 2).await;
    app.sim.release(dossiers);
    announced(&hook, &id, 3).await;
    app.sim.release(conventions);
    cfa.completed(&id).await;
    assert_eq!(reasons(&hook, &id), ["paused", "throttled", "throttled"]);
}

#[tokio::test]
async fn a_refused_key_is_announced_for_the_jobs_that_only_its_hold_shows() {
    let (app, cfa, hook) = start(setup()).await;
    cfa.deliver(&Sample::dossier()).await;
    app.sim.configure(OPCO, |settings| settings.refused_keys.push(cfa.key.clone()));
    let first = cfa.submit(&Sample::dossier()).await;
    announced(&hook, &first, 1).await;
    let second = cfa.submit(&Sample::dossier()).await;
    after_a_pass(&cfa, &hook).await;
    assert_eq!(cfa.job(&second).await["attempts"], 0);
    assert_eq!([reasons(&hook, &first), reasons(&hook, &second)], [["api-key"], ["api-key"]]);
}

#[tokio::test]
async fn a_backlog_of_several_pages_is_announced_whole() {
    const JOBS: usize = 520;
    let (app, cfa, hook) = start(setup()).await;
    pause(&app, OPCO).await;
    let submit = async |_| cfa.submit(&Sample::dossier()).await;
    let ids: Vec<String> = stream::iter(0..JOBS).map(submit).buffer_unordered(16).collect().await;
    hook.receiver.wait_for(JOBS).await;
    after_a_pass(&cfa, &hook).await;
    let events = hook.receiver.data_of(EVENT);
    assert!(ids.iter().all(|id| events.iter().filter(|job| job["jobId"] == **id).count() == 1));
}
