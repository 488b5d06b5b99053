//! Lists that differ in shape, move, or depend on the OPCO's clock.

use chrono::{NaiveTime, TimeDelta, Utc};

use super::{polls::round, *};

#[tokio::test]
async fn every_shape_of_page_gives_the_same_rows() {
    let opcos = ["akto", "atlas", "ocapiat", "opco-mobilites", "opcommerce"];
    let app = setup().opcos(opcos).start().await;
    for opco in opcos {
        let cfa = app.cfa().at(opco);
        app.sim.configure(opco, |settings| settings.page_size = 7);
        assert_eq!(sync(&cfa).await["dossiers"], 0, "{opco}");
        app.sim.seed_dossiers(opco, &cfa.key, 35);
        app.sim.seed_invoices(opco, &cfa.key, 10);
        let all = json!({"baseline": false, "dossiers": 35, "factures": 10, "changes": 45, "partial": false});
        assert_eq!(sync(&cfa).await, all, "{opco}");
    }
}

#[tokio::test]
async fn an_opco_that_ignores_the_page_number_gives_an_error_and_no_loop() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    app.sim.seed_dossiers(V2, &cfa.key, 20);
    app.sim.configure(V2, |settings| (settings.page_size, settings.ignore_page_number) = (5, true));
    let error = cfa.failed(&start_sync(&cfa).await).await["error"].take();
    assert_eq!(error["code"], "OPCO_REPLY_INVALID");
    assert!(error["message"].as_str().unwrap().contains("numeroPage"), "{error}");
    // Four, unless the sweep hands the sync to a second worker, which may repeat them.
    let reads = reads(&app, STATES_READ);
    assert!((4..=8).contains(&reads), "{reads}");
}

/// Makes the next reads of the states give these pages of a list of four.
fn script_pages(app: &App, numbers: &[String], pages: &[[usize; 2]]) {
    for page in pages {
        let rows = page.map(|at| json!({"numeroInterne": numbers[at]}));
        app.sim.add_rule(
            Rule::get(STATES_READ).times(1).answer(200, json!({"total": 4, "EtatDossierResult": rows})),
        );
    }
}

#[tokio::test]
async fn a_row_that_slips_between_pages_is_found_by_this_sync_or_the_next() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 4));
    sync(&cfa).await;
    // Row 0 moves to the end after the first page, so row 2 is never shown.
    let shifting = [[0, 1], [3, 0]];
    engage(&app, &cfa, &numbers[0]);
    engage(&app, &cfa, &numbers[2]);
    script_pages(&app, &numbers, &shifting);
    let result = sync(&cfa).await;
    assert_eq!(json!([result["dossiers"], result["changes"], result["partial"]]), json!([4, 2, false]));

    // A change made a week ago, since the last sync, in a list that shifts during every pass.
    let old = json!({"etat": "SOLDE", "modified": Utc::now() - TimeDelta::days(7)});
    app.sim.change_dossier(V2, &numbers[2], old).unwrap();
    script_pages(&app, &numbers, &shifting.repeat(3));
    app.sql("UPDATE syncs SET dossiers_as_of = now() - interval '8 days'").await;
    let result = round(&app, &cfa, 0).await;
    assert_eq!(json!([result["changes"], result["partial"]]), json!([0, true]));
    round(&app, &cfa, 0).await;
    assert_eq!(changed_numbers(&hook, &cfa).await, [0, 2, 2].map(|at| &*numbers[at]));
}

#[tokio::test]
async fn a_change_at_the_windows_edge_raises_one_event_with_the_clock_two_hours_off() {
    for hours in [-2, 2] {
        let app = setup().opcos([V2]).start().await;
        let cfa = app.cfa();
        app.sim.configure(V2, |settings| settings.clock_offset_seconds = hours * 3_600);
        let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 3));
        app.sim
            .change_dossier(V2, &numbers[2], json!({"modified": Utc::now() - TimeDelta::days(9)}))
            .unwrap();
        sync(&cfa).await;

        // The filter takes whole days, so the edge is a sync that began just after midnight.
        let began = Utc::now().with_time(NaiveTime::MIN).unwrap() + TimeDelta::seconds(1);
        app.sql(&format!("UPDATE syncs SET dossiers_as_of = '{}'", began.to_rfc3339())).await;
        let by_its_clock = began + TimeDelta::hours(hours.into());
        app.sim.change_dossier(V2, &numbers[0], json!({"etat": "ENGAGE", "modified": by_its_clock})).unwrap();
        engage(&app, &cfa, &numbers[1]);
        assert_eq!(round(&app, &cfa, 0).await["dossiers"], 2, "the old dossier is left out");
        assert_eq!(round(&app, &cfa, 0).await["changes"], 0);
        assert_eq!(changed_numbers(&hook, &cfa).await, numbers[..2]);
    }
}
