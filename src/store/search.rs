//! What the operator's search asks beyond a list's filters, and the index of `numeroExterne` that it uses.

use std::ops::RangeInclusive;

use uuid::Uuid;

use super::{Result, Store, TenantList, Transaction, read::JobRow};
use crate::job::{Job, JobType, List, Time};

/// A job, told from a later one that gets its id after retention.
pub struct Sender {
    pub job_id: Uuid,
    created_micros: i64,
}

impl Sender {
    pub fn is(&self, job: &Job) -> bool {
        (self.job_id, self.created_micros) == (job.id(), job.created_at().timestamp_micros())
    }
}

/// The numbers that a job's dossier was given.
pub struct DossierNumbers<'a> {
    pub job: &'a Job,
    pub numero_interne: String,
    pub numero_externe: String,
}

impl Store {
    /// The jobs that delivered a dossier or a facture with this number, of any tenant if `tenants` is empty.
    pub async fn senders_of(&self, number: &str, tenants: &[Uuid]) -> Result<Vec<Sender>> {
        // The register's digests are salted by the tenant and the OPCO, so each such pair is tried.
        let pairs = sqlx::query_as(
            "SELECT tenant, opco FROM working_keys WHERE cardinality($1::uuid[]) = 0 OR tenant = ANY ($1)",
        );
        let pairs: Vec<(Uuid, String)> = pairs.bind(tenants).fetch_all(&self.pool).await?;
        let found = self.entries_numbered(&pairs, number).await?;
        let receipts = found.into_iter().filter_map(|found| found.entry.receipt);
        Ok(Vec::from_iter(receipts.filter_map(|receipt| {
            Some(Sender { job_id: receipt.job_id()?, created_micros: receipt.job_created_micros })
        })))
    }

    /// The first tenant that has a job and an id in this range.
    pub async fn tenant_in(&self, ids: &RangeInclusive<Uuid>) -> Result<Option<Uuid>> {
        let first = sqlx::query_scalar(
            "SELECT tenant FROM jobs WHERE tenant BETWEEN $1 AND $2 ORDER BY tenant LIMIT 1",
        );
        Ok(first.bind(ids.start()).bind(ids.end()).fetch_optional(&self.pool).await?)
    }
}

// These skip locked rows, so that they can neither deadlock with an erasure or a read, nor hold one up.
impl Transaction<'_> {
    /// Goes through the next `limit` jobs that were created before `before`, and notes those with a dossier.
    pub async fn note_new_dossiers(&mut self, before: Time, limit: i64) -> Result<()> {
        let note = sqlx::query(
            "WITH met AS (
                 SELECT id, created_at, job_type FROM jobs
                 WHERE created_at > (SELECT reached FROM number_indexing) AND created_at < $1
                 ORDER BY created_at FETCH FIRST $2 ROWS WITH TIES
             ), moved AS (
                 UPDATE number_indexing SET reached = (SELECT max(created_at) FROM met) WHERE EXISTS (TABLE met)
             )
             INSERT INTO unindexed_dossiers
             SELECT id FROM jobs WHERE id = ANY (ARRAY(SELECT id FROM met WHERE job_type = ANY ($3)))
             FOR KEY SHARE SKIP LOCKED
             ON CONFLICT DO NOTHING",
        );
        let types = [JobType::PostDossier as i16, JobType::Composite as i16];
        note.bind(before).bind(limit).bind(types).execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// The next `limit` noted jobs in order of id, less those that cannot be decrypted, and the last one's id if
    /// more may follow.
    pub async fn unindexed_dossiers(&mut self, after: Uuid, limit: i64) -> Result<(Vec<Job>, Option<Uuid>)> {
        let rows = sqlx::query_as(
            "SELECT * FROM jobs WHERE id = ANY (ARRAY(
                 SELECT job_id FROM unindexed_dossiers WHERE job_id > $1 ORDER BY job_id LIMIT $2
                 FOR UPDATE SKIP LOCKED))",
        );
        let rows: Vec<JobRow> = rows.bind(after).bind(limit).fetch_all(&mut *self.transaction).await?;
        let last = rows.iter().map(|row| row.id).max().filter(|_| rows.len() as i64 == limit);
        let jobs = rows.into_iter().filter_map(|row| self.store.decode(row).ok());
        Ok((jobs.filter(|(_, unreadable)| unreadable.is_none()).map(|(job, _)| job).collect(), last))
    }

    /// Files each dossier under its `numeroExterne`, and forgets the jobs in `done`. An entry that is locked is
    /// being erased, or written by a read, which files it.
    pub async fn index_dossiers(&mut self, dossiers: &[DossierNumbers<'_>], done: &[Uuid]) -> Result<()> {
        let keys = dossiers.iter().map(|DossierNumbers { job, numero_interne, numero_externe }| {
            let list = TenantList::of(job, List::Dossiers);
            (self.store.entry_id(list, numero_interne), self.store.number_digest(list, numero_externe))
        });
        let (ids, digests): (Vec<_>, Vec<_>) = keys.unzip();
        let index = sqlx::query(
            "WITH forgotten AS (DELETE FROM unindexed_dossiers WHERE job_id = ANY ($3))
             UPDATE register SET externe = ($2::uuid[])[array_position($1::uuid[], id)] WHERE id = ANY (ARRAY(
                 SELECT id FROM register WHERE id = ANY ($1) AND externe IS NULL FOR UPDATE SKIP LOCKED))",
        );
        index.bind(ids).bind(digests).bind(done).execute(&mut *self.transaction).await?;
        Ok(())
    }
}
