//! Waiting for a DECA number, on few reads.

use futures_util::future::join_all;

use super::support::*;
use crate::support::proto::{GetAnyJobRequest, admin_service_client::AdminServiceClient};

fn withhold_deca(app: &App, opco: &str) {
    app.sim.configure(opco, |opco| opco.withhold_deca = true);
}

/// The ids of `count` composites whose factures wait.
async fn waiting(cfa: &Cfa, count: usize) -> Vec<String> {
    let one = async || {
        let id = cfa.submit(&Sample::composite(&[Kind::Facture])).await;
        cfa.wait_for(&id, waits_for_deca).await;
        id
    };
    join_all((0..count).map(|_| one())).await
}

fn is_listing(call: &Call) -> bool {
    call.path.ends_with("/dossiers/etats")
}

#[tokio::test]
async fn a_tenants_waits_share_their_listings_over_replicas_and_open_no_file() {
    let app = both_versions().replicas(3).set("jobs.deca_poll", "2s").start().await;
    for opco in BOTH_VERSIONS {
        withhold_deca(&app, opco);
        let cfa = app.cfa().at(opco);
        let ids = waiting(&cfa, 30).await;
        // A wait that opened its payload would now fail as unreadable.
        let flip = "UPDATE payloads SET parcel = set_byte(parcel, 30, get_byte(parcel, 30) # 1)";
        app.sql(flip).await;
        let is_ours = |call: &Call| call.opco == opco && is_record_read(call);
        let before = app.sim.calls(is_ours).len();
        let reads = app.wait_for_calls(before + 4, is_ours).await;
        assert!(reads[before..].iter().all(|read| is_listing(read)), "{reads:?}");
        // Thirty jobs that each read for themselves would make these within one round.
        assert!(reads[before + 3].time - reads[before].time >= chrono::TimeDelta::seconds(2));
        app.sql(flip).await;

        app.sim.assign_deca_numbers(opco);
        join_all(ids.iter().map(|id| cfa.completed(id))).await;
        assert_eq!(app.sim.invoices(opco).len(), 30);
    }
}

#[tokio::test]
async fn a_number_that_a_sync_shows_is_used_at_once_with_no_other_read() {
    let app = App::start().await;
    withhold_deca(&app, OPCO);
    let cfa = app.cfa();
    let id = &waiting(&cfa, 1).await[0];
    // As for a job that has waited for days, its own next look is far off.
    let postponed = async || {
        app.sql("UPDATE jobs SET due_at = now() + interval '1 hour', fence = fence + 1").await;
        app.count("deca_waits").await == 1
    };
    until("the wait to be stored", postponed).await;

    app.sim.assign_deca_numbers(OPCO);
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await;
    let reads = app.sim.calls(is_record_read).len();
    cfa.completed(id).await;
    assert_eq!(app.sim.calls(is_record_read).len(), reads);
}

#[tokio::test]
async fn a_refusal_ends_the_wait_with_a_comment_that_only_the_tenant_sees() {
    let app = both_versions().start().await;
    for opco in BOTH_VERSIONS {
        withhold_deca(&app, opco);
        let cfa = app.cfa().at(opco);
        let id = &waiting(&cfa, 1).await[0];
        app.sim.refuse(opco, &number_of(&cfa.job(id).await), "SIRET hors champ").unwrap();
        let error = cfa.failed(id).await["error"].take();
        assert_eq!(error["message"], "The dossier is REFUSE, so this step cannot be sent for it.");
        assert_eq!(error["details"], json!([{ "path": "commentaireEtat", "message": "SIRET hors champ" }]));

        let mut operator = AdminServiceClient::new(app.replicas[0].admin());
        let found = operator.get_any_job(GetAnyJobRequest { job_id: id.clone() }).await.unwrap();
        let shown = format!("{:?}", found.into_inner());
        assert!(shown.contains("REFUSE") && !shown.contains("hors champ"), "{shown}");
    }
}

#[tokio::test]
async fn a_dossier_that_the_list_does_not_show_is_read_by_itself() {
    let app = App::start().await;
    for (status, list) in [(200, "[]"), (200, r#"{"unexpected": true}"#), (405, "{}"), (504, "{}")] {
        let cfa = app.cfa();
        app.sim.add_rule(Rule::get("/v1/dossiers/etats").api_key(&cfa.key).answer(status, list));
        cfa.deliver(&Sample::composite(&[Kind::Facture])).await;
    }
}

/// Has the list show the tenant's one dossier in this state, with no DECA number. Gives that dossier's row.
fn list_as(app: &App, cfa: &Cfa, etat: &str) -> Value {
    let held = app.sim.dossiers(OPCO).into_iter().find(|held| held.api_key == cfa.key).unwrap();
    let row =
        json!({ "numeroInterne": held.numero_interne, "numeroExterne": held.numero_externe, "etat": etat });
    app.sim.add_rule(Rule::get("/v1/dossiers/etats").api_key(&cfa.key).answer(200, json!([row])));
    row
}

#[tokio::test]
async fn a_number_that_only_a_whole_dossier_shows_outlasts_the_next_listing() {
    let app = App::start().await;
    withhold_deca(&app, OPCO);
    let cfa = app.cfa();
    let numero = sent(&cfa).await;
    let mut row = list_as(&app, &cfa, "TRANSMIS");
    let composite = Sample::composite(&[Kind::Facture]).with("/dossier", json!({ "numeroInterne": numero }));
    let id = cfa.submit(&composite).await;
    cfa.wait_for(&id, waits_for_deca).await;

    // With no state, this reading replaces no record, as if a listing had come after it.
    (row["etat"], row["numeroDeca"]) = (Value::Null, "044202609999001".into());
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, row));
    cfa.get(&format!("dossiers/{numero}")).reply().await.expect(200);
    assert_eq!(cfa.completed(&id).await["numbers"]["numeroDeca"], "044202609999001");
}

#[tokio::test]
async fn a_number_that_was_shown_and_withdrawn_does_not_prolong_the_wait() {
    // Longer than the gap between two rounds of wake-ups.
    let app = Setup::new().set("jobs.deca_patience", "12s").start().await;
    withhold_deca(&app, OPCO);
    let cfa = app.cfa();
    let numero = sent(&cfa).await;
    let once = json!({ "numeroInterne": numero, "numeroDeca": "044202609999001" });
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, once).times(1));
    for path in [format!("dossiers/{numero}"), "dossiers".to_owned()] {
        cfa.get(&path).reply().await.expect(200);
    }
    let composite = Sample::composite(&[Kind::Facture]).with("/dossier", json!({ "numeroInterne": numero }));
    assert_eq!(cfa.failed(&cfa.submit(&composite).await).await["error"]["code"], "NOT_READY");
}

#[tokio::test]
async fn a_refusal_that_only_the_list_shows_ends_the_wait() {
    let app = App::start().await;
    withhold_deca(&app, OPCO);
    let cfa = app.cfa();
    let id = &waiting(&cfa, 1).await[0];
    app.sim.add_rule(Rule::get("/v1/dossiers").answer(200, r#"{"cerfa": {}}"#));
    list_as(&app, &cfa, "REFUSE");
    assert_eq!(
        cfa.failed(id).await["error"]["message"],
        "The dossier is REFUSE, so this step cannot be sent for it."
    );
}

#[tokio::test]
async fn documents_that_cite_only_the_dossier_do_not_wait_for_the_facture() {
    let app = App::start().await;
    withhold_deca(&app, OPCO);
    let cfa = app.cfa();
    let composite = Sample::composite(&[Kind::Facture, Kind::Document, Kind::Document])
        .with("/documents/0/objets", json!([{ "typeObjet": "facture" }]))
        .with("/documents/1/objets", json!([{ "typeObjet": "dossier" }]));
    let id = cfa.submit(&composite).await;
    let steps = cfa.wait_for(&id, waits_for_deca).await["progress"]["steps"].take();
    let steps = Vec::from_iter(steps.as_array().unwrap().iter().map(|step| [&step["name"], &step["status"]]));
    let expected = [
        ["dossier", "completed"],
        ["facture", "waiting"],
        ["documents[0]", "pending"],
        ["documents[1]", "completed"],
    ];
    assert_eq!(json!(steps), json!(expected));

    app.sim.assign_deca_numbers(OPCO);
    cfa.completed(&id).await;
    let paths = Vec::from_iter(app.sim.writes().iter().map(|call| call.path.clone()));
    assert_eq!(paths, ["/v1/dossiers", "/v1/documents", "/v1/factures", "/v1/documents"]);
}
