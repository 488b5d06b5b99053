//! Dossiers and invoices as they were last seen, with no number in the clear.

use std::collections::HashMap;

use uuid::Uuid;

use super::{Result, Store, SyncTransaction, sealed::SNAPSHOT};
use crate::{
    job::{Job, Kind},
    secret::OpenError,
};

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Snapshot {
    #[prost(string, optional, tag = "1")]
    pub etat: Option<String>,
    /// Of all that the OPCO shows, if that was read.
    #[prost(bytes = "vec", optional, tag = "2")]
    pub digest: Option<Vec<u8>>,
}

pub enum PriorState {
    /// It is part of the baseline, and has not been read yet.
    Baseline,
    /// It came after the baseline, and has not been read yet.
    News,
    Seen(Snapshot),
}

impl Store {
    pub fn snapshot_id(&self, sync: &Job, kind: Kind, number: &str) -> Uuid {
        let parts = ["snapshot", sync.opco(), kind.name(), number].map(str::as_bytes);
        Uuid::from_bytes(self.fingerprinter.of(sync.tenant(), &parts))
    }
}

impl SyncTransaction<'_> {
    /// Notes that a pass over a list showed these, and gives the stamps that they had before.
    pub async fn stamp(&mut self, ids: &[Uuid], stamp: i64, is_news: bool) -> Result<HashMap<Uuid, i64>> {
        let before = sqlx::query_as(
            "WITH stamped AS (
                 INSERT INTO snapshots (id, stamp, is_news) SELECT DISTINCT unnest($1::uuid[]), $2::bigint, $3::boolean
                 ON CONFLICT (id) DO UPDATE SET stamp = excluded.stamp
             )
             SELECT id, stamp FROM snapshots WHERE id = ANY ($1)",
        );
        let before = before.bind(ids).bind(stamp).bind(is_news).fetch_all(&mut *self.transaction).await?;
        Ok(before.into_iter().collect())
    }

    /// A damaged snapshot counts as none.
    pub async fn prior_states(&mut self, ids: &[Uuid]) -> Result<HashMap<Uuid, PriorState>> {
        let rows = sqlx::query_as("SELECT id, is_news, content FROM snapshots WHERE id = ANY ($1)").bind(ids);
        let rows: Vec<(Uuid, bool, Option<Vec<u8>>)> = rows.fetch_all(&mut *self.transaction).await?;
        let open = |(id, is_news, content): (Uuid, bool, Option<Vec<u8>>)| {
            Ok(match content.map(|sealed| self.store.ring.open_message(SNAPSHOT.at(id, 0), sealed)) {
                Some(Ok(snapshot)) => (id, PriorState::Seen(snapshot)),
                Some(Err(missing @ OpenError::MissingKey(_))) => return Err(missing.into()),
                None if is_news => (id, PriorState::News),
                None | Some(Err(OpenError::Damaged)) => (id, PriorState::Baseline),
            })
        };
        rows.into_iter().map(open).collect()
    }

    pub async fn keep_snapshots(&mut self, snapshots: &[(Uuid, Snapshot)]) -> Result<()> {
        if snapshots.is_empty() {
            return Ok(());
        }
        let seal =
            |(id, snapshot): &(Uuid, Snapshot)| self.store.ring.seal_message(SNAPSHOT.at(*id, 0), snapshot);
        sqlx::query(
            "UPDATE snapshots SET content = ($2::bytea[])[array_position($1, id)] WHERE id = ANY ($1)",
        )
        .bind(Vec::from_iter(snapshots.iter().map(|(id, _)| *id)))
        .bind(Vec::from_iter(snapshots.iter().map(seal)))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
