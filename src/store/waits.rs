//! The jobs that wait, and which of their waits have been announced to their tenants.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use super::{ALL_TENANTS, Result, Store, Transaction, read::JobRow};
use crate::job::{Job, JobType, Time};

/// The last `job.waiting` event of a job.
#[derive(sqlx::FromRow)]
pub struct Announcement {
    pub job_id: Uuid,
    /// 1 for the job's first.
    pub sequence: i32,
    pub announced_at: Time,
    /// Every reason given so far for the same wait.
    pub reasons: Vec<i32>,
}

impl Store {
    /// Those of `tenants` that have an open job. [`ALL_TENANTS`] may be among them.
    pub async fn tenants_with_open_jobs(&self, tenants: &[Uuid]) -> Result<Vec<Uuid>> {
        if tenants.contains(&ALL_TENANTS) {
            return Ok(sqlx::query_scalar("SELECT DISTINCT tenant FROM payloads")
                .fetch_all(&self.pool)
                .await?);
        }
        let busy = sqlx::query_scalar(
            "SELECT t FROM unnest($1::uuid[]) t, LATERAL (SELECT FROM payloads WHERE tenant = t LIMIT 1) p",
        );
        Ok(busy.bind(tenants).fetch_all(&self.pool).await?)
    }

    /// In order. There are about `jobs.max_waiting` at most.
    pub async fn open_job_ids(&self, tenant: Uuid) -> Result<Vec<Uuid>> {
        let ids = sqlx::query_scalar("SELECT DISTINCT job_id FROM payloads WHERE tenant = $1 ORDER BY 1");
        Ok(ids.bind(tenant).fetch_all(&self.pool).await?)
    }

    /// The paperwork jobs among `ids` that were created by `created_by` and have no call out, each with its
    /// last announcement. One that cannot be decrypted is left out.
    pub async fn idle_jobs(
        &self,
        ids: &[Uuid],
        created_by: Time,
    ) -> Result<Vec<(Job, Option<Announcement>)>> {
        let rows = sqlx::query_as(
            "SELECT * FROM jobs WHERE id = ANY ($1) AND created_at <= $2 AND job_type <> ALL ($3)
             AND finished_at IS NULL AND holder IS NULL ORDER BY id",
        );
        let syncs = [JobType::SyncDiscovery as i16, JobType::SyncBatch as i16];
        let rows: Vec<JobRow> = rows.bind(ids).bind(created_by).bind(syncs).fetch_all(&self.pool).await?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let announced = sqlx::query_as("SELECT * FROM announced_waits WHERE job_id = ANY ($1)");
        let announced: Vec<Announcement> = announced.bind(ids).fetch_all(&self.pool).await?;
        let mut announced: HashMap<_, _> = announced.into_iter().map(|last| (last.job_id, last)).collect();
        let with_announcement = |row: JobRow| {
            let last = announced.remove(&row.id);
            let (job, unreadable) = self.decode(row).ok()?;
            unreadable.is_none().then_some((job, last))
        };
        Ok(rows.into_iter().filter_map(with_announcement).collect())
    }

    /// Since when an operator has paused each lane that is paused.
    pub async fn pause_times(&self) -> Result<HashMap<String, Time>> {
        let pauses = sqlx::query_as("SELECT opco, paused_at FROM paused_lanes");
        Ok(pauses.fetch_all(&self.pool).await?.into_iter().collect())
    }
}

impl Transaction<'_> {
    /// Records each announcement that follows the stored one, if its job is still as it was read. Returns
    /// the ids of those jobs. They stay locked, so that no feed shows a job waiting after its end.
    pub async fn announce_waits(&mut self, waits: &[(&Job, &Announcement)]) -> Result<HashSet<Uuid>> {
        let announce = sqlx::query_scalar(
            "INSERT INTO announced_waits
             SELECT a.id, a.sequence, a.at, a.reasons::integer[]
             FROM unnest($1::uuid[], $2::bigint[], $3::integer[], $4::timestamptz[], $5::text[])
                  a (id, fence, sequence, at, reasons)
             JOIN jobs j ON j.id = a.id AND j.fence = a.fence ORDER BY a.id FOR SHARE OF j SKIP LOCKED
             ON CONFLICT (job_id) DO UPDATE
             SET sequence = excluded.sequence, announced_at = excluded.announced_at, reasons = excluded.reasons
             WHERE announced_waits.sequence + 1 = excluded.sequence
             RETURNING job_id",
        );
        // An array cannot hold arrays of different lengths, so each goes as its literal.
        let literal =
            |numbers: &[i32]| format!("{{{}}}", Vec::from_iter(numbers.iter().map(i32::to_string)).join(","));
        let announce = announce
            .bind(Vec::from_iter(waits.iter().map(|(job, _)| job.id())))
            .bind(Vec::from_iter(waits.iter().map(|(job, _)| job.fence())))
            .bind(Vec::from_iter(waits.iter().map(|(_, next)| next.sequence)))
            .bind(Vec::from_iter(waits.iter().map(|(_, next)| next.announced_at)))
            .bind(Vec::from_iter(waits.iter().map(|(_, next)| literal(&next.reasons))));
        Ok(announce.fetch_all(&mut *self.transaction).await?.into_iter().collect())
    }
}
