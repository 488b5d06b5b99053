//! When each dossier is next to be read whole.
//!
//! A sync sets the `refresh_at` of each dossier that it queues to its own start, and only a recorded read
//! moves it on. So whatever a failed or cancelled sync leaves unread is due at the next.

use std::collections::HashSet;

use uuid::Uuid;

use crate::{
    job::{Job, List, Time},
    opco::DossierState,
    service::store::{Entry, Result, TenantList, Transaction},
};

impl Transaction<'_> {
    /// Notes how `sync` saw these dossiers listed, and returns those that it is to read whole: all of them,
    /// or those whose row is new, has changed or shows no state.
    pub async fn take_listed<'r>(
        &mut self,
        sync: &Job,
        rows: &[&'r DossierState],
        takes_all: bool,
    ) -> Result<Vec<&'r DossierState>> {
        let (store, of) = (self.store, TenantList::of(sync, List::Dossiers));
        let ids = Vec::from_iter(rows.iter().map(|row| store.entry_id(of, &row.numero_interne)));
        let digest = |(&id, row): (&Uuid, &&DossierState)| {
            let numbers = serde_json::to_vec(&row.numbers).expect("they hold no map");
            row.numbers.etat.is_some().then(|| store.fingerprint(id, &numbers))
        };
        let take = sqlx::query_scalar(
            "UPDATE register r SET listed_as = listed.digest, refresh_at = $3
             FROM unnest($1::uuid[], $2::bytea[]) listed (id, digest)
             WHERE r.id = ANY ($1) AND r.id = listed.id AND ($4 OR (r.listed_as = listed.digest) IS NOT TRUE)
             RETURNING r.id",
        );
        let take = take.bind(&ids).bind(Vec::from_iter(ids.iter().zip(rows).map(digest)));
        let taken = take.bind(sync.created_at()).bind(takes_all).fetch_all(&mut *self.transaction).await?;
        let taken = HashSet::<Uuid>::from_iter(taken);
        Ok(ids.iter().zip(rows).filter(|(id, _)| taken.contains(id)).map(|(_, &row)| row).collect())
    }

    /// Up to `limit` dossiers that are due before `due_before`, and that `sync` has not queued yet. The
    /// soonest come first.
    pub async fn take_due(&mut self, sync: &Job, due_before: Time, limit: usize) -> Result<Vec<Entry>> {
        // Other writers lock entries in order of id, so waiting for one here could deadlock.
        let take = sqlx::query_as(
            "UPDATE register SET refresh_at = $2 WHERE id = ANY (ARRAY(
                 SELECT id FROM register WHERE list = $1 AND refresh_at < $3 AND refresh_at <> $2
                 ORDER BY refresh_at LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED))
             RETURNING *",
        );
        let take = take.bind(self.store.list_id(TenantList::of(sync, List::Dossiers)));
        let take = take.bind(sync.created_at()).bind(due_before).bind(limit as i64);
        self.store.open_entries(take.fetch_all(&mut *self.transaction).await?)
    }

    /// Stops refreshing the dossiers that a complete listing, begun at `listed_at` with no filter, has not
    /// shown. They are no longer the tenant's, so reading them would fail for ever.
    pub async fn drop_unlisted(&mut self, of: TenantList<'_>, listed_at: Time) -> Result<()> {
        let update = sqlx::query(
            "UPDATE register SET refresh_at = NULL, listed_as = NULL WHERE id = ANY (ARRAY(
                 SELECT id FROM register WHERE list = $1 AND refresh_at IS NOT NULL AND read_at < $2
                 FOR NO KEY UPDATE SKIP LOCKED))",
        );
        update.bind(self.store.list_id(of)).bind(listed_at).execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Takes each dossier's number, and when it is next due.
    pub async fn schedule_refreshes(&mut self, of: TenantList<'_>, times: &[(&str, Time)]) -> Result<()> {
        sqlx::query(
            "UPDATE register SET refresh_at = ($2::timestamptz[])[array_position($1, id)] WHERE id = ANY ($1)",
        )
        .bind(Vec::from_iter(times.iter().map(|(number, _)| self.store.entry_id(of, number))))
        .bind(Vec::from_iter(times.iter().map(|(_, time)| time)))
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
