//! Which dossiers a poll reads whole, and that it loses no change by leaving out the others.

use chrono::{TimeDelta, Utc};

use super::*;

const V1_STATES_READ: &str = "/v1/dossiers/etats";

/// The numbers that were asked for whole since the `skipped` first reads, sorted.
fn read_whole(app: &App, skipped: usize) -> Vec<String> {
    let calls = app.sim.calls(|call| call.path == BATCH_READ);
    let numbers = calls[skipped..].iter().flat_map(|call| call.query["numerosInternes"].split(','));
    let mut numbers = Vec::from_iter(numbers.map(String::from));
    numbers.sort();
    numbers
}

/// Changes an amount, and neither the state nor the time of modification.
fn pay_quietly(app: &App, cfa: &Cfa, number: &str) {
    let change = json!({"engagement": 1_234.5, "modified": Utc::now() - TimeDelta::days(400)});
    app.sim.change_dossier(cfa.opco, number, change).unwrap();
}

async fn updated_numbers(hook: &Hook, cfa: &Cfa) -> Vec<Value> {
    hook.settled(cfa).await;
    hook.receiver.data_of("dossier.updated").iter().map(|data| data["numeroInterne"].clone()).collect()
}

#[tokio::test]
async fn only_the_dossiers_with_another_state_or_deca_number_are_read_whole() {
    for opco in [OPCO, V2] {
        let app = setup().opcos([opco]).start().await;
        let cfa = app.cfa();
        app.sim.configure(opco, |settings| settings.withhold_deca = true);
        let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(opco, &cfa.key, 60));
        round(&app, &cfa, 0).await;
        assert_eq!(read_whole(&app, 0), numbers);
        assert_eq!(round(&app, &cfa, 1).await["dossiers"], 60);
        assert_eq!(reads(&app, BATCH_READ), 2);

        engage(&app, &cfa, &numbers[7]);
        app.sim.change_dossier(opco, &numbers[40], json!({"numeroDeca": "044202609999001"})).unwrap();
        let new = app.sim.seed_dossiers(opco, &cfa.key, 1).remove(0);
        assert_eq!(round(&app, &cfa, 1).await["changes"], 3);
        assert_eq!(read_whole(&app, 2), [&*numbers[7], &numbers[40], &new]);
        assert_eq!(changed_numbers(&hook, &cfa).await, [&*numbers[7], &new]);
        assert_eq!(updated_numbers(&hook, &cfa).await, [&*numbers[40]]);
    }
}

#[tokio::test]
async fn a_day_of_hourly_polls_reads_each_open_dossier_once_and_never_many_at_a_time() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let numbers = app.sim.seed_dossiers(OPCO, &cfa.key, 300);
    round(&app, &cfa, 0).await;
    for _day in 0..2 {
        let at_dawn = reads(&app, BATCH_READ);
        for _hour in 0..24 {
            let before = reads(&app, BATCH_READ);
            round(&app, &cfa, 1).await;
            assert!(reads(&app, BATCH_READ) - before <= 1);
        }
        assert_eq!(read_whole(&app, at_dawn), numbers);
    }
    assert_eq!(reads(&app, V1_STATES_READ), 1 + 48);
}

#[tokio::test]
async fn dossiers_that_came_one_by_one_share_their_daily_read() {
    let app = setup().start().await;
    let cfa = app.cfa();
    for _ in 0..4 {
        app.sim.seed_dossiers(OPCO, &cfa.key, 1);
        round(&app, &cfa, 1).await;
    }
    for hours in [21, 1, 1, 1] {
        round(&app, &cfa, hours).await;
    }
    assert_eq!((reads(&app, BATCH_READ), read_whole(&app, 4).len()), (4 + 1, 4));
}

#[tokio::test]
async fn a_change_that_no_list_shows_is_found_in_a_day_if_the_dossier_is_open_and_else_in_a_month() {
    for opco in [OPCO, V2] {
        let app = setup().opcos([opco]).start().await;
        let cfa = app.cfa();
        let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(opco, &cfa.key, 3));
        let [open, just_closed, closed] = &numbers[..] else { unreachable!() };
        for number in [closed, just_closed] {
            app.sim.change_dossier(opco, number, json!({"etat": "SOLDE"})).unwrap();
            round(&app, &cfa, 0).await;
        }
        numbers.iter().for_each(|number| pay_quietly(&app, &cfa, number));
        assert_eq!(round(&app, &cfa, 23).await["changes"], 0);
        assert_eq!(round(&app, &cfa, 1).await["changes"], 2);
        let updated = updated_numbers(&hook, &cfa).await;
        assert!(updated.contains(&json!(open)) && updated.contains(&json!(just_closed)), "{updated:?}");
        assert_eq!(round(&app, &cfa, 29 * 24).await["changes"], 1);
        assert_eq!(updated_numbers(&hook, &cfa).await[2..], [json!(closed)]);
    }
}

#[tokio::test]
async fn what_a_failed_or_cancelled_round_left_unread_is_read_by_the_next_though_no_list_shows_it() {
    let app = setup().opcos([V2]).set("jobs.attempts", 1).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 2));
    round(&app, &cfa, 0).await;
    let leave_the_list = |number: &str| {
        app.sim.change_dossier(V2, number, json!({"modified": Utc::now() - TimeDelta::days(9)})).unwrap();
    };

    engage(&app, &cfa, &numbers[0]);
    let failing = app.sim.add_rule(Rule::get(BATCH_READ).answer(200, json!({"description": "not today"})));
    cfa.failed(&start_round(&app, &cfa, 0).await).await;
    app.sim.release(failing);
    leave_the_list(&numbers[0]);

    engage(&app, &cfa, &numbers[1]);
    let (before, held) = (reads(&app, BATCH_READ), app.sim.add_rule(Rule::get(BATCH_READ).hold()));
    let id = start_round(&app, &cfa, 0).await;
    app.wait_for_calls(before + 1, |call| call.path == BATCH_READ).await;
    cfa.post(&format!("jobs/{id}/cancel")).reply().await.expect(200);
    app.sim.release(held);
    leave_the_list(&numbers[1]);

    let result = round(&app, &cfa, 0).await;
    assert_eq!([&result["dossiers"], &result["changes"]], [0, 2]);
    assert_eq!(changed_numbers(&hook, &cfa).await, numbers);
    assert_eq!(cfa.get("jobs?type=sync-batch").reply().await.expect(200)["jobs"], json!([]));
    assert_eq!(app.count("payloads").await, 0);
}

#[tokio::test]
async fn a_dossier_that_has_left_the_whole_list_is_no_longer_asked_for() {
    for opco in [OPCO, V2] {
        let app = setup().opcos([opco]).start().await;
        let cfa = app.cfa();
        let numbers = app.sim.seed_dossiers(opco, &cfa.key, 2);
        round(&app, &cfa, 0).await;
        app.sim.change_dossier(opco, &numbers[0], json!({"apiKey": "another-cfa"})).unwrap();
        assert_eq!(round(&app, &cfa, 24).await["partial"], false);
        assert_eq!(read_whole(&app, 1), numbers[1..]);
    }
}

#[tokio::test]
async fn dossiers_that_no_filtered_list_shows_are_found_within_a_day() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let (hook, old) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 1).remove(0));
    round(&app, &cfa, 0).await;
    // One empty list makes the relay stop reading `old`.
    app.sim
        .add_rule(Rule::get(STATES_READ).times(1).answer(200, json!({"total": 0, "EtatDossierResult": []})));
    assert_eq!(sync(&cfa).await["dossiers"], 0);
    let taken_over = app.sim.seed_dossiers(V2, &cfa.key, 1).remove(0);
    [&old, &taken_over].into_iter().for_each(|number| pay_quietly(&app, &cfa, number));

    assert_eq!(round(&app, &cfa, 23).await["dossiers"], 0);
    assert_eq!(round(&app, &cfa, 1).await["changes"], 2);
    assert_eq!(changed_numbers(&hook, &cfa).await, [&*taken_over]);
    assert_eq!(updated_numbers(&hook, &cfa).await, [&*old]);
    assert_eq!(round(&app, &cfa, 1).await["dossiers"], 0, "the next list is filtered again");
}

#[tokio::test]
async fn a_number_that_only_the_list_shows_outlives_the_read_of_its_dossier() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let (hook, number) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 1).remove(0));
    let change = json!({"numeroDeca": "044202609999001", "modified": Utc::now() - TimeDelta::days(9)});
    app.sim.change_dossier(V2, &number, change).unwrap();
    for engagement in [1, 2] {
        let dossier =
            json!({"cerfa": {"numeroInterne": number, "etat": "TRANSMIS"}, "engagement": engagement});
        app.sim.add_rule(Rule::get(BATCH_READ).times(1).answer(200, json!({"dossiers": [dossier]})));
        app.sql("UPDATE register SET refresh_at = now()").await;
        round(&app, &cfa, 0).await;
    }
    hook.settled(&cfa).await;
    assert_eq!(hook.receiver.data_of("dossier.updated")[0]["numeroDeca"], "044202609999001");
}

#[tokio::test]
async fn a_round_goes_on_through_a_kill_and_its_batches_go_when_it_ends() {
    let mut app = setup().set("jobs.lease", "5s").set_opcos("concurrency", 1).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(OPCO, &cfa.key, 90));
    round(&app, &cfa, 0).await;
    numbers[..60].iter().for_each(|number| engage(&app, &cfa, number));
    app.sim.add_rule(Rule::get(BATCH_READ).times(1));
    let held = app.sim.add_rule(Rule::get(BATCH_READ).hold());
    let id = start_round(&app, &cfa, 1).await;
    app.wait_for_calls(3 + 2, |call| call.path == BATCH_READ).await;
    let batches = async |cfa: &Cfa| {
        cfa.get("jobs?type=sync-batch").reply().await.expect(200)["jobs"].as_array().unwrap().len()
    };
    assert_eq!(batches(&cfa).await, 2);

    app.replicas[0].stop(Signal::SIGKILL).await;
    app.sim.release(held);
    let second = app.add_replica().await;
    let cfa = cfa.via(&app.replicas[second]);
    let job = cfa.completed(&id).await;
    assert_eq!([&job["result"]["changes"], &job["progress"]["completed"]], [60, 2]);
    assert_eq!(changed_numbers(&hook, &cfa).await, numbers[..60]);
    assert_eq!((batches(&cfa).await, app.count("jobs").await), (0, 2));

    sync(&cfa).await;
    assert_eq!(batches(&cfa).await, 3, "those of a caller's sync stay");
}

#[tokio::test]
async fn a_callers_sync_reads_all_even_if_it_joins_a_round() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let numbers = app.sim.seed_dossiers(V2, &cfa.key, 2);
    round(&app, &cfa, 0).await;
    pay_quietly(&app, &cfa, &numbers[0]);
    assert_eq!(sync(&cfa).await["changes"], 1);

    pay_quietly(&app, &cfa, &numbers[1]);
    let (before, held) = (reads(&app, STATES_READ), app.sim.add_rule(Rule::get(STATES_READ).hold()));
    let id = start_round(&app, &cfa, 0).await;
    app.wait_for_calls(before + 1, |call| call.path == STATES_READ).await;
    assert_eq!(cfa.post("sync").reply().await.expect(200)["jobId"], id);
    app.sim.release(held);
    let result = cfa.completed(&id).await["result"].take();
    assert_eq!([&result["dossiers"], &result["changes"]], [2, 1]);
}

#[tokio::test]
async fn a_small_round_does_not_wait_for_another_tenants_long_sync() {
    let app = setup().set_opcos("concurrency", 1).start().await;
    let (large, small) = (app.cfa(), app.cfa());
    app.sim.seed_dossiers(OPCO, &large.key, 600);
    let held = app.sim.add_rule(Rule::get(BATCH_READ).hold());
    let long = start_sync(&large).await;
    app.wait_for_calls(1, |call| call.path == BATCH_READ).await;
    let id = start_round(&app, &small, 0).await;
    app.sim.release(held);
    small.completed(&id).await;
    large.completed(&long).await;
    let calls = app.sim.calls(|call| call.path.starts_with("/v1/dossiers/"));
    let position = calls.iter().position(|call| call.api_key == small.key).unwrap();
    assert!(position < calls.len() / 2, "read {position} of {}", calls.len());
}
