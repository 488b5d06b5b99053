//! A sync as a job, and the events that it raises.

mod decisions;

use futures_util::future::join_all;
use proto::sync_service_client::SyncServiceClient;

use super::*;

/// Lets `reads` batches through, and holds those after them.
fn hold_batches_after(app: &App, reads: u32) -> opco_relay::simulator::RuleId {
    app.sim.add_rule(Rule::get(BATCH_READ).times(reads));
    app.sim.add_rule(Rule::get(BATCH_READ).hold())
}

async fn wait_for_batches(cfa: &Cfa, id: &str, count: u32) {
    cfa.wait_for(id, |job| job["progress"]["completed"] == count).await;
}

#[tokio::test]
async fn of_10_000_dossiers_the_50_that_changed_raise_one_event_each_even_through_a_kill() {
    let mut app = setup().opcos([V2]).set("jobs.lease", "5s").set_opcos("concurrency", 4).start().await;
    let (cfa, small) = (app.cfa(), app.cfa());
    app.sim.seed_dossiers(V2, &small.key, 1_000);
    sync(&small).await;
    let peak_before = app.replicas[0].memory_kib("VmHWM:");

    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 10_000));
    let baseline =
        json!({"baseline": true, "dossiers": 10_000, "factures": 0, "changes": 0, "partial": false});
    assert_eq!(sync(&cfa).await, baseline);
    // A sweep, which may come at any time, doubles the tickets of the reads that are under way.
    for (path, needed) in [(STATES_READ, 10 + 100), (BATCH_READ, 34 + 334)] {
        assert!((needed..needed * 5 / 4).contains(&reads(&app, path)), "{} of {path}", reads(&app, path));
    }
    // The dossiers themselves come to more than 23 MB.
    let growth = app.replicas[0].memory_kib("VmHWM:") - peak_before;
    assert!(growth < 10_000, "{growth} KiB more than for 1,000 dossiers");

    let changed = Vec::from_iter(numbers.into_iter().step_by(200));
    changed.iter().for_each(|number| engage(&app, &cfa, number));
    let held = hold_batches_after(&app, 167);
    let id = start_sync(&cfa).await;
    wait_for_batches(&cfa, &id, 167).await;
    app.replicas[0].stop(Signal::SIGKILL).await;
    app.sim.release(held);
    assert!((20..30).contains(&app.count("deliveries").await), "it was halfway");
    let second = app.add_replica().await;
    let cfa = cfa.via(&app.replicas[second]);
    assert_eq!(cfa.completed(&id).await["result"]["changes"], 50);
    assert_eq!(changed_numbers(&hook, &cfa).await, changed);

    assert_eq!(sync(&cfa).await["changes"], 0);
    assert_eq!(app.count("deliveries").await, 50);
}

#[tokio::test]
async fn each_kind_of_change_raises_its_event_at_v1_and_v2_opcos() {
    let app = setup().opcos([OPCO, V2]).start().await;
    for opco in [OPCO, V2] {
        let cfa = app.cfa().at(opco);
        let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(opco, &cfa.key, 5));
        let invoices = app.sim.seed_invoices(opco, &cfa.key, 2);
        sync(&cfa).await;
        for (number, etat) in numbers.iter().zip(["RUTPURE", "RUPTURE", "NEVER_SEEN"]) {
            app.sim.change_dossier(opco, number, json!({"etat": etat})).unwrap();
        }
        app.sim.change_dossier(opco, &numbers[3], json!({"engagement": 8_000.5})).unwrap();
        app.sim.change_invoice(opco, &invoices[1], json!({"etat": "REGLE"})).unwrap();
        let new = app.sim.seed_dossiers(opco, &cfa.key, 1).remove(0);
        let id = start_sync(&cfa).await;
        cfa.completed(&id).await;
        hook.settled(&cfa).await;

        let brief = |data: &Value| json!([data["numeroInterne"], data["previousEtat"], data["etat"]]);
        let mut changes = Vec::from_iter(hook.receiver.data_of("dossier.etat_changed").iter().map(brief));
        changes.sort_by_key(Value::to_string);
        let expected = json!([
            [numbers[0], "TRANSMIS", "RUTPURE"],
            [numbers[1], "TRANSMIS", "RUPTURE"],
            [numbers[2], "TRANSMIS", "NEVER_SEEN"],
            [new, null, "TRANSMIS"],
        ]);
        assert_eq!(json!(changes), expected, "{opco}");
        let [updated] = &hook.receiver.data_of("dossier.updated")[..] else { panic!("one update at {opco}") };
        assert_eq!(brief(updated), json!([numbers[3], "TRANSMIS", "TRANSMIS"]));
        assert_eq!([&updated["syncId"], &updated["dossier"]["engagement"]], [&json!(id), &json!(8_000.5)]);

        let paid = hook.receiver.data_of("facture.etat_changed").into_iter();
        let paid = paid.map(|data| {
            json!([data["numeroInterneFacture"], data["previousEtat"], data["facture"]["etatFacture"]])
        });
        let expected = (opco == V2).then(|| json!([invoices[1], "TRANSMIS", "REGLE"]));
        assert_eq!(Vec::from_iter(paid), Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn progress_counts_batches_in_the_stream_and_in_events() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &ALL_EVENTS).await;
    app.sim.seed_dossiers(V2, &cfa.key, 130);
    let started =
        SyncServiceClient::new(cfa.channel.clone()).start_sync(proto::StartSyncRequest::default()).await;
    let id = started.unwrap().into_inner().job_id;
    let revisions = cfa.watch(&id, Some(0)).await.rest().await;
    let mut completed = Vec::from_iter(revisions.iter().map(|job| job.progress.as_ref().unwrap().completed));
    completed.dedup();
    assert_eq!(completed, [0, 1, 2, 3, 4, 5]);

    let job = cfa.completed(&id).await;
    assert_eq!(
        json!([job["type"], job["priority"], job["progress"]["total"]]),
        json!(["sync-discovery", "low", 5])
    );
    hook.settled(&cfa).await;
    let counts = ALL_EVENTS.map(|event| hook.receiver.data_of(event).len());
    assert_eq!(counts, [0, 0, 0, 1, 0, 5, 1, 5, 1]);
    assert_eq!(hook.receiver.data_of("sync.started"), [json!({"syncId": id, "baseline": true})]);
    let batches = hook.receiver.data_of("sync.batch");
    assert_eq!(batches.iter().map(|batch| batch["dossiers"].as_u64().unwrap()).sum::<u64>(), 130);
    assert_eq!(hook.receiver.data_of("sync.completed")[0]["dossiers"], 130);
    assert_eq!(hook.receiver.data_of("job.completed"), [job]);
    assert_eq!(app.count("payloads").await, 0);
}

#[tokio::test]
async fn a_post_sent_during_a_sync_takes_the_next_free_slot() {
    let app = setup().set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    app.sim.seed_dossiers(OPCO, &cfa.key, 600);
    let held = hold_batches_after(&app, 3);
    let id = start_sync(&cfa).await;
    app.wait_for_calls(4, |call| call.path == BATCH_READ).await;
    let post = cfa.submit(&Sample::of(Kind::Document)).await;
    app.sim.release(held);
    cfa.completed(&post).await;
    cfa.completed(&id).await;
    let calls = app.sim.calls(|call| call.is_write() || call.path == BATCH_READ);
    assert_eq!((calls.iter().position(|call| call.is_write()), calls.len()), (Some(4), 21));
}

#[tokio::test]
async fn two_syncs_of_one_tenant_and_opco_never_overlap() {
    let app = setup().opcos([OPCO, V2]).replicas(2).start().await;
    let cfa = app.cfa();
    let held = app.sim.add_rule(Rule::reads().hold());
    let starts = (0..20).map(|at| cfa.via(&app.replicas[at % 2]).post("sync").reply());
    let (first, duplicates): (Vec<_>, Vec<_>) =
        join_all(starts).await.into_iter().partition(|reply| reply.status == 202);
    assert_eq!(first.len(), 1);
    let id = first[0].body["jobId"].as_str().unwrap();
    for duplicate in duplicates {
        let duplicate = duplicate.expect(200);
        assert_eq!([&duplicate["jobId"], &duplicate["status"]], [id, "duplicate"]);
    }
    start_sync(&cfa.at(V2)).await;
    start_sync(&app.cfa()).await;
    app.sim.release(held);
    cfa.completed(id).await;

    let keyed = |request: reqwest::RequestBuilder| request.header("idempotency-key", "monday").reply();
    let next = keyed(cfa.post("sync")).await.accepted();
    cfa.completed(&next).await;
    assert_eq!(keyed(cfa.post("sync")).await.expect(200)["jobId"], next);
    keyed(cfa.posting(&Sample::dossier())).await.refused(422, "IDEMPOTENCY_KEY_REUSED");
}

#[tokio::test]
async fn a_cancelled_baseline_raises_nothing_later_for_what_it_had_not_seen() {
    let app = setup().opcos([V2]).set_opcos("concurrency", 2).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 250));
    app.sim.seed_invoices(V2, &cfa.key, 3);
    app.sim.add_rule(Rule::get(STATES_READ).times(1));
    let held = [app.sim.add_rule(Rule::get(STATES_READ).hold()), hold_batches_after(&app, 1)];
    let id = start_sync(&cfa).await;
    app.wait_for_calls(2, |call| call.path == BATCH_READ).await;
    let batch = cfa.get("jobs?type=sync-batch").reply().await.expect(200)["jobs"][0]["jobId"].take();
    cfa.post(&format!("jobs/{}/cancel", batch.as_str().unwrap())).reply().await.refused(409, "CONFLICT");
    assert_eq!(cfa.post(&format!("jobs/{id}/cancel")).reply().await.expect(200)["status"], "cancelled");
    held.into_iter().for_each(|rule| app.sim.release(rule));
    until("the batches to be cancelled", async || app.count("payloads").await == 0).await;
    assert_eq!((reads(&app, BATCH_READ), cfa.job(&id).await["progress"]["completed"].take()), (2, json!(1)));

    let read = app.sim.calls(|call| call.path == BATCH_READ)[0].query["numerosInternes"].clone();
    let seen = read.split(',').next().unwrap();
    engage(&app, &cfa, seen);
    engage(&app, &cfa, &numbers[249]);
    assert_eq!(sync(&cfa).await["changes"], 1);
    assert_eq!(changed_numbers(&hook, &cfa).await, [seen]);
}

#[tokio::test]
async fn reads_are_repeated_far_past_the_attempts_of_a_write() {
    let app = setup().opcos([V2]).set("jobs.attempts", 1).start().await;
    let cfa = app.cfa();
    app.sim.seed_dossiers(V2, &cfa.key, 1);
    app.sim.add_rule(Rule::get(STATES_READ).times(1).fail(429));
    app.sim.add_rule(Rule::get(STATES_READ).times(1).drop_connection());
    app.sim.add_rule(Rule::get(BATCH_READ).times(4).fail(500));
    assert_eq!(sync(&cfa).await["dossiers"], 1);
    assert_eq!(reads(&app, BATCH_READ), 5);
}

#[tokio::test]
async fn a_batch_that_fails_costs_no_change() {
    let app = setup().opcos([V2]).set("jobs.attempts", 1).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 60));
    sync(&cfa).await;
    numbers.iter().for_each(|number| engage(&app, &cfa, number));
    app.sim.add_rule(Rule::get(BATCH_READ).times(1).fail(501));
    let error = cfa.failed(&start_sync(&cfa).await).await["error"].take();
    assert_eq!(error["message"], "1 of 2 batches failed. The first: The OPCO does not offer this read.");
    assert_eq!(changed_numbers(&hook, &cfa).await.len(), 30);
    sync(&cfa).await;
    assert_eq!(changed_numbers(&hook, &cfa).await, numbers);
}

#[tokio::test]
async fn an_opco_that_lists_nothing_is_refused() {
    let app = setup().opcos(["opco-sante"]).start().await;
    app.cfa().post("sync").reply().await.refused(501, "NOT_SUPPORTED");
    set_poll(&app.cfa(), 60).await.refused(501, "NOT_SUPPORTED");
}
