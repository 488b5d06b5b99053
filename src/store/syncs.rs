//! What a sync's transactions need besides the register: its checkpoint, the lock on its job, and its batches.

mod refreshes;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{NewJob, Result, Store, Transaction, batcher::Statement, insert::InsertJobs};
use crate::{
    job::{Job, Time},
    secret::OpenError,
};

/// What the earlier syncs of a tenant and an OPCO have established.
#[derive(Clone, Copy, Default, Serialize, Deserialize, sqlx::FromRow)]
pub struct SyncCheckpoint {
    /// Some sync has seen the whole list, so a record that first appears later raises an event.
    pub knows_dossiers: bool,
    pub knows_factures: bool,
    /// When the last sync that saw the list of dossiers to its end began.
    pub dossiers_as_of: Option<Time>,
    /// The same, of a listing with no filter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_whole_at: Option<Time>,
}

impl Store {
    /// The id of a sync's batch, counting from 0. The time tells the sync from one that gets its id again
    /// after retention.
    pub fn batch_id(&self, sync: &Job, index: u32) -> Uuid {
        let created = sync.created_at().timestamp_micros().to_be_bytes();
        Uuid::from_bytes(self.fingerprinter.of(sync.id(), &[b"batch", &created, &index.to_be_bytes()]))
    }
}

impl Transaction<'_> {
    /// Locks the checkpoint of this tenant and OPCO, so that no other sync of theirs can start. Returns it,
    /// with their sync that is under way, if any.
    pub async fn lock_checkpoint(
        &mut self,
        tenant: Uuid,
        opco: &str,
    ) -> Result<(SyncCheckpoint, Option<Job>)> {
        let lock = "INSERT INTO syncs (tenant, opco) VALUES ($1, $2)
                    ON CONFLICT (tenant, opco) DO UPDATE SET job_id = syncs.job_id RETURNING *";
        let checkpoint =
            sqlx::query_as(lock).bind(tenant).bind(opco).fetch_one(&mut *self.transaction).await?;
        let running = sqlx::query_as(
            "SELECT j.* FROM syncs s JOIN jobs j ON j.id = s.job_id
             WHERE s.tenant = $1 AND s.opco = $2 AND j.finished_at IS NULL",
        );
        let running = running.bind(tenant).bind(opco).fetch_optional(&mut *self.transaction).await?;
        Ok((checkpoint, running.map(|row| self.store.decode(row)).transpose()?.map(|(job, _)| job)))
    }

    pub async fn save_checkpoint(&mut self, sync: &Job, checkpoint: SyncCheckpoint) -> Result<()> {
        sqlx::query(
            "UPDATE syncs SET job_id = $3, knows_dossiers = $4, knows_factures = $5, dossiers_as_of = $6,
                 listed_whole_at = $7
             WHERE tenant = $1 AND opco = $2",
        )
        .bind(sync.tenant())
        .bind(&**sync.opco())
        .bind(sync.id())
        .bind(checkpoint.knows_dossiers)
        .bind(checkpoint.knows_factures)
        .bind(checkpoint.dossiers_as_of)
        .bind(checkpoint.listed_whole_at)
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Locks a sync's job. All its batches write that job, so they queue for the lock instead of racing for
    /// the fence. A damaged outcome is left out of the result.
    pub async fn lock_job(&mut self, id: Uuid) -> Result<Option<Job>> {
        let lock = sqlx::query_as("SELECT * FROM jobs WHERE id = $1 FOR NO KEY UPDATE").bind(id);
        let Some(row) = lock.fetch_optional(&mut *self.transaction).await? else { return Ok(None) };
        match self.store.decode(row)? {
            (_, Some(missing @ OpenError::MissingKey(_))) => Err(missing.into()),
            (job, _) => Ok(Some(job)),
        }
    }

    /// A worker that has one of these batches finds its write fenced.
    pub async fn delete_batches(&mut self, sync: &Job) -> Result<()> {
        let ids =
            Vec::from_iter((0..sync.batch_counts().total).map(|index| self.store.batch_id(sync, index)));
        if !ids.is_empty() {
            let delete = "WITH batches AS (DELETE FROM jobs WHERE id = ANY ($1) RETURNING id)
                          DELETE FROM payloads WHERE job_id = ANY (ARRAY(TABLE batches))";
            sqlx::query(delete).bind(ids).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// Returns false if a job with one of these ids already existed.
    pub async fn insert(&mut self, jobs: &[Box<NewJob>]) -> Result<bool> {
        Ok(jobs.is_empty() || !InsertJobs.run(&mut self.transaction, jobs).await?.contains(&false))
    }
}
