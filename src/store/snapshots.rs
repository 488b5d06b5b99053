//! What the last sync saw of each entry in the register, which the next one raises its events against.

use std::collections::HashMap;

use uuid::Uuid;

use super::{Result, Transaction, sealed::SNAPSHOT};

/// It is stored sealed, so its tags must never change.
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
    /// It has no snapshot, and was listed before any sync had read the whole list; or its snapshot is damaged.
    /// Comparing it raises no event.
    Baseline,
    /// It has no snapshot, and an earlier sync read the whole list without meeting it.
    News,
    Seen(Snapshot),
}

impl Transaction<'_> {
    /// A damaged snapshot counts as the baseline.
    pub async fn prior_states(&mut self, ids: &[Uuid]) -> Result<HashMap<Uuid, PriorState>> {
        let rows = sqlx::query_as(
            "SELECT id, is_news IS TRUE AND snapshot IS NULL, snapshot FROM register WHERE id = ANY ($1)",
        );
        let rows: Vec<(Uuid, bool, Option<Vec<u8>>)> =
            rows.bind(ids).fetch_all(&mut *self.transaction).await?;
        let open = |(id, is_news, sealed)| {
            Ok(match self.store.open_if_sound(SNAPSHOT.at(id, 0), sealed)? {
                Some(snapshot) => (id, PriorState::Seen(snapshot)),
                None if is_news => (id, PriorState::News),
                None => (id, PriorState::Baseline),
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
            "UPDATE register SET snapshot = ($2::bytea[])[array_position($1, id)] WHERE id = ANY ($1)",
        )
        .bind(Vec::from_iter(snapshots.iter().map(|(id, _)| *id)))
        .bind(Vec::from_iter(snapshots.iter().map(seal)))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
