//! What the last sync saw of each entry in the register, which the next one raises its events against.

use std::collections::HashMap;

use uuid::Uuid;

use super::{
    Result, TenantList, Transaction,
    register::Receipt,
    sealed::{RECEIPT, SNAPSHOT},
};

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
    /// It has no snapshot, and was listed before any sync had read the whole list.
    Baseline,
    /// Its snapshot is damaged, so nothing can be said of what has changed.
    Unknown,
    /// It has no snapshot, and an earlier sync read the whole list without meeting it.
    News,
    Seen(Snapshot),
}

impl Transaction<'_> {
    pub async fn prior_states(&mut self, ids: &[Uuid]) -> Result<HashMap<Uuid, PriorState>> {
        let rows = sqlx::query_as("SELECT id, is_news IS TRUE, snapshot FROM register WHERE id = ANY ($1)");
        let rows: Vec<(Uuid, bool, Option<Vec<u8>>)> =
            rows.bind(ids).fetch_all(&mut *self.transaction).await?;
        let open = |(id, is_news, sealed): (_, _, Option<_>)| {
            let is_stored = sealed.is_some();
            Ok(match self.store.open_if_sound(SNAPSHOT.at(id, 0), sealed)? {
                Some(snapshot) => (id, PriorState::Seen(snapshot)),
                None if is_stored => (id, PriorState::Unknown),
                None if is_news => (id, PriorState::News),
                None => (id, PriorState::Baseline),
            })
        };
        rows.into_iter().map(open).collect()
    }

    /// For each number, the receipt of the job that delivered it, under the tenant or a key merged with it.
    pub async fn receipts(&mut self, of: TenantList<'_>, numbers: &[&str]) -> Result<Vec<Option<Receipt>>> {
        let (store, mut receipts) = (self.store, vec![None; numbers.len()]);
        for &tenant in store.cached_settings().merged_with(of.tenant).iter().chain([&of.tenant]) {
            let ids = numbers.iter().map(|number| store.entry_id(TenantList { tenant, ..of }, number));
            let rows = sqlx::query_as(
                "SELECT id, array_position($1, id), receipt FROM register WHERE id = ANY ($1) AND receipt IS NOT NULL",
            );
            let rows: Vec<(Uuid, i32, _)> =
                rows.bind(Vec::from_iter(ids)).fetch_all(&mut *self.transaction).await?;
            for (id, position, sealed) in rows {
                receipts[position as usize - 1] = store.open_if_sound(RECEIPT.at(id, 0), sealed)?;
            }
        }
        Ok(receipts)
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
