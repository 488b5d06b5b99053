//! A key is shown only what the OPCO has shown to it, whatever the register holds.

use super::*;

#[tokio::test]
async fn a_revoked_key_gets_a_refusal_and_not_the_register() {
    let app = setup().start().await;
    for status in [403, 401] {
        let cfa = app.cfa().at(V2);
        seed(&app, &cfa, 1);
        app.sim.seed_invoices(V2, &cfa.key, 1);
        let listed = list(&cfa, "dossiers?view=full").await.remove(0);
        let one = format!("dossiers/{}", text(&listed["numeroDeca"]));
        read(&cfa, &one).await;
        read(&cfa, "factures").await;

        app.sim.configure(V2, |opco| {
            (opco.refused_keys, opco.refused_key_status) = (vec![cfa.key.clone()], status)
        });
        for path in ["dossiers", "dossiers?view=full", &one, "dossiers/unknown", "factures"] {
            let error = read_afresh(&cfa, path).await.refused(403, "OPCO_FORBIDDEN");
            assert!(!error.to_string().contains(&cfa.key), "{error}");
        }
        // Once it is known to be refused, nothing from before is given.
        for path in ["dossiers", &one, "factures"] {
            cfa.get(path).reply().await.refused(403, "OPCO_FORBIDDEN");
        }
    }
}

#[tokio::test]
async fn a_key_that_never_worked_leaves_nothing_in_the_tables() {
    let app = setup().start().await;
    let cfa = app.cfa().at(V2);
    app.sim.configure(V2, |opco| opco.refused_keys = vec![cfa.key.clone()]);
    for path in ["dossiers", "dossiers/1", "factures"] {
        cfa.get(path).reply().await.refused(403, "OPCO_FORBIDDEN");
    }
    assert_eq!((app.count("listings").await, app.count("register").await), (0, 0));
}

#[tokio::test]
async fn another_key_gets_neither_a_tenants_dossier_nor_its_next_page() {
    let app = setup().start().await;
    for opco in BOTH {
        let (owner, other) = (app.cfa().at(opco), app.cfa().at(opco));
        seed(&app, &owner, 2);
        let page = read(&owner, "dossiers?pageSize=1").await;
        for field in ["numeroInterne", "numeroExterne", "numeroDeca"] {
            let path = format!("dossiers/{}", text(&page["dossiers"][0][field]));
            read(&owner, &path).await;
            other.get(&path).reply().await.refused(404, "NOT_FOUND");
        }
        assert!(list(&other, "dossiers").await.is_empty());

        let next = format!("dossiers?pageToken={}", text(&page["nextPageToken"]));
        read(&owner, &next).await;
        other.get(&next).reply().await.refused(400, "VALIDATION_ERROR");
        for altered in [format!("{next}&etat=ENGAGE"), next.replacen("=A", "=B", 1)] {
            owner.get(&altered).reply().await.refused(400, "VALIDATION_ERROR");
        }
    }
}

#[tokio::test]
async fn a_delivered_dossier_is_not_shown_before_the_opco_shows_it() {
    let app = App::start().await;
    let cfa = app.cfa();
    app.sim.configure(OPCO, |opco| opco.read_lag = DAY);
    let job = cfa.deliver(&Sample::dossier()).await;
    assert!(list(&cfa, "dossiers").await.is_empty());
    cfa.get(&format!("dossiers/{}", text(&job["result"]["numeroInterne"])))
        .reply()
        .await
        .refused(404, "NOT_FOUND");
}

#[tokio::test]
async fn a_key_that_replaces_another_sees_only_its_own_records() {
    let app = App::start().await;
    let (old, new) = (app.cfa(), app.cfa());
    let job = old.deliver(&Sample::dossier()).await;
    let path = format!("dossiers/{}", text(&job["result"]["numeroInterne"]));
    assert_eq!(list(&old, "dossiers").await.len(), 1);
    read(&old, &path).await;

    // The OPCO takes the new key, but as another CFA's.
    let own = seed(&app, &new, 1);
    old.post("/tenant/key").json(&json!({ "newApiKey": new.key })).reply().await.expect(204);
    assert_eq!(numbers(&list(&new, "dossiers").await), own);
    new.get(&path).reply().await.refused(403, "OPCO_FORBIDDEN");
}

#[tokio::test]
async fn a_merged_keys_deliveries_keep_their_job() {
    let app = App::start().await;
    let (old, new) = (app.cfa(), app.cfa());
    app.sim.renew_key(OPCO, &old.key, &new.key);
    old.deliver(&Sample::dossier()).await;
    let job = new.deliver(&Sample::dossier()).await;
    old.post("/tenant/key").json(&json!({ "newApiKey": new.key })).reply().await.expect(204);

    let listed = list(&new, "dossiers").await.remove(1);
    assert_eq!(listed["jobId"], job["jobId"]);
    assert_eq!(read(&new, &format!("dossiers/{}", text(&listed["numeroDeca"]))).await["jobId"], job["jobId"]);
}
