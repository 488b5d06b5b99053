//! A copy of the database confirms no guess at a NIR.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::*;
use crate::sealing::{dump, holds, spellings};

const NIR: &str = "2070344999001";
const OTHER_ENCRYPTION_KEY: &str = "YW5vdGhlciBzZWFsaW5nIGtleSBmb3IgdGhlIHRlc3Q=";

fn dossier() -> Sample {
    Sample::dossier().with("/cerfa/apprenti/nir", NIR)
}

/// All tables, with each uuid as plain hex.
async fn tables(app: &App) -> Vec<u8> {
    let mut tables = dump(app).await;
    tables.retain(|&byte| byte != b'-');
    tables
}

#[tokio::test]
async fn the_tables_hold_no_nir_and_no_unkeyed_digest_of_one() {
    let app = quick().set("jobs.settle", "1h").start().await;
    // The NIR gets an entry by a delivery, an entry by a read, and the claim of a job in doubt.
    let [sender, reader, doubter] = [(); 3].map(|()| Caller::new(&app, Api::Rest, OPCO));
    sender.deliver(&dossier()).await;
    reader.add_past(&dossier(), "ENGAGE", DAY);
    reader.sync().await;
    doubter.meet(lost_reply());
    let id = doubter.submit(&dossier()).await;
    doubter.waiting(&id, "lookup").await;
    for rows in ["register WHERE identity IS NOT NULL", "register WHERE likeness IS NOT NULL", "claims"] {
        assert_eq!(app.count(rows).await, 1, "{rows}");
    }

    let tables = tables(&app).await;
    assert!(holds(&tables, id.replace('-', "")), "the dump seems empty");
    assert!(!spellings(NIR).iter().any(|spelling| holds(&tables, spelling)));
    for guess in [NIR.to_owned(), format!("nir {NIR}"), format!("dossier {NIR} 41726100013 2026-09-01 11")] {
        let digest = Sha256::digest(&guess);
        assert!(!digest.chunks(8).any(|part| holds(&tables, hex::encode(part))), "{guess}");
    }
}

#[tokio::test]
async fn an_installation_with_other_keys_gives_the_same_paperwork_other_digests() {
    let (dossier, convention) = (dossier(), Sample::of(Kind::Convention));
    let digests = async |setup: Setup| {
        let app = setup.start().await;
        let mut caller = Caller::new(&app, Api::Rest, OPCO);
        caller.cfa = Cfa::new(&app.replicas[0], OPCO, "one-key-for-both");
        caller.deliver(&dossier).await;
        caller.deliver(&convention).await;
        caller.add_past(&dossier, "REFUSE", DAY);
        caller.sync().await;

        let mut digests = HashSet::new();
        for column in ["id", "identity", "list", "likeness"] {
            let query = AssertSqlSafe(format!("SELECT {column} FROM register WHERE {column} IS NOT NULL"));
            let found: Vec<Uuid> =
                sqlx::query_scalar(query).fetch_all(&mut app.connect().await).await.unwrap();
            assert!(!found.is_empty(), "no entry has a {column}");
            digests.extend(found);
        }
        digests
    };
    let elsewhere = digests(quick().env(KEYS_VARIABLE, OTHER_ENCRYPTION_KEY)).await;
    assert!(digests(quick()).await.is_disjoint(&elsewhere));
}

#[tokio::test]
async fn after_a_key_replacement_the_tables_confirm_no_guess_at_an_idempotency_key() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let old = Caller::new(&app, api, OPCO);
        let id = old.submit_with(&dossier(), Options::key(NIR)).await;
        old.completed(&id).await;
        let renewed = old.with_renewed_key(&app);
        old.replace_key(&renewed).await;

        // The whole hash of the first key, with the job's id, would confirm the guess.
        let [hash, renewed_hash] =
            [&old, &renewed].map(|caller| hex::encode(Sha256::digest(&caller.cfa.key)));
        assert_eq!(hex::encode(&Sha256::digest(format!("{hash}{NIR}"))[..16]), id.replace('-', ""));
        let (tables, (tenant_id, rest)) = (tables(&app).await, hash.split_at(32));
        assert!(holds(&tables, tenant_id), "the dump seems empty");
        assert!(!holds(&tables, rest) && !holds(&tables, &renewed_hash[32..]));
    }
}
