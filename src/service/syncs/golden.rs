//! Values as version 0.1.0 stored them. If a test here fails, mend the code and keep the value.

use prost::Message;
use serde_json::{Value, json};

use super::{Phase, SyncProgress};
use crate::service::store::Snapshot;

/// No field has its default value, so a field that is no longer read fails the comparison.
#[test]
fn a_released_sync_progress_is_read_and_written_back_whole() {
    let released = json!({
        "phase": "Batches",
        "walk": {
            "cursor": {"pages_read": 2, "rows_read": 200, "digest": "aabb"},
            "first_stamp": -3,
            "pass": 1,
            "distinct": 199,
            "total": 250,
            "has_repeats": true,
            "has_shrunk": true,
        },
        "pages_read": 5,
        "bookmark": {"knows_dossiers": true, "knows_factures": true, "dossiers_as_of": "2026-09-01T08:00:00.123456Z"},
        "has_factures": true,
        "unbatched": [{
            "numero_interne": "D-1",
            "numbers": {"numero_externe": "EXT-1", "numero_deca": "044202609999001", "etat": "ENGAGE"},
        }],
        "batches_failed": 4,
        "first_failure": [3, "down"],
        "tally": {"baseline": true, "dossiers": 6, "factures": 7, "changes": 8, "partial": true},
    });
    let progress: SyncProgress = serde_json::from_str(&released.to_string()).unwrap();
    assert_eq!(json!(progress), released);
}

#[test]
fn phases_have_their_released_names() {
    let phases: Value = json!([Phase::Dossiers, Phase::Batches, Phase::Factures, Phase::Done]);
    assert_eq!(phases, json!(["Dossiers", "Batches", "Factures", "Done"]));
}

#[test]
fn a_snapshot_has_its_released_bytes() {
    let snapshot = Snapshot { etat: Some("ENGAGE".into()), digest: Some(vec![0xaa, 0xbb]) };
    assert_eq!(hex::encode(snapshot.encode_to_vec()), "0a06454e474147451202aabb");
}
