//! A maintenance page stands in for the whole API.

use super::*;

/// An OPCO for each status, so that one relay meets them all at once.
const PAGES: [(&str, u16); 4] = [(OPCO, 200), ("opco-2i", 302), ("constructys", 403), ("akto", 404)];

fn setup() -> Setup {
    Setup::new().opcos(PAGES.map(|(opco, _)| opco))
}

/// Submits twenty jobs under the page, and takes it down once they have waited. Returns their ids.
async fn sit_out(app: &App, cfa: &Cfa, status: u16, kinds: [Kind; 2]) -> Vec<String> {
    app.sim.configure(cfa.opco, |opco| opco.maintenance_page = Some(status));
    let ids = join_all(kinds.map(|kind| submit_many(cfa, kind, 10))).await.concat();
    until("the lane to pause", async || is_down(app, cfa.opco).await).await;
    outlive_three_attempts(app, cfa.opco).await;
    until("the lane to be paused still", async || is_down(app, cfa.opco).await).await;
    app.sim.configure(cfa.opco, |opco| opco.maintenance_page = None);
    ids
}

#[tokio::test]
async fn a_page_on_a_quiet_lane_fails_none_of_twenty_jobs() {
    let app = setup().start().await;
    join_all(PAGES.map(async |(opco, status)| {
        let cfa = app.cfa().at(opco);
        all_completed(&cfa, &sit_out(&app, &cfa, status, [Kind::Dossier, Kind::Facture]).await).await;
        assert_eq!((app.sim.dossiers(opco).len(), app.sim.invoices(opco).len()), (10, 10), "{status}");
    }))
    .await;
}

#[tokio::test]
async fn a_page_that_meets_writes_fails_none_of_twenty_jobs() {
    let app = setup().set("jobs.settle", "300ms").start().await;
    join_all(PAGES.map(async |(opco, status)| {
        let cfa = served_cfa(&app, opco).await;
        let ids = sit_out(&app, &cfa, status, [Kind::Dossier, Kind::Convention]).await;
        // A later dossier in the OPCO's list shows that those in doubt never arrived.
        cfa.deliver(&Sample::dossier()).await;
        all_completed(&cfa, &ids).await;
        assert_eq!(app.sim.dossiers(opco).len(), 11, "{status}");
    }))
    .await;
}

fn forbidden_page(calls: Rule) -> Rule {
    calls.answer(403, "<html><h1>Access denied</h1></html>").header("content-type", "text/html")
}

#[tokio::test]
async fn a_403_page_for_one_key_holds_that_tenant_and_no_other() {
    let app = App::start().await;
    let cfa = served_cfa(&app, OPCO).await;
    let page = app.sim.add_rule(forbidden_page(Rule::any().api_key(&cfa.key)));
    let ids = submit_many(&cfa, Kind::Dossier, 3).await;
    all_wait_for(&cfa, &ids, "api-key").await;
    outlive_three_attempts(&app, OPCO).await;
    assert_eq!(lane(&app, OPCO).await.pause, None);
    assert_eq!(app.cfa().deliver(&Sample::dossier()).await["attempts"], 1);

    app.sim.release(page);
    all_completed(&cfa, &ids).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 4);
}

#[tokio::test]
async fn a_403_page_for_one_request_spends_its_attempts_and_holds_nothing() {
    let app = App::start().await;
    let (cfa, blocked) = (served_cfa(&app, OPCO).await, Sample::dossier());
    app.sim.add_rule(forbidden_page(Rule::writes().body_contains(&blocked.marker)));
    let job = cfa.failed(&cfa.submit(&blocked).await).await;
    assert_eq!((&job["error"]["code"], &job["attempts"]), (&json!("OPCO_FORBIDDEN"), &json!(3)), "{job}");
    assert_eq!(app.count("working_keys WHERE refused_at IS NOT NULL").await, 0);
    assert_eq!(cfa.deliver(&Sample::dossier()).await["attempts"], 1);
}
