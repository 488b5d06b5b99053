//! Which sealing keys are in use, and resealing everything with the first key of the ring.

use anyhow::ensure;
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use super::{
    Result, Store,
    sealed::{self, Column, FINGERPRINT_KEY},
};
use crate::{
    job::random_id,
    secret::{Fingerprinter, KeyId, KeyRing, Location, OpenError},
};

const ROWS_PER_BATCH: i64 = 500;
const BYTES_PER_BATCH: i64 = 8 << 20;

/// What one pass over every sealed column did.
#[derive(Default)]
pub struct Rekeyed {
    pub resealed: u64,
    /// Values that no key of the ring decrypts. They are left as they are.
    pub damaged: u64,
}

/// Fails if the database may hold values sealed with a key that `ring` lacks.
pub async fn check(connection: &mut PgConnection, ring: &KeyRing) -> anyhow::Result<()> {
    let used: Vec<i32> = sqlx::query_scalar("SELECT id FROM sealing_keys").fetch_all(connection).await?;
    let given = ring.ids();
    let missing = Vec::from_iter(used.into_iter().map(KeyId).filter(|id| !given.contains(id)));
    let list = |ids: &[KeyId]| Vec::from_iter(ids.iter().map(KeyId::to_string)).join(", ");
    ensure!(
        missing.is_empty(),
        "the database holds values sealed with key {}, and OPCO_RELAY_ENCRYPTION_KEYS has only key {}. \
         Add the missing key after the first; it can go once `opco-relay rekey` says so",
        list(&missing),
        list(&given)
    );
    Ok(())
}

/// Records that the ring's first key is in use, before anything is sealed with it.
pub async fn record_first_key(connection: &mut PgConnection, ring: &KeyRing) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO sealing_keys VALUES ($1) ON CONFLICT DO NOTHING");
    insert.bind(ring.ids()[0].0).execute(connection).await.map(drop)
}

/// The deployment's id and fingerprint key, which are created at the first start.
pub async fn deployment(
    connection: &mut PgConnection,
    ring: &KeyRing,
) -> anyhow::Result<(Uuid, Fingerprinter)> {
    check(connection, ring).await?;
    let id = random_id();
    let found =
        sqlx::query("INSERT INTO deployment (id, fingerprint_key) VALUES ($1, $2) ON CONFLICT DO NOTHING")
            .bind(id)
            .bind(ring.seal(FINGERPRINT_KEY.at(id, 0), &rand::random::<[u8; 32]>()));
    if found.execute(&mut *connection).await?.rows_affected() > 0 {
        record_first_key(connection, ring).await?;
    }
    let (id, key) =
        sqlx::query_as("SELECT id, fingerprint_key FROM deployment").fetch_one(connection).await?;
    Ok((id, Fingerprinter::new(&ring.open(FINGERPRINT_KEY.at(id, 0), key)?)))
}

impl Store {
    pub fn key_ids(&self) -> Vec<KeyId> {
        self.ring.ids()
    }

    /// How many running replicas have another first key than this ring's.
    pub async fn replicas_with_another_first_key(&self) -> Result<i64> {
        let others =
            sqlx::query_scalar("SELECT count(*) FROM replicas WHERE keys[1] <> $1 AND lease_until > now()");
        Ok(others.bind(self.ring.ids()[0].0).fetch_one(&self.pool).await?)
    }

    /// Makes every replica choose its sealing key again. Returns a version of the cached settings: a
    /// replica that has loaded it has made that choice.
    pub async fn request_key_choice(&self) -> Result<i64> {
        let (mut change, version) = self.change_settings().await?;
        record_first_key(&mut change, &self.ring).await?;
        // A dead replica that lacks the first key would keep the live ones from sealing with it.
        sqlx::query("UPDATE replicas SET keys = $1 || keys WHERE lease_until < now()")
            .bind(self.ring.ids()[0].0)
            .execute(&mut *change)
            .await?;
        change.commit().await?;
        Ok(version)
    }

    /// Reseals with the first key whatever is sealed with another.
    pub async fn reseal_all(&self) -> Result<Rekeyed> {
        let mut rekeyed = Rekeyed::default();
        for column in sealed::ALL {
            self.reseal_column(column, &mut rekeyed).await?;
        }
        Ok(rekeyed)
    }

    /// Records that only the first key is in use, so that replicas can start without the others.
    pub async fn retire_other_keys(&self) -> Result<()> {
        sqlx::query("DELETE FROM sealing_keys WHERE id <> $1")
            .bind(self.ring.ids()[0].0)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    async fn reseal_column(&self, column: &Column, rekeyed: &mut Rekeyed) -> Result<()> {
        let Column { field, row, part } = *column;
        let (table, name) = field.split_once('.').expect("a field is table.column");
        let select = format!(
            "SELECT row_id, part, sealed FROM (
                 SELECT *, sum(octet_length(sealed)) OVER (ORDER BY row_id, part) - octet_length(sealed) AS before
                 FROM (SELECT {row} AS row_id, {part}::bigint AS part, {name} AS sealed FROM {table}
                       WHERE {row} >= $1 AND ({row}, {part}) > ($1, $2) AND substring({name} FOR 5) <> $3
                       ORDER BY 1, 2 LIMIT {ROWS_PER_BATCH}) batch
             ) sized WHERE before < {BYTES_PER_BATCH} ORDER BY row_id, part"
        );
        // A value that was rewritten meanwhile has another nonce in its first 17 bytes, and is left alone.
        let update = format!(
            "UPDATE {table} SET {name} = resealed
             FROM unnest($1::uuid[], $2::bigint[], $3::bytea[], $4::bytea[]) batch (at_row, at_part, head, resealed)
             WHERE {row} = at_row AND {part} = at_part AND substring({name} FOR 17) = head"
        );
        let mut after = (Uuid::nil(), i64::MIN);
        loop {
            let batch: Vec<(Uuid, i64, Vec<u8>)> = sqlx::query_as(AssertSqlSafe(select.as_str()))
                .bind(after.0)
                .bind(after.1)
                .bind(self.ring.ids()[0].envelope_prefix())
                .fetch_all(&self.pool)
                .await?;
            if batch.is_empty() {
                return Ok(());
            }
            let (mut rows, mut parts, mut heads, mut resealed) = (vec![], vec![], vec![], vec![]);
            for (row, part, sealed) in batch {
                after = (row, part);
                let (location, head) =
                    (Location { field, row, part }, sealed[..sealed.len().min(17)].to_vec());
                match self.ring.open(location, sealed) {
                    Ok(plain) => {
                        rows.push(row);
                        parts.push(part);
                        heads.push(head);
                        resealed.push(self.ring.seal(location, &plain));
                    }
                    Err(OpenError::Damaged | OpenError::MissingKey(_)) => rekeyed.damaged += 1,
                }
            }
            rekeyed.resealed += rows.len() as u64;
            let update =
                sqlx::query(AssertSqlSafe(update.as_str())).bind(rows).bind(parts).bind(heads).bind(resealed);
            update.execute(&self.pool).await?;
        }
    }
}
