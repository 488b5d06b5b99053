//! Queries over many jobs: listing and counting the open ones, and deleting the expired ones.

use uuid::Uuid;

use super::{Result, Store};
use crate::job::Time;

/// Enough of a job to put it back in its lane.
#[derive(sqlx::FromRow)]
pub struct OpenJob {
    pub id: Uuid,
    pub tenant: Uuid,
    pub opco: String,
    pub lane_priority: i16,
    pub created_at: Time,
    pub due_at: Option<Time>,
    /// The job has not ended, and is not claimed by a replica that still has its lease.
    pub needs_a_worker: bool,
}

/// One tenant's jobs in one lane.
#[derive(sqlx::FromRow)]
pub struct LaneCounts {
    pub opco: String,
    pub tenant: Uuid,
    pub waiting: i64,
    pub in_flight: i64,
    pub unresolved: i64,
    pub oldest_waiting: Option<Time>,
}

impl Store {
    /// The next jobs that still have a payload, in order of id. A composite may be listed twice.
    pub async fn open_jobs(&self, after: Uuid, limit: i64) -> Result<Vec<OpenJob>> {
        let open = sqlx::query_as(
            "SELECT j.* FROM (SELECT job_id FROM payloads WHERE job_id > $1 ORDER BY job_id LIMIT $2) p,
             LATERAL (SELECT id, tenant, opco, lane_priority, created_at, due_at,
                             finished_at IS NULL AND NOT EXISTS (SELECT FROM replicas r WHERE r.id = holder)
                                 AS needs_a_worker
                      FROM jobs WHERE id = p.job_id LIMIT 1) j
             ORDER BY j.id",
        );
        Ok(open.bind(after).bind(limit).fetch_all(&self.pool).await?)
    }

    /// Counts the tenant's jobs that still have a payload.
    pub async fn backlog(&self, tenant: Uuid) -> Result<i64> {
        let count = sqlx::query_scalar("SELECT count(DISTINCT job_id) FROM payloads WHERE tenant = $1");
        Ok(count.bind(tenant).fetch_one(&self.pool).await?)
    }

    pub async fn lane_counts(&self) -> Result<Vec<LaneCounts>> {
        let counts = sqlx::query_as(
            "SELECT opco, tenant,
                    count(*) FILTER (WHERE finished_at IS NULL AND holder IS NULL) AS waiting,
                    count(holder) AS in_flight,
                    count(finished_at) AS unresolved,
                    min(coalesce(due_at, created_at)) FILTER (
                        WHERE finished_at IS NULL AND holder IS NULL AND coalesce(due_at, created_at) <= now()
                    ) AS oldest_waiting
             FROM jobs WHERE id = ANY (ARRAY(SELECT job_id FROM payloads)) GROUP BY opco, tenant",
        );
        Ok(counts.fetch_all(&self.pool).await?)
    }
}
