//! A merge of keys, a restore and a change of sealing key, each held against every table.

use sha2::{Digest, Sha256};
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::every_table::{assert_filled, use_everything};
use super::stores::Baseline;
use super::*;
use crate::events::receiver::Receiver;

/// The tables whose rows a merge leaves under the merged key's id, where readers and erasures look too.
const NOT_MOVED: [&str; 5] = ["deliveries", "invoice_rows", "listings", "receipts", "register"];
/// Every other column of type `bytea` must be sealed.
const NOT_SEALED: [&str; 3] = ["_sqlx_migrations.checksum", "jobs.ledger", "register.listed_as"];

#[tokio::test]
async fn a_merge_moves_every_table_that_is_not_read_under_both_ids() {
    let mut app = setup().start().await;
    let receiver = Receiver::start().await;
    let (_, [_, merged]) = use_everything(&mut app, &receiver).await;
    let id = Uuid::from_slice(&Sha256::digest(&merged.key)[..16]).unwrap().to_string();
    let mut tables = stores::tables(&app).await;
    tables.retain(|_, rows| rows.iter().any(|row| row.contains(&id)));
    assert_eq!(Vec::from_iter(tables.keys()), NOT_MOVED);
}

/// For each sealed column, the distinct starts of its values, which name their sealing key.
async fn sealing_keys(app: &App) -> Vec<(String, Vec<Vec<u8>>)> {
    let (mut connection, mut found) = (app.connect().await, Vec::new());
    let columns = sqlx::query_as::<_, (String, String)>(
        "SELECT table_name::text, column_name::text FROM information_schema.columns
         WHERE table_schema = 'public' AND data_type = 'bytea' AND table_name <> 'snapshots'
         AND table_name || '.' || column_name <> ALL ($1)",
    );
    for (table, column) in columns.bind(NOT_SEALED).fetch_all(&mut connection).await.unwrap() {
        let keys =
            format!("SELECT DISTINCT substring({column} FOR 5) FROM {table} WHERE {column} IS NOT NULL");
        let keys = sqlx::query_scalar(AssertSqlSafe(keys)).fetch_all(&mut connection).await.unwrap();
        found.push((format!("{table}.{column}"), keys));
    }
    found
}

/// The tenant's name, and the receipt of each job that has a reference.
async fn paperwork(cfa: &Cfa, ids: &[Uuid]) -> Vec<Value> {
    let mut shown = vec![tenant(cfa).await];
    for id in ids {
        let request = proto::GetReceiptRequest { job_id: id.to_string(), ..Default::default() };
        let reply = cfa.grpc().get_receipt(request).await.unwrap().into_inner();
        shown.push(json!(opco_relay::view::ReceiptView::from(reply)));
    }
    shown
}

#[tokio::test]
async fn after_a_restore_and_a_rekey_every_column_has_the_new_key_and_the_tenant_can_still_be_deleted() {
    let mut app = setup().start().await;
    let (baseline, receiver) = (Baseline::take(&app).await, Receiver::start().await);
    let (cfa, _) = use_everything(&mut app, &receiver).await;
    let ids = sqlx::query_scalar(
        "SELECT id FROM jobs WHERE reference IS NOT NULL UNION SELECT job_id FROM receipts",
    );
    let ids: Vec<Uuid> = ids.fetch_all(&mut app.connect().await).await.unwrap();
    let shown = paperwork(&cfa, &ids).await;
    app.replicas[0].stop(Signal::SIGTERM).await;
    let filled = stores::tables(&app).await;
    assert_filled(&baseline.0, &filled, &[]);

    let (status, output) = app.run(&["after-restore"], |setup| setup).await;
    assert!(status.success(), "{output}");
    assert_eq!(stores::changed(&filled, &stores::tables(&app).await), ["deployment", "jobs", "paused_lanes"]);

    let (old_key, new_key) =
        (sealing_keys(&app).await.remove(0).1, base64_simd::STANDARD.encode_to_string([7; 32]));
    let both = format!("{new_key},{ENCRYPTION_KEY}");
    let (status, output) = app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &both)).await;
    assert!(status.success(), "{output}");
    for (column, keys) in sealing_keys(&app).await {
        assert!(keys.len() == 1 && keys != old_key, "{column} is empty, or was not resealed");
    }

    let rekeyed = app.add_replica_with(|setup| setup.env(KEYS_VARIABLE, &new_key)).await;
    let cfa = cfa.via(&app.replicas[rekeyed]);
    assert_eq!(paperwork(&cfa, &ids).await, shown);
    assert_eq!(erase(&cfa, json!({ "reference": "expired" })).await.expect(200)["erased"]["receipts"], 2);
    delete(&cfa).await.expect(200);
    baseline.assert_restored(&app).await;
}
