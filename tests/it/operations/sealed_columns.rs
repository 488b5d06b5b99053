//! `rekey` reaches every sealed column that the schema has.

use opco_relay::devstack::new_key;
use reqwest::Method;

use super::*;

const CLEAR: [&str; 2] = ["jobs.ledger", "register.listed_as"];
/// Only version 0.1.0 wrote it, so the tests of the upgrade cover it.
const RETIRED: &str = "snapshots.content";

async fn binary_columns(app: &App) -> Vec<String> {
    let columns = "SELECT table_name || '.' || column_name FROM information_schema.columns
                   WHERE table_schema = 'public' AND data_type = 'bytea' AND table_name <> '_sqlx_migrations'";
    sqlx::query_scalar(columns).fetch_all(&mut app.connect().await).await.unwrap()
}

/// Gives each sealed column a value.
async fn use_everything(app: &mut App) {
    let (cfa, renewed) = (app.cfa(), "renewed-key");
    let akto = cfa.at("akto");
    cfa.deliver(&Sample::dossier()).await;
    app.expire_jobs().await;
    let hook =
        json!({ "url": format!("{}/no-receiver", app.replicas[0].url("http")), "events": ["key.refused"] });
    cfa.post("/webhooks").json(&hook).reply().await.expect(201);
    cfa.post("/feeds").json(&json!({ "events": ["*"] })).reply().await.expect(201);
    cfa.request(Method::PATCH, "/tenant").json(&json!({ "name": "CFA" })).reply().await.expect(200);
    akto.deliver(&Sample::of(Kind::Facture)).await;
    akto.get("factures").reply().await.expect(200);
    cfa.completed(&cfa.post("sync").reply().await.accepted()).await;
    cfa.request(Method::PUT, "poll").json(&json!({ "interval": 3_600 })).reply().await.expect(200);
    pause(&app.replicas[0]).await;
    cfa.submit(&Sample::dossier()).await;
    app.sim.renew_key(OPCO, &cfa.key, renewed);
    app.sim.renew_key("akto", &cfa.key, renewed);
    cfa.post("/tenant/key").json(&json!({ "newApiKey": renewed })).reply().await.expect(204);
}

#[tokio::test]
async fn rekey_leaves_no_value_under_the_old_key_in_any_column() {
    let setup = Setup::new().opcos([OPCO, "akto"]).set("webhooks.allow_private_targets", true);
    let mut app = setup.start().await;
    use_everything(&mut app).await;
    app.replicas[0].stop(Signal::SIGTERM).await;

    // A sealed value starts with its format and its key's id.
    app.sql("CREATE TABLE old_key AS SELECT encode(substring(fingerprint_key FOR 5), 'hex') FROM deployment")
        .await;
    let under_old_key = async |column: &str| {
        let table = column.split_once('.').unwrap().0;
        app.count(&format!("{table} WHERE encode(substring({column} FOR 5), 'hex') = (TABLE old_key)")).await
    };
    let mut sealed = binary_columns(&app).await;
    sealed.retain(|column| !CLEAR.contains(&&**column) && column != RETIRED);
    for column in &sealed {
        assert_ne!(under_old_key(column).await, 0, "{column} needs a value here, or a place in CLEAR");
    }

    let both = format!("{},{ENCRYPTION_KEY}", new_key());
    let (status, output) = app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &both)).await;
    assert!(status.success(), "{output}");
    for column in &sealed {
        assert_eq!(under_old_key(column).await, 0, "{column}");
    }
}
