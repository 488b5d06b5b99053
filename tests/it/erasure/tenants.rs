//! Deleting a tenant leaves both stores as if it had never been.

use uuid::Uuid;

use super::every_table::{assert_filled, use_everything};
use super::stores::Baseline;
use super::*;
use crate::events::receiver::Receiver;
use crate::sealing::holds;
use crate::support::proto::DeleteTenantRequest;

const THROTTLING_OPCO: &str = "atlas";
const BROKEN_OPCO: &str = "ocapiat";

fn document() -> Sample {
    Sample::of(Kind::Document)
}

/// Starts a deletion, and returns once it has begun to refuse the tenant's requests and has removed its open jobs.
async fn begin_deletion(app: &App, cfa: &Cfa) -> tokio::task::JoinHandle<Reply> {
    let deletion = tokio::spawn(cfa.request(Method::DELETE, "/tenant").reply());
    until("the open jobs to go", async || app.count("payloads").await == 0).await;
    cfa.get("/tenant").reply().await.refused(403, "HTTP_ERROR");
    deletion
}

/// Leaves tickets that are queued, delayed and parked, and a hold on the tenant.
async fn fill_lanes(app: &App, cfa: &Cfa) {
    app.sim.add_rule(Rule::writes().opco(THROTTLING_OPCO).fail(429).header("Retry-After", "600"));
    app.sim.add_rule(Rule::writes().opco(BROKEN_OPCO).fail(503));
    for opco in [THROTTLING_OPCO, OPCO].into_iter().chain([BROKEN_OPCO; 6]) {
        cfa.at(opco).submit(&document()).await;
    }
    let id = Uuid::parse_str(text(&tenant(cfa).await["tenantId"])).unwrap().simple().to_string();
    until("the tenant to be all over Redis", async || {
        let members = stores::redis(app).await;
        let has = |part: &&str| {
            members
                .iter()
                .any(|(key, member)| key.contains(part) && (key.contains(&id) || holds(member, &id)))
        };
        [":q:", ":turns", ":delayed", ":parked", ":holds", ":holds-due", ":tried:"].iter().all(has)
    })
    .await;
}

#[tokio::test]
async fn no_row_and_no_redis_member_is_left() {
    let mut app = setup().opcos([AKTO, OPCO, THROTTLING_OPCO, BROKEN_OPCO]).replicas(2).start().await;
    let (other, receiver) = (app.cfa(), Receiver::start().await);
    other.deliver(&Sample::of(Kind::Composite)).await;
    sync(&other).await;
    app.expire_jobs().await;
    rename(&other, "Another CFA").await.expect(200);
    Feed::new(&app, Some(&other), &["job.completed"]).await;
    Feed::new(&app, None, &["job.failed"]).await;
    let baseline = Baseline::take(&app).await;

    let (cfa, retired) = use_everything(&mut app, &receiver).await;
    pause(&app, OPCO).await;
    fill_lanes(&app, &cfa).await;
    let filled = stores::tables(&app).await;
    assert_filled(&baseline.0, &filled, &[]);
    let ids = sqlx::query_scalar::<_, Uuid>("SELECT id FROM jobs UNION SELECT tenant FROM jobs");
    let ids = ids.fetch_all(&mut app.connect().await).await.unwrap();

    delete(&retired[0]).await.refused(403, "HTTP_ERROR");
    let erased = delete(&cfa.via(&app.replicas[1])).await.expect(200)["erased"].take();
    baseline.assert_restored(&app).await;
    for (key, member) in stores::redis(&app).await {
        let has = |id: &Uuid| holds(&member, id.as_bytes()) || holds(&member, id.simple().to_string());
        assert!(!ids.iter().any(has), "{key} has an id of the tenant");
    }
    let gone = |table: &str| filled[table].len() - baseline.0[table].len();
    assert_eq!((&erased["registerEntries"], &erased["receipts"]), (&json!(gone("register")), &json!(2)));
    assert!(erased["jobs"].as_u64() >= Some(gone("jobs") as u64) && erased["events"].as_u64() >= Some(1));

    let again = client(&cfa).delete_tenant(DeleteTenantRequest {}).await.unwrap().into_inner();
    assert_eq!(again.erased, Some(proto::Erased::default()));
    baseline.assert_restored(&app).await;
}

#[tokio::test]
async fn another_tenant_keeps_its_jobs_its_events_and_its_place_in_the_lane() {
    let app = setup().start().await;
    let (cfa, other, dossier) = (app.cfa(), app.cfa(), Sample::dossier());
    let everyones = Feed::new(&app, None, &["job.completed"]).await;
    // The two have the same contract, so their entries share an identity.
    let delivered = other.deliver(&dossier).await;
    pause(&app, OPCO).await;
    let waiting = other.at(OPCO).submit(&document()).await;
    let events = everyones.contents().await;
    assert!(events.contains(text(&delivered["jobId"])));
    let baseline = Baseline::take(&app).await;

    cfa.deliver(&dossier).await;
    cfa.at(OPCO).submit(&document()).await;
    let erased = json!({ "jobs": 2, "registerEntries": 1, "receipts": 0, "events": 1 });
    assert_eq!(delete(&cfa).await.expect(200)["erased"], erased);
    baseline.assert_restored(&app).await;
    assert_eq!(everyones.contents().await, events);
    resume(&app, OPCO).await;
    other.at(OPCO).completed(&waiting).await;
    assert_eq!(other.deliver(&dossier).await["duplicateOf"], delivered["jobId"]);
}

#[tokio::test]
async fn calls_that_are_out_on_another_replica_leave_nothing() {
    let mut app = setup().role("api").start().await;
    app.add_replica_with(|setup| setup.role("worker")).await;
    let (cfa, other) = (app.cfa(), app.cfa());
    Feed::new(&app, None, &["*"]).await;
    app.keep_status_up();
    let baseline = Baseline::take(&app).await;

    // Each would leave something else behind: entries and events, a hold, a failing route, what a list shows.
    app.sim.seed_dossiers(AKTO, &cfa.key, 3);
    let mut held = vec![app.sim.add_rule(Rule::reads().hold())];
    cfa.post("sync").reply().await.accepted();
    for rule in
        [Rule::writes(), Rule::writes().fail(429).header("Retry-After", "600"), Rule::writes().fail(503)]
    {
        let dossier = Sample::dossier();
        held.push(app.sim.add_rule(rule.body_contains(&dossier.marker).hold()));
        cfa.submit(&dossier).await;
    }
    let read = tokio::spawn(cfa.get("factures").reply());
    app.wait_for_calls(5, |call| call.is_write() || is_record_read(call)).await;

    let deletion = begin_deletion(&app, &cfa).await;
    cfa.posting(&document()).reply().await.refused(403, "HTTP_ERROR");
    replace_key(&cfa, &other).await.refused(403, "HTTP_ERROR");
    // Another tenant's change to the cached settings does not wait for the deletion.
    delete(&other).await.expect(200);
    assert!(!deletion.is_finished());
    held.into_iter().for_each(|rule| app.sim.release(rule));
    assert_eq!(deletion.await.unwrap().expect(200)["erased"]["jobs"], 4);
    read.await.unwrap();

    // A replica that shuts down first records how its calls ended.
    assert!(app.replicas[1].stop(Signal::SIGTERM).await.success());
    baseline.assert_restored(&app).await;
    assert_eq!(app.sim.dossiers(AKTO).len(), 4);
}

#[tokio::test]
async fn a_replica_that_was_frozen_throughout_brings_nothing_back() {
    let mut app = setup().set("jobs.lease", "2s").role("api").start().await;
    app.add_replica_with(|setup| setup.role("worker")).await;
    let cfa = app.cfa();
    Feed::new(&app, None, &["*"]).await;
    let baseline = Baseline::take(&app).await;
    let held = app.sim.add_rule(Rule::writes().hold());
    cfa.submit(&Sample::dossier()).await;
    app.wait_for_writes(1).await;
    app.replicas[1].signal(Signal::SIGSTOP);

    delete(&cfa).await.expect(200);
    app.sim.release(held);
    assert!(app.replicas[1].stop(Signal::SIGTERM).await.success());
    assert!(app.replicas[1].log().contains("a success came after the lease was lost"));
    baseline.assert_restored(&app).await;
}

#[tokio::test]
async fn a_deletion_that_fails_halfway_is_finished_by_a_repeat() {
    let mut app = setup().start().await;
    let receiver = Receiver::start().await;
    app.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'the disk is full'; END $$",
    )
    .await;
    let baseline = Baseline::take(&app).await;
    let (cfa, retired) = use_everything(&mut app, &receiver).await;
    for table in ["register", "deliveries", "working_keys", "api_keys"] {
        app.sql(&format!(
            "CREATE TRIGGER fail BEFORE DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION fail()"
        ))
        .await;
        delete(&cfa).await.refused(500, "INTERNAL");
        app.sql(&format!("DROP TRIGGER fail ON {table}")).await;
        for key in retired.iter().chain([&cfa]) {
            key.posting(&document()).reply().await.refused(403, "HTTP_ERROR");
        }
    }
    app.replicas[0].stop(Signal::SIGTERM).await;
    let restarted = app.add_replica().await;
    let cfa = cfa.via(&app.replicas[restarted]);
    cfa.get("jobs").reply().await.refused(403, "HTTP_ERROR");
    delete(&cfa).await.expect(200);
    baseline.assert_restored(&app).await;
}

#[tokio::test]
async fn the_key_of_a_deleted_tenant_starts_anew() {
    let app = setup().start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let submit =
        async || cfa.posting(&dossier).header("idempotency-key", "contract-1").reply().await.accepted();
    cfa.completed(&submit().await).await;
    delete(&cfa).await.expect(200);

    assert_eq!(cfa.completed(&submit().await).await["duplicateOf"], Value::Null);
    assert_eq!(app.sim.dossiers(AKTO).len(), 2);
    // The key is known again to have worked, so its expiry fails no job.
    app.sim.configure(AKTO, |opco| opco.refused_keys.push(cfa.key.clone()));
    cfa.wait_for(&cfa.submit(&document()).await, |job| job["wait"]["reason"] == "api-key").await;
}
