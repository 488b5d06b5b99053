//! How old an answer may be, and which reads share one call.

use futures_util::future::join_all;

use super::*;

fn state_in(answer: &Value) -> &str {
    text(&answer.get("dossiers").map_or(answer, |listed| &listed[0])["etat"])
}

#[tokio::test]
async fn an_answer_is_given_again_for_30_seconds_unless_a_fresh_one_is_asked_for() {
    let app = App::start().await;
    let checks = ["dossiers", "dossiers?view=full", "dossiers/{}"].map(async |path| {
        let cfa = app.cfa();
        let number = seed(&app, &cfa, 1).remove(0);
        let path = path.replace("{}", &number);
        read(&cfa, &path).await;
        let cost = reads_by(&app, &cfa);
        set_state(&app, &cfa, &number, "ENGAGE");
        assert_eq!(state_in(&read(&cfa, &path).await), "TRANSMIS");
        assert_eq!(reads_by(&app, &cfa), cost);
        assert_eq!(state_in(&read_afresh(&cfa, &path).await.expect(200)), "ENGAGE");

        set_state(&app, &cfa, &number, "SOLDE");
        let changed = tokio::time::Instant::now();
        assert_eq!(state_in(&read(&cfa, &path).await), "ENGAGE");
        // The passing of this time is what is tested.
        tokio::time::sleep_until(changed + Duration::from_secs(31)).await;
        assert_eq!(state_in(&read(&cfa, &path).await), "SOLDE");
    });
    join_all(checks).await;
}

#[tokio::test]
async fn equal_reads_at_once_make_one_call() {
    let app = setup().replicas(2).start().await;
    app.sim.add_rule(Rule::reads().delay(Duration::from_millis(300)));
    for (path, replicas, cost) in
        [("dossiers/{}", 1, 1), ("dossiers?view=full", 1, 2), ("dossiers", 2, 1), ("factures", 2, 1)]
    {
        let cfa = app.cfa().at(V2);
        let path = path.replace("{}", &seed(&app, &cfa, 3)[0]);
        let cfas = Vec::from_iter(app.replicas[..replicas].iter().map(|replica| cfa.via(replica)));
        let answers = join_all(cfas.iter().cycle().take(20).map(|cfa| read(cfa, &path))).await;
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        assert_eq!(reads_by(&app, &cfa), cost, "{path}");
    }
}

#[tokio::test]
async fn a_fresh_read_does_not_take_the_answer_of_one_that_began_before_it() {
    let app = App::start().await;
    for path in ["dossiers", "dossiers/{}"] {
        let cfa = app.cfa();
        let number = seed(&app, &cfa, 1).remove(0);
        let path = path.replace("{}", &number);
        app.sim.add_rule(Rule::reads().store_first().delay(Duration::from_secs(1)).times(1));
        let later = async {
            app.wait_for_calls(1, |call| call.api_key == cfa.key).await;
            set_state(&app, &cfa, &number, "ENGAGE");
            read_afresh(&cfa, &path).await.expect(200)
        };
        let (first, later) = tokio::join!(read(&cfa, &path), later);
        assert_eq!([state_in(&first), state_in(&later)], ["TRANSMIS", "ENGAGE"]);
    }
}

#[tokio::test]
async fn every_replica_drops_its_answers_when_the_settings_change() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa().via(&app.replicas[1]);
    let path = format!("dossiers/{}", seed(&app, &cfa, 1)[0]);
    read(&cfa, &path).await;
    // An erasure changes the settings as this does.
    lane::pause(&app, V2).await;
    read(&cfa, &path).await;
    assert_eq!(reads_by(&app, &cfa), 2);
}
